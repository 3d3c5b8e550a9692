"""The backend for npm sources. A tarball is only unpacked, so no script of it runs."""

from plugman.model.errors import Invalid
from plugman.model.resolved_source import Revision
from plugman.model.sources import NpmSource
from plugman.model.tree.archives import read_tar, sole_folder
from plugman.model.tree.files import Folder
from plugman.model.versions import (
    Precedence,
    SearchDepth,
    is_prerelease,
    is_range,
    precedence,
    satisfies,
)
from plugman.sources.base import FetchOptions, Revisions
from plugman.sources.npm.registry import Published, Registries


class NpmBackend:
    def __init__(self, options: FetchOptions, registries: Registries) -> None:
        self._options = options
        self._registries = registries

    def latest(self, source: NpmSource, whole: bool) -> Revision:
        """As npm picks: the tagged version if it fits, else the highest that is not deprecated."""
        packument = self._registries.packument(source.package, source.registry)
        tag = "latest" if _range(source) else source.version or "latest"
        tagged, fitting = str(packument.tags.get(tag)), self._eligible(source)
        if not _range(source) and (source.version or tagged in packument.versions):
            # Before the tagged version was old enough, the tag was on an earlier one.
            fitting = {v: p for v, p in fitting.items() if precedence(v) <= precedence(tagged)}
        if not fitting:
            age = "" if self._options.cutoff is None else " that is known to be old enough"
            known = sorted(packument.versions, key=precedence)[-5:] + sorted(packument.tags)[:5]
            raise Invalid(f"{source} matches no version{age}", f"it has {', '.join(known)}")

        def rank(version: str) -> tuple[bool, bool, bool, Precedence]:
            is_supported = not fitting[version].is_deprecated
            is_tagged = version == tagged and (is_supported or not _range(source))
            return is_tagged, is_supported, not is_prerelease(version), precedence(version)

        best = max(fitting, key=rank)
        return Revision(release=best, integrity=fitting[best].integrity)

    def root(self, source: NpmSource, revision: Revision, whole: bool) -> Folder:
        assert revision.release
        tarball = self._registries.tarball(
            source.package, revision.release, revision.integrity, source.registry
        )
        everything = read_tar(tarball)
        return sole_folder(everything) or everything

    def revisions(self, source: NpmSource, name: str, depth: SearchDepth) -> Revisions:
        found = self._eligible(source) if depth is SearchDepth.RELEASES else {}
        return [
            (version, Revision(release=version, integrity=found[version].integrity))
            for version in sorted(found, key=precedence, reverse=True)
        ]

    def _eligible(self, source: NpmSource) -> dict[str, Published]:
        cutoff, range_ = self._options.cutoff, _range(source)
        versions = self._registries.packument(source.package, source.registry).versions
        return {
            version: each
            for version, each in versions.items()
            if (cutoff is None or (each.time is not None and each.time <= cutoff))
            and (range_ is None or satisfies(version, range_))
        }


def _range(source: NpmSource) -> str | None:
    return source.version if source.version and is_range(source.version) else None
