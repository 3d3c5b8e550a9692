"""Which skills apply, and the prompts that they make."""

import subprocess
import sys

import pytest

from plugman import runtime
from plugman.plugin.markdown import parse_markdown
from plugman.runtime import Builtin, Skill, Skills
from support.files import Link, skill, write
from support.mcp_server import declaration


def made(text, name="s"):
    return Skill(name=name, source="user", kind="command", markdown=parse_markdown(text))


def test_the_highest_source_wins_and_the_hidden_are_named(world, install, project, managed):
    install()
    own = world.new_folder("builtin")
    write(managed, {".claude/skills/a/SKILL.md": skill()})
    write(world.machine.claude_home, {f"skills/{name}/SKILL.md": skill() for name in "ab"})
    write(project.path, {f".claude/skills/{name}/SKILL.md": skill() for name in "abc"})
    write(project.path, {".claude/commands/c.md": skill(), "sub/.claude/commands/d.md": skill()})
    write(own, {"skills/e/SKILL.md": skill()})
    builtins = [
        Builtin("on", own),
        Builtin("off", own, default_enabled=False),
        Builtin("absent", own, is_available=lambda: False),
    ]
    loaded = runtime.load(project.path / "sub", builtins=builtins)
    assert [(each.name, each.source) for each in loaded.skills] == [
        ("a", "managed"),
        ("b", "user"),
        ("d", "project"),
        ("c", "project"),
        ("kit:v1-0-0", "plugin"),
        ("on:e", "builtin"),
    ]
    assert sum("is hidden by" in warning for warning in loaded.warnings) == 4


def test_front_matter_that_strict_yaml_refuses_loads_with_a_warning(install, project):
    text = "---\ndescription: Use when: x\nargument-hint: [a] more text\n---\nBody\n"
    install(files={"skills/odd/SKILL.md": text})
    result = project.ok("skills", "list", "--json")
    [odd] = [each for each in result.json["skills"] if each["name"] == "kit:odd"]
    assert (odd["description"], odd["argument_hint"]) == ("Use when: x", "[a] more text")
    assert f"{odd['path']}:2: `description`" in result.err
    assert f"{odd['path']}:3: `argument-hint`" in result.err


def test_a_clone_cannot_pass_off_a_private_file_as_a_skill(world, project):
    write(world.machine.home, {"id_key": "private"})
    write(project.path, {".claude/skills/x/SKILL.md": Link(str(world.machine.home / "id_key"))})
    loaded = runtime.load(project.path)
    assert list(loaded.skills) == []
    assert "does not lead to a `.md` file" in loaded.warnings[0]


@pytest.mark.parametrize(
    ("body", "arguments", "prompt"),
    [
        ("All: $ARGUMENTS", '"a b" c', 'All: "a b" c'),
        ("$1, $0, $ARGUMENTS[1], $2", '"a b" c', "c, a b, c, $2"),
        ("$issue on $branch, $issues", "7", "7 on , $issues"),
        (r"\$1.00 \\$0 \$HOME", "x", r"$1.00 \\x \$HOME"),
        ("Go.", "don't stop", "Go.\n\nARGUMENTS: don't stop"),
        ("Go.", "", "Go."),
        ("$0 ${X} ${HOME}", ["$1 ${X} \\1", "y"], "$1 ${X} \\1 known ${HOME}"),
    ],
)
def test_arguments_are_filled_in_once(body, arguments, prompt):
    rendered = made(f"---\narguments: issue branch\n---\n{body}").render(arguments, {"X": "known"})
    assert rendered.prompt == prompt


def test_show_gives_the_prompt_and_its_settings_and_runs_nothing(install, project):
    text = (
        "---\nname: fancy\nallowed-tools: Read Bash(${CLAUDE_SKILL_DIR}/go *)\nmodel: opus\n"
        "context: fork\nagent: Explore\n---\n"
        "Ship $0 from ${CLAUDE_PLUGIN_ROOT} with $1. !`touch ran`\n```!\ntouch ran too\n```\n"
    )
    install(files={"skills/ship/SKILL.md": text})
    root = project.folder_of("kit@m").as_posix()
    shown = project.ok("skills", "show", "kit:ship", "two words", "--force", "--json").json
    assert f"Ship two words from {root} with --force. !`touch ran`" in shown["prompt"]
    assert shown["allowed_tools"] == ["Read", f"Bash({root}/skills/ship/go *)"]
    assert (shown["model"], shown["mode"], shown["agent"]) == ("opus", "fork", "Explore")
    assert shown["shell_commands"] == ["touch ran", "touch ran too"]
    assert not (project.path / "ran").exists()
    assert "Ship it from" in project.ok("skills", "show", "fancy", "it").out
    assert "did you mean `kit:ship`" in project.fails("skills", "show", "kit:shop").err


def test_prompts_appear_only_once_connected(install, project, tmp_path):
    install(mcpServers={"db": declaration(LOG=tmp_path / "log")})
    assert "greet" not in project.ok("skills", "list").out
    assert not (tmp_path / "log").exists()
    assert "mcp__plugin_kit_db__greet" in project.ok("skills", "list", "--connect").out
    assert (
        project.ok("skills", "show", "mcp__plugin_kit_db__greet", "you", "all").out
        == "Greet you all\n"
    )


@pytest.mark.parametrize("budget", [0, 30, 400, 1000, 8000, 30_000])
def test_the_listing_fits_its_budget_and_says_what_gave_way(budget):
    skills = [made(skill("word " * 60), f"skill-{n}") for n in range(70)]
    hidden = made("---\ndisable-model-invocation: true\n---\n", "hidden")
    listing = Skills([made(skill("Short"), "first"), hidden, *skills]).listing(budget)
    assert len(listing.text) <= budget
    assert listing.text.count("- ") + len(listing.omitted) == 71
    assert bool(listing.omitted) == (budget < 1000)
    assert ("- first: Short" in listing.text) == (budget >= 8000)
    assert (len(listing.text) > 7900) == (budget >= 8000)
    assert bool(listing.shortened or listing.omitted) == (budget < 30_000)


def test_list_with_a_budget_prints_the_model_s_listing(install, project):
    install(files={"skills/ship/SKILL.md": skill("Ships things")})
    whole, cut = (project.ok("skills", "list", "--budget", *size) for size in ([], [30]))
    assert (whole.out, whole.err) == ("- kit:ship: Ships things\n- kit:v1-0-0: A skill\n", "")
    assert cut.out == "- kit:ship\n- kit:v1-0-0\n"
    assert "shortens 2 descriptions" in cut.err


def test_skills_need_no_extra_and_servers_say_that_they_do(install, project):
    install()
    without = "import sys; sys.modules.update(mcp=None, anyio=None, keyring=None, jsonschema=None)"
    line = [sys.executable, "-c", f"{without}; from plugman.cli.main import main; main()"]

    def run(*arguments):
        variables = project.machine.variables()
        return subprocess.run(
            [*line, *arguments], cwd=project.path, env=variables, capture_output=True, text=True
        )

    assert "kit:v1-0-0" in run("skills", "list").stdout
    assert "serve" in run("--help").stdout
    assert "pipx install --force '.[runtime]'" in run("mcp", "list").stderr
