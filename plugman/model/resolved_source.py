"""What a marketplace offers under an id: everything needed to fetch it, before it is fetched."""

from dataclasses import dataclass
from typing import NamedTuple

from plugman.model.ids import PluginId
from plugman.model.sources import (
    GitSource,
    LocalSource,
    MarketplaceSource,
    NpmSource,
    PluginSource,
    RelativeSource,
    Source,
)
from plugman.model.versions import is_version


class Revision(NamedTuple):
    """One exact state of a source. All None means a local folder as it is now."""

    commit: str | None = None
    tag: str | None = None
    """A tag's name, or its id if a catalog gave that as `sha`."""
    release: str | None = None
    """The version of an npm package."""
    integrity: str | None = None

    @property
    def label(self) -> str | None:
        return self.commit or self.release or self.integrity


@dataclass(frozen=True, slots=True)
class ResolvedSource:
    id: PluginId
    marketplace: MarketplaceSource
    source: PluginSource
    """As the catalog lists it."""
    revision: Revision
    catalog: str | None
    """The label of the catalog's revision that listed it."""
    entry: str
    """What that catalog's entry declares."""

    @property
    def origin(self) -> Source:
        """The source that holds the files."""
        return self.marketplace if isinstance(self.source, RelativeSource) else self.source

    @property
    def is_live(self) -> bool:
        """Whether the files are those of a local folder, which may change at any time."""
        return isinstance(self.origin, LocalSource) and self.revision.commit is None

    @property
    def is_off_approved_commit(self) -> bool:
        """Whether the catalog names a commit, and this is another."""
        source, (commit, tag, *_) = self.source, self.revision
        return isinstance(source, GitSource) and source.sha not in (None, commit, tag)

    @property
    def released_version(self) -> str | None:
        """The version that its release gives it, which outranks what its files say."""
        if isinstance(self.source, NpmSource):
            return self.revision.release
        return tagged_version(self.id.name, self.revision.tag or "")


def release_tag(name: str, version: str) -> str:
    return f"{name}--v{version}"


def tagged_version(name: str, tag: str) -> str | None:
    version = tag.removeprefix(release_tag(name, ""))
    return version if version != tag and is_version(version) else None
