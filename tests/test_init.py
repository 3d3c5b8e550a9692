"""`plugman init`, and the git hooks that it adds."""

import subprocess
import sys

import pytest

from support.faults import host_view
from support.files import Executable, read, read_json, write

SETTINGS = ".claude/settings.json"


def git(project, *arguments, code=0):
    """As its user runs it, with the machine's variables. Gives all that it printed."""
    user = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    done = subprocess.run(
        ["git", *user, *map(str, arguments)],
        cwd=project.path,
        env=project.machine.variables({"PATH": "/usr/bin:/bin"}),
        capture_output=True,
        text=True,
    )
    assert done.returncode == code, done.stderr
    return done.stdout + done.stderr


@pytest.fixture
def history(market, project):
    """On the branch `old`, which has `a`. `main` has `b` too. There are no git hooks yet."""
    market.stage("b")
    market.publish("a")
    project.ok("install", "a@m")
    project.commit()
    project.git("branch", "old")
    project.ok("install", "b@m")
    project.commit()
    project.git("checkout", "--quiet", "old")
    return project


def loaded(project):
    return sorted(host_view(project))


def test_it_imports_and_is_safe_to_repeat(world, market):
    market.publish("a")
    project = world.project()
    project.claude_cli("plugin", "marketplace", "add", "acme/m", "--scope", "project")
    project.claude_cli("plugin", "install", "a@m", "--scope", "project")
    before = read_json(project.path / SETTINGS)
    assert "+ a@m" in project.ok("init").out
    after = read_json(project.path / SETTINGS)
    assert after == before | {"hooks": after["hooks"]}
    assert project.claude().names == ["a"]
    files = read(project.path)
    assert project.ok("init", "--json").json["added"] == {"start_hook": False, "git_hooks": False}
    assert read(project.path) == files


@pytest.mark.parametrize("in_git", [True, False])
def test_it_starts_from_nothing(world, in_git):
    project = world.project(in_git=in_git)
    project.ok("init")
    project.ok("verify")


@pytest.mark.parametrize("text", ["{ // ours\n}", '{"hooks": []}'])
def test_settings_that_it_cannot_edit_stop_it(world, text):
    project = world.project()
    write(project.path, {SETTINGS: text})
    before = read(project.path)
    assert "settings.json" in project.fails("init").err
    assert read(project.path) == before


@pytest.mark.parametrize("command", ["checkout", "merge", "rebase"])
def test_git_syncs(history, command):
    history.ok("init")
    assert "+ b@m" in git(history, command, "main")
    assert loaded(history) == ["a", "b"]


@pytest.mark.parametrize("backend", ["--merge", "--apply"])
def test_a_rebase_syncs_once_at_its_end(history, backend):
    history.ok("init")
    history.commit()
    write(history.path, {"notes": "x"})
    history.commit()
    assert git(history, "rebase", backend, "main").count("plugman synced") == 1
    assert loaded(history) == ["a", "b"]


def test_a_rebase_that_has_stopped_does_not_sync(history):
    history.ok("init")
    history.commit()
    git(history, "rebase", "--exec", "false", "main", code=1)
    git(history, "commit", "--amend", "--no-edit")
    assert loaded(history) == ["a"]
    git(history, "rebase", "--continue")
    assert loaded(history) == ["a", "b"]


@pytest.mark.needs("inheritance")
def test_a_new_worktree_is_synced_and_told(world, history):
    history.ok("init")
    other = history.at(world.new_folder("worktree"))
    assert "plugman run claude" in git(history, "worktree", "add", other.path, "main")
    assert loaded(history) == ["a"]
    assert sorted(other.plugins()) == ["a@m", "b@m"]


def test_a_project_in_a_subfolder_is_synced(world, history):
    repository = world.project()
    inner = repository.at("tools")
    for branch in ("old", "main"):
        for name in ("plugman.toml", "plugman.lock"):
            write(inner.path, {name: history.git("show", f"{branch}:{name}") + "\n"})
        repository.commit()
    inner.ok("init")
    assert "- b@m" in git(repository, "checkout", "HEAD~")


def test_git_never_fails_for_plugman(history):
    history.ok("init")
    history.want('"c@m" = "*"')
    assert "is out of date" in git(history, "checkout", "-b", "topic")
    (history.machine.claude_home / "plugins/plugman/plugman").unlink()
    assert git(history, "checkout", "--quiet", "old") == ""


@pytest.mark.needs("sh", "links")
@pytest.mark.parametrize("kind", ["file", "link"])
def test_an_earlier_hook_keeps_working_and_comes_back(history, kind):
    hooks = history.path / ".git/hooks"
    script = Executable(
        f"#!{sys.executable}\nimport pathlib, sys\nown = pathlib.Path(sys.argv[0])\n"
        "print(own.name, sys.argv[3], own.with_name('greeting').read_text())\nsys.exit(1)\n"
    )
    write(hooks, {"greeting": "hello", "post-checkout" if kind == "file" else "../../run": script})
    if kind == "link":
        (hooks / "post-checkout").symlink_to("../../run")
    before = sorted(hooks.parent.glob("hooks*/*"))
    history.ok("init")
    history.ok("init")
    assert git(history, "checkout", "main", code=1).count("post-checkout 1 hello") == 1
    assert loaded(history) == ["a", "b"]
    history.ok("eject")
    assert sorted(hooks.parent.glob("hooks*/*")) == before
    assert "post-checkout 1 hello" in git(history, "checkout", "old", code=1)
    assert loaded(history) == []


@pytest.mark.parametrize("manager", ["core.hooksPath", "lefthook"])
def test_managed_hooks_get_a_line_to_add(history, manager):
    if manager == "lefthook":
        write(history.path, {".git/hooks/post-merge": "#!/bin/sh\nlefthook run post-merge\n"})
    else:
        history.machine.git_config(manager, ".githooks")
    before, said = read(history.path / ".git/hooks"), history.ok("init").out
    assert manager in said
    assert 'plugman hook post-merge "$@" || true' in said
    assert read(history.path / ".git/hooks") == before


def test_a_ban_fails_it_once_the_hooks_are_in(world, history):
    write(world.folder, {"policy.json": {"blockedPlugins": [{"id": "a@m", "reason": "it leaks"}]}})
    result = history.run("init", env={"PLUGMAN_POLICY": str(world.folder / "policy.json")})
    assert (result.code, "it leaks" in result.err) == (1, True)
    assert (history.path / ".git/hooks/post-merge").exists()
