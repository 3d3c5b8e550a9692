"""plugman refuses exactly the plugins that the real Claude Code would drop."""

from plugman.model.documents import canonical_json
from plugman.model.errors import Invalid
from plugman.model.ids import PluginId
from plugman.model.plugin.components import Components
from plugman.model.plugin.plugin import Plugin
from plugman.model.plugin.validation import check_loadable
from plugman.system.folders import read_tree
from support.files import hooks, skill, write
from support.upstream import plugin_files

LSP = {"command": "x", "extensionToLanguage": {".x": "x"}}
OPTION = {"type": "string", "title": "T", "description": "D"}
NO_COMMAND = [{"hooks": [{"type": "command"}]}]

MANIFESTS = [
    {},
    {"name": "two words"},
    {"name": ""},
    {"version": 1},
    {"version": "not/semver"},
    {"author": "a string", "keywords": "one", "repository": {"url": "x"}, "description": None},
    {"defaultEnabled": "no"},
    {"skills": "skills"},
    {"skills": "."},
    {"skills": "./absent"},
    {"skills": None},
    {"commands": ["commands/x.md"]},
    {"commands": {"x": {"content": "hi"}}},
    {"commands": [{"name": "x"}]},
    {"agents": "./agents"},
    {"agents": ["./agents/x.md"]},
    {"outputStyles": "styles"},
    {"hooks": 3},
    {"hooks": "hooks.json"},
    {"hooks": "./absent.json"},
    {"hooks": {"Stop": "x"}},
    {"hooks": {"PreToolUse": NO_COMMAND}},
    {"hooks": [{"event": "Stop", "command": "x"}]},
    {"hooks": hooks()},
    {"mcpServers": ".mcp.json"},
    {"mcpServers": "./x.txt"},
    {"mcpServers": {"s": {"url": "http://127.0.0.1:1"}}},
    {"mcpServers": {"s": {"type": "http", "url": ""}}},
    {"mcpServers": {"s": {"command": "x", "args": "a"}}},
    {"mcpServers": {"s": {"command": "x", "env": {"A": 1}}}},
    {"mcpServers": {"s": {"command": "x", "unknown": 1}}},
    {"lspServers": {"s": LSP}},
    {"lspServers": {"s": {"command": "x"}}},
    {"lspServers": {"s": LSP | {"unknown": 1}}},
    {"lspServers": {"s": LSP | {"startupTimeout": 5, "requestTimeout": 5, "diagnostics": False}}},
    {"userConfig": {"key": OPTION | {"options": ["a"], "default": "a"}}},
    {"userConfig": {"key": {"type": "string"}}},
    {"userConfig": {"key": OPTION | {"unknown": 1}}},
    {"userConfig": {"bad-key": OPTION}},
    {"channels": [{"unknown": 1}]},
    {"monitors": [{"name": "x"}]},
    {"experimental": {"monitors": [{"name": "x"}]}},
    {"experimental": {"monitors": [{"name": "x", "command": "y", "description": "z"}]}},
    {"experimental": 3},
    {"settings": 3},
    {"dependencies": {"a": "*"}},
    {"dependencies": [3]},
]
HOOK_FILES = [
    "{",
    [],
    {},
    {"hooks": None},
    {"hooks": []},
    {"hooks": {"NoSuchEvent": []}},
    {"hooks": {"Stop": NO_COMMAND}},
    {"hooks": {"PreToolUse": NO_COMMAND}},
    {"hooks": {"PreToolUse": "x"}},
    {"hooks": {"PreToolUse": [{"matcher": {}, "hooks": []}]}},
    {"hooks": {"PreToolUse": [{"hooks": [{"type": "prompt", "prompt": "x"}]}]}},
    {"hooks": {"PermissionRequest": [{"hooks": [{"type": "unknown"}]}]}},
    hooks(event="Stop")["hooks"],
    hooks(event="PreToolUse")["hooks"],
    hooks(event="PreToolUse"),
]
ENTRIES = [
    {"strict": False},
    {"strict": False, "skills": []},
    {"strict": False, "hooks": hooks()["hooks"]},
    {"strict": False, "lspServers": {"s": LSP}},
    {"skills": ["skills/x"]},
    {"skills": ["./skills/x"]},
]
CASES = [
    *(({".claude-plugin/plugin.json": {"name": f"n{n}"} | m}, {}) for n, m in enumerate(MANIFESTS)),
    *(({"hooks/hooks.json": content}, {}) for content in HOOK_FILES),
    *(({}, entry) for entry in ENTRIES),
]


def plugman_accepts(name, folder, entry):
    plugin = Plugin(PluginId(name, "m"), read_tree(folder), canonical_json(entry))
    try:
        check_loadable(Components(plugin))
        _ = plugin.dependencies
    except Invalid:
        return False
    return True


def test_plugman_and_the_host_agree_on_every_case(world):
    folder, project = world.new_folder("market"), world.project()
    entries, accepted = [], {}
    for number, (files, entry) in enumerate(CASES):
        name = f"p{number}"
        write(folder / name, plugin_files(name, files={"agents/x.md": skill(), **files}))
        entries.append({"name": name, "source": f"./{name}", **entry})
        accepted[name] = plugman_accepts(name, folder / name, entry)
    catalog = {"name": "m", "owner": {"name": "x"}, "plugins": entries}
    write(folder, {".claude-plugin/marketplace.json": catalog})
    project.claude_cli("plugin", "marketplace", "add", folder)
    switches = {"enabledPlugins": {f"{name}@m": True for name in accepted}}
    write(project.path, {".claude/settings.local.json": switches})

    loaded = project.claude().names

    disagreements = [
        (case, ok)
        for case, (n, ok) in zip(CASES, accepted.items(), strict=True)
        if ok != (n in loaded)
    ]
    assert disagreements == []
    assert 20 < len(loaded) < len(CASES) - 20


def test_a_plugin_that_would_be_dropped_is_refused(market, project):
    market.publish("a", commands=["commands/go.md"])

    assert project.fails("install", "a@m").err == (
        "error: cannot install a@m: Claude Code would not load it: in `.claude-plugin/plugin.json`, "
        "`commands` has the path `commands/go.md`, which must start with `./`\n"
        "hint: its author has to fix that\n"
    )


def test_a_part_that_would_be_skipped_is_a_warning(market, project):
    market.publish("a", files={"hooks/hooks.json": "{"})

    assert "will skip a part of it: `hooks/hooks.json`" in project.ok("install", "a@m").err
    assert project.claude().names == ["a"]


def test_a_manifest_that_names_the_default_hook_file_loads_it_once(market, project):
    market.publish("a", hooks="./hooks/hooks.json", files={"hooks/hooks.json": hooks("true")})

    project.ok("install", "a@m")

    assert project.lock_entries()["a@m"]["runs"] == ["hook SessionStart: true"]
    loaded = project.claude(run_code=True)
    assert (loaded.names, loaded.errors) == (["a"], [])


def test_no_field_of_the_schema_is_taken_for_a_description():
    from plugman.model.catalog import DECLARING_KEYS
    from plugman.model.plugin.schema import PluginManifest

    assert {field.alias for field in PluginManifest.model_fields.values()} - DECLARING_KEYS == {
        "name"
    }
