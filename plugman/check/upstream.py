"""Checks each lock entry's provenance upstream, trusting nothing cached on this machine."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from plugman.context import ProjectState
from plugman.model.catalog import ResolvedSource
from plugman.model.diagnostics import Diagnostic
from plugman.model.digest import plugin_digest, with_locked_modes
from plugman.model.folders import measure
from plugman.model.sources import GitSource, Source
from plugman.model.trees import Tree
from plugman.plugin.components import remote_bundles
from plugman.plugin.plugin import Plugin
from plugman.policy.rules import PolicyViolation
from plugman.project.lock import LockedPlugin
from plugman.project.manifest import MANIFEST_NAME
from plugman.sources.base import FetchOptions, Pinned
from plugman.sources.fetch import PolicyIndex, check_listed, resolved_source_of
from plugman.sources.git_repository import History
from plugman.sources.http import Changed
from plugman.sources.upstream import Upstream
from plugman.store.home import Home, extra_bundle
from plugman.system.errors import Gone, Invalid, NoProgram, PlugmanError
from plugman.system.files import read_if_present, write_file
from plugman.system.threads import Memo, in_parallel

_Step = Callable[[LockedPlugin, ResolvedSource], Iterator[tuple[str, str]]]
"""Yields the code and the text of each problem."""


@contextmanager
def upstream_verifier(state: ProjectState) -> Iterator["UpstreamVerifier"]:
    """Yield a verifier with a temporary home that has only the user's settings."""
    with tempfile.TemporaryDirectory(prefix="plugman-", ignore_cleanup_errors=True) as folder:
        home = state.home
        settings = [
            home.path / "config.toml",
            home.global_project / MANIFEST_NAME,
            extra_bundle(home),
        ]
        for path in (each for each in settings if each and each.is_relative_to(home.path)):
            if ".." not in path.parts:
                write_file(folder / path.relative_to(home.path), read_if_present(path))
        yield UpstreamVerifier(state, Home(Path(folder)))


class UpstreamVerifier:
    def __init__(self, state: ProjectState, home: Home) -> None:
        self._options = FetchOptions(home, state.project.root, state.reporter, state.offline)
        self._sources = state.manifest.marketplaces
        self._upstream = Upstream(self._options)
        self._index = PolicyIndex(self._upstream, state.policy)
        self._memo = Memo()
        self.trees: dict[LockedPlugin, Tree] = {}
        """The files of each entry as locked, except that a bundle at a URL may be a later one."""

    def verify(self, entries: Sequence[LockedPlugin]) -> list[Diagnostic]:
        """Check these entries upstream. Their marketplaces must be the manifest's."""
        used = {self._sources[locked.id.marketplace] for locked in entries}
        for source in used:
            self._options.credentials.learn_marketplace(source)
        in_parallel(self._fetch_history, used)
        listed = in_parallel(partial(self._attempt, self._listing), entries)
        # Nothing is fetched from a URL until the marketplace is known to list it.
        confirmed = [
            locked
            for locked, found in zip(entries, listed, strict=True)
            if all(each.code == "unverifiable" for each in found)
        ]
        self._index.prefetch(resolved_source_of(locked, self._sources) for locked in confirmed)
        contents = in_parallel(partial(self._attempt, self._content), confirmed)
        packages = [self._attempt(self._packages, locked) for locked in confirmed]
        return [problem for found in (*listed, *contents, *packages) for problem in found]

    def _attempt(self, step: _Step, locked: LockedPlugin) -> list[Diagnostic]:
        found: list[tuple[str, str]] = []
        try:
            found += step(locked, resolved_source_of(locked, self._sources))
        except PolicyViolation as error:
            found.append(("policy-plugin", error.message))
        except Invalid as error:
            found.append(("not-listed", error.message))
        except PlugmanError as error:
            found.append(("unreachable", error.message))
        return [Diagnostic.of(locked.id, code, text) for code, text in found]

    def _listing(self, locked: LockedPlugin, resolved: ResolvedSource) -> Iterator[tuple[str, str]]:
        source = resolved.marketplace
        is_foreign = (
            isinstance(source, GitSource)
            and not resolved.source.is_relative
            and self._history(source).peel(resolved.catalog or "")
            not in self._history(source).commits
        )
        if reason := check_listed(self._index, resolved, locked.trusts):
            yield "unverifiable", reason
        elif is_foreign and not self._is_listed_now(resolved):
            yield "foreign-commit", f"no branch or tag of {source} leads to {resolved.catalog}"
        if resolved.source.integrity not in (None, resolved.revision.integrity):
            yield "not-listed", "its `integrity` is not the `sha256` that its catalog gives"
        yield from self._false_renames(locked)

    def _content(self, locked: LockedPlugin, resolved: ResolvedSource) -> Iterator[tuple[str, str]]:
        self._fetch_history(resolved.origin)
        try:
            tree = self._index.content(Pinned.of(resolved, locked.digest)).tree
            # First, so that a file which cannot be read does not hide a fork's commit.
            if isinstance(resolved.origin, GitSource):
                yield from self._commit_problems(locked, resolved, resolved.origin)
            tree = with_locked_modes(tree, resolved.entry, locked.digest)
            digest = plugin_digest(measure(tree), resolved.entry)
        except Gone as error:
            # A registry never lets the tarball of a version change.
            is_mismatch = isinstance(error, Changed) and resolved.origin.is_package
            self._is_current(locked, resolved)
            yield "wrong-digest" if is_mismatch else "unverifiable", error.message
            return
        except Invalid as error:
            yield "wrong-digest", error.message
            return
        if digest == locked.digest:
            self.trees[locked] = tree
        elif remote_bundles(Plugin(locked.id, tree, resolved.entry)):
            self.trees[locked] = tree
            yield "unverifiable", "its digest covers a bundle at a URL, and does not match now"
        else:
            yield "wrong-digest", f"upstream's files have the digest {digest}, not {locked.digest}"

    def _packages(self, locked: LockedPlugin, _: ResolvedSource) -> Iterator[tuple[str, str]]:
        for package in locked.packages:
            where = f"in the tree of {package}"
            try:
                reasons = self._upstream.contradictions(package)
                yield from (("not-listed", f"{where}, {each}") for each in reasons)
            except Gone as error:
                code = "wrong-digest" if isinstance(error, Changed) else "unverifiable"
                yield code, f"{where}, {error.message}"
            except NoProgram as error:
                yield "unverifiable", f"{where}, nothing is checked: {error.message}"
            except PlugmanError as error:
                raise error.within(where) from None

    def _commit_problems(
        self, locked: LockedPlugin, resolved: ResolvedSource, origin: GitSource
    ) -> Iterator[tuple[str, str]]:
        history, (commit, tag, *_) = self._history(origin), resolved.revision
        assert commit
        commit = history.peel(commit)
        is_approved = origin.sha is not None and history.peel(origin.sha) == commit
        if commit not in history.commits:
            # A rewritten branch looks the same as a fork, unless the publisher lists the commit.
            is_listed = is_approved or self._is_current(locked, resolved)
            message = f"no branch or tag of {origin} leads to {commit}"
            yield "unverifiable" if is_listed else "foreign-commit", message
        elif tag and tag != origin.sha and history.tags.get(tag) != commit:
            yield "unverifiable", f"the tag `{tag}` of {origin} does not name {commit}"
        elif origin.ref and not is_approved and not history.leads_to(origin.ref, commit):
            yield "unverifiable", f"`{origin.ref}` of {origin} does not lead to {commit}"

    def _false_renames(self, locked: LockedPlugin) -> Iterator[tuple[str, str]]:
        sources, home = self._sources, locked.id.marketplace
        for old, new in (pair for pair in locked.renames if pair[1].marketplace in sources):
            read = partial(self._index.marketplace, new.marketplace, sources[new.marketplace])
            now = then = read().catalog
            names = {new.marketplace}
            if new.marketplace == home:
                # A catalog may have dropped the rename since.
                with suppress(Gone):
                    then = read(locked.resolved.catalog_revision).catalog
                names |= {now.name, then.name}
            is_same = any(c.current_name(old.name) == c.current_name(new.name) for c in (now, then))
            if old.marketplace not in names or not is_same:
                is_known = old.name in now.entries or old.name in now.renames
                code = "not-listed" if is_known or old.marketplace not in names else "unverifiable"
                yield code, f"no catalog renames its dependency {old} to {new}"

    def _is_listed_now(self, resolved: ResolvedSource) -> bool:
        marketplace = self._index.marketplace(resolved.id.marketplace, resolved.marketplace)
        entry = marketplace.catalog.entry(resolved.id.name)
        return (
            entry is not None and entry.source == resolved.source and entry.declares(resolved.entry)
        )

    def _is_current(self, locked: LockedPlugin, resolved: ResolvedSource) -> bool:
        """Whether the catalog's current copy is the locked one, whose files then go in `trees`."""
        with suppress(PlugmanError):
            marketplace = self._index.marketplace(resolved.id.marketplace, resolved.marketplace)
            if entry := marketplace.catalog.entry(resolved.id.name):
                current = self._index.current(marketplace, entry)
                tree = self._index.content(Pinned.of(current, locked.digest)).tree
                if plugin_digest(measure(tree), current.entry) == locked.digest:
                    self.trees[locked] = tree
                    return True
        return False

    def _fetch_history(self, source: Source) -> None:
        """Fetch a history before any shallow fetch can start. A failure waits until it is used."""
        if isinstance(source, GitSource):
            with suppress(PlugmanError):
                self._history(source)

    def _history(self, source: GitSource) -> History:
        return self._memo(source.url, partial(History, source.url, self._options))
