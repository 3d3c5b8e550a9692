"""The front matter of skills, commands and agents, which is often not quite YAML.

Each field is read by itself, and one that is malformed is taken as the text that was written.
Every scalar is a string, and the accessors give it the type that its field has.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from plugman.model import limits
from plugman.model.documents import Json, as_list
from plugman.model.text import parse_boolean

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
        """None if it is absent or empty. Of a list, the first item."""
        first = next(iter(as_list(self.fields.get(key))), None)
        return first.strip() or None if isinstance(first, str) else None

    def flag(self, key: str, *, default: bool) -> bool:
        value = parse_boolean(self.text(key) or "")
        return default if value is None else value

    def items(self, key: str) -> tuple[str, ...]:
        """A list, whether written as one or separated by commas or spaces."""
        written = (each for each in as_list(self.fields.get(key)) if isinstance(each, str))
        return tuple(item for each in written for item in split_items(each))

    @property
    def description(self) -> str:
        """Its own, or else the first line of the body."""
        lines = (line.strip().lstrip("#").strip() for line in self.body.splitlines())
        return self.text("description") or next(filter(None, lines), "")


def split_items(text: str) -> list[str]:
    return _ITEM.findall(text)


def parse_markdown(data: bytes | str) -> Markdown:
    """Never fails."""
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
    """Each field's line, key and text. Dialogue in an unindented `<example>` starts no field."""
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
    """The field with any oddly named ones that follow it, and whether they are valid YAML."""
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
    """None unless it is YAML with no anchor, alias, tag, merge key or repeated key."""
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
    """None if it is not YAML, or could grow or take time out of all proportion to its size."""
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
