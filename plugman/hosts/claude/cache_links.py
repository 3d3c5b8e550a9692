"""Links in Claude Code's cache to the working copies, for plugins that look for themselves there.

The host itself loads nothing through them.
"""

import re
from contextlib import suppress
from pathlib import Path

from plugman.model.ids import folder_name
from plugman.model.lock.entry import PluginEntry
from plugman.model.lock.selection import Selection, locked_in
from plugman.store.claude_files import ClaudeFiles
from plugman.store.environment import Environment
from plugman.system.atomic import remove
from plugman.system.inputs import Inputs
from plugman.system.links import is_link, link_folder, link_target


def version_folder(entry: PluginEntry) -> str:
    """As the host names it, since such plugins choose a folder by its version."""
    return re.sub(r"^\.|[^\w.-]", "-", entry.version or "unknown", flags=re.ASCII)[:128]


class CacheLinks:
    def __init__(self, files: ClaudeFiles, environment: Environment) -> None:
        self._environment = environment
        self._folder = files.cache / environment.name
        self._unsupported = self._folder / ".no-links"

    def add_inputs(self, inputs: Inputs) -> None:
        inputs.add_folder(self._folder, depth=2)

    def is_up_to_date(self, selection: Selection) -> bool:
        return self._found() == self._wanted(selection) or self._unsupported.exists()

    def update(self, selection: Selection) -> None:
        found, wanted = self._found(), self._wanted(selection)
        for link, target in wanted.items():
            if found.get(link) != target:
                link.parent.mkdir(parents=True, exist_ok=True)
                remove(link)
                if not link_folder(link, target):
                    self._unsupported.touch()
        for link in found.keys() - wanted.keys():
            link.unlink()
            with suppress(OSError):
                link.parent.rmdir()
        if not wanted:
            remove(self._folder)

    def _found(self) -> dict[Path, Path]:
        links = filter(is_link, self._folder.glob("*/*"))
        return {link: Path(link_target(link)) for link in links}

    def _wanted(self, selection: Selection) -> dict[Path, Path]:
        place_of = self._environment.place_of
        return {
            self._folder / folder_name(id.name) / version_folder(entry): place_of(entry)
            for id, entry in locked_in(selection).items()
            if selection[id].enabled
        }
