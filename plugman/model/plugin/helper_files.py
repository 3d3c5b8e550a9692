"""Which files only left-out components use, judged by the paths and names that files mention.

Those are left out too, so that a change in them needs no review. In doubt, a file stays.
A change to these rules can change what a filtered plugin runs, so it raises the scanner's revision.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from plugman.model.plugin.components import JSON_FILES
from plugman.model.plugin.foreign_formats import OTHER_MANIFESTS
from plugman.model.plugin.plugin import Plugin
from plugman.model.tree.links import find

# A variable before a path ends at its first `/`, and so leaves it looking absolute.
_PATH = re.compile(r"(?:\$\w++)?([\w.@+/-]+)")
_STRING = re.compile(r"""["'`]([\w.-]++)["'`]""")
_IMPORT = re.compile(r"^[ \t]*+(?:from|import) ([\w., ]++)", re.MULTILINE)
_PROSE = (".md", ".mdx", ".markdown", ".txt", ".rst")
_OPAQUE = re.compile(r".*\.(png|jpe?g|gif|webp|ico|svg|pdf|[ot]tf|woff2?|xsd|zip|gz|mcpb|dxt|wasm)")
# A language reads these for the files beside and below them, unmentioned.
_IMPLICIT = re.compile(
    r"__init__\.py|(package|tsconfig|deno)\.json|pyproject\.toml|.*[.-]lock(b|\.json|\.yaml)?|npm-shrinkwrap\.json"
)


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
    return suspects and suspects - index.reach(kept, generously=True, gone=_own_files(left_out))


def missed_files(plugin: Plugin, kept: Iterable[Usage], left_out: Sequence[Usage]) -> set[str]:
    """Those that kept components name, but that cannot stay, since a host would load them."""
    index = _Index(plugin, {each.folder for each in left_out if each.folder})
    gone = _own_files(left_out)
    return gone and gone & index.reach(kept, generously=True, gone=gone)


def _own_files(components: Iterable[Usage]) -> set[str]:
    return {path for each in components for path in each.files if not path.startswith("bin/")}


class _Index:
    def __init__(self, plugin: Plugin, left_out_folders: Collection[str]) -> None:
        self._plugin = plugin
        self._below = defaultdict[str, list[str]](list)
        self._by_stem = defaultdict[str, list[str]](list)
        self._by_word = defaultdict[str, list[str]](list)
        for path in plugin.tree:
            folders, name = list(_folders_above(path)), posixpath.basename(path)
            self._by_stem[posixpath.splitext(path)[0]].append(path)
            # To reach into a left-out component's folder, a file has to name that folder.
            owner = next((each for each in reversed(folders) if each in left_out_folders), None)
            for folder in folders[: folders.index(owner) + 1] if owner else folders:
                self._below[folder].append(path)
            words = [name, posixpath.splitext(name)[0], *map(posixpath.basename, folders[:1])]
            for word in {posixpath.basename(owner)} if owner else set(words) - {""}:
                self._by_word[word].append(path)

    def files_of(self, usage: Usage) -> list[str]:
        return [*usage.files, *(() if usage.folder is None else self._below[usage.folder])]

    def reach(
        self, usages: Iterable[Usage], *, generously: bool, gone: Collection[str] = ()
    ) -> set[str]:
        """`generously` also follows folders, and the bare names in code. `gone` is not read."""
        pending: list[str] = []
        # Documents such as a README or a folder of notes mention everything, and use nothing.
        unread: list[str] = []
        reached, followed = set[str](), set[str]()

        def follow(key: str, paths: Iterable[str]) -> None:
            if key not in followed:
                followed.add(key)
                for path in paths:
                    (unread if path.lower().endswith(_PROSE) else pending).append(path)

        def scan(text: str, folder: str, *, is_code: bool) -> None:
            words = _names_in(text) if is_code else set()
            for token in {each.rstrip(".") for each in _PATH.findall(text)}:
                readings, is_path = _readings(token, folder), "/" in token
                pending.extend(files := [path for path in readings if path in self._plugin.tree])
                # In prose, a bare `tests/` is the user's folder.
                is_folder = generously and (is_code or "/" in token.removesuffix("/"))
                for path in readings if is_path else ():
                    pending.extend(self._by_stem.get(path, ()) if is_code else ())
                    if is_folder:
                        follow(f"folder {path}", self._below.get(path, ()))
                name = posixpath.basename(token)
                words |= {name} if is_code and "." in name and not files else set()
                pending.extend([f"bin/{token}"] if generously and not is_path else ())
            for word in words:
                near = self._by_stem.get(posixpath.join(folder, word), ())
                pending.extend(near)
                follow(f"word {word}", self._by_word.get(word, ()) if generously else ())

        for usage in usages:
            pending += self.files_of(usage)
            scan(usage.declaration, "", is_code=True)
        while pending:
            if (path := pending.pop()) in reached or path not in self._plugin.tree:
                continue
            reached.add(path)
            if path in gone:
                continue
            file, is_code = self._plugin.tree[path], not path.lower().endswith(_PROSE)
            if file.kind == "link":
                found = find(self._plugin.root, path)
                target = "/".join(found.parts) if found else path
                pending += [target, *self._below.get(target, ())]
            elif _may_use_files(path):
                scan(file.read().decode(errors="replace"), posixpath.dirname(path), is_code=is_code)
            for folder in _folders_above(path) if generously and is_code else ():
                beside = (p for p in self._below[folder] if posixpath.dirname(p) == folder)
                implicit = (p for p in beside if _IMPLICIT.fullmatch(posixpath.basename(p)))
                follow(f"implicit {folder}", implicit)
        return reached | set(unread).difference(gone)


def _may_use_files(path: str) -> bool:
    is_about_the_plugin = "/" not in path and path.lower().endswith(_PROSE) and path != "SKILL.md"
    name = posixpath.basename(path)
    is_data = (
        path in (*JSON_FILES, *OTHER_MANIFESTS)
        or _OPAQUE.fullmatch(name)
        or _IMPLICIT.fullmatch(name)
    )
    return not (is_about_the_plugin or is_data)


def _names_in(code: str) -> set[str]:
    """The words that code may build a path from: whole strings, and Python's imports."""
    imported = (word for line in _IMPORT.findall(code) for word in re.findall(r"\w+", line))
    return {*_STRING.findall(code), *imported}


def _readings(token: str, folder: str) -> set[str]:
    """From its file's folder, from each above that, and from the root."""
    starts = [folder] if token.startswith("../") else [folder, *_folders_above(folder)]
    return {posixpath.normpath(posixpath.join(start, token.lstrip("/"))) for start in starts}


def _folders_above(path: str) -> Iterator[str]:
    """The nearest first, down to the root."""
    while path:
        yield (path := posixpath.dirname(path))
