"""Whether a filesystem has links and executable bits. Windows, FAT and some shares do not."""

import stat
from functools import cache
from pathlib import Path
from typing import NamedTuple

from plugman.model.tree.files import Kind
from plugman.system.atomic import staging


class Disk(NamedTuple):
    has_links: bool = True
    has_modes: bool = True

    def could_show(self, written: Kind, seen: Kind) -> bool:
        """Whether a file that was written as one kind may rightly be read back as the other."""
        if written == "link":
            return not self.has_links
        return seen != "link" and not self.has_modes


@cache
def disk_at(area: Path) -> Disk:
    """Probed with temporary files. A disk that cannot be probed is taken to have both."""
    try:
        with staging(area) as folder:
            plain, program = folder / "plain", folder / "program"
            plain.touch(0o666)
            program.touch(0o777)
            runs = [bool(each.stat().st_mode & stat.S_IXUSR) for each in (plain, program)]
            return Disk(_can_link(folder), runs == [False, True])
    except OSError:
        return Disk()


def _can_link(folder: Path) -> bool:
    try:
        (folder / "link").symlink_to("plain")
    except OSError:
        # Raises too if the disk is merely full.
        (folder / "link").touch()
        return False
    return True
