"""Gathering MCP servers from plugins, Claude Code's files and the caller, and merging them."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, get_args

from plugman.model.documents import Json, as_list, as_object
from plugman.model.plugin.bundles import Bundle
from plugman.model.plugin.runs import DeclaredServer
from plugman.model.policy_documents import PLUGIN_ONLY
from plugman.model.tree.digest import fingerprint
from plugman.model.variables import OPTION_PREFIX, Expander, as_text
from plugman.policy.policy import Policy
from plugman.runtime.claude_settings import ClaudeSettings
from plugman.runtime.plugins import LoadedPlugin
from plugman.runtime.servers import Scope, Server, configure
from plugman.store.managed_folders import managed_folders
from plugman.system.atomic import rename, staging
from plugman.system.folders import write_tree

MANAGED_SERVERS = "managed-mcp.json"

_WHOLE_REFERENCE = re.compile(r"\$\{([^{}]+)\}")
_RANK = {scope: rank for rank, scope in enumerate(get_args(Scope))}


def declared_servers(
    host: ClaudeSettings, plugins: list[LoadedPlugin], passed: Mapping[str, Any]
) -> list[Server]:
    for managed in (folder / MANAGED_SERVERS for folder in managed_folders()):
        if managed.exists():
            host.warnings.append(f"`{managed}` replaces every other MCP server")
            return list(_manual(host, "managed", f"`{managed}`", _table(host.read(managed))))
    declared = [
        *(server for plugin in plugins for server in _of_plugin(plugin)),
        *_manual(host, "user", "`.claude.json`", host.state.get("mcpServers")),
        *_of_project(host),
        *_manual(host, "local", "`.claude.json`", host.project_state.get("mcpServers")),
        *_manual(host, "caller", "the call to `load`", passed),
    ]
    if host.is_plugin_only("mcp"):
        ban = f"the managed setting `{PLUGIN_ONLY}` rules it out", "ask your administrator"
        declared = [
            each.blocked("disabled", *ban) if each.scope in ("user", "project", "local") else each
            for each in declared
        ]
    off = as_list(host.project_state.get("disabledMcpServers"))
    reason = "it is switched off here", "turn it on in Claude Code's `/mcp`"
    return _suppress_duplicates(
        [s.blocked("disabled", *reason) if s.name in off else s for s in _by_precedence(declared)]
    )


def _table(document: Json) -> Json:
    named = as_object(document.get("mcpServers", document))
    return {name: each for name, each in named.items() if isinstance(each, dict)}


def _manual(host: ClaudeSettings, scope: Scope, origin: str, table: Any) -> Iterator[Server]:
    variables = {"CLAUDE_PROJECT_DIR": str(host.root)}
    for name, written in table.items() if isinstance(table, Mapping) else ():
        server = Server(name=name, scope=scope, origin=origin, variables=variables)
        if scope == "caller" and not isinstance(written, dict):
            yield replace(server, transport="in-process", instance=written)
        else:
            yield configure(server, written, {**os.environ, **variables})


def _of_project(host: ClaudeSettings) -> Iterator[Server]:
    for folder in (host.folder, *host.folder.parents):
        file = folder / ".mcp.json"
        for server in _manual(host, "project", f"`{file}`", _table(host.read(file))):
            if (approval := host.approval(server.name)) is None:
                fix = (
                    "approve it in Claude Code, or add it to `enabledMcpjsonServers` "
                    "in a `.claude/settings.local.json` that git does not track"
                )
                yield server.blocked(
                    "disabled", f"`{file}` declares it, and it is not approved", fix
                )
            elif approval:
                yield server
            else:
                fix = "take it out of `disabledMcpjsonServers`"
                yield server.blocked("disabled", "it has been rejected", fix)


def _of_plugin(plugin: LoadedPlugin) -> Iterator[Server]:
    for name, written in plugin.mcp_servers.items():
        yield _configured(plugin, name, written, plugin.option_values(name))
    for bundle in plugin.bundles:
        yield _of_bundle(plugin, bundle)
    if declared := plugin.capabilities:
        url = declared.server.get("server_url")
        written = declared.server | {"type": "capabilities", "url": url}
        server = _configured(plugin, declared.id, written, plugin.option_values())
        yield replace(server, config=server.config | {"slash_commands": declared.slash_commands})


def _configured(plugin: LoadedPlugin, name: str, written: Json, values: Json) -> Server:
    sensitive = (OPTION_PREFIX + o.key for o in plugin.options() if o.is_sensitive)
    server = Server(
        name=f"plugin:{plugin.name}:{name}",
        scope="plugin",
        origin=str(plugin.id),
        variables=plugin.variables,
        prepare=partial(plugin.data.mkdir, parents=True, exist_ok=True),
        secrets=tuple(as_text(v) for key in sensitive for v in as_list(values.get(key))),
    )
    # A server may read its own required options from elsewhere than its command line.
    own = (OPTION_PREFIX + o.key for o in plugin.options() if o.server == name and o.is_required)
    return configure(server, written, {**os.environ, **plugin.variables, **values}, own)


def _of_bundle(plugin: LoadedPlugin, bundle: Bundle) -> Server:
    folder = plugin.beside(f"bundle-{fingerprint(bundle.path)}")
    own = {name.upper(): Path.home() / name for name in ("Desktop", "Documents", "Downloads")}
    places = own | {"__dirname": folder, "HOME": Path.home(), "pathSeparator": os.sep, "/": os.sep}
    values = plugin.option_values(bundle.name)
    for option in plugin.options():
        key, is_default = OPTION_PREFIX + option.key, plugin.option_store.get(option) is None
        if option.server == bundle.name and is_default and key in values:
            values[key] = Expander(places)(values[key])
    written, arguments = bundle.launch(sys.platform), []
    for argument in as_list(written.get("args")):
        # An option with several values makes an argument of each.
        whole = _WHOLE_REFERENCE.fullmatch(str(argument))
        if whole and isinstance(several := values.get(whole[1]), list):
            items = {f"{whole[1]}.{number}": item for number, item in enumerate(several)}
            values |= items
            arguments += [f"${{{key}}}" for key in items]
        else:
            arguments.append(argument)
    server = _configured(plugin, bundle.name, written | {"args": arguments}, values | places)

    def prepare() -> None:
        server.prepare()
        _unpack(bundle, folder)

    return replace(server, prepare=prepare)


def _unpack(bundle: Bundle, folder: Path) -> None:
    if folder.is_dir():
        return
    with staging(folder.parent) as staged:
        write_tree(bundle.tree(), staged)
        try:
            rename(staged, folder)
        except OSError:
            # Another process may have got there first, and be running from its copy.
            if not folder.is_dir():
                raise


def _by_precedence(declared: Iterable[Server]) -> list[Server]:
    """One for each name: the highest scope's, and within a scope the first.

    A project's server that is not approved takes the place of no other.
    """

    def rank(server: Server) -> int:
        is_unapproved = server.scope == "project" and server.state == "disabled"
        return -1 if is_unapproved else _RANK[server.scope]

    named: dict[str, Server] = {}
    for server in declared:
        if server.name not in named or rank(server) > rank(named[server.name]):
            named[server.name] = server
    return list(named.values())


def _suppress_duplicates(servers: list[Server]) -> list[Server]:
    """A plugin's server gives way to a manual one, or an earlier plugin's, that is the same."""
    first: dict[object, Server] = {}
    for server in sorted(servers, key=lambda each: each.scope == "plugin"):
        if server.state == "pending" and (target := _target(server)):
            first.setdefault(target, server)

    def decided(server: Server) -> Server:
        winner = first.get(_target(server), server)
        if server.scope != "plugin" or server.state != "pending" or winner.origin == server.origin:
            return server
        return server.blocked(
            "suppressed", f"it duplicates `{winner.name}`", f"use `{winner.name}`"
        )

    return list(map(decided, servers))


def with_policy(server: Server, policy: Policy) -> Server:
    if server.state != "pending":
        return server
    plugin, name = server.name.split(":", 2)[1:] if server.scope == "plugin" else ("", server.name)
    reason = policy.server_refusal(DeclaredServer(plugin, name, server.command_line, server.url))
    return server.blocked("disabled", reason, "ask whoever keeps that file") if reason else server


def _target(server: Server) -> object:
    if server.transport == "capabilities":
        # Two plugins may ask one URL for different capabilities.
        return None
    return (server.url or "").rstrip("/") or server.command_line
