"""A program that lies in a cloned project is never run in place of the user's."""

import os
import sys

import pytest

from plugman.system.programs import find_program
from support.files import Executable, write
from support.platforms import needs
from support.tools import PATH, require

PLANTED = Executable('#!/bin/sh\necho "$0" >> "$HOME/planted-ran"\n')
NAMES = ("git", "claude", "codex", "node", "npm", "bun", "sh", "uvx", "npx", "helper")


def plant(project, entry):
    """Put stand-ins where an entry at the front of `PATH` finds them. Returns their log."""
    needs("sh")
    write(project.path / entry, dict.fromkeys(NAMES, PLANTED))
    project.machine.environment["PATH"] = os.pathsep.join([entry, PATH])
    return project.machine.home / "planted-ran"


@pytest.mark.parametrize("entry", ["", ".", "node_modules/.bin"])
def test_no_command_runs_a_program_of_the_project(market, project, entry):
    require("claude")
    market.publish("a", mcpServers={"s": {"command": "helper"}})
    log = plant(project, entry)
    project.ok("install", "a@m", "--yes")
    assert "git" in project.run("doctor").text
    assert "Claude Code" in project.ok("run", "claude", "--version").out
    assert "`helper` was not found" in project.run("mcp", "call", "s", "tool").text
    assert not log.exists()


@pytest.mark.needs("sh")
def test_nor_does_a_program_that_plugman_starts(world, project):
    log, tools = plant(project, "."), world.new_folder("tools")
    write(tools, {"git": Executable('#!/bin/sh\ntouch "$HOME/asked"\nexec helper\n')})
    project.run("doctor", env={"PATH": os.pathsep.join([".", str(tools), PATH])})
    assert (project.machine.home / "asked").exists()
    assert not log.exists()


def test_on_windows_a_name_takes_each_suffix_but_not_the_current_folder(tmp_path, monkeypatch):
    names = ("git.cmd", "bin/git", "bin/git.cmd", "bin/git.exe", "bin/npm.cmd")
    write(tmp_path, dict.fromkeys(names, PLANTED))
    folder = tmp_path / "bin"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATHEXT", ".EXE;.CMD;")
    with monkeypatch.context() as windows:
        windows.setattr(sys, "platform", "win32")
        found = [find_program(n, str(folder)) for n in ("git", "npm.cmd", str(folder / "npm"))]
        assert find_program("git", os.pathsep.join(["", "."])) is None
    assert found == [str(folder / name) for name in ("git.exe", "npm.cmd", "npm.cmd")]
