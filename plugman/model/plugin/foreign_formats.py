"""Plugins made for Codex, Copilot, Cursor or Agent Plugins, read as Claude Code's would be.

Skills, commands, agents and MCP servers carry over. Hooks do only if they are in Claude Code's
format. docs/sources.md lists every rule.
"""

import posixpath
import re
from contextlib import suppress
from typing import Any

from plugman.model.documents import Json, as_list, as_object, map_strings, parse_json_object
from plugman.model.errors import Invalid
from plugman.model.tree.files import Folder
from plugman.model.tree.links import find, find_file, find_folder
from plugman.model.tree.paths import inner_path, join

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


def other_manifest(root: Folder) -> Json | None:
    """The first manifest of another agent's, as it is written."""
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
    return "agent-plugins.org" in str(manifest.get("$schema"))


def translated(root: Folder, written: Json, name: str) -> Json:
    """A `.claude-plugin/plugin.json` that says the same."""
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
    """Cursor and Copilot use Claude Code's path for hooks in a format of their own."""
    file = find_file(root, HOOKS_PATH)
    with suppress(Invalid):
        events = as_object(file and parse_json_object(file.read(), HOOKS_PATH).get("hooks"))
        return any("hooks" not in as_object(g) for each in events.values() for g in as_list(each))
    return False


def _paths(written: Json, key: str) -> list[str]:
    return [inner_path(path) for path in as_list(written.get(key)) if isinstance(path, str)]


def _markdown(root: Folder, path: str) -> list[str]:
    """Claude Code takes agents only as single files."""
    folder = find_folder(root, path)
    found = [path] if folder is None else [join(path, name) for name in sorted(folder)]
    return [each for each in found if each.endswith(".md")]


def _servers(root: Folder, written: Json) -> Json:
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
    if "command" not in server:
        headers = as_object(server.get("http_headers")) | as_object(server.get("headers"))
        headers |= {k: f"${{{v}}}" for k, v in as_object(server.get("env_http_headers")).items()}
        if variable := server.get("bearer_token_env_var"):
            headers["Authorization"] = f"Bearer ${{{variable}}}"
        kind = server["type"] if server.get("type") in ("sse", "ws") else "http"
        return {"type": kind, "url": server["url"], **({"headers": headers} if headers else {})}

    def anchored(text: Any, start: str) -> Any:
        """Claude Code starts a server in the project, so a path in the plugin has to say so."""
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
