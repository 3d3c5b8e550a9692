"""Plugins that each differ from a valid one in a field or two, for comparing verdicts."""

import copy
import os
import random
import shutil
from contextlib import contextmanager
from typing import NamedTuple

from support.files import skill, write

MANIFEST, ENTRY = ".claude-plugin/plugin.json", "entry"
PROGRAM, URL = "no-such-program", "https://host.invalid/x"
ABSENT = ...

# fmt: off
VALUES = [
    ABSENT, None, True, False, 0, 5, -1, 1.5, 2.0, 1e20, "", " ", "x", "5", "two words", "/a b",
    "a@b", "a:b", "a/b", "a\nb", "a\u202eb", "é", "x" * 100, ".", "./", "./absent", "./../x",
    "./extra", "./extra/a.md", "./extra/a.MD", "./empty.json", "extra", URL, "http://host.invalid",
    "${user_config.absent}", [], ["x"], ["x", "X"], [5], [None], ["./extra"], [[]], [{}], {},
    {"x": "y"}, {"x": 5}, {"x": {}},
]
KEYS = ["", "x", ".x", "two words", "a-b", "1a", "a:b", "é", "__proto__", "hooks", "PreToolUse"]

COMMON = {"timeout": 5, "if": "Bash(git *)", "statusMessage": "Busy", "once": True}
ACTIONS = [
    {"type": "command", "command": PROGRAM, "args": ["a"], "shell": "bash", "async": False,
     "asyncRewake": False, **COMMON},
    {"type": "prompt", "prompt": "Check", "model": "haiku", "continueOnBlock": True, **COMMON},
    {"type": "agent", "prompt": "Check", "model": "haiku", **COMMON},
    {"type": "http", "url": URL, "headers": {"A": "b"}, "allowedEnvVars": ["A"], **COMMON},
    {"type": "mcp_tool", "server": "s", "tool": "t", "input": {"a": 1}, **COMMON},
]
OAUTH = {"clientId": "c", "callbackPort": 8080, "authServerMetadataUrl": URL, "scopes": "a b"}
REMOTE = {"url": URL, "headers": {"A": "b"}, "headersHelper": PROGRAM, "timeout": 5000,
          "alwaysLoad": True}
SERVERS = [
    {"command": PROGRAM},
    {"type": "stdio", "command": PROGRAM, "args": ["a"], "env": {"A": "b"}, "cwd": "a",
     "timeout": 5000, "alwaysLoad": True},
    {"type": "http", **REMOTE, "oauth": OAUTH},
    {"type": "sse", **REMOTE, "oauth": OAUTH},
    {"type": "ws", **REMOTE},
    {"type": "streamable-http", "url": URL},
    {"type": "sdk", "name": "s", "timeout": 5000, "alwaysLoad": True},
    {"type": "sse-ide", "url": URL, "ideName": "i"},
    {"type": "ws-ide", "url": URL, "ideName": "i"},
    {"type": "claudeai-proxy", "url": URL, "id": "i"},
]
LSP = {"command": PROGRAM, "extensionToLanguage": {".x": "x"}}
FULL_LSP = LSP | {
    "args": ["a"], "transport": "stdio", "env": {"A": "b"}, "initializationOptions": {},
    "settings": {}, "workspaceFolder": "a", "startupTimeout": 5, "shutdownTimeout": 5,
    "requestTimeout": 5, "restartOnCrash": True, "maxRestarts": 1, "diagnostics": True,
}
OPTION = {"type": "string", "title": "T", "description": "D"}
OPTIONS = [
    OPTION | {"required": False, "sensitive": False, "multiple": False, "default": "x"},
    OPTION | {"options": ["x", "y"], "default": "x", "multiple": False, "sensitive": False},
    OPTION | {"options": ["x", "y"], "required": True},
    OPTION | {"type": "number", "min": 1, "max": 9, "default": 5},
    *(OPTION | {"type": kind} for kind in ("boolean", "directory", "file")),
    OPTION | {"type": "file", "options": ["x"], "default": "x"},
]
MONITOR = {"name": "x", "command": PROGRAM, "description": "D", "when": "on-skill-invoke:s"}
DESCRIPTIONS = {
    "$schema": URL, "displayName": "A", "version": "1.0.0", "description": "D", "homepage": URL,
    "author": {"name": "A", "email": "a@host.invalid", "url": URL}, "repository": URL,
    "license": "MIT", "keywords": ["a"], "metadata": {"a": 1}, "defaultEnabled": True,
}
LISTING = {"category": "a", "tags": ["a"], "strict": True,
           "relevance": {"topic": "A", "signals": {"cli": ["a"]}}}
# fmt: on


def events(action, event="PreToolUse"):
    return {event: [{"matcher": "Bash", "hooks": [action]}]}


PLAIN = {"type": "command", "command": PROGRAM}
EVENTS = [
    *map(events, ACTIONS),
    events(PLAIN, "PermissionRequest"),
    events(PLAIN, "Stop"),
    events(PLAIN, "Stop") | events(PLAIN),
]
DECLARATIONS = [
    *({key: value} for key, value in DESCRIPTIONS.items()),
    *({key: ["./extra"]} for key in ("skills", "commands", "outputStyles", "workflows", "themes")),
    {"agents": ["./extra/a.md"]},
    {"commands": {"c": {"source": "./extra/a.md", "description": "D", "argumentHint": "[a]"}}},
    {"commands": {"c": {"content": "Do it", "model": "haiku", "allowedTools": ["Read"]}}},
    *({"hooks": each} for each in EVENTS),
    {"hooks": ["./hooks.json", events(PLAIN)]},
    *({"mcpServers": {"s": each}} for each in SERVERS),
    {"mcpServers": ["./empty.json", {"s": SERVERS[0]}]},
    {"lspServers": {"s": FULL_LSP}},
    {"lspServers": ["./empty.json", {"s": LSP}]},
    *({"userConfig": {"key": each}} for each in OPTIONS),
    {
        "mcpServers": {"s": SERVERS[0]},
        "channels": [{"server": "s", "displayName": "S", "userConfig": {"key": OPTION}}],
    },
    {"monitors": [MONITOR]},
    {"experimental": {"monitors": [MONITOR, MONITOR | {"name": "y", "when": "always"}]}},
    {"experimental": {"themes": ["./extra"], "evals": ["./extra"], "outputStyles": "./extra"}},
    {"types": "./a.d.ts"},
    {"themes": "./extra", "experimental": {"themes": "./extra"}},
    {"settings": {"agent": "a", "subagentStatusLine": PLAIN}},
    {"dependencies": ["base", {"name": "base", "marketplace": "m", "version": "^1"}]},
]
FILES = {
    "skills/s/SKILL.md": skill(),
    "extra/a.md": skill(),
    "a.d.ts": "",
    "empty.json": {},
    "hooks.json": {"hooks": {}},
}
# Where the varied document lies, a valid one, and the plugin's other documents.
EXAMPLES = [
    (MANIFEST, {"name": "NAME"}, {}),
    *((MANIFEST, each, {}) for each in DECLARATIONS),
    *((ENTRY, each, {MANIFEST: None}) for each in [LISTING, *DECLARATIONS]),
    *((ENTRY, each, {}) for each in [LISTING, *DECLARATIONS]),
    *((ENTRY, each | {"strict": False}, {}) for each in DECLARATIONS if len(str(each)) < 150),
    *(("hooks/hooks.json", {"description": "D", "hooks": each}, {}) for each in EVENTS),
    ("hooks/hooks.json", events(PLAIN), {}),
    ("hooks.json", {"hooks": events(PLAIN)}, {ENTRY: {"hooks": "./hooks.json"}}),
    ("hooks.json", {"hooks": events(PLAIN)}, {MANIFEST: {"hooks": "./hooks.json"}}),
    *((".mcp.json", {"mcpServers": {"s": each}}, {}) for each in SERVERS),
    (".mcp.json", {"s": SERVERS[0]}, {}),
    (".lsp.json", {"s": FULL_LSP}, {}),
    ("monitors/monitors.json", [MONITOR], {}),
    ("settings.json", {"agent": "a"}, {}),
]


class Case(NamedTuple):
    documents: dict
    """By path, with the catalog entry's fields under `ENTRY`."""
    change: str = ""

    def entry(self, name):
        return {"name": name, "source": f"./{name}", **self.documents.get(ENTRY, {})}

    def files(self, name):
        files = FILES | {MANIFEST: {}} | self.documents
        files.pop(ENTRY, None)
        if (manifest := files[MANIFEST]) is not None:
            about = {key: DESCRIPTIONS[key] for key in ("version", "description", "author")}
            manifest = {"name": "NAME", **about} | manifest
            files[MANIFEST] = manifest | ({"name": name} if manifest["name"] == "NAME" else {})
        return files


@contextmanager
def marketplace(world, cases):
    """Its folder and their names. It also lists `base`, for them to depend on."""
    folder = world.new_folder("market")
    named = {f"p{number}": case for number, case in enumerate(cases)}
    listed = named | {"base": Case({})}
    for name, case in listed.items():
        write(folder / name, case.files(name))
    entries = [case.entry(name) for name, case in listed.items()]
    catalog = {"name": "m", "description": "D", "owner": {"name": "A"}, "plugins": entries}
    write(folder, {".claude-plugin/marketplace.json": catalog})
    yield folder, list(named)
    shutil.rmtree(folder)


def sample(default):
    """Changes of one field, then of two. `PLUGMAN_TEST_MANIFESTS=all` gives every single one."""
    size = os.environ.get("PLUGMAN_TEST_MANIFESTS", default)
    rng = random.Random(int(os.environ.get("PLUGMAN_TEST_SEED", "0")))
    singles = [(example, change) for example in EXAMPLES for change in _changes(example[1])]
    doubles = 2000 if size == "all" else int(size) // 5
    chosen = singles if size == "all" else rng.sample(singles, int(size) - doubles)
    cases = [_case(example, change) for example, change in chosen]
    for example, change in rng.sample(singles, doubles):
        place, document, others = example
        changed = _changed(document, *change)
        again = rng.choice(list(_changes(changed)) or [None])
        if again:
            cases.append(_case((place, changed, others), again))
    return cases


def valid():
    return [Case(others | {place: document}) for place, document, others in EXAMPLES]


def _case(example, change):
    place, document, others = example
    return Case(others | {place: _changed(document, *change)}, f"{place} {change}")


def _changes(node, path=()):
    """Each as the path to a value, its new key, and what it becomes."""
    if isinstance(node, dict):
        yield (*path, "unknown"), "unknown", 1
    if isinstance(node, dict | list):
        for key, child in node.items() if isinstance(node, dict) else enumerate(node):
            yield from (((*path, key), key, value) for value in VALUES)
            if key in ("s", "c", "key", "A", ".x", "Stop", "PreToolUse"):
                yield from (((*path, key), other, child) for other in KEYS)
            yield from _changes(child, (*path, key))


def _changed(document, path, key, value):
    parent = document = copy.deepcopy(document)
    for step in path[:-1]:
        parent = parent[step]
    if value is ABSENT or key != path[-1]:
        del parent[path[-1]]
    if value is not ABSENT:
        parent[key] = value
    return document
