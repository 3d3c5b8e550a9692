"""Guards: the hooks that can refuse a tool call.

Claude Code skips any other hook that it cannot read. It drops the whole plugin rather than run it
with a guard missing, even one that is merely in the wrong place.
"""

from collections.abc import Iterator
from typing import Any

from plugman.model.documents import Json, as_list, as_object
from plugman.model.plugin.components import Components
from plugman.model.plugin.foreign_formats import HOOKS_PATH
from plugman.model.plugin.hook_events import GUARD_EVENTS, HOOK_EVENTS
from plugman.model.plugin.plugin import MANIFEST_PATH

_HOOK_DATA = ("env", "headers", "input")
_NOT_SEARCHED = ("hooks", "metadata", "mcpServers", "lspServers", "dependencies")


def guard_error(components: Components) -> str | None:
    return next(_errors(components), None)


def _errors(components: Components) -> Iterator[str]:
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
                if problem := _schema_error(group):
                    yield f"a {event} hook in {where} is malformed: {problem}"


def _schema_error(group: Any) -> str | None:
    # Most guards are plain commands, and loading pydantic takes longer than installing them.
    if _is_plain_group(group):
        return None
    from plugman.model.plugin.schema import HookGroup, first_error

    return first_error(HookGroup, group)


def _is_plain_group(group: Any) -> bool:
    match group:
        case {"hooks": list(hooks)} if isinstance(group.get("matcher", ""), str):
            return all(map(_is_plain_command, hooks))
    return False


def _is_plain_command(hook: Any) -> bool:
    match hook:
        case {"type": "command", "command": str(), **rest}:
            timeout = rest.pop("timeout", 1)
            return not rest and type(timeout) is int and 0 < timeout < 2**53
    return False


def _misplaced(document: Json, skipped: tuple[str, ...], where: str) -> Iterator[str]:
    for key, value in document.items():
        if key in GUARD_EVENTS and value not in (None, []):
            yield f"in {where}, {key} must be inside a `hooks` object"
        elif key not in skipped and _looks_like_guard({key: value}):
            yield f"in {where}, `{key}` holds what looks like a hook, outside `hooks`"


def _names_guard(value: Any) -> bool:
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
    hooks = value.get("hooks")
    return bool(hooks) if isinstance(hooks, list) else isinstance(as_object(hooks).get("type"), str)
