"""Planning: the steps from what is on disk to a wanted set. Nothing here writes.

A plan has two parts. `file_steps` build working copies where no host looks yet. `handover_steps`
then make the hosts load them: what each host needs first, one atomic `Swap`, and the tidying up.
An empty plan means that the project is up to date.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Self

from plugman.context import ProjectState
from plugman.hosts.base import host_class
from plugman.migrate import alias_steps
from plugman.model.diagnostics import Diagnostic
from plugman.model.folders import HAS_CHANGE_TIMES
from plugman.plugin.components import MODULES
from plugman.project.lock import BuiltinPlugin, LockedPlugin
from plugman.project.manifest import HOSTS
from plugman.project.selection import Selection, locked_in
from plugman.sources.fetch import Fetcher, Missing
from plugman.steps import Action, Content, Step, pending
from plugman.store.cache import VerifiedTree
from plugman.store.environment import Environment, set_aside
from plugman.system.errors import Invalid, PlugmanError
from plugman.system.files import Batch
from plugman.system.snapshot import children, exists
from plugman.system.text import count
from plugman.values.merge import value_steps

if TYPE_CHECKING:
    from plugman.values.saved import Verdict


def cache_steps(state: ProjectState, fetcher: Fetcher, selection: Selection) -> Iterator[Step]:
    """Plan the repair of the lock's entries in the cache."""
    cache = fetcher.cache

    def replace(locked: LockedPlugin) -> None:
        if cache.drop_if_damaged(locked):
            state.reporter.warn(f"the cached copy of {locked} is damaged, and will be replaced")
            # An intact working copy needs no cache, and a damaged one asks again and says why not.
            with suppress(PlugmanError):
                fetcher.fetch([locked])

    for id, locked in state.lock.items():
        # Building a copy checks its cache entry anyway.
        will_be_built = id in selection and not exists(state.environment.place_of(locked))
        if not will_be_built and not cache.is_untouched(locked):
            problem = f"the cached copy of {locked}" if cache.damage(locked) else None
            if problem or HAS_CHANGE_TIMES:
                what = f"{'replace' if problem else 'check'} the cached copy of {locked}"
                yield Action(what, partial(replace, locked), problem=problem)


def file_steps(
    environment: Environment, fetcher: Fetcher, selection: Selection, *, reinstall: bool = False
) -> list[Step]:
    """Plan an intact working copy of each plugin, with the packages that its servers launch."""
    builds: list[Step] = []
    stamps: list[Step] = []
    for id, locked in locked_in(selection).items():
        copy, is_intact = environment.working_copy(locked), not reinstall
        if is_intact and not copy.is_unchanged():
            found = copy.inspect()
            is_intact = found is not None and found.is_as_locked
            if found and is_intact and found.lacks_modules:
                from plugman.packages.node import standing_failure, warn_of_missing_packages

                # Node packages are not tried again while the cause of their failure stands.
                if is_intact := bool(reason := standing_failure(environment.home, locked)):
                    warn_of_missing_packages(fetcher.reporter, locked, reason or [])
            elif found and is_intact and HAS_CHANGE_TIMES:
                stamp = partial(copy.write_stamp, found.stamp)
                stamps.append(Action(f"record that the files of {locked} are intact", stamp))
        if not is_intact or _lacks_packages(environment, locked):
            builds.append(Build(environment, fetcher, locked, not is_intact, reinstall, plugin=id))
    return [*stamps, *builds]


def _lacks_packages(environment: Environment, locked: LockedPlugin) -> bool:
    """Return whether a package that the plugin's servers launch may be missing or damaged."""
    if not locked.packages:
        return False
    from plugman.packages.launched import installed_packages

    return not all(each.seems_intact() for each in installed_packages(environment.home, [locked]))


def handover_steps(
    state: ProjectState,
    selection: Selection,
    hosts: Collection[str],
    verdicts: Mapping[str, "Verdict"] | None = None,
    *,
    leaving: bool = False,
) -> list[Step]:
    """Plan the switch of these hosts to a set, and the project's leaving of any that it served.

    With `leaving` it leaves them all, as for `eject`, and no hook syncs it until it is installed.
    """
    environment, served = state.environment, served_hosts(state.environment)
    leaving |= not selection and exists(environment.ejected_file)
    steps = pending([Content(environment.ejected_file, b"" if leaving else None, before_swap=True)])
    if main := state.project.in_main_checkout:
        # The main checkout's `sync` retires this environment once the worktree is gone.
        worktrees = Environment.of(state.home, main.root).folder / "worktrees"
        steps += pending([Content(worktrees / environment.name, b"")])
    try:
        steps += value_steps(state, selection, verdicts)
    except (PlugmanError, OSError) as error:
        steps.append(Blocked("claude", error, before_swap=True, problem=str(error)))
    for name in (name for name in HOSTS if name in hosts or name in served):
        host, is_kept = host_class(name)(state), name in hosts and not leaving
        # The marker outlives the host's keys, so that a host that is dropped gets tidied.
        marker = Content(environment.folder / "hosts" / name, b"" if is_kept else None)
        marker.before_swap = is_kept
        try:
            if is_kept:
                steps += pending([marker, *host.needs(selection)])
            else:
                steps += pending([*host.needs_to_leave(), marker])
            steps += alias_steps(state) if name == "claude" else ()
        except (PlugmanError, OSError) as error:
            steps.append(Blocked(name, error, before_swap=True, problem=str(error)))
    return [
        *(step for step in steps if step.before_swap),
        *pending([Swap(environment, selection)]),
        *(step for step in steps if not step.before_swap),
    ]


def served_hosts(environment: Environment) -> list[str]:
    """Return the hosts that have been handed this environment, whatever the manifest says now."""
    return [marker.name for marker in children(environment.folder / "hosts")]


def host_problems(state: ProjectState, selection: Selection) -> list[Diagnostic]:
    """Return the hosts' part of the plan as findings, for `verify`, `doctor` and `list`."""
    found = []
    for step in handover_steps(state, selection, state.manifest.hosts):
        if isinstance(step, Blocked) and isinstance(step.error, PlugmanError):
            fix = next(iter(step.error.hints), "fix that file")
            found.append(Diagnostic("host", str(step.error), fix=fix))
        elif step.problem:
            found.append(Diagnostic("host", step.problem, step.plugin))
        elif not isinstance(step, Swap):
            found.append(Diagnostic("housekeeping", f"the next `sync` will {step.describe()}"))
    return found


@dataclass(eq=False, repr=False)
class Swap(Step):
    """The one rename that makes a set the active one."""

    environment: Environment
    selection: Selection

    def is_done(self) -> bool:
        return self.environment.is_active(self.selection)

    def describe(self) -> str:
        enabled = count(sum(each.enabled for each in self.selection.values()), "plugin")
        return f"switch to {enabled} in `{self.environment.catalog_file}`"

    def take(self) -> None:
        self.environment.swap(self.selection)


@dataclass(eq=False, repr=False)
class Blocked(Step):
    """What stands in for the steps of a host whose files cannot be read. Taking it fails."""

    host: str
    error: PlugmanError | OSError

    def describe(self) -> str:
        return f"stop, because {self.problem}"

    def take(self) -> None:
        raise self.error


@dataclass(eq=False, repr=False)
class Build(Step):
    """A plugin's working copy and launched packages. A run of these is fetched in parallel.

    Nothing that the plugin or a person wrote in an earlier copy is lost: it stays, or is set aside.
    """

    environment: Environment
    fetcher: Fetcher
    locked: LockedPlugin
    needs_copy: bool
    """False if only its packages are missing or damaged."""
    reinstall: bool
    has_changed: bool = False
    """Set once it is taken. A retry of Node packages may well change nothing."""

    def describe(self) -> str:
        if not self.needs_copy:
            return f"install the packages that {self.locked} launches"
        verb = "repair" if self.environment.place_of(self.locked).exists() else "install"
        return f"{verb} {self.locked}"

    @classmethod
    def take_all(cls, steps: Sequence[Self]) -> None:
        environment, fetcher, reinstall = steps[0].environment, steps[0].fetcher, steps[0].reinstall
        needed = [step.locked for step in steps if step.needs_copy]
        with Missing() as missing:
            files = fetcher.fetch_available(needed, missing)
            modules = {}
            if with_node := {id: each for id, each in files.items() if "package.json" in each.tree}:
                from plugman.packages.node import node_packages_of

                modules = node_packages_of(fetcher, needed, with_node, missing)
        changed = []
        if entries := [step.locked for step in steps if step.locked.packages]:
            from plugman.packages.launched import install_packages

            changed = install_packages(environment, fetcher, entries, files, reinstall=reinstall)
        with Batch(environment.staging_area) as batch:
            for step in steps:
                id = step.locked.id
                its_modules = modules.get(id, VerifiedTree({}, {}))
                is_built = step.needs_copy and step._stage(batch, files[id], its_modules)
                step.has_changed = is_built or id in changed

    def _stage(self, batch: Batch, files: VerifiedTree, modules: VerifiedTree | None) -> bool:
        """Build the copy in a batch, unless it lacks only Node packages that cannot be had."""
        copy = self.environment.working_copy(self.locked)
        move = partial(
            set_aside,
            self.environment,
            self.locked.id.name,
            copy.folder,
            reporter=self.fetcher.reporter,
            hints=_how_to_keep(self.locked),
        )
        if modules is None and (found := copy.inspect()):
            if found.is_as_locked and not self.reinstall:
                return False
            # With nothing to replace them by, edited packages would pass for the plugin's state.
            edited = (path for _, path in found.differences if path in found.files)
            move([path for path in edited if MODULES in path.split("/")])
        cache, keep_state = (None, False) if self.reinstall else (self.fetcher.cache, True)
        with Invalid.prefixed(f"cannot install {self.locked}"):
            copy.build(files, batch, modules, set_aside=move, keep_state=keep_state, cache=cache)
        return True


def _how_to_keep(locked: LockedPlugin) -> list[str]:
    hint = (
        f"to keep an edit, copy it into the folder that `plugman patch {locked.id}` prints, "
        f"then run `plugman patch {locked.id} --save`"
    )
    return [] if isinstance(locked, BuiltinPlugin) else [hint]
