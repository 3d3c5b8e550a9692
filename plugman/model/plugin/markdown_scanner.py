"""What a skill, command or agent runs: its front matter's hooks and grants, and its inline shell.

frontmatter.py reads a malformed file leniently. This module is strict: YAML parsers
disagree, so front matter outside a plain subset is listed whole, as `unreadable`.
"""

import re
from collections.abc import Iterable, Iterator
from typing import TypeAlias

from plugman.model.documents import Json, as_list, as_object
from plugman.model.plugin.components import hooks_in
from plugman.model.plugin.frontmatter import plain_yaml, split_items
from plugman.model.plugin.runs import Run

Declared: TypeAlias = tuple[Run, Json]
"""A run and its whole declaration, which is empty if the run says it all."""

_SETTINGS = ("mcpServers", "permissionMode", "shell")
_PRIVILEGED = ("hooks", "allowed-tools", *_SETTINGS)

_OPENING = re.compile(r"[\s\ufeff]*+---(?=[\s\ufeff])")
_CLOSING = re.compile(r"^---[ \t]*$", re.MULTILINE)
_KEY = re.compile(r"""(["']?)([\w.$-]++)\1[ \t]*+:""")
# Parsers disagree on which of these end a line or a document.
_ODD_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ufeff]")
# These let a line spell a key otherwise than as itself.
_ODD_START = re.compile(r"""[?:"'&*!\[{,%|>\s]|<<|\.\.\.""")
_INDENTED_KEY = re.compile(
    rf"""\s++(?:["']?(?:{"|".join(_PRIVILEGED)})["']?\s*+:|"[^"\\]*+\\[^"]*+"\s*+:|\?\s|<<\s*+:)"""
)
_SUSPECT_KEY = re.compile(
    r"hook|shell|^exec|^(pre|post|on)?.?(run|script|command)s?$|^allowed.?tools|mcp.?server"
    r"|permission|__proto__",
    re.IGNORECASE,
)
_NESTED_COMMAND = re.compile(r"""(?:^[ \t-]++|[{,][ \t]*+)["']?command["']?:""", re.MULTILINE)

# Arguments and variables are filled in first, and an empty one joins what stands around it.
_GAP = r"(?:\$\{[^{}`\s]*+\}|\$[\w-]++(?:\[\d+\])?)*+"
_INLINE_SHELL = re.compile(rf"!(?={_GAP}`([^`]++)`)")
_SHELL_BLOCK = re.compile(rf"`{_GAP}`{_GAP}`{_GAP}!((?:[^`]++|`(?!``))*+)")
_LOOK_BACK = 200


class _Unreadable(Exception):
    """Claude Code may read this front matter otherwise than we do."""


def scan_markdown(text: str, where: str) -> Iterator[Declared]:
    for command in _shell_commands(text):
        yield Run("shell", text=command.strip(), where=where), {}
    for block in _front_matter(text.replace("\r\n", "\n")):
        try:
            yield from [each for field in _fields(block) for each in _of_field(*field, where)]
        except _Unreadable:
            yield Run("unreadable", "front matter", block.strip("\n"), where), {}


def tool_grant(tools: Iterable[str], where: str) -> Declared:
    return Run("allowed-tools", text=", ".join(sorted(set(tools))), where=where), {}


def _shell_commands(text: str) -> Iterator[str]:
    for match in _INLINE_SHELL.finditer(text):
        start = max(0, match.start() - _LOOK_BACK)
        word = f"{text[start : match.start()]}!".replace("\ufeff", " ").rsplit(None, 1)[-1][:-1]
        if not word or "$" in word or word.endswith("---") or len(word) == _LOOK_BACK:
            yield match[1]
    yield from _SHELL_BLOCK.findall(text)


def _front_matter(text: str) -> set[str]:
    """Claude Code ends it at the first `---`, even within a line. Others wait for a whole line."""
    opening = _OPENING.match(text)
    if opening is None:
        return set()
    start = opening.end()
    closing = _CLOSING.search(text, start)
    ends = (text.find("---", start), closing.start() if closing else -1)
    return {text[start:end] for end in ends if end >= 0}


def _fields(block: str) -> Iterator[tuple[str, str]]:
    """Each key, and its value as written."""
    if _ODD_CHARACTER.search(block):
        raise _Unreadable
    fields: list[tuple[str, list[str]]] = []
    for line in block.split("\n"):
        if key := _KEY.match(line):
            fields.append((key[2], [line[key.end() :]]))
        elif not fields:
            if _ODD_START.match(line) and line.strip(" \t")[:1] not in ("", "#"):
                raise _Unreadable
        elif line.startswith((" ", "\t")):
            if fields[-1][0] != "hooks" and _INDENTED_KEY.match(line):
                raise _Unreadable
            fields[-1][1].append(line)
        elif _ODD_START.match(line):
            raise _Unreadable
        else:
            fields[-1][1].append(line)
    return ((key, "\n".join(lines)) for key, lines in fields)


def _of_field(key: str, written: str, where: str) -> Iterator[Declared]:
    """A key that is repeated is listed each time."""
    if key == "hooks":
        yield from _hooks(written, where)
    elif key == "allowed-tools":
        if tools := _tools(written):
            yield tool_grant(tools, where)
    elif key in _SETTINGS:
        if re.search(r"(?<![\w/.])\*\S", written):
            raise _Unreadable
        yield Run("setting", key, written.strip(), where), {}
    elif _SUSPECT_KEY.search(key) or (key != "description" and _NESTED_COMMAND.search(written)):
        yield Run("unreadable", key, written.strip(), where), {}


def _hooks(written: str, where: str) -> Iterator[Declared]:
    document = plain_yaml(f"hooks:{written}\n")
    if not isinstance(document, dict) or document.keys() != {"hooks"}:
        raise _Unreadable
    events = document["hooks"]
    hooks = list(hooks_in(events))
    yield from ((Run.hook(*hook, where), hook.action) for hook in hooks)
    groups = [group for each in as_object(events).values() for group in as_list(each)]
    if events and not (hooks and all("hooks" in as_object(group) for group in groups)):
        yield Run("unreadable", "hooks", written.strip(), where), {}


def _tools(written: str) -> list[str]:
    """Every word, comments too: Claude Code quotes a line whole when the YAML around it is bad."""
    words = (word.strip("[]\"'") for word in split_items(" ".join(written.split())))
    tools = [word for word in words if word not in ("", "-", "|", "|-", ">", ">-")]
    is_quoted = '"' in written or "'" in written
    aliases = (tool for tool in tools if re.match(r"[&!{]|\*.", tool))
    if any(aliases) or (is_quoted and "\\" in written):
        raise _Unreadable
    return tools
