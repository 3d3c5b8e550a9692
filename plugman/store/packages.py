"""The installed packages that servers launch, shared by all projects.

packages/<key>/          one tree (model/packages/layout.py); it works wherever it is moved
packages/<key>.listing   the hash of each file
packages/<key>.target    the platform and interpreter that it is for; dated when last checked

A server may keep files in its own package, so nothing that was added there is deleted.
"""

import json
import os
import stat
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from plugman.model.packages.locked import LockedPackage
from plugman.model.tree.digest import Difference, Records, differences
from plugman.store.home import Home
from plugman.store.node_cache import platform_name, records_from_json
from plugman.system.atomic import STAGING, flush, overlay, write_file
from plugman.system.folders import changed_at, read_as_written, records_on_disk, survey
from plugman.system.windows_paths import require_storable

FOLDER = "packages"
"""In `PLUGMAN_HOME` and in a seed. Shims look there."""
_MOST_LOOKED_AT = 1000


class TreeInspection(NamedTuple):
    differences: list[Difference]
    extras: list[str]


def parts_of(folder: Path) -> list[Path]:
    """An installed tree and its notes, in the order in which to delete them."""
    parts = folder.with_suffix(".target"), folder, folder.with_suffix(".listing")
    return [each for each in parts if os.path.lexists(each)]


def added_to(folder: Path) -> list[str]:
    """What servers have written in an installed tree, if its listing is there to tell."""
    records = _read_listing(folder.with_suffix(".listing"))
    return [] if records is None else sorted(survey(folder).keys() - records.keys())


def _read_listing(file: Path) -> Records | None:
    try:
        return records_from_json(json.loads(file.read_bytes()))
    except (OSError, ValueError, TypeError, AttributeError):
        return None


def _has_changed(folder: Path, since_ns: int) -> bool:
    """It goes level by level and stops early, so a large tree costs no more than a small one."""
    pending = deque([str(folder)])
    for _ in range(_MOST_LOOKED_AT):
        if not pending:
            break
        found = os.lstat(path := pending.popleft())
        if changed_at(found) > since_ns:
            return True
        if stat.S_ISDIR(found.st_mode) and len(pending) < _MOST_LOOKED_AT:
            pending.extend(os.path.join(path, name) for name in os.listdir(path))
    return False


class InstalledPackage:
    def __init__(self, home: Home, locked: LockedPackage) -> None:
        self.locked = locked
        self.folder = home.packages / locked.key
        self.staging_area = home.packages / STAGING
        self._listing_file = self.folder.with_suffix(".listing")
        self._target_file = self.folder.with_suffix(".target")

    def landmarks(self) -> list[str] | None:
        """The few files that show it to be installed for this machine. None if it is not."""
        try:
            platform, *interpreter = json.loads(self._target_file.read_bytes())
        except (OSError, ValueError, TypeError):
            return None
        files = self._target_file, self._listing_file, self.folder / "start", *interpreter
        paths = list(map(str, files))
        return paths if platform == platform_name() and all(map(os.path.exists, paths)) else None

    def seems_intact(self) -> bool:
        """Every byte is hashed only if the top of the tree has changed since it last was."""
        if not self.landmarks():
            return False
        began = time.time_ns()
        with suppress(OSError):
            if not _has_changed(self.folder, self._target_file.stat().st_mtime_ns):
                return True
        if (found := self.inspect()) is None or found.differences:
            return False
        self._date_check(began)
        return True

    def mark_as_suspect(self) -> None:
        """The next `sync` of any project that has it then hashes it, and repairs it."""
        self._date_check(0)

    def _date_check(self, moment: int) -> None:
        with suppress(OSError):
            os.utime(self._target_file, ns=(moment, moment))

    def records(self) -> Records | None:
        return _read_listing(self._listing_file)

    def inspect(self) -> TreeInspection | None:
        """Hash every byte. None if it is not installed."""
        records = self.records() if self.landmarks() else None
        return None if records is None else self._compared_with(records)

    def publish(
        self,
        staged: Path,
        records: Records,
        interpreter: str | None,
        set_aside: Callable[[list[str]], None],
        *,
        keep_state: bool,
    ) -> None:
        """The caller holds its file lock. `set_aside` must move out the paths that it is given."""
        require_storable(self.folder, records)
        flush([staged])
        before = self.records()
        damage, extras = self._compared_with(before or records)
        changed = [path for code, path in damage if code == "modified"]
        self._target_file.unlink(missing_ok=True)
        set_aside(sorted(changed if keep_state else changed + extras))
        for path in (before or {}).keys() - records.keys():
            (self.folder / path).unlink(missing_ok=True)
        overlay(staged, self.folder, keep_extras=True)
        write_file(self._listing_file, json.dumps(records).encode())
        target = [platform_name(), *filter(None, [interpreter])]
        write_file(self._target_file, json.dumps(target).encode())

    def _compared_with(self, records: Records) -> TreeInspection:
        tree = read_as_written(self.folder, records, self.staging_area)
        actual = records_on_disk({path: file for path, file in tree.items() if path in records})
        return TreeInspection(differences(records, actual), sorted(tree.keys() - records.keys()))
