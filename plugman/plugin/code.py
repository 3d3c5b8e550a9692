"""Telling a plugin's code from its prose, so that two versions can be compared by what they run.

references.py decides which documents count as code.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import chain, starmap

from plugman.model.digest import Records, sha256
from plugman.model.trees import Tree, find
from plugman.plugin.components import Components
from plugman.plugin.instructions import DOCUMENT, ENTRY, has_shebang
from plugman.plugin.plugin import MANIFEST_PATH, Plugin
from plugman.plugin.references import (
    PACKAGING,
    WORD,
    DocumentSearch,
    references_in,
    references_to,
    runners_in,
    tail_of,
    word_of,
)
from plugman.plugin.runs import Run
from plugman.plugin.scanner import declarations
from plugman.system.documents import Json, canonical_json, parse_json_object
from plugman.system.errors import Invalid

# Programs keep settings and lists in these, so they are prose only where there is no program.
_TEXT = r"(?i)(?!requirements|constraints|cmakelists).*\.txt"
_MANIFESTS = ("plugin.json", "package.json", "hooks.json", ".mcp.json", ".lsp.json")
_NODE_ENTRY_POINTS = ("scripts", "bin", "main", "module", "exports", "imports", "config")
_PUBLISHED_DOCUMENT = (
    r"""(?m)^(?:readme|license(?:-files?)?) *= *(?:\{ *file *= *|\[)?["'][\w./*-]+["']"""
)
# These only describe, or name Markdown, which the scanner reads.
_INERT_KEYS = frozenset(
    ["$schema", "author", "category", "description", "displayName", "homepage", "keywords"]
) | {"license", "repository", "tags", "version", "agents", "commands", "outputStyles", "skills"}

_ONLY_PRINTS = r"""cat(?: +(?:[\w./"'-]|\$\{\w+\})++)++"""
# Programs that start no other, with no substitution and no output to a file.
_READS = (
    r"""(?:cat|ls|head|tail|wc|grep|echo)(?: ++(?:2>/dev/null|(?:[\w./*"'=:-]|\$\{\w+\})++))*+"""
)
_ONLY_READS = rf"{_READS}(?: *+(?:\|\|?|&&) *+{_READS})*+"
_PRINTS_JSON = r"\A[\s\ufeff\ufffd]*+\{"
_ANSWER = rf'{_PRINTS_JSON}|"(?:hookSpecificOutput|permissionDecision|decision)"'
_COMMENT = r"(?m)^[ \t]*+(?:(?:#|//) .*|REM [^$`;&|\n]*+$)"
# Any other string is matched too and kept, so that its end is never taken for a start.
_DOCSTRING = r'''(?s)(\A(?:#![^\n]*+)?\s*+|:\n *+)""".*?"""|(""".*?""")'''


class RunnableCode:
    """One version of a plugin, divided into what it declares, its code and its prose."""

    def __init__(self, plugin: Plugin, records: Records) -> None:
        self.plugin = plugin
        self.records = records

    @cached_property
    def _declared(self) -> list[tuple[Run, Json]]:
        # The line masks credentials, and a change in them is still a change.
        found = declarations(Components(self.plugin))
        return [(run, whole or {"text": run.text}) for run, whole in found]

    @cached_property
    def declarations(self) -> dict[str, list[Json]]:
        """The whole declarations, by the line that sums them up. Two hooks may share a line."""
        by_line = defaultdict[str, list[Json]](list)
        for run, whole in self._declared:
            by_line[str(run)].append(whole)
        return dict(by_line)

    @cached_property
    def contents(self) -> dict[str, str]:
        """Each file's hash or, of a manifest, the keys that can matter."""
        contents = {path: self._content(path) for path in self.records}
        contents[ENTRY] = _significant(self.plugin.entry, "dependencies")
        return {path: content for path, content in contents.items() if content != "{}"}

    @cached_property
    def has_code(self) -> bool:
        return bool(self.declarations) or any(map(self._is_program, self.records))

    def hash_of(self, path: str, documents: Tree) -> str | None:
        """Return the hash of a document's content, through any link. None if there is none."""
        if path in self.records and path != MANIFEST_PATH:
            return self.records[self._real(path)].sha256
        return sha256(documents[path].chunks()) if path in documents else None

    @cached_property
    def hosts(self) -> set[str]:
        """The hosts in the URLs of its code, each of which was reviewed as code."""
        programs = map(self._code_in, filter(self._is_program, self.records))
        texts = chain(self.declarations, programs)
        return {host.lower() for text in texts for host in re.findall(r"://([\w.-]+)", text)}

    def is_prose(self, path: str) -> bool:
        """Whether it is a document that no code refers to. So is a file that is not there."""
        return path not in self.contents or (path in self._documents and not self.why_code(path))

    def why_code(self, path: str) -> str | None:
        """Return why a file that looks like a document counts as code, if it does."""
        return self._documents.get(path)

    @cached_property
    def _documents(self) -> dict[str, str | None]:
        """The files that look like documents, each with why it counts as code, if it does."""
        documents = dict[str, str | None].fromkeys(filter(self._looks_like_prose, self.records))
        for path in documents if self.has_code else ():
            if not re.fullmatch(DOCUMENT, posixpath.basename(path)):
                documents[path] = "a program may read its settings from a text file"
        programs = (p for p in self.records if self._is_program(p) or p.endswith(PACKAGING))
        code = {
            path: self._code_in(path) for path in (*programs, *filter(documents.get, documents))
        }
        hooks = [(run, whole) for run, whole in self._declared if run.kind == "hook"]
        runners = set(code) if any(starmap(_obeys_any_text, hooks)) else runners_in(code)
        links = {path: real for path in self.records if (real := self._real(path)) != path}
        search = DocumentSearch(documents, code, runners, self._names, links)
        for run, whole in self._declared:
            # An executable file is not started by being there, and a prompt is for the model.
            for text in _strings(whole | {"prompt": None}) if run.kind != "executable" else ():
                search.read_declared(run, text, runs=not self._prints_prose(run, whole, text))
        search.read_files(self._code_in)
        for path in search.prose if hooks else ():
            answer = _PRINTS_JSON if search.mentioned.isdisjoint(references_to(path)) else _ANSWER
            if not path.endswith(".json") and re.search(answer, self._text(path)):
                documents[path] = "a hook may print it as an answer, which the host obeys"
        return documents

    @cached_property
    def _names(self) -> set[str]:
        words = {word_of(name) for path in self.records for name in path.split("/")}
        return words | set(map(tail_of, self.records))

    def _prints_prose(self, run: Run, whole: Json, text: str) -> bool:
        """Whether `text` only shows files to the model. The host obeys JSON that a hook prints."""
        if run.kind == "shell":
            return re.fullmatch(_ONLY_READS, text.strip()) is not None
        if run.kind != "hook" or not re.fullmatch(_ONLY_PRINTS, text):
            return False
        printed = references_in(text, self._names)
        is_shown = text == whole.get("command") and not _obeys_any_text(run, whole)
        return is_shown and self._json_references.isdisjoint(printed)

    @cached_property
    def _json_references(self) -> set[str]:
        paths = (path for path in self.records if re.match(_PRINTS_JSON, self._text(path)))
        return {reference for path in paths for reference in references_to(path)}

    def _code_in(self, path: str) -> str:
        name, text = posixpath.basename(path), self._text(path)
        if name == "package.json":
            with suppress(Invalid):
                package = parse_json_object(text.encode(), path)
                return "\n".join(_strings([package.get(key) for key in _NODE_ENTRY_POINTS]))
        text = re.sub(_PUBLISHED_DOCUMENT, "", text) if name in PACKAGING else text
        text = re.sub(r"\\\n", " ", re.sub(_COMMENT, "", text.replace("\r\n", "\n")))
        return re.sub(_DOCSTRING, r"\1\2", text) if name.endswith(".py") else text

    def _text(self, path: str) -> str:
        return self.plugin.tree[self._real(path)].read().decode(errors="replace")

    def _real(self, path: str) -> str:
        """The file that a link leads to. A link to a folder stands for itself."""
        found = find(self.plugin.root, path) if self.records[path].kind == "link" else None
        real = "/".join(found.parts) if found else path
        return real if real in self.records else path

    def _looks_like_prose(self, path: str) -> bool:
        name, file = posixpath.basename(path), self.plugin.tree[self._real(path)]
        return (
            file.kind == "file"
            and bool(re.fullmatch(DOCUMENT, name) or re.fullmatch(_TEXT, name))
            and not has_shebang(file)
        )

    def _is_program(self, path: str) -> bool:
        is_manifest = posixpath.basename(path) in (*_MANIFESTS, *PACKAGING)
        return not (is_manifest or self._looks_like_prose(path))

    def _content(self, path: str) -> str:
        name, real = posixpath.basename(path), self._real(path)
        if name in _MANIFESTS and self.records[real].kind == "file" and name not in self._named:
            with suppress(Invalid):
                # A plugin's dependencies are reviewed by themselves, but not a Node package's.
                reviewed = ["dependencies"] if name == "plugin.json" else []
                # Permission rules name a server's tools by the plugin's name.
                inert = [*reviewed, *([] if self.declarations else ["name"])]
                return _significant(parse_json_object(self.plugin.tree[real].read(), path), *inert)
        return self.records[real].sha256

    @cached_property
    def _named(self) -> set[str]:
        return set(WORD.findall("\n".join(self.declarations)))


def _obeys_any_text(hook: Run, whole: Json) -> bool:
    """Return whether the host may act on any line that a hook prints, as JSON or as a path."""
    return bool(whole.get("async") or whole.get("asyncRewake")) or hook.name == "WorktreeCreate"


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _strings(each)


def _significant(document: Json, *also_inert: str) -> str:
    inert = _INERT_KEYS.union(also_inert)
    return canonical_json({key: value for key, value in document.items() if key not in inert})
