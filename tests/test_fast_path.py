"""A `sync` with nothing to do answers from a note, and says what a full check would."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest

from support.faults import sabotaged
from support.files import Executable, Link, skill, write
from support.starts import check, start
from support.tools import PATH, ROOT, require
from support.tracing import is_fast, newest_note, settle, traced
from support.upstream import plugin_files
from support.waiting import wait_until
from support.world import edit, set_policy

pytestmark = pytest.mark.skipif(os.name == "nt", reason="Windows has no fast path")

SKILL = "skills/v1-0-0/SKILL.md"


@pytest.fixture
def installed(market, project):
    market.stage("b")
    market.publish("a", dependencies=["b"])
    project.ok("install", "a@m")
    return project


def fast(project, *arguments, **options):
    result, seen = traced(project, "sync", *arguments, **options)
    assert is_fast(seen), result.text
    return result


def slow(project, **options):
    """An added policy, even an empty one, keeps `sync` from reading or writing a note."""
    write(project.machine.home.parent, {"no-rules.json": {}})
    return traced(project, "sync", "--policy", project.machine.home / "../no-rules.json", **options)


def same_size_edit(path):
    before = path.stat()
    path.write_bytes(path.read_bytes().replace(b"Do", b"No"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def revoke(project, *entries):
    write(project.machine.plugman_home, {"revoked/mirror.json": {"revoked": entries}})


def plain(world, project):
    return project


def subfolder(world, project):
    (project.path / "sub/folder").mkdir(parents=True)
    return project.at("sub/folder")


def worktree(world, project):
    project.commit()
    project.git("worktree", "add", "--quiet", str(world.folder / "linked"))
    linked = project.at(world.folder / "linked")
    linked.ok("remove", "a@m")
    linked.ok("install", "b@m")
    return linked


def folder_marketplace(world, project):
    catalog = {"name": "own", "owner": {"name": "x"}, "plugins": [{"name": "c", "source": "./c"}]}
    write(project.path, {".claude-plugin/marketplace.json": catalog, ".gitignore": "built/\n*.log"})
    write(project.path / "c", plugin_files("c", "1.0.0") | {"linked.md": Link("../shared.md")})
    write(project.path, {"shared.md": "Do", "c/built/x": "", "c/logs/a.log": "", "src/app.py": ""})
    project.ok("marketplace", "add", "./")
    project.ok("install", "c@own")
    return project


def folder_groups(world, project):
    write(project.path, {"apps/one/x": ""})
    project.want('[groups.web]\npaths = ["apps/*", "absent"]')
    project.ok("install", "a", "--group", "web")
    return project


def hosts(world, project):
    require("codex")
    chosen = json.dumps(["claude", "codex", "copilot", "agents-skills"])
    project.manifest.write_text(f"hosts = {chosen}\n{project.manifest.read_text()}")
    project.ok("sync")
    return project


def loose_files(world, project):
    other, files = world.market("other"), {"commands/go.md": "Go", "agents/help.md": "Help"}
    other.publish("s", files=files | {".mcp.json": {"mcpServers": {"s": {"command": "true"}}}})
    chosen = json.dumps(["claude", "opencode", "gemini", "cursor"])
    project.manifest.write_text(f"hosts = {chosen}\n{project.manifest.read_text()}")
    project.ok("marketplace", "add", other.repo)
    project.ok("install", "s@other")
    return project


def personal(world, project):
    project.ok("disable", "--local", "a@m")
    return project


def server_rules(world, project):
    other = world.market("other")
    other.publish("s", files={".mcp.json": {"mcpServers": {"s": {"command": "${TOOL:-good}"}}}})
    write(project.machine.home, {"managed/managed-settings.d/a.json": {}})
    project.machine.environment["PLUGMAN_MANAGED_SETTINGS_DIR"] = f"{project.machine.home}/managed"
    set_policy(project, deniedMcpServers=[{"serverCommand": ["${DENIED:-bad}"]}])
    project.ok("marketplace", "add", other.repo)
    project.ok("install", "s@other")
    return project


def other_ban(world, project):
    set_policy(project, blockedPlugins=[{"id": "other@m"}])
    revoke(project, {"id": "another@m"})
    project.ok("sync")
    return project


def banned(world, project):
    project.ok("marketplace", "add", "--global", "acme/m")
    project.ok("install", "--global", "a@m")
    set_policy(project, blockedPlugins=[{"id": "a@m"}])
    assert project.run("sync").code == 1
    return project


def stale_node_lockfile(world, project):
    require("npm")
    other, lockfile = world.market("other"), {"lockfileVersion": 3, "packages": {"": {}}}
    files = {"package.json": {"dependencies": {"new": "1"}}, "package-lock.json": lockfile}
    other.publish("n", files=files)
    project.ok("marketplace", "add", other.repo)
    assert "is out of date" in project.ok("install", "n@other").err
    return project


def no_links(world, project):
    second = world.teammate(project)
    second.machine = project.machine
    for each in (project, second):
        assert sabotaged(each, "plain_disk", 0, "sync").code == 0
    write(data_of(project), {"notes": "first"})
    for each in (second, project):
        assert sabotaged(each, "plain_disk", 0, "sync").code == 0
    project.peer = second
    return project


def data_of(project):
    (id,) = (id for id, on in project.switches().items() if on and id.startswith("a@"))
    return project.machine.claude_home / "plugins/data" / id.replace("@", "-")


SETUPS = [
    plain,
    subfolder,
    worktree,
    folder_marketplace,
    hosts,
    loose_files,
    personal,
    folder_groups,
    server_rules,
    other_ban,
    banned,
    stale_node_lockfile,
    no_links,
]


@pytest.mark.parametrize("setup", SETUPS)
def test_the_note_covers_all_that_sync_looks_at_and_says(world, installed, setup):
    project = setup(world, installed)
    if setup is subfolder:
        project.ok("sync")
    answer, note = fast(project), newest_note(project.machine)
    result, seen = slow(project)
    assert answer == result
    noted = dict(zip(note["paths"], note["facts"], strict=True))
    searched = tuple(folder for folder, *_ in note["searches"])
    ours = [p for p in seen["paths"] if p.startswith((str(world.folder), "/etc/claude"))]
    assert len(ours) > 40

    def is_covered(path):
        # The fast path lists these again, for components.
        if path.endswith("/") and path.startswith(searched):
            return True
        if path in noted or any(each.startswith(f"{path}/") for each in noted):
            return True
        # What does not exist would show up in a folder's list, or bring a missing folder about.
        way = [str(folder) for folder in Path(path).parents]
        nearest = next(filter(os.path.exists, way))
        is_missing = any(() in (noted.get(each), noted.get(f"{each}/")) for each in way)
        return not os.path.lexists(path) and (f"{nearest}/" in noted or is_missing)

    missed = sorted({p for p in ours if not is_covered(p) and "no-rules" not in p})
    assert not missed, "\n".join(missed)


def codex_copy(project):
    return next(project.machine.home.glob(".codex/plugins/cache/*/a/*"))


def variable(name, value):
    return lambda project: project.machine.environment.update({name: value})


def excluding(project, file, key=None):
    write(project.machine.home, {file: "SKILL.md\n"})
    if key:
        project.machine.git_config(key, f"~/{file}")


CHANGES = {
    plain: {
        "edit": lambda p: same_size_edit(p.folder_of("a@m") / SKILL),
        "addition": lambda p: write(p.folder_of("b@m"), {"skills/extra/SKILL.md": "x"}),
        "cache": lambda p: same_size_edit(
            next(p.machine.plugman_home.glob("cache/m/a/*/*/*/*.md"))
        ),
        "settings": lambda p: p.settings.unlink(),
        "manifest": lambda p: edit(p.manifest, '"*"', "{ enabled = false }"),
        "personal": lambda p: write(
            p.path, {"plugman.local.toml": '[plugins]\n"a@m" = { enabled = false }\n'}
        ),
        "policy": lambda p: set_policy(p, strictKnownMarketplaces=[]),
        "revocation": lambda p: revoke(p, {"id": "b@m"}),
    },
    folder_marketplace: {
        "edit": lambda p: same_size_edit(p.path / "c" / SKILL),
        "link's target": lambda p: same_size_edit(p.path / "shared.md"),
        "addition": lambda p: write(p.path, {"c/skills/new/SKILL.md": skill()}),
        "among ignored files": lambda p: write(p.path, {"c/logs/kept.md": ""}),
        "mode": lambda p: (p.path / "c" / SKILL).chmod(0o755),
        "catalog": lambda p: edit(p.path / ".claude-plugin/marketplace.json", "./c", "./d"),
        "gitignore": lambda p: edit(p.path / ".gitignore", "built/", "other/"),
        "index": lambda p: p.git("add", "--force", "c/built/x"),
        "user's ignores": lambda p: excluding(p, ".config/git/ignore"),
        "configuration": lambda p: excluding(p, "ignores", "core.excludesFile"),
    },
    hosts: {
        "Codex's copy": lambda p: same_size_edit(codex_copy(p) / SKILL),
        "added in Codex": lambda p: write(codex_copy(p), {"skills/new/SKILL.md": skill()}),
        "Codex's list": lambda p: edit(p.machine.home / ".codex/config.toml", "true", "false"),
        "Copilot": lambda p: (p.path / ".github/copilot/settings.local.json").unlink(),
        "skill's link": lambda p: next(p.path.glob(".agents/skills/*")).unlink(),
    },
    personal: {
        "deleted": lambda p: (p.path / "plugman.local.toml").unlink(),
        "tracked": lambda p: p.git("add", "--force", "plugman.local.toml"),
    },
    server_rules: {
        "rule's variable": variable("DENIED", "good"),
        "server's variable": variable("TOOL", "bad"),
        "drop-in": lambda p: write(
            p.machine.home,
            {"managed/managed-settings.d/b.json": {"deniedMcpServers": [{"serverName": "s"}]}},
        ),
    },
    other_ban: {
        "ban": lambda p: edit(p.machine.home / "policy.json", "other@m", "a@m"),
        "revocation": lambda p: revoke(p, {"id": "b@m"}),
    },
    banned: {
        "lifted": lambda p: set_policy(p),
        "removed globally": lambda p: p.ok("remove", "--global", "a@m"),
    },
    stale_node_lockfile: {
        "edit": lambda p: same_size_edit(p.folder_of("n@other") / SKILL),
        "no npm": variable("PATH", os.devnull),
    },
}


@pytest.mark.parametrize(
    ("setup", "change"), [(setup, name) for setup in CHANGES for name in CHANGES[setup]]
)
@pytest.mark.sample(20)
def test_no_change_slips_past(world, installed, setup, change):
    project = setup(world, installed)
    before = project.run("sync")
    assert list(project.machine.plugman_home.glob("settled/*"))
    CHANGES[setup][change](project)
    assert project.run("sync") != before


def test_with_no_links_another_projects_data_does_not_slip_past(world, installed):
    project = no_links(world, installed)
    fast(project)
    (data_of(project.peer) / "notes").write_text("second")
    assert sabotaged(project, "plain_disk", 0, "sync").code == 0
    assert (data_of(project) / "notes").read_text() == "second"


@pytest.mark.parametrize("change", ["echo x >> {file}", "mv {skill} {old} && mv {new} {skill}"])
def test_an_edit_as_a_command_ends_is_not_taken_as_checked(world, market, project, change):
    """This `git` edits the working copy when it is asked about a personal file, as all checks do."""
    market.publish("a")
    project.ok("install")
    project.ok("install", "--local", "a@m")
    file, counter = project.folder_of("a@m") / SKILL, world.folder / "count"
    old, new = world.folder / "old", world.folder / "new"
    command = change.format(file=file, skill=file.parent, old=old, new=new)
    script = (
        f'#!/bin/sh\necho >> {counter}\n[ $(wc -l < {counter}) = "$AT" ] && {command}\n'
        f'exec {shutil.which("git")} "$@"\n'
    )
    write(world.folder, {"bin/git": Executable(script)})
    path = {"PATH": f"{world.folder}/bin:{PATH}"}
    project.ok("sync", "--verbose", env=path)
    for moment in range(1, len(counter.read_text()) + 1):
        counter.unlink()
        shutil.rmtree(old, ignore_errors=True)
        write(new, {"SKILL.md": "x\n"})
        project.ok("sync", "--verbose", env=path | {"AT": str(moment)})
        project.ok("sync")
        assert not file.read_text().endswith("x\n")


@pytest.mark.parametrize(
    "command",
    [["install"], ["remove", "a@m"], ["disable", "a@m"], ["rollback"], ["sync", "--reinstall"]],
)
def test_the_first_sync_after_a_change_is_fast(installed, command):
    installed.ok("install", "b@m")
    installed.ok(*command)
    assert fast(installed).out.startswith("Up to date")


def test_it_imports_next_to_nothing(installed):
    for command in (["sync"], ["hook", "session-start"]):
        result = installed.ok(
            *command, env={"PYTHONPROFILEIMPORTTIME": "1", "PYTHONPATH": f"{ROOT}/"}
        )
        after = result.err.partition(" plugman\n")[2]
        names = {line.rpartition("|")[2].strip() for line in after.splitlines()}
        assert "plugman.sync.note" in names
        assert not names & {"json", "pathlib", "re", "typing", "platformdirs", "plugman.store.home"}


def test_the_start_up_check_uses_the_notes_of_the_project_and_the_global_set(installed):
    installed.ok("marketplace", "add", "--global", "acme/m")
    installed.ok("install", "--global", "b@m")
    user = installed.at(installed.machine.plugman_home / "global")
    # Outside git, a new name in any folder above, such as another test's in /tmp, costs the note.
    wait_until(lambda: is_fast(traced(user, "sync")[1]))
    assert check(installed, installed.settings) == ""
    result, seen = traced(installed, "hook", "session-start")
    assert (result.text, is_fast(seen)) == ("", True)


@pytest.mark.parametrize("setup", [stale_node_lockfile, banned])
def test_the_start_up_check_repeats_a_warning_from_the_note(world, installed, setup):
    project = setup(world, installed)
    for note in project.machine.plugman_home.glob("settled/*"):
        note.unlink()
    said = check(project, project.settings)
    # Two syncs that ran at once may have cost each other their notes.
    check(project, project.settings)
    result, seen = traced(project, "hook", "session-start")
    assert (result.json["systemMessage"], is_fast(seen)) == (said, True)
    assert "warning:" in said
    write(project.machine.plugman_home, {"config.toml": "auto-sync = false\n"})
    project.run("sync")
    assert check(project, project.settings) == ""


def test_the_default_home_is_found_without_its_library(market, project):
    market.publish("a")
    project.machine.environment["PLUGMAN_HOME"] = ""
    project.ok("install", "a@m")
    seen = traced(project, "sync")[1]
    assert is_fast(seen) and "platformdirs" not in seen["modules"]


def test_a_damaged_note_costs_only_time(installed):
    (note,) = installed.machine.plugman_home.glob("settled/*")
    whole = note.read_bytes()
    for content in (b"", whole[:200], bytes(len(whole)), b'["key", "Up to date", {}, []]'):
        note.write_bytes(content)
        assert installed.ok("sync").out == "Up to date: 2 plugins installed\n"
        assert note.read_bytes() != content


def test_work_beside_a_folder_marketplace_does_not_end_it(world, installed):
    project = folder_marketplace(world, installed)
    write(project.path, {"src/app.py": "edited", "src/new.py": "", "c/built/y": ""})
    fast(project)


def test_state_that_keeps_changing_does_not_end_it(installed):
    settle(installed)
    for n in range(3):
        state = f"memory.db-{n}", "data/memory.db", f"skills/v1-0-0/log-{n}"
        write(installed.folder_of("a@m"), dict.fromkeys(state, str(n)))
        seen = traced(installed, "sync")[1]
        assert is_fast(seen)
        assert not [p for p in seen["paths"] if "memory.db" in p or re.search("/envs/.*/data/", p)]


def test_starting_claude_code_does_not_end_it(installed):
    start(installed)
    settle(installed)
    said, loaded = start(installed)
    assert (said, loaded.names) == ([""], ["a", "b"])
    fast(installed)


def another_project(world, project, *ids):
    other = world.project(machine=project.machine)
    other.ok("marketplace", "add", "acme/m")
    other.ok("install", *ids)
    return other


def test_a_project_with_other_plugins_does_not_end_it(world, market, installed):
    market.publish("c")
    other = another_project(world, installed, "c@m")
    assert fast(installed) == slow(installed)[0]
    other.ok("remove", "c@m")
    fast(installed)


def test_a_shared_file_is_parsed_only_once_after_its_change(world, market, installed):
    market.publish("c")
    another_project(world, installed, "c@m")
    assert any(p.endswith("values.json") for p in traced(installed, "sync")[1]["opened"])
    wait_until(lambda: not any(p.endswith(".json") for p in traced(installed, "sync")[1]["opened"]))


def test_one_more_project_with_the_same_plugins_does_not_end_it(world, installed):
    # The first to share a plugin links this project's data folder, which is a change of its own.
    another_project(world, installed, "a@m")
    installed.ok("sync")
    another_project(world, installed, "a@m")
    assert fast(installed) == slow(installed)[0]


def test_a_project_with_other_files_of_a_shared_plugin_ends_it(world, market, installed):
    another_project(world, installed, "a@m")
    installed.ok("sync")
    market.publish("a", "2.0.0")
    another_project(world, installed, "a@m")
    assert not is_fast(traced(installed, "sync")[1])


def test_no_edit_to_its_own_entries_in_a_shared_file_slips_past(world, market, installed):
    market.publish("c")
    another_project(world, installed, "c@m")
    name = next(id for id, on in installed.switches().items() if on).partition("@")[2]
    lists, home = installed.machine.claude_home / "plugins", installed.machine.plugman_home
    for path, old, new in [
        (lists / "known_marketplaces.json", f'"{name}"', '"plugman-000000000000"'),
        (lists / "known_marketplaces.json", f"envs/{name}", "envs/elsewhere"),
        (lists / "known_marketplaces.json", "{", "\ufeff{"),
        (lists / "installed_plugins.json", f'"a@{name}"', '"a@plugman-000000000000"'),
        (lists / "installed_plugins.json", f'"a@{name}"', f'"stray@{name}": [], "a@{name}"'),
        (lists / "installed_plugins.json", "{", "{{"),
        (home / "values.json", '"installed"', '"removed"'),
    ]:
        settle(installed)
        before = path.read_text()
        path.write_text(before.replace(old, new, 1), encoding="utf-8")
        assert not is_fast(traced(installed, "sync")[1]), (path.name, new)
        path.write_text(before)
