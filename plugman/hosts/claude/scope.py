"""Which settings file switches a project's plugins, and which others are merged with it.

Claude Code merges the local settings of the folder it starts in with those of the repository's
main checkout, and the main checkout's win. A linked worktree or nested project therefore
switches its own plugins on only while the main checkout has no duplicate ones.

One file may also be seen from several homes, such as a machine and its dev container. The host
ignores ids whose marketplace it does not know, so each home leaves the others' alone.
"""

import os
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from plugman.hosts.base import Target, is_project_id, safe_path, split_id
from plugman.hosts.enabled_plugins import host_names, switched_on, switches_for
from plugman.hosts.state import HostState
from plugman.model.documents import as_object
from plugman.model.lock.selection import Selection
from plugman.store.checkout import Checkout
from plugman.store.claude_files import (
    LOCAL_SETTINGS,
    SHARED_SETTINGS,
    ClaudeFiles,
    read_settings,
    settings_root,
)
from plugman.store.environment import GLOBAL_NAME, Environment


class Scope:
    def __init__(self, target: Target, files: ClaudeFiles) -> None:
        self._project = target.project
        self._environment = target.environment
        self._files = files
        self.checkout = None if self._project.is_global else Checkout.around(self._project.root)
        main_root = None if self._project.is_global else settings_root(self._project.root)
        self.main_root = None if main_root == self._project.root else main_root
        """The main checkout, if this project is a linked worktree of it or nested in it."""

    @cached_property
    def settings(self) -> Path:
        if self._project.is_global:
            return self._files.user_settings
        return safe_path(self._project.root, LOCAL_SETTINGS)

    def switches(self, selection: Selection) -> dict[str, bool]:
        # These may be switched on later, in a file that this project does not watch. A plugin's
        # own id is masked only once it is on, because a seed loads the plugin under that id.
        elsewhere = [
            f"{id.name}@{marketplace}"
            for id in (() if self._project.is_global else selection)
            for marketplace in (GLOBAL_NAME, *self._subprojects)
        ]
        state = HostState.load(self._environment)
        return switches_for(selection, self._environment, state, self._merged_files(), elsewhere)

    def outranked_by(self, selection: Selection) -> Path | None:
        """The checkout whose plugins a plain start here loads instead of this project's."""
        if self._project.is_global:
            return None
        if self.main_root:
            names = host_names(selection)
            for id in switched_on(self.main_root / LOCAL_SETTINGS):
                name, marketplace = split_id(id)
                if marketplace != self._environment.name and (
                    self._is_listed(marketplace) if is_project_id(id) else name in names
                ):
                    return self.main_root
        others = (
            split_id(id).marketplace for id in switched_on(self.settings) if is_project_id(id)
        )
        return next(filter(None, map(self._sharer, others)), None)

    def is_read_from(self, folder: Path) -> bool:
        """Whether a start in this folder reads the project's settings."""
        return self._project.is_global or self._project.root in (folder, settings_root(folder))

    def is_left_over(self, name: str) -> bool:
        """Whether an environment's ids came with a move or a copy of the project."""
        if self._is_listed(name):
            return self._sharer(name) is None
        environment = Environment(self._environment.home, name)
        return environment.project is not None and not environment.active()

    def _is_listed(self, name: str) -> bool:
        """Whether Claude Code can load this environment, which another home's it cannot."""
        record = as_object(read_settings(self._files.known_marketplaces).get(name))
        return os.path.isdir(str(record.get("installLocation", "")))

    def _sharer(self, name: str) -> Path | None:
        """The environment's project, if it is another that reaches the same settings file."""
        root = Environment(self._environment.home, name).project
        if root and root.resolve() != self._project.root and self._is_listed(name):
            with suppress(OSError):
                return root if self.settings.samefile(root / LOCAL_SETTINGS) else None
        return None

    def register_with_main(self) -> None:
        """So that the main checkout, if it gains plugins, masks this project's copies of them."""
        if self.main_root:
            folder = Environment.of(self._environment.home, self.main_root).folder / "guests"
            folder.mkdir(parents=True, exist_ok=True)
            (folder / self._environment.name).touch()

    @cached_property
    def _subprojects(self) -> list[str]:
        return [each.name for each in self._environment.folder.glob("guests/*")]

    def _merged_files(self) -> list[Path]:
        if self._project.is_global:
            return [self.settings]
        roots = [self._project.root, *([self.main_root] if self.main_root else [])]
        files = [root / name for root in roots for name in (SHARED_SETTINGS, LOCAL_SETTINGS)]
        return [self._files.user_settings, *files]
