"""Finding the Python interpreters on this machine, and what each can load."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from plugman.system.programs import find_program, safe_environment

# It borrows plugman's own `packaging`, which is pure Python.
_DESCRIBE = """
import json, os, sys, sysconfig
sys.path.append(sys.argv[1])
from packaging import markers, tags
scheme = "nt" if os.name == "nt" else "posix_prefix"
site = os.path.relpath(sysconfig.get_path("purelib", scheme, {"base": "base"}), "base")
facts = markers.default_environment(), list(map(str, tags.sys_tags()))
print(json.dumps([sys._base_executable, site.replace(os.sep, "/"), *facts]))
"""


class Interpreter(NamedTuple):
    path: str
    site: str
    """Where a virtual environment's packages go."""
    markers: dict[str, str]
    tags: list[str]


def interpreters(wanted: str) -> Iterator[Interpreter]:
    """plugman's own, then those on `PATH`, then the one that uv has for this range of versions."""
    import packaging

    library = os.path.dirname(packaging.__path__[0])
    for program in _candidates(wanted):
        if answer := _output(program, "-I", "-S", "-B", "-c", _DESCRIBE, library):
            yield Interpreter(*json.loads(answer))


def compile_bytecode(interpreter: Interpreter, folder: str) -> None:
    """In a form that Python never writes again, wherever the folder is moved."""
    options = "-I -S -m compileall -qq -j0 --invalidation-mode=unchecked-hash -s"
    _output(interpreter.path, *options.split(), folder, os.path.join(folder, interpreter.site))


def _candidates(wanted: str) -> Iterator[str]:
    yield sys.executable
    yield from filter(None, (find_program(f"python3.{minor}") for minor in range(20, 8, -1)))
    if uv := find_program("uv"):
        options = "python find --system --no-project --no-config --no-python-downloads"
        yield from _output(uv, *options.split(), wanted or "3").splitlines()


def _output(*line: str) -> str:
    """Empty if it fails."""
    import subprocess

    with suppress(OSError, subprocess.SubprocessError):
        return subprocess.check_output(
            line,
            cwd=os.path.abspath(os.sep),
            env=safe_environment(),
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            encoding="utf-8",
        )
    return ""
