"""The `cache` commands. `prune` deletes what no project, rollback point or running agent needs.

Of plugins' data folders and options, only the copies that plugman made are deleted.
"""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

import click

from plugman.cli.app import examples, project_group
from plugman.cli.terminal import Styled, Terminal
from plugman.context import ProjectState
from plugman.model.digest import short
from plugman.model.folders import survey
from plugman.model.trees import name_some
from plugman.packages.launched import added_to, parts_of
from plugman.project.lock import LockedPlugin
from plugman.project.manifest import MANIFEST_NAME, PERSONAL_MANIFEST_NAME, parse_age
from plugman.project.selection import locked_in
from plugman.store.cache import Cache, catalog_file
from plugman.store.claude_files import oldest_session_start
from plugman.store.environment import GLOBAL_NAME, Environment, aside_folders, is_environment_name
from plugman.store.home import exclusive_lock
from plugman.store.project import Journal, Project
from plugman.store.working_copy import written_since
from plugman.sync.apply import retire
from plugman.system.checkout import Checkout
from plugman.system.errors import Invalid, PlugmanError, Reporter
from plugman.system.files import STAGING, discard
from plugman.system.text import show_size

GRACE = "14d"

# Each fetch adds a pack. Past this many, fetching afresh beats keeping them all.
_MOST_PACKS = 256
# Only what plugman would have named goes: its home may be a folder that has a `git/` of its own.
_HASH = "[0-9a-f]" * 16


@project_group("cache")
def command() -> None:
    """Find and tidy plugman's own files."""


@command.command("dir")
@examples('du -sh "$(plugman cache dir)"')
def dir_(state: ProjectState, terminal: Terminal) -> None:
    """Print where the cache is."""
    if terminal.wants_json:
        terminal.json({"cache": str(state.home.cache), "home": str(state.home.path)})
    else:
        terminal.line(str(state.home.cache))


def _age(text: str) -> int:
    try:
        return parse_age(text, "it")
    except Invalid as error:
        raise click.BadParameter(error.message) from None


@command.command("prune")
@click.option("--dry-run", is_flag=True, help="Show what would go, and change nothing.")
@click.option(
    "--grace",
    default=GRACE,
    type=_age,
    metavar="AGE",
    help=f"Keep what was needed this recently (default: {GRACE}).",
)
@examples("plugman cache prune --dry-run", "plugman cache prune --grace 0d")
def prune_(state: ProjectState, terminal: Terminal, dry_run: bool, grace: int) -> None:
    """Delete what no project, rollback point or running agent needs.

    Plugins' data folders and options always stay. If it deletes files that a plugin wrote into its
    own folder, or that `sync` moved aside, it names them.
    """
    with exclusive_lock(state.home, terminal):
        collector = _Collector(state, grace)
        garbage = [(kind, path, _size(path)) for kind, path in collector.garbage()]
        for loss, folder, files in collector.losses:
            what = "the plugin's own files" if loss == "state" else "what was set aside"
            verb = "would delete" if dry_run else "deleting"
            terminal.warn(f"{verb} {what} in `{folder}`: {name_some(files)}")
        if not dry_run:
            retire([state.for_project(Project(root)) for root in collector.gone])
            for _, path, _ in garbage:
                discard(path, state.home.cache / STAGING, state.home.path)
    sizes = Counter[str]()
    for kind, path, size in garbage:
        sizes[kind] += size
        terminal.detail(f"{path} ({show_size(size)})")
    if terminal.wants_json:
        removed = [{"kind": k, "path": str(path), "bytes": n} for k, path, n in garbage]
        retired, losses = list(map(str, collector.gone)), collector.losses
        lost = [{"kind": k, "path": str(path), "files": files} for k, path, files in losses]
        terminal.json(
            {"removed": removed, "bytes": sizes.total(), "unregistered": retired, "state": lost}
        )
        return
    for project in collector.gone:
        verb = "Would unregister" if dry_run else "Unregistered"
        terminal.summary(f"{verb} `{project}`, which is gone")
    for kind, size in sizes.most_common():
        terminal.summary(f"{show_size(size):>9}  {kind}")
    total = f"{'Would free' if dry_run else 'Freed'} {show_size(sizes.total())}"
    terminal.summary(Styled(total if sizes else "Nothing to delete", "bold"))


class Loss(NamedTuple):
    """Files among the garbage that a plugin or a person wrote, and that cannot be fetched again."""

    kind: Literal["state", "set-aside"]
    folder: Path
    files: list[str]


class _Collector:
    """Finds what can be deleted: whatever nothing has needed for `grace` seconds."""

    def __init__(self, state: ProjectState, grace: float) -> None:
        self._state, self._home = state, state.home
        self._now = time.time()
        self._horizon = self._now - grace
        # An agent goes on using the copies that were active when it started.
        self._oldest_agent = oldest_session_start()
        self._agents_horizon = min(self._horizon, self._oldest_agent or self._now)
        self._needed: list[LockedPlugin] = []
        self._catalogs: set[Path] = set()
        self.gone: list[Path] = []
        """The deleted projects whose plugins the hosts still list."""
        self.losses: list[Loss] = []

    def garbage(self) -> Iterator[tuple[str, Path]]:
        """Yield the kind and path of each thing to delete, and fill `gone` and `losses`."""
        home = self._home
        yield from (("leftover", each) for each in home.leftovers())
        for folder in sorted(home.environments.glob("*")):
            if is_environment_name(folder.name):
                yield from self._in_environment(Environment(home, folder.name))
        entries = [Cache(home, Reporter()).folder(each) for each in self._needed]
        cached = home.cache.glob(f"[!.]*/*/*-{_HASH}*")
        yield from self._stale("cached plugin", _without(cached, entries))
        digests = {short(each.digest) for each in self._needed}
        modules = (
            p for p in home.modules.glob(f"{_HASH}-*") if p.name.split("-")[0] not in digests
        )
        yield from self._stale("Node packages", modules)
        yield from self._launched_packages()
        yield from self._stale("catalog", set(home.catalogs.glob(_HASH)) - self._catalogs)
        yield from self._stale("download", home.downloads.glob(_HASH * 2))
        yield from self._stale("leftover", home.sync_records.glob("[!.]*"))
        for repository in sorted(home.repositories.glob(f"*-{_HASH}")):
            packs = len(list(repository.glob("objects/pack/*.pack")))
            if packs > _MOST_PACKS or _last_written(repository) < self._horizon:
                yield "git repository", repository

    def _launched_packages(self) -> Iterator[tuple[str, Path]]:
        needed = {tree.key for each in self._needed for tree in each.packages}
        present = {each.with_suffix("") for each in self._home.packages.glob(f"{_HASH * 2}*")}
        for folder in sorted(each for each in present if each.name not in needed):
            parts = parts_of(folder)
            if all(_last_written(each) < self._horizon for each in parts):
                self.losses += [Loss("state", folder, added)] if (added := added_to(folder)) else []
                yield from (("launched package", each) for each in parts)

    def _in_environment(self, environment: Environment) -> Iterator[tuple[str, Path]]:
        """Yield one environment's garbage, and note which cached plugins it still needs."""
        journal, active = Journal(environment), environment.active_id()
        is_orphaned = _is_orphaned(environment)
        in_use = set[str | None](environment.active_since(self._agents_horizon)) - {active}
        if is_orphaned and environment.active():
            self.gone += filter(None, [environment.project])
        drafts = environment.drafts.glob("*") if is_orphaned else ()
        for draft in sorted(filter(Path.is_dir, drafts)):
            self._state.reporter.note(
                f"kept `{draft}`, which may hold edits, for a project that is gone. "
                "If it was renamed, run `plugman patch` there; if not, delete this folder"
            )
        if not is_orphaned or (environment.active() and self._agents_horizon < self._now):
            in_use.add(active)
        if change := journal.pending():
            in_use |= {state.active for state in change}
        if is_orphaned and not any(map(environment.recorded, in_use)):
            self._note_losses(environment.folder.glob("plugins/*/*"), aside_folders(environment))
            yield from (("deleted project", each) for each in environment.disposable())
            return
        kept = in_use | {state.active for change in journal.history() for state in change}
        self._note_needs_of(environment.project)
        sets = {id: environment.recorded(id) or {} for id in kept}
        self._needed += (each for id in kept for each in locked_in(sets[id]).values())
        # `rollback` builds a working copy again from the cache.
        places = [environment.place_of(each.locked) for id in in_use for each in sets[id].values()]
        copies = _without(environment.folder.glob("plugins/*/*"), places)
        # With its record lost, there is no telling what the active set holds.
        if active is not None and environment.recorded(active) is None:
            copies = []
        aside = [each for each in aside_folders(environment) if _last_written(each) < self._horizon]
        self._note_losses(copies, aside)
        yield from (("working copy", each) for each in sorted(copies))
        yield from (("set-aside files", each) for each in aside)
        leftovers = [*environment.leftovers(), *environment.records_other_than(kept)]
        yield from (("leftover", each) for each in leftovers)
        if self._oldest_agent is None:
            yield from self._stale("leftover", environment.launch_settings.glob("[!.]*"))

    def _note_losses(self, copies: Iterable[Path], aside: Iterable[Path]) -> None:
        """Record the files in these folders that cannot be fetched again."""
        losses = [Loss("state", each, written_since(each)) for each in sorted(copies)]
        losses += (Loss("set-aside", each, sorted(survey(each))) for each in aside)
        self.losses += (each for each in losses if each.files)

    def _note_needs_of(self, root: Path | None) -> None:
        """Keep what a project's team and personal files name, which may not be installed yet."""
        if root is None:
            return
        team = self._state.for_project(Project.at(root, self._home))
        with suppress(PlugmanError, OSError):
            for state in (team, team.merged):
                self._needed += state.lock.values()
                sources = state.manifest.marketplaces.values()
                self._catalogs.update(catalog_file(self._home, source) for source in sources)

    def _stale(self, kind: str, paths: Iterable[Path]) -> Iterator[tuple[str, Path]]:
        return ((kind, path) for path in sorted(paths) if _last_written(path) < self._horizon)


def _is_orphaned(environment: Environment) -> bool:
    """Return whether an environment's project has been deleted or moved."""
    root = environment.project
    if root is None or environment.name == GLOBAL_NAME:
        return False
    try:
        has_manifest = any((root / n).exists() for n in (MANIFEST_NAME, PERSONAL_MANIFEST_NAME))
        # In a checkout, the manifest may be on another branch.
        return not has_manifest and not (root.is_dir() and Checkout.around(root))
    except PermissionError:
        return False


def _without(paths: Iterable[Path], folders: Iterable[Path]) -> list[Path]:
    """Return all the paths but these folders and the notes that lie beside them."""
    kept = set(folders)
    return [path for path in paths if path not in kept and path.with_suffix("") not in kept]


def _last_written(path: Path) -> float:
    return max(each.st_mtime for each in (path.lstat(), *survey(path).values()))


def _size(path: Path) -> int:
    return sum(each.st_size for each in survey(path).values() or [path.lstat()])
