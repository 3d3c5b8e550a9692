"""Adopting a set-up that the real `claude plugin install` made, and leaving again."""

import shlex
import subprocess
from pathlib import Path

import pytest

from plugman.system.text import shell_quote
from support import claude
from support.files import hooks, read_json, write
from support.upstream import needs
from support.values import WITH_KEYCHAIN
from support.waiting import wait_until


@pytest.fixture
def user(world, market):
    """An empty project on a machine whose Claude Code knows `m`."""
    market.commit()
    project = world.project()
    project.claude_cli("plugin", "marketplace", "add", market.repo)
    return project


def install(project, *ids, scope="project"):
    project.claude_cli("plugin", "marketplace", "update", "m")
    for id in ids:
        project.claude_cli("plugin", "install", id, "--scope", scope)


def records(project):
    return project.machine.claude_home / "plugins/installed_plugins.json"


def test_a_project_is_locked_at_the_commits_already_installed(world, market, user):
    far = world.repo("far")
    approved = far.publish("far", None)
    market.list("far", {"source": "url", "url": far.url, "sha": approved})
    tagged = market.release("lib", "1.0.0")
    market.release("lib", "2.0.0")
    market.stage("off")
    market.stage("mine")
    installed = market.publish("app", dependencies=[needs("lib", "^1")])
    install(user, "app@m", "off@m", "far@m")
    install(user, "mine@m", scope="user")
    user.claude_cli("plugin", "disable", "off@m", "--scope", "project")
    write(user.machine.claude_home, {"plugins/data/app-m/notes": "kept"})
    before = user.claude().skills
    market.list("far", {"source": "url", "url": far.url, "sha": far.publish("far", "9.0.0")})
    market.release("lib", "1.1.0")
    market.publish("app", "2.0.0")

    untouched = user.state()
    planned = user.ok("import", "--dry-run").out.splitlines()
    assert (planned[0], user.state()) == (
        "Would lock 4 plugins from Claude Code, as installed",
        untouched,
    )

    result = user.ok("import")

    assert "warning" not in result.err
    assert result.out.splitlines() == [
        "Locked 4 plugins from Claude Code, as installed",
        *planned[1:4],
        "+ off@m 1.0.0 (disabled)",
        "They are listed in:",
        f"  {user.manifest}",
        f"  {user.lock}",
    ]
    assert {id: (p["commit"], p["direct"], p["enabled"]) for id, p in user.plugins().items()} == {
        "app@m": (installed, True, True),
        "far@m": (approved, True, True),
        "lib@m": (tagged, False, True),
        "off@m": (installed, True, False),
    }
    loaded = user.claude()
    assert loaded.skills == before
    assert sorted(p["source"] for p in loaded.plugins if p["source"].endswith("@m")) == ["mine@m"]
    (notes,) = user.machine.claude_home.glob(f"plugins/data/app-plugman-{'?' * 12}/notes")
    assert notes.read_text() == "kept"
    world.teammate(user).ok("sync")
    manifest = user.manifest.read_text()
    assert user.ok("import").out == "Up to date: 4 plugins installed\n"
    assert user.manifest.read_text() == manifest


def test_a_commit_that_no_catalog_approves_is_imported_as_a_pin(world, market, user):
    far = world.repo("far")
    installed = far.publish("far", None, files={"hooks/hooks.json": hooks()})
    market.list("far", {"source": "url", "url": far.url})
    install(user, "far@m")
    market.entries["far"]["source"]["sha"] = far.publish("far", "2.0.0")
    market.git("checkout", "--quiet", "--orphan", "rewritten")
    market.commit()
    market.git("branch", "--move", "--force", "main")
    user.claude_cli("plugin", "marketplace", "update", "m")

    assert "hook" not in user.ok("import").out
    assert f'commit = "{installed[:12]}"' in user.manifest.read_text()
    assert user.plugins()["far@m"]["commit"] == installed


def test_it_says_what_it_could_not_lock_and_what_was_edited(world, market, user):
    far = world.repo("far")
    far.publish("far")
    market.list("far", {"source": "url", "url": far.url})
    market.publish("a", files={"notes.md": "published"})
    install(user, "a@m", "far@m", scope="user")
    copy = Path(read_json(records(user))["plugins"]["a@m"][0]["installPath"])
    write(copy, {"notes.md": "edited"})
    far.go_down()
    assert "add `--global`" in user.fails("import").err

    result = user.run("import", "--global")

    assert (result.code, "the lock was written without far@m" in result.err) == (1, True)
    assert "could not lock `far@m`, which stays with Claude Code: could not fetch" in result.err
    assert "the installed copy of a@m differs from its source: notes.md (modified)" in result.err
    assert (copy / "notes.md").read_text() == "edited"
    assert user.claude().names == ["a", "far"]


def test_version_one_of_the_install_records(market, user):
    installed = market.publish("a")
    install(user, "a@m", scope="user")
    record = read_json(records(user))["plugins"]["a@m"][0]
    del record["scope"]
    write(records(user).parent, {records(user).name: {"version": 1, "plugins": {"a@m": record}}})
    market.publish("a", "2.0.0")

    user.ok("import", "--global")

    assert user.plugins("--global")["a@m"]["commit"] == installed


def test_a_team_s_settings_are_enough_and_a_plugin_that_cannot_resolve_is_left_out(world, market):
    market.stage("a")
    market.publish("needy", dependencies=["ghost"])
    project = world.project()
    settings = {
        "extraKnownMarketplaces": {"m": {"source": market.source}},
        "enabledPlugins": {"a@m": True, "needy@m": True},
    }
    write(project.path, {".claude/settings.json": settings})

    for command in ("init", "import"):
        result = project.run(command, "--json")
        assert (result.code, list(result.json["left_out"])) == (1, ["needy@m"])
        assert project.versions() == {"a@m": "1.0.0"}


@pytest.mark.parametrize("command", ["init", "import"])
def test_a_person_s_own_plugin_never_enters_the_team_s_files(world, market, user, command):
    market.publish("a")
    (private := world.market("private")).publish("mine")
    install(user, "a@m")
    user.claude_cli("plugin", "marketplace", "add", private.repo, "--scope", "local")
    install(user, "mine@private", scope="local")

    assert "`plugman import --local`" in user.ok(command).err
    assert "private" not in user.manifest.read_text() + user.lock.read_text()
    assert user.claude().names == ["a", "mine"]

    user.commit()
    user.ok("import", "--local")
    assert [id for id, each in user.plugins().items() if each["personal"]] == ["mine@private"]
    assert (user.claude().names, user.git("status", "--porcelain")) == (["a", "mine"], "")
    assert "--local" not in user.ok("import").err


def test_a_fresh_clone_lists_each_plugin_once(world, market, user):
    market.publish("a")
    install(user, "a@m")
    user.ok("import")
    teammate = world.teammate(user)
    write(teammate.path, {".claude/settings.json": {"enabledPlugins": {"a@m": True}}})
    assert teammate.ok("list", "--json").json["others"] == []


def test_eject_loses_nothing(market, user):
    market.stage("later")
    market.publish("a")
    install(user, "a@m")
    data = user.machine.claude_home / "plugins/data"
    write(data, {"a-m/notes": "before"})
    user.ok("import")
    user.ok("install", "later@m")
    next(data.glob("a-plugman-*/notes")).write_text("since")

    commands = user.ok("eject").out.splitlines()

    assert commands == [
        "claude plugin marketplace update m",
        "claude plugin install later@m --scope local",
    ]
    for command in commands:
        user.claude_cli(*shlex.split(command)[1:])
    assert sorted(each["source"] for each in user.claude().plugins) == ["a@m", "later@m"]
    assert (data / "a-m/notes").read_text() == "since"
    assert [each.read_text() for each in data.glob("a-m-before-*/notes")] == ["before"]


def test_eject_names_a_local_marketplace_from_any_folder(world):
    project = world.project()
    catalog = {"name": "here", "owner": {"name": "x"}, "plugins": [{"name": "a", "source": "./a"}]}
    write(project.path / "m", {".claude-plugin/marketplace.json": catalog, "a/commands/x.md": "x"})
    project.ok("marketplace", "add", "./m")
    project.ok("install", "a")
    folder = shell_quote(str(project.path / "m"))
    assert f"marketplace add {folder} " in project.at("m").ok("eject").out


@pytest.mark.parametrize("kind", ["renamed", "renamed, as its name is taken", "path", "inline"])
def test_the_commands_that_eject_prints_work(world, market, kind):
    project, name = world.project(), "m" if kind == "renamed" else "mine"
    market.publish("a")
    source = 'source = "github", repo = "acme/m"'
    if kind == "path":
        market.git("mv", ".claude-plugin/marketplace.json", "catalog.json")
        market.git("commit", "--message=move")
        source += ', path = "catalog.json"'
    elif kind == "inline":
        world.repo("a").publish("a")
        entry = '{name = "a", source = {source = "github", repo = "acme/a"}}'
        source = f'source = "settings", name = "mine", plugins = [{entry}]'
    elif kind != "renamed":
        world.market("m", repo="other/m").publish("b")
        project.claude_cli("plugin", "marketplace", "add", "other/m")
    project.manifest.write_text(f"[marketplaces]\nmine = {{{source}}}\n")
    project.ok("install", "a@mine")
    [id] = [id for id, is_on in project.switches().items() if is_on]
    data = project.machine.claude_home / "plugins/data"
    write(data / id.replace("@", "-"), {"notes": "kept"})

    for line in project.ok("eject").out.splitlines():
        project.claude_cli(*shlex.split(line)[1:])

    loaded = project.claude()
    assert ([p["source"] for p in loaded.plugins], loaded.skills) == ([f"a@{name}"], ["a:v1-0-0"])
    assert (data / f"a-{name}/notes").read_text() == "kept"


def test_additional_marketplaces_are_imported(world, market):
    market.publish("a")
    project = world.project()
    declared = {
        "additionalMarketplaces": {"m": {"source": market.source}},
        "enabledPlugins": {"a@m": True},
    }
    write(project.path, {".claude/settings.json": declared})
    native = world.twin(project)
    write(native.machine.claude_home, {"settings.json": declared})

    project.ok("import")

    assert project.versions() == {"a@m": "1.0.0"}
    theirs = native.claude(env={"CLAUDE_CODE_SYNC_PLUGIN_INSTALL": "1"})
    assert project.claude().skills == theirs.skills == ["a:v1-0-0"]


def test_it_fails_if_nothing_can_be_locked(market, user):
    market.publish("a")
    install(user, "a@m")
    user.claude_cli("plugin", "marketplace", "add", market.repo, "--scope", "project")
    market.go_down()
    assert "a@m: could not fetch" in user.fails("import").err
    assert not user.manifest.exists()


def test_a_channel_stays_with_claude_code(market, user):
    market.stage("a")
    market.publish("chat", channels=[{"server": "s"}], mcpServers={"s": {"command": "true"}})
    install(user, "a@m", "chat@m")
    assert "it is a channel" in user.ok("import", "--json").json["left_out"]["chat@m"]
    assert "chat@m" in [each["source"] for each in user.claude().plugins]
    assert "the channel of chat@m will not start" in user.ok("install", "chat@m").err


def test_init_sets_up_a_repository_that_has_only_a_channel(market, user):
    market.publish("chat", channels=[{"server": "s"}], mcpServers={"s": {"command": "true"}})
    install(user, "chat@m")
    assert "it is a channel" in user.ok("init").err
    assert (user.lock.exists(), user.claude().names) == (True, ["chat"])


def test_a_mod_finds_its_store(market, user):
    counter = """export function register(on) {
      on('session.start', async ($, e, next) => {
        await $.store.set('starts', ((await $.store.get('starts')) ?? 0) + 1)
        return next(e)
      })
    }"""
    files = {"hooks/hooks.json": {"modules": ["./register.js"]}, "hooks/register.js": counter}
    market.publish("my.mod", files=files)
    install(user, "my.mod@m")
    store = user.machine.claude_home / "plugins/store"

    def start(count):
        with claude.session(user.path, user.machine.variables(), run_code=True):
            wait_until(lambda: {"starts": count} in map(read_json, store.glob("*.json")))

    start(1)
    user.ok("import")
    start(2)
    user.ok("eject")
    start(3)


def test_secrets_in_the_keychain_are_named(market, user):
    token = {"type": "string", "title": "T", "description": "T", "sensitive": True}
    market.stage("plain")
    market.publish("a", userConfig={"token": token})
    install(user, "a@m", "plain@m")
    line = [*WITH_KEYCHAIN, "import"]
    done = subprocess.run(line, cwd=user.path, env=user.machine.variables(), capture_output=True)
    assert (done.returncode, done.stderr.count(b"have to be entered again")) == (0, 1)
    assert b"the secrets of a@m" in done.stderr


def test_declared_marketplaces_are_imported_even_with_no_plugin(world, market):
    project, own = world.project(), world.market("own")
    declared = {"m": {"source": market.source}, "bad": {"source": {"source": "unheard-of"}}}
    personal = {"extraKnownMarketplaces": {"own": {"source": own.source}}}
    write(project.path, {".claude/settings.json": {"extraKnownMarketplaces": declared}})
    write(project.path, {".claude/settings.local.json": personal})
    result = project.ok("import", "--json")
    assert list(result.json["left_out"]) == ["bad"]
    assert "adding the marketplace `m` (acme/m)" in result.err
    assert project.ok("marketplace", "list").out == "m  acme/m\n"
    project.ok("import", "--local")
    assert project.ok("marketplace", "list").out == "m    acme/m\nown  acme/own\n"


def test_a_subfolders_plugin_may_come_from_a_marketplace_that_the_root_declares(world, market):
    market.publish("a")
    project, folders = world.project(), ["my app", "web"]
    declared = {"extraKnownMarketplaces": {"m": {"source": market.source}}}
    write(project.path, {".claude/settings.json": declared})
    for folder in folders:
        write(project.path / folder, {".claude/settings.json": {"enabledPlugins": {"a@m": True}}})
    project.commit()
    assert "+ a@m 1.0.0\n" in project.ok("import").out
    loaded = [project.at(each).plugins()["a@m"]["loaded"] for each in (".", *folders)]
    assert loaded == [False, True, True]
