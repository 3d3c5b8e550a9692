"""`PLUGMAN_HOME`. Nothing in it depends on where it is, so it can be moved or mounted elsewhere.

cache/<marketplace>/<plugin>/<version>-<digest>/   checked plugins, never changed (cache.py)
envs/<name>/                                       one per project (environment.py)
node/                                              installed Node packages (node_cache.py)
packages/<key>/                                    what servers launch (packages.py)
git/<repository>/                                  bare repositories (sources/git)
downloads/                                         what came over HTTP (sources/http)
catalogs/                                          each catalog's last good copy (catalogs.py)
settled/                                           where `sync` had nothing to do (fast_path.py)
mirrors/                                           whose signature each needs (mirror_state.py)
revoked/                                           what mirrors have revoked (revocations.py)
results/, oauth/                                   the runtime's
config.toml                                        the user's settings (config.py)
global/                                            the user's own manifest and lock
locks/                                             file locks (file_locks.py)
format.json                                        the layout's version, if later than 1
"""

import os
import sys
from pathlib import Path
from typing import NamedTuple

from plugman.system.atomic import STAGED_FILES, STAGING

FORMAT = 1
"""Of the cache and the environments. plugman writes nothing in a home with a later one."""


def default_folder() -> Path:
    """On macOS as on Linux: many hooks leave their plugin's path unquoted, and break on a space."""
    if sys.platform == "win32":
        from platformdirs.windows import Windows as Folders
    else:
        from platformdirs.unix import Unix as Folders
    return Folders("plugman", appauthor=False).user_data_path


def former_folder() -> Path:
    """Where plugman 0.1.0 kept its home on macOS. ops/move_home.py moves it."""
    return Path.home() / "Library/Application Support/plugman"


class Home(NamedTuple):
    path: Path

    @classmethod
    def locate(cls) -> "Home":
        if chosen := os.environ.get("PLUGMAN_HOME"):
            return cls(Path(chosen).expanduser().resolve())
        folder, former = default_folder(), former_folder()
        is_unmoved = os.path.isdir(former) and not any(folder.glob("*"))
        return cls((former if is_unmoved else folder).resolve())

    @property
    def cache(self) -> Path:
        return self.path / "cache"

    @property
    def environments(self) -> Path:
        return self.path / "envs"

    @property
    def repositories(self) -> Path:
        return self.path / "git"

    @property
    def modules(self) -> Path:
        return self.path / "node"

    @property
    def packages(self) -> Path:
        return self.path / "packages"

    @property
    def downloads(self) -> Path:
        return self.path / "downloads"

    @property
    def catalogs(self) -> Path:
        return self.path / "catalogs"

    @property
    def global_project(self) -> Path:
        return self.path / "global"

    @property
    def sync_records(self) -> Path:
        return self.path / "settled"

    @property
    def format_file(self) -> Path:
        return self.path / "format.json"

    @property
    def locks(self) -> Path:
        return self.path / "locks"

    def leftovers(self) -> list[Path]:
        """The files that killed processes left, provided that no other process is running."""
        areas = self.cache, self.modules, self.packages, self.repositories, self.downloads
        staged = (each for area in areas for each in area.glob(f"{STAGING}/*"))
        return [*staged, *self.catalogs.glob(STAGED_FILES), *self.sync_records.glob(STAGED_FILES)]
