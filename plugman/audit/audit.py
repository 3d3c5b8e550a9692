"""Checking the lock against the mirror's revocations and OSV advisories."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from plugman.audit.advisories import (
    ECOSYSTEMS,
    Advisory,
    AliasGroup,
    AuditSubject,
    Database,
    Service,
    alias_groups,
    first_fix,
    judge,
    package_name,
    package_query,
    purl_name,
    repository_name,
)
from plugman.context import ProjectState
from plugman.model.diagnostics import Diagnostic, Report
from plugman.model.ids import PluginId, is_version
from plugman.model.sources import GitSource, NpmSource
from plugman.packages.graph import UsedPackage, packages_of
from plugman.plugin.launchers import parse_launch, requests_in
from plugman.plugin.node_lock import LockfileError
from plugman.plugin.scanner import exact_packages, project_servers
from plugman.policy.bans import Bans, aliases_of, revocations
from plugman.project.lock import LockedPlugin, Lockfile
from plugman.project.selection import chain_to, reachable, require_consistent, show_chain
from plugman.sources.base import FetchOptions
from plugman.sources.fetch import Fetcher, Missing
from plugman.sources.git_backend import GitBackend
from plugman.sources.npm import Npmrc
from plugman.sync.sync import fetch_revocations
from plugman.system.documents import canonical_json
from plugman.system.errors import Gone, Offline, PlugmanError
from plugman.system.text import count, shorten
from plugman.system.threads import Memo

_FROM_GIT = re.compile(r"git\+(.+)@([0-9a-f]{40,64})(?:#.*)?")


class Item(NamedTuple):
    """A plugin or package to check, and what brings it into the project."""

    plugin: PluginId | None
    """None for a package that a server of the project's own launches."""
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
    """Yield a consistent lock's plugins and packages. What cannot be listed is reported."""
    # All at once, for speed. Each failure comes up again for its own plugin.
    with suppress(PlugmanError):
        fetcher.fetch_available(list(lock.values()), Missing())
    parents, npmrc = reachable(lock, direct), Npmrc(fetcher.options())
    for id, locked in sorted(lock.items()):
        chain = tuple(str(lock[each]) for each in chain_to(id, parents))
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
    for run in project_servers(fetcher.root):
        pinned = exact_packages(run)
        for artifact in pinned:
            used = UsedPackage(artifact, run.name, (), frozenset())
            yield _package(None, (run.where,), used, npmrc)
        if pinned or run.kind == "unreadable" or parse_launch(run.command):
            what = "the dependencies of " if pinned else ""
            report.unchecked.append(f"{what}`{run}`, which the lock does not pin")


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


def _package(id: PluginId | None, chain: tuple[str, ...], used: UsedPackage, npmrc: Npmrc) -> Item:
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
    """Repositories' histories, each fetched only once a record's commits call for it."""

    def __init__(self, fetcher: Fetcher) -> None:
        self._mirror = fetcher.policy.mirror
        self._git = GitBackend(fetcher.options())
        self._memo = Memo()

    def ancestors(self, url: str | None, commit: str) -> Collection[str]:
        if url is None or (self._mirror and not self._mirror.fallback):
            holder = "a mirror" if url else "its source"
            raise Gone(f"the record gives commits, and {holder} has no history to place them in")
        repository = self._git.repository(url)
        return self._memo(
            (url, commit), lambda: repository.ancestry(repository.ensure(commit, whole=False))
        )


_NAMED = 5
"""How many things of one kind a report names."""


class _Match(NamedTuple):
    advisory: Advisory
    doubt: str | None = None
    """Why it is not certain."""


class _Found(NamedTuple):
    matches: Mapping[Item, Sequence[_Match]]
    aliases: Mapping[str, AliasGroup]
    source: str


def audit(state: ProjectState, databases: Sequence[str]) -> Report:
    """Check the project against these databases or, with none, against OSV's service."""
    state = state.merged
    manifest, lock = state.require_locked()
    require_consistent(manifest, lock, "an audit of it")
    fetcher, report = Fetcher.of(state), Report(checked=len(lock))
    _refresh_revocations(state, report)
    items = list(items_of(fetcher, lock, manifest.plugins, report))
    report.diagnostics += (revoked := list(_revoked(state, items)))
    histories = Histories(fetcher)
    try:
        if databases:
            found = _in_databases(fetcher.options(), databases, items, histories, report)
        else:
            found = _in_service(fetcher.options(), items, report)
    except PlugmanError as error:
        if not revoked:
            raise
        report.diagnostics.append(Diagnostic("unaudited", error.message))
        return report
    ignored = state.team.manifest.ignored_advisories
    for item in items:
        groups = defaultdict[str, list[_Match]](list)
        for match in found.matches.get(item, ()):
            groups[found.aliases[match.advisory.id][0]].append(match)
        for id, matches in sorted(groups.items()):
            report.diagnostics.append(
                _finding(item, matches, found.aliases[id], ignored, histories)
            )
    packages = {item.subject for item in items if not item.is_plugin}
    checked = f"{count(len(lock), 'plugin')} and {count(len(packages), 'package')}"
    report.success = f"Audited {checked} against {found.source}"
    return report


def _refresh_revocations(state: ProjectState, report: Report) -> None:
    try:
        fetch_revocations(state)
    except Offline:
        report.unchecked.append("what the mirror has revoked since it was last asked")
    except PlugmanError as error:
        message = f"could not ask the mirror what it has revoked: {error.message}"
        report.diagnostics.append(Diagnostic("unaudited", message))


def _revoked(state: ProjectState, items: Sequence[Item]) -> Iterator[Diagnostic]:
    bans = Bans(revocations(state.home))
    for item in items:
        locked = state.lock[item.plugin] if item.plugin and item.is_plugin else None
        if locked and (ban := bans.judge(locked, aliases_of(state.environment, locked))):
            yield Diagnostic("revoked", f"{show_chain(item.chain)}: {ban}", item.plugin)


def _in_databases(
    options: FetchOptions,
    locations: Sequence[str],
    items: Sequence[Item],
    histories: Histories,
    report: Report,
) -> _Found:
    by_name = defaultdict[str, list[Item]](list)
    for item in items:
        for name in item.subject.names:
            by_name[name].append(item)
    database = Database(options, by_name)
    for location in locations:
        database.read(location)
    report.diagnostics += [Diagnostic("unaudited", each) for each in _first(database.unreadable)]
    report.unchecked += _first(database.irrelevant)
    if skipped := database.skipped:
        report.unchecked.append(f"files with no OSV record in JSON: {', '.join(_first(skipped))}")
    kinds = Counter(each.kind for each in {item.subject for item in items if not item.is_plugin})
    report.unchecked += [
        f"{count(kinds[kind], f'{name} package')}: the database has no record for {name}"
        for kind, name in ECOSYSTEMS.items()
        if kinds[kind] and kind not in database.kinds
    ]
    matches = defaultdict[Item, list[_Match]](list)
    for advisory in database.advisories.values():
        for item in {item for name in advisory.names for item in by_name.get(name, ())}:
            ancestors = partial(histories.ancestors, item.repository)
            if verdict := judge(advisory, item.subject, ancestors):
                matches[item].append(_Match(advisory, None if verdict is True else verdict))
    aliases = alias_groups(database.advisories.values())
    return _Found(matches, aliases, count(len(database), "record"))


def _in_service(options: FetchOptions, items: Sequence[Item], report: Report) -> _Found:
    """Ask OSV's service, sending only commit ids and the packages that may be public."""
    queries, withheld = {}, set()
    for item in items:
        subject = item.subject
        version = subject.release or subject.version or ""
        is_registered = subject.kind != "npm" or is_version(version)
        if subject.commit:
            queries[item] = {"commit": subject.commit}
        elif item.package and not item.is_private and is_registered:
            queries[item] = package_query(subject.kind or "", item.package, version)
        else:
            withheld.add(item.chain[-1])
    if withheld:
        names = ", ".join(_first(sorted(withheld)))
        report.unchecked.append(f"what is private or has no public name, and was not sent: {names}")
    distinct = {canonical_json(query): query for query in queries.values()}
    answers = dict(zip(distinct, Service(options).query(list(distinct.values())), strict=True))
    matches = {item: list(map(_Match, answers[canonical_json(q)])) for item, q in queries.items()}
    aliases = alias_groups(each for answer in answers.values() for each in answer)
    return _Found(matches, aliases, "OSV's service")


def _finding(
    item: Item,
    matches: Sequence[_Match],
    ids: AliasGroup,
    ignored: Mapping[str, str],
    histories: Histories,
) -> Diagnostic:
    """Report all the records of one vulnerability, under the id of the one that says most."""
    lead, doubt = min(
        matches, key=lambda m: (bool(m.doubt), not m.advisory.severity, m.advisory.id)
    )
    ancestors = partial(histories.ancestors, item.repository)
    fixed = first_fix((each.advisory for each in matches), item.subject, ancestors)
    spellings = {id.lower() for id in ids}
    reason = next((why for id, why in ignored.items() if id.lower() in spellings), None)
    aliases, summary = [id for id in ids if id != lead.id], shorten(lead.summary, 160).rstrip(".")
    asides = ", ".join(filter(None, (lead.severity, *aliases)))
    sentences = [
        f"{lead.id}{f' ({asides})' if asides else ''}{f': {summary}' if summary else ''}",
        doubt and f"It may apply: {doubt}",
        f"Fixed in {fixed}" if fixed else "No fix is known",
        reason and f"Ignored: {reason}",
    ]
    facts = {"id": lead.id, "aliases": aliases, "summary": summary, "severity": lead.severity}
    return Diagnostic(
        "advisory-ignored" if reason else "advisory",
        f"{show_chain(item.chain)}: {'. '.join(filter(None, sentences))}",
        item.plugin,
        advisory={
            **facts,
            "ecosystem": ECOSYSTEMS.get(item.subject.kind or ""),
            "package": item.package,
            "version": item.subject.version,
            "chain": list(item.chain),
            "fixed": fixed,
            "certain": not doubt,
            "ignored": reason,
        },
    )


def _first(things: Sequence[str]) -> list[str]:
    rest = len(things) - _NAMED
    return [*things[:_NAMED], *([f"and {rest:,} more"] if rest > 0 else [])]
