"""Finding programs on `PATH`, and never in the current folder, which may be a cloned project.

`shutil.which` and a start by bare name both look there: always on Windows, and elsewhere through
an empty or relative entry of `PATH`.
"""

import os
import sys


def find_program(name: str, path: str | None = None) -> str | None:
    """The absolute path of a program, given its bare name or its absolute path."""
    folders = [""] if os.path.isabs(name) else _folders(path)
    files = (os.path.join(folder, each) for folder in folders for each in _file_names(name))
    return next((file for file in files if os.path.isfile(file) and os.access(file, os.X_OK)), None)


def safe_environment() -> dict[str, str]:
    """The environment in which a program's own children, such as npm's `node`, follow this rule."""
    # An empty `PATH` would mean the current folder.
    path = os.pathsep.join(_folders(None)) or os.devnull
    return {**os.environ, "PATH": path, "NODEFAULTCURRENTDIRECTORYINEXEPATH": "1"}


def _folders(path: str | None) -> list[str]:
    entries = os.get_exec_path() if path is None else path.split(os.pathsep)
    return [entry for entry in entries if os.path.isabs(entry)]


def _file_names(name: str) -> list[str]:
    if sys.platform != "win32":
        return [name]
    listed = (os.environ.get("PATHEXT") or ".COM;.EXE;.BAT;.CMD").lower()
    suffixes = tuple(filter(None, listed.split(";")))
    return [name] if name.lower().endswith(suffixes) else [name + each for each in suffixes]
