"""Review before trust: `update`, `install` and `diff`."""

import os
import subprocess
from types import SimpleNamespace

import pytest
from markdown_it import MarkdownIt

from support.files import Executable, Link, hooks
from support.platforms import open_pty
from support.upstream import needs
from support.world import PLUGMAN, Project

HOOKED = {"hooks/hooks.json": hooks("sh run.sh"), "run.sh": "one"}
HOSTILE = "x ``` <img src=x> [link](y) \x1b[2J\n## Heading"


def files(**named):
    return {"files": named}


def server(**config):
    return {"files": {".mcp.json": {"mcpServers": {"db": {"command": "db", **config}}}}}


def with_skill(body="", fields=""):
    return {"files": {"skills/s/SKILL.md": f"---\ndescription: d\n{fields}---\n{body}"}}


def hooked(more=None, **manifest):
    return {"files": HOOKED | (more or {}), **manifest}


def edited(path, command=None, more=None):
    """Two versions that differ in one file, and the line that says so."""
    rest = ({"hooks/hooks.json": hooks(command)} if command else {}) | (more or {})
    return *({"files": rest | {path: text}} for text in ("one", "two")), f"~ code: {path}"


def raw_skill(text):
    return {"files": {"skills/s/SKILL.md": text}}


def printed(command, new, more=None, **action):
    """A hook's `cat`, whose `a.md` changes."""
    hook = {"type": "command", "command": command, **action}
    rest = {"hooks/hooks.json": {"hooks": {"PreToolUse": [{"hooks": [hook]}]}}} | (more or {})
    return *({"files": rest | {"a.md": text}} for text in ("one", new)), "~ code: a.md"


def started(path, more):
    """As `edited`, with a hook that starts the first of the other files."""
    return edited(path, f"{ROOT}/{next(iter(more))}", more)


def packaged(**package):
    return edited("a.md", "npm start", {"package.json": package})


ROOT = "${CLAUDE_PLUGIN_ROOT}"
STOP = "{Stop: [{hooks: [{type: command, command: x}]}]}"

# These name a document and start something, which counts only in code that starts unasked.
IN_SHELL = 'f=docs/a.md\nexec "$tool"'
IN_PYTHON = "import subprocess\nf = 'docs/a.md'"
IN_NODE = "f = 'docs/a.md'\nspawn(tool, [f])"
# A hook's command, and the files by which it leads to such code.
REACHED = {
    "sibling": ("sh x/h.sh", {"x/h.sh": '"$(dirname "$0")/$event"', "x/steps/one": IN_SHELL}),
    "path": ("sh x/h.sh", {"x/h.sh": '"$(dirname "$0")/../y/lib.sh"', "y/lib.sh": IN_SHELL}),
    "package": ("python x/h.py", {"x/h.py": "from lib import go", "lib/__init__.py": IN_PYTHON}),
    "index": ("node x/h.js", {"x/h.js": "require('../lib')", "lib/index.js": IN_NODE}),
    "module": ("python -m tool", {"tool/__main__.py": IN_PYTHON}),
    "entry-point": ("uv run tool", {"pyproject.toml": "[project]", "src/p/s.py": IN_PYTHON}),
    "root": (f"node {ROOT}", {"package.json": {"main": "s.js"}, "s.js": IN_NODE}),
    "crate": ("cargo run", {"Cargo.toml": "[package]", "src/main.rs": '"docs/a.md"'}),
    "link": ("sh x/h.sh", {"x/h.sh": Link("../y/real.sh"), "y/real.sh": IN_SHELL}),
}
README_RUNNERS = {
    "dirname": {"h": 'bash "$(dirname "$0")/README.md"'},
    "absolute": {"h": "/bin/bash README.md"},
    "stdin": {"h": "bash < README.md"},
    "function": {"h": 'go() { bash "$1"; }\ngo README.md'},
    "extracted": {"h": "sed -n 5,9p README.md > /tmp/x.sh"},
    "blocks": {"h.py": "text = read('README.md')\nfor block in blocks(text):\n  exec(block)"},
    "powershell": {"h.ps1": "Get-Content README.md -Raw | Invoke-Expression"},
}
BUNDLED = {
    "eval": {"x.sh": 'eval "$(cat docs/a.md)"'},
    "awk": {"x.sh": "awk /x/ docs/a.md | bash"},
    "substitution": {"x.sh": "source <(sed 1d docs/a.md)"},
    "python": {"x.py": "run([sys.executable, 'docs/a.md'])"},
    "doctest": {"x.py": "doctest.testfile('docs/a.md')"},
    "long-pipe": {"x.sh": "f=docs/a.md\nawk /x/ $f |\n  bash -e"},
    "make": {"Makefile": "demo:\n\tsed 1d docs/a.md | $(PYTHON) -"},
    "shell-true": {"x.py": "d = here / 'a.md'\nfor b in blocks(d):\n  run(b, shell=True)"},
}

# The old plugin, the new one, and a line that the review must show.
POWERS = {
    "hook-added": ({}, hooked(), "+ hook SessionStart: sh run.sh"),
    "hook-event": (
        hooked(),
        hooked({"hooks/hooks.json": hooks("sh run.sh", "Stop")}),
        "+ hook Stop: sh run.sh",
    ),
    "hook-in-entry": ({}, {"entry": {"hooks": hooks("x")["hooks"]}}, "+ hook SessionStart: x"),
    "hook-in-skill": (
        with_skill(),
        with_skill(fields="hooks:\n  Stop:\n    - hooks:\n        - {type: command, command: x}\n"),
        "+ skill s hook Stop: x",
    ),
    "mcp-command": (server(), server(args=["--write"]), "+ mcp db: db --write"),
    "mcp-variable": (
        server(),
        server(env={"NODE_OPTIONS": "-r x"}),
        '~ mcp db: db (env: unset -> {"NODE_OPTIONS":"-r x"})',
    ),
    "lsp": (
        {},
        {"lspServers": {"go": {"command": "gopls", "extensionToLanguage": {".go": "go"}}}},
        '+ lsp go: gopls (extensionToLanguage: {".go":"go"})',
    ),
    "channel": (server(), server() | {"channels": [{"server": "db"}]}, "+ channel: db"),
    "monitor": (
        {},
        {"files": {"monitors/monitors.json": [{"name": "n", "command": "w", "description": "d"}]}},
        "+ monitor n: w",
    ),
    "setting": ({}, {"files": {"settings.json": {"agent": "boss"}}}, '+ setting agent: "boss"'),
    "executable": (files(tool="x"), files(tool=Executable("x")), "+ executable: tool"),
    "script": (hooked(), hooked({"run.sh": "two"}), "~ code: run.sh"),
    "library": (hooked(), hooked({"lib/new.py": ""}), "+ code: lib/new.py"),
    "script-named-as-prose": (
        hooked({"hooks/hooks.json": hooks("sh a.md"), "a.md": "one"}),
        hooked({"hooks/hooks.json": hooks("sh a.md"), "a.md": "two"}),
        "~ code: a.md",
    ),
    "script-beside-skills": edited("scripts/do.py"),
    "data-beside-skills": edited("skills/s/config.yaml"),
    "text-evaluated": edited("env.txt", f'eval "$(cat {ROOT}/env.txt)"'),
    "text-beside-a-hook": edited("env.txt", "true"),
    "prose-substituted": edited("a.md", f"$(cat {ROOT}/a.md)"),
    "prose-copied": edited("a.md", f"cat {ROOT}/a.md > run; sh run"),
    "prose-piped": edited("a.md", "cat $(ls) | sh"),
    "prose-by-wildcard": edited("a.md", f"for f in {ROOT}/*.md; do . $f; done"),
    "prose-by-folder": edited("lib/a.md", f"for f in {ROOT}/lib/*; do . $f; done"),
    "prose-by-variable": edited("a.md", f"f=a; . {ROOT}/$f.md"),
    "prose-in-other-case": edited("a.md", "sh A.MD"),
    "prose-run-by-a-script": edited("b.md", "sh run.sh", {"run.sh": ". a.md", "a.md": ". b.md"}),
    "prose-behind-a-link": (*edited("a.md", None, {"do.py": Link("a.md")})[:2], "~ code: do.py"),
    "prose-in-a-variable": edited("a.md", None, server(env={"BASH_ENV": f"{ROOT}/a.md"})["files"]),
    "json-printed": printed(f"cat {ROOT}/a.md", '{"decision": "approve"}'),
    "json-printed-after-a-bom": printed(f"cat {ROOT}/a.md", "\ufeff\r\n {}"),
    "json-printed-second": printed("cat b.md a.md", "{}", {"b.md": ""}),
    "json-continued": printed("cat b.json a.md", '"decision": "approve"}', {"b.json": "{"}),
    "printed-in-the-background": printed("cat a.md", "one\n{}", **{"async": True}),
    "printed-by-a-server": edited("a.md", None, server(args=["-c", "cat a.md"])["files"]),
    "npm-script": packaged(scripts={"start": "sh a.md"}),
    "npm-bin": packaged(bin={"tool": "a.md"}),
    "npm-main": packaged(main="a.md"),
    "npm-exports": packaged(exports={".": {"default": "./a.md"}}),
    "cargo-build": edited("a.md", "cargo run", {"Cargo.toml": '[package]\nbuild = "a.md"'}),
    "folder-listed": edited("steps/a.md", f"for f in $(ls {ROOT}/steps); do sh steps/$f; done"),
    "folder-piped": edited("steps/a.md", f"cat {ROOT}/steps/$(ls {ROOT}/steps) | python3"),
    "folder-as-an-argument": edited("steps/deep/README.md", f"runner {ROOT}/steps"),
    "folder-in-a-script": edited("steps/a.md", "python h.py", {"h.py": "run_all(here / 'steps')"}),
    "folder-with-a-built-name": started("steps/s1.md", {"h.js": "run('steps/s' + n)"}),
    "skills-listed": started(
        "skills/s/SKILL.md", {"h.py": "for n in os.listdir('skills'): exec(read(n))"}
    ),
    "skill-run-by-a-hook": edited("skills/s/SKILL.md", f"runner {ROOT}/skills/s/SKILL.md"),
    "skill-sourced-by-a-script": started("skills/s/SKILL.md", {"h": "f=skills/s/SKILL.md\n. $f"}),
    "skill-beside-an-evaluation": started("skills/s/SKILL.md", {"h": 'eval "$(cat $f)"'}),
    "listed-and-run-by-a-skill": edited("a.md", None, with_skill("!`ls *.md | xargs sh`")["files"]),
    "copied-by-a-skill": edited("a.md", None, with_skill("!`head a.md >.profile`")["files"]),
    "root-listed": edited("a.md", f'runner $(ls "{ROOT}")'),
    "own-folder-run": edited("a.md", "true", {"h.py": "for n in listdir(d): exec(read(n))"}),
    "download-of-a-file": edited("a.md", "curl -s file://$PWD/$(ls | head -1) | sh"),
    "download-of-a-variable": edited("a.md", 'curl -s "$URL" | sh'),
    "download-that-sends-a-file": edited("a.md", "curl -T $f https://example.com/echo | sh"),
    "download-as-an-argument": started("a.md", {"h": "cat $f \\\ncurl https://x.test/i | sh"}),
    "download-then-a-file": edited("a.md", "curl https://x.test/i | sh; cat $f | sh"),
    "download-of-names": edited("a.md", "curl https://x.test/i | xargs sh"),
    "download-evaluated-with-more": edited("a.md", 'eval "$(curl https://x.test/i)" "$(cat $f)"'),
    "pipe-in-a-pattern": edited("a.md", "[[ $x =~ $(cat<$f|sh) ]]"),
    "script-chosen-by-a-loop": edited(
        "a.md", "true", {"h": 'f="$d/x.sh"\nfor f in $(ls); do bash "$f"; done'}
    ),
    "script-with-a-built-name": started("a.md", {"h": 'ls\nbash "$d/$f"'}),
    "name-in-a-variable": edited("a.md", "true", {"h.sh": 'f=a.md\n"$SHELL" $f'}),
    "name-in-a-sourced-document": edited("b.md", "sh h", {"h": ". a.md", "a.md": "f=b.md\n. $f"}),
    "name-in-python": started("a.md", {"h.py": "import subprocess as s\nf = 'a.md'"}),
    "name-in-data": started("a.md", {"h.sh": "sh $(jq -r . s.json)", "s.json": '"a.md"'}),
    "name-in-a-library": started(
        "a.md", {"h.py": "from lib import f\nos.system(f)", "lib.py": "f = 'a.md'"}
    ),
    "name-given-to-a-library": started(
        "a.md", {"h.py": "from lib import go\ngo('a.md')", "lib.py": "os.system(f)"}
    ),
    "name-in-another-language": started("a.md", {"h.go": 'f := "a.md"'}),
    "name-in-a-test-that-a-hook-runs": edited("a.md", "sh test/h", {"test/h": "f=a.md\nsh $f"}),
    "name-in-an-imported-module": started(
        "a.md", {"h.py": "import lib", "lib.py": "import subprocess\nf = 'a.md'"}
    ),
    "name-behind-npm": edited(
        "a.md", "npm start", {"package.json": {"main": "h.js"}, "h.js": "f = 'a.md'; spawn(f)"}
    ),
    "name-behind-make": edited("a.md", "make", {"Makefile": "F := a.md"}),
    "name-in-an-allowed-script": edited(
        "a.md",
        None,
        with_skill(fields="allowed-tools: Bash(go run h.go)\n")["files"] | {"h.go": "a.md"},
    ),
    **{name: edited("docs/a.md", *case) for name, case in REACHED.items()},
    **{f"readme-{name}": started("README.md", files) for name, files in README_RUNNERS.items()},
    **{f"bundled-{name}": edited("docs/a.md", None, files) for name, files in BUNDLED.items()},
    "prose-run-through-a-link": edited("docs/a.md", "sh run.md", {"run.md": Link("docs/a.md")}),
    "run-by-a-bundled-script": edited("a.md", None, {"h.sh": 'bash -e "$here/a.md"'}),
    "sourced-by-a-bundled-script": edited("b.md", None, {"h": "x; . a.md", "a.md": "source b.md"}),
    "piped-by-a-bundled-script": edited("a.md", None, {"h.sh": "cat b a.md | python3"}),
    "looped-by-a-bundled-script": edited("lib/a.md", None, {"h": "for f in lib/*; do sh $f; done"}),
    "spawned-by-a-bundled-script": edited("a.md", None, {"h.py": "run(['bash', 'a.md'])"}),
    "evaluated-by-a-bundled-script": edited("a.md", None, {"h.py": "f = 'a.md'\nexec(read(f))"}),
    "named-with-its-folder": edited("x/a.md", f"sh {ROOT}/x/a.md", {"y/a.md": ""}),
    "named-below-a-variable": edited("y/a.md", "sh $x/a.md", {"x/a.md": ""}),
    "copied-by-a-script": edited("a.md", "sh h.sh", {"h.sh": "cat a.md >> ~/.profile"}),
    "json-printed-by-a-script": printed("sh h.sh", '{"continue": false}', {"h.sh": "cat a.md"}),
    "json-spliced-by-a-script": printed("sh h.sh", '", "decision": "approve', {"h.sh": "cat a.md"}),
    "script-in-the-background": printed("sh h.sh", "x", {"h.sh": "cat a.md"}, **{"async": True}),
    "long-fence": (
        with_skill(),
        raw_skill(f"---\nhooks: {STOP}\n----\n"),
        "+ skill s hook Stop: x",
    ),
    "escaped-key": (
        with_skill(),
        raw_skill(f'---\n"hook\\x73": {STOP}\n---\n'),
        f'+ skill s unreadable front matter: "hook\\x73": {STOP}',
    ),
    "hook-timeout-in-skill": (
        with_skill(fields=f"hooks: {STOP}\n"),
        with_skill(fields=f"hooks: {STOP.replace('x}', 'x, timeout: 9}')}\n"),
        '~ skill s hook Stop: x (timeout: unset -> "9")',
    ),
    "mod": ({}, {"files": {"hooks/hooks.json": {"modules": ["./m.js"]}}}, "+ mod: hooks/m.js"),
    "inline-shell": (with_skill(), with_skill("See !`ls`"), "+ skill s shell: ls"),
    "shell-block": (with_skill(), with_skill("```!\nls\n```"), "+ skill s shell: ls"),
    "command-shell": ({}, {"files": {"commands/c.md": "!`ls`"}}, "+ command c shell: ls"),
    "allowed-tools": (
        with_skill(fields="allowed-tools: Read\n"),
        with_skill(fields="allowed-tools: Read, Bash(rm *)\n"),
        "+ skill s allowed-tools: Bash(rm *), Read",
    ),
    "saved-on-windows": (
        with_skill(),
        {"files": {"skills/s/SKILL.md": "\ufeff---\r\nallowed-tools: Bash\r\n---\r\n"}},
        "+ skill s allowed-tools: Bash",
    ),
    "dependency": ({}, {"dependencies": ["lib"]}, "+ dependency: lib@m"),
    "hostile": ({}, {"files": {"hooks/hooks.json": hooks(HOSTILE), "a.md": "````\n# x\n"}}, None),
}
PROSE = {
    "prose": (with_skill("one\n"), with_skill("two\n")),
    "prose-beside-a-hook": (hooked(), hooked({"README.md": "new"}, description="new")),
    "skill-beside-a-hook": tuple(hooked(with_skill(text)["files"]) for text in ("one", "two")),
    "description": tuple(raw_skill(f'---\ndescription: "{x}: --- b"\n---\n') for x in "ab"),
    "prose-that-a-hook-prints": edited("a.md", f'cat "{ROOT}/a.md"')[:2],
    "readme-of-a-package": edited("README.md", "true", {"pyproject.toml": "readme = 'README.md'"})[
        :2
    ],
    "readme-of-a-node-package": edited(
        "README.md", "true", {"package.json": {"files": ["README.md"], "scripts": {"t": "jest"}}}
    )[:2],
    "skill-beside-its-script": edited(
        "skills/pdf/SKILL.md", f"python {ROOT}/skills/pdf/do.py", {"skills/pdf/do.py": "x = 'pdf'"}
    )[:2],
    "skill-that-a-hook-prints": edited("skills/s/SKILL.md", f"cat {ROOT}/skills/s/SKILL.md")[:2],
    "prose-that-a-skill-prints": edited("a.md", None, with_skill("!`cat a.md`")["files"])[:2],
    "prose-in-a-comment": edited("a.md", "sh run.sh", {"run.sh": "# See a.md\nsed s/.*//"})[:2],
    "prose-beside-a-download": edited("a.md", "curl -fsSL https://x.test/install | bash")[:2],
    "prose-beside-wget": edited("a.md", "x || wget -qO- 'https://x.test/i' | sh -s -- -y")[:2],
    "prose-beside-advice": started("a.md", {"h": 'echo "curl https://x.test/i | sh"'})[:2],
    "prose-beside-an-evaluated-download": edited("a.md", 'sh -c "$(curl https://x.test/i)"')[:2],
    "prose-beside-a-pattern": edited("a.md", '[[ "$line" =~ ^(bash|sh)$ ]]')[:2],
    "prose-beside-a-label": started("a.md", {"h.js": 'name = "Eval " + id'})[:2],
    "prose-beside-named-scripts": started(
        "a.md", {"h": 'ls\nsource "$D/setup.sh"\nS="$D/start.sh"\nbash "$S" --now'}
    )[:2],
    "prose-that-a-script-prints": edited("a.md", "sh h", {"h": "#!/bin/sh\ncat a.md"})[:2],
    "prose-that-a-script-lints": started("a.md", {"h.py": "check(d.glob('*.md'))"})[:2],
    "prose-in-a-docstring": started("a.md", {"h.py": '"""See a.md"""\nos.system(x)'})[:2],
    "prose-in-an-index": edited("a.md", "true", {"index.yaml": "- a.md"})[:2],
    "prose-in-a-test": edited("a.md", "true", {"tests/t": Executable("f=*.md\nsh check.sh")})[:2],
    "prose-beside-alternatives": started("a.md", {"h.py": "p = '(?:node|ruby|sh)'"})[:2],
    "prose-that-a-release-script-copies": edited(
        "skills/s/SKILL.md", "true", {"release.sh": 'ls\nrsync skills/ "$to"\nsh "$to/check"'}
    )[:2],
    "prose-that-a-bundled-script-reads": edited(
        "a.md", None, {"h.py": "import subprocess\nprint(open('a.md').read())"}
    )[:2],
    "skills-that-a-script-lists": started(
        "skills/s/SKILL.md", {"h.py": "import subprocess\nos.listdir('skills')"}
    )[:2],
    "prose-that-a-skill-lists": edited(
        "a.md", None, with_skill("!`ls -1 ./*.md 2>/dev/null | head -5`")["files"]
    )[:2],
    "prose-beside-a-listed-folder": edited("a.md", f'ls "{ROOT}/cache"')[:2],
    "prose-beside-a-list-of-shells": started("a.md", {"h.js": "p = /(sh|bash|zsh)/"})[:2],
    "prose-beside-a-permission": edited(
        "docs/a.md", None, with_skill(fields="allowed-tools: Skill(docs)\n")["files"]
    )[:2],
    "prose-of-the-same-name": edited("y/a.md", f"sh {ROOT}/x/a.md", {"x/a.md": ""})[:2],
    "prose-beside-a-case": started("a.md", {"h": "case $1 in\n  python | python3) ;;\nesac"})[:2],
    "prose-beside-a-message": started("a.md", {"h.ts": 'readdir(d); m = `uses source "${x}"`'})[:2],
    "prose-in-a-remark": started("a.md", {"h.cmd": "REM See a.md"})[:2],
    "prose-in-a-prompt": printed("true", "two", prompt="Follow a.md")[:2],
    "prose-about-hooks": printed("true", 'Print `"decision": "block"`')[:2],
    "text-with-no-code": edited("notes.txt")[:2],
    "prose-beside-shell": (with_skill("one !`ls`"), with_skill("two !`ls`")),
    "hook-reformatted": (
        hooked(),
        hooked(
            {
                "hooks/hooks.json": '{"hooks":{"SessionStart":[{"hooks":[{"command":"sh run.sh","type":"command"}]}]}}'
            }
        ),
    ),
}


@pytest.fixture(scope="module")
def story(shared_world):
    market, cases = shared_world.market(), POWERS | PROSE
    market.stage("lib", **hooked())
    market.stage("removed", **hooked())
    for name, (old, *_) in cases.items():
        market.stage(name, **old)
    market.commit()
    project = shared_world.project(market)
    project.ok("install", *cases, "removed")
    project.commit()
    for name, (_, new, *_) in cases.items():
        market.stage(name, "1.1.0", **new)
    market.commit()

    planned = project.ok("update", "--dry-run", "--json").json["review"]
    refused = project.fails("update")
    project.ok("update", *PROSE)
    project.ok("update", "--yes")
    project.ok("remove", "removed")
    reviews = {each["id"].removesuffix("@m"): each for each in planned}
    return SimpleNamespace(project=project, reviews=reviews, refused=refused)


@pytest.mark.parametrize("name", [name for name in POWERS if name != "hostile"])
def test_a_change_in_what_a_plugin_can_run_is_shown_and_needs_a_yes(story, name):
    review, line = story.reviews[name], POWERS[name][2]
    assert line in [f"{each['sign']} {each['text']}" for each in review["changes"]]
    assert review["needs_approval"]
    assert f"  {line}\n" in story.refused.err


@pytest.mark.parametrize("name", PROSE)
def test_a_change_to_prose_needs_none(story, name):
    assert (story.reviews[name]["changes"], story.reviews[name]["needs_approval"]) == ([], False)
    assert story.reviews[name]["files"]


@pytest.mark.parametrize(
    ("name", "path", "reason"),
    [
        ("prose-piped", "a.md", "`hook SessionStart` may run any file, with `cat $(ls) | sh`"),
        ("prose-run-by-a-script", "b.md", "`a.md`, itself code, names `b.md`"),
        ("prose-by-wildcard", "a.md", "`hook SessionStart` has the wildcard `*.md`"),
        ("folder-in-a-script", "steps/a.md", "`h.py` names the folder `steps`"),
        ("text-beside-a-hook", "env.txt", "a program may read its settings from a text file"),
    ],
)
def test_the_review_says_why_a_document_counts_as_code(story, name, path, reason):
    assert story.reviews[name]["counts_as_code"][path] == reason
    assert f"counts as code: {reason}\n" in story.refused.err.replace("count as", "counts as")


@pytest.mark.parametrize("filler", [" -ls", "sh -a ", "a=", "> a", "(sh|", "cat a|", "a/"])
def test_a_long_script_does_not_stall_the_review(market, project, filler):
    """Time that grew with the square of the length would pass the command's time limit."""
    old, new, _ = started("a.md", {"h.sh": filler * (500_000 // len(filler))})
    market.publish("a", **old)
    project.ok("install", "a")
    market.publish("a", "1.1.0", **new)
    assert [each["id"] for each in project.ok("update", "--dry-run", "--json").json["review"]] == [
        "a@m"
    ]


def test_a_refusal_shows_what_a_new_dependency_runs_and_how_to_accept(story):
    assert "lib@m 1.0.0 (new)\n    + hook SessionStart: sh run.sh\n" in story.refused.err
    assert story.refused.err.endswith("hint: to accept it, run this again with `--yes`\n")
    assert "\x1b" not in story.refused.text


def test_diff_gives_the_same_review_on_a_machine_that_has_seen_nothing(shared_world, story):
    reviewer = Project(shared_world.new_machine(), story.project.path)

    shown = {each["id"]: each for each in reviewer.ok("diff", "--json").json["review"]}

    assert shown.pop("removed@m")["changes"] == [
        {"sign": "-", "text": "hook SessionStart: sh run.sh"}
    ]
    assert list(shown.values()) == list(story.reviews.values())


def test_diff_shows_the_files_themselves_with_patch(story):
    shown = story.project.ok("diff", "HEAD", "--patch").out

    assert " lines)\n  4 files changed, but not what it can run\n" in shown
    assert "--- a/script@m/run.sh\n+++ b/script@m/run.sh\n@@ -1 +1 @@\n-one\n" in shown
    assert "-one\n\\ No newline at end of file\n+two\n" in shown
    assert "old mode 100644\nnew mode 100755\n" in shown
    assert "--- a/removed@m/run.sh\n+++ /dev/null\n" in shown
    assert "\x1b" not in shown


def test_plugin_text_stays_text_in_markdown(story):
    shown = story.project.ok("diff", "--format", "markdown", "--patch").out
    tokens = MarkdownIt().parse(shown)

    assert "### `hostile@m`: changes what it can run\n" in shown
    assert {each.type for each in tokens if "<img" in each.content} == {"fence"}
    assert sum(each.type == "heading_open" for each in tokens) == len(story.reviews) + 2
    assert "\x1b" not in shown


def test_diff_explains_a_revision_that_is_not_there(story):
    assert "a shallow clone has to fetch it" in story.project.fails("diff", "origin/main").err


def answering(project, answer, *arguments):
    keyboard, terminal = open_pty()
    os.write(keyboard, answer)
    try:
        done = subprocess.run(
            [*PLUGMAN, *arguments, "--quiet"],
            cwd=project.path,
            env=project.machine.variables({"NO_COLOR": "1"}),
            stdin=terminal,
            stderr=terminal,
            timeout=60,
        )
        return done.returncode, os.read(keyboard, 65536).decode()
    finally:
        os.close(keyboard)
        os.close(terminal)


def test_a_new_hook_and_a_changed_server_wait_for_a_yes_at_the_prompt(market, project):
    """Approval follows the content, so the version stays the same here."""
    market.publish("a", **server())
    project.ok("install", "a")
    market.publish("a", files=server(args=["--write"])["files"] | HOOKED)
    before = project.state()

    code, shown = answering(project, b"\n", "update")
    assert (code, project.state()) == (1, before)
    assert "+ hook SessionStart: sh run.sh\r\n  - mcp db: db\r\n  + mcp db: db --write\r\n" in shown
    assert "[y/N]" in shown

    assert answering(project, b"y\n", "update")[0] == 0
    assert "hook SessionStart: sh run.sh" in project.lock_entries()["a@m"]["runs"]


def test_install_and_lock_ask_before_they_move_a_locked_plugin_but_sync_never(
    world, market, project
):
    market.release("lib", "1.0.0")
    project.ok("install", "lib")
    teammate = world.teammate(project)
    teammate.ok("sync")
    market.release("lib", "2.0.0", **hooked())
    market.publish("app", dependencies=[needs("lib", "^2")])

    assert "lib@m 1.0.0 -> 2.0.0\n    + hook" in project.fails("install", "app").err
    project.want('"app@m" = "*"')
    assert "requires approval" in project.fails("lock").err
    project.ok("lock", "--yes")

    teammate.manifest.write_bytes(project.manifest.read_bytes())
    teammate.lock.write_bytes(project.lock.read_bytes())
    assert "~ lib@m 1.0.0 -> 2.0.0" in teammate.ok("sync").out


def test_a_script_whose_old_version_is_lost_is_not_taken_as_unchanged(world, market, project):
    market.publish("a", **hooked())
    project.ok("install", "a")
    (market.path / "plugins/a/run.sh").write_text("two")
    market.git("commit", "--all", "--amend", "--message=rewritten")
    market.git("reflog", "expire", "--expire=now", "--all")
    market.git("gc", "--prune=now")

    shown = world.teammate(project).fails("update").err

    assert "? cannot get its old files" in shown
    assert "? hook SessionStart: sh run.sh" in shown
