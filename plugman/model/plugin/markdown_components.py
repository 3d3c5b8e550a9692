"""Skills, commands, workflows, agents and output styles, found and named as Claude Code does it.

A part that cannot be read is skipped, and listed in `skipped_parts`.
"""

import posixpath
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, Literal, NamedTuple

from plugman.model import limits
from plugman.model.documents import as_object
from plugman.model.errors import Invalid
from plugman.model.plugin.components import Skipped
from plugman.model.plugin.frontmatter import Markdown, parse_markdown
from plugman.model.plugin.plugin import MANIFEST_PATH, Plugin
from plugman.model.tree.files import File
from plugman.model.tree.links import find, find_file, find_folder
from plugman.model.tree.paths import inner_path, join

SKILL_FILE = "SKILL.md"

Kind = Literal["skill", "command", "workflow", "agent", "output-style"]

_COMMAND_FIELDS = {
    "description": "description",
    "argumentHint": "argument-hint",
    "allowedTools": "allowed-tools",
    "model": "model",
}
UNNAMED = "has no `meta` with a one-word `name` and a `description`"

_META = re.compile(r"^export\s+const\s+meta\s*=\s*\{", re.MULTILINE)
_TOKEN = re.compile(
    r"""//.*|/\*(?s:.*?)(?:\*/|\Z)|(?P<quote>['"`])(?P<text>(?s:\\.|[^\\])*?)(?:(?P=quote)|\Z)"""
    r"|[\w$]+|\S"
)
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|.)", re.DOTALL)


class Part(NamedTuple):
    kind: Kind
    name: str
    """With the plugin's prefix, as in `deploy-kit:deploy`."""
    path: str
    """Of its file, within the plugin."""
    markdown: Markdown


class MarkdownComponents:
    def __init__(self, plugin: Plugin, folder_name: str | None = None) -> None:
        """A skill at the root that has no `name` is named after the folder it is installed in."""
        self.plugin = plugin
        self.skipped_parts: list[Skipped] = []
        self._folder_name = folder_name or plugin.id.name

    @cached_property
    def skills(self) -> list[Part]:
        declared = self.plugin.declared("skills")
        if not declared and find_folder(self.plugin.root, "skills") is None:
            folders = [""] if self._is_skill("") else []
        else:
            folders = ["skills", *self._existing(declared)]
        return self._distinct(skill for folder in folders for skill in self._skills_in(folder))

    @cached_property
    def commands(self) -> list[Part]:
        """Without those that a skill of the same name hides."""
        found = [self._command(*each) for each in self._files("commands", "commands")]
        for table in map(as_object, self.plugin.declared("commands")):
            for name, about in table.items():
                found += self._described_command(name, as_object(about))
        return self._distinct([*self.skills, *found])[len(self.skills) :]

    @cached_property
    def workflows(self) -> list[Part]:
        """Without those that a skill or command of the same name hides."""
        found = []
        for path, folders in self._files("workflows", "workflows", ".js"):
            file = None if folders else find_file(self.plugin.root, path)
            if markdown := file and parse_workflow(file.read(), f"${{CLAUDE_PLUGIN_ROOT}}/{path}"):
                found.append(self._part("workflow", [markdown.fields["name"]], path, markdown))
            elif file:
                self.skipped_parts.append(Skipped("invalid", path, f"`{path}` {UNNAMED}"))
        taken = {part.name for part in (*self.skills, *self.commands)}
        return self._distinct(part for part in found if part.name not in taken)

    @cached_property
    def agents(self) -> list[Part]:
        return self._self_named("agent", "agents", "agents")

    @cached_property
    def output_styles(self) -> list[Part]:
        return self._self_named("output-style", "outputStyles", "output-styles")

    def _existing(self, declared: list[Any]) -> Iterator[str]:
        for item in (each for each in declared if isinstance(each, str)):
            try:
                if find(self.plugin.root, path := inner_path(item)) is None:
                    self.skipped_parts.append(Skipped("missing", path, f"`{item}` does not exist"))
                else:
                    yield path
            except Invalid as error:
                self.skipped_parts.append(Skipped("invalid", item, error.message))

    def _names_in(self, folder: str) -> list[str]:
        return sorted(find_folder(self.plugin.root, folder) or ())

    def _is_skill(self, folder: str) -> bool:
        return find_file(self.plugin.root, join(folder, SKILL_FILE)) is not None

    def _skills_in(self, folder: str) -> Iterator[Part]:
        if self._is_skill(folder):
            markdown = self._read(path := join(folder, SKILL_FILE))
            own = (markdown.text("name") or "").removeprefix(f"{self.plugin.namespace}:")
            name = own or posixpath.basename(folder) or self._folder_name
            yield self._part("skill", [_slug(name)], path, markdown)
            return
        for name in self._names_in(folder):
            path = join(folder, name, SKILL_FILE)
            if self._is_skill(join(folder, name)):
                yield self._part("skill", [_slug(name)], path, self._read(path))
            elif "skill.md" in map(str.lower, self._names_in(join(folder, name))):
                message = f"`{join(folder, name)}` needs its file spelled `{SKILL_FILE}`"
                self.skipped_parts.append(Skipped("invalid", path, message))

    def _files(
        self, key: str, default: str, suffix: str = ".md"
    ) -> Iterator[tuple[str, list[str]]]:
        """Each such file, and the folders between it and the path that was declared."""
        # Only plugin.json replaces the default folder. An entry adds to it.
        starts = [] if (self.plugin.manifest or {}).get(key) else [default]
        starts += self._existing(self.plugin.declared(key))
        pending: list[tuple[str, list[str] | None]] = [(path, None) for path in reversed(starts)]
        entered = set()
        while pending:
            path, above = pending.pop()
            found = find(self.plugin.root, path)
            if found is None or found.parts in entered:
                continue
            if isinstance(found.node, File):
                if path.lower().endswith(suffix):
                    yield path, above or []
                continue
            entered.add(found.parts)
            folders = [] if above is None else [*above, posixpath.basename(path)]
            is_skill = key == "commands" and self._is_skill(path)
            names = [SKILL_FILE] if is_skill else sorted(found.node, reverse=True)
            pending += [(join(path, name), folders) for name in names]

    def _command(self, path: str, folders: list[str]) -> Part:
        folder, file = posixpath.split(path)
        if file == SKILL_FILE:
            names = folders or [posixpath.basename(folder) or self._folder_name]
            return self._part("skill", names, path, self._read(path))
        return self._part("command", [*folders, file.removesuffix(".md")], path, self._read(path))

    def _described_command(self, name: str, about: dict[str, Any]) -> list[Part]:
        """One from the table form of `commands`, whose fields outrank the front matter."""
        if isinstance(about.get("content"), str):
            path, markdown = MANIFEST_PATH, parse_markdown(about["content"])
        elif path := next(self._existing([about.get("source")]), ""):
            markdown = self._read(path)
        else:
            return []
        given = {ours: about[theirs] for theirs, ours in _COMMAND_FIELDS.items() if theirs in about}
        markdown = markdown._replace(fields=markdown.fields | given)
        return [self._part("command", [name], path, markdown)]

    def _self_named(self, kind: Kind, key: str, default: str) -> list[Part]:
        parts = []
        for path, folders in self._files(key, default):
            markdown = self._read(path)
            name = markdown.text("name") or posixpath.basename(path).removesuffix(".md")
            parts.append(self._part(kind, [*folders, name], path, markdown))
        return self._distinct(parts)

    def _read(self, path: str) -> Markdown:
        file = find_file(self.plugin.root, path)
        data = file.read() if file else b""
        if len(data) > limits.DOCUMENT_BYTES:
            message = f"`{path}` is over {limits.DOCUMENT_BYTES // limits.MIB} MiB"
            self.skipped_parts.append(Skipped("unreadable", path, message))
            data = b""
        return parse_markdown(data)

    def _part(self, kind: Kind, names: list[str], path: str, markdown: Markdown) -> Part:
        return Part(kind, ":".join([self.plugin.namespace, *names]), path, markdown)

    def _distinct(self, parts: Iterable[Part]) -> list[Part]:
        """The first of each name."""
        named: dict[str, Part] = {}
        for part in parts:
            first = named.setdefault(part.name, part)
            if first.path != part.path:
                message = f"`{part.path}` is hidden by `{first.path}`, of the same name"
                self.skipped_parts.append(Skipped("shadowed", part.path, message))
        return list(named.values())


def _slug(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "-", name)


def parse_workflow(data: bytes, path: str) -> Markdown | None:
    """As a command that asks for the script at `path` to be run. None if it is `UNNAMED`."""
    meta = _meta(data.decode("utf-8-sig", errors="replace"))
    if not (re.fullmatch(r"\S+", meta.get("name", "")) and meta.get("description")):
        return None
    fields = {key: meta[key] for key in ("name", "description")}
    # Only Claude Code has the tool, so a model is not offered it.
    fields["disable-model-invocation"] = "true"
    return Markdown(fields, f"Run the script `{path}` with Claude Code's Workflow tool.")


def _meta(script: str) -> dict[str, str]:
    """The object's own keys whose values are strings."""
    meta: dict[str, str] = {}
    start = _META.search(script)
    depth, key, last = 1, "", ""
    for token in _TOKEN.finditer(script, start.end()) if start else ():
        if token[0].startswith(("//", "/*")):
            continue
        depth += (token[0] in ("{", "[")) - (token[0] in ("}", "]"))
        if depth == 0:
            break
        if depth == 1 and token["quote"] and last == ":":
            meta[key] = _ESCAPE.sub(_unescaped, token["text"])
        key, last = last.strip("'\""), token[0]
    return meta


def _unescaped(escape: re.Match[str]) -> str:
    if len(escape[1]) > 1:
        return chr(int(escape[1][1:], 16)).encode(errors="replace").decode()
    return {"n": "\n", "t": "\t", "\n": ""}.get(escape[1], escape[1])
