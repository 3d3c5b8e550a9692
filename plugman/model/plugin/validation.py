"""Whether Claude Code would load a plugin. The tests check each rule against the real one."""

import re

from plugman.model.catalog import DECLARING_KEYS
from plugman.model.documents import Json, as_object
from plugman.model.errors import Invalid
from plugman.model.plugin.bundles import read_bundles
from plugman.model.plugin.components import CapabilityPlugin, Components
from plugman.model.plugin.foreign_formats import HOOKS_PATH
from plugman.model.plugin.guards import guard_error
from plugman.model.plugin.plugin import MANIFEST_PATH, Plugin
from plugman.model.tree.links import find, find_file

_LFS_POINTER = re.compile(rb"version https://git-lfs\S+\r?\n(ext-.*\n)*oid sha256:")
_PATH_FIELDS = ("skills", "commands", "agents", "outputStyles")


def check_loadable(components: Components) -> list[str]:
    """Raise if the host would drop the plugin; else say which parts it would skip."""
    plugin = components.plugin
    problem = _schema_error(plugin) or _strict_conflict(plugin) or guard_error(components)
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
    is_named = isinstance(name := manifest.get("name"), str) and re.fullmatch("[!-~]+", name)
    if is_named and _only_describes(manifest) and _only_describes(plugin.entry):
        return None
    from plugman.model.plugin.schema import Entry, PluginManifest, first_error

    if plugin.entry and (problem := first_error(Entry, plugin.entry)):
        return f"in its catalog entry, {problem}"
    if plugin.manifest is not None and (problem := first_error(PluginManifest, plugin.manifest)):
        return f"in `{MANIFEST_PATH}`, {problem}"
    return None


def _only_describes(document: Json) -> bool:
    declared = ((DECLARING_KEYS | {"types"}) & document.keys()) - {"version", "dependencies"}
    return not declared and isinstance(document.get("version", ""), str)


def _strict_conflict(plugin: Plugin) -> str | None:
    if plugin.manifest is not None and plugin.entry.get("strict") is False:
        declared = plugin.entry.keys() | as_object(plugin.entry.get("experimental")).keys() & {
            "themes"
        }
        for field in (*_PATH_FIELDS, "hooks", "themes"):
            if field in declared:
                return (
                    f"its catalog entry has `strict: false` and `{field}`, "
                    f"which conflicts with its `{MANIFEST_PATH}`"
                )
    return None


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
