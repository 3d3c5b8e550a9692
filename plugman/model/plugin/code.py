"""Everything that a plugin can run, in a form that two versions can be compared by."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

from plugman.model.documents import Json, canonical_json, parse_json_object
from plugman.model.errors import Invalid
from plugman.model.plugin.components import Components
from plugman.model.plugin.plugin import Plugin
from plugman.model.plugin.scanner import declarations
from plugman.model.tree.digest import Records
from plugman.model.tree.links import find

_ENTRY = "(its catalog entry)"
_DOCUMENT = re.compile(
    r".*\.(md|mdx|markdown|rst|adoc|png|jpe?g|gif|webp|ico|svg|pdf)"
    r"|(licen[cs]e|notice|copying|readme|changelog|authors|codeowners)(-\w+)?(\.txt)?"
    r"|marketplace\.json|\.git(ignore|attributes|keep)",
    re.IGNORECASE,
)
# Programs keep settings and lists in these, so they are prose only where there is no program.
_TEXT = re.compile(r"(?!requirements|constraints|cmakelists).*\.txt", re.IGNORECASE)
_MANIFESTS = ("plugin.json", "package.json", "hooks.json", ".mcp.json", ".lsp.json")
# These name a README in order to publish it.
_PACKAGING = ("package.json", "pyproject.toml", "Cargo.toml")
# These only describe, or name Markdown, which the scanner reads.
_INERT_KEYS = frozenset(
    ["$schema", "author", "category", "description", "displayName", "homepage", "keywords"]
) | {"license", "repository", "tags", "version", "agents", "commands", "outputStyles", "skills"}

_ONLY_PRINTS = re.compile(r"""cat(?: +(?:[\w./"'-]|\$\{\w+\})++)++""")
_WORD = re.compile(r"[\w.@+-]+")
# A shell that is handed text can get it from any file, under a name that it works out.
_RUNS_ANY_FILE = re.compile(
    r"""\beval[ \t]++["'$`]|(?:\||-exec|xargs)[ \t]*+(?:ba|da|z)?sh\b|sh -c ["']?(?:\$\(|`)"""
    r"""|plugin_root\}?"?/\*(?!\.)"""
)
# A variable before a suffix stands for any name, as `*` does.
_WILDCARD = re.compile(r"""(?<![\w.-])(\w[\w.-]*+)"?(/?)(?=\*)|(?:[*?\]]|(?:\}|\$\w++)"?)(\.\w+)""")
_COMMENT = re.compile(r"^[ \t]*+(?:#|//) .*", re.MULTILINE)


class RunnableCode:
    def __init__(self, plugin: Plugin, records: Records) -> None:
        self._plugin = plugin
        self._records = records

    @cached_property
    def declarations(self) -> dict[str, list[Json]]:
        """By the line that sums them up. Two hooks may share one line."""
        by_line = defaultdict[str, list[Json]](list)
        for run, whole in declarations(Components(self._plugin)):
            # The line masks credentials, and a change in them is still a change.
            by_line[str(run)].append(whole or {"text": run.text})
        return dict(by_line)

    @cached_property
    def contents(self) -> dict[str, str]:
        """Each file's hash or, of a manifest, the keys that can matter."""
        contents = {path: self._content(path) for path in self._records}
        contents[_ENTRY] = _significant(self._plugin.entry, "dependencies")
        return {path: content for path, content in contents.items() if content != "{}"}

    @cached_property
    def has_code(self) -> bool:
        return bool(self.declarations) or any(map(self._is_program, self._records))

    def is_prose(self, path: str) -> bool:
        """Whether it is a document that no code refers to. So is a file that is not there."""
        return path not in self.contents or path in self._prose

    @cached_property
    def _prose(self) -> set[str]:
        prose = {path for path in self._records if self._looks_like_prose(path)}
        if self.has_code:
            prose = {path for path in prose if _DOCUMENT.fullmatch(posixpath.basename(path))}
        by_reference = defaultdict[str, list[str]](list)
        for path in prose:
            for reference in _references_to(path):
                by_reference[reference].append(path)
        unread = [path for path in self._records.keys() - prose if self._is_program(path)]

        def take_references(code: str) -> None:
            for reference in _references_in(code):
                named = prose.intersection(by_reference.pop(reference, ()))
                prose.difference_update(named)
                unread.extend(named)

        for wholes in self.declarations.values():
            for text in _strings(wholes):
                if not _ONLY_PRINTS.fullmatch(text):
                    take_references(text)
        while unread and prose:
            code = self._plugin.tree[self._real(unread.pop())].read().decode(errors="replace")
            take_references(_COMMENT.sub("", code))
        return prose

    def _real(self, path: str) -> str:
        """The file that a link leads to. A link to a folder stands for itself."""
        found = find(self._plugin.root, path) if self._records[path].kind == "link" else None
        real = "/".join(found.parts) if found else path
        return real if real in self._records else path

    def _looks_like_prose(self, path: str) -> bool:
        name, file = posixpath.basename(path), self._plugin.tree[self._real(path)]
        return (
            file.kind == "file"
            and bool(_DOCUMENT.fullmatch(name) or _TEXT.fullmatch(name))
            and not next(iter(file.chunks()), b"").startswith(b"#!")
        )

    def _is_program(self, path: str) -> bool:
        is_manifest = posixpath.basename(path) in (*_MANIFESTS, *_PACKAGING)
        return not (is_manifest or self._looks_like_prose(path))

    def _content(self, path: str) -> str:
        name, real = posixpath.basename(path), self._real(path)
        if name in _MANIFESTS and self._records[real].kind == "file" and name not in self._named:
            with suppress(Invalid):
                # A plugin's dependencies are reviewed by themselves, but not a Node package's.
                reviewed = ["dependencies"] if name == "plugin.json" else []
                # Permission rules name a server's tools by the plugin's name.
                inert = [*reviewed, *([] if self.declarations else ["name"])]
                return _significant(parse_json_object(self._plugin.tree[real].read(), path), *inert)
        return self._records[real].sha256

    @cached_property
    def _named(self) -> set[str]:
        return set(_WORD.findall("\n".join(self.declarations)))


def _references_to(path: str) -> Iterator[str]:
    """The ways for code to name this file: see `_references_in`."""
    *folders, name = path.lower().split("/")
    stem, suffix = posixpath.splitext(name)
    yield from ("*", f"*{suffix}", f"{stem}*", *_WORD.findall(name)[-1:])
    yield from (f"{folder}/*" for folder in folders)


def _references_in(code: str) -> Iterator[str]:
    """Its words, its wildcards as `*.md`, `notes*` or `docs/*`, and `*` if it may run any file."""
    code = code.lower()
    if _RUNS_ANY_FILE.search(code):
        yield "*"
    yield from (word[0] for word in _WORD.finditer(code))
    for match in _WILDCARD.finditer(code):
        yield f"*{match[3]}" if match[3] else f"{match[1].rstrip('.')}{match[2]}*"


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _strings(each)


def _significant(document: Json, *also_inert: str) -> str:
    inert = _INERT_KEYS.union(also_inert)
    return canonical_json({key: value for key, value in document.items() if key not in inert})
