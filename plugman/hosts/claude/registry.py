"""An environment's entries in Claude Code's two lists: marketplaces, and install records."""

import codecs
import time
from collections.abc import Collection
from functools import partial

from plugman.hosts.base import Target
from plugman.hosts.claude.repair import read_list
from plugman.hosts.enabled_plugins import declare
from plugman.hosts.ids import split_id
from plugman.model.documents import Json, as_list, as_object
from plugman.model.errors import Invalid
from plugman.model.lock.selection import Selection, editables_in
from plugman.store.claude_files import ClaudeFiles
from plugman.system.atomic import write_file
from plugman.system.json_edit import edit_json, has_bom, would_change


class Registry:
    def __init__(self, target: Target, files: ClaudeFiles) -> None:
        self._project = target.project
        self._environment = target.environment
        self._files = files

    def register(self, selection: Selection) -> None:
        read_list(self._files.install_records)  # Fail now, not after the swap.
        self._list_marketplace(True)
        if editables_in(selection):
            self._declare(True)

    def update(self, selection: Selection) -> None:
        read_list(self._files.install_records)
        edit_json(self._files.install_records, partial(self._set_records, selection))
        self._list_marketplace(bool(selection))
        if self._is_declared() != (wanted := bool(editables_in(selection))):
            self._declare(wanted)

    def is_registered(self, wanted: bool = True) -> bool:
        path = self._files.known_marketplaces
        read_list(path)
        return not (would_change(path, partial(self._set_marketplace, wanted)) or has_bom(path))

    def is_up_to_date(self, selection: Selection) -> bool:
        read_list(self._files.install_records)
        return (
            self.is_registered(bool(selection))
            and not would_change(self._files.install_records, partial(self._set_records, selection))
            and self._is_declared() == bool(editables_in(selection))
        )

    def _list_marketplace(self, wanted: bool) -> None:
        path = self._files.known_marketplaces
        read_list(path)
        # With a byte order mark here, Claude Code loads no plugin at all.
        if has_bom(path):
            write_file(path.resolve(), path.read_bytes().removeprefix(codecs.BOM_UTF8))
        edit_json(path, partial(self._set_marketplace, wanted))

    def _is_declared(self) -> bool:
        undeclare = partial(declare, self._environment, False)
        try:
            return would_change(self._files.user_settings, undeclare)
        except Invalid:
            return False

    def _declare(self, wanted: bool) -> None:
        """The host follows a link out of a marketplace only if the user's settings declare it."""
        edit_json(self._files.user_settings, partial(declare, self._environment, wanted))

    def _set_marketplace(self, wanted: bool, known: Json) -> None:
        name, folder = self._environment.name, str(self._environment.folder)
        if not wanted:
            known.pop(name, None)
            return
        old = as_object(known.get(name))
        known[name] = old | {
            "source": {"source": "directory", "path": folder},
            "installLocation": folder,
            "lastUpdated": old.get("lastUpdated") or _now(),
            "autoUpdate": False,
        }

    def _set_records(self, selection: Selection, document: Json) -> None:
        """Loading needs no record, but `claude plugin list` shows only plugins that have one."""
        if document.get("version", 2) != 2:
            return
        name = self._environment.name
        old = as_object(document.get("plugins"))
        records = {id: each for id, each in old.items() if split_id(id).marketplace != name}
        root = None if self._project.is_global else str(self._project.root)
        for locked, enabled, _ in selection.values():
            if not enabled:
                continue
            id = f"{locked.id.name}@{name}"
            facts = {
                "scope": "local" if root else "user",
                **({"projectPath": root} if root else {}),
                "installPath": str(self._environment.place_of(locked)),
                "version": locked.version or "unknown",
            }
            # The host adds records of its own for subfolders and worktrees.
            listed = as_list(old.get(id))
            if not any(facts.items() <= as_object(each).items() for each in listed):
                listed = [facts | {"installedAt": _now(), "lastUpdated": _now()}]
            records[id] = listed
        if records != old:
            document.update(version=2, plugins=records)


def unregister(files: ClaudeFiles, environments: Collection[str]) -> None:
    """Many at once, with one edit of each list."""

    def drop_records(document: Json) -> None:
        records = as_object(document.get("plugins")) if document.get("version", 2) == 2 else {}
        for id in [id for id in records if split_id(id).marketplace in environments]:
            del records[id]

    def drop_marketplaces(known: Json) -> None:
        for name in environments:
            known.pop(name, None)

    read_list(files.install_records)
    read_list(files.known_marketplaces)
    edit_json(files.install_records, drop_records)
    edit_json(files.known_marketplaces, drop_marketplaces)


def _now() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime())
