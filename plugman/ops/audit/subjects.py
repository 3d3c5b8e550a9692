"""What `audit` checks: each locked plugin and each of its packages, with the chain to it."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import NamedTuple

from plugman.installer.fetch import Fetcher, Missing
from plugman.installer.inventory import packages_of
from plugman.model.advisories import AuditSubject, package_name, purl_name, repository_name
from plugman.model.diagnostics import Diagnostic, Report
from plugman.model.errors import Gone, PlugmanError
from plugman.model.ids import PluginId
from plugman.model.lock.entry import LockedPlugin, Lockfile
from plugman.model.lock.graph import chain_to, reachable
from plugman.model.packages.graph import UsedPackage
from plugman.model.packages.request import requests_in
from plugman.model.plugin.node_lock import LockfileError
from plugman.model.sources import GitSource, NpmSource
from plugman.sources.factory import allows_fallback, mirror_location
from plugman.sources.git.backend import GitBackend
from plugman.sources.npm.npmrc import Npmrc
from plugman.system.memo import Memo

_FROM_GIT = re.compile(r"git\+(.+)@([0-9a-f]{40,64})(?:#.*)?")


class Item(NamedTuple):
    plugin: PluginId
    chain: tuple[str, ...]
    """From a plugin in the manifest to this plugin or package."""
    subject: AuditSubject
    package: str | None = None
    """Its name in its registry."""
    is_private: bool = False
    """Whether that name may not be sent to the service."""
    repository: str | None = None
    is_plugin: bool = False


def items_of(
    fetcher: Fetcher, lock: Lockfile, direct: Collection[PluginId], report: Report
) -> Iterator[Item]:
    """What cannot be listed goes into the report."""
    # All at once, for speed. Each failure comes up again for its own plugin.
    with suppress(PlugmanError), Missing() as missing:
        fetcher.fetch_available(list(lock.values()), missing)
    parents, npmrc = reachable(lock, direct), Npmrc(fetcher.options())
    for id, locked in sorted(lock.items()):
        chain = tuple(str(lock[each]) for each in chain_to(id, {id: None, **parents}))
        yield _plugin(locked, chain, npmrc)
        packages, unread = packages_of(fetcher, locked)
        yield from (_package(id, chain, used, npmrc) for used in packages)
        if isinstance(unread, LockfileError):
            report.unchecked.append(f"the Node packages of {id}: {unread.message}")
        elif unread:
            detail = f"its Node packages cannot be listed: {unread.message}"
            report.diagnostics.append(Diagnostic.of(id, "unaudited", detail))
        report.unchecked += [
            f"`{request}`, which {id} launches and the lock does not pin"
            for request in requests_in(locked.runs)
            if request not in {tree.request for tree in locked.packages}
        ]


def _plugin(locked: LockedPlugin, chain: tuple[str, ...], npmrc: Npmrc) -> Item:
    id, origin, revision = locked.id, locked.resolved.origin, locked.resolved.revision
    purls = [f"pkg:generic/{id.marketplace}/{id.name}", origin.purl, locked.resolved.purl]
    names = frozenset(map(purl_name, filter(None, purls)))
    labels = frozenset(filter(None, (revision.commit, revision.tag, locked.digest)))
    subject = AuditSubject(names, locked.version, commit=revision.commit, labels=labels)
    item = Item(id, chain, subject, is_plugin=True)
    if isinstance(origin, GitSource):
        subject = subject._replace(names=names | {repository_name(origin.url)})
        return item._replace(subject=subject, repository=origin.url)
    if isinstance(origin, NpmSource):
        subject = subject._replace(kind="npm", release=revision.release)
        is_private = bool(origin.registry) or npmrc.has_own_registry(origin.package)
        return item._replace(subject=subject, package=origin.package, is_private=is_private)
    return item


def _package(id: PluginId, chain: tuple[str, ...], used: UsedPackage, npmrc: Npmrc) -> Item:
    kind, name, version, _, url = used.artifact
    server = [f"server {used.server}"] if used.server else []
    steps = (f"{each.name} {each.version}" for each in (*used.chain, used.artifact))
    subject = AuditSubject(frozenset([package_name(kind, name)]), version, kind)
    item = Item(id, (*chain, *server, *steps), subject, name)
    if git := _FROM_GIT.fullmatch(url or ""):
        names, labels = subject.names | {repository_name(git[1])}, frozenset([git[2]])
        subject = subject._replace(names=names, commit=git[2], labels=labels)
        return item._replace(subject=subject, is_private=True, repository=git[1])
    return item._replace(is_private=kind == "npm" and npmrc.has_own_registry(name))


class Histories:
    """A repository's history is fetched only once a record's commits call for it."""

    def __init__(self, fetcher: Fetcher) -> None:
        self._home = fetcher.home
        self._git = GitBackend(fetcher.options())
        self._memo = Memo()

    def ancestors(self, url: str | None, commit: str) -> Collection[str]:
        if url is None or (mirror_location(self._home) and not allows_fallback(self._home)):
            holder = "a mirror" if url else "its source"
            raise Gone(f"the record gives commits, and {holder} has no history to place them in")
        repository = self._git.repository(url)
        return self._memo(
            (url, commit), lambda: repository.ancestry(repository.ensure(commit, whole=False))
        )
