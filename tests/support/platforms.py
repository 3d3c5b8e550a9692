"""What platforms differ in: the variables that say where home is, and features that some lack."""

import os
import sys
import tempfile
from pathlib import Path

import pytest

WINDOWS = sys.platform == "win32"
SYSTEM_VARIABLES = {
    name: os.environ[name]
    for name in ("SYSTEMROOT", "SYSTEMDRIVE", "WINDIR", "COMSPEC", "PATHEXT", "TEMP", "TMP")
    if WINDOWS and name in os.environ
}
"""Those without which programs do not start."""


def home_variables(home):
    """All that make `home` the user's home. The XDG folders and npm's and uv's follow from them."""
    if not WINDOWS:
        return {"HOME": str(home)}
    drive, path = os.path.splitdrive(home)
    roaming, local = (str(Path(home, "AppData", each)) for each in ("Roaming", "Local"))
    return {
        "HOME": str(home),
        "USERPROFILE": str(home),
        "HOMEDRIVE": drive,
        "HOMEPATH": path,
        "APPDATA": roaming,
        "LOCALAPPDATA": local,
        # platformdirs asks the system, unless these are set.
        "WIN_PD_OVERRIDE_APPDATA": roaming,
        "WIN_PD_OVERRIDE_LOCAL_APPDATA": local,
    }


def _can_link():
    with tempfile.TemporaryDirectory() as folder:
        try:
            (link := Path(folder, "link")).symlink_to("target")
        except OSError:
            return False
        return link.is_symlink()


def _tells_case():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "a").touch()
        return not Path(folder, "A").exists()


_FEATURES = {
    "links": ("symbolic links", _can_link()),
    "case": ("file names that differ only in case", _tells_case()),
    "modes": ("POSIX file modes", not WINDOWS),
    "sh": ("/bin/sh and scripts that start with #!", not WINDOWS),
    "signals": ("POSIX signals", not WINDOWS),
    "pty": ("pseudo-terminals", not WINDOWS),
    "fifos": ("named pipes and sockets as files", not WINDOWS),
    "names": ("file names with `:`, quotes or control characters", not WINDOWS),
    "users": ("Unix's database of users", not WINDOWS),
    "change times": ("a record of when a file last changed", not WINDOWS),
    "inheritance": ("a host that reads the main checkout's settings in a worktree", not WINDOWS),
    "linux": ("Linux's namespaces", sys.platform == "linux"),
}


def has(feature):
    return _FEATURES[feature][1]


def needs(*features):
    """Skip the test where one is missing. `@pytest.mark.needs(...)` calls this."""
    for feature in features:
        if not has(feature):
            pytest.skip(f"this platform lacks {_FEATURES[feature][0]}")


def open_pty():
    needs("pty")
    return os.openpty()
