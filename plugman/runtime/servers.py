"""An MCP server's declaration, expanded and validated. No I/O."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple
from urllib.parse import urlsplit

from plugman.model import shell
from plugman.model.documents import Json, as_object
from plugman.model.errors import Invalid
from plugman.model.text import secret_parameters, without_logins
from plugman.model.variables import OPTION_PREFIX, Expander

Scope = Literal["plugin", "user", "project", "local", "caller", "managed"]
Stage = Literal["declaration", "discovery", "connection", "activation"]
State = Literal[
    "connected", "pending", "failed", "needs-auth", "needs-config", "disabled", "suppressed"
]

_SCHEMES = {"http": "http", "sse": "http", "ws": "ws", "capabilities": "http"}
_NEED_CLAUDE = ("sse-ide", "ws-ide", "claudeai-proxy", "sdk")
_SECRET_NAME = re.compile(
    r"(?i)token|secret|passw|passphrase|key|auth(?!or\b|or_)|cookie|credential|dsn|(^|_)pat($|_)"
)
_SHORTEST_SECRET = 4
# Anything else, such as `${file%.*}` in a script for `sh -c`, is not ours to fill in.
_IS_SETTING = re.compile(r"[A-Z_][A-Z0-9_]*|user_config\..+")


class Trouble(NamedTuple):
    """Why a server is not connected."""

    stage: Stage
    cause: str
    fix: str
    stderr: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class Server:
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
        """Of its prompts, when they are named as skills."""
        return f"mcp__{re.sub(r'[^A-Za-z0-9_-]', '_', self.name)}__"

    def blocked(self, state: State, cause: str, fix: str) -> "Server":
        """The same server, not to be started."""
        return replace(self, state=state, trouble=Trouble("declaration", self.redact(cause), fix))

    def redact(self, text: str) -> str:
        for secret in self.secrets:
            text = text.replace(secret, "***")
        return without_logins(text)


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
    """Claude Code passes an unset variable on as written, which cannot name a program or host."""
    if name.startswith(OPTION_PREFIX) or transport == "capabilities":
        return True
    address = "/".join(str(config.get("url", "")).split("?")[0].split("/")[:3])
    return f"${{{name}}}" in f"{config.get('command')} {address}"


def _unconfigured(server: Server, missing: list[str]) -> Server:
    keys = [name.removeprefix(OPTION_PREFIX) for name in missing]
    fixes = [
        f"set the variable `{name}`"
        if name == key
        else f"run `plugman config set {shell.join([server.origin, key])}`"
        for name, key in zip(missing, keys, strict=True)
    ]
    cause = f"it has no value for {', '.join(f'`{key}`' for key in keys)}"
    return server.blocked("needs-config", cause, ", and ".join(fixes))


def _check(transport: str, config: Json) -> None:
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
    """Values that must not be shown, the longest first so that none is left half hidden."""
    tables = [used, *(as_object(config.get(key)) for key in ("env", "headers", "auth"))]
    found = {str(v) for table in tables for name, v in table.items() if is_secret_name(name)}
    found |= {p.partition("=")[2] for p in secret_parameters(str(config.get("url", "")))}
    found |= {*server.secrets, *(value.removeprefix("Bearer ") for value in found)}
    return tuple(sorted((s for s in found if len(s) >= _SHORTEST_SECRET), key=len, reverse=True))
