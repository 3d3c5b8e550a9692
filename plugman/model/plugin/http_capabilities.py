"""HTTP capability plugins: a dialect that is not MCP, declared in a `plugin.json` at the root."""

from typing import NamedTuple

from plugman.model.documents import Json, as_list, as_object
from plugman.model.errors import Invalid
from plugman.model.plugin.plugin import Plugin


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
