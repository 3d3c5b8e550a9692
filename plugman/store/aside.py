"""Files that were taken out of a working copy, and that only `cache prune` deletes.

envs/<name>/aside/<plugin>/<date>-<time>-<random>/   each file at the path that it had
"""

import os
import stat
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path, PurePosixPath

from plugman.store.atomic import rename
from plugman.store.environment import Environment

_AREA = "aside"


def new_aside_folder(environment: Environment, plugin: str) -> Path:
    name = f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"
    return environment.folder / _AREA / plugin / name


def aside_folders(environment: Environment) -> list[Path]:
    return sorted(environment.folder.glob(f"{_AREA}/*/*"))


def move_aside(folder: Path, paths: Iterable[str], destination: Path) -> None:
    """By renaming, so that after a kill each is whole, in one place or the other."""
    for path in paths:
        (destination / path).parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileNotFoundError):
            # Go leaves read-only folders, which can be neither moved nor moved out of.
            for each in ((folder / path).parent, folder / path):
                mode = each.lstat().st_mode
                if stat.S_ISDIR(mode) and not mode & stat.S_IWUSR:
                    each.chmod(mode | stat.S_IWUSR)
            rename(folder / path, destination / path)
        with suppress(OSError):
            for emptied in PurePosixPath(path).parents[:-1]:
                (folder / emptied).rmdir()
