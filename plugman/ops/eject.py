"""Handing a project back to Claude Code's own installer."""

import shlex
import time
from contextlib import suppress
from datetime import UTC, datetime
from dataclasses import replace
from pathlib import Path

from plugman.context import ProjectState
from plugman.hosts.claude.installed import NativeInstall
from plugman.installer.fetch import Fetcher
from plugman.installer.transaction import activate, changing
from plugman.installer.values.carryover import Carryover
from plugman.installer.values.owners import owners_of
from plugman.installer.values.publishers import full_source
from plugman.model.documents import Json, as_object
from plugman.model.errors import PlugmanError
from plugman.model.ids import PluginId
from plugman.model.catalog import CATALOG_PATH
from plugman.model.lock.selection import Selection, select
from plugman.model.reporter import Reporter
from plugman.model.sources import GitSource, InlineSource, LocalSource, MarketplaceSource
from plugman.installer.values.sharing import Groups
from plugman.store.builtin import find_builtin
from plugman.store.claude_files import ClaudeFiles
from plugman.store.file_locks import host_files_lock
from plugman.store.owners import Owner, values_of
from plugman.store.saved_values import DATA, SavedValues
from plugman.system.json_edit import edit_json, read_json


def eject(state: ProjectState) -> list[str]:
    """Deactivate everything, and give the commands that install what Claude Code lacks.

    The manifest and lock stay, so `sync` comes back.
    """
    with changing(state) as state:
        manifest, lock = state.require_locked()
        environment, claude = state.environment, ClaudeFiles.locate()
        stood_in_for = {each.id.name for each in environment.editables()}
        hidden = {
            id: s
            for id, s in select(manifest, lock, find_builtin).items()
            if id.name in stood_in_for
        }
        active = {id: s for id, s in {**hidden, **environment.active()}.items() if id in lock}
        fetcher = Fetcher.of(state)
        names = _native_names(fetcher, active)
        ids = {id: PluginId(id.name, names[id.marketplace]) for id in active}
        _hand_back(state, active, ids)
        activate(state, state, fetcher, lock, {})
        have = {
            each.id for each in NativeInstall(state.project, environment).plugins() if each.record
        }
    scope = ["--scope", "user" if state.project.is_global else "local"]
    missing = [id for id, each in active.items() if each.enabled and str(ids[id]) not in have]
    lines = []
    for name in sorted({id.marketplace for id in missing}):
        source, place = manifest.marketplaces[name], claude.plugins / "marketplaces" / names[name]
        if not claude.known_source(names[name]):
            if _can_be_added(source) and _catalog_name(fetcher, active, name) == names[name]:
                spelled = _spelled(source, state.project.root)
                lines.append(["claude", "plugin", "marketplace", "add", spelled, *scope])
                continue
            _register(state, names[name], source, place)
        record = as_object(read_json(claude.known_marketplaces).get(names[name]))
        is_to_clone = record.get("installLocation") == str(place) and not place.exists()
        if isinstance(source, GitSource) and is_to_clone:
            branch = [f"--branch={source.ref}"] if source.ref else []
            lines.append(["git", "clone", *branch, "--", source.url, str(place)])
    lines += [["claude", "plugin", "install", str(ids[id]), *scope] for id in missing]
    return list(map(shlex.join, lines))


def _native_names(fetcher: Fetcher, selection: Selection) -> dict[str, str]:
    """Claude Code calls a marketplace what its catalog does, so long as that name is free."""
    claude, names = ClaudeFiles.locate(), {}
    for name in sorted({id.marketplace for id in selection}):
        place, known = fetcher.marketplaces[name].place, claude.known_source(name)
        if known and known.place == place:
            names[name] = name
            continue
        own = _catalog_name(fetcher, selection, name)
        holder = claude.known_source(own)
        is_taken = own in (*fetcher.marketplaces, *names.values())
        names[name] = name if is_taken or (holder and holder.place != place) else own
    return names


def _catalog_name(fetcher: Fetcher, selection: Selection, name: str) -> str:
    locked = next(each.locked for id, each in selection.items() if id.marketplace == name)
    with suppress(PlugmanError):
        source, revision = fetcher.marketplaces[name], locked.resolved.catalog_revision
        return fetcher.index.marketplace(name, source, revision).catalog.name
    return name


def _can_be_added(source: MarketplaceSource) -> bool:
    """`claude plugin marketplace add` takes no path within a repository, and no inline catalog."""
    return source.folder in ("", CATALOG_PATH) and not isinstance(source, InlineSource)


def _register(state: ProjectState, name: str, source: MarketplaceSource, place: Path) -> None:
    """Write what Claude Code's own command would, if it could say it."""
    if isinstance(source, LocalSource):
        place = state.project.root / Path(source.path).expanduser()
        source = replace(source, path=str(place))
    now = datetime.now(UTC).isoformat()
    record = {"source": source.to_json(), "installLocation": str(place), "lastUpdated": now}

    def add(known: Json) -> None:
        known.setdefault(name, record)

    with host_files_lock(state.home, state.reporter):
        edit_json(ClaudeFiles.locate().known_marketplaces, add)


def _hand_back(state: ProjectState, selection: Selection, ids: dict[PluginId, PluginId]) -> None:
    """Give each plugin's values to its id in Claude Code, unless that is another publisher's."""
    claude = ClaudeFiles.locate()
    with host_files_lock(state.home, state.reporter):
        owners = owners_of(state.environment)
        for group in Groups(owners).all():
            group.share()
        for id, (locked, *_) in selection.items():
            owner = owners.of_version(id.name, locked.identity)
            resolved = replace(full_source(locked, state.manifest.marketplaces), id=ids[id])
            publisher = Carryover(state.target).native_publisher(resolved)
            if owner and publisher in (None, owner.publisher):
                _merge(state.reporter, owner, SavedValues(claude, str(ids[id])))
        owners.save()


def _merge(reporter: Reporter, owner: Owner, native: SavedValues) -> None:
    """A value of the project's replaces the native one only if it is known to be newer."""
    mine, records = values_of(owner), read_json(ClaudeFiles.locate().install_records)
    ours, theirs = mine.hashes(), native.hashes()
    is_installed = native.id in as_object(records.get("plugins"))
    given: list[str] = []
    kept: list[str] = []
    for key in (key for key in ours if ours[key] != theirs.get(key)):
        origin, copied = owner.copies.get(key, (None, None))
        if key not in theirs:
            was_cleared = is_installed and origin == native.id and ours[key] == copied
            given += [] if was_cleared else [key]
        elif ours[key] != copied:
            is_newer = theirs[key] == copied
            if key == DATA and origin != native.id:
                is_newer = mine.data_written_at() > native.data_written_at()
            (given if is_newer else kept).append(key)
    if replaced := [key for key in given if key in theirs]:
        aside = SavedValues(ClaudeFiles.locate(), f"{native.id}-before-{time.time_ns()}")
        native.move_to(aside, replaced)
        reporter.note(f"what {native.id} had before is kept under the id `{aside.id}`")
    mine.copy_to(native, given)
    owner.copies |= {key: [native.id, ours[key]] for key in ours if key not in kept}
    if kept:
        reporter.warn(
            f"{native.id} keeps its own options and data, which may be newer than this project's",
            f"this project's stay under the id `{mine.id}`, its data in `{mine.data}`",
        )


def _spelled(source: MarketplaceSource, root: Path) -> str:
    if isinstance(source, GitSource):
        return str(GitSource(source.url, source.ref))
    if isinstance(source, LocalSource):
        return str(root / Path(source.path).expanduser())
    return str(source)
