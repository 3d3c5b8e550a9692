"""The aliases of the seeds that Claude Code reads in this home, and suspending them for a ban.

An alias is suspended by an empty manifest in the home's cache, which outranks the seed. So the
checkout may be read-only, and other images that share it are not disturbed.
"""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from plugman.hosts.base import SEED_ALIAS_PREFIX, Target, aliases_on, seed_alias
from plugman.hosts.claude.alias_guard import BAN_MARKER
from plugman.hosts.claude.placeholders import Placeholders
from plugman.hosts.claude.scope import Scope
from plugman.model.errors import Invalid
from plugman.model.lock.entry import Lockfile, PluginEntry
from plugman.model.lock.file import parse_lock
from plugman.model.plugin.plugin import MANIFEST_PATH
from plugman.store.claude_files import ClaudeFiles, claude_seeds, enabled_plugins
from plugman.store.seeds import LOCK
from plugman.system.atomic import read_if_present, write_file
from plugman.system.inputs import being_recorded

_FOLDERS = f"{SEED_ALIAS_PREFIX}*/*/*"


class SeedAliases:
    def __init__(self, target: Target) -> None:
        self._target = target
        self._files = ClaudeFiles.locate()

    def enabled(self) -> set[str]:
        """Those that a start in the project loads, if a seed has them."""
        files = Scope(self._target, self._files).merged_files()
        merged = {id: on for path in files for id, on in enabled_plugins(path).items()}
        return aliases_on(merged) - self.hidden()

    def hidden(self) -> set[str]:
        """Those that are suspended, or have a placeholder."""
        folders = filter(_is_suspended, self._files.cache.glob(_FOLDERS))
        suspended = {f"{each.parts[-2]}@{each.parts[-3]}" for each in folders}
        return suspended | Placeholders(self._target, self._files).aliases()

    def locks(self) -> list[Lockfile]:
        """What each seed holds, which may differ from the checkout's lock."""
        # One that is the home's plugin folder too must not be written.
        seeds = [each for each in claude_seeds() if each.resolve() != self._files.plugins.resolve()]
        paths, found = [each / LOCK for each in seeds], []
        _watch(paths)
        for path in paths:
            with suppress(OSError, Invalid):
                found.append(parse_lock(path.read_bytes()))
        return found

    def folder_of(self, locked: PluginEntry) -> Path:
        name, marketplace = seed_alias(locked.id)
        return self._files.cache / marketplace / name / locked.copy_name

    def marked(self) -> dict[Path, bool]:
        """The folders that `suspend` has made, and whether each is whole."""
        folders = [each.parent for each in self._files.cache.glob(f"{_FOLDERS}/{BAN_MARKER}")]
        _watch(each / MANIFEST_PATH for each in folders)
        return {each: _is_suspended(each) for each in folders}


def suspend(folder: Path) -> None:
    write_file(folder / BAN_MARKER, b"")
    write_file(folder / MANIFEST_PATH, b"")


def _is_suspended(folder: Path) -> bool:
    return read_if_present(folder / MANIFEST_PATH) == b""


def _watch(paths: Iterable[Path]) -> None:
    if inputs := being_recorded():
        inputs.add(*paths)
