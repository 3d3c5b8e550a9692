"""Whether Claude Code would load a plugin. The tests check each rule against the real one."""

import re
from collections.abc import Iterator
from typing import Any

from plugman.model.catalog import DECLARING_KEYS
from plugman.model.trees import find, find_folder, name_some
from plugman.plugin.components import (
    GUARD_EVENTS,
    HOOK_EVENTS,
    CapabilityPlugin,
    Components,
    read_bundles,
)
from plugman.plugin.plugin import HOOKS_PATH, MANIFEST_PATH, Plugin
from plugman.system.documents import Json, as_list, as_object
from plugman.system.errors import Invalid

_HOOK_DATA = ("env", "headers", "input")
_NOT_SEARCHED = ("hooks", "metadata", "mcpServers", "lspServers", "dependencies")
_LFS_POINTER = re.compile(rb"version https://git-lfs\S+\r?\n(ext-.*\n)*oid sha256:")
_PATH_FIELDS = ("skills", "commands", "agents", "outputStyles")


def check_loadable(components: Components) -> list[str]:
    """Raise `Invalid` if the host would drop the plugin, or else return warnings about it."""
    plugin = components.plugin
    problem = (
        _schema_error(plugin) or _strict_conflict(plugin) or next(_guard_errors(components), None)
    )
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
    """Return one warning if any file is a Git LFS pointer in place of its content."""
    paths = sorted(
        path
        for path, file in plugin.tree.items()
        if _LFS_POINTER.match(next(iter(file.chunks()), b""))
    )
    more = f" (and {len(paths) - 1:,} more)" if len(paths) > 1 else ""
    return [f"`{p}`{more} is a Git LFS pointer; its content is not fetched" for p in paths[:1]]


def _schema_error(plugin: Plugin) -> str | None:
    """Return how plugin.json or the catalog entry breaks Claude Code's schema, if it does."""
    # Most plugins declare nothing, and loading pydantic takes longer than installing them.
    manifest = {"name": plugin.id.name} if plugin.manifest is None else plugin.manifest
    is_named = isinstance(name := manifest.get("name"), str) and re.fullmatch("[!-~]+", name)
    if is_named and _only_describes(manifest) and _only_describes(plugin.entry):
        return None
    from plugman.plugin.schema import Entry, PluginManifest, first_error

    if plugin.entry and (problem := first_error(Entry, plugin.entry)):
        return f"in its catalog entry, {problem}"
    if plugin.manifest is not None and (problem := first_error(PluginManifest, plugin.manifest)):
        return f"in `{MANIFEST_PATH}`, {problem}"
    return None


def _only_describes(document: Json) -> bool:
    """Return whether a document has no key whose schema could drop the plugin."""
    declared = ((DECLARING_KEYS | {"types"}) & document.keys()) - {"version", "dependencies"}
    return not declared and isinstance(document.get("version", ""), str)


def _strict_conflict(plugin: Plugin) -> str | None:
    """Return why an entry with `strict: false` conflicts with plugin.json, if it does."""
    if plugin.manifest is None or plugin.entry.get("strict") is not False:
        return None
    experimental = as_object(plugin.entry.get("experimental"))
    for field in (*_PATH_FIELDS, "hooks", "themes"):
        if field in plugin.entry or (field == "themes" and field in experimental):
            return (
                f"its catalog entry has `strict: false` and `{field}`, "
                f"which conflicts with its `{MANIFEST_PATH}`"
            )
    return None


def _skipped_parts(plugin: Plugin) -> list[str]:
    """List what the plugin declares and Claude Code ignores."""
    skipped = [
        f"`{path}`, named in `{field}`, does not exist"
        for field in _PATH_FIELDS
        for path in plugin.declared(field)
        if isinstance(path, str) and find(plugin.root, path) is None
    ]
    nested = [] if plugin.declared("skills") else _nested_skills(plugin)
    if nested:
        skipped.append(f"skills load only from `skills/NAME`, and not from {name_some(nested)}")
    if plugin.manifest is not None:
        skipped += [
            f"`{field}` in its catalog entry, because it has a `{MANIFEST_PATH}`"
            for field in ("mcpServers", "lspServers")
            if field in plugin.entry and field not in plugin.manifest
        ]
    servers = plugin.file(".mcp.json")
    if plugin.other_manifest is not None:
        skipped += [
            f"its `{field}`, which only another agent reads"
            for field in ("rules", "apps", "hooks")
            if plugin.other_manifest.get(field) not in (None, HOOKS_PATH, f"./{HOOKS_PATH}")
        ]
    elif servers and servers.read().startswith(b"\xef\xbb\xbf"):
        skipped.append("`.mcp.json` starts with a byte order mark")
    return skipped


def _nested_skills(plugin: Plugin) -> list[str]:
    """List the skills that lie in a category's folder, where Claude Code does not look."""
    found = (re.fullmatch(r"((skills/[^/]+)/.+)/SKILL\.md", path) for path in sorted(plugin.tree))
    linked = {
        "/".join(target.parts)
        for name in find_folder(plugin.root, "skills") or ()
        if (target := find(plugin.root, f"skills/{name}"))
    }
    return [
        each[1]
        for each in found
        if each and f"{each[2]}/SKILL.md" not in plugin.tree and each[1] not in linked
    ]


def _guard_errors(components: Components) -> Iterator[str]:
    """Yield each fault in a guard, which is a hook that can refuse a tool call.

    Claude Code skips any other hook that it cannot read. It drops the whole plugin rather than run
    it with a guard missing, even one that is merely in the wrong place.
    """
    plugin = components.plugin
    where = "its catalog entry" if plugin.manifest is None else f"`{MANIFEST_PATH}`"
    yield from _misplaced(plugin.definition, _NOT_SEARCHED, where)
    listed = plugin.entry.get("hooks")
    if isinstance(listed, list) and _names_guard(listed):
        yield "in its catalog entry, `hooks` must be one object, not a list"
    # The host reads no hook file that only an entry names.
    unread = as_list(listed)
    own = as_list((plugin.manifest or {}).get("hooks"))
    for path, value in components.hook_documents:
        if path is None:
            if value in own:
                yield from _of_events(value, "`hooks`")
        elif path == HOOKS_PATH or f"./{path}" in own or f"./{path}" not in unread:
            yield from _of_file(value, f"`{path}`")


def _of_file(value: Any, where: str) -> Iterator[str]:
    if not isinstance(value, dict):
        if _looks_like_guard(value):
            yield f"{where} must be an object"
        return
    yield from _misplaced(value, ("hooks",), where)
    events = value.get("hooks")
    if not isinstance(events, dict | None):
        yield f"in {where}, `hooks` must be an object"
    for key, kind, name in (("description", str, "string"), ("modules", list, "list")):
        if key in value and not isinstance(value[key], kind) and _names_guard(events):
            yield f"in {where}, `{key}` must be a {name}"
    yield from _of_events(as_object(events), where)


def _of_events(events: Json, where: str) -> Iterator[str]:
    if _is_group(events) and events.keys().isdisjoint(HOOK_EVENTS):
        yield f"in {where}, hooks must be listed under an event"
    for event, groups in events.items():
        if _names_guard(groups):
            yield f"in {where}, `{event}` holds another event's hooks"
        if event in GUARD_EVENTS and groups not in (None, []):
            for group in groups if isinstance(groups, list) else [None]:
                if problem := _hook_schema_error(group):
                    yield f"a {event} hook in {where} is malformed: {problem}"


def _hook_schema_error(group: Any) -> str | None:
    # Most guards are plain commands, and loading pydantic takes longer than installing them.
    match group:
        case {"hooks": list(hooks)} if isinstance(group.get("matcher", ""), str):
            if all(map(_is_plain_command, hooks)):
                return None
    from plugman.plugin.schema import HookGroup, first_error

    return first_error(HookGroup, group)


def _is_plain_command(hook: Any) -> bool:
    match hook:
        case {"type": "command", "command": str(), **rest}:
            timeout = rest.pop("timeout", 1)
            return not rest and type(timeout) is int and 0 < timeout < 2**53
    return False


def _misplaced(document: Json, skipped: tuple[str, ...], where: str) -> Iterator[str]:
    """Yield an error for each guard outside `hooks`, without searching the `skipped` keys."""
    for key, value in document.items():
        if key in GUARD_EVENTS and value not in (None, []):
            yield f"in {where}, {key} must be inside a `hooks` object"
        elif key not in skipped and _looks_like_guard({key: value}):
            yield f"in {where}, `{key}` holds what looks like a hook, outside `hooks`"


def _names_guard(value: Any) -> bool:
    """Return whether a guard's event is a key anywhere in the value."""
    if isinstance(value, dict):
        is_named = any(value.get(event) not in (None, []) for event in GUARD_EVENTS)
        inner = (v for key, v in value.items() if "type" not in value or key not in _HOOK_DATA)
        return is_named or any(map(_names_guard, inner))
    return isinstance(value, list) and any(map(_names_guard, value))


def _looks_like_guard(value: Any) -> bool:
    return _names_guard(value) or _has_group_without_event(value)


def _has_group_without_event(value: Any) -> bool:
    if isinstance(value, dict):
        inner = (each for key, each in value.items() if key not in HOOK_EVENTS)
        return _is_group(value) or any(map(_has_group_without_event, inner))
    return isinstance(value, list) and any(map(_has_group_without_event, value))


def _is_group(value: Json) -> bool:
    """Return whether an object looks like a matcher with its hooks."""
    hooks = value.get("hooks")
    return bool(hooks) if isinstance(hooks, list) else isinstance(as_object(hooks).get("type"), str)
