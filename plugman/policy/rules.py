"""One policy document's rules. A mistake that could let something through is an error."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from plugman.model.bans import Ban
from plugman.model.documents import Json, as_list, as_object
from plugman.model.errors import Invalid, PlugmanError, did_you_mean
from plugman.model.ids import PluginId
from plugman.model.policy_documents import ALLOWLIST, ALLOWLIST_ALIAS, SettingsDocument
from plugman.policy import marketplaces, servers

_HOST_ID = re.compile(r"[^@*\s]+@[^@*\s]+")
_KEYS = (
    ALLOWLIST,
    ALLOWLIST_ALIAS,
    "blockedMarketplaces",
    "enabledPlugins",
    "blockedPlugins",
    "allowedPlugins",
    "allowedMcpServers",
    "deniedMcpServers",
    "allowManagedMcpServersOnly",
    "forbidUnpinnedPackages",
)


class Rules(NamedTuple):
    origin: str
    is_managed: bool
    allowed_marketplaces: Sequence[Json] | None = None
    """None allows all, and an empty list none."""
    blocked_marketplaces: Sequence[Json] = ()
    enabled_plugins: Mapping[str, Any] = {}
    allowed_servers: Sequence[Json] | None = None
    denied_servers: Sequence[Json] = ()
    own_servers_only: bool = False
    """Whether personal settings may not add to `allowed_servers`."""
    forbids_unpinned: bool = False
    variables: Mapping[str, str] = {}

    @classmethod
    def parse(cls, settings: SettingsDocument, *, is_managed: bool) -> "Rules":
        origin, values = settings

        def unreadable(error: str) -> PlugmanError:
            hint = "nothing is allowed until it is fixed"
            return PlugmanError(f"cannot read the policy: in `{origin}`, {error}", hint)

        def entries(key: str, error_of: Callable[[Any], str | None]) -> list[Json] | None:
            if key not in values:
                return None
            if not isinstance(values[key], list):
                raise unreadable(f"`{key}` must be a list")
            for number, entry in enumerate(values[key], 1):
                if (error := error_of(entry)) and not (is_managed and _may_drop(key, entry)):
                    raise unreadable(f"entry {number} of `{key}` is malformed: {error}")
            return [entry for entry in values[key] if not error_of(entry)]

        if not is_managed and (typo := _unknown_key(values)):
            raise unreadable(typo)
        enabled_plugins = values.get("enabledPlugins", {})
        if not isinstance(enabled_plugins, dict):
            raise unreadable("`enabledPlugins` must map plugin ids to `true` or `false`")
        for id, on in enabled_plugins.items():
            if error := _enabled_error(id, on, is_managed):
                raise unreadable(error)
        denied = {id.lower(): False for id, on in enabled_plugins.items() if on is False}
        # `Bans.of` reads these two.
        entries("blockedPlugins", _ban_error)
        entries("allowedPlugins", _ban_error)
        allowlist = ALLOWLIST if ALLOWLIST in values else ALLOWLIST_ALIAS
        return cls(
            origin,
            is_managed,
            entries(allowlist, marketplaces.entry_error),
            entries("blockedMarketplaces", marketplaces.entry_error) or (),
            {id.lower(): on for id, on in enabled_plugins.items()} | denied,
            entries("allowedMcpServers", servers.entry_error),
            entries("deniedMcpServers", servers.entry_error) or (),
            not is_managed or values.get("allowManagedMcpServersOnly", False) is not False,
            values.get("forbidUnpinnedPackages", False) is not False,
            settings.variables if is_managed else {},
        )

    @classmethod
    def personal(cls, settings: SettingsDocument) -> "Rules":
        """The MCP lists of a user's or a project's settings, less any malformed entry."""

        def entries(key: str) -> list[Json]:
            return [e for e in as_list(settings.values.get(key)) if not servers.entry_error(e)]

        has_allowlist = "allowedMcpServers" in settings.values
        return cls(
            settings.origin,
            is_managed=False,
            allowed_servers=entries("allowedMcpServers") if has_allowlist else None,
            denied_servers=entries("deniedMcpServers"),
        )


def _may_drop(key: str, entry: Any) -> bool:
    """Whether leaving out a bad entry, as Claude Code does, lets nothing more through."""
    if key == "blockedMarketplaces":
        return "source" in as_object(entry) and not marketplaces.is_known_type(entry)
    return key not in ("deniedMcpServers", "blockedPlugins", "allowedPlugins")


def _ban_error(entry: Any) -> str | None:
    try:
        Ban.parse(entry, "")
    except Invalid as error:
        return error.message
    return None


def _unknown_key(values: Json) -> str | None:
    """A typo in a key would silently switch its rule off."""
    for key in sorted(values.keys() - {*_KEYS, "$schema"}):
        advice = did_you_mean(key, _KEYS) or (f"the keys are {', '.join(_KEYS)}",)
        return f"the key `{key}` is unknown; {advice[0]}"
    return None


def _enabled_error(id: str, on: Any, is_managed: bool) -> str | None:
    """Managed settings are Claude Code's too, so there only a denial has to name a plugin."""
    if not isinstance(on, bool | list if is_managed else bool):
        return "`enabledPlugins` must map plugin ids to `true` or `false`"
    try:
        PluginId.parse(id)
    except Invalid:
        if not is_managed or (on is False and not _HOST_ID.fullmatch(id)):
            return f"`{id}` in `enabledPlugins` names no plugin; write exactly `name@marketplace`"
    return None
