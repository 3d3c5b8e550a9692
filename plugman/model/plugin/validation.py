"""Whether Claude Code would load a plugin. The tests check each rule against the real one."""

import re
from typing import Any

from plugman.model.catalog import DECLARING_KEYS
from plugman.model.documents import Json, as_object
from plugman.model.errors import Invalid
from plugman.model.plugin.bundles import read_bundles
from plugman.model.plugin.components import CapabilityPlugin, Components
from plugman.model.plugin.foreign_formats import HOOKS_PATH
from plugman.model.plugin.plugin import MANIFEST_PATH, Plugin
from plugman.model.tree.links import find, find_file

_LFS_POINTER = re.compile(rb"version https://git-lfs\S+\r?\n(ext-.*\n)*oid sha256:")
_PATH_FIELDS = ("skills", "commands", "agents", "outputStyles")
# The host drops a plugin rather than run it with one of its guards missing.
_GUARD_EVENTS = ("PreToolUse", "PermissionRequest")
_NEEDED_BY_HOOK_TYPE = {
    "command": "command",
    "prompt": "prompt",
    "agent": "prompt",
    "http": "url",
    "mcp_tool": "tool",
}


def check_loadable(components: Components) -> list[str]:
    """Raise if the host would drop the plugin; else say which parts it would skip."""
    plugin = components.plugin
    problem = _schema_error(plugin) or _strict_conflict(plugin) or _hook_error(components)
    if problem:
        raise Invalid(f"Claude Code would not load it: {problem}", "its author has to fix that")
    _ = components.hooks, components.mcp_servers, components.lsp_servers, components.monitors
    read_bundles(components)
    warnings = [
        f"Claude Code will skip a part of it: {reason}"
        for reason in [each.message for each in components.skipped_parts] + _skipped_parts(plugin)
    ] + _lfs_pointers(plugin)
    if CapabilityPlugin.of(plugin):
        warnings.append(
            "Claude Code does not load its HTTP capabilities; "
            "they work through `plugman serve`, `plugman mcp call` and `plugman.runtime`"
        )
    return warnings


def _lfs_pointers(plugin: Plugin) -> list[str]:
    paths = sorted(
        path
        for path, file in plugin.tree.items()
        if _LFS_POINTER.match(next(iter(file.chunks()), b""))
    )
    more = f" (and {len(paths) - 1:,} more)" if len(paths) > 1 else ""
    return [f"`{p}`{more} is a Git LFS pointer; its content is not fetched" for p in paths[:1]]


def _schema_error(plugin: Plugin) -> str | None:
    # Most plugins declare nothing, and loading pydantic takes longer than installing them.
    manifest = {"name": plugin.id.name} if plugin.manifest is None else plugin.manifest
    is_named = isinstance(name := manifest.get("name"), str) and name != "" and " " not in name
    if is_named and _only_describes(manifest) and _only_describes(plugin.entry):
        return None
    from plugman.model.plugin.schema import Declarations, PluginManifest, first_error

    if plugin.entry and (problem := first_error(Declarations, plugin.entry)):
        return f"in its catalog entry, {problem}"
    if plugin.manifest is not None and (problem := first_error(PluginManifest, plugin.manifest)):
        return f"in `{MANIFEST_PATH}`, {problem}"
    return None


def _only_describes(document: Json) -> bool:
    declared = (DECLARING_KEYS & document.keys()) - {"version", "dependencies"}
    return not declared and isinstance(document.get("version", ""), str)


def _strict_conflict(plugin: Plugin) -> str | None:
    if plugin.manifest is not None and plugin.entry.get("strict") is False:
        for field in (*_PATH_FIELDS, "hooks"):
            if field in plugin.entry:
                return (
                    f"its catalog entry has `strict: false` and `{field}`, "
                    f"which conflicts with its `{MANIFEST_PATH}`"
                )
    return None


def _hook_error(components: Components) -> str | None:
    for path, value in components.hook_documents:
        document, where = as_object(value), f"`{path or 'hooks'}`"
        events = document.get("hooks") if path else document
        if path and events is not None and not isinstance(events, dict):
            return f"in {where}, `hooks` must be an object"
        for event in _GUARD_EVENTS:
            if path and event in document:
                return f"in {where}, {event} must be inside a `hooks` object"
            groups = as_object(events).get(event, [])
            if not isinstance(groups, list) or not all(map(_is_valid_group, groups)):
                return f"a {event} hook in {where} is malformed"
    return None


def _is_valid_group(group: Any) -> bool:
    actions = as_object(group).get("hooks")
    return (
        isinstance(actions, list)
        and isinstance(group.get("matcher", ""), str)
        and all(
            isinstance(action.get(_NEEDED_BY_HOOK_TYPE.get(str(action.get("type")), "")), str)
            for action in map(as_object, actions)
        )
    )


def _skipped_parts(plugin: Plugin) -> list[str]:
    skipped = [
        f"`{path}`, named in `{field}`, does not exist"
        for field in _PATH_FIELDS
        for path in plugin.declared(field)
        if isinstance(path, str) and find(plugin.root, path) is None
    ]
    if plugin.manifest is not None:
        skipped += [
            f"`{field}` in its catalog entry, because it has a `{MANIFEST_PATH}`"
            for field in ("mcpServers", "lspServers")
            if field in plugin.entry and field not in plugin.manifest
        ]
    servers = find_file(plugin.root, ".mcp.json")
    if plugin.other_manifest is not None:
        skipped += [
            f"its `{field}`, which only another agent reads"
            for field in ("rules", "apps", "hooks")
            if plugin.other_manifest.get(field) not in (None, HOOKS_PATH, f"./{HOOKS_PATH}")
        ]
    elif servers and servers.read().startswith(b"\xef\xbb\xbf"):
        skipped.append("`.mcp.json` starts with a byte order mark")
    return skipped
