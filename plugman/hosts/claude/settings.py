"""Which settings file switches a project's plugins, and which others are merged with it.

Claude Code merges the local settings of the folder it starts in with those of the repository's
main checkout, and the main checkout's win. A linked worktree or nested project therefore
switches its own plugins on only while the main checkout has no duplicate ones.

A folder's own local settings switch its groups on. Only a start in that very folder reads them.

One file may also be seen from several homes, such as a machine and its dev container. The host
ignores ids whose marketplace it does not know, so each home leaves the others' alone.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path

from plugman.context import ProjectState
from plugman.hosts.base import safe_path
from plugman.hosts.claude.loading import Loading, sources_in
from plugman.hosts.switches import HostState, SwitchTable, host_names, switched_on, switches_for
from plugman.model.digest import fingerprint
from plugman.model.ids import Ban, PluginId
from plugman.project.manifest import MANIFEST_NAME, Group
from plugman.project.selection import Selection, with_groups, withheld_in
from plugman.steps import Content, Step
from plugman.store.claude_files import (
    LOCAL_SETTINGS,
    SHARED_SETTINGS,
    ClaudeFiles,
    enabled_plugins,
    read_settings,
    settings_root,
)
from plugman.store.environment import GLOBAL_NAME, SEED_ALIAS, Environment, is_project_id, split_id
from plugman.system.documents import as_object
from plugman.system.errors import Invalid, PlugmanError
from plugman.system.files import is_link
from plugman.system.snapshot import children, exists, is_dir, real_path, watch


class SettingsFiles:
    """The settings files that apply to one project, at one moment."""

    def __init__(self, state: ProjectState) -> None:
        self._state, self._project, self._environment = state, state.project, state.environment
        self._files = ClaudeFiles.locate()
        main_root = None if self._project.is_global else settings_root(self._project.root)
        self.main_root = None if main_root == self._project.root else main_root
        """The main checkout, if this project is a linked worktree of it or nested in it."""

    @cached_property
    def own(self) -> Path:
        """The file that plugman edits."""
        if self._project.is_global:
            return self._files.user_settings
        return safe_path(self._project.root, LOCAL_SETTINGS)

    @cached_property
    def table(self) -> SwitchTable:
        """The switches in that file. A project that has moved takes over its earlier masks."""
        record = HostState.load(self._environment)
        table = SwitchTable(self.own, self._environment, record, self._is_left_over)
        for name in sorted({split_id(id).marketplace for id in table.left_over()}):
            earlier = HostState.load(Environment(self._environment.home, name))
            record = record._replace(masked={**earlier.masked, **record.masked})
        return table._replace(state=record)

    def merged(self) -> list[Path]:
        """Return the files that a start in the project merges. Later ones win."""
        if self._project.is_global:
            return [self.own]
        roots = [self._project.root, *([self.main_root] if self.main_root else [])]
        files = [root / name for root in roots for name in (SHARED_SETTINGS, LOCAL_SETTINGS)]
        return [self._files.user_settings, *files]

    def is_read_from(self, folder: Path) -> bool:
        """Return whether a start in this folder reads the project's settings."""
        return self._project.is_global or self._project.root in (folder, settings_root(folder))

    def switches(self, selection: Selection) -> dict[str, bool]:
        """Return the switches under which exactly this set loads, and no other copy of it."""
        environment, outside = self._environment, {id.name for id in self._state.masked}
        # Where a group is off, another copy of its plugins may load.
        fixed = {id: each for id, each in selection.items() if each.enabled or not each.groups}
        copies = [id for path in self.merged() for id in switched_on(path) if not is_project_id(id)]
        # Seeds once had a second id for each plugin, which `migrate` removes.
        copies = [id for id in copies if SEED_ALIAS not in id]
        # A copy that is off because plugman masked it is still a copy.
        copies += [id for id, was in self.table.state.masked.items() if was]
        copies += [f"{name}@{GLOBAL_NAME}" for name in outside]
        copies += [each.key for each in self.unmasked.in_folders if each.origin != "session"]
        if not self._project.is_global:
            # These may be switched on later, in a file that this project does not watch. A plugin's
            # own id is masked only once it is on, because a seed loads the plugin under that id.
            copies += [f"{id.name}@{GLOBAL_NAME}" for id in selection]
            user = HostState.load(Environment(environment.home, GLOBAL_NAME))
            copies += [id for id, was in user.masked.items() if was]
            copies += [f"{id.name}@{at}" for id in fixed for at in self._guests]
        names = host_names(fixed) | outside
        wanted = switches_for(selection, environment, names, copies)
        # Another id may give its skills one of these names too.
        renamed = (each for each in self.unmasked.outside if each.name != each.id.name)
        wanted |= {each.key: False for each in renamed if each.name in names}
        wanted |= dict.fromkeys(self.forbidden, False)
        wanted |= dict.fromkeys(sorted(self._for_other_homes(selection)), True)
        return wanted | {environment.host_id(id.name): False for id in self.switched_off(selection)}

    def folder_steps(self, selection: Selection) -> Iterator[Step]:
        """Describe the settings of each folder that has groups, or has had them."""
        records = self._environment.folder / "folders"
        earlier = {str(read_settings(each).get("folder")) for each in children(records)}
        try:
            wanted = self.group_folders(selection)
        except Invalid:
            # The swap must unload a banned plugin even while the manifest does not parse.
            return
        for folder in sorted(earlier | wanted.keys()):
            record = HostState.at(records / f"{fingerprint(folder)}.json")
            path = safe_path(self._project.root, f"{folder}/{LOCAL_SETTINGS}")
            record = record._replace(unknown={"folder": folder})
            table = SwitchTable(path, self._environment, record, self._is_left_over)
            if folder in wanted:
                switches = self._switches_in(table, selection, wanted[folder])
                yield from table.needs(selection, switches)
            else:
                yield from table.needs(selection, {}) if exists(path) else ()
                yield Content(record.path, None)

    def group_folders(self, selection: Selection) -> dict[str, list[str]]:
        """Return the folders in which a group's `paths` add plugins, each with its groups."""
        names = {name for each in selection.values() if not each.enabled for name in each.groups}
        if not names or self._project.is_global:
            return {}
        manifest = self._state.manifest
        groups = (each for name, each in manifest.groups.items() if name in names)
        paths = (path for each in groups if each.enabled is None for path in each.paths)
        folders = (each for path in paths for each in _matching(self._project.root, path))
        return {each: manifest.groups_in(each) for each in folders}

    def _switches_in(
        self, table: SwitchTable, selection: Selection, groups: list[str]
    ) -> dict[str, bool]:
        """Return the switches that add these groups to what a start in the table's folder loads."""
        folder, other = table.path.parent.parent, self.outranked_by(selection)
        base = Environment.of(self._environment.home, other).active() if other else selection
        loaded = {id.name for id, each in base.items() if each.enabled}
        added = {id: s for id, s in with_groups(selection, groups).items() if id.name not in loaded}
        copies = [*switched_on(folder / SHARED_SETTINGS), *switched_on(table.path)]
        copies += [id for id, was in table.state.masked.items() if was]
        copies = [id for id in copies if not is_project_id(id)]
        if not other:
            names = host_names({id: each for id, each in added.items() if each.enabled})
            inherited = self.switches(with_groups(selection, groups)).items()
            copies += [id for id, on in inherited if not on and split_id(id).name in names]
        wanted = switches_for(added, self._environment, host_names(selection), copies)
        if not (other or self.is_read_from(folder)):
            wanted = self.switches(selection) | wanted
        # What the user has switched off there in Claude Code stays off.
        off = (id for id in added if id not in self._state.switched_on)
        keys = (self._environment.host_id(id.name) for id in off)
        return wanted | {key: False for key in keys if table.read().get(key) is False}

    @cached_property
    def unmasked(self) -> Loading:
        """What would load here without the masks in the project's own file."""
        return Loading(self._state, unmasked=self.table.state.masked)

    @cached_property
    def forbidden(self) -> dict[str, Ban]:
        """By key, the copies that others installed and that policy forbids, with the rule."""
        copies = self.unmasked.outside
        try:
            return {each.key: ban for each in copies if (ban := self.unmasked.refusal(each))}
        except PlugmanError as error:
            # A policy that cannot be read lifts no mask.
            masks = (each.key for each in copies if each.key in self.table.state.masked)
            return dict.fromkeys(masks, Ban(origin=error.message))

    def switched_off(self, selection: Selection) -> list[PluginId]:
        """Return the enabled plugins that the user has turned off in Claude Code, if policy allows.

        They stay listed in the environment, so that Claude Code can turn them on again.
        """
        asked = self._state.switched_on
        ids = (id for id, each in selection.items() if each.enabled and id not in asked)
        off = filter(self._is_switched_off, ids)
        return [id for id in off if not self._state.policy.rules.disabling_refusal(id)]

    def outranked_by(self, selection: Selection) -> Path | None:
        """Return the checkout whose plugins a plain start here loads instead of this project's."""
        if self._project.is_global:
            return None
        # An id that its environment does not list, as under a ban, loads nothing.
        offered, own = cache(self._offered_by), self._environment.name
        if self.main_root:
            names = host_names(selection)
            for id in switched_on(self.main_root / LOCAL_SETTINGS):
                name, at = split_id(id)
                if at != own and name in (offered(at) if is_project_id(id) else names):
                    return self.main_root
        ids = map(split_id, filter(is_project_id, switched_on(self.own)))
        loaded = dict.fromkeys(at for name, at in ids if at != own and name in offered(at))
        return next(filter(None, map(self._sharer, loaded)), None)

    @property
    def guest_file(self) -> Path | None:
        """The file that tells the main checkout to mask this project's copies of its plugins."""
        if self.main_root is None:
            return None
        main = Environment.of(self._environment.home, self.main_root)
        return main.folder / "guests" / self._environment.name

    @cached_property
    def _guests(self) -> list[str]:
        """The environments of this checkout's worktrees and nested projects."""
        return [each.name for each in children(self._environment.folder / "guests")]

    def _for_other_homes(self, selection: Selection) -> list[str]:
        """Return the ids that stay on for a home at this path with another platform, or no ban.

        The environment here does not list these plugins, so the host ignores their ids.
        """
        if self._project.is_global:
            return []
        table, host_id = enabled_plugins(self.own), self._environment.host_id
        ids = [
            host_id(id.name)
            for id, each in withheld_in(selection).items()
            if (host_id(id.name) in table if each.was_enabled is None else each.was_enabled)
            and not self._is_switched_off(id)
        ]
        elsewhere = (host_id(id.name) for id in self._state.other_platforms - selection.keys())
        return [*ids, *filter(table.get, elsewhere)]

    def _is_switched_off(self, id: PluginId) -> bool:
        """Return whether the user has turned a plugin off in Claude Code.

        Its id in the environment decides. Until it has one, its earlier or published id does.
        """
        table, masks, key = self.table.read(), self.table.state.masked, str(id)
        for own in (self._environment.host_id(id.name), *self._earlier_ids[id.name]):
            if own in table:
                return table[own] is False
        if key in table and masks.get(key, False) is not None:
            return table[key] is False and key not in masks
        user = enabled_plugins(self._files.user_settings)
        if self._project.is_global or user.get(key) is not False:
            return False
        return not (
            key in enabled_plugins(self._project.root / SHARED_SETTINGS)
            or key in HostState.load(Environment(self._environment.home, GLOBAL_NAME)).masked
            or f"{id.name}@{GLOBAL_NAME}" in user
        )

    @cached_property
    def _earlier_ids(self) -> dict[str, list[str]]:
        """By name, the ids that plugins had before the project moved, or have in another home."""
        found = defaultdict(list)
        for key in filter(is_project_id, self.table.read()):
            if key not in self.table.state.masked and split_id(key).marketplace not in self._guests:
                found[split_id(key).name].append(key)
        return found

    def _is_left_over(self, name: str) -> bool:
        """Return whether an environment's ids came with a move or a copy of the project."""
        if self._location_of(name):
            return self._sharer(name) is None
        environment = Environment(self._environment.home, name)
        return environment.project is not None and not environment.active()

    def _offered_by(self, marketplace: str) -> set[str]:
        """Return the names of the plugins that Claude Code finds in an environment."""
        folder = self._location_of(marketplace)
        return set(sources_in(folder)) if folder else set()

    def _location_of(self, marketplace: str) -> Path | None:
        """Return where Claude Code loads an environment from. It knows none of another home."""
        record = as_object(read_settings(self._files.known_marketplaces).get(marketplace))
        folder = str(record.get("installLocation", ""))
        return Path(folder) if folder and is_dir(folder) else None

    def _sharer(self, name: str) -> Path | None:
        """Return the environment's project, if it is another that reaches this settings file."""
        root = Environment(self._environment.home, name).project
        if root and real_path(root) != self._project.root and self._location_of(name):
            watch(root / LOCAL_SETTINGS)
            with suppress(OSError):
                return root if self.own.samefile(root / LOCAL_SETTINGS) else None
        return None


def _matching(root: Path, pattern: str) -> list[str]:
    """Return the folders that one of a group's `paths` names, except nested projects."""
    found = [root]
    for part in pattern.split("/"):
        if "*" in part:
            inner = (each for folder in found for each in children(folder) if not is_link(each))
            found = [e for e in inner if e.name[0] != "." and Group((part,)).covers(e.name)]
        else:
            found = [folder / part for folder in found]
        found = list(filter(is_dir, found))
    for folder in (each for each in found if real_path(each) != each):
        raise PlugmanError(
            f"the group's path `{pattern}` leads through a link, to `{folder.resolve()}`",
            f"in `{MANIFEST_NAME}`, name a real folder inside the project",
        )
    return [each.relative_to(root).as_posix() for each in found if not exists(each / MANIFEST_NAME)]
