"""Which of the declared servers count. No I/O."""

from collections.abc import Iterable
from typing import get_args

from plugman.model.plugin import runs
from plugman.policy.policy import Policy
from plugman.runtime.servers import Scope, Server

_RANK = {scope: rank for rank, scope in enumerate(get_args(Scope))}


def merge(declared: Iterable[Server]) -> list[Server]:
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


def suppress_duplicates(servers: list[Server]) -> list[Server]:
    """A plugin's server gives way to a manual one, or an earlier plugin's, that is the same."""
    first: dict[object, Server] = {}
    for server in sorted(servers, key=lambda each: each.scope == "plugin"):
        if server.state == "pending" and (target := _target(server)):
            first.setdefault(target, server)

    def decided(server: Server) -> Server:
        winner = first.get(_target(server), server)
        if server.scope != "plugin" or server.state != "pending" or winner.origin == server.origin:
            return server
        return server.held("suppressed", f"it duplicates `{winner.name}`", f"use `{winner.name}`")

    return list(map(decided, servers))


def judged(server: Server, policy: Policy) -> Server:
    if server.state != "pending":
        return server
    plugin, name = server.name.split(":", 2)[1:] if server.scope == "plugin" else ("", server.name)
    reason = policy.server_refusal(
        runs.DeclaredServer(plugin, name, server.command_line, server.url)
    )
    return server.held("disabled", reason, "ask whoever keeps that file") if reason else server


def _target(server: Server) -> object:
    if server.transport == "capabilities":
        # Two plugins may ask one address for different capabilities.
        return None
    return (server.url or "").rstrip("/") or server.command_line
