"""The aliases that a checkout has on, for the seeds that Claude Code reads in this home."""

from contextlib import suppress

from plugman.hosts.base import Target, aliases_on, safe_path
from plugman.hosts.claude.placeholders import Placeholders
from plugman.hosts.claude.scope import Scope, seed_folders
from plugman.hosts.state import HostState
from plugman.model.documents import Json, as_object
from plugman.model.errors import Invalid
from plugman.model.lock.entry import Lockfile
from plugman.model.lock.file import parse_lock
from plugman.store.claude_files import LOCAL_SETTINGS, ClaudeFiles, enabled_plugins
from plugman.store.environment import Environment
from plugman.store.file_locks import host_files_lock
from plugman.store.seeds import LOCK
from plugman.system.inputs import being_recorded
from plugman.system.json_edit import edit_json


class SeedAliases:
    def __init__(self, target: Target) -> None:
        self._target = target
        self._files = ClaudeFiles.locate()
        self._scope = Scope(target, self._files)

    def enabled(self) -> set[str]:
        files = self._scope.merged_files()
        merged = {id: on for path in files for id, on in enabled_plugins(path).items()}
        return aliases_on(merged) - Placeholders(self._target, self._files).aliases()

    def locks(self) -> list[Lockfile]:
        """What each seed holds, which may differ from the checkout's lock."""
        paths, found = [each / LOCK for each in seed_folders()], []
        if inputs := being_recorded():
            inputs.add(*paths)
        for path in paths:
            with suppress(OSError, Invalid):
                found.append(parse_lock(path.read_bytes()))
        return found

    def switch_off(self, aliases: list[str]) -> None:
        """In the file that outranks the others. This home's `sync` undoes it after the ban."""

        def change(settings: Json) -> None:
            table = as_object(settings.get("enabledPlugins"))
            settings["enabledPlugins"] = table | dict.fromkeys(aliases, False)

        root = self._scope.main_root or self._target.project.root
        with host_files_lock(self._target.environment.home, self._target.reporter):
            state = HostState.load(Environment.of(self._target.environment.home, root))
            state.banned = sorted({*state.banned, *aliases})
            state.save()
            edit_json(safe_path(root, LOCAL_SETTINGS), change)
