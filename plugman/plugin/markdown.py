"""Skills, commands, workflows, agents and output styles, found and named as Claude Code does it.

A part that cannot be read is skipped, and listed in `skipped_parts`. Front matter is often not
quite YAML, so each field is read by itself, and a malformed one is taken as the text that was
written. Every scalar is a string, and the accessors give it the type that its field has.
"""

import posixpath
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, Literal, NamedTuple

from plugman.model.trees import File, find, find_folder, inner_path, join
from plugman.plugin.components import Skipped
from plugman.plugin.plugin import MANIFEST_PATH, Plugin
from plugman.system import limits
from plugman.system.documents import Json, as_list, as_object
from plugman.system.errors import Invalid
from plugman.system.text import parse_boolean

_OPENING = re.compile(r"---[ \t]*\n")
_CLOSING = re.compile(r"^---[ \t]*(?:\n|\Z)", re.MULTILINE)
_FIELD = re.compile(r"""(["']?)([A-Za-z_$][\w.$-]*)\1[ \t]*:(?:[ \t]+|$)""")
_PLAIN = re.compile(r"\w(?:[^:#\n]|:(?=\S)|(?<=\S)#)*")
# A comma or a space ends an item, except inside the brackets of `Bash(git add *)`.
_ITEM = re.compile(r"(?:\([^()]*(?:\([^()]*\)[^()]*)*\)|[^\s,])+")
_PROSE = frozenset({"description", "when_to_use", "argument-hint"})
_YAML_CHARACTERS = 64 * 1024


class SyntaxProblem(NamedTuple):
    line: int
    message: str


class Markdown(NamedTuple):
    fields: Json
    body: str
    flaws: tuple[SyntaxProblem, ...] = ()
    """What a strict reader would have refused."""

    def text(self, key: str) -> str | None:
        """Return a field as text, or a list's first item. None if it is absent or empty."""
        first = next(iter(as_list(self.fields.get(key))), None)
        return first.strip() or None if isinstance(first, str) else None

    def flag(self, key: str, *, default: bool) -> bool:
        value = parse_boolean(self.text(key) or "")
        return default if value is None else value

    def items(self, key: str) -> tuple[str, ...]:
        """Return a field as a list, whether written as one or separated by commas or spaces."""
        written = (each for each in as_list(self.fields.get(key)) if isinstance(each, str))
        return tuple(item for each in written for item in split_items(each))

    @property
    def description(self) -> str:
        """The `description` field, or else the first line of the body."""
        lines = (line.strip().lstrip("#").strip() for line in self.body.splitlines())
        return self.text("description") or next(filter(None, lines), "")


def split_items(text: str) -> list[str]:
    return _ITEM.findall(text)


def parse_markdown(data: bytes | str) -> Markdown:
    """Split a document into its front matter and its body. This never fails."""
    text = data if isinstance(data, str) else data.decode(errors="replace")
    text = text.removeprefix("\ufeff").replace("\r\n", "\n")
    opening = _OPENING.match(text)
    if opening is None:
        return Markdown({}, text)
    closing = _CLOSING.search(text, opening.end())
    if closing is None:
        return Markdown(
            {}, text, (SyntaxProblem(1, "the front matter is never closed with `---`"),)
        )
    import textwrap

    block = textwrap.dedent(text[opening.end() : closing.start()])
    body = text[closing.end() :].lstrip("\n")
    if block.startswith("{") and isinstance(whole := _yaml(block), dict):
        return Markdown(whole, body)
    fields: Json = {}
    flaws = []
    for line, key, written in _fields(block):
        values, is_valid = _values(key, written)
        fields |= values
        if not is_valid:
            flaws.append(
                SyntaxProblem(line, f"`{key}` is not valid YAML, so it is read as plain text")
            )
    return Markdown(fields, body, tuple(flaws))


def _fields(block: str) -> Iterator[tuple[int, str, str]]:
    """Yield each field's line, key and text. Dialogue in an `<example>` starts no field."""
    found: list[tuple[int, str, list[str]]] = []
    lines = block.split("\n")
    last_closing = max((n for n, line in enumerate(lines) if "</example>" in line), default=0)
    in_example = False
    for number, line in enumerate(lines):
        if not in_example and (field := _FIELD.match(line)):
            found.append((number + 2, field[2], [line[field.end() :]]))
        elif found:
            found[-1][2].append(line)
        if "</example>" in line:
            in_example = False
        elif line.startswith("<example>"):
            in_example = number < last_closing
    return ((number, key, "\n".join(written).rstrip()) for number, key, written in found)


def _values(key: str, written: str) -> tuple[Json, bool]:
    """Parse a field and any oddly named ones after it, and say whether they are valid YAML."""
    if not written or _PLAIN.fullmatch(written):
        return {key: written}, True
    parsed = _yaml(f"{key}: {written}\n")
    lines = [line for line in written.split("\n") if not line.startswith("#")] or [written]
    as_text = "\n".join(line.strip() for line in lines).strip()
    if not isinstance(parsed, dict) or key not in parsed:
        return {key: as_text}, False
    # In prose, `[file]` is no list and ` #12` is no comment.
    is_cut = " #" in as_text and not as_text.startswith(("'", '"', "|", ">"))
    if key in _PROSE and len(parsed) == 1 and (is_cut or not isinstance(parsed[key], str)):
        return {key: as_text}, True
    return parsed, True


def plain_yaml(text: str) -> Any:
    """Parse YAML that has no anchor, alias, tag, merge key or repeated key. Otherwise None."""
    import yaml

    def is_plain(node: yaml.Node) -> bool:
        if isinstance(node, yaml.MappingNode):
            keys = {key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode)}
            is_distinct = len(keys - {"<<", "__proto__"}) == len(node.value)
            return is_distinct and all(is_plain(value) for _, value in node.value)
        return isinstance(node, yaml.ScalarNode) or all(map(is_plain, node.value))

    try:
        if _is_refused(text, (yaml.AnchorToken, yaml.AliasToken, yaml.TagToken)):
            return None
        node = yaml.compose(text, yaml.BaseLoader)
        return yaml.BaseLoader("").construct_document(node) if node and is_plain(node) else None
    except (yaml.YAMLError, RecursionError, ValueError, OverflowError):
        return None


def _yaml(text: str) -> Any:
    """Parse YAML. None if it is invalid, or would cost out of all proportion to its size."""
    import yaml

    try:
        if len(text) > _YAML_CHARACTERS or ("&" in text and _is_refused(text, (yaml.AliasToken,))):
            return None
        return yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError, ValueError):
        return None


def _is_refused(text: str, tokens: tuple[type, ...]) -> bool:
    """Whether it has one of these tokens, or is so long or deep that PyYAML would crawl."""
    import yaml

    if len(text) > _YAML_CHARACTERS:
        return True
    depth = 0
    for token in yaml.scan(text):
        depth += isinstance(token, yaml.FlowSequenceStartToken | yaml.FlowMappingStartToken)
        depth -= isinstance(token, yaml.FlowSequenceEndToken | yaml.FlowMappingEndToken)
        if isinstance(token, tokens) or not 0 <= depth <= limits.DOCUMENT_DEPTH:
            return True
    return False


SKILL_FILE = "SKILL.md"

Kind = Literal["skill", "command", "workflow", "agent", "output-style"]

_COMMAND_FIELDS = {
    "description": "description",
    "argumentHint": "argument-hint",
    "allowedTools": "allowed-tools",
    "model": "model",
}
UNNAMED = "has no `meta` with a one-word `name` and a `description`"

_META = r"(?m)^export\s+const\s+meta\s*=\s*\{"
_TOKEN = (
    r"""//.*|/\*(?s:.*?)(?:\*/|\Z)|(?P<quote>['"`])(?P<text>(?s:\\.|[^\\])*?)(?:(?P=quote)|\Z)"""
    r"|[\w$]+|\S"
)
_ESCAPE = r"(?s)\\(u[0-9a-fA-F]{4}|.)"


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
        """The commands, without those that a skill of the same name hides."""
        found = [self._command(*each) for each in self._files("commands", "commands")]
        for table in map(as_object, self.plugin.declared("commands")):
            for name, about in table.items():
                found += self._described_command(name, as_object(about))
        return self._distinct([*self.skills, *found])[len(self.skills) :]

    @cached_property
    def workflows(self) -> list[Part]:
        """The workflows, without those that a skill or command of the same name hides."""
        found = []
        for path, folders in self._files("workflows", "workflows", ".js"):
            file = None if folders else self.plugin.file(path)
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
        return self.plugin.file(join(folder, SKILL_FILE)) is not None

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
        """Yield each file of one kind, with the folders between it and the declared path."""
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
        """Read a command from the table form of `commands`, which outranks its front matter."""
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
        file = self.plugin.file(path)
        data = file.read() if file else b""
        if len(data) > limits.DOCUMENT_BYTES:
            message = f"`{path}` is over {limits.DOCUMENT_BYTES // limits.MIB} MiB"
            self.skipped_parts.append(Skipped("unreadable", path, message))
            data = b""
        return parse_markdown(data)

    def _part(self, kind: Kind, names: list[str], path: str, markdown: Markdown) -> Part:
        return Part(kind, ":".join([self.plugin.namespace, *names]), path, markdown)

    def _distinct(self, parts: Iterable[Part]) -> list[Part]:
        """Keep the first part of each name, and note those that it hides."""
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
    """Read a workflow as a command that asks for its script to be run. None if `UNNAMED`."""
    meta = _meta(data.decode("utf-8-sig", errors="replace"))
    if not (re.fullmatch(r"\S+", meta.get("name", "")) and meta.get("description")):
        return None
    fields = {key: meta[key] for key in ("name", "description")}
    # Only Claude Code has the tool, so a model is not offered it.
    fields["disable-model-invocation"] = "true"
    return Markdown(fields, f"Run the script `{path}` with Claude Code's Workflow tool.")


def _meta(script: str) -> dict[str, str]:
    """Return the string values in a workflow script's `meta` object."""
    meta: dict[str, str] = {}
    start = re.search(_META, script)
    depth, key, last = 1, "", ""
    for token in re.compile(_TOKEN).finditer(script, start.end()) if start else ():
        if token[0].startswith(("//", "/*")):
            continue
        depth += (token[0] in ("{", "[")) - (token[0] in ("}", "]"))
        if depth == 0:
            break
        if depth == 1 and token["quote"] and last == ":":
            meta[key] = re.sub(_ESCAPE, _unescaped, token["text"])
        key, last = last.strip("'\""), token[0]
    return meta


def _unescaped(escape: re.Match[str]) -> str:
    if len(escape[1]) > 1:
        return chr(int(escape[1][1:], 16)).encode(errors="replace").decode()
    return {"n": "\n", "t": "\t", "\n": ""}.get(escape[1], escape[1])


# The host cuts a skill's text at this length.
_LONGEST_DESCRIPTION = 1536
_CHARACTERS_PER_TOKEN = 4


def standing_characters(parts: "MarkdownComponents") -> int:
    """Count the names and descriptions that the model is shown in every conversation."""
    total = sum(len(f"- {part.name}: {part.markdown.description}\n") for part in parts.agents)
    for part in (*parts.skills, *parts.commands):
        markdown = part.markdown
        if not markdown.flag("disable-model-invocation", default=False):
            text = " ".join(filter(None, (markdown.description, markdown.text("when_to_use"))))
            total += len(f"- {part.name}: {text[:_LONGEST_DESCRIPTION]}\n")
    return total


def cost_json(characters: int) -> dict[str, int]:
    return {"characters": characters, "tokens": -(-characters // _CHARACTERS_PER_TOKEN)}


def show_cost(characters: int) -> str:
    return "about {tokens:,} tokens ({characters:,} characters)".format(**cost_json(characters))
