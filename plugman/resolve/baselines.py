"""Fetching the baselines that a project extends.

A baseline is another plugman project. Only its manifest and its lock are read, and what they say
is recorded in the extending project's lock, so nothing but locking needs access to it. Its lock
has its own baselines recorded in the same way.
"""

import posixpath
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from plugman.model import urls
from plugman.model.catalog import Revision
from plugman.model.ids import PluginId
from plugman.model.sources import GitSource, LocalSource, MarketplaceSource
from plugman.model.trees import find_file, inner_path, join
from plugman.plugin.transform import Patch
from plugman.policy.violations import marketplace_violations, refusal
from plugman.project.lock import LOCK_NAME, LockedPlugin, Lockfile, parse_lock, read_manifest
from plugman.project.manifest import MANIFEST_NAME, Baseline, Manifest
from plugman.project.selection import inconsistencies, show_chain
from plugman.sources.fetch import Fetcher
from plugman.sources.layout import read_sources
from plugman.sources.local import read_again
from plugman.sources.upstream import Upstream
from plugman.system import git
from plugman.system.checkout import Checkout
from plugman.system.errors import Gone, Invalid, NotMirrored, PlugmanError, Unreachable
from plugman.system.text import without_secrets

_PROJECT = LocalSource("directory", ".")


class Fetched(NamedTuple):
    """A baseline's record, and its lock entries as the extending project would lock them."""

    baseline: Baseline
    lock: Lockfile


def baselines_for(
    fetcher: Fetcher,
    manifest: Manifest,
    lock: Lockfile,
    update: Collection[PluginId] | None,
    hold: Collection[PluginId],
) -> Iterator[Fetched]:
    """Yield the baselines to lock. One is fetched only if it is new, updated or not in `lock`.

    `update` is None outside an update. A baseline moves as a whole: it follows any of its plugins
    that is updated, unless that would change one of `hold`.
    """
    reader, recorded = _Reader(fetcher, manifest), {b.address: b for b in manifest.baselines}
    for address in manifest.extends:
        if (old := recorded.get(without_secrets(address))) is None:
            yield reader.read(address)
            continue
        held = {id for id, each in manifest.held.items() if each is old}
        if update is not None and (not held or not held.isdisjoint(update)):
            try:
                new = reader.read(address)
                if not any(_entry(old, id) != _entry(new.baseline, id) for id in hold):
                    yield new
                    continue
                fetcher.reporter.note(f"the baseline `{old.address}` stays, with all its plugins")
            except NotMirrored as error:
                fetcher.reporter.warn(error.message, *error.hints)
        is_locked = all(id in lock and lock[id].digest == old.digest_of(id) for id in held)
        yield Fetched(old, {}) if is_locked else reader.read(address, old)


def check_baselines(fetcher: Fetcher, manifest: Manifest) -> None:
    """Raise unless the lock records each baseline as it is at its pinned revision."""
    reader = _Reader(fetcher, manifest)
    addresses = {without_secrets(each): each for each in manifest.extends}
    for each in manifest.baselines:
        try:
            if reader.read(addresses[each.address], each).baseline != each:
                raise PlugmanError(
                    f"`{LOCK_NAME}` does not say what the baseline `{each.address}` says",
                    "restore the lock from git, or run `plugman update`",
                )
        except Unreachable as error:
            fetcher.reporter.warn(f"cannot check the lock against its baseline: {error.message}")


def _entry(baseline: Baseline, id: PluginId) -> list[object]:
    """Return all that a baseline says about one plugin."""
    return [baseline.tables[name].get(str(id)) for name in ("plugins", "digests", "patches")]


class _Files(NamedTuple):
    source: MarketplaceSource
    revision: Revision
    manifest: Manifest
    lock: Lockfile


class _Reader:
    """Reads the baselines of one project."""

    def __init__(self, fetcher: Fetcher, manifest: Manifest) -> None:
        self._fetcher = fetcher
        self._own_marketplaces = manifest.own_marketplaces
        self._options = fetcher.options(fetcher.cutoff)
        self._upstream = Upstream(self._options)

    def read(self, address: str, at: Baseline | None = None) -> Fetched:
        """Read the baseline where a lock records it, or else as it is now."""
        shown = without_secrets(address)
        activity = self._fetcher.reporter.activity(f"Reading the baseline {shown}")
        with PlugmanError.prefixed(f"cannot extend `{shown}`"), activity:
            files = self._open(address, _PROJECT, at)
            self._refuse_cycle(files, [_PROJECT], set())
            return self._inherited(shown, files)

    def _open(self, address: str, parent: MarketplaceSource, at: Baseline | None) -> _Files:
        """Read the first meaning of an address that exists. `parent` is the project that has it."""
        readings, revision = _readings(address, parent), at.revision if at else None
        # A commit exists under every meaning, so only the record tells them apart.
        *others, last = [at.source] if at and at.source in readings else readings
        for source in others:
            with suppress(Gone):
                return self._files(source, revision)
        return self._files(last, revision)

    def _files(self, source: MarketplaceSource, at: Revision | None) -> _Files:
        if problems := marketplace_violations(self._fetcher.policy, "", source):
            raise refusal(problems)
        mirror = self._fetcher.policy.mirror
        if mirror and not (mirror.fallback or source.is_read_in_place):
            raise NotMirrored(
                "a mirror holds a baseline's plugins, but not the baseline",
                "run `plugman update` where upstream can be reached, and commit the lock",
            )
        self._options.credentials.learn_marketplace(source)
        backend = self._upstream.backend(source)
        revision = at or backend.latest(source, False)
        root = backend.root(source, revision, False)
        found = (find_file(root, join(source.folder, name)) for name in (MANIFEST_NAME, LOCK_NAME))
        manifest, lock = (each and each.read() for each in found)
        if manifest is None:
            raise Invalid(f"{source} has no `{MANIFEST_NAME}`", "name a plugman project")
        return _Files(
            source, revision, read_manifest(manifest, lock), parse_lock(lock) if lock else {}
        )

    def _refuse_cycle(
        self, files: _Files, chain: Sequence[MarketplaceSource], seen: set[str]
    ) -> None:
        """Walk a baseline's own baselines, as far as they can be reached."""
        place = files.source.place
        if place in (*(each.place for each in chain), *_places_of(self._fetcher.root)):
            cycle = show_chain(["this project", *chain[1:], files.source])
            raise Invalid(f"the baselines form a cycle: {cycle}", "remove one of those `extends`")
        pins = {each.address: each for each in files.manifest.baselines}
        for address in () if place in seen else files.manifest.extends:
            with suppress(Unreachable):
                inner = self._open(address, files.source, pins.get(without_secrets(address)))
                self._refuse_cycle(inner, [*chain, files.source], seen)
        seen.add(place)

    def _inherited(self, address: str, files: _Files) -> Fetched:
        source, revision, manifest, _ = files
        sources = {
            name: _seen_through(source, each) for name, each in manifest.marketplaces.items()
        }
        lock = {id: self._moved(each, sources, revision) for id, each in files.lock.items()}
        if problems := inconsistencies(replace(manifest, marketplaces=sources), lock):
            raise Invalid(
                f"its `{LOCK_NAME}` is {'out of date' if lock else 'missing'}",
                "its maintainer has to run `plugman lock`, and commit the result",
                details=[each.message for each in problems],
            )
        # What the project declares for itself is recorded without any path or header.
        sources |= {n: sources[n].as_locked() for n in sources.keys() & self._own_marketplaces}
        patches = {str(id): each.transform.step(Patch) for id, each in lock.items()}
        lock = {id: each for id, each in lock.items() if not each.resolved.is_live}
        tables = {
            **manifest.tables,
            "marketplaces": {name: each.to_json() for name, each in sources.items()},
            "digests": {str(id): each.digest for id, each in lock.items()},
            "patches": {id: each.text for id, each in patches.items() if each},
        }
        return Fetched(Baseline(address, source, revision, tables), lock)

    def _moved(
        self, locked: LockedPlugin, sources: dict[str, MarketplaceSource], revision: Revision
    ) -> LockedPlugin:
        """Lock a plugin that the baseline's own folder lists at the baseline's revision."""
        resolved, source = locked.resolved, sources.get(locked.id.marketplace)
        if source is None or not isinstance(resolved.marketplace, LocalSource):
            return locked
        if source.as_locked() == resolved.marketplace:
            return locked  # It lies outside the baseline, and is refused when that is inherited.
        if resolved.is_live:
            return replace(
                read_again(self._fetcher.index, locked, source, revision)[0], git_pin=None
            )
        catalog = resolved.revision.label if resolved.source.is_relative else revision.label
        resolved = replace(resolved, marketplace=source.as_locked(), catalog=catalog)
        return replace(locked, resolved=resolved)


def _readings(address: str, parent: MarketplaceSource) -> list[MarketplaceSource]:
    """Return each source that an address may mean. A relative path starts at `parent`."""
    if address in (".", "..") or address.startswith(("./", "../")):
        folder = LocalSource("directory", address.removesuffix(MANIFEST_NAME))
        sources = [_seen_through(parent, folder)]
    else:
        is_repo = urls.is_repo(address.replace("#", "@").partition("@")[0])
        sources = read_sources(address, "github" if is_repo else None)
    if sources[0].is_local and not parent.is_local:
        raise Invalid(f"a baseline cannot name a path on your machine, as in `{address}`")
    return sources


def _seen_through(baseline: MarketplaceSource, source: MarketplaceSource) -> MarketplaceSource:
    """Return a folder that a baseline names by a relative path as a source of its own."""
    if not isinstance(source, LocalSource) or source.kind != "directory":
        return source
    if source.path.startswith("~") or not source.travels_with_project:
        return source
    if isinstance(baseline, LocalSource):
        return replace(source, path=posixpath.normpath(join(baseline.path, source.path)))
    path = posixpath.normpath(join(baseline.folder, source.path))
    if isinstance(baseline, GitSource) and not path.startswith(".."):
        return replace(baseline, path=inner_path(path), plugin=source.plugin)
    return baseline if path == "." and not source.plugin else source


def _places_of(project: Path) -> list[str]:
    """Return the places at which others would find this project: one for each git remote."""
    if (checkout := Checkout.around(project)) is None:
        return []
    query = [*checkout.arguments, "config", "--get-regexp", r"^remote\..*\.url$"]
    rows = git.run(query, project).output.decode(errors="replace").splitlines()
    folder = inner_path(project.relative_to(checkout.root).as_posix())
    return [GitSource(row.partition(" ")[2], path=folder).place for row in rows]
