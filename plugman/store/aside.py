"""Files that were taken out of a plugin's folder, and that only `cache prune` deletes.

envs/<name>/aside/<plugin>/<date>-<time>-<random>/   each file at the path that it had
"""

import os
import stat
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from plugman.model.reporter import Reporter
from plugman.model.tree.paths import name_some
from plugman.store.environment import Environment

_AREA = "aside"


def aside_folders(environment: Environment) -> list[Path]:
    return sorted(environment.folder.glob(f"{_AREA}/*/*"))


def set_aside(
    environment: Environment,
    plugin: str,
    folder: Path,
    paths: Sequence[str],
    reporter: Reporter,
    *,
    hints: Sequence[str] = (),
) -> None:
    """Move these out of a plugin's folder. After a kill each is whole, here or there."""
    if not paths:
        return
    import shutil

    name = f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"
    destination = environment.folder / _AREA / plugin / name
    # Said first, so that not even a kill moves a file in silence.
    reporter.warn(
        f"{plugin}: moving {name_some(paths)}, which the lock does not hold, to `{destination}`",
        *hints,
    )
    for path in paths:
        (destination / path).parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileNotFoundError):
            # Go leaves read-only folders, which can be neither moved nor moved out of.
            for each in ((folder / path).parent, folder / path):
                mode = each.lstat().st_mode
                if stat.S_ISDIR(mode) and not mode & stat.S_IWUSR:
                    each.chmod(mode | stat.S_IWUSR)
            shutil.move(folder / path, destination / path)
        with suppress(OSError):
            for emptied in PurePosixPath(path).parents[:-1]:
                (folder / emptied).rmdir()
