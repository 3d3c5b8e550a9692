"""Prompts, colour and tables."""

import os
import socket
import subprocess

import pytest

from support.files import hooks
from support.platforms import open_pty
from support.waiting import sync_until_noted
from support.world import PLUGMAN


def test_leaving_the_prompt_for_an_option_is_an_interruption(market, project):
    option = {"type": "string", "title": "Region", "description": "Where"}
    market.publish("a", userConfig={"region": option})
    project.ok("install", "a")
    keyboard, terminal = open_pty()
    os.write(keyboard, b"\x04")
    done = subprocess.run(
        [*PLUGMAN, "config", "set", "a", "region"],
        cwd=project.path,
        env=project.machine.variables(),
        stdin=terminal,
        capture_output=True,
        timeout=60,
    )
    os.close(keyboard)
    os.close(terminal)
    assert done.returncode == 130
    assert done.stderr.endswith(b"\nerror: interrupted\n")


def at_a_terminal(project, *arguments, env=None):
    ours, theirs = open_pty()
    subprocess.run(
        [*PLUGMAN, *arguments], cwd=project.path, env=project.machine.variables(env), stdout=theirs
    )
    said = os.read(ours, 65536).decode()
    os.close(ours)
    os.close(theirs)
    return said


def test_colour_is_for_terminals_that_want_it(market, project):
    market.publish("a")
    assert "\x1b" not in project.ok("install", "a@m").text
    assert "\x1b[" in at_a_terminal(project, "list")
    for variables in ({"NO_COLOR": "1"}, {"TERM": "dumb"}):
        said = at_a_terminal(project, "list", env=variables)
        assert said.splitlines() == project.ok("list").out.splitlines()


def test_tables_fit_80_columns_and_lose_nothing(world):
    market, far = world.market("a-marketplace-with-a-long-name"), world.repo("far")
    long = "a-plugin-whose-name-goes-on-for-a-good-while"
    far.publish("far")
    market.list("far", far.source)
    market.stage("a", dependencies=[long])
    market.publish(long, "1.0.0-alpha.20260101")
    project = world.project(market)
    project.ok("install", "a", "far")
    market.publish(long, "2.0.0")
    far.go_down()
    tables = [project.run(*line).out for line in (["list"], ["outdated"], ["marketplace", "list"])]
    assert [line for table in tables for line in table.splitlines() if len(line) > 80] == []
    assert f"{long}@{market.name} 1.0.0-alpha.20260101 dependency" in " ".join(tables[0].split())
    assert "could not fetch" in " ".join(tables[1].split())


def test_outdated_keeps_its_columns_beside_long_ids(world):
    market = world.market("claude-plugins-official", repo="anthropics/claude-plugins-official")
    names = ["a", "explanatory-output-style", "a-plugin-whose-name-goes-on-for-a-good-while"]
    project = world.project(market)
    for text, command in (("one", ["install", *names]), ("two", ["outdated"])):
        for name in names:
            market.stage(name, None, files={"README.md": text})
        newest = market.commit()
        title, *lines = project.ok(*command).out.splitlines()
    assert [x.index(f"({newest[:7]})") for x in lines if "(" in x] == [title.index("Newest")] * 3
    assert (len(lines), max(map(len, lines))) == (4, 80)


def test_help_fits_80_columns_and_starts_with_the_everyday_commands(project):
    lines = project.ok("--help").out.splitlines()
    assert max(map(len, lines)) <= 80
    assert lines.index("Every day:") < 10 < lines.index("Options:")


def test_a_long_patch_goes_to_the_pager_and_messages_wrap_between_words(market, project):
    market.publish("a")
    project.ok("install", "a")
    market.publish("a", files={"hooks/hooks.json": hooks(), "README.md": "line\n" * 50})
    paged = project.path / "paged"
    keyboard, terminal = open_pty()
    os.write(keyboard, b"p\nn\n")
    variables = {"PAGER": f"dd of={paged}", "COLUMNS": 60, "LINES": 24, "NO_COLOR": 1}
    for line in (["update"], ["install", "a@a-marketplace-with-a-long-name"]):
        subprocess.run(
            [*PLUGMAN, *line],
            cwd=project.path,
            env=project.machine.variables(variables),
            stdin=terminal,
            stderr=terminal,
            timeout=60,
        )
    said = b""
    while b"long-name`\r\n" not in said.partition(b"hint:")[2]:
        said += os.read(keyboard, 65536)
    os.close(keyboard)
    os.close(terminal)
    assert paged.read_text().count("+line\n") == 50 and b"+line" not in said
    assert b"hint: add it with\r\n  `plugman marketplace add SOURCE --name a-m" in said


@pytest.mark.parametrize(("encoding", "frame"), [("utf-8", "\u280b"), ("latin-1", "-")])
def test_slow_work_shows_a_spinner_that_is_gone_before_the_result(project, encoding, frame):
    ours, theirs = open_pty()
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/m.json"
        variables = project.machine.variables({"PYTHONIOENCODING": encoding, "NO_COLOR": 1})
        line = [*PLUGMAN, "marketplace", "add", url]
        process = subprocess.Popen(line, cwd=project.path, env=variables, stderr=theirs)
        os.close(theirs)
        said = b""
        with server.accept()[0] as connection:
            while b"Fetching" not in said:
                said += os.read(ours, 65536)
            connection.sendall(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n")
            while b"error:" not in said:
                said += os.read(ours, 65536)
            process.wait(60)
    os.close(ours)
    drawn, _, after = said.decode(encoding).partition("\x1b[?25h")
    assert drawn.startswith(f"\x1b[?25l{frame} Fetching {url} (")
    assert "\x1b[2Kerror: could not fetch" in after


@pytest.mark.needs("pty")
@pytest.mark.parametrize("command", ["sync", "list"])
def test_a_reader_that_has_gone_ends_a_command_in_silence(market, project, command):
    market.publish("a")
    project.ok("install", "a")
    sync_until_noted(project)
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(
        [*PLUGMAN, command],
        cwd=project.path,
        env=project.machine.variables(),
        stdout=writer,
        stderr=subprocess.PIPE,
    )
    os.close(writer)
    assert (done.returncode, done.stderr) == (1, b"")
