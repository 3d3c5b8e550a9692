"""A catalog that is written in the manifest."""

from plugman.model.catalog import CATALOG_PATH
from plugman.model.resolved_source import Revision
from plugman.model.sources import InlineSource
from plugman.model.tree.files import File, Folder, nest
from plugman.model.versions import SearchDepth


class InlineBackend:
    def latest(self, source: InlineSource, whole: bool) -> Revision:
        return Revision()

    def root(self, source: InlineSource, revision: Revision, whole: bool) -> Folder:
        return nest({CATALOG_PATH: File.of(source.as_written.encode())})

    def revisions(
        self, source: InlineSource, name: str, reach: SearchDepth
    ) -> list[tuple[str | None, Revision]]:
        return []
