"""Which files only left-out components use, judged by the paths and names that files mention.

Those are left out too, so that a change in them needs no review. In doubt, a file stays.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from plugman.model.plugin.components import JSON_FILES
from plugman.model.plugin.plugin import Plugin
from plugman.model.tree.links import find

_PATH = re.compile(r"[\w.@+/-]+")
_PROSE = (".md", ".mdx", ".markdown", ".txt", ".rst")
_OPAQUE = re.compile(r".*\.(png|jpe?g|gif|webp|ico|svg|pdf|[ot]tf|woff2?|xsd|zip|gz|mcpb|dxt|wasm)")
# A language reads these for the files beside and below them, unmentioned.
_IMPLICIT = re.compile(r"__init__\.py|(package|tsconfig|deno)\.json|pyproject\.toml|.*[.-]lock.*")


class Usage(NamedTuple):
    """What one component starts from."""

    files: Sequence[str] = ()
    folder: str | None = None
    """A folder that is all its own."""
    declaration: str = ""


def unused_files(plugin: Plugin, kept: Iterable[Usage], left_out: Sequence[Usage]) -> set[str]:
    index = _Index(plugin, {each.folder for each in left_out if each.folder})
    owned = {path for each in left_out for path in index.files_of(each)}
    mentioned = index.reach(left_out, generously=False)
    suspects = owned | {path for path in mentioned if not path.lower().endswith(_PROSE)}
    suspects = {p for p in suspects if p not in JSON_FILES and not _IMPLICIT.fullmatch(p)}
    return suspects and suspects - index.reach(kept, generously=True)


class _Index:
    def __init__(self, plugin: Plugin, left_out_folders: Collection[str]) -> None:
        self._plugin = plugin
        self._below = defaultdict[str, list[str]](list)
        self._by_stem = defaultdict[str, list[str]](list)
        self._by_word = defaultdict[str, list[str]](list)
        for path in plugin.tree:
            folders, name = list(_folders_above(path)), posixpath.basename(path)
            self._by_stem[posixpath.splitext(path)[0]].append(path)
            for folder in folders:
                self._below[folder].append(path)
            # Code that reaches into another component's folder has to name that folder.
            owner = next((each for each in folders if each in left_out_folders), None)
            words = [name, posixpath.splitext(name)[0], *map(posixpath.basename, folders[:1])]
            for word in {posixpath.basename(owner)} if owner else set(words):
                self._by_word[word].append(path)

    def files_of(self, usage: Usage) -> list[str]:
        return [*usage.files, *(() if usage.folder is None else self._below[usage.folder])]

    def reach(self, usages: Iterable[Usage], *, generously: bool) -> set[str]:
        """`generously` also follows folders, and the bare names in code."""
        pending: list[str] = []
        reached, followed = set[str](), set[str]()

        def follow(key: str, paths: Iterable[str]) -> None:
            if key not in followed:
                followed.add(key)
                pending.extend(paths)

        def scan(text: str, folder: str, *, is_code: bool) -> None:
            for token in {each.rstrip(".") for each in _PATH.findall(text)}:
                readings = _readings(token, folder)
                pending.extend(files := [path for path in readings if path in self._plugin.tree])
                for path in readings:
                    if is_code:
                        follow(f"stem {path}", self._by_stem.get(path, ()))
                    if generously and "/" in token:
                        follow(f"folder {path}", self._below.get(path, ()))
                is_resolved = "/" in token and files
                # `/bin/sh` is not the plugin's `bin`.
                words = {*token.split("/"), *token.split(".")} - {"bin", ""}
                for word in () if is_resolved else words:
                    if generously and is_code:
                        follow(f"word {word}", self._by_word.get(word, ()))
                    elif generously and f"bin/{word}" in self._plugin.tree:
                        pending.append(f"bin/{word}")

        for usage in usages:
            pending += self.files_of(usage)
            scan(usage.declaration, "", is_code=True)
        while pending:
            if (path := pending.pop()) in reached or path not in self._plugin.tree:
                continue
            reached.add(path)
            file, is_code = self._plugin.tree[path], not path.lower().endswith(_PROSE)
            if file.kind == "link":
                found = find(self._plugin.root, path)
                target = "/".join(found.parts) if found else path
                follow(f"link {target}", [target, *self._below.get(target, ())])
            elif not (path in JSON_FILES or _OPAQUE.fullmatch(path) or _IMPLICIT.fullmatch(path)):
                scan(file.read().decode(errors="replace"), posixpath.dirname(path), is_code=is_code)
            for folder in _folders_above(path) if generously and is_code else ():
                beside = (p for p in self._below[folder] if posixpath.dirname(p) == folder)
                implicit = (p for p in beside if _IMPLICIT.fullmatch(posixpath.basename(p)))
                follow(f"implicit {folder}", implicit)
        return reached


def _readings(token: str, folder: str) -> set[str]:
    """From its file's folder and from the root, with or without a variable's name before it."""
    tails = {token.lstrip("/"), token.partition("/")[2]} - {""}
    joined = (posixpath.join(start, tail) for start in (folder, "") for tail in tails)
    return set(map(posixpath.normpath, joined))


def _folders_above(path: str) -> Iterator[str]:
    """The nearest first, down to the root."""
    while path:
        yield (path := posixpath.dirname(path))
