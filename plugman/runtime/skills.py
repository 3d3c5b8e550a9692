"""Finding the skills and commands that apply in a folder, and making their prompts.

Nothing here runs a model or a shell.
"""

import os
import re
import shlex
from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from plugman.model.folders import read_chunks
from plugman.model.trees import File
from plugman.plugin.markdown import SKILL_FILE, UNNAMED, Markdown, parse_markdown, parse_workflow
from plugman.policy.documents import PLUGIN_ONLY
from plugman.project.manifest import BUILTIN
from plugman.runtime.plugins import LoadedPlugin
from plugman.runtime.settings import ClaudeSettings
from plugman.store.claude_files import managed_folders
from plugman.system.errors import PlugmanError, did_you_mean
from plugman.system.text import Expander, shorten

Source = Literal["managed", "user", "project", "plugin", "builtin", "mcp"]

BUDGET = 8000
_LONGEST_DESCRIPTION = 1536
_SHORTEST_USEFUL = 20
_INLINE_SHELL = re.compile(r"(?<!\S)!`([^`\n]+)`|^```!\s*\n((?:(?!```).*\n)*)```", re.MULTILINE)


@dataclass(frozen=True, slots=True, kw_only=True)
class Rendered:
    """A skill's prompt with its arguments filled in, and how its front matter says to run it."""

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
    """One skill, command, workflow or MCP prompt."""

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
        """A plugin's skill's other names: its `name` field, with or without the prefix."""
        if self.source not in ("plugin", "builtin"):
            return set()
        prefix, _, bare = self.name.partition(":")
        own = (self.kind == "skill" and self.markdown.text("name")) or bare
        return {bare, own, f"{prefix}:{own}"}

    def render(
        self, arguments: str | Sequence[str] = "", variables: Mapping[str, str] | None = None
    ) -> Rendered:
        """Return the prompt for these arguments, given as a typed line or as its words."""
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
    """Return the arguments both as one line and as words."""
    if not isinstance(arguments, str):
        return " ".join(arguments), list(arguments)
    try:
        return arguments, shlex.split(arguments)
    except ValueError:
        # An apostrophe in a sentence opens no quotation.
        return arguments, arguments.split()


def _fill(markdown: Markdown, values: Mapping[str, Any], line: str, words: list[str]) -> str:
    """Fill in the placeholders, in one pass so that none inside an argument is expanded."""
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


class Listing(NamedTuple):
    """The list of skills to show a model, and what was cut to make it fit."""

    text: str
    shortened: tuple[str, ...]
    """The skills whose descriptions were cut or dropped."""
    omitted: tuple[str, ...]
    """The skills, lowest in priority, for whose names there was no room."""


def _about(skill: Skill) -> str:
    if skill.visibility == "name-only":
        return ""
    return " ".join(f"{skill.description} {skill.markdown.text('when_to_use') or ''}".split())


class Skills:
    """The skills by name. Of two with one name, the first wins."""

    def __init__(self, skills: Iterable[Skill]) -> None:
        self._named: dict[str, Skill] = {}
        self.warnings: list[str] = []
        """Each skill that another hides, and each error in front matter, with file and line."""
        for skill in skills:
            first = self._named.setdefault(skill.name, skill)
            if first is skill:
                self.warnings += [f"{skill.path}:{n}: {error}" for n, error in skill.markdown.flaws]
            else:
                self.warnings.append(f"`{skill.path or skill.name}` is hidden by `{first.path}`")

    def __iter__(self) -> Iterator[Skill]:
        return iter(self._named.values())

    def __len__(self) -> int:
        return len(self._named)

    def __contains__(self, name: str) -> bool:
        return name in self._named

    def __getitem__(self, name: str) -> Skill:
        """Return a skill by its name, or by an alias that no other skill has."""
        name = name.removeprefix("/")
        aliased = (skill.name for skill in self if name in skill.aliases)
        hint = "`plugman skills list` shows them all"
        return self._named[choose("skill", name, self._named, aliased, hint)]

    def listing(self, budget: int = BUDGET) -> Listing:
        """List the skills in `budget` characters, cutting long descriptions before any name."""
        entries = [(skill.name, _about(skill)) for skill in self if skill.model_invocable]

        def text(length: int, count: int = len(entries)) -> str:
            lines = [
                f"- {name}: {shorten(about, length)}" if about and length else f"- {name}"
                for name, about in entries[:count]
            ]
            return "\n".join(
                lines + [f"(and {len(entries) - count} more)"] * (count < len(entries))
            )

        lengths = [0, *range(_SHORTEST_USEFUL, _LONGEST_DESCRIPTION + 1)]
        fitting = bisect_left(lengths, True, key=lambda length: len(text(length)) > budget)
        length, count = lengths[max(fitting - 1, 0)], len(entries)
        if not fitting:
            count = max(
                bisect_left(range(count), True, key=lambda n: len(text(0, n)) > budget) - 1, 0
            )
        return Listing(
            text(length, count)[:budget],
            tuple(name for name, about in entries[:count] if len(about) > length),
            tuple(name for name, _ in entries[count:]),
        )


def choose(noun: str, name: str, known: Collection[str], meant: Iterable[str], hint: str) -> str:
    """Return `name` if it is known, or else the one full name in `meant` that it is short for."""
    found = [name] if name in known else list(meant)
    if len(found) > 1:
        names = " or ".join(f"`{each}`" for each in found)
        raise PlugmanError(f"several {noun}s are called `{name}`", f"say {names}")
    if not found:
        raise PlugmanError(f"there is no {noun} `{name}`", *did_you_mean(name, known) or [hint])
    return found[0]


def find_skills(host: ClaudeSettings, plugins: Iterable[LoadedPlugin]) -> Iterator[Skill]:
    """Yield the managed, user's, project's and plugins' skills, in order of priority."""
    folders: list[tuple[Source, Path]] = [
        *(("managed", folder / ".claude") for folder in managed_folders()),
        ("user", host.files.config),
        *(("project", folder / ".claude") for folder in host.project_folders),
    ]
    seen = set()
    for source, folder in folders:
        files = list(_files_in(folder))
        if files and source != "managed" and host.policy.documents.is_plugin_only("skills"):
            host.warnings.append(f"left out the skills in `{folder}`: `{PLUGIN_ONLY}` is set")
            continue
        for kind, name, path in files:
            if (real := os.path.realpath(path)) not in seen:
                seen.add(real)
                try:
                    if (skill := _read(source, kind, name, path, host)).visibility != "off":
                        yield skill
                except OSError as error:
                    host.warnings.append(f"left out `{path}`: {error.strerror or error}")
    for plugin in plugins:
        source = "builtin" if plugin.id.marketplace == BUILTIN else "plugin"
        # As in Claude Code, since a shell would read a backslash as an escape.
        paths = {key: Path(folder).as_posix() for key, folder in plugin.variables.items()}
        # A prompt goes to a model, so it is given no secret.
        variables = paths | plugin.option_values(secrets=False)
        for kind, name, inner, markdown in (*plugin.skills, *plugin.commands, *plugin.workflows):
            yield Skill(name, source, kind, markdown, plugin.root / inner, variables)


def _files_in(folder: Path) -> Iterator[tuple[str, str, Path]]:
    """Yield the kind, name and file of each skill, command and workflow in a `.claude` folder."""
    for skill in sorted(folder.glob("skills/*")):
        if os.path.lexists(skill / SKILL_FILE):
            yield "skill", skill.name, skill / SKILL_FILE
    commands, entered = folder / "commands", set()
    for parent, folders, files in os.walk(commands, followlinks=True):
        above = Path(parent).relative_to(commands).parts
        is_new = (real := os.path.realpath(parent)) not in entered
        entered.add(real)
        folders[:] = sorted(folders) if is_new and SKILL_FILE not in files else []
        if SKILL_FILE in files:
            yield "skill", ":".join(above) or commands.name, Path(parent, SKILL_FILE)
            continue
        for file in sorted(name for name in files if name.lower().endswith(".md")):
            yield "command", ":".join([*above, file.removesuffix(".md")]), Path(parent, file)
    for script in sorted(folder.glob("workflows/*.js")):
        yield "workflow", script.stem, script


def _read(source: Source, kind: str, name: str, path: Path, host: ClaudeSettings) -> Skill:
    """Read a skill that belongs to no plugin. Raise `OSError` if its file is unfit."""
    # A cloned project could link a skill to a key file, to have it sent to a model.
    is_disguised = source == "project" and path.resolve().suffix.lower() != path.suffix.lower()
    if is_disguised or not path.is_file():
        raise OSError(f"it does not lead to a `{path.suffix}` file")
    data = File("file", lambda: read_chunks(path)).read()
    markdown = parse_workflow(data, str(path)) if kind == "workflow" else parse_markdown(data)
    if markdown is None:
        raise OSError(f"it {UNNAMED}")
    name = markdown.fields["name"] if kind == "workflow" else name
    variables = {"CLAUDE_PROJECT_DIR": host.root.as_posix()}
    visibility = str(host.skill_overrides.get(name, "on"))
    return Skill(name, source, kind, markdown, path, variables, visibility)
