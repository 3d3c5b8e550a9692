"""`plugman config`: options reach the runtime and Claude Code, and secrets reach nothing else."""

import json

import pytest

from plugman import runtime
from plugman.system.errors import Invalid
from plugman.values.options import Option
from support import files
from support.mcp_server import declaration
from support.tools import ROOT

SECRET = "hunter22"


def option(type="string", **more):
    return {"type": type, "title": "Title", "description": "About", **more}


@pytest.fixture
def kit(install):
    return install(
        userConfig={
            "token": option(sensitive=True, required=True),
            "port": option("number", default=80, min=1),
            "note": option(),
        },
        mcpServers={
            "db": declaration(
                "${user_config.port}", "${user_config.note}", T="${user_config.token}"
            )
        },
        files={"skills/tell/SKILL.md": "${user_config.port} ${user_config.token}"},
    )


@pytest.mark.needs("modes")
def test_a_secret_is_set_without_a_terminal_and_never_shown(kit, project, keyring_file):
    assert "run `plugman config set kit@m token`" in kit.err
    assert "`port`" not in kit.err
    [server] = project.ok("mcp", "list", "--json").json["servers"]
    assert server["state"] == "needs-config"
    assert server["fix"] == "run `plugman config set kit@m token`"
    assert "`token` is required and not set" in project.ok("config", "get", "kit").err

    for words in (["token", SECRET], [f"token={SECRET}"]):
        refused = project.run("config", "set", "kit", *words)
        assert (refused.code, SECRET in refused.text) == (2, False)
    project.ok("config", "set", "kit", "token", stdin=f"{SECRET}\r\n")

    about = json.loads(project.ok("mcp", "call", "db", "about").out)
    assert (about["args"], about["env"]["T"]) == (["80", ""], SECRET)
    assert SECRET not in project.ok("config", "get", "kit", "--json").text
    assert (
        runtime.load(project.path)
        .skills["tell"]
        .render()
        .prompt.endswith("80 ${user_config.token}")
    )
    everything = files.read(project.path.parent).items()
    holders = {name.rpartition("/")[2] for name, data in everything if SECRET in str(data)}
    assert holders == {"keyring.json", ".credentials.json"}
    credentials = project.machine.claude_home / ".credentials.json"
    assert credentials.stat().st_mode & 0o077 == 0

    credentials.unlink()
    assert project.ok("config", "get", "kit", "token").out == "(hidden)\n"
    project.ok("config", "unset", "kit", "token")
    assert SECRET not in keyring_file.read_text()
    project.fails("config", "get", "kit", "token")


@pytest.mark.needs("sh")
def test_the_values_reach_claude_code(install, project):
    script = 'echo "$@" > "$HOME/given"; exec sleep 1'
    words = [f"${{user_config.{key}}}" for key in ("token", "port", "room")]
    install(
        userConfig={"token": option(sensitive=True), "port": option("number")},
        channels=[{"server": "chat", "userConfig": {"room": option(sensitive=True)}}],
        mcpServers={"chat": {"command": "sh", "args": ["-c", script, "sh", *words]}},
    )
    result = project.ok("config", "set", "kit", "token", "--from-env", "T", env={"T": SECRET})
    assert "there is no keyring" in result.err
    project.ok("config", "set", "kit", "port", "8080")
    project.ok("config", "set", "kit", "chat.room", stdin="lobby")
    project.claude(run_code=True)
    assert (project.machine.home / "given").read_text() == f"{SECRET} 8080 lobby\n"


def test_setting_and_unsetting_leave_the_rest_of_the_settings_as_written(kit, project):
    settings = project.machine.claude_home / "settings.json"
    settings.write_text(before := '{\n\t"theme":   "dark"\n}\n')
    assert "at least 1" in project.fails("config", "set", "kit", "port", "-1").err
    assert "did you mean `port`" in project.fails("config", "set", "kit", "prot", "1").err
    project.ok("config", "set", "kit", "port", "8080")
    assert project.ok("config", "get", "kit", "port").out == "8080\n"
    project.ok("config", "unset", "kit", "port")
    assert settings.read_text() == before


@pytest.mark.parametrize(
    ("declared", "good", "value", "bad"),
    [
        (option("number", max=9), ["1.5"], 1.5, [["ten"], ["nan"], ["10"], ["1", "2"]]),
        (option("boolean"), ["Yes"], True, [["maybe"]]),
        (option("directory"), [str(ROOT)], str(ROOT), [[__file__], ["/no/such"]]),
        (option("file"), [__file__], __file__, [["/"]]),
        (option(options=["a", "b"]), ["a"], "a", [["c"], [""]]),
        (option(multiple=True), ["a", "b"], ["a", "b"], [[]]),
    ],
)
def test_values_are_checked_by_type(declared, good, value, bad):
    assert Option("key", declared).parse(good) == value
    for words in bad:
        with pytest.raises(Invalid):
            Option("key", declared).parse(words)


def test_a_key_that_two_servers_have_needs_its_server_s_name(install, project):
    channels = [{"server": name, "userConfig": {"room": option()}} for name in "xy"]
    install(channels=channels, mcpServers={name: {"command": name} for name in "xy"})
    assert "say `x.room` or `y.room`" in project.fails("config", "set", "kit", "room", "1").err
    project.ok("config", "set", "kit", "y.room", "1")
    options = project.ok("config", "get", "kit", "--json").json["options"]
    assert [each["value"] for each in options] == [None, "1"]


def test_a_plugin_whose_files_are_gone_needs_a_sync(install, project):
    install()
    files.remove_tree(project.folder_of("kit@m"))
    assert project.fails("config", "get", "kit").err.endswith("hint: run `plugman sync`\n")
    project.ok("sync")
    assert "`kit` has no options" in project.ok("config", "get", "kit").err
