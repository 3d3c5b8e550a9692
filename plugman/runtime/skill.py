"""One skill or command, and the prompt that it makes. Nothing here runs a model or a shell."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from plugman.model.plugin.frontmatter import Markdown
from plugman.model.variables import Expander

Source = Literal["managed", "user", "project", "plugin", "builtin", "mcp"]

_INLINE_SHELL = re.compile(r"(?<!\S)!`([^`\n]+)`|^```!\s*\n((?:(?!```).*\n)*)```", re.MULTILINE)


@dataclass(frozen=True, slots=True, kw_only=True)
class Rendered:
    prompt: str
    allowed_tools: tuple[str, ...] = ()
    disallowed_tools: tuple[str, ...] = ()
    model: str | None = None
    """None keeps the caller's."""
    effort: str | None = None
    mode: Literal["inline", "fork"] = "inline"
    """Whether it joins the conversation, or goes to a fresh agent."""
    agent: str | None = None
    shell_commands: tuple[str, ...] = ()
    """What Claude Code would run and paste in. They are in the prompt as written, not run."""


@dataclass(frozen=True, slots=True)
class Skill:
    name: str
    source: Source
    kind: str
    """`skill`, `command`, `workflow`, or `prompt` for an MCP server's."""
    markdown: Markdown = field(repr=False)
    path: Path | None = None
    variables: Mapping[str, Any] = field(default_factory=dict, repr=False)
    visibility: str = "on"
    """From `skillOverrides`: `on`, `name-only` or `user-invocable-only`."""

    @property
    def description(self) -> str:
        return self.markdown.description

    @property
    def argument_hint(self) -> str | None:
        return self.markdown.text("argument-hint")

    @property
    def user_invocable(self) -> bool:
        return self.markdown.flag("user-invocable", default=True)

    @property
    def model_invocable(self) -> bool:
        is_disabled = self.markdown.flag("disable-model-invocation", default=False)
        return not is_disabled and self.visibility != "user-invocable-only"

    @property
    def aliases(self) -> set[str]:
        """A plugin's skill also answers to its `name` field, and without the plugin's prefix."""
        if self.source not in ("plugin", "builtin"):
            return set()
        prefix, _, bare = self.name.partition(":")
        own = (self.kind == "skill" and self.markdown.text("name")) or bare
        return {bare, own, f"{prefix}:{own}"}

    def render(
        self, arguments: str | Sequence[str] = "", variables: Mapping[str, str] | None = None
    ) -> Rendered:
        """`arguments` is the line as typed, or its words. `variables` adds to the plugin's."""
        markdown = self.markdown
        folder = {"CLAUDE_SKILL_DIR": self.path.parent.as_posix()} if self.path else {}
        values = {**self.variables, **folder, **(variables or {})}
        prompt = _fill(markdown, values, *split_arguments(arguments))
        if self.kind == "skill" and self.path:
            prompt = f"Base directory for this skill: {self.path.parent}\n\n{prompt}"
        model = markdown.text("model")
        return Rendered(
            prompt=prompt,
            allowed_tools=tuple(Expander(values)(list(markdown.items("allowed-tools")))),
            disallowed_tools=markdown.items("disallowed-tools"),
            model=None if model == "inherit" else model,
            effort=markdown.text("effort"),
            mode="fork" if markdown.text("context") == "fork" else "inline",
            agent=markdown.text("agent"),
            shell_commands=tuple(
                (line or block).strip() for line, block in _INLINE_SHELL.findall(markdown.body)
            ),
        )


def split_arguments(arguments: str | Sequence[str]) -> tuple[str, list[str]]:
    """The whole line, and its words."""
    if not isinstance(arguments, str):
        return " ".join(arguments), list(arguments)
    try:
        return arguments, shlex.split(arguments)
    except ValueError:
        # An apostrophe in a sentence opens no quotation.
        return arguments, arguments.split()


def _fill(markdown: Markdown, values: Mapping[str, Any], line: str, words: list[str]) -> str:
    """In one pass, so that nothing in an argument is taken for a placeholder."""
    names = [name for name in markdown.items("arguments") if not name.isdigit()]
    by_name = dict.fromkeys(names, "") | dict(zip(names, words, strict=False))
    named = "|".join(map(re.escape, [*names, "ARGUMENTS"]))
    placeholder = re.compile(
        r"\$\{(?P<variable>[\w.]+)\}|(?P<escape>(?<!\\)\\)?"
        rf"\$(?:ARGUMENTS\[(?P<index>[0-9]{{1,9}})\]|(?P<short>[0-9]{{1,9}})\b|(?P<name>{named})\b)"
    )
    is_placed = False

    def replace(found: re.Match[str]) -> str:
        nonlocal is_placed
        if found["variable"]:
            return str(Expander(values)(found[0]))
        if found["escape"]:
            return found[0][1:]
        if name := found["name"]:
            value = by_name.get(name, line)
        elif (index := int(found["index"] or found["short"])) < len(words):
            value = words[index]
        else:
            return found[0]
        is_placed = True
        return value

    prompt = placeholder.sub(replace, markdown.body)
    return f"{prompt.rstrip()}\n\nARGUMENTS: {line}" if line and not is_placed else prompt
