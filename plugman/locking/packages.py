"""Locking the packages that resolved plugins' servers launch."""

from collections.abc import Container, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from plugman.context import ProjectState
from plugman.installer.fetch import Fetcher
from plugman.model.errors import Invalid, PlugmanError, did_you_mean
from plugman.model.ids import PluginId
from plugman.model.lock.entry import LockedPlugin, Lockfile
from plugman.model.manifest import PluginSpec
from plugman.model.packages.locked import Choices, LockedPackage, choices_for
from plugman.model.packages.request import PackageRequest, launch_of, parse_launch, requests_in
from plugman.model.plugin.components import Components
from plugman.model.plugin.runs import servers_in
from plugman.model.tree.paths import name_some
from plugman.store.cache import VerifiedTree
from plugman.system.parallel import in_parallel


class _Job(NamedTuple):
    id: PluginId
    server: str
    request: PackageRequest
    chosen: Choices
    old: LockedPackage | None
    """What to keep if it cannot be resolved afresh."""


class PackageLocker:
    """A tree stays as it was locked until its plugin is updated, or asks for another."""

    def __init__(
        self,
        state: ProjectState,
        fetcher: Fetcher,
        fetched: Mapping[PluginId, VerifiedTree],
        *,
        strict: bool,
    ) -> None:
        self._state = state
        self._fetcher = fetcher
        self._fetched = fetched
        self._strict = strict
        self.failed: set[PluginId] = set()
        """The plugins with a server that stays unlocked, for a reason that has been reported."""

    def lock(
        self, lock: Lockfile, old: Lockfile, update: Container[PluginId], *, complete: bool
    ) -> Lockfile:
        """Without `complete`, a plugin that has not moved gains no tree."""
        trees: dict[PluginId, list[LockedPackage]] = {id: [] for id in lock}
        jobs = []
        for id, locked in sorted(lock.items()):
            kept = {each.request: each for each in (old[id].packages if id in old else ())}
            for job in self._wanted(locked, kept):
                if job.old and id not in update:
                    trees[id].append(job.old)
                elif complete or job.chosen or id in self._fetched:
                    jobs.append(job)
        results = in_parallel(lambda job: self._attempt(job, lock[job.id]), jobs)
        for job, result in zip(jobs, results, strict=True):
            if isinstance(result, PlugmanError):
                self._report_failure(job, result)
            elif result != job.old:
                self._note_scripts(job, result)
            if tree := result if isinstance(result, LockedPackage) else job.old:
                trees[job.id].append(tree)
        return {
            id: replace(locked, packages=tuple(sorted(trees[id], key=lambda p: str(p.request))))
            for id, locked in lock.items()
        }

    def _wanted(
        self, locked: LockedPlugin, kept: Mapping[PackageRequest, LockedPackage]
    ) -> Iterator[_Job]:
        choices = self._state.manifest.plugins.get(locked.id, PluginSpec()).packages
        requests = requests_in(locked.runs)
        if choices is None or not (requests or choices) or self._is_forbidden(locked):
            return
        _check_names(locked.id, choices, list(requests))
        for request, server in requests.items():
            chosen, old = choices_for(request, choices), kept.get(request)
            is_changed = locked.id in self._fetched and self._has_own_registry(locked, request)
            is_kept = old and old.chosen == chosen and not is_changed
            yield _Job(locked.id, server, request, chosen, old if is_kept else None)

    def _is_forbidden(self, locked: LockedPlugin) -> bool:
        """It is about to be refused, so nothing is fetched for it."""
        rules, servers = self._state.policy.rules, servers_in(locked.namespace, locked.runs)
        return any(rules.server_refusal(each, personal=False) for each in servers)

    def _has_own_registry(self, locked: LockedPlugin, request: PackageRequest) -> bool:
        """A lock entry shows a server's command, but not its `env`."""
        files = self._fetched.get(locked.id) or self._fetcher.fetch([locked])[locked.id]
        servers = Components(locked.plugin(files.tree)).mcp_servers
        return any(
            (launch := parse_launch(each.command))
            and launch.request == request
            and not launch_of(servers.get(each.name, {}))
            for each in servers_in(locked.namespace, locked.runs)
        )

    def _attempt(self, job: _Job, locked: LockedPlugin) -> LockedPackage | PlugmanError:
        try:
            if self._has_own_registry(locked, job.request):
                raise Invalid("its `env` tells the launcher where or how to get it")
            return resolve_tree(self._fetcher, job.request, job.chosen)
        except PlugmanError as error:
            return error

    def _report_failure(self, job: _Job, error: PlugmanError) -> None:
        what = f"`{job.request.specs[0]}`, which the server `{job.server}` of {job.id} launches"
        failure = error.within(f"cannot {'update' if job.old else 'lock'} {what}")
        forbidden = None if job.old else self._state.policy.rules.unpinned_refusal()
        # The published command would run another version than the manifest has chosen.
        if job.chosen and not job.old:
            raise failure
        if self._strict or forbidden:
            why = forbidden or "`--strict` allows no findings"
            raise PlugmanError(failure.message, *failure.hints, details=[why])
        if job.old:
            self._state.reporter.warn(failure.message, f"it stays at {job.old.first.version}")
            return
        self.failed.add(job.id)
        is_lasting = isinstance(error, Invalid)
        then = "" if is_lasting else ", until `plugman lock` completes the lock"
        outcome = f"the server downloads this unpinned package when it starts{then}"
        self._state.reporter.warn(failure.message, *failure.hints, outcome)

    def _note_scripts(self, job: _Job, tree: LockedPackage) -> None:
        if names := sorted({each.artifact.name for each in tree.node_packages if each.has_script}):
            self._state.reporter.note(
                f"{job.id}: the install scripts of {name_some(names)} are not run; if the server "
                f"`{job.server}` needs them, set `packages = false` for the plugin"
            )


def resolve_tree(fetcher: Fetcher, request: PackageRequest, chosen: Choices) -> LockedPackage:
    """Raises `Invalid` if it cannot be locked, however often that is tried."""
    effective = request.with_versions(chosen)
    with fetcher.reporter.activity(f"Resolving {effective.specs[0]}"):
        tree = replace(fetcher.index.packages(effective), request=request, chosen=chosen)
    tree.check_first()
    for number, each in enumerate(() if chosen else tree.node_packages):
        if each.needs_build or (each.has_script and not number):
            line = f'packages = {{ "{tree.first.name}" = "{tree.first.version}" }}'
            raise Invalid(
                f"{each.artifact} needs its install script, which plugman does not run",
                f"if it works without, set `{line}` for the plugin",
            )
    return tree


def _check_names(id: PluginId, choices: Choices, requests: list[PackageRequest]) -> None:
    used = {name for request in requests for name, _ in choices_for(request, choices)}
    for name in (name for name, _ in choices if name not in used):
        known = sorted({each for request in requests for each in request.wanted})
        offered = f"it launches {name_some(known)}" if known else "remove its `packages` key"
        raise Invalid(
            f"the manifest chooses a version of `{name}`, which no server of {id} launches",
            *(did_you_mean(name, known) or (offered,)),
        )
