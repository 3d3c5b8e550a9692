"""Which settings file switches a project's plugins, and which others are merged with it.

Claude Code merges the local settings of the folder it starts in with those of the repository's
main checkout, and the main checkout's win. A linked worktree or nested project therefore
switches its own plugins on only while the main checkout has no duplicate ones.
"""

from functools import cached_property
from pathlib import Path

from plugman.hosts.base import Target, is_project_id, safe_path, split_id
from plugman.hosts.enabled_plugins import host_names, switched_on, switches_for
from plugman.hosts.state import HostState
from plugman.model.lock.selection import Selection
from plugman.store.checkout import Checkout
from plugman.store.claude_files import LOCAL_SETTINGS, SHARED_SETTINGS, ClaudeFiles
from plugman.store.environment import GLOBAL_NAME, Environment


class Scope:
    def __init__(self, target: Target, files: ClaudeFiles) -> None:
        self._project = target.project
        self._environment = target.environment
        self._files = files
        self.checkout = None if self._project.is_global else Checkout.around(self._project.root)
        main_root = self.checkout.main_root if self.checkout else None
        self.main_root = None if main_root == self._project.root else main_root
        """The main checkout, if this project is a linked worktree of it or nested in it."""

    @cached_property
    def settings(self) -> Path:
        if self._project.is_global:
            return self._files.user_settings
        return safe_path(self._project.root, LOCAL_SETTINGS)

    def switches(self, selection: Selection) -> dict[str, bool]:
        # These may be switched on later, in a file that this project does not watch.
        elsewhere = [
            f"{id.name}@{marketplace}"
            for id in (() if self._project.is_global else selection)
            for marketplace in (id.marketplace, GLOBAL_NAME, *self._subprojects)
        ]
        state = HostState.load(self._environment)
        return switches_for(selection, self._environment, state, self._merged_files(), elsewhere)

    def is_outranked(self, selection: Selection) -> bool:
        if self.main_root is None:
            return False
        names = host_names(selection)
        return any(
            is_project_id(id) or split_id(id).name in names
            for id in switched_on(self.main_root / LOCAL_SETTINGS)
        )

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
