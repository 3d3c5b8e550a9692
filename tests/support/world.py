"""Scratch machines and their projects. They inherit PATH, and what the system needs to run."""

import itertools
import json
import os
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from typing import NamedTuple

from plugman.plugin.runs import Run
from support import claude, forker
from support.files import Executable, read_json, write
from support.platforms import SYSTEM_VARIABLES, home_variables, needs
from support.tools import PATH, ROOT
from support.upstream import Market, Repo, git

CLOSED = "http://127.0.0.1:1"
"""Where a machine's npm and uv look unless a test gives it a registry: nothing listens there."""
NO_KEYRING = {"PYTHON_KEYRING_BACKEND": "keyring.backends.fail.Keyring"}
"""A scratch home does not hide the user's keyring on macOS and Windows."""
PLUGMAN = [sys.executable, "-m", "plugman"]


class Result(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def text(self):
        return self.out + self.err


class World:
    def __init__(self, folder):
        self.folder = folder
        self.served = folder / "served"
        self._numbers = itertools.count(1)
        self.machine = self.new_machine()

    def new_machine(self):
        return Machine(self, self.new_folder("home"))

    def new_folder(self, label):
        folder = self.folder / f"{label}{next(self._numbers)}"
        folder.mkdir()
        return folder

    def launcher(self):
        """A folder whose `plugman` runs this checkout, whichever one is installed."""
        needs("sh")
        line = shlex.join(["env", f"PYTHONPATH={ROOT}", *PLUGMAN])
        folder = self.new_folder("bin")
        write(folder, {"plugman": Executable(f'#!/bin/sh\nexec {line} "$@"\n')})
        return folder

    def repo(self, name, owner="acme"):
        return Repo(self.served, f"{owner}/{name}")

    def market(self, name="m", *, repo=None, **catalog):
        return Market(self.served, repo or f"acme/{name}", name, **catalog)

    def project(self, *markets, machine=None, in_git=True):
        """An empty repository, with these marketplaces declared if there are any."""
        project = Project(machine or self.machine, self.new_folder("project"))
        if in_git:
            project.git("init", "--quiet", "--initial-branch=main")
        if markets:
            lines = [f'{m.name} = {{ source = "github", repo = "{m.repo}" }}\n' for m in markets]
            text = f"[marketplaces]\n{''.join(lines)}\n[plugins]\n"
            project.manifest.write_text(text, newline="\n")
        return project

    def twin(self, project):
        """An empty repository on a new machine with the same variables and git and npm settings."""
        machine = self.new_machine()
        machine.environment = dict(project.machine.environment)
        for name in (".gitconfig", ".npmrc"):
            if (file := project.machine.home / name).exists():
                shutil.copy(file, machine.home)
        return self.project(machine=machine)

    def teammate(self, project):
        """The committed files of a project, on a machine that has seen nothing."""
        clone = self.project(machine=self.new_machine())
        for file in (project.manifest, project.lock):
            shutil.copy(file, clone.path)
        return clone


def _guarding_keychain(folder):
    """A PATH whose `claude` saves no secret, since a scratch home does not hide the Keychain."""
    if real := shutil.which("claude", path=PATH):
        script = f'#!/bin/sh\n[ "$2" = configure ] || exec {shlex.quote(real)} "$@"\n'
        write(folder, {"guard/claude": Executable(script)})
    return os.pathsep.join([str(folder / "guard"), PATH])


class Machine:
    is_cold = bool(os.environ.get("PLUGMAN_TEST_COLD")) or sys.platform != "linux"
    """Whether each run starts Python afresh. Windows has no `fork`, and on macOS it is unsafe."""

    def __init__(self, world, home):
        self.home = home
        self.environment = {}
        """Variables to add or replace."""
        self._npmrc = world.folder / "npmrc"
        self._npmrc.write_text(f"registry={CLOSED}/\n")
        self._path = _guarding_keychain(world.folder) if sys.platform == "darwin" else PATH
        (home / ".gitconfig").write_text(
            f'[url "{world.served.as_uri()}/"]\n'
            "  insteadOf = https://github.com/\n"
            "  insteadOf = git@github.com:\n"
            "[uploadpack]\n  allowFilter = true\n  allowAnySHA1InWant = true\n"
        )

    @property
    def plugman_home(self):
        return self.home / "plugman"

    @property
    def claude_home(self):
        return self.home / ".claude"

    def variables(self, extra=None):
        return {
            **SYSTEM_VARIABLES,
            **home_variables(self.home),
            **NO_KEYRING,
            "PLUGMAN_HOME": str(self.plugman_home),
            "PATH": self._path,
            "LANG": "C.UTF-8",
            "PYTHONPATH": str(ROOT),
            "GIT_CONFIG_NOSYSTEM": "1",
            "npm_config_globalconfig": str(self._npmrc),
            "PLUGMAN_OSV_API": CLOSED,
            "UV_DEFAULT_INDEX": f"{CLOSED}/simple",
            **{name: str(value) for name, value in (self.environment | (extra or {})).items()},
        }

    def git_config(self, key, value):
        git(self.home, "config", "--file", ".gitconfig", key, value)


class Project:
    def __init__(self, machine, path):
        self.machine = machine
        self.path = path
        self.manifest = path / "plugman.toml"
        self.lock = path / "plugman.lock"
        self.settings = path / ".claude/settings.local.json"

    def at(self, path):
        """The same machine, in another folder."""
        return Project(self.machine, self.path / path)

    def run(self, *arguments, env=None, stdin=""):
        words, variables = list(map(str, arguments)), self.machine.variables(env)
        if self.machine.is_cold or variables["PYTHONPATH"] != str(ROOT):
            done = subprocess.run(
                [*PLUGMAN, *words],
                cwd=self.path,
                env=variables,
                input=stdin,
                capture_output=True,
                encoding="utf-8",
                timeout=120,
            )
            result = Result(done.returncode, done.stdout, done.stderr)
        else:
            result = Result(*forker.run(words, str(self.path), variables, stdin))
        assert "Traceback" not in result.err, result.err
        return result

    def ok(self, *arguments, **options):
        result = self.run(*arguments, **options)
        assert result.code == 0, result.text
        return result

    def fails(self, *arguments, **options):
        """Exit 1, with the manifest, the lock and the active set as they were."""
        before = self.state()
        result = self.run(*arguments, **options)
        assert result.code == 1, result.text
        assert self.state() == before
        return result

    def state(self):
        files = (self.manifest, self.lock, self.settings)
        catalogs = self.machine.plugman_home.glob("envs/*/.claude-plugin/marketplace.json")
        listed = {path: entries for path in catalogs if (entries := read_json(path)["plugins"])}
        return [path.read_bytes() if path.exists() else None for path in files], listed

    def plugins(self, *options):
        return {each["id"]: each for each in self.ok("list", "--json", *options).json["plugins"]}

    def folder_of(self, id):
        return Path(self.plugins()[id]["path"])

    def lock_entries(self):
        """As in the file, but with each run as its readable line."""
        entries = tomllib.loads(self.lock.read_text()).get("plugins", {})
        for entry in (each for each in entries.values() if "runs" in each):
            entry["runs"] = sorted(
                r if isinstance(r, str) else str(Run(**r)) for r in entry["runs"]
            )
        return entries

    def versions(self):
        return {id: entry.get("version") for id, entry in self.lock_entries().items()}

    def switches(self):
        return read_json(self.settings).get("enabledPlugins", {}) if self.settings.exists() else {}

    def want(self, *lines):
        """Add lines to the manifest's last table."""
        self.manifest.write_text(self.manifest.read_text() + "".join(f"{x}\n" for x in lines))

    def git(self, *arguments, **options):
        return git(self.path, *arguments, **options)

    def commit(self):
        self.git("add", "--all")
        self.git("commit", "--quiet", "--allow-empty", "--message=change")

    def claude(self, *arguments, env=None, **options):
        """What the real Claude Code loads when started here."""
        return claude.loads(self.path, self.machine.variables(env), *arguments, **options)

    def run_claude(self, *arguments):
        """What it loads when started by `plugman run claude`."""
        return self.claude(*arguments, launcher=[*PLUGMAN, "run", "claude"])

    def claude_cli(self, *arguments):
        return claude.cli(self.path, self.machine.variables(), *arguments)

    def install_natively(self, marketplace, id="a@m", scope="user"):
        """With Claude Code's own installer."""
        self.claude_cli("plugin", "marketplace", "add", marketplace)
        self.claude_cli("plugin", "install", id, "--scope", scope)
        return self


def edit(path, old, new):
    text = path.read_text()
    assert old in text, text
    path.write_text(text.replace(old, new))


def choose_hosts(project, *hosts):
    lines = [x for x in project.manifest.read_text().splitlines(True) if not x.startswith("hosts")]
    project.manifest.write_text(f"hosts = {json.dumps(hosts)}\n{''.join(lines)}")


def set_policy(project, **rules):
    write(project.machine.home, {"policy.json": rules})
    project.machine.environment["PLUGMAN_POLICY"] = str(project.machine.home / "policy.json")
