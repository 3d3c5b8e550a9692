"""`import`, `eject`, `remove` and `sync` lose no value, and move no secret to a wider scope."""

import os
import random
import shlex
import shutil
import subprocess
import sys

import pytest

from plugman.values.saved import value_hash, value_key
from support.faults import Snapshot, host_view, sabotaged, thorough
from support.files import read_json, remove_tree, write
from support.upstream import plugin_files
from support.values import ALL, OPTIONS, TOKEN, holders, host_id, manifest, notes, save, use, values

pytestmark = pytest.mark.usefixtures("with_options")


def set_token(project, token=TOKEN, *options):
    return project.ok("config", "set", *options, "a", "token", stdin=token)


def write_notes(project, text, id=None):
    write(notes(project, id or host_id(project)).parent, {"notes": text})


def run_claude_commands(project, result):
    for line in result.out.splitlines():
        project.claude_cli(*shlex.split(line)[1:])


def record_as_0_2(project, **facts):
    """Replace the home's record with the project's `owners.json`, and return that."""
    id, digest = host_id(project), project.lock_entries()["a@m"]["digest"]
    row = {"name": "a", "publisher": "git github.com/acme/m ", "id": id, "digests": [digest]}
    owners = project.machine.plugman_home / "envs" / id.partition("@")[2] / "owners.json"
    write(owners.parent, {owners.name: {"owners": [row | {"keyring": id} | facts]}})
    (project.machine.plugman_home / "values.json").unlink(missing_ok=True)
    return owners


@pytest.fixture
def pair(world, market):
    return [use(world.project(), market.source) for _ in range(2)]


class TestEjectAndReturn:
    @pytest.fixture(params=["marketplace", "renamed", "direct", "folder"])
    def used(self, request, world, market):
        """A project with `a` from one kind of source, and the id that Claude Code gives that."""
        project, id = world.project(), "a@m"
        if request.param == "direct":
            world.repo("a").publish("a", userConfig=OPTIONS)
            project.ok("install", "acme/a")
            (id,) = project.versions()
        elif request.param == "renamed":
            project.manifest.write_text('[marketplaces.mine]\nsource = "github"\nrepo = "acme/m"\n')
            project.ok("install", "a@mine")
        elif request.param == "folder":
            entries = [{"name": "a", "source": "./a"}]
            catalog = {"name": "m", "owner": {"name": "x"}, "plugins": entries}
            write(project.path / "m", {".claude-plugin/marketplace.json": catalog})
            write(project.path / "m/a", plugin_files("a", userConfig=OPTIONS))
            use(project, {"source": "directory", "path": "./m"})
        else:
            use(project, market.source)
        set_token(project)
        project.ok("config", "set", "a", "team", "red")
        write_notes(project, "mine")
        return project, id

    def test_with_nothing_done_in_between(self, used):
        project, id = used
        for _ in range(2):
            assert "before" not in project.ok("eject").err
            assert values(project, id) == ALL
            assert "warning" not in project.ok("sync", "--offline").err
            assert values(project) == ALL

    def test_with_what_claude_code_s_own_install_changed(self, used):
        project, id = used
        run_claude_commands(project, project.ok("eject"))
        save(project, id, "rotated", text="later")
        assert "warning" not in project.ok("sync").err
        assert values(project) == ("rotated", "red", "later")
        write_notes(project, "latest")
        project.ok("eject")
        assert values(project, id) == ("rotated", "red", "latest")

    def test_after_an_uninstall_there_or_the_loss_of_plugman_s_home(self, market, project):
        save(use(project, market.source), host_id(project))
        run_claude_commands(project, project.ok("eject"))
        project.claude_cli("plugin", "uninstall", "a@m", "--scope", "local")
        remove_tree(project.machine.plugman_home)
        project.ok("sync")
        assert values(project) == ALL

    def test_when_an_earlier_release_did_the_eject(self, market, project):
        """That moved the values to Claude Code's id, and left a row in `owners.json`."""
        use(project, market.source).ok("eject")
        save(project, "a@m")
        owners = record_as_0_2(project)
        project.ok("sync")
        assert (values(project), owners.exists()) == (ALL, False)

    def test_two_publishers_that_are_ejected_to_one_id(self, world, market):
        (other := world.market("m", repo="other/m")).publish("a", userConfig=OPTIONS)
        one, two = use(world.project(), market.source), use(world.project(), other.source)
        save(one, host_id(one))
        one.ok("eject")
        two.ok("eject")
        assert values(two, "a@m") == (None, None, None)
        for project in (one, two):
            project.ok("sync")
        assert (values(one), values(two)) == (ALL, (None, None, None))

    @pytest.mark.parametrize("newer", ["ours", "theirs"])
    def test_when_both_sides_have_data_the_newer_stays(self, world, market, project, newer):
        use(project, market.source)
        for text, id in {"ours": host_id(project), "theirs": "a@m"}.items():
            write_notes(project, text, id)
            os.utime(notes(project, id), (0, 2000 if text == newer else 1000))
        os.utime(notes(project, "a@m").parent, (0, 1000))
        use(world.project(), market.source)

        project.ok("eject")

        aside = notes(project, "a@m").parents[1].glob("a-m-before-*/notes")
        assert values(project, "a@m")[2] == newer
        assert [each.read_text() for each in aside] == ["theirs"] * (newer == "ours")

    def test_no_command_installs_from_another_marketplace_of_that_name(self, world, market):
        (other := world.market("m", repo="other/m")).publish("a", "6.0.0")
        project = use(world.project(), market.source)
        project.claude_cli("plugin", "marketplace", "add", other.repo)
        result = project.ok("eject", "--json")
        assert result.json == {"commands": []}
        assert "`claude plugin marketplace remove m` frees the name" in result.err

        project.claude_cli("plugin", "marketplace", "remove", "m")
        project.ok("sync")
        assert project.ok("eject", "--json").json["commands"] == [
            "claude plugin marketplace add acme/m --scope local",
            "claude plugin install a@m --scope local",
        ]

    def test_with_no_manifest_and_no_lock(self, market, project):
        save(use(project, market.source), host_id(project))
        project.manifest.unlink()
        project.lock.unlink()
        assert "claude plugin install a@m" in project.ok("eject").out
        assert (values(project, "a@m"), host_view(project)) == (ALL, {})

    def test_a_full_disk_changes_nothing_that_loads(self, world, market, project):
        save(use(project, market.source), host_id(project))
        project.ok("sync")
        before, snapshot = project.state(), Snapshot(world, world.machine.home, project.path)
        settings = read_json(project.settings)
        count = int(sabotaged(project, "count", 0, "eject").err.rpartition("steps: ")[2])
        steps = range(count) if thorough() else [0, *random.Random(1).sample(range(count), 3)]
        for step in steps:
            snapshot.restore()
            if sabotaged(project, "fill_disk", step, "eject").code and host_view(project):
                assert (project.state(), values(project)) == (before, ALL), step
            project.ok("sync")
            assert (read_json(project.settings), values(project)) == (settings, ALL), step


class TestWhat02Recorded:
    def test_a_confirmed_version_gets_new_values_offline(self, world, market):
        one = use(world.project(), market.source)
        market.publish("a", "2.0.0", userConfig=OPTIONS)
        two = use(world.project(), market.source)
        for each in (one, two):
            record_as_0_2(each, is_installed=True, confirmed=[each.lock_entries()["a@m"]["digest"]])
        market.go_down()
        set_token(one)
        assert (values(one)[0], values(two)[0]) == (TOKEN, TOKEN)

    def test_a_copy_of_claude_code_s_secret_goes_with_the_plugin(self, market, project):
        use(project, market.source)
        for id in ("a@m", host_id(project)):
            save(project, id, text=None)
        copies = {value_key("token", None, is_secret=True): ["a@m", value_hash(TOKEN)]}
        record_as_0_2(project, is_installed=True, copies=copies)
        project.ok("remove", "a")
        assert holders(project) == ["a@m"]


def test_values_of_an_unknown_publisher_are_set_aside(market, project):
    save(project, host_id(project))
    assert "of an unknown publisher" in project.ok("install", "a").err
    (aside,) = holders(project)
    assert (values(project), values(project, aside)) == ((None, None, None), ALL)


class TestAProjectSOwnSecret:
    @pytest.fixture
    def own(self, pair):
        set_token(pair[0])
        set_token(pair[1], "own", "--local")
        return pair[1]

    def test_is_not_ejected_to_the_machine(self, world, market, pair, own):
        assert "does not get this project's own `token`" in own.ok("eject").err
        third = use(world.project(), market.source)
        assert [values(own, "a@m")[0], values(pair[0])[0], values(third)[0]] == [TOKEN] * 3
        own.ok("sync")
        assert values(own)[0] == "own"

    def test_stays_its_own_when_it_moves_or_the_record_is_lost(self, world, pair, own):
        moved = own.at(shutil.move(own.path, world.folder / "moved"))
        moved.ok("sync")
        remove_tree(world.machine.plugman_home)
        for project in (moved, pair[0]):
            project.ok("sync")
        assert (values(moved)[0], values(pair[0])[0]) == ("own", TOKEN)
        moved.ok("config", "unset", "a", "token")
        assert (values(moved)[0], holders(moved, "own")) == (TOKEN, [])

    def test_reaches_its_worktrees_and_no_clone(self, world, pair, own):
        own.commit()
        own.git("worktree", "add", "--quiet", world.folder / "tree")
        own.git("clone", "--quiet", ".", world.folder / "clone")
        tree, clone = own.at(world.folder / "tree"), own.at(world.folder / "clone")
        for project in (tree, clone):
            project.ok("sync")
        assert (values(tree)[0], values(clone)[0]) == ("own", TOKEN)
        set_token(own, "rotated", "--local")
        assert "(this project only)" in tree.ok("config", "get", "a").out
        assert "goes on using the main checkout's" in set_token(tree).err
        assert values(tree)[0] == "rotated"

        save(tree, host_id(tree), "entered there", team=None, text=None)
        tree.ok("sync")
        assert [values(each)[0] for each in (own, pair[0])] == ["rotated", TOKEN]
        for _ in range(2):
            tree.ok("config", "unset", "--local", "a", "token")
        assert {values(each)[0] for each in (tree, *pair)} == {TOKEN}


@pytest.mark.needs("links", "sh")
class TestTheDataFolder:
    @pytest.mark.parametrize("end", ["remove a", "eject", "cache prune"])
    def test_a_virtual_environment_outlives_the_project_that_made_it(self, pair, end):
        one, two = pair
        venv = notes(one, host_id(one)).with_name("venv")
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
        (venv / "bin/tool").write_text(f"#!{venv}/bin/python\nprint('works')\n")
        (venv / "bin/tool").chmod(0o755)
        if end == "cache prune":
            remove_tree(one.path)
        (two if end == "cache prune" else one).ok(*end.split())
        two.ok("sync")
        tool = notes(two, host_id(two)).with_name("venv") / "bin/tool"
        assert subprocess.check_output([tool], text=True) == "works\n"

    @pytest.mark.parametrize("text", [None, "afresh"])
    def test_that_a_plugin_deletes_and_remakes_is_shared_again(self, pair, text):
        one, two = pair
        write_notes(two, "mine")
        one.ok("sync")
        folder = notes(one, host_id(one)).parent
        subprocess.run(["sh", "-c", 'rm -rf "$0"; mkdir "$0"', folder], check=True)
        if text:
            write_notes(one, text)
        assert "no longer the shared one" in one.run("doctor").text
        one.ok("sync")
        assert values(one)[2] == values(two)[2] == (text or "mine")
        kept = [each.read_text() for each in folder.parent.glob("*-before/notes")]
        assert (folder.is_symlink(), kept) == (True, ["mine"] if text else [])

    def test_that_has_really_forked_is_reported_until_it_is_moved_away(self, world, pair):
        one, two = pair
        notes(one, host_id(one)).parent.unlink()
        write_notes(one, "of one")
        write_notes(two, "of the other")
        for result in (one.ok("sync"), one.run("doctor")):
            assert "differs from what other projects share" in result.text
        one = one.at(shutil.move(one.path, world.folder / "moved"))
        one.ok("sync")
        assert (values(one)[2], values(two)[2]) == ("of one", "of the other")
        notes(one, host_id(one)).parent.rename(world.folder / "away")
        one.ok("sync")
        assert values(one)[2] == "of the other"
        assert "differs" not in one.run("doctor").text


class TestManagedOptions:
    @pytest.fixture
    def manage(self, world):
        folder = world.new_folder("managed")
        world.machine.environment["PLUGMAN_MANAGED_SETTINGS_DIR"] = str(folder)
        return lambda settings: write(folder, {"managed-settings.json": settings})

    SETTINGS = {"pluginConfigs": {"a@m": {"options": {"team": "managed"}}}}  # noqa: RUF012

    def test_outrank_the_user_s_until_they_are_lifted(self, manage, pair):
        one, two = pair
        one.ok("config", "set", "a", "team", "red")
        manage(self.SETTINGS)
        for project in pair:
            project.ok("sync")
        assert "your administrator has set" in one.ok("config", "set", "a", "team", "blue").err
        assert (values(one)[1], two.ok("config", "get", "a", "team").out) == (
            "managed",
            "managed\n",
        )
        manage({})
        one.ok("sync")
        assert (values(one)[1], values(two)[1]) == ("blue", "blue")

    def test_reach_no_other_marketplace_of_that_name(self, world, market, manage):
        manage(self.SETTINGS | {"extraKnownMarketplaces": {"m": {"source": market.source}}})
        (other := world.market("m", repo="other/m")).publish("a", userConfig=OPTIONS)
        assert values(use(world.project(), other.source))[1] is None
        assert values(use(world.project(), market.source))[1] == "managed"


class TestAfterAnImport:
    @pytest.fixture
    def imported(self, world, market):
        project = world.project().install_natively(market.repo)
        project.ok("import", "--global")
        return project

    def test_eject_says_that_claude_code_s_copy_is_older(self, market, imported):
        market.publish("a", "2.0.0", userConfig=OPTIONS)
        imported.ok("update", "--global", "--yes")
        result = imported.ok("eject", "--global")
        assert "own copy of a@m is at 1.0.0, where plugman had 2.0.0" in result.err
        run_claude_commands(imported, result)
        assert imported.claude().skills == ["a:v2-0-0"]

    def test_remove_does_not_switch_claude_code_s_copy_back_on(self, imported):
        def switch():
            return read_json(imported.machine.claude_home / "settings.json")["enabledPlugins"][
                "a@m"
            ]

        assert "own copy stays off" in imported.ok("remove", "--global", "a").err
        assert imported.claude().names == []
        for words in (["sync"], ["eject"], ["rollback"]):
            imported.ok(*words, "--global")
            assert switch() is False, words
        assert imported.claude().names == ["a"]
        imported.ok("eject", "--global")
        assert switch() is True

    def test_rolling_the_import_back_does(self, imported):
        imported.ok("rollback", "--global")
        assert [each["source"] for each in imported.claude().plugins] == ["a@m"]


@pytest.mark.needs("links", "signals")
def test_a_random_walk_agrees_with_a_simple_model(world, market):
    """Each publisher has one token and one note, and a project may have its own token."""
    (other := world.market("m", repo="other/m")).publish("a", userConfig=OPTIONS)
    chance, sources = random.Random(1), [market.source, other.source]
    publisher = {use(world.project(), market.source): 0 for _ in range(3)}
    installed, tokens, texts, own = set(publisher), {}, {}, {}
    for step in range(600 if thorough() else 20):
        project = chance.choice([*publisher])
        at, word = publisher[project], f"word{step}"
        actions = ["set", "local", "unset", "enter", "write", "eject", "switch", "kill"]
        action = chance.choice(actions) if project in installed else "return"
        if action == "set":
            set_token(project, word)
            own.pop((project, at), None)
            tokens[at] = word
        elif action == "local":
            set_token(project, word, "--local")
            own[project, at] = word
        elif action == "unset":
            project.ok("config", "unset", "a", "token")
            own.pop((project, at), None) or tokens.pop(at, None)
        elif action == "enter":
            save(project, host_id(project), word, team=None, text=None)
            project.ok("sync")
            own.update({(project, at): word}) if (project, at) in own else tokens.update({at: word})
        elif action == "write":
            write_notes(project, word)
            texts[at] = word
        elif action == "eject":
            project.ok("eject")
            installed.remove(project)
        elif action == "return":
            project.ok("sync")
            installed.add(project)
        else:
            publisher[project] = 1 - at
            project.manifest.write_text(manifest(sources[1 - at]))
            project.lock.unlink()
            project.ok("lock")
            if action == "kill":
                sabotaged(project, "kill", chance.randrange(70), "sync")
            project.ok("sync")
        for each in installed:
            at = publisher[each]
            wanted = own.get((each, at), tokens.get(at)), None, texts.get(at)
            assert values(each) == wanted, (step, action)
        assert values(project, "a@m")[0] not in own.values()


def test_eject_s_commands_do_not_install_from_a_stale_catalog(world, market, project):
    market.publish("old")
    project.claude_cli("plugin", "marketplace", "add", market.repo)
    market.publish("new")
    project.ok("install", "new@m")
    run_claude_commands(project, project.ok("eject"))
    assert project.claude().names == ["new"]
