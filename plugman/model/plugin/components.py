"""The parts of a plugin that are configured in JSON, found by Claude Code's rules.

A part that cannot be read is skipped, and listed in `skipped_parts`.
"""

import posixpath
from collections.abc import Iterator
from functools import cached_property
from typing import Any, Literal, NamedTuple

from plugman.model.documents import Json, as_list, as_object
from plugman.model.errors import Invalid
from plugman.model.plugin.foreign_formats import HOOKS_PATH, SERVERS_PATH, has_other_hooks
from plugman.model.plugin.plugin import MANIFEST_PATH, Plugin
from plugman.model.tree.paths import inner_path

_LSP_PATH, _MONITORS_PATH, _SETTINGS_PATH = ".lsp.json", "monitors/monitors.json", "settings.json"
JSON_FILES = (MANIFEST_PATH, HOOKS_PATH, SERVERS_PATH, _LSP_PATH, _MONITORS_PATH, _SETTINGS_PATH)


class CapabilityPlugin(NamedTuple):
    id: str
    server: Json
    """Its `mcp_server`."""
    slash_commands: list[Json]
    permissions: list[object]

    @classmethod
    def of(cls, plugin: Plugin) -> "CapabilityPlugin | None":
        try:
            document = as_object(plugin.json("plugin.json"))
        except Invalid:
            # Other agents keep their own manifests under this name.
            return None
        if not isinstance(server := document.get("mcp_server"), dict):
            return None
        commands = map(as_object, as_list(document.get("slash_commands")))
        return cls(
            str(document.get("id") or plugin.id.name),
            server,
            [each for each in commands if isinstance(each.get("name"), str)],
            as_list(document.get("permissions")),
        )


class Hook(NamedTuple):
    event: str
    matcher: str
    action: Json


class Document(NamedTuple):
    path: str | None
    """None if it is written inline."""
    value: Any


class Skipped(NamedTuple):
    """A part of a plugin that is not loaded."""

    reason: Literal["missing", "unreadable", "invalid", "shadowed"]
    path: str
    message: str


class Components:
    def __init__(self, plugin: Plugin) -> None:
        self.plugin = plugin
        # These fill as the parts are read. Claude Code may find something to run in them.
        self.skipped_parts: list[Skipped] = []
        self.ignored_servers: list[tuple[str, str | None, str, Json]] = []
        """The kind, file, name and configuration of each that is overridden or out of place."""

    @cached_property
    def foreign_hooks(self) -> Json:
        """Its hooks file, if that is in another agent's format."""
        is_foreign = self.plugin.other_manifest is not None and has_other_hooks(self.plugin.root)
        return self.plugin.json(HOOKS_PATH) if is_foreign else {}

    @cached_property
    def hook_documents(self) -> list[Document]:
        if self.foreign_hooks:
            self._invalid(HOOKS_PATH, f"`{HOOKS_PATH}` is in another agent's format")
            return []
        return list(self._documents(HOOKS_PATH, self.plugin.declared("hooks")))

    @cached_property
    def hooks(self) -> list[Hook]:
        hooks: list[Hook] = []
        for path, value in self.hook_documents:
            events = as_object(value).get("hooks", None if path else value)
            where = path or "hooks"
            if not isinstance(events, dict) and "modules" not in as_object(value):
                self._invalid(where, f"`{where}` has no `hooks` object")
            for event, groups in as_object(events).items():
                for group in map(as_object, as_list(groups)):
                    actions = group.get("hooks")
                    if actions != [] and not any(map(as_object, as_list(actions))):
                        self._invalid(where, f"a {event} hook in `{where}` is malformed")
            hooks += hooks_in(events)
        return hooks

    @cached_property
    def mods(self) -> list[str]:
        """The paths of the modules that Claude Code runs in its own process."""
        return [
            posixpath.normpath(posixpath.join(posixpath.dirname(path or ""), str(module)))
            for path, value in (*self.hook_documents, (HOOKS_PATH, self.foreign_hooks))
            for module in as_list(as_object(value).get("modules"))
        ]

    @cached_property
    def bundles(self) -> list[str]:
        """The paths and URLs of its MCPB and DXT bundles."""
        declared = as_list(self.plugin.definition.get("mcpServers"))
        return [each for each in declared if isinstance(each, str) and is_bundle(each)]

    @cached_property
    def mcp_servers(self) -> dict[str, Json]:
        declared = as_list(self.plugin.definition.get("mcpServers"))
        declared = [each for each in declared if each not in self.bundles]
        # The manifest that stands for another agent's already holds that file's servers.
        default = SERVERS_PATH if self.plugin.other_manifest is None else None
        return self._servers(default, declared, "mcp")

    @cached_property
    def lsp_servers(self) -> dict[str, Json]:
        declared = as_list(self.plugin.definition.get("lspServers"))
        return self._servers(_LSP_PATH, declared, "lsp")

    @cached_property
    def monitors(self) -> list[Json]:
        definition = self.plugin.definition
        experimental = as_object(definition.get("experimental"))
        declared = as_list(experimental.get("monitors", definition.get("monitors")))
        documents = self._documents(None if declared else _MONITORS_PATH, declared)
        return [each for _, value in documents for each in as_list(value) if as_object(each)]

    @cached_property
    def channels(self) -> list[Json]:
        return [each for each in as_list(self.plugin.definition.get("channels")) if as_object(each)]

    @cached_property
    def settings(self) -> Json:
        inline = as_object(self.plugin.definition.get("settings"))
        files = [as_object(value) for _, value in self._documents(_SETTINGS_PATH, [])]
        return inline | (files[0] if files else {})

    def skipped_paths(self, reason: str) -> list[str]:
        return [each.path for each in self.skipped_parts if each.reason == reason]

    def _invalid(self, path: str, message: str) -> None:
        self.skipped_parts.append(Skipped("invalid", path, message))

    def _servers(self, default: str | None, declared: list[Any], kind: str) -> dict[str, Json]:
        servers: dict[str, Json] = {}
        written: list[tuple[str | None, str, Any]] = []
        for path, value in self._documents(default, declared):
            named = as_object(as_object(value).get(f"{kind}Servers", value))
            servers |= {name: each for name, each in named.items() if isinstance(each, dict)}
            levels = [named] if named is value else [named, as_object(value)]
            written += [(path, name, each) for level in levels for name, each in level.items()]
        self.ignored_servers += [
            (kind, path, name, each)
            for path, name, each in written
            if each != servers.get(name)
            and any(isinstance(as_object(each).get(key), str) for key in ("command", "url"))
        ]
        return servers

    def _documents(self, default: str | None, declared: list[Any]) -> Iterator[Document]:
        seen = set()
        for item in [default, *declared] if default else declared:
            if not isinstance(item, str):
                yield Document(None, item)
                continue
            try:
                if (path := inner_path(item)) in seen:
                    continue
                seen.add(path)
                value = self.plugin.json(path)
            except Invalid as error:
                self.skipped_parts.append(Skipped("unreadable", item, error.message))
                continue
            if value is not None:
                yield Document(path, value)
            elif item != default:
                self.skipped_parts.append(Skipped("missing", path, f"`{item}` does not exist"))


def hooks_in(events: Any) -> Iterator[Hook]:
    for event, groups in as_object(events).items():
        for group in map(as_object, as_list(groups)):
            for action in filter(as_object, as_list(group.get("hooks"))):
                yield Hook(event, str(group.get("matcher") or ""), action)


def is_bundle(location: str) -> bool:
    return location.partition("?")[0].endswith((".mcpb", ".dxt"))
