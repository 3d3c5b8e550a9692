"""`validate --strict` finds at least what `claude plugin validate --strict` finds."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from support import claude, manifests
from support.files import Executable, hooks, skill, write
from support.manifests import MANIFEST, PLAIN, URL, Case
from support.tools import require

PLUGINS_PER_RUN = 500
SCRIPT = {"hooks/hooks.json": hooks('"${CLAUDE_PLUGIN_ROOT}"/run.sh')}
FRONT_MATTER = [
    "name: a",
    "description: [a",
    "description: D\nname: [a]",
    "description: D\nshell: fish",
    "description: D\nmetadata: a",
    "description: D\nallowed-tools: {a: b}",
    "description: D\nallowed-tools: [[a]]",
    "- a",
]
MISTAKES = [
    Case({MANIFEST: {"mcpservers": {}}}),
    Case({MANIFEST: {"category": "a"}}),
    Case({".claude-plugin/commands/go.md": skill()}),
    Case({"CLAUDE.md": "Hello"}),
    Case(SCRIPT),
    Case(SCRIPT | {"run.sh": "#!/bin/sh\n"}),
    Case({"hooks/hooks.json": hooks("${CLAUDE_PLUGIN_ROOT}/run.sh"), "run.sh": Executable()}),
    Case({"hooks/hooks.json": {"hooks": manifests.events(PLAIN | {"timeout": "5"}, "Stop")}}),
    Case({".mcp.json": {"s": {"type": "http", "url": URL, "headers": {"Authorization": "a1"}}}}),
    *(
        Case({path: text})
        for path in ("skills/a/SKILL.md", "commands/a.md", "agents/a.md")
        for text in ["Do it.\n", *(f"---\n{each}\n---\nDo it.\n" for each in FRONT_MATTER)]
    ),
]


def host(project, *arguments):
    return subprocess.run(
        [require("claude"), "plugin", *map(str, arguments)],
        env=project.machine.variables(claude.QUIET),
        cwd=project.path,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=120,
    )


def host_findings(project, folder):
    """One message for each plugin that it finds fault with."""
    report, found = json.loads(host(project, "validate", "--strict", "--json", folder).stdout), {}
    for file in [report["manifest"], *report["contents"]]:
        for each in file["errors"] + file["warnings"]:
            listed = re.match(r"plugins[.\[](\d+)", each["path"])
            name = f"p{listed[1]}" if listed else Path(file["file"]).relative_to(folder).parts[0]
            found[name] = f"{each['path']}: {each['message']}"
    return found


def our_findings(project, folder):
    problems = project.run("validate", "--strict", "--json", folder).json["problems"]
    return {each["plugin"] for each in problems}


def test_whatever_the_host_finds_is_found(world):
    project, missed, total = world.project(in_git=False), [], 0
    cases = [*MISTAKES, *manifests.sample(200)]
    for start in range(0, len(cases), PLUGINS_PER_RUN):
        some = cases[start : start + PLUGINS_PER_RUN]
        with manifests.marketplace(world, some) as (folder, names):
            theirs, ours = host_findings(project, folder), our_findings(project, folder)
        total += len(theirs)
        assert "base" not in ours
        for name, case in zip(names, some, strict=True):
            if name not in ours and (name in theirs or case in MISTAKES):
                missed.append(f"{case.change or case.documents}: {theirs.get(name)}")

    assert not missed, f"{len(missed)} of {total}:\n" + "\n".join(missed[:60])
    assert total > len(cases) / 4


def test_a_sound_plugin_passes_both(world):
    project = world.project(in_git=False)
    cases = [Case(SCRIPT | {"run.sh": Executable(), ".mcp.json": {"s": manifests.SERVERS[2]}})]
    with manifests.marketplace(world, cases) as (folder, _):
        assert (host_findings(project, folder), our_findings(project, folder)) == ({}, set())


def test_a_strict_tag_refuses_a_mistake(world, market):
    author = world.project().at(market.path)
    market.publish("a", description="D", author={"name": "A"}, mcpservers={})

    refusal = author.fails("tag", "--strict", "plugins/a").err

    assert "ignores `mcpservers`; did you mean `mcpServers`?" in refusal
    assert market.git("tag") == ""


@pytest.mark.parametrize(
    "name",
    [
        *("inline", "Synced", "skills-dir", "claude-plugin-test", "builtin", "claudeai-x"),
        *("claude-directory", "claude-tag-plugins", "anthropic-plugin-directory"),
    ],
)
def test_a_marketplace_name_that_the_host_refuses_is_refused(world, name):
    project, folder = world.project(), world.new_folder("market")
    catalog = {"name": name, "owner": {"name": "A"}, "plugins": []}
    write(folder, {".claude-plugin/marketplace.json": catalog})

    assert host(project, "marketplace", "add", folder).returncode == 1
    assert f"`{name}`" in project.fails("marketplace", "add", folder).err
    project.ok("marketplace", "add", folder, "--name", "mine")
