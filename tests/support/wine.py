"""A Windows Python under Wine, which runs this checkout. `.ci/install-tools windows` sets it up.

Git for Windows does not run there, so `git.exe` hands its work to this machine's git.
"""

import ast
import io
import json
import os
import re
import secrets
import shutil
import socketserver
import subprocess
import threading
import zipfile
from contextlib import suppress
from pathlib import Path

import pytest

from support import wine_git
from support.files import write
from support.platforms import needs
from support.tools import PATH, ROOT, TOOLS, require
from support.world import Project, Result

INSTALLED = TOOLS / "windows"


def windows_path(path):
    return "Z:" + str(path).replace("/", "\\")


def _unix_paths(text):
    text = re.sub(r"(^|=)nul$", r"\1/dev/null", text).replace("///Z:", "//")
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
        self.python = folder / "python"
        self.path = [self.python, self.python / "Library/bin", folder / "git"]
        """The folders of its programs."""
        self._wine, self._server = require("wine"), require("wineserver")
        self._variables = {
            "PATH": PATH,
            "LANG": "C.UTF-8",
            "HOME": str(folder),
            "WINEPREFIX": str(folder / "prefix"),
            "WINEDEBUG": "-all",
            # With a debugger, a crash would hang. Asking `mountmgr` doubles the time of a `stat`.
            "WINEDLLOVERRIDES": "mscoree,mshtml,mountmgr.sys,winedbg.exe,winemenubuilder.exe=",
        }

    def __enter__(self):
        shutil.copytree(INSTALLED / "prefix", self.folder / "prefix", symlinks=True)
        self._git = _GitServer()
        self._link_python()
        self._write_git()
        # Started here, Wine's own processes hold no test's pipes. Idle, they end by themselves.
        self._quietly(self._server, "--persistent=120")
        self._quietly(self._wine, "cmd", "/c", "exit")
        return self

    def __exit__(self, *_):
        self._quietly(self._server, "--kill")
        self._git.shutdown()
        self._git.server_close()

    def _link_python(self):
        """Its own folder is on `sys.path`, whatever variables a process has."""
        self.python.mkdir()
        for each in (INSTALLED / "python").resolve().iterdir():
            (self.python / each.name).symlink_to(each)
        shutil.copy(Path(__file__).with_name("wine_site.py"), self.python / "sitecustomize.py")

    def _write_git(self):
        """pip's launcher runs the line that it finds before an archive."""
        python, script = map(windows_path, (self.python / "python.exe", wine_git.__file__))
        line = f'#!"{python}" -I -S "{script}" {self._git.address}\n'
        zipfile.ZipFile(archive := io.BytesIO(), "w").close()
        launcher = (INSTALLED / "t64.exe").read_bytes()
        write(self.folder, {"git/git.exe": launcher + line.encode() + archive.getvalue()})

    def _quietly(self, *line):
        nowhere = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        subprocess.run(line, env=self._variables, cwd=self.folder, timeout=120, **nowhere)

    def project(self, project):
        return WindowsProject(self, project)

    def run(self, arguments, folder, variables, programs, **options):
        """Runs Python, with the folders of `programs` as its `PATH`."""
        path = ";".join([*map(windows_path, programs), r"C:\windows\system32"])
        temporary = dict.fromkeys(("TEMP", "TMP"), windows_path(self.folder))
        own = {
            "PYTHONPATH": windows_path(ROOT),
            "TEST_VARIABLES": json.dumps(temporary | variables | {"PATH": path}),
        }
        line = [self._wine, windows_path(self.python / "python.exe"), "-P", *map(str, arguments)]
        return subprocess.run(line, cwd=folder, env=self._variables | own, **options)


class WindowsProject(Project):
    """Its paths are still this machine's, so a test reads and writes its files as usual."""

    def __init__(self, wine, project):
        super().__init__(project.machine, project.path)
        self._wine = wine
        self.programs = self.machine.home / "bin"

    def python(self, *arguments, env=None, stdin=""):
        variables = self.machine.variables(env)
        del variables["PYTHONPATH"]
        folders = ("USERPROFILE", "APPDATA", "LOCALAPPDATA")
        variables |= {
            "PLUGMAN_HOME": windows_path(self.machine.plugman_home),
            **dict.fromkeys(folders, windows_path(self.machine.home)),
            **(env or {}),
        }
        programs = [self.programs, *self._wine.path]
        options = {"input": stdin.encode(), "capture_output": True, "timeout": 120}
        done = self._wine.run(arguments, self.path, variables, programs, **options)
        return Result(done.returncode, done.stdout.decode(), done.stderr.decode())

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
        token, arguments, folder, variables = ast.literal_eval(self._receive().decode())
        if token != self.server.token:
            return
        variables = {name: _unix_paths(value) for name, value in variables.items()}
        _translate_config(Path(variables.get("HOME", os.devnull), ".gitconfig"))
        with subprocess.Popen(
            ["git", *map(_unix_paths, arguments)],
            cwd=_unix_paths(folder),
            env=variables | {"PATH": PATH},
            bufsize=0,
            **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE),
        ) as git:
            lock = threading.Lock()

            def send(channel, data):
                with lock, suppress(OSError):
                    self.wfile.write(wine_git.frame(channel, data))

            def relay(channel, pipe):
                while data := pipe.read(65_536):
                    send(channel, data)

            def feed():
                with suppress(OSError, ValueError), git.stdin:
                    while data := self._receive():
                        git.stdin.write(data)
                # The client hangs up when it has read everything, or is killed.
                with suppress(OSError):
                    self.rfile.read()
                git.terminate()

            (feeder := threading.Thread(target=feed, daemon=True)).start()
            (errors := threading.Thread(target=relay, args=(2, git.stderr), daemon=True)).start()
            relay(1, git.stdout)
            errors.join()
            send(0, b"%d" % git.wait())
        feeder.join()

    def _receive(self):
        return wine_git.unframe(self.rfile.read)[1]


def _translate_config(file):
    """A test that itself runs under Wine has written Windows's URLs there."""
    if file.is_file() and b"file:///Z:" in (text := file.read_bytes()):
        (new := file.with_name(secrets.token_hex())).write_bytes(text.replace(b"///Z:", b"//"))
        new.replace(file)
