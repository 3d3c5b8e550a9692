"""An HTTP capability plugin, adapted into an in-process MCP server.

OPTIONS /          answers with the header `MCP-Version: 1.0`
GET /mcp.json      lists the capabilities, each with an input and an output schema
POST /initialize   confirms those that the plugin asks for
POST /file/read    is the capability `file.read`
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import quote

import httpx2
from mcp import MCPError, types
from mcp.server import Server as McpServer

from plugman.runtime.servers import Failure, Server, Stage
from plugman.runtime.skills import split_arguments
from plugman.system.documents import Json, as_list, as_object, parse_json
from plugman.system.errors import Invalid, PlugmanError, did_you_mean
from plugman.system.text import shell_quote

_VERSION = "1.0"


class Capabilities:
    """The client of one capability server, and the MCP handlers that call it."""

    def __init__(self, server: Server, http: httpx2.AsyncClient) -> None:
        self._server = server
        self._http = http
        self._base = server.config["url"].rstrip("/")
        self._offered: dict[str, Json] = {}
        self._commands = server.config["slash_commands"]
        self._authenticate(server.config.get("auth"))

    async def discover(self) -> None:
        """Check the server's version, and read the capabilities that it has."""
        greeting = (await self._http.options(self._server.config["url"])).raise_for_status()
        if greeting.headers.get("MCP-Version") != _VERSION:
            raise self._failure("discovery", f"it does not answer with `MCP-Version: {_VERSION}`")
        document = as_object(await self._send("GET", "mcp.json"))
        if document.get("version") != _VERSION:
            raise self._failure("discovery", f"its `mcp.json` is not of version {_VERSION}")
        listed = map(as_object, as_list(as_object(document.get("server")).get("capabilities")))
        self._offered = {each["name"]: each for each in listed if isinstance(each.get("name"), str)}

    async def activate(self) -> McpServer[Any]:
        """Confirm the capabilities that the plugin asks for, and offer only those as tools."""
        wanted = _names(self._server.config.get("capabilities", list(self._offered)))
        if absent := [name for name in wanted if name not in self._offered]:
            raise self._failure("discovery", f"it does not offer {', '.join(absent)}")
        answer = as_object(await self._send("POST", "initialize", {"capabilities": wanted}))
        if refused := [name for name in wanted if name not in _names(answer.get("capabilities"))]:
            raise self._failure("activation", f"it did not confirm {', '.join(refused)}")
        self._offered = {name: self._offered[name] for name in wanted}
        return McpServer(
            self._server.name,
            on_list_tools=self._list_tools,
            on_call_tool=self._call,
            on_list_prompts=self._list_commands,
            on_get_prompt=self._explain_command,
        )

    def _authenticate(self, auth: Any) -> None:
        auth = {"type": auth} if isinstance(auth, str) else as_object(auth)
        token = auth.get("token") or auth.get("key") or auth.get("api_key")
        kind = str(auth.get("type") or ("bearer" if token else "none")).lower().replace("-", "_")
        if kind == "basic":
            self._http.auth = (str(auth.get("username", "")), str(auth.get("password", "")))
        elif token and kind == "api_key":
            self._http.headers[auth.get("header", "X-API-Key")] = str(token)
        elif token and kind != "none":
            self._http.headers["Authorization"] = f"Bearer {token}"
        elif kind != "none":
            field = "key" if kind == "api_key" else "token"
            raise self._failure("declaration", f"its `auth` of type `{kind}` has no `{field}`")

    async def _send(self, method: str, path: str, body: Json | None = None) -> Any:
        answer = await self._http.request(method, f"{self._base}/{path}", json=body)
        return parse_json(answer.raise_for_status().content, f"/{path}")

    def _failure(self, stage: Stage, cause: str) -> Failure:
        return Failure(stage, cause, f"check `mcp_server` in {self._server.origin}")

    def _tools(self) -> list[types.Tool]:
        return [
            types.Tool(
                name=name,
                description=str(each.get("description") or ""),
                input_schema=as_object(each.get("input_schema")) | {"type": "object"},
            )
            for name, each in self._offered.items()
        ]

    async def _list_tools(self, *_: Any) -> types.ListToolsResult:
        return types.ListToolsResult(tools=self._tools())

    async def _call(self, _: Any, call: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            if (capability := self._offered.get(call.name)) is None:
                raise Invalid(f"there is no capability `{call.name}`")
            _check(call.arguments or {}, capability.get("input_schema"), "the input")
            path = "/".join(quote(part, safe="") for part in call.name.split("."))
            output = await self._send("POST", path, call.arguments or {})
            _check(output, capability.get("output_schema"), "the server's output")
        except (Invalid, httpx2.HTTPError) as error:
            return text_result(self._server.describe(error), is_error=True)
        structured = output if isinstance(output, dict) else None
        return text_result(json.dumps(output, ensure_ascii=False), structured_content=structured)

    async def _list_commands(self, *_: Any) -> types.ListPromptsResult:
        line = [types.PromptArgument(name="arguments", description="As in `status --path src`")]
        return types.ListPromptsResult(
            prompts=[
                types.Prompt(name=name, description=str(c.get("description", "")), arguments=line)
                for name, c in self._commands.items()
            ]
        )

    async def _explain_command(
        self, _: Any, request: types.GetPromptRequestParams
    ) -> types.GetPromptResult:
        """Return a prompt that has the model make the call, since a prompt must do nothing."""
        line = (request.arguments or {}).get("arguments", "")
        try:
            command = self._commands.get(request.name, {"name": request.name})
            name, arguments = parse_command(command, line, self._tools())
        except PlugmanError as error:
            raise MCPError(types.INVALID_PARAMS, error.message) from None
        text = f"Call the tool whose name ends in `{name}` with {json.dumps(arguments)}."
        return user_prompt(text)


def text_result(text: str, **fields: Any) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=text)], **fields)


def user_prompt(text: str) -> types.GetPromptResult:
    message = types.PromptMessage(role="user", content=types.TextContent(text=text))
    return types.GetPromptResult(messages=[message])


def parse_command(command: Json, line: str, tools: Sequence[types.Tool]) -> tuple[str, Json]:
    """Return the capability and arguments that the rest of a slash command's line stands for."""
    schemas = {tool.name: tool.input_schema for tool in tools}
    name, words = command["name"].removeprefix("/"), split_arguments(line)[1]
    while words and any(f"{each}.".startswith(f"{name}.{words[0]}.") for each in schemas):
        name += f".{words.pop(0)}"
    if name not in schemas:
        name = ".".join([name, *words[:1]])
        raise PlugmanError(f"there is no capability `{name}`", *did_you_mean(name, schemas))
    fields, given = as_object(schemas[name].get("properties")), {}
    parameters = _parameters(command)
    unnamed = (key for key in parameters if key in fields and key not in given)
    while words:
        if not (word := words.pop(0)).startswith("--"):
            if (key := next(unnamed, None)) is None:
                hint = f"write `--NAME {shell_quote(word)}`"
                raise PlugmanError(f"`{word}` needs a name before it", hint)
        else:
            key, has_value, word = word[2:].partition("=")
            key = key if key in fields else key.replace("-", "_")
            if not has_value:
                word = words.pop(0) if words and not words[0].startswith("--") else "true"
        given[key] = _typed(word, as_object(fields.get(key)))
    defaults = {k: p["default"] for k, p in parameters.items() if k in fields and "default" in p}
    return name, defaults | given


def _parameters(command: Json) -> dict[str, Json]:
    """Return a command's parameters by name, whether written as a list, a table or a schema."""
    written = command.get("parameters")
    if isinstance(written, list):
        return {str(as_object(each).get("name", each)): as_object(each) for each in written}
    table = as_object(as_object(written).get("properties", written))
    return {name: as_object(each) for name, each in table.items()}


def _typed(word: str, schema: Json) -> Any:
    """Return a typed word as the JSON value that its schema asks for."""
    if "string" not in as_list(schema.get("type", "string")):
        with suppress(Invalid):
            return parse_json(word, "the argument")
    return word


def _names(listed: Any) -> list[str]:
    if isinstance(listed, dict):
        return [name for name, value in listed.items() if value is not False]
    return [str(as_object(each).get("name", each)) for each in as_list(listed)]


def _check(value: Any, schema: Any, what: str) -> None:
    """Raise `Invalid` unless the value fits the JSON Schema."""
    from jsonschema import SchemaError, ValidationError, validate
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    try:
        # With a registry of its own, a `$ref` is never fetched.
        validate(value, as_object(schema), registry=Registry())
    except (SchemaError, Unresolvable):
        raise Invalid(f"the schema for {what} is not valid") from None
    except ValidationError as fault:
        message = f"{what} does not fit its schema, at `{fault.json_path}`: {fault.message}"
        raise Invalid(message) from None
