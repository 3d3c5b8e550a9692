"""Where in a plugin's folder a host looks for components, whether or not one is there.

A file added at such a path changes what the host loads. One added elsewhere is the plugin's state.
"""

import posixpath
import re
import unicodedata
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

from plugman.model.documents import Json, as_list, as_object
from plugman.model.plugin.components import JSON_FILES, Components
from plugman.model.plugin.foreign_formats import OTHER_MANIFESTS
from plugman.model.plugin.plugin import Plugin
from plugman.model.tree.files import File
from plugman.model.tree.links import find
from plugman.model.tree.paths import join

# A key of plugin.json, the folder that it replaces, and the suffix of the files that load.
_FOLDERS = (
    ("commands", "commands", ".md"),
    ("agents", "agents", ".md"),
    ("outputStyles", "output-styles", ".md"),
    ("workflows", "workflows", ".js"),
    ("themes", "themes", ".json"),
)
_FILE_KEYS = ("hooks", "mcpServers", "lspServers", "monitors")
_Pairs = tuple[tuple[str, str], ...]


def load_patterns(plugin: Plugin) -> tuple[str, str]:
    """Two regular expressions: for the files that load, and for the folders on the way to them.

    They are to be matched with no regard to case, as some disks do.
    """
    manifest = plugin.manifest or {}
    documents = (manifest, plugin.entry)
    files, trees = [*_hook_modules(plugin)], []
    files += (path for key in _FILE_KEYS for path in _declared(documents, key))
    for key, default, suffix in _FOLDERS:
        is_replaced = any(_declared([manifest], key))
        for path in (*([] if is_replaced else [default]), *_declared(documents, key)):
            files.append(path)
            trees.append((path, suffix))
    if "SKILL.md" in plugin.root and "skills" not in plugin.root:
        # A `skills` folder, whatever it holds, switches the skill at the root off.
        trees.append(("skills", ""))
    links = (
        (_normal(path), _normal("/".join(found.parts)))
        for path, file in plugin.tree.items()
        if file.kind == "link" and (found := find(plugin.root, path))
        if not isinstance(found.node, File)
    )
    return _patterns((*files,), (*trees,), (*_declared(documents, "skills"),), (*links,))


# Nearly every plugin has the same paths.
@lru_cache(maxsize=64)
def _patterns(
    files: tuple[str, ...], trees: _Pairs, skills: tuple[str, ...], links: _Pairs
) -> tuple[str, str]:
    paths = _Paths(dict(links))
    for path in (*JSON_FILES, *OTHER_MANIFESTS, "SKILL.md", *files):
        paths.add_file(path)
    for path, suffix in trees:
        paths.add_tree(path, suffix)
    for path in ("skills", *skills):
        paths.add_skills(path)
    paths.add_programs("bin")
    return "|".join(sorted(paths.files)), "|".join(sorted(paths.folders))


class _Paths:
    """Each path counts as it is written, and as the plugin's own links resolve it."""

    def __init__(self, links: dict[str, str]) -> None:
        self.files: set[str] = set()
        self.folders: set[str] = set()
        self._links = links

    def add_file(self, path: str) -> None:
        for each in self._spellings(path):
            folder, _, name = each.rpartition("/")
            self._add(folder, re.escape(name))

    def add_programs(self, path: str) -> None:
        for folder in self._spellings(path):
            self._add(folder, r"(?!\.DS_Store\Z)[^/]+")

    def add_skills(self, path: str) -> None:
        for folder in self._spellings(path):
            self._add(folder, r"([^/]+/)?SKILL\.md", "[^/]+")
            for link, target in self._links.items():
                if posixpath.dirname(link) == folder:
                    self._add(target, r"SKILL\.md")

    def add_tree(self, path: str, suffix: str) -> None:
        pending, seen = self._spellings(path), set()
        while pending:
            seen.add(folder := pending.pop())
            self._add(folder, f".*{re.escape(suffix)}", ".+")
            prefix = folder and f"{folder}/"
            pending |= {to for link, to in self._links.items() if link.startswith(prefix)} - seen

    def _add(self, folder: str, files: str, folders: str = "") -> None:
        self.files.add(join(re.escape(folder), files))
        self.folders.add(join(re.escape(folder), folders))
        while folder:
            self.folders.add(re.escape(folder))
            folder = folder.rpartition("/")[0]

    def _spellings(self, path: str) -> set[str]:
        written, resolved = _normal(path), ""
        for name in written.split("/") if self._links else [written]:
            resolved = self._links.get(inner := join(resolved, name), inner)
        return {written, resolved}


def _normal(path: str) -> str:
    return unicodedata.normalize("NFC", posixpath.normpath(f"/{path}")).lower().lstrip("/")


def _declared(documents: Iterable[Json], key: str) -> Iterator[str]:
    for document in documents:
        for holder in (document, as_object(document.get("experimental"))):
            for item in as_list(holder.get(key)):
                table = as_object(item).values() if key == "commands" else ()
                yield from _texts([item, *(as_object(each).get("source") for each in table)])


def _hook_modules(plugin: Plugin) -> Iterator[str]:
    for document in Components(plugin).hook_documents:
        for module in _texts(as_list(as_object(document.value).get("modules"))):
            yield posixpath.join(posixpath.dirname(document.path or ""), module)


def _texts(values: Iterable[Any]) -> Iterator[str]:
    return (each for each in values if isinstance(each, str))
