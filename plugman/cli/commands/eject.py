"""`plugman eject`: handing a project back to Claude Code's own installer."""

import json
import re
import shutil
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from plugman.cli.app import examples, project_command
from plugman.cli.terminal import Terminal
from plugman.context import ProjectState
from plugman.hosts.claude.native import NativeInstall
from plugman.hosts.claude.settings import SettingsFiles
from plugman.hosts.switches import switched_on
from plugman.model.catalog import CATALOG_PATH
from plugman.model.ids import PluginId
from plugman.model.sources import (
    ArchiveSource,
    GitSource,
    InlineSource,
    LocalSource,
    MarketplaceSource,
)
from plugman.model.trees import name_some
from plugman.plugin.transform import host_entry
from plugman.policy.violations import refusal
from plugman.project.lock import PluginEntry
from plugman.project.manifest import BUILTIN
from plugman.project.selection import Selection, editables_in, locked_in, select, withheld_in
from plugman.sources.fetch import Fetcher
from plugman.steps import Key, take
from plugman.store.cache import find_builtin
from plugman.store.claude_files import ClaudeFiles
from plugman.store.home import host_files_lock
from plugman.sync.apply import activate, changing
from plugman.sync.automatic import remove_git_hooks
from plugman.sync.plan import file_steps
from plugman.sync.wanted import ban_problems, obeying_bans
from plugman.system.documents import Json, as_object, pretty_json
from plugman.system.errors import PlugmanError
from plugman.system.files import publish, staging, write_file
from plugman.system.json_edit import read_json
from plugman.system.snapshot import Snapshot
from plugman.system.text import shell_join
from plugman.values.merge import Merge
from plugman.values.publishers import ejected_folder, full_source, is_ejected_copy, native_publisher
from plugman.values.saved import DATA, Member, ValueGroup


@project_command("eject")
@examples("plugman eject")
def eject_command(state: ProjectState, terminal: Terminal) -> None:
    """Hand this project back to Claude Code's own installer.

    Data and options go back too. The manifest and lock stay, so `plugman sync` undoes this.
    """
    commands = eject(state)
    if terminal.wants_json:
        terminal.json({"commands": commands})
        return
    if other := SettingsFiles(state.reload()).outranked_by({}):
        terminal.note(f"this project is ejected, but the plugins of `{other}` still load here")
    else:
        terminal.note("plugman no longer loads anything here")
    if commands:
        terminal.note("to give Claude Code the same plugins, at their newest versions, run:")
    for line in commands:
        terminal.line(line)


def eject(state: ProjectState) -> list[str]:
    """Deactivate everything, and return the commands that give Claude Code the same plugins.

    The manifest and lock stay, so `sync` comes back.
    """
    with changing(state.merged) as state:
        plugins, fetcher, claude = _plugins(state), Fetcher.of(state), ClaudeFiles.locate()
        firsts: dict[str, PluginEntry] = {}  # A marketplace's first plugin says where it is.
        for id, each in plugins.items():
            firsts.setdefault(id.marketplace, each.locked)
        names = _native_names(fetcher, firsts)
        ids = {id: PluginId(id.name, names[id.marketplace] or id.marketplace) for id in plugins}
        to_add: dict[str, str] = {}
        taken = set[str]()
        for name, native in names.items():
            known = claude.known_source(native or name)
            if not native and known and not is_ejected_copy(known, claude):
                taken.add(name)
            if not native and (not known or known.local_path == str(_copy_folder(state, name))):
                address = str(_write_marketplace(state, fetcher, plugins, name))
            else:
                source = full_source(firsts[name], fetcher.marketplaces).marketplace
                address = _spelled(source, state.project.root)
            to_add |= {} if known else {name: address}
        settings = SettingsFiles(state)
        off = {id for id in plugins if state.personal.choices.get(id) is False}
        off.update(settings.switched_off(plugins) if "claude" in state.manifest.hosts else ())
        _hand_back(state, plugins, ids)
        activate(state, state.team, fetcher, state.lock, {}, leaving=True)
        _keep_off(state, settings, {str(ids[id]) for id in off})
        remove_git_hooks(state)
        installed = NativeInstall(state.project, state.environment).plugins()
    del state.touched[state.project]  # A `sync` now has work to do, so there is no note to leave.
    for id, entry in locked_in(plugins).items():
        if entry.transform.steps and names[id.marketplace]:
            state.reporter.warn(
                f"Claude Code installs all of {id} as published, with no filter or patch"
            )
    for id in (id for id, each in plugins.items() if each.groups and not each.enabled):
        state.reporter.warn(f"Claude Code has no groups, so install {id} wherever you need it")
    for name in sorted(taken):
        state.reporter.warn(
            f"Claude Code has another marketplace called `{name}`, so it cannot install from yours",
            f"`{shell_join(['claude', 'plugin', 'marketplace', 'remove', name])}` frees the name, "
            "and uninstalls that one's plugins; then run `plugman sync` and `plugman eject`",
        )
    off.update(id for id in plugins if id.marketplace in taken)
    wanted = {
        ids[id]: each.locked for id, each in plugins.items() if each.enabled and id not in off
    }
    return _commands(state, wanted, {each.id: each.record for each in installed}, to_add)


def _plugins(state: ProjectState) -> Selection:
    """Return the plugins to hand back: the active ones, and any that an editable replaces."""
    plugins = dict(state.environment.active())
    if not plugins and state.lock and SettingsFiles(state).table.left_over():
        raise PlugmanError("this project has moved since its last sync", "run `plugman sync` first")
    stood_in_for = {each.id.name for each in editables_in(plugins)}
    # A pull may have deleted the manifest and the lock.
    if not plugins or (stood_in_for and state.lock):
        locked = select(*state.require_locked(), find_builtin)
        plugins |= {id: each for id, each in locked.items() if id.name in stood_in_for}
    plugins = {id: plugins[id] for id in locked_in(plugins) if id.marketplace != BUILTIN}
    if withheld_in(judged := obeying_bans(state, plugins)):
        # Claude Code knows nothing of bans, and its own copy would be unmasked.
        raise refusal(list(ban_problems(judged))).within("cannot eject")
    return plugins


def _commands(
    state: ProjectState,
    wanted: Mapping[PluginId, PluginEntry],
    records: Mapping[str, Json],
    to_add: Mapping[str, str],
) -> list[str]:
    """Return the commands that install what Claude Code lacks, and update what it has too old."""
    scope = "user" if state.project.is_global else "local"
    missing = [id for id in wanted if not records.get(str(id))]
    unknown = sorted(to_add.keys() & {wanted[id].id.marketplace for id in missing})
    lines = [["marketplace", "add", to_add[name], "--scope", scope] for name in unknown]
    lines += [["install", str(id), "--scope", scope] for id in missing]
    updates: dict[PluginId, list[str]] = {}
    for id, locked in wanted.items():
        if (record := records.get(str(id))) and (theirs := _other_version(record, locked)):
            updates[id] = ["update", str(id), "--scope", str(record.get("scope") or "user")]
            state.reporter.warn(
                f"Claude Code's own copy of {id} is at {theirs}, where plugman had "
                f"{locked.version or str(locked.resolved.revision.commit)[:12]}"
            )
    # Claude Code installs from its own copy of a catalog, however old that is.
    known = {id.marketplace for id in missing if wanted[id].id.marketplace not in to_add}
    names = sorted(known | {id.marketplace for id in updates})
    stale = [["marketplace", "update", name] for name in names]
    return [shell_join(["claude", "plugin", *e]) for e in (*stale, *lines, *updates.values())]


def _other_version(record: Json, locked: PluginEntry) -> str | None:
    """Return the version in one of Claude Code's install records, unless it is the locked one."""
    if locked.resolved.is_live:
        return None
    if locked.version:
        theirs = str(record.get("resolvedVersion") or record.get("version"))
        is_same = re.sub(r"[+/]", "-", theirs) == re.sub(r"[+/]", "-", locked.version)
        return None if is_same or theirs == "unknown" else theirs
    commit, ours = record.get("gitCommitSha"), locked.resolved.revision.commit
    return str(commit)[:12] if commit and ours and commit != ours else None


def _keep_off(state: ProjectState, settings: SettingsFiles, ids: set[str]) -> None:
    """Switch these plugins off again, where lifting a mask has turned one on against the user."""
    with host_files_lock(state.home, state.reporter):
        on = ids & {id for path in settings.merged() for id in switched_on(path)}
        take(Key(settings.own, ["enabledPlugins", id], False) for id in sorted(on))


def _hand_back(state: ProjectState, plugins: Selection, ids: Mapping[PluginId, PluginId]) -> None:
    """Give each plugin's shared values to its id in Claude Code, if the publisher is the same.

    That id serves every project on the machine, so a project's own values stay where they are.
    """
    here = state.environment.name
    with host_files_lock(state.home, state.reporter), Snapshot():
        merge = Merge(state)
        for id, (locked, *_) in plugins.items():
            if (group := merge.record.of_version(here, locked)) is None:
                continue
            merge.collect(group)
            member = group.members[here]
            resolved = replace(full_source(locked, state.manifest.marketplaces), id=ids[id])
            if native_publisher(resolved, state, merge.saved.files) in (None, group.publisher):
                _give(merge, group, member, str(ids[id]))
            elif merge.has_values(group):
                warning = f"Claude Code's {ids[id]} has another publisher, and gets no options"
                merge.warn(warning, "`plugman sync` brings them back")
            if own := sorted({_key_name(key) for each in group.owners(member) for key in each.own}):
                merge.warn(
                    f"{ids[id]} does not get this project's own {name_some(own)}, since "
                    "Claude Code would give that to every project",
                    "set it in `/plugin` if you want that; `plugman sync` brings it back here",
                )
        take(merge.steps())


def _give(merge: Merge, group: ValueGroup, member: Member, native: str) -> None:
    """Merge a group's values into a native id. One that is replaced there is set aside."""
    saved, aside = merge.saved, f"{native}-before-{time.time_ns()}"
    for rival in merge.record.by_name[group.name].values():
        if rival is not group and native in rival.ejected_to:
            saved.move(native, aside)
            rival.ejected_to.remove(native)
            rival.natives.pop(native, None)
    if saved.has_data(member.id):
        merge.share_data(group, force=True)
    ours, theirs = saved.hashes(group.id), saved.hashes(native)
    base = group.natives.setdefault(native, {})
    is_installed = native in as_object(read_json(saved.files.install_records).get("plugins"))
    kept = False
    for key, mine in ours.items():
        was, other = base.get(key), theirs.get(key)
        if mine == was and other not in (None, mine):
            if not group.is_installed(besides=member):
                saved.copy(native, group.id, key)  # So that no stale secret stays behind.
                base[key] = other
        elif mine == other or (mine == was and is_installed):
            base[key] = mine
        elif other in (None, was) or (key == DATA and not was and saved.is_newer(group.id, native)):
            saved.copy(group.id, native, key, aside=aside if other else None)
            base[key] = mine
        else:
            kept = True
    group.ejected_to = sorted({*group.ejected_to, native})
    if saved.has_any(aside):
        merge.note(f"what {native} had before is kept under the id `{aside}`")
    if kept:
        merge.warn(
            f"{native} keeps its own options and data, which may be newer than this project's",
            f"this project's stay under the id `{group.id}`, and in `{saved.folder(group.id)}`",
        )


def _key_name(key: str) -> str:
    return key if key == DATA else str(json.loads(key)[-1] or "store")


def _native_names(fetcher: Fetcher, firsts: Mapping[str, PluginEntry]) -> dict[str, str | None]:
    """Return what Claude Code calls each marketplace, or None if it can only be given a copy."""
    claude, names = ClaudeFiles.locate(), dict[str, str | None]()
    for name, locked in sorted(firsts.items()):
        source = full_source(locked, fetcher.marketplaces).marketplace
        known = claude.known_source(name)
        if known and known.place == source.place:
            names[name] = name
        elif _needs_copy(source):
            names[name] = None
        else:
            # It takes the catalog's own name, which another marketplace may have.
            own, revision = name, locked.resolved.catalog_revision
            with suppress(PlugmanError):
                own = fetcher.index.marketplace(name, source, revision).catalog.name
            holder = claude.known_source(own) or fetcher.marketplaces.get(own, source)
            is_free = holder.place == source.place and own not in names.values()
            names[name] = own if is_free else None
    return names


def _needs_copy(source: MarketplaceSource) -> bool:
    """Return whether `claude plugin marketplace add` cannot take a source.

    It needs a catalog at an address, and takes no zip or path in a repository.
    """
    is_inner = source.folder not in ("", CATALOG_PATH)
    return bool(source.plugin) or is_inner or isinstance(source, ArchiveSource | InlineSource)


def _copy_folder(state: ProjectState, name: str) -> Path:
    return ejected_folder(ClaudeFiles.locate()) / state.environment.name / name


def _write_marketplace(
    state: ProjectState, fetcher: Fetcher, plugins: Selection, name: str
) -> Path:
    """Copy one marketplace's plugins into a new one, which stays for good, and return it."""
    environment, folder = state.environment, _copy_folder(state, name)
    # A shim leads to PLUGMAN_HOME, so the copy's servers go back to their launchers.
    plugins = {
        id: plugins[id]._replace(locked=replace(entry, packages=()))
        for id, entry in locked_in(plugins).items()
        if id.marketplace == name
    }
    take(file_steps(environment, fetcher, plugins))
    entries = []
    for id, (locked, *_) in plugins.items():
        path = f"{id.name}/{locked.copy_name}"
        if not (folder / path).exists():
            with staging(folder) as staged:
                source = environment.folder_of(locked)
                shutil.copytree(source, staged, symlinks=True, dirs_exist_ok=True)
                publish(staged, folder / path)
        declared = host_entry(json.loads(locked.declarations))
        entries.append({"name": id.name, "source": f"./{path}", **declared})
    catalog = {"name": name, "owner": {"name": "plugman"}, "plugins": entries}
    write_file(folder / CATALOG_PATH, pretty_json(catalog))
    state.reporter.note(f"Claude Code cannot fetch `{name}` itself, so `{folder}` holds a copy")
    return folder


def _spelled(source: MarketplaceSource, root: Path) -> str:
    """Return a source as `claude plugin marketplace add` takes it, from any folder."""
    if isinstance(source, GitSource):
        return str(GitSource(source.url, source.ref))
    if isinstance(source, LocalSource):
        return str(root / Path(source.path).expanduser())
    return str(source)
