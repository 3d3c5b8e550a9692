"""Warnings for an author, about mistakes that do not stop a plugin from loading.

They include what `claude plugin validate --strict` finds, and a test compares the two.
"""

import difflib
import re
from collections.abc import Iterable, Iterator
from typing import Any

from plugman.model.diagnostics import Diagnostic
from plugman.model.documents import Json, as_list, as_object, canonical_json
from plugman.model.errors import Invalid
from plugman.model.plugin import schema
from plugman.model.plugin.components import Components
from plugman.model.plugin.hook_events import HOOK_EVENTS
from plugman.model.plugin.markdown_components import Part
from plugman.model.plugin.plugin import MANIFEST_PATH, Plugin
from plugman.model.tree.files import File
from plugman.model.tree.links import find, find_file
from plugman.model.tree.paths import inner_path

# The ending that a file needs in order to be read. No file will do for `skills`.
_ENDINGS = {
    "skills": "/",
    "commands": ".md",
    "agents": ".md",
    "outputStyles": ".md",
    "workflows": ".js",
    "themes": ".json",
    "types": ".d.ts",
}
_AT_THE_ROOT = ("skills", "commands", "agents", "hooks", "output-styles", ".mcp.json", ".lsp.json")
_ROOT = r"\$(?:\{CLAUDE_PLUGIN_ROOT\}|CLAUDE_PLUGIN_ROOT\b)"
_OWN_FILE = re.compile(rf"""{_ROOT}"?/([\w./-]+)(?=["'\s;]|$)""")
_INTERPRETER = re.compile(r"""(?:(?:ba|z)?sh|node|bun|python3?|ruby|perl) +["']?""")
_QUOTED = re.compile(r"""\\.|"(?:\\.|[^"\\])*"|'[^']*'""")
_SECURE_URL = re.compile(
    r"(https|wss)://[^\s/]|(http|ws)://(localhost|127\.[\d.]+|\[::1\])([:/]|$)"
)
_SECRET_HEADER = re.compile("auth|token|key|secret|password|cookie", re.IGNORECASE)


def check_catalog(document: Json) -> Iterator[Diagnostic]:
    where = "the catalog"
    found = [*_against(schema.CatalogDescriptions, document, where)]
    found += _unknown_keys(document, schema.keys_of(schema.CatalogDescriptions), where)
    if not (document.get("description") or as_object(document.get("metadata")).get("description")):
        found.append(f"{where} has no `description`")
    if not document["plugins"]:
        found.append(f"{where} lists no plugins")
    return _warnings("catalog", found)


def check_entry(fields: Json) -> Iterator[Diagnostic]:
    where = "its catalog entry"
    found = [*_against(schema.EntryDescriptions, fields, where)]
    found += _against(schema.Entry, fields, where)
    known = schema.keys_of(schema.Entry, schema.EntryDescriptions)
    found += _of_fields(fields, known, where)
    if isinstance(fields.get("hooks"), str | list):
        found.append(f"in {where}, `hooks` is read only if it is an object")
    if {"headers", "headersHelper"} & fields.keys():
        source = as_object(fields.get("source"))
        if source.get("source") != "archive":
            found.append(f"in {where}, headers apply only to an `archive` source")
        elif "headersHelper" in fields and "sha256" not in source:
            found.append(f"in {where}, an archive with a `headersHelper` has no `sha256`")
    return _warnings("entry", found)


def check_files(components: Components, parts: Iterable[Part]) -> Iterator[Diagnostic]:
    yield from _warnings("manifest", _of_manifest(components.plugin))
    yield from _warnings("layout", _of_layout(components.plugin))
    yield from _warnings("hook", _of_hooks(components))
    yield from _warnings("server", _of_servers(components))
    yield from _warnings("front-matter", (each for part in parts for each in _of_part(part)))


def _warnings(code: str, messages: Iterable[str]) -> Iterator[Diagnostic]:
    return (Diagnostic(code, each, severity="warning") for each in dict.fromkeys(messages))


def _against(model: Any, value: Any, where: str) -> Iterator[str]:
    if problem := schema.first_error(model, value):
        yield f"in {where}, {problem}"


def _unknown_keys(document: Json, known: Iterable[str], where: str) -> Iterator[str]:
    for key in sorted(document.keys() - known):
        close = "".join(f"; did you mean `{k}`?" for k in difflib.get_close_matches(key, known, 1))
        yield f"in {where}, Claude Code ignores `{key}`{close}"


def _of_fields(document: Json, known: set[str], where: str) -> Iterator[str]:
    yield from _unknown_keys(document, known | {"dependencies"}, where)
    experimental = as_object(document.get("experimental"))
    yield from _unknown_keys(experimental, schema.keys_of(schema.Experimental), "`experimental`")
    for needed in map(as_object, as_list(document.get("dependencies"))):
        yield from _unknown_keys(needed, ("name", "marketplace", "version"), "`dependencies`")
        if not all(isinstance(each, str) and each for each in needed.values()):
            yield f"in {where}, each field of a dependency must be text"


def _of_manifest(plugin: Plugin) -> Iterator[str]:
    manifest, where = plugin.manifest, f"`{MANIFEST_PATH}`"
    if manifest is None or plugin.other_manifest is not None:
        return
    yield from _against(schema.Descriptions, manifest, where)
    known = schema.keys_of(schema.PluginManifest, schema.Descriptions) - {"strict"} | {"icon"}
    yield from _of_fields(manifest, known, where)
    for key in ("version", "description", "author"):
        if not manifest.get(key):
            yield f"{where} has no `{key}`"
    if not re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", manifest["name"]):
        yield f"the name `{manifest['name']}` is not in kebab-case"
    for key in ("themes", "monitors"):
        if key in manifest:
            yield f"in {where}, `{key}` belongs under `experimental`"


def _of_layout(plugin: Plugin) -> Iterator[str]:
    for name in _AT_THE_ROOT:
        path = f".claude-plugin/{name}"
        if find(plugin.root, path) and path not in canonical_json(plugin.definition):
            yield f"`{path}` is not read there: move it to the plugin's root"
    if find_file(plugin.root, "CLAUDE.md"):
        yield "a plugin's `CLAUDE.md` is not loaded: put its instructions in a skill"
    experimental = as_object(plugin.definition.get("experimental"))
    for key, ending in _ENDINGS.items():
        for item in plugin.declared(key) + as_list(experimental.get(key)):
            paths = [as_object(each).get("source") for each in as_object(item).values()] or [item]
            for path in (each for each in paths if isinstance(each, str)):
                yield from _of_path(plugin, key, path, ending)


def _of_path(plugin: Plugin, key: str, path: str, ending: str) -> Iterator[str]:
    try:
        found = find(plugin.root, inner_path(path))
    except Invalid:
        found = None
    if ".." in path:
        yield f"`{path}`, named in `{key}`, holds `..`"
    elif found is None:
        yield f"`{path}`, named in `{key}`, does not exist"
    elif isinstance(found.node, File) and not path.endswith(ending):
        wanted = "a folder" if ending == "/" else f"a folder or a `{ending}` file"
        yield f"`{path}`, named in `{key}`, must be {wanted}"


def _of_hooks(components: Components) -> Iterator[str]:
    for path, value in components.hook_documents:
        where = f"`{path or 'hooks'}`"
        if path:
            yield from _against(schema.HookFile, value, where)
        events = as_object(as_object(value).get("hooks") if path else value)
        yield from _unknown_keys(events, HOOK_EVENTS, where)
        for event in (each for each in events if each in HOOK_EVENTS):
            for group in events[event] if isinstance(events[event], list) else [None]:
                yield from _against(schema.HookGroup, group, f"a {event} hook of {where}")
    for event, _, action in components.hooks:
        if isinstance(command := action.get("command"), str):
            yield from _of_script(components.plugin, command, f"a {event} hook")
            if "args" not in action and re.search(_ROOT, _QUOTED.sub("", command)):
                yield f"a {event} hook has `${{CLAUDE_PLUGIN_ROOT}}` unquoted, so a space breaks it"


def _of_script(plugin: Plugin, command: str, what: str) -> Iterator[str]:
    """Only a script that starts the command: any other path may be one that it writes."""
    if script := _OWN_FILE.search(command):
        before, found = command[: script.start()], find(plugin.root, script[1])
        is_program = before in ("", '"', "'")
        if found is None and (is_program or _INTERPRETER.fullmatch(before)):
            yield f"{what} runs `{script[1]}`, which does not exist"
        elif found and is_program and isinstance(found.node, File) and found.node.kind == "file":
            yield f"{what} runs `{script[1]}`, which is not executable"


def _of_servers(components: Components) -> Iterator[str]:
    plugin = components.plugin
    for path, key in ((".mcp.json", "mcpServers"), (".lsp.json", "lspServers")):
        if find_file(plugin.root, path) and path not in components.skipped_paths("unreadable"):
            document = plugin.json(path)
            servers = as_object(document).get(key, document)
            yield from _against(dict[str, dict[str, Any]], servers, f"`{path}`")
    options = {*as_object(plugin.definition.get("userConfig"))}
    for name, server in components.mcp_servers.items():
        where = f"the MCP server `{name}`"
        yield from _against(schema.McpServer, server, where)
        channels = (each for each in components.channels if each.get("server") == name)
        declared = options.union(*(as_object(each.get("userConfig")) for each in channels))
        for key in re.findall(r"\$\{user_config\.([^}]+)\}", canonical_json(server)):
            if key not in declared:
                yield f"{where} uses the option `{key}`, which `userConfig` lacks"
        if server.get("type") in ("sdk", "sse-ide", "ws-ide", "claudeai-proxy"):
            yield f"{where} has the type `{server['type']}`, which is not for plugins"
        url = server.get("url")
        if isinstance(url, str) and not url.startswith("${") and not _SECURE_URL.match(url):
            yield f"the `url` of {where} must start with `https://` or `wss://`"
        for header, value in as_object(server.get("headers")).items():
            if _SECRET_HEADER.search(header) and "${" not in str(value):
                yield f"the header `{header}` of {where} looks like a credential"
    for name, server in components.lsp_servers.items():
        yield from _against(schema.LspServer, server, f"the LSP server `{name}`")
    yield from _against(schema.Monitors, components.monitors, "its monitors")


def _of_part(part: Part) -> Iterator[str]:
    fields, where = part.markdown.fields, f"`{part.path}`"
    if part.path == MANIFEST_PATH:
        return
    if "description" not in fields:
        yield f"{where} has no {'`description`' if fields else 'front matter'}"
    for key in ("name", "description", "shell"):
        if not isinstance(fields.get(key, ""), str):
            yield f"in {where}, `{key}` must be text"
    if (part.markdown.text("shell") or "bash").lower() not in ("bash", "powershell"):
        yield f"in {where}, `shell` must be `bash` or `powershell`"
    if not all(isinstance(each, str) for each in as_list(fields.get("allowed-tools"))):
        yield f"in {where}, `allowed-tools` must be text, or a list of texts"
    if not isinstance(fields.get("metadata") or {}, dict):
        yield f"in {where}, `metadata` must be a mapping"
