"""A Windows Python under Wine, which runs this checkout. `.ci/install-tools windows` sets it up.

Git for Windows does not run there, so `git.exe` hands its work to this machine's git.
"""

import io
import json
import os
import re
import secrets
import shutil
import socketserver
import struct
import subprocess
import threading
import zipfile
from contextlib import suppress
from pathlib import Path

import pytest

from support import wine_git
from support.platforms import needs
from support.tools import PATH, ROOT, TOOLS, require
from support.world import Project, Result

INSTALLED = TOOLS / "windows"

# Wine pretends to make a symbolic link. Windows refuses, outside Developer Mode.
_SITE = """
import json, os

os.environ.update(json.loads(os.environ.pop("TEST_VARIABLES", "{}")))

def refuse(*arguments, **options):
    raise OSError(22, "A required privilege is not held by the client", None, 1314)

os.symlink = refuse
"""


def windows_path(path):
    return "Z:" + str(path).replace("/", "\\")


def _unix_paths(text):
    return re.sub(r"(?i)\bz:([\\/].*)", lambda found: found[1].replace("\\", "/"), text)


class Wine:
    """A scratch prefix with a server of its own."""

    def __init__(self, folder):
        needs("linux")
        if not (INSTALLED / "installed").exists():
            reason = (
                "there is no Windows Python; `.ci/install-tools windows` needs Wine and micromamba"
            )
            pytest.fail(reason) if os.environ.get("PLUGMAN_TEST_NO_SKIP") else pytest.skip(reason)
        self.folder = folder
        self.python = windows_path((INSTALLED / "python/python.exe").resolve())
        self._wine, self._server = require("wine"), require("wineserver")
        self._variables = {
            "PATH": PATH,
            "LANG": "C.UTF-8",
            "HOME": str(folder),
            "WINEPREFIX": str(folder / "prefix"),
            "WINEDEBUG": "-all",
            # With a debugger, a crash would hang.
            "WINEDLLOVERRIDES": "mscoree,mshtml,winedbg.exe,winemenubuilder.exe=",
        }

    def __enter__(self):
        shutil.copytree(INSTALLED / "prefix", self.folder / "prefix", symlinks=True)
        (self.folder / "sitecustomize.py").write_text(_SITE)
        with zipfile.ZipFile(script := io.BytesIO(), "w") as archive:
            archive.write(wine_git.__file__, "__main__.py")
        head = (INSTALLED / "t64.exe").read_bytes() + f'#!"{self.python}" -I -S\n'.encode()
        (self.folder / "git.exe").write_bytes(head + script.getvalue())
        self._git = _GitServer()
        # Started here, Wine's own processes hold no test's pipes. Idle, they end by themselves.
        self._quietly(self._server, "--persistent=120")
        self._quietly(self._wine, "cmd", "/c", "exit")
        return self

    def __exit__(self, *_):
        self._quietly(self._server, "--kill")
        self._git.shutdown()
        self._git.server_close()

    def _quietly(self, *line):
        nowhere = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        subprocess.run(line, env=self._variables, cwd=self.folder, timeout=120, **nowhere)

    def project(self, project):
        return WindowsProject(self, project)

    def run(self, arguments, folder, variables, stdin=""):
        """Wine sets `PATH` and `USERPROFILE` itself, so they are set again once Python is up."""
        own = {
            "PYTHONPATH": f"{windows_path(self.folder)};{windows_path(ROOT)}",
            "TEST_GIT": self._git.address,
            "TEST_VARIABLES": json.dumps(variables),
        }
        done = subprocess.run(
            [self._wine, self.python, "-P", *arguments],
            cwd=folder,
            env=self._variables | own,
            input=stdin.encode(),
            capture_output=True,
            timeout=120,
        )
        return Result(done.returncode, done.stdout.decode(), done.stderr.decode())


class WindowsProject(Project):
    """Its paths are still this machine's, so a test reads and writes its files as usual."""

    def __init__(self, wine, project):
        super().__init__(project.machine, project.path)
        self._wine = wine
        self.programs = self.machine.home / "bin"

    def python(self, *arguments, env=None, stdin=""):
        home, python = self.machine.home, Path(INSTALLED, "python").resolve()
        folders = (self.programs, self._wine.folder, python, python / "Library/bin")
        variables = self.machine.variables(env)
        del variables["PYTHONPATH"]
        variables |= {
            "PATH": ";".join([*map(windows_path, folders), r"C:\windows\system32"]),
            "PLUGMAN_HOME": windows_path(self.machine.plugman_home),
            **dict.fromkeys(("USERPROFILE", "APPDATA", "LOCALAPPDATA"), windows_path(home)),
            **dict.fromkeys(("TEMP", "TMP"), windows_path(self._wine.folder)),
            **(env or {}),
        }
        return self._wine.run(list(map(str, arguments)), self.path, variables, stdin)

    def run(self, *arguments, **options):
        result = self.python("-m", "plugman", *arguments, **options)
        assert "Traceback" not in result.err, result.err
        return result

    def copy_of(self, name):
        """The working copy that the active set names."""
        [catalog] = self.machine.plugman_home.glob("envs/*/.claude-plugin/marketplace.json")
        listed = {each["name"]: each for each in json.loads(catalog.read_bytes())["plugins"]}
        return catalog.parents[1] / listed[name]["source"]


class _GitServer(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _GitCall)
        self.token = secrets.token_hex()
        self.address = f"{self.server_address[1]} {self.token}"
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()


class _GitCall(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        token, arguments, folder, variables = json.loads(self.rfile.readline())
        if token != self.server.token:
            return
        passed = ("GIT_", "PLUGMAN_GIT_", "HOME", "LANGUAGE")
        variables = {k: _unix_paths(v) for k, v in variables.items() if k.startswith(passed)}
        with subprocess.Popen(
            ["git", *(_unix_paths(each).replace("=nul", "=/dev/null") for each in arguments)],
            cwd=_unix_paths(folder),
            env=variables | {"PATH": PATH},
            bufsize=0,
            **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE),
        ) as git:
            lock = threading.Lock()

            def send(channel, data):
                with lock, suppress(OSError):
                    self.wfile.write(wine_git.HEADER.pack(channel, len(data)) + data)

            def relay(channel, pipe):
                while data := pipe.read(65_536):
                    send(channel, data)

            def feed():
                header = wine_git.HEADER
                with suppress(OSError, ValueError, struct.error), git.stdin:
                    while size := header.unpack(self.rfile.read(header.size))[1]:
                        git.stdin.write(self.rfile.read(size))

            (feeder := threading.Thread(target=feed, daemon=True)).start()
            (errors := threading.Thread(target=relay, args=(2, git.stderr))).start()
            relay(1, git.stdout)
            errors.join()
            send(0, b"%d" % git.wait())
        # The client hangs up first, so that it has read everything.
        feeder.join()
        with suppress(OSError):
            self.rfile.read()
