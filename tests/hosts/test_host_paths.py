"""Plugins and settings that count on the folders and ids of Claude Code's own installer."""

import json
import re
import shutil
from pathlib import Path

import pytest

from plugman.hosts.claude.caveats import in_file_rule
from support.files import Executable, hooks, read_json, write
from support.platforms import needs
from support.starts import converse
from support.tools import require

SEARCH = Executable(
    '#!/bin/sh\ncat "${CLAUDE_CONFIG_DIR:-$HOME/.claude}"/plugins/cache/*/a/*/mark > "$HOME/found"\n'
)


def release_searcher(market, version):
    needs("sh")
    hook = hooks('"${CLAUDE_PLUGIN_ROOT}/find.sh"')
    market.release(
        "a", version, files={"find.sh": SEARCH, "mark": version, "hooks/hooks.json": hook}
    )


def found(project):
    project.claude(run_code=True)
    return (project.machine.home / "found").read_text()


def test_a_plugin_that_looks_for_itself_in_the_cache_finds_the_locked_copy(world, market, project):
    release_searcher(market, "1.0.0")
    native = world.twin(project).install_natively(market.repo)
    cache = project.machine.claude_home / "plugins/cache"

    assert "warning" not in project.ok("install", "a@m").err
    assert found(project) == found(native) == "1.0.0"
    project.ok("verify", "--strict")

    release_searcher(market, "2.0.0")
    project.ok("update", "--yes")
    (link,) = cache.glob("*/a/*")
    link.unlink()
    project.ok("sync")
    assert (link.name, found(project)) == ("2.0.0", "2.0.0")

    project.ok("remove", "a")
    assert list(cache.iterdir()) == []


def test_a_dot_in_its_name_is_a_dash_there(world, market, project):
    needs("sh")
    search = hooks('cat "$HOME"/.claude/plugins/cache/*/a-b/*/mark > "$HOME/found"')
    market.publish("a.b", files={"mark": "here", "hooks/hooks.json": search})
    native = world.twin(project).install_natively(market.repo, "a.b@m")

    assert "warning" not in project.ok("install", "a.b@m").err
    assert found(project) == found(native) == "here"

    cache = native.machine.claude_home / "plugins"
    shutil.rmtree(cache / "marketplaces")
    world.teammate(project).ok("sync", "--offline", env={"PLUGMAN_SEED_DIR": str(cache)})


def test_another_version_that_it_could_find_is_named(market, project):
    release_searcher(market, "1.0.0")
    write(project.machine.claude_home, {"plugins/cache/m/a/2.0.0/mark": "2.0.0"})
    assert "cache/m/a/2.0.0" in project.ok("install", "a@m").err


def test_the_native_copy_that_import_leaves_is_named_once_it_is_stale(market, project):
    release_searcher(market, "1.0.0")
    project.install_natively(market.repo, scope="project")
    assert "cache/m/a" not in project.ok("import").err
    release_searcher(market, "2.0.0")

    assert "cache/m/a/1.0.0" in project.ok("update", "--yes").err
    assert "cache/m/a/1.0.0" in project.fails("doctor").out


@pytest.mark.parametrize(
    ("path", "text", "is_finding"),
    [
        ("run.sh", "cd ~/.claude/plugins/marketplaces/m/plugins/a", True),
        ("run.sh", 'cd "$HOME/.claude/plugins/cache/m/a"', True),
        ("run.js", "join(home, '.claude', 'plugins', 'installed_plugins.json')", True),
        ("run.py", 'Path.home() / ".claude" / "plugins" / "data"', True),
        ("commands/go.md", "Check that `a@m` is in the settings.", True),
        ("commands/go.md", "Tell them to run `/plugin install a@m`, or mail data@mail.", False),
        ("README.md", "It lies in ~/.claude/plugins/cache/m/a, as a@m.", False),
        ("run.sh", "cat ~/.claude/plugins/a/config.json", False),
    ],
)
def test_any_other_use_is_a_finding(market, project, path, text, is_finding):
    market.publish("a", files={path: text})
    assert (f"`{path}` refers to" in project.ok("install", "a@m").err) == is_finding
    codes = [each["code"] for each in project.run("verify", "--strict", "--json").json["problems"]]
    assert codes == ["host-path"] * is_finding


@pytest.mark.parametrize(
    ("rule", "added"),
    [
        ("Read(~/.claude/plugins/**)", "Read(/ENVS/**)"),
        ("Read(~/.claude/plugins/cache/m/a/**)", "Read(/ENVS/*/plugins/a/*/**)"),
        ("Bash(~/.claude/plugins/cache/m/a/1.0.0/go.sh *)", "Bash(ENVS/*/plugins/a/*/go.sh *)"),
        ("Read(~/.claude/plugins/cache/m/other/**)", None),
    ],
)
def test_doctor_gives_the_rule_to_add(market, project, rule, added):
    require("claude")
    market.publish("a")
    rules, home = [rule], project.machine.claude_home
    write(home, {"settings.json": {"permissions": {"allow": rules}}})

    said = project.ok("install", "a@m").err

    if added:
        envs = project.machine.plugman_home / "envs"
        rules.append(added.replace("/ENVS", in_file_rule(envs)).replace("ENVS", envs.as_posix()))
        fix = f"add `{json.dumps(rules[-1])}` to `permissions.allow`"
        assert fix in said
        assert fix in project.fails("doctor").out
        assert project.ok("sync").err == ""
        write(home, {"settings.json": {"permissions": {"allow": rules}}})
    project.ok("doctor")


@pytest.mark.needs("sh")
@pytest.mark.parametrize(
    "rule", ["Read(~/.claude/plugins/**)", "Bash(CACHE/m/a/1.0.0/go.sh *)"], ids=["Read", "Bash"]
)
def test_the_rule_that_import_gives_allows_what_the_old_one_did(market, project, rule):
    def is_allowed():
        script = Path(project.claude().plugins[0]["path"], "go.sh")
        inputs = {"Read": {"file_path": str(script)}, "Bash": {"command": f"{script} now"}}
        tool = rule.partition("(")[0]
        _, asked = converse(project, "--permission-mode", "default", call=(tool, inputs[tool]))
        return "in-the-script" in asked

    def allow(rule):
        settings = read_json(path := project.machine.claude_home / "settings.json")
        settings.setdefault("permissions", {"allow": []})["allow"].append(rule)
        write(path.parent, {path.name: settings})

    market.publish("a", files={"go.sh": Executable("#!/bin/sh\necho in-the-script\n")})
    project.install_natively(market.repo, scope="project")
    allow(rule.replace("CACHE", f"{project.machine.claude_home}/plugins/cache"))
    assert is_allowed()

    (added,) = re.findall(r"add `(.*?)` to `permissions.allow`", project.ok("import").err)

    assert not is_allowed()
    allow(json.loads(added))
    assert is_allowed()


def test_import_and_doctor_give_the_id_to_add(world, market, project):
    def tier():
        log = world.new_folder("log") / "debug"
        project.claude("--debug-file", log, run_code=True)
        return re.search(r"hooks module a@\S+ loaded .* tier (\w+)", log.read_text())[1]

    mod = "export function register(on) { on('session.start', ($, event, next) => next(event)) }"
    market.publish("a", files={"hooks/hooks.json": {"modules": ["./a.js"]}, "hooks/a.js": mod})
    project.install_natively(market.repo)
    path = project.machine.claude_home / "settings.json"
    write(path.parent, {path.name: read_json(path) | {"prependPlugins": ["a@m"]}})
    assert tier() == "prepend"

    said = project.ok("import", "--global").err

    assert tier() == "user"
    fix = 'add `"a@plugman-user"` to `prependPlugins`'
    assert fix in said
    assert fix in project.fails("doctor", "--global").out
    write(path.parent, {path.name: read_json(path) | {"prependPlugins": ["a@m", "a@plugman-user"]}})
    project.ok("doctor", "--global")
    assert tier() == "prepend"


def test_hooks_that_managed_settings_forbid_are_named(world, market, project):
    def hook_runs(project, settings):
        # The Agent SDK's way to pass managed settings, which leaves the machine's alone.
        (proof := project.machine.home / "proof").unlink(missing_ok=True)
        project.claude("--managed-settings", json.dumps(settings), run_code=True)
        return proof.exists()

    market.publish("a", files={"hooks/hooks.json": hooks('touch "$HOME/proof"')})
    market.publish("b")
    write(
        managed := world.new_folder("managed"),
        {"managed-settings.json": {"allowManagedHooksOnly": True}},
    )
    project.machine.environment = {"PLUGMAN_MANAGED_SETTINGS_DIR": str(managed)}

    assert re.findall(r"hooks of (\S+) will not", project.ok("install", "a", "b").err) == ["a@m"]

    (id,) = re.findall(r'`"(\S+)": true`', project.fails("doctor").out)
    settings = {"allowManagedHooksOnly": True, "enabledPlugins": {id: True}}
    write(managed, {"managed-settings.json": settings})
    assert "will not run" not in project.run("doctor").out

    for each in (project, world.twin(project).install_natively(market.repo)):
        assert not hook_runs(each, {"allowManagedHooksOnly": True})
        assert hook_runs(each, {})
