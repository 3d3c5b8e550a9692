"""A catalog entry at an exact revision: all that is needed to fetch a plugin."""

from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import quote

from plugman.model import urls
from plugman.model.errors import Invalid
from plugman.model.frozen import frozen
from plugman.model.ids import PluginId
from plugman.model.sources import MarketplaceSource, PluginSource, Source
from plugman.model.tree.integrity import is_integrity
from plugman.model.versions import is_version

_FIELD_FORMATS: dict[str, tuple[Callable[[str], object], str]] = {
    "commit": (urls.COMMIT.fullmatch, "40 hex digits, or 64"),
    "release": (is_version, "the version of its npm package"),
    "integrity": (is_integrity, "a hash such as `sha512-…`"),
}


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


@frozen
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
        return self.source.origin(self.marketplace)

    @property
    def catalog_revision(self) -> Revision:
        """The revision of the marketplace that listed it."""
        if self.source.is_relative:
            return self.revision
        return Revision(**dict.fromkeys(self.marketplace.revision_fields[:1], self.catalog))

    @property
    def is_live(self) -> bool:
        """Whether the files are those of a local folder, which may change at any time."""
        return self.origin.is_read_in_place and self.revision.commit is None

    @property
    def is_off_approved_commit(self) -> bool:
        """Whether the catalog names a commit, and this is another."""
        return self.source.sha not in (None, self.revision.commit, self.revision.tag)

    @property
    def released_version(self) -> str | None:
        """The version that its release gives it, which outranks what its files say."""
        if self.source.is_package:
            return self.revision.release
        return tagged_version(self.id.name, self.revision.tag or "")

    @property
    def purl(self) -> str | None:
        version = quote(self.revision.release or self.revision.commit or "")
        subpath = f"#{quote(self.source.folder)}" if self.source.folder else ""
        return self.origin.purl and f"{self.origin.purl}@{version}{subpath}"

    def check(self) -> None:
        """Raise unless its revisions are well formed, and are those that its sources need."""
        origin, revision = self.origin, self.revision
        if not origin.has_files:
            raise Invalid("its marketplace has no files, so its `source` cannot be relative")
        if revision.commit is not None:
            _check_field("commit", "commit", revision.commit)
        for name in origin.revision_fields:
            _check_field(name, name, getattr(revision, name))
        for name in self.marketplace.revision_fields[:1]:
            _check_field(name, "catalog", self.catalog)
        if revision.tag is not None:
            urls.check_ref(revision.tag)
        if is_version(revision.release) and not origin.is_package:
            raise Invalid("`release` must be the version of its npm package, if it has one")
        if origin.integrity not in (None, revision.integrity):
            raise Invalid("`integrity` is not the `sha256` of its source")


def _check_field(name: str, key: str, value: str | None) -> None:
    is_valid, expected = _FIELD_FORMATS[name]
    if not is_valid(value or ""):
        raise Invalid(f"`{key}` must be {expected}")


def release_tag(name: str, version: str) -> str:
    return f"{name}--v{version}"


def tagged_version(name: str, tag: str) -> str | None:
    version = tag.removeprefix(release_tag(name, ""))
    return version if version != tag and is_version(version) else None
