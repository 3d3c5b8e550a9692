"""Makes the snapshot for tests/test_released.py, with the code of the released commit.

usage: PYTHONPATH=tests .venv/bin/python tests/data/released/make.py

home/                  PLUGMAN_HOME and Claude Code's files
project/               a manifest and lock after four changes, and Claude Code's local settings
steps/1 to steps/4     both files after each change
seed/, seed.tar.gz     of that lock
mirror/                of all that is published
served/                the upstream repositories
"""

import shutil
import subprocess
import tempfile
from pathlib import Path

from support import released
from support.files import Executable, Link, hooks, skill, write
from support.tools import ROOT
from support.upstream import needs
from support.world import Project, World

GUARDED = """\
---
description: Has hooks of its own
hooks:
  PreToolUse:
    - matcher: Bash
      hooks:
        - type: command
          command: echo guarded
---
Do it.
"""
GRANTED = "---\ndescription: Is granted a tool\nallowed-tools: Bash(git status:*)\n---\nDo it.\n"
INLINE = skill("Runs a shell", "Today is !`date`.\n")
SERVER = '#!/bin/sh\necho "$NOTE $TOKEN" > "$HOME/given-to-$1"\nexec sleep 1\n'


def with_server(name, files):
    option = {"type": "string", "title": "Title", "description": "About"}
    server = {
        "command": "${CLAUDE_PLUGIN_ROOT}/scripts/server",
        "args": [name],
        "env": {"NOTE": "${user_config.note}", "TOKEN": "${user_config.token}"},
    }
    return {
        "userConfig": {"note": option, "token": option | {"sensitive": True}},
        "mcpServers": {name: server},
        "files": {"scripts/server": Executable(SERVER), **files},
    }


def use(world):
    market, far = world.market("m"), world.repo("far")
    kit = with_server(
        "kit",
        {
            "hooks/hooks.json": hooks('"${CLAUDE_PLUGIN_ROOT}/scripts/start"'),
            "scripts/start": Executable(),
            "skills/guarded/SKILL.md": GUARDED,
            "notes.txt": b"one\r\ntwo\r\n",
            "README": Link("notes.txt"),
        },
    ) | {"dependencies": [needs("lib", "^1")]}
    market.release("lib", "1.0.0")
    market.release("lib", "2.0.0")
    market.release("kit", "1.0.0", **kit)
    market.publish("mine", **with_server("mine", {"skills/inline/SKILL.md": INLINE}))
    market.publish("idle", files={"skills/granted/SKILL.md": GRANTED})
    prompts = {
        "skills/guarded/SKILL.md": GUARDED,
        "skills/inline/SKILL.md": INLINE,
        "commands/granted.md": GRANTED,
    }
    far.publish("far", files=prompts)
    market.list("far", far.source)

    project = Project(world.machine, world.folder / "project")
    project.path.mkdir()
    project.git("init", "--quiet", "--initial-branch=main", "--template=")
    write(
        project.path,
        {"plugman.toml": '[marketplaces]\nm = { source = "github", repo = "acme/m" }\n'},
    )

    def change(number, *arguments):
        project.ok(*arguments)
        files = {file.name: file.read_bytes() for file in (project.manifest, project.lock)}
        write(world.folder / f"steps/{number}", files)

    change(1, "install", "kit@m", "--yes")
    change(2, "install", "far@m", "idle@m", "--yes")
    change(3, "disable", "idle@m")
    market.release("kit", "1.1.0", **kit)
    change(4, "update", "--yes")
    project.ok("marketplace", "add", "acme/m", "--global")
    project.ok("install", "mine@m", "--global", "--yes")

    environment = released.placeholders(world.folder)[b"@ENVIRONMENT@"].decode()
    for name, scope, owner, secret in (
        ("kit", [], environment, released.SECRET),
        ("mine", ["--global"], "plugman-user", released.GLOBAL_SECRET),
    ):
        project.ok("config", "set", *scope, name, "note", f"note-of-{name}")
        project.ok("config", "set", *scope, name, "token", stdin=secret)
        write(world.machine.claude_home, {f"plugins/data/{name}-{owner}/memory": f"data of {name}"})

    project.ok("seed", "build", world.folder / "seed")
    project.ok("seed", "build", world.folder / "seed.tar.gz")
    project.ok("mirror", "build", world.folder / "mirror", "--all")


with tempfile.TemporaryDirectory() as code, tempfile.TemporaryDirectory() as folder:
    source = subprocess.check_output(["git", "archive", released.COMMIT, "plugman"], cwd=ROOT)
    subprocess.run(["tar", "-x"], input=source, cwd=code, check=True)
    world = World(Path(folder).resolve())
    world.machine.home = shutil.move(world.machine.home, world.folder / "home")
    world.machine.environment |= {
        "PYTHONPATH": code,
        "PYTHON_KEYRING_BACKEND": "keyring.backends.fail.Keyring",
    }
    use(world)
    released.save(world.folder)
