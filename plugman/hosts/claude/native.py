"""What the user has set up with Claude Code's own installer."""

import os
from collections.abc import Collection
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from plugman.hosts.switches import HostState
from plugman.model.ids import PluginId
from plugman.model.sources import MarketplaceSource, parse_marketplace_source
from plugman.project.manifest import BUILTIN, MANIFEST_NAME, declarable
from plugman.store.claude_files import SHARED_SETTINGS, ClaudeFiles, enabled_plugins, read_settings
from plugman.store.environment import Environment, is_environment_name, split_id
from plugman.store.project import Project
from plugman.system import git
from plugman.system.checkout import Checkout
from plugman.system.documents import Json, as_list, as_object
from plugman.system.errors import Invalid
from plugman.system.json_edit import edited_json, read_json


def declared_plugins(project: Project) -> list[PluginId]:
    """Return the plugins that a project's committed settings switch on."""
    found = []
    for key, value in enabled_plugins(project.root / SHARED_SETTINGS).items():
        with suppress(Invalid):
            id = PluginId.parse(key)
            if value and id.marketplace != BUILTIN and not is_environment_name(id.marketplace):
                found.append(id)
    return sorted(found)


def declared_marketplaces(project: Project) -> dict[str, MarketplaceSource]:
    settings, found = read_settings(project.root / SHARED_SETTINGS), {}
    for name, each in as_object(settings.get("extraKnownMarketplaces")).items():
        with suppress(Invalid):
            found[declarable(name)] = parse_marketplace_source(as_object(each).get("source"))
    return found


def without_plugins(project: Project, ids: Collection[PluginId]) -> bytes:
    """Return the committed settings' content once these plugins are taken out."""

    def change(settings: Json) -> None:
        for id in ids:
            settings["enabledPlugins"].pop(str(id), None)

    path = project.root / SHARED_SETTINGS
    return edited_json(path.read_bytes(), path, change)


class Installed(NamedTuple):
    id: str
    enabled: bool
    record: Json
    """Empty if settings name the plugin but it was never installed."""
    is_personal: bool
    """Whether the user has it for themselves in this project, and the team's settings do not."""
    folders: tuple[str, ...] = ()
    """The subfolders that switch it on, unless the project as a whole does."""


class NativeInstall:
    def __init__(self, project: Project, environment: Environment) -> None:
        self._project, self._home = project, environment.home
        self._files = ClaudeFiles.locate()
        self._state = HostState.load(environment)
        self._user = read_json(self._files.user_settings)
        self._settings = [read_json(each) for each in project.claude_settings]

    def plugins(self) -> list[Installed]:
        """Return the user's plugins for the global set, and otherwise the project's."""
        switches, masked, removed = Json(), self._state.masked, set(self._state.removed)
        for settings in self._settings:
            table = as_object(settings.get("enabledPlugins"))
            switches |= {id: on for id, on in table.items() if on or id not in masked}
        switches |= {id: was for id, was in masked.items() if was and id not in removed}
        # The committed settings speak for the team. A switch of the user's own stays theirs.
        if not self._project.is_global:
            switches |= dict.fromkeys(map(str, declared_plugins(self._project)), True)
        records = self._records
        ids = {id for id, listed in records.items() if any(map(self._is_of_scope, listed))}
        ids |= {id for id, on in switches.items() if on}
        found, shared = [], as_object(self._settings[0].get("enabledPlugins"))
        for id in sorted(ids):
            marketplace = split_id(id).marketplace
            if not is_environment_name(marketplace) and marketplace != "builtin":
                in_scope = list(filter(self._is_of_scope, records.get(id, [])))
                scopes = {each.get("scope") for each in in_scope}
                is_shared = self._project.is_global or shared.get(id) or "project" in scopes
                record = [*in_scope, *filter(_is_the_user_s, records.get(id, [])), {}][0]
                found.append(Installed(id, bool(switches.get(id)), record, not is_shared))
        return found

    def mark_imported(self, ids: Collection[PluginId]) -> None:
        """Record that plugman has taken these plugins over."""
        imported = sorted({*self._state.imported, *map(str, ids)})
        self._state._replace(imported=imported).saved().take()

    def keep_off(self, ids: Collection[PluginId]) -> dict[str, bool]:
        """Keep the masks of the imported ones among these plugins, which are about to be removed.

        Return, for each that masks a copy of Claude Code's own, whether that copy stays off.
        """
        imported = set(self._state.imported)
        copies = {id: id in imported for id in sorted(map(str, ids)) if self._state.masked.get(id)}
        if removed := imported & copies.keys():
            self._state._replace(removed=sorted({*self._state.removed, *removed})).saved().take()
        return copies

    def subfolders(self) -> dict[str, "NativeInstall"]:
        """Return the set-up of each subfolder that has settings of its own, by its path."""
        root, checkout = self._project.root, Checkout.around(self._project.root)
        paths = (each.get("projectPath") for listed in self._records.values() for each in listed)
        folders = {Path(each).resolve() for each in paths if isinstance(each, str)}
        if checkout and not self._project.is_global:
            listing = [*checkout.arguments, "ls-files", "-z", "--", f"*/{SHARED_SETTINGS}"]
            names = filter(None, os.fsdecode(git.output(listing, root)).split("\0"))
            folders |= {(root / name).parent.parent for name in names}
        found = {}
        for folder in sorted(each for each in folders if root in each.parents):
            above = (each for each in (folder, *folder.parents) if root in each.parents)
            # A nested project or repository, or a worktree, has plugins of its own.
            if not any((each / n).exists() for each in above for n in (MANIFEST_NAME, ".git")):
                inner = NativeInstall(Project(folder), Environment.of(self._home, folder))
                found[folder.relative_to(root).as_posix()] = inner
        return found

    def marketplaces(self) -> dict[str, Any]:
        """The sources that this scope's settings declare, as written."""
        return {
            name: as_object(each).get("source")
            for table in map(_declared_in, self._settings)
            for name, each in table.items()
            if not is_environment_name(name)
        }

    def shared_marketplaces(self) -> set[str]:
        """Return the marketplaces that more than the project's local settings declare."""
        return self.marketplaces().keys() & _declared_in(self._settings[0]).keys()

    def source_of(self, name: str) -> Any:
        """Return the source that a marketplace was fetched from, or else one that is declared."""
        declared = as_object(_declared_in(self._user).get(name))
        sources = (self._files.known(name).get("source"), self.marketplaces().get(name))
        return next(filter(None, sources), declared.get("source"))

    def clone_of(self, name: str) -> Path | None:
        location = self._files.known(name).get("installLocation")
        return Path(location) if isinstance(location, str) and location else None

    @cached_property
    def _records(self) -> dict[str, list[Json]]:
        """Each id's install records. Version 1 of the file has one each, with no scope."""
        plugins = as_object(read_json(self._files.install_records).get("plugins"))
        return {id: [*map(as_object, as_list(listed))] for id, listed in plugins.items()}

    def _is_of_scope(self, record: Json) -> bool:
        if self._project.is_global:
            return _is_the_user_s(record)
        path = record.get("projectPath")
        return isinstance(path, str) and Path(path).resolve() == self._project.root


def _declared_in(settings: Json) -> Json:
    """Return a file's marketplaces. The host reads the second key only if the first is absent."""
    table = settings.get("extraKnownMarketplaces")
    return as_object(settings.get("additionalMarketplaces") if table is None else table)


def _is_the_user_s(record: Json) -> bool:
    return record.get("scope") in (None, "user")
