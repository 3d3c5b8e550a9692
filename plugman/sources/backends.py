"""The backend for each kind of source and artifact. Most are imported only when first needed."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from plugman.model.artifact import Artifact
from plugman.model.catalog import CATALOG_PATH
from plugman.model.resolved_source import Revision
from plugman.model.sources import GitSource, InlineSource, LocalSource, NpmSource, Source
from plugman.model.tree.files import File, Folder, nest
from plugman.sources.base import Backend, FetchOptions
from plugman.sources.git.backend import GitBackend
from plugman.system.memo import Memo

if TYPE_CHECKING:
    from plugman.sources.npm.registry import Registries


class InlineBackend(Backend[InlineSource]):
    def latest(self, source: InlineSource, whole: bool) -> Revision:
        return Revision()

    def root(self, source: InlineSource, revision: Revision, whole: bool) -> Folder:
        return nest({CATALOG_PATH: File.of(source.as_written.encode())})


class Backends:
    def __init__(self, options: FetchOptions) -> None:
        self._options = options
        self._git = GitBackend(options)
        self._memo = Memo()

    def of(self, source: Source) -> Backend[Any]:
        return self._memo(type(source).__name__, partial(self._open, source))

    def download(self, artifact: Artifact) -> Path:
        by_kind = {"npm": lambda: self.registries.dependency(artifact)}
        return self._memo(artifact, by_kind[artifact.kind])

    @property
    def registries(self) -> "Registries":
        from plugman.sources.npm.registry import Registries

        return self._memo("registries", partial(Registries, self._options))

    def _open(self, source: Source) -> Backend[Any]:
        match source:
            case GitSource():
                return self._git
            case InlineSource():
                return InlineBackend()
            case LocalSource():
                from plugman.sources.local import LocalBackend

                return LocalBackend(self._options, self._git)
            case NpmSource():
                from plugman.sources.npm.backend import NpmBackend

                return NpmBackend(self._options, self.registries)
            case _:
                from plugman.sources.http.backend import HttpBackend

                return HttpBackend(self._options)
