"""Finding the MCP servers that plugins, Claude Code's files and the caller declare.

Each declaration is expanded and checked. A server that may not start is kept, with the reason.
"""

import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args
from urllib.parse import urlsplit

from plugman.model.digest import fingerprint
from plugman.model.folders import write_tree
from plugman.model.urls import is_loopback
from plugman.plugin.components import Bundle
from plugman.plugin.runs import DeclaredServer
from plugman.policy.documents import PLUGIN_ONLY
from plugman.policy.rules import Policy
from plugman.runtime.plugins import LoadedPlugin, build_once
from plugman.runtime.settings import ClaudeSettings
from plugman.store.claude_files import managed_folders
from plugman.system.documents import Json, as_list, as_object
from plugman.system.errors import Invalid, PlugmanError
from plugman.system.programs import find_program, invocation, safe_environment
from plugman.system.text import (
    OPTION_PREFIX,
    Expander,
    as_text,
    secret_parameters,
    shell_join,
    shell_quote,
    shorten,
    without_logins,
)

Scope = Literal["plugin", "user", "project", "local", "caller", "managed"]
Stage = Literal["declaration", "discovery", "connection", "activation"]
State = Literal[
    "connected", "pending", "failed", "needs-auth", "needs-config", "disabled", "suppressed"
]

MANAGED_SERVERS = "managed-mcp.json"
_WHOLE_REFERENCE = re.compile(r"\$\{([^{}]+)\}")
_RANK = {scope: rank for rank, scope in enumerate(get_args(Scope))}
_SCHEMES = {"http": "http", "sse": "http", "ws": "ws", "capabilities": "http"}
_NEED_CLAUDE = ("sse-ide", "ws-ide", "claudeai-proxy", "sdk")
_SECRET_NAME = re.compile(
    r"(?i)token|secret|passw|passphrase|key|auth(?!or\b|or_)|cookie|credential|dsn|(^|_)pat($|_)"
)
_SHORTEST_SECRET = 4
_LONGEST_CAUSE = 500
# Anything else, such as `${file%.*}` in a script for `sh -c`, is not ours to fill in.
_IS_SETTING = re.compile(r"[A-Z_][A-Z0-9_]*|user_config\..+")


class Trouble(NamedTuple):
    """Why a server is not connected."""

    stage: Stage
    cause: str
    fix: str
    stderr: tuple[str, ...] = ()


class Failure(PlugmanError):
    """An error whose cause is known exactly, and that a retry would not cure."""

    def __init__(self, stage: Stage, cause: str, fix: str, stderr: tuple[str, ...] = ()) -> None:
        super().__init__(cause, fix)
        self.trouble = Trouble(stage, cause, fix, stderr)


@dataclass(frozen=True, slots=True, kw_only=True)
class Server:
    """One declared MCP server, and whether it may be started."""

    name: str
    scope: Scope
    origin: str
    """The plugin or file that declares it."""
    transport: str = "stdio"
    """`stdio`, `http`, `sse`, `ws`, `in-process` or `capabilities`."""
    config: Json = field(default_factory=dict, repr=False)
    """Its declaration with every variable expanded, so it may hold secrets."""
    state: State = "pending"
    """`pending` if it may be started."""
    trouble: Trouble | None = None
    instance: Any = field(default=None, repr=False)
    """The SDK's server object, if it is in-process."""
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The `CLAUDE_*` variables that its programs are given."""
    prepare: Callable[[], None] = field(default=lambda: None, repr=False, compare=False)
    """Puts on disk what it needs in order to start."""
    secrets: tuple[str, ...] = field(default=(), repr=False)
    unset: tuple[str, ...] = ()
    """The variables that have no value, and that it gets as written."""

    @property
    def url(self) -> str | None:
        return self.config.get("url") if self.transport in _SCHEMES else None

    @property
    def command_line(self) -> tuple[str, ...]:
        if self.transport != "stdio" or "command" not in self.config:
            return ()
        return (self.config["command"], *self.config.get("args", ()))

    @property
    def provider(self) -> Any:
        """What an HTTP capability plugin says about its provider."""
        return self.config.get("provider")

    @property
    def prompt_prefix(self) -> str:
        """The start of each of its prompts' names, when they are listed as skills."""
        return f"mcp__{re.sub(r'[^A-Za-z0-9_-]', '_', self.name)}__"

    @property
    def is_remote(self) -> bool:
        return bool(self.url and not is_loopback(self.url))

    @property
    def login_hint(self) -> str:
        return f"run `plugman mcp login {shell_quote(self.name)}`"

    def blocked(self, state: State, cause: str, fix: str) -> "Server":
        """Return a copy that will not be started, for this reason."""
        return replace(self, state=state, trouble=Trouble("declaration", self.redact(cause), fix))

    def launch(self, folder: Path) -> tuple[list[str], dict[str, str], Path]:
        """Return the command line, environment and folder that start a stdio server."""
        environment = {**safe_environment(), **self.variables, **self.config.get("env", {})}
        folder, (command, *arguments) = folder / str(self.config.get("cwd", "")), self.command_line
        is_path = bool(os.path.dirname(command))
        name = str(folder.absolute() / command) if is_path else command
        if (program := find_program(name, environment.get("PATH"))) is None:
            fix = "check that it exists and is executable" if is_path else "install it, on `PATH`"
            raise Failure("discovery", f"the program `{command}` was not found", fix)
        return *invocation([program, *arguments], environment), folder

    def redact(self, text: str) -> str:
        for secret in self.secrets:
            text = text.replace(secret, "***")
        return without_logins(text)

    def describe(self, error: BaseException) -> str:
        """Return an error's text as one short line, without this server's secrets."""
        return shorten(" ".join(self.redact(str(error)).split()), _LONGEST_CAUSE) or repr(error)


def declared_servers(
    host: ClaudeSettings, plugins: list[LoadedPlugin], passed: Mapping[str, Any]
) -> list[Server]:
    """Return one server for each name, from every source, in Claude Code's order."""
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
    if host.policy.documents.is_plugin_only("mcp"):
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
    """Return the servers of an `.mcp.json`, whether or not `mcpServers` wraps them."""
    named = as_object(document.get("mcpServers", document))
    return {name: each for name, each in named.items() if isinstance(each, dict)}


def _manual(host: ClaudeSettings, scope: Scope, origin: str, table: Any) -> Iterator[Server]:
    """Yield the servers that someone declared outside any plugin."""
    variables = {"CLAUDE_PROJECT_DIR": str(host.root)}
    for name, written in table.items() if isinstance(table, Mapping) else ():
        server = Server(name=name, scope=scope, origin=origin, variables=variables)
        if scope == "caller" and not isinstance(written, dict):
            yield replace(server, transport="in-process", instance=written)
        else:
            yield configure(server, written, {**os.environ, **variables})


def _of_project(host: ClaudeSettings) -> Iterator[Server]:
    """Yield the servers of each `.mcp.json` from the folder upward, disabled unless approved."""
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
    for bundle in plugin.bundled_servers:
        yield _of_bundle(plugin, bundle)
    if declared := plugin.capabilities:
        url = declared.server.get("server_url")
        written = declared.server | {"type": "capabilities", "url": url}
        server = _configured(plugin, declared.id, written, plugin.option_values())
        commands = {each["name"].removeprefix("/"): each for each in declared.slash_commands}
        yield replace(server, config=server.config | {"slash_commands": commands})


def _configured(plugin: LoadedPlugin, name: str, written: Json, values: Json) -> Server:
    """Return one of a plugin's servers, with the plugin's variables and options filled in."""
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
    """Return the server of an MCPB or DXT bundle, which is unpacked when it first starts."""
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
        build_once(folder, lambda staged: write_tree(bundle.tree(), staged))

    return replace(server, prepare=prepare)


def _by_precedence(declared: Iterable[Server]) -> list[Server]:
    """Keep one server for each name: the highest scope's, and within a scope the first.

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
    """Suppress each plugin's server that repeats a manual one, or an earlier plugin's."""
    first: dict[object, Server] = {}
    suppressed = {}
    for server in sorted(servers, key=lambda each: each.scope == "plugin"):
        if server.state == "pending" and (target := _target(server)):
            winner = first.setdefault(target, server)
            if server.scope == "plugin" and winner.origin != server.origin:
                reason = f"it duplicates `{winner.name}`", f"use `{winner.name}`"
                suppressed[server.name] = server.blocked("suppressed", *reason)
    return [suppressed.get(server.name, server) for server in servers]


def with_policy(server: Server, policy: Policy) -> Server:
    """Return the server, disabled if policy forbids its command line or URL."""
    if server.state != "pending":
        return server
    plugin, name = server.name.split(":", 2)[1:] if server.scope == "plugin" else ("", server.name)
    reason = policy.server_refusal(DeclaredServer(plugin, name, server.command_line, server.url))
    return server.blocked("disabled", reason, "ask whoever keeps that file") if reason else server


def _target(server: Server) -> object:
    """Return what the server runs or connects to, by which duplicates are found."""
    if server.transport == "capabilities":
        # Two plugins may ask one URL for different capabilities.
        return None
    return (server.url or "").rstrip("/") or server.command_line


def configure(
    server: Server, written: Any, values: Mapping[str, Any], required: Iterable[str] = ()
) -> Server:
    """Expand and check a declaration. An error becomes the server's state, and is not raised."""
    expand = Expander(values)
    written = dict(as_object(written))
    # A helper's shell expands the environment itself, and is not given the secrets in it.
    helper = written.pop("headersHelper", None)
    config = expand(written)
    if isinstance(helper, str):
        config["headersHelper"] = Expander(server.variables)(helper)
    kind = str(config.get("type") or ("http" if "url" in config else "stdio"))
    transport = "http" if kind == "streamable-http" else kind
    server = replace(server, transport=transport, secrets=_secrets(server, config, expand.used))
    if transport in _NEED_CLAUDE:
        return server.blocked("disabled", f"`{kind}` works only in Claude Code", "use it there")
    if "${" + OPTION_PREFIX in str(helper):
        cause = "its `headersHelper` would pass an option to a shell"
        return server.blocked("failed", cause, f"move the option to `headers` in {server.origin}")
    lacking = (name for name in (*expand.missing, *required) if name not in values)
    missing = [name for name in dict.fromkeys(lacking) if _IS_SETTING.fullmatch(name)]
    if any(_is_needed(name, transport, config) for name in missing):
        return _unconfigured(server, missing)
    if config.get("url") == "":
        return server.blocked("needs-config", "its `url` is empty", "declare your own with a URL")
    try:
        _check(transport, config)
    except Invalid as error:
        return server.blocked("failed", error.message, f"fix its declaration in {server.origin}")
    return replace(server, config=config, unset=tuple(missing))


def _is_needed(name: str, transport: str, config: Json) -> bool:
    """Return whether a server cannot start without this variable.

    Claude Code passes an unset variable on as written, which cannot name a program or host.
    """
    if name.startswith(OPTION_PREFIX) or transport == "capabilities":
        return True
    address = "/".join(str(config.get("url", "")).split("?")[0].split("/")[:3])
    return f"${{{name}}}" in f"{config.get('command')} {address}"


def _unconfigured(server: Server, missing: list[str]) -> Server:
    keys = [name.removeprefix(OPTION_PREFIX) for name in missing]
    fixes = [
        f"set the variable `{name}`"
        if name == key
        else f"run `plugman config set {shell_join([server.origin, key])}`"
        for name, key in zip(missing, keys, strict=True)
    ]
    cause = f"it has no value for {', '.join(f'`{key}`' for key in keys)}"
    return server.blocked("needs-config", cause, ", and ".join(fixes))


def _check(transport: str, config: Json) -> None:
    """Raise `Invalid` if an expanded declaration is malformed."""
    for key in ("env", "headers"):
        table = config.get(key, {})
        if not isinstance(table, dict) or not all(isinstance(v, str) for v in table.values()):
            raise Invalid(f"`{key}` must be an object of strings")
    if not all(re.fullmatch(r"[\t -~]*", value) for value in config.get("headers", {}).values()):
        raise Invalid("one of its `headers` has a line break or a character that is not ASCII")
    if transport == "stdio":
        arguments = config.get("args", [])
        if not isinstance(config.get("command"), str) or not config["command"]:
            raise Invalid("it has neither a `command` nor a `url`")
        if not isinstance(arguments, list) or not all(isinstance(a, str) for a in arguments):
            raise Invalid("`args` must be a list of strings")
    elif transport not in _SCHEMES:
        raise Invalid(f"its `type` is `{transport}`, not `stdio`, `http`, `sse` or `ws`")
    elif not _is_url(config.get("url"), scheme := _SCHEMES[transport]):
        raise Invalid(f"its URL must begin with `{scheme}://` or `{scheme}s://` and a host")


def _is_url(url: Any, scheme: str) -> bool:
    try:
        parts = urlsplit(str(url))
        return parts.scheme in (scheme, f"{scheme}s") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def is_secret_name(name: str) -> bool:
    return _SECRET_NAME.search(name) is not None


def _secrets(server: Server, config: Json, used: Mapping[str, str]) -> tuple[str, ...]:
    """Return the values to hide, the longest first so that none is left half hidden."""
    tables = [used, *(as_object(config.get(key)) for key in ("env", "headers", "auth"))]
    found = {str(v) for table in tables for name, v in table.items() if is_secret_name(name)}
    found |= {p.partition("=")[2] for p in secret_parameters(str(config.get("url", "")))}
    found |= {*server.secrets, *(value.removeprefix("Bearer ") for value in found)}
    return tuple(sorted((s for s in found if len(s) >= _SHORTEST_SECRET), key=len, reverse=True))
