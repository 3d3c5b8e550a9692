"""A plugin: its files and catalog entry, its kinds of component, and other agents' layouts.

A plugin made for Codex, Copilot, Cursor or Agent Plugins is read as Claude Code's would be.
Skills, commands, agents and MCP servers carry over, and hooks do if they are in Claude Code's
format. docs/reference/sources.md lists every rule.
"""

import posixpath
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

from plugman.model.catalog import claude_code_range
from plugman.model.ids import PluginId, Requirement, check_name, parse_range
from plugman.model.trees import (
    File,
    Folder,
    Tree,
    find,
    find_file,
    find_folder,
    inner_path,
    join,
    nest,
)
from plugman.system.documents import (
    Json,
    as_list,
    as_object,
    canonical_json,
    map_strings,
    parse_json,
    parse_json_object,
    pretty_json,
)
from plugman.system.errors import Invalid
from plugman.system.text import printable

MANIFEST_PATH = ".claude-plugin/plugin.json"
PORTABLE_MANIFEST = "plugin.json"
OTHER_MANIFESTS = (
    ".codex-plugin/plugin.json",
    ".github/plugin/plugin.json",
    ".cursor-plugin/plugin.json",
    ".plugin/plugin.json",
    PORTABLE_MANIFEST,
)
HOOKS_PATH, SERVERS_PATH = "hooks/hooks.json", ".mcp.json"

_ROOT = "${CLAUDE_PLUGIN_ROOT}"
_PLUGIN_VARIABLE = re.compile(r"\$\{(?:CURSOR_|CODEX_|COPILOT_)?PLUGIN_(ROOT|DATA)\}")
_NON_COMPONENT_KEYS = {"version", "dependencies", "defaultEnabled", "engines"}

Edits: TypeAlias = dict[str, File | None]
"""The paths that differ: each one's new content, or None where it is left out."""


class ComponentKind(NamedTuple):
    """Where Claude Code looks for one kind of component."""

    key: str
    """The key of plugin.json that declares it, if there is one."""
    path: str
    """The folder or JSON file that is read by default."""
    suffix: str = ""
    """Set if every file with this suffix loads, at any depth of the folder."""
    elsewhere: tuple[str, ...] = ()
    """The files in which other agents keep this kind."""

    @property
    def is_json(self) -> bool:
        return self.path.endswith(".json")


KINDS = {
    "skills": ComponentKind("skills", "skills"),
    "commands": ComponentKind("commands", "commands", ".md"),
    "agents": ComponentKind("agents", "agents", ".md"),
    "hooks": ComponentKind("hooks", HOOKS_PATH, elsewhere=("hooks.json",)),
    "mcp": ComponentKind(
        "mcpServers", SERVERS_PATH, elsewhere=("mcp.json", ".github/mcp.json", ".app.json")
    ),
    "lsp": ComponentKind("lspServers", ".lsp.json", elsewhere=("lsp.json", ".github/lsp.json")),
    "output-styles": ComponentKind("outputStyles", "output-styles", ".md"),
    "workflows": ComponentKind("workflows", "workflows", ".js"),
    "themes": ComponentKind("themes", "themes", ".json"),
    "monitors": ComponentKind("monitors", "monitors/monitors.json"),
    "settings": ComponentKind("settings", "settings.json"),
    "bin": ComponentKind("", "bin"),
}
"""Every kind of component, by its name in `include` and `exclude`."""


class Plugin:
    """A plugin's files, together with what its catalog entry declares."""

    def __init__(self, id: PluginId, tree: Tree, entry: str) -> None:
        self.id = id
        self.tree = tree
        self.entry = parse_json_object(entry, "the catalog entry")

    @cached_property
    def root(self) -> Folder:
        return nest(self.tree)

    @cached_property
    def manifest(self) -> Json | None:
        """Its plugin.json, or the one that stands for another agent's."""
        if self.other_manifest is None:
            return read_manifest(self.root)
        return translated(self.root, self.other_manifest, self.id.name)

    @cached_property
    def other_manifest(self) -> Json | None:
        """Another agent's manifest, if nothing defines the plugin for Claude Code."""
        if self.file(MANIFEST_PATH) or self.entry.keys() - _NON_COMPONENT_KEYS:
            return None
        return other_manifest(self.root)

    @property
    def definition(self) -> Json:
        """What defines its components: plugin.json, or the entry where there is none."""
        return self.entry if self.manifest is None else self.manifest

    @property
    def namespace(self) -> str:
        """The prefix of its skills, commands and agents."""
        name = (self.manifest or {}).get("name")
        return printable(name) if isinstance(name, str) else self.id.name

    @property
    def version(self) -> str | None:
        return declared_version(self.manifest, self.entry)

    @property
    def default_enabled(self) -> bool:
        return self.entry.get("defaultEnabled", self.definition.get("defaultEnabled")) is not False

    @property
    def dependencies(self) -> tuple[Requirement, ...]:
        """The dependencies in plugin.json and in the entry together, sorted."""
        found = set()
        for document in (self.manifest or {}, self.entry):
            is_entry = document is self.entry
            declared = document.get("dependencies", [])
            if not isinstance(declared, list):
                raise Invalid("`dependencies` must be a list")
            found |= {
                _dependency(each, self.id.marketplace, is_entry=is_entry) for each in declared
            }
        return tuple(sorted(each for each in found if each.id != self.id))

    @property
    def optional_dependencies(self) -> tuple[Requirement, ...]:
        """Those in plugin.json, sorted. Like the host, it skips malformed ones and the entry's."""
        declared, found = (self.manifest or {}).get("optionalDependencies"), set()
        for each in declared if isinstance(declared, list) else ():
            with suppress(Invalid):
                found.add(_dependency(each, self.id.marketplace, is_entry=False))
        required = {self.id, *(id for id, _ in self.dependencies)}
        return tuple(sorted(each for each in found if each.id not in required))

    @property
    def engine(self) -> str | None:
        """The versions of Claude Code that it needs, as an npm range."""
        return claude_code_range(self.manifest or {}) or claude_code_range(self.entry)

    def edited(self, edits: Edits, entry: Json | None = None) -> "Plugin":
        """Return the plugin after these edits, with another catalog entry if one is given."""
        declared = canonical_json(self.entry if entry is None else entry)
        return Plugin(self.id, edited(self.tree, edits), declared)

    def declared(self, key: str) -> list[Any]:
        """Return the items under this key in plugin.json, then those in the entry."""
        return as_list((self.manifest or {}).get(key)) + as_list(self.entry.get(key))

    def file(self, path: str) -> File | None:
        """Return the file at a path, through any links."""
        own = self.tree.get(path)
        return own if own and own.kind != "link" else find_file(self.root, path)

    def json(self, path: str) -> Any:
        """Return a JSON file's value, or None if there is no such file."""
        file = self.file(path)
        return None if file is None else parse_json(file.read(), path)


def read_manifest(root: Folder) -> Json | None:
    file = find_file(root, MANIFEST_PATH)
    return None if file is None else parse_json_object(file.read(), MANIFEST_PATH)


def declared_version(manifest: Json | None, entry: Json) -> str | None:
    """Return the version in plugin.json, or else the one in the catalog entry."""
    for document in (manifest or {}, entry):
        if isinstance(version := document.get("version"), str) and version:
            return printable(version)
    return None


def _dependency(declared: Any, home: str, *, is_entry: bool) -> Requirement:
    """Parse `name`, `name@marketplace`, either with `@RANGE`, or the object form."""
    if isinstance(declared, str):
        name, *rest = declared.split("@", 2)
        if len(rest) == 1 and rest[0].startswith(tuple("<>=^~*")):
            rest.insert(0, home)
        declared = {"name": name, **dict(zip(("marketplace", "version"), rest, strict=False))}
    if not isinstance(declared, dict) or "name" not in declared:
        raise Invalid("each of `dependencies` must be a name, or an object with a `name`")
    # The host passes over a range that is not text, and never reads an entry's.
    written = declared.get("version")
    try:
        range_ = parse_range(written if isinstance(written, str) else "")
    except Invalid:
        if not is_entry:
            raise
        range_ = parse_range("")
    marketplace = check_name(declared.get("marketplace") or home, "marketplace")
    return Requirement(PluginId(check_name(declared["name"]), marketplace), range_)


def edited(tree: Tree, edits: Edits) -> Tree:
    """Return a tree with these edits made."""
    return {path: file for path, file in {**tree, **edits}.items() if file}


def layout_edits(plugin: Plugin, adapt: Callable[[Json], Json] = dict) -> Edits:
    """Return the edits after which Claude Code finds the right components in a copy.

    `adapt` changes plugin.json further.
    """
    if plugin.other_manifest is not None:
        return _from_other_layout(plugin)
    unlisted = _unlisted_skills(plugin)
    edits = Edits.fromkeys(unlisted or ())
    manifest, found = plugin.manifest, find(plugin.root, MANIFEST_PATH)
    kept = adapt({k: v for k, v in (manifest or {}).items() if unlisted is None or k != "skills"})
    if found and kept != manifest:
        edits["/".join(found.parts)] = File.of(pretty_json(kept))
    return edits


def _from_other_layout(plugin: Plugin) -> Edits:
    """Return the edits that turn another agent's plugin into one for Claude Code."""
    manifest = plugin.definition
    edits: Edits = {MANIFEST_PATH: File.of(pretty_json(manifest))}
    if SERVERS_PATH in plugin.tree:
        edits[SERVERS_PATH] = File.of(pretty_json({"mcpServers": manifest.get("mcpServers", {})}))
    if has_other_hooks(plugin.root) and (hooks := find(plugin.root, HOOKS_PATH)):
        edits["/".join(hooks.parts)] = None
    return edits


def _unlisted_skills(plugin: Plugin) -> list[str] | None:
    """List the files of skills that the entry leaves out. None if it may not limit them."""
    if plugin.entry.get("source") != "./":
        return None
    paths = (path for path in as_list(plugin.entry.get("skills")) if isinstance(path, str))
    listed = {found.parts for path in paths if (found := find(plugin.root, path))}
    if not listed or listed & {(), ("skills",)}:
        return None
    unlisted = []
    for path, file in plugin.tree.items():
        parts = tuple(path.split("/"))
        if parts[0] == "skills" and (
            parts[2:] == ("SKILL.md",) or (len(parts) == 2 and file.kind == "link")
        ):
            skill = find(plugin.root, "/".join(parts[:2]))
            if skill and skill.parts not in listed:
                unlisted.append(path)
    return unlisted


def other_manifest(root: Folder) -> Json | None:
    """Return the first manifest for another agent, as it is written."""
    for path in OTHER_MANIFESTS:
        if file := find_file(root, path):
            try:
                document = parse_json_object(file.read(), path)
            except Invalid:
                # Many other programs have a `plugin.json` too.
                if path == PORTABLE_MANIFEST:
                    return None
                raise
            if path != PORTABLE_MANIFEST or isinstance(document.get("name"), str):
                return document
    return None


def is_portable(manifest: Json) -> bool:
    """Return whether a manifest is in the Agent Plugins format."""
    return "agent-plugins.org" in str(manifest.get("$schema"))


def translated(root: Folder, written: Json, name: str) -> Json:
    """Return a `.claude-plugin/plugin.json` that says the same as another agent's manifest."""
    texts = {key: written.get(key) for key in ("version", "description")}
    manifest = {
        "name": name,
        **{key: text for key, text in texts.items() if isinstance(text, str)},
        "skills": [f"./{p}" for p in _paths(written, "skills") if p != "skills"],
        "commands": [f"./{p}" for p in _paths(written, "commands")],
        "agents": [f"./{file}" for p in _paths(written, "agents") for file in _markdown(root, p)],
        "mcpServers": _servers(root, written),
    }
    return {key: value for key, value in manifest.items() if value}


def has_other_hooks(root: Folder) -> bool:
    """Return whether `hooks/hooks.json` is in Cursor's or Copilot's own format."""
    file = find_file(root, HOOKS_PATH)
    with suppress(Invalid):
        events = as_object(file and parse_json_object(file.read(), HOOKS_PATH).get("hooks"))
        return any("hooks" not in as_object(g) for each in events.values() for g in as_list(each))
    return False


def _paths(written: Json, key: str) -> list[str]:
    return [inner_path(path) for path in as_list(written.get(key)) if isinstance(path, str)]


def _markdown(root: Folder, path: str) -> list[str]:
    """List the Markdown files at a path, since Claude Code takes agents only as single files."""
    folder = find_folder(root, path)
    found = [path] if folder is None else [join(path, name) for name in sorted(folder)]
    return [each for each in found if each.endswith(".md")]


def _servers(root: Folder, written: Json) -> Json:
    """Gather another agent's MCP servers, in Claude Code's format."""
    servers: Json = {}
    declared = as_list(written.get("mcpServers")) or ["mcp.json", ".github/mcp.json"]
    for item in [SERVERS_PATH, *declared]:
        if isinstance(item, str):
            file = find_file(root, inner_path(item))
            item = file and parse_json_object(file.read(), item)
        named = as_object(item)
        for wrapper in ("mcpServers", "mcp_servers"):
            named = as_object(named.get(wrapper, named))
        for name, server in named.items():
            if {"url", "command"} & as_object(server).keys():
                config = map_strings(_claude_variables, server)
                servers[name] = _server(root, config, is_portable(written))
    return servers


def _server(root: Folder, server: Json, is_portable: bool) -> Json:
    """Translate one server's configuration to Claude Code's."""
    if "command" not in server:
        headers = as_object(server.get("http_headers")) | as_object(server.get("headers"))
        headers |= {k: f"${{{v}}}" for k, v in as_object(server.get("env_http_headers")).items()}
        if variable := server.get("bearer_token_env_var"):
            headers["Authorization"] = f"Bearer ${{{variable}}}"
        kind = server["type"] if server.get("type") in ("sse", "ws") else "http"
        return {"type": kind, "url": server["url"], **({"headers": headers} if headers else {})}

    def anchored(text: Any, start: str) -> Any:
        """Start a path in the plugin at its root, since a server runs in the project."""
        path = posixpath.normpath(posixpath.join(start, str(text)))
        found = None if path.startswith("/") else find(root, path)
        is_path = found and (str(text).startswith(".") or find_file(root, path))
        return f"{_ROOT}/{path}" if is_path else text

    cwd = str(server.get("cwd", "")).removeprefix(_ROOT).lstrip("/")
    runs_inside = is_portable or "cwd" in server
    command, variables = server["command"], as_object(server.get("env"))
    if is_portable:
        variables = variables | {"PLUGIN_ROOT": _ROOT, "PLUGIN_DATA": "${CLAUDE_PLUGIN_DATA}"}
    return {
        "command": anchored(command, "") if "/" in str(command) else command,
        "args": [
            anchored(each, cwd) if runs_inside or str(each).startswith("./") else each
            for each in as_list(server.get("args"))
        ],
        **({"env": variables} if variables else {}),
    }


def _claude_variables(text: str) -> str:
    return _PLUGIN_VARIABLE.sub(r"${CLAUDE_PLUGIN_\1}", text).replace("${env:", "${")
