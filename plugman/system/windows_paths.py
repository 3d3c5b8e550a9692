"""The file names and path lengths that Windows cannot hold."""

import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from plugman.model.errors import Invalid

# Windows refuses some of these, and quietly takes the others for another file or a device.
_RULES = {
    r'[\x00-\x1f<>:"|?*\\]': 'has one of `<>:"|?*\\` or a control character',
    r"[. ]\Z": "ends with a dot or a space",
    r"\A(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[1-9¹²³]) *(\.|\Z)": "is that of a device",
}
_LONGEST_FILE, _LONGEST_FOLDER = 259, 247
LONG_PATHS_HINT = "turn on `LongPathsEnabled` in Windows, or set `PLUGMAN_HOME` to a shorter path"


def require_storable(folder: Path, paths: Iterable[str]) -> None:
    """Refuse files that this machine could not keep at these paths below `folder`."""
    if sys.platform == "win32":
        paths = sorted(paths)
        check_names([*folder.parts[1:], *paths])
        for path in paths:
            if is_too_long(str(folder / path)):
                raise Invalid(
                    f"`{folder / path}` is over the {_LONGEST_FILE} characters that Windows "
                    f"allows a path, or the {_LONGEST_FOLDER} that it allows a folder",
                    LONG_PATHS_HINT,
                )


def check_names(paths: Iterable[str]) -> None:
    for path in paths:
        for name in path.split("/"):
            for pattern, reason in _RULES.items():
                if name != ".." and re.search(pattern, name, re.IGNORECASE):
                    raise Invalid(
                        f"Windows cannot hold `{path}`: the name `{name}` {reason}",
                        "ask the plugin's author to rename it, or use WSL",
                    )


def is_too_long(path: str) -> bool:
    is_long = len(path) > _LONGEST_FILE or path.rfind("\\") > _LONGEST_FOLDER
    return is_long and not _has_long_paths()


@cache
def _has_long_paths() -> bool:
    if sys.platform == "win32":
        import winreg

        name = r"SYSTEM\CurrentControlSet\Control\FileSystem"
        with suppress(OSError), winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, name) as key:
            return bool(winreg.QueryValueEx(key, "LongPathsEnabled")[0])
    return sys.platform != "win32"
