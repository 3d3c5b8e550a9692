"""A commit as a folder that loads only what is looked at."""

import re
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from functools import cached_property, lru_cache, partial
from typing import NamedTuple

from plugman.model.tree.files import File, Folder, Kind
from plugman.model.tree.paths import join
from plugman.sources.git.repository import Repository
from plugman.system.folders import CHUNK_BYTES
from plugman.system.parallel import in_parallel

_FOLDER, _LINK, _SUBMODULE = 0o040000, 0o120000, 0o160000
_ENTRY = rb"(?s)([0-7]+) ([^\0]*)\0(.{%d})"

Submodule = Callable[[str, str], Folder]
"""Gives the files of the submodule at a path, for its recorded commit."""


class Blob(NamedTuple):
    repository: Repository
    oid: str

    def chunks(self) -> Iterator[bytes]:
        found = self.repository.objects.get(self.oid)
        if found is None:
            self.repository.fetch_blobs([self.oid])
            found = self.repository.objects.get(self.oid)
        if found is None:
            self.repository.discard()
        with found.content as content:
            yield from iter(partial(content.read, CHUNK_BYTES), b"")


class GitFolder(Mapping[str, File | Folder]):
    def __init__(
        self, repository: Repository, tree: str, submodule: Submodule, path: str = ""
    ) -> None:
        self._submodule = submodule
        self._path = path
        self.repository = repository
        self._tree = tree
        self._loaded: dict[str, File | Folder] = {}

    def __getitem__(self, name: str) -> File | Folder:
        if name not in self._loaded:
            self._loaded[name] = self._node(name, *self._entries[name])
        return self._loaded[name]

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def without(self, submodules: Container[str]) -> "GitFolder":
        def others(path: str, commit: str) -> Folder:
            return {} if path in submodules else self._submodule(path, commit)

        return GitFolder(self.repository, self._tree, others, self._path)

    def without_submodules(self) -> "GitFolder":
        return GitFolder(self.repository, self._tree, lambda *_: {}, self._path)

    def _node(self, name: str, octal: bytes, id: bytes) -> File | Folder:
        mode, oid = int(octal, 8), id.hex()
        if mode == _FOLDER:
            return GitFolder(self.repository, oid, self._submodule, join(self._path, name))
        if mode == _SUBMODULE:
            return self._submodule(join(self._path, name), oid)
        kind: Kind = "link" if mode == _LINK else "exec" if mode & 0o100 else "file"
        blob = Blob(self.repository, oid)
        return File(kind, blob.chunks, blob)

    @cached_property
    def _entries(self) -> dict[str, tuple[bytes, bytes]]:
        return _read_tree(self.repository, self._tree)


@lru_cache(maxsize=64)
def _read_tree(repository: Repository, oid: str) -> dict[str, tuple[bytes, bytes]]:
    """Neighbouring commits share most of their trees, so the last few are cached."""
    found = repository.objects.get(oid)
    if found is None:
        repository.discard()
    with found.content as content:
        rows = re.findall(_ENTRY % (len(oid) // 2), content.read())
    return {n.decode(errors="surrogateescape"): (mode, id) for mode, n, id in rows}


def prefetch(files: Iterable[File | None]) -> None:
    """One fetch per repository for whichever of these files come from git."""
    wanted = _by_repository(files)
    in_parallel(lambda repository: repository.fetch_blobs(wanted[repository]), wanted)


def read_ahead(files: Iterable[File]) -> None:
    """For files that have been fetched, and are about to be read."""
    for repository, oids in _by_repository(files).items():
        repository.objects.read_ahead(oids)


def _by_repository(files: Iterable[File | None]) -> dict[Repository, list[str]]:
    oids = defaultdict[Repository, list[str]](list)
    for file in files:
        if file and isinstance(file.key, Blob):
            oids[file.key.repository].append(file.key.oid)
    return oids
