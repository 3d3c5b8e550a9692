"""Links to folders. Windows lets few users make a symbolic link, and anyone make a junction."""

import os
import stat
import sys
from contextlib import suppress
from pathlib import Path


def link_folder(link: Path, target: Path) -> bool:
    """False if the disk has neither kind. A junction's target must exist."""
    with suppress(OSError):
        link.symlink_to(target, target_is_directory=True)
        return True
    if sys.platform == "win32":
        import _winapi

        try:
            _winapi.CreateJunction(str(target), str(link))
            return True
        except OSError:
            # It makes a folder first, and leaves it behind.
            with suppress(OSError):
                link.rmdir()
    return False


def is_link(path: str | os.PathLike[str]) -> bool:
    return os.path.islink(path) or is_junction(path)


def is_junction(path: str | os.PathLike[str]) -> bool:
    if sys.platform == "win32":
        with suppress(OSError):
            return os.lstat(path).st_reparse_tag == stat.IO_REPARSE_TAG_MOUNT_POINT
    return False


def link_target(link: Path) -> str:
    """Without the prefix that Windows gives an absolute one."""
    return os.readlink(link).replace("\\\\?\\UNC\\", "\\\\").removeprefix("\\\\?\\")
