"""Claude Code's schema for plugin.json. A plugin that breaks it is dropped whole.

Descriptive fields such as `author` and `keywords` are absent because the host does not check them.
"""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError
from pydantic.alias_generators import to_camel

_Path = Annotated[str, Field(pattern=r"^\./")]
_Paths = _Path | list[_Path]
_SkillPath = Annotated[str, Field(pattern=r"^\.(/|$)")]
_AgentPath = Annotated[str, Field(pattern=r"^\./.*\.md$")]
_JsonPath = Annotated[str, Field(pattern=r"^\./.*\.json$")]
_BundlePath = Annotated[str, Field(pattern=r"^(\./.*\.(mcpb|dxt)$|https?://.*\.(mcpb|dxt))")]


class _Open(BaseModel):
    model_config = ConfigDict(strict=True, defer_build=True, alias_generator=to_camel)


class _Closed(_Open):
    model_config = ConfigDict(extra="forbid")


class _StdioServer(_Open):
    type: Literal["stdio"] = "stdio"
    command: Annotated[str, Field(min_length=1)]
    args: list[str] = []
    env: dict[str, str] = {}


class _RemoteServer(_Open):
    type: Literal["http", "streamable-http", "sse", "ws", "sse-ide", "ws-ide", "claudeai-proxy"]
    url: str
    headers: dict[str, str] = {}


class _LspServer(_Closed):
    command: str
    extension_to_language: dict[str, str]
    args: list[str] = []
    env: dict[str, str] = {}
    transport: Literal["stdio", "socket"] = "stdio"
    initialization_options: Any = None
    settings: Any = None
    workspace_folder: str = ""
    startup_timeout: int = 0
    shutdown_timeout: int = 0
    request_timeout: int = 0
    restart_on_crash: bool = True
    max_restarts: int = 0
    diagnostics: bool = True


class _Option(_Closed):
    type: Literal["string", "number", "boolean", "directory", "file"]
    title: str
    description: str
    sensitive: bool = False
    required: bool = False
    multiple: bool = False
    default: Any = None
    options: list[str] = []
    min: float = 0
    max: float = 0


_Options = dict[Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")], _Option]


class _Channel(_Closed):
    server: str
    display_name: str = ""
    user_config: _Options = {}


class _Monitor(_Closed):
    name: str
    command: str
    description: str
    when: str = "always"


class _Experimental(_Open):
    monitors: _JsonPath | list[_Monitor] = []
    themes: _Paths = []


_Hooks = _JsonPath | dict[str, Any]
_McpServers = dict[str, _StdioServer | _RemoteServer] | _JsonPath | _BundlePath
_LspServers = dict[str, _LspServer] | _JsonPath


class Declarations(_Experimental):
    """What a plugin.json and a catalog entry have in common."""

    version: str = ""
    strict: bool = True
    default_enabled: bool = True
    skills: _SkillPath | list[_SkillPath] = []
    commands: _Paths | dict[str, dict[str, Any]] = []
    agents: _AgentPath | list[_AgentPath] = []
    output_styles: _Paths = []
    workflows: _Paths = []
    hooks: _Hooks | list[_Hooks] = []
    mcp_servers: _McpServers | list[_McpServers] = []
    lsp_servers: _LspServers | list[_LspServers] = []
    user_config: _Options = {}
    channels: list[_Channel] = []
    settings: dict[str, Any] = {}


class PluginManifest(Declarations):
    name: Annotated[str, Field(pattern=r"^[^ ]+$")]
    strict: Any = None


def first_error(schema: type[BaseModel], document: dict[str, Any]) -> str | None:
    """The field that breaks the schema, and how."""
    experimental = document.get("experimental")
    try:
        schema.model_validate(document)
        if isinstance(experimental, dict) and experimental:
            TypeAdapter(_Experimental).validate_python(experimental)
    except ValidationError as error:
        problems = error.errors()
        field = problems[0]["loc"][0]
        # Of a union's branches, the one that got furthest says most.
        best = max(
            (each for each in problems if each["loc"][0] == field),
            key=lambda each: (not each["type"].endswith("_type"), len(each["loc"])),
        )
        return f"`{field}` {_advice(best)}"
    return None


def _advice(error: Mapping[str, Any]) -> str:
    kind, key, value, message = error["type"], error["loc"][-1], error["input"], error["msg"]
    if kind == "missing":
        return f"is invalid: `{key}` is missing"
    if kind == "extra_forbidden":
        return f"has the unknown key `{key}`"
    if kind == "string_pattern_mismatch":
        wanted = message.partition("pattern ")[2].strip("'")
        if wanted.startswith((r"^\.", r"^(\.")) and not value.startswith("./"):
            return f"has the path `{value}`, which must start with `./`"
        return f"has `{value}`, which must match `{wanted}`"
    return f"is invalid: {message[0].lower()}{message[1:]}"
