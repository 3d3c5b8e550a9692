"""What a server offers, with every page of each list."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from mcp import Client, MCPError
from mcp.types import METHOD_NOT_FOUND, Prompt, Resource, ResourceTemplate, Tool

from plugman.model.text import shorten
from plugman.runtime.hub.diagnostics import Failure

LONGEST_DESCRIPTION = 2048

_MOST_PAGES = 1000


@dataclass(frozen=True, slots=True)
class ServerListing:
    tools: list[Tool] = field(default_factory=list)
    prompts: list[Prompt] = field(default_factory=list)
    resources: list[Resource] = field(default_factory=list)
    resource_templates: list[ResourceTemplate] = field(default_factory=list)
    instructions: str = ""


async def read_listing(client: Client) -> ServerListing:
    has = client.server_capabilities
    return ServerListing(
        await _pages(client.list_tools, "tools") if has.tools else [],
        await _pages(client.list_prompts, "prompts") if has.prompts else [],
        await _pages(client.list_resources, "resources") if has.resources else [],
        await _pages(client.list_resource_templates, "resource_templates") if has.resources else [],
        shorten(client.instructions or "", LONGEST_DESCRIPTION),
    )


async def _pages(request: Callable[..., Awaitable[Any]], kind: str) -> list[Any]:
    items: list[Any] = []
    cursor = None
    for _ in range(_MOST_PAGES):
        try:
            page = await request(cursor=cursor)
        except MCPError as error:
            # Many servers announce resources, and answer only one of the two lists.
            if error.code == METHOD_NOT_FOUND:
                return []
            raise
        items += map(_capped, getattr(page, kind))
        if not (cursor := page.next_cursor):
            return items
    cause = f"its list of {kind} is over the limit of {_MOST_PAGES:,} pages"
    raise Failure("activation", cause, "tell the server's author")


def _capped(item: Any) -> Any:
    if len(item.description or "") <= LONGEST_DESCRIPTION:
        return item
    return item.model_copy(update={"description": shorten(item.description, LONGEST_DESCRIPTION)})
