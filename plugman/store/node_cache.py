"""Plugins' installed Node packages, shared by all projects.

node/<plugin's digest>-<platform>/          what the install added to the plugin
node/<plugin's digest>-<platform>.listing   the hash of each file; every use checks every byte
"""

import json
import os
import sys
from pathlib import Path

from plugman.model.lock.entry import LockedPlugin
from plugman.model.reporter import Reporter
from plugman.model.tree.digest import Record, Records, records_of, short
from plugman.model.tree.files import Tree
from plugman.store.cache import VerifiedTree
from plugman.store.file_locks import file_lock
from plugman.store.home import Home
from plugman.system.atomic import STAGING, publish, staging
from plugman.system.folders import read_as_written, write_installed, written_tree
from plugman.system.windows_paths import require_storable


class NodeCache:
    def __init__(self, home: Home, reporter: Reporter) -> None:
        self._home = home
        self._reporter = reporter
        self._area = home.modules
        self.staging_area = self._area / STAGING

    def folder(self, locked: LockedPlugin) -> Path:
        return self._area / f"{short(locked.digest)}-{platform_name()}"

    def get(self, locked: LockedPlugin) -> VerifiedTree | None:
        """None if the entry is absent or damaged."""
        try:
            records = records_from_json(json.loads(self._listing_file(locked).read_bytes()))
            tree = read_as_written(self.folder(locked), records, self.staging_area)
            return VerifiedTree(tree, records) if records_of(tree) == records else None
        except (OSError, ValueError, TypeError, AttributeError):
            return None

    def put(self, locked: LockedPlugin, tree: Tree) -> VerifiedTree:
        require_storable(self.folder(locked), tree)
        with staging(self.staging_area) as staged:
            records = write_installed(tree, staged)
            with file_lock(self._home, "cache", "the cache", self._reporter):
                # Another process may have got there first, and be reading its copy.
                if found := self.get(locked):
                    return found
                self._listing_file(locked).write_text(json.dumps(records))
                publish(staged, self.folder(locked))
        return VerifiedTree(written_tree(self.folder(locked), records), records)

    def _listing_file(self, locked: LockedPlugin) -> Path:
        return self._area / f"{self.folder(locked).name}.listing"


def platform_name() -> str:
    """What decides which optional packages are installed."""
    import platform

    is_musl = sys.platform == "linux" and "CS_GNU_LIBC_VERSION" not in os.confstr_names
    return f"{sys.platform}-{platform.machine().lower()}{'-musl' if is_musl else ''}"


def records_from_json(listed: dict[str, list[str]]) -> Records:
    return {path: Record._make(record) for path, record in listed.items()}
