"""The one account of what Claude Code loads when it starts in a folder.

Masks, policy, `list`, `verify`, `doctor` and the start-up check all ask it. It follows the host:

1. Settings are merged key by key: the user's, the folder's shared and local ones, the main
   checkout's local ones, and last the managed ones.
2. A marketplace's plugin is on if its key is. One in a folder (a skills folder, `synced` or
   `CLAUDE_CODE_PLUGIN_DIRS`) is on unless its key or its own manifest says otherwise.
3. Of two that have one name, only the one of the higher rank loads. Two marketplaces' both load,
   and a marketplace's keeps a skills folder's from loading even while it is switched off.
4. A plugin whose dependency does not load is dropped, and so are those that depend on it.

tests/hosts/test_what_loads.py compares it with the real host.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

from plugman.context import ProjectState
from plugman.model.catalog import CATALOG_PATH, ResolvedSource, Revision
from plugman.model.digest import records_of
from plugman.model.folders import read_tree
from plugman.model.ids import Aliases, Ban, PluginId, Requirement, satisfies
from plugman.model.sources import LocalSource, RelativeSource
from plugman.model.trees import File
from plugman.plugin.components import Components
from plugman.plugin.plugin import MANIFEST_PATH, Plugin
from plugman.policy.bans import digests_of
from plugman.policy.violations import server_violations
from plugman.project.lock import EditablePlugin
from plugman.store.claude_files import (
    LOCAL_SETTINGS,
    SHARED_SETTINGS,
    ClaudeFiles,
    cache_folder,
    claude_seeds,
    enabled_plugins,
    is_trusted,
    read_settings,
    settings_root,
)
from plugman.store.environment import GLOBAL_NAME, Environment, is_environment_name, split_id
from plugman.store.working_copy import is_by_product
from plugman.system.documents import Json, as_list, as_object, canonical_json
from plugman.system.errors import Invalid, PlugmanError
from plugman.system.snapshot import children, is_dir, is_file, once, watch_tree

Origin = Literal[
    "project", "global", "inherited", "native", "seed", "declared", "session", "skills", "synced"
]
_FOLDER_ORIGINS: dict[str, Origin] = {
    "inline": "session",
    "skills-dir": "skills",
    "synced": "synced",
}
_RANKS = {"session": 0, "skills": 2, "synced": 3}
_MARKETPLACE_RANK = 1
_FOLDERS_VARIABLE = "CLAUDE_CODE_PLUGIN_DIRS"


class HostPlugin(NamedTuple):
    """One copy of a plugin that Claude Code knows of."""

    id: PluginId
    """As it was published, even if the host has it from an environment."""
    key: str
    """Its key in `enabledPlugins`."""
    origin: Origin
    """`inherited` is another checkout's. `declared` is switched on, but has no install record."""
    place: Path
    """The project that installed it, the settings file that switches it on, or its own folder."""
    folder: Path | None = None
    """Its files. None if the host would have to fetch them first."""
    version: str | None = None
    name: str = ""
    """The name in its manifest, which its skills bear."""
    needs: Sequence[Requirement] = ()
    """By key."""
    is_on_by_default: bool = False

    @property
    def is_plugmans(self) -> bool:
        return self.origin in ("project", "global", "inherited")


class Loading:
    """What a plain `claude` loads in one folder, at one moment."""

    def __init__(
        self, state: ProjectState, start: Path | None = None, unmasked: Mapping[str, Any] = {}
    ) -> None:
        """`start` is by default the project's root. The global set has only the user's files.

        `unmasked` gives the earlier values of keys in the project's own settings file, for an
        account of what would load without plugman's masks.
        """
        self._state, self._files, self._unmasked = state, ClaudeFiles.locate(), unmasked
        self._start = None if state.project.is_global else start or state.project.root

    @cached_property
    def switches(self) -> dict[str, tuple[Path, Any]]:
        """Each key's value, with the file that decides it."""
        project, paths = self._state.project, [self._files.user_settings]
        own = paths[0] if project.is_global else project.root / LOCAL_SETTINGS
        if start := self._start:
            roots = dict.fromkeys([start, settings_root(start) or start])
            paths += [start / SHARED_SETTINGS, *(root / LOCAL_SETTINGS for root in roots)]
        tables = [(p, enabled_plugins(p) | dict(self._unmasked if p == own else ())) for p in paths]
        with suppress(PlugmanError):
            managed = self._state.policy.documents.managed
            tables += [(Path(e.origin), as_object(e.values.get("enabledPlugins"))) for e in managed]
        return {
            k: (path, on) for path, table in tables for k, on in table.items() if on is not None
        }

    @cached_property
    def outside(self) -> list[HostPlugin]:
        """The copies that are switched on and that plugman did not install."""
        return [each for each in (*self._native, *self.in_folders) if self._is_on(each)]

    @cached_property
    def switched_on(self) -> list[HostPlugin]:
        """Every copy that is switched on, whether or not it then loads."""
        return [*filter(self._is_on, self._of_environments), *self.outside]

    @cached_property
    def loaded(self) -> list[HostPlugin]:
        """The copies that load."""
        best: dict[str, HostPlugin] = {}
        installed = {each.name for each in (*self._of_environments, *self._native) if each.folder}
        present = [
            each
            for each in sorted(self.switched_on, key=_rank)
            if each.folder and not (each.origin == "skills" and each.name in installed)
        ]
        loaded = {
            each.key: each
            for each in present
            if best.setdefault(each.name, each) is each
            or _rank(each) == _rank(best[each.name]) == _MARKETPLACE_RANK
        }
        in_session = {each.name for each in present if each.origin == "session"}
        while dropped := [key for key, e in loaded.items() if _unmet(e, loaded, in_session)]:
            for key in dropped:
                del loaded[key]
        return list(loaded.values())

    @cached_property
    def in_folders(self) -> list[HostPlugin]:
        """The plugins that lie in a folder that the host searches, whether on or off."""
        files, start = self._files, self._start
        named = as_object(read_settings(files.user_settings).get("env")).get(_FOLDERS_VARIABLE)
        session = str(named or os.environ.get(_FOLDERS_VARIABLE, "")).split(os.pathsep)
        accounts = children(files.plugins / "synced")
        shared = [*filter(_has_manifest, children(start / ".claude/skills"))] if start else []
        folders = {
            "inline": [Path(each).expanduser() for each in session if each],
            "skills-dir": children(files.config / "skills")
            + (shared if shared and start and is_trusted(start) else []),
            "synced": [*accounts, *(each for account in accounts for each in children(account))],
        }
        return [
            _read(PluginId(folder.name, kind), _FOLDER_ORIGINS[kind], folder, folder)
            for kind, found in folders.items()
            for folder in filter(_has_manifest, found)
        ]

    def _from_marketplace(self, id: PluginId) -> HostPlugin:
        """Describe the copy that Claude Code's own installer, or a seed, has under an id."""
        place = self.switches.get(str(id), (self._files.user_settings,))[0]
        records = as_list(self._install_records().get(str(id)) or [])
        for record in filter(self._applies, map(as_object, records)):
            folder = Path(str(record.get("installPath")))
            return _read(id, "native", place, folder if is_dir(folder) else None, record)
        for seed in claude_seeds():
            for folder in children(seed / cache_folder(id))[:1]:
                return _read(id, "seed", place, folder)
        # A plugin in a marketplace that is a local folder loads in place, and needs no record.
        known = self._known(id.marketplace)
        if as_object(known.get("source")).get("source") == "directory":
            root = Path(str(known.get("installLocation")))
            path = once(sources_in, root).get(id.name)
            if isinstance(path, str) and is_dir(root / path):
                return _read(id, "declared", place, root / path)
        return _read(id, "declared", place, None)

    def installed_anywhere(self) -> Iterator[HostPlugin]:
        """Yield a copy for each of Claude Code's own install records, of any project."""
        for key, records in self._install_records().items():
            if not is_environment_name(split_id(key).marketplace):
                for record in map(as_object, as_list(records)):
                    place = Path(str(record.get("projectPath") or self._files.config))
                    folder = Path(str(record.get("installPath")))
                    yield _read(split_id(key), "native", place, folder, record)

    def refusal(self, plugin: HostPlugin) -> Ban | None:
        """Return the rule of policy, of any kind, that forbids a copy that is not plugman's."""
        policy, id = self._state.policy, plugin.id
        rules, bans, aliases = policy.rules, policy.bans, Aliases()
        source = self._known(id.marketplace).get("source")
        if plugin.origin in _RANKS:
            source = {"source": "skills-dir"} if plugin.origin == "skills" else None
            # A folder is of no marketplace, so a ban that spells out its name is taken to mean it.
            named = (split_id(ban.id) for ban in bans.blocked)
            aliases = Aliases([each for each in named if each.name.lower() == id.name.lower()])
        reasons = [rules.marketplace_refusal(source)] if isinstance(source, dict) else []
        if plugin.folder and (rules.judges_servers or any(ban.digest for ban in bans.blocked)):
            with suppress(Invalid, OSError):
                entry, digests = _scanned(id, plugin.folder)
                aliases = aliases._replace(digests=digests)
                reasons += (each.message for each in server_violations(rules, entry))
        reason = next(filter(None, reasons), None)
        ban = bans.judge_release(id, plugin.version, None, aliases)
        return ban or (Ban(str(id), origin=reason) if reason else None)

    def _is_on(self, plugin: HostPlugin) -> bool:
        return bool(self.switches.get(plugin.key, (None, plugin.is_on_by_default))[1])

    @cached_property
    def _native(self) -> list[HostPlugin]:
        """The copies of other marketplaces than plugman's that have a key, on or off."""
        ids = (id for id in sorted(map(split_id, self.switches)) if id.name)
        special = "builtin", *_FOLDER_ORIGINS
        return [
            self._from_marketplace(id)
            for id in ids
            if id.marketplace not in special and not is_environment_name(id.marketplace)
        ]

    @cached_property
    def _of_environments(self) -> list[HostPlugin]:
        """The copies that plugman installed and that have a key, on or off."""
        names = filter(is_environment_name, {split_id(key).marketplace for key in self.switches})
        return [each for name in sorted(names) for each in self._from_environment(name)]

    def _from_environment(self, name: str) -> Iterator[HostPlugin]:
        if not self._known(name):
            return
        environment = Environment(self._state.home, name)
        origin: Origin = "global" if name == GLOBAL_NAME else "inherited"
        origin = "project" if name == self._state.environment.name else origin
        place = environment.project or Path()
        for id, (locked, enabled, _, groups) in environment.active().items():
            if (enabled or groups) and (key := environment.host_id(id.name)) in self.switches:
                folder = environment.folder_of(locked)
                # A working copy's plugin.json names no dependencies, since the lock has met them.
                declared = locked.dependencies if isinstance(locked, EditablePlugin) else ()
                needs = [Requirement(PluginId(each.name, name), "*") for each, _ in declared]
                yield HostPlugin(
                    id, key, origin, place, folder, locked.version, locked.namespace, needs
                )

    def _known(self, marketplace: str) -> Json:
        return as_object(read_settings(self._files.known_marketplaces).get(marketplace))

    def _install_records(self) -> Json:
        return as_object(read_settings(self._files.install_records).get("plugins"))

    def _applies(self, record: Json) -> bool:
        """Return whether an install record is the user's, or of the project that starts here."""
        path = record.get("projectPath")
        return not path or bool(self._start and self._start.is_relative_to(str(path)))


def starting_folder(state: ProjectState) -> Path:
    """Return where the user would start the host: here, if that is in the project."""
    return Path.cwd() if Path.cwd().is_relative_to(state.project.root) else state.project.root


def _read(
    id: PluginId, origin: Origin, place: Path, folder: Path | None, record: Json | None = None
) -> HostPlugin:
    """Describe a copy from its plugin.json. One in a searched folder takes its name from that."""
    manifest, record = read_settings(folder / MANIFEST_PATH) if folder else {}, record or {}
    plugin = Plugin(id, {MANIFEST_PATH: File.of(canonical_json(manifest).encode())}, "{}")
    needs: Sequence[Requirement] = ()
    with suppress(Invalid):
        needs = plugin.dependencies
    id = PluginId(plugin.namespace, id.marketplace) if origin in _RANKS else id
    version = record.get("resolvedVersion") or plugin.version or record.get("version")
    name, is_on = plugin.namespace, plugin.default_enabled
    return HostPlugin(
        id, str(id), origin, place, folder, version and str(version), name, needs, is_on
    )


def _scanned(id: PluginId, folder: Path) -> tuple[EditablePlugin, list[str]]:
    """Return what a folder runs, as a lock entry, and the digests that it could have in a lock."""
    watch_tree(folder)
    tree = {path: file for path, file in read_tree(folder).items() if not is_by_product(path)}
    source = ResolvedSource(
        id, LocalSource("directory", ""), RelativeSource(""), Revision(), None, "{}"
    )
    entry = EditablePlugin.from_files(source, Components(Plugin(id, tree, "{}")), {}, folder=folder)
    return entry, digests_of(entry, records_of(tree))


def sources_in(marketplace: Path) -> Json:
    """Return each plugin's source, by its name, in a marketplace that is a local folder."""
    entries = map(as_object, as_list(read_settings(marketplace / CATALOG_PATH).get("plugins", [])))
    return {str(each.get("name")): each.get("source") for each in entries}


def _has_manifest(folder: Path) -> bool:
    return is_file(folder / MANIFEST_PATH)


def _rank(plugin: HostPlugin) -> int:
    return _RANKS.get(plugin.origin, _MARKETPLACE_RANK)


def _unmet(plugin: HostPlugin, loaded: Mapping[str, HostPlugin], in_session: set[str]) -> bool:
    """Return whether a dependency is missing. For a folder's plugin, only its name counts."""
    needs = [need for need in plugin.needs if need.id.name not in in_session]
    if plugin.origin in _RANKS:
        return not {id.name for id, _ in needs} <= {each.id.name for each in loaded.values()}
    found = ((loaded.get(str(id)), range_) for id, range_ in needs)
    return not all(each and satisfies(each.version, range_) for each, range_ in found)
