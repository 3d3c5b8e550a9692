"""`diff`, `tag` and `validate` in the user's own repository."""

import os

import pytest

from support.files import Executable, write
from support.tools import PATH
from support.upstream import plugin_files

PLANTED = Executable('#!/bin/sh\necho "$0" >> "$HOME/planted-ran"\n')


@pytest.fixture
def author(world, market, request):
    """A committed project that is also a plugin."""
    market.publish("a")
    project = world.project(market, in_git=False)
    project.git("init", f"--object-format={getattr(request, 'param', 'sha1')}")
    project.machine.git_config("user.name", "Test")
    project.machine.git_config("user.email", "test@example.com")
    write(project.path / "kit", plugin_files("kit", description="A kit", author={"name": "Test"}))
    project.ok("install", "a@m")
    project.commit()
    return project


@pytest.mark.parametrize("author", ["sha1", "sha256"], indirect=True)
def test_diff_and_validate_work_in_either_object_format(author):
    assert author.ok("validate", "kit").out == "Checked 1 plugin: no problems\n"
    author.ok("remove", "a@m")
    assert [each["id"] for each in author.ok("diff", "--json").json["review"]] == ["a@m"]


@pytest.mark.needs("sh")
def test_git_runs_no_program_of_the_project(author):
    write(author.path, {"git": PLANTED, "monitor": PLANTED, "hooks/reference-transaction": PLANTED})
    author.git("config", "core.fsmonitor", str(author.path / "monitor"))
    author.git("config", "core.hooksPath", str(author.path / "hooks"))
    env = {"PATH": os.pathsep.join([".", PATH]), "GIT_PYTHON_GIT_EXECUTABLE": "./git"}
    author.ok("diff", env=env)
    author.ok("tag", "kit", env=env)
    assert not (author.machine.home / "planted-ran").exists()


def test_the_variables_of_a_git_hook_are_ignored(world, author):
    env = {"GIT_OBJECT_DIRECTORY": str(world.new_folder("objects"))}
    assert author.ok("diff", "--json", env=env).json["review"] == []


def test_a_missing_git_is_explained(world, author):
    env = {"PATH": str(world.new_folder("empty"))}
    assert "git is needed here, and was not found" in author.fails("diff", env=env).err
