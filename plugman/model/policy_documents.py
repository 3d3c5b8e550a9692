"""The settings documents that policy is read from, and how managed ones are merged."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from plugman.model.documents import Json, as_list, as_object

ALLOWLIST, ALLOWLIST_ALIAS = "strictKnownMarketplaces", "allowedMarketplaces"
PLUGIN_ONLY = "strictPluginOnlyCustomization"
WSL_INHERITS = "wslInheritsWindowsSettings"
_DENIALS = {"blockedMarketplaces", "blockedPlugins", "deniedMcpServers", "forbidUnpinnedPackages"}
_BEHAVIOR = "managedSourcesBehavior"
_SERVER_LOCK = "allowManagedMcpServersOnly"


class SettingsDocument(NamedTuple):
    origin: str
    """Where it was read, for messages."""
    values: Json

    @property
    def has_policy(self) -> bool:
        """Whether it sets anything but the keys that say which sources to read."""
        return any(
            value is not None and key not in (WSL_INHERITS, _BEHAVIOR)
            for key, value in self.values.items()
        )

    @property
    def variables(self) -> dict[str, str]:
        return {name: str(value) for name, value in as_object(self.values.get("env")).items()}


class PolicyDocuments(NamedTuple):
    managed: Sequence[SettingsDocument] = ()
    """An administrator's, which Claude Code enforces too."""
    files: Sequence[SettingsDocument] = ()
    """From `--policy` and `PLUGMAN_POLICY`, which only plugman enforces."""
    personal: Sequence[SettingsDocument] = ()
    """The user's and the project's Claude Code settings. Only their MCP lists count."""
    variables: Mapping[str, str] = {}
    user_variables: Mapping[str, str] = {}
    """The `env` of the user's settings, which can only widen a denial."""
    is_from_files: bool = True
    """False if a helper program or the Windows registry contributes."""

    def is_plugin_only(self, kind: str) -> bool:
        """Whether an administrator rules out the user's and the project's `skills`, and so on."""
        locks = (each.values.get(PLUGIN_ONLY) for each in self.managed)
        return any(lock is True or kind in as_list(lock) for lock in locks)

    @property
    def forbids_hooks(self) -> bool:
        """Those in the user's and the project's settings."""
        keys = ("allowManagedHooksOnly", "disableAllHooks")
        is_off = any(each.values.get(key) is True for each in self.managed for key in keys)
        return is_off or self.is_plugin_only("hooks")


def combine(
    sources: Sequence[SettingsDocument], remote: SettingsDocument
) -> list[SettingsDocument]:
    """What counts of each of the machine's sources. They come highest first, below `remote`."""
    merges = False
    for ranked in ([remote], sources):
        top = next((s.values for s in ranked if s.has_policy or s.values.get(_BEHAVIOR)), {})
        merges |= top.get(_BEHAVIOR) not in (None, "first-wins")
    sources = [each for each in sources if each.has_policy]
    shared: Json = {"env": {k: v for each in sources[::-1] for k, v in each.variables.items()}}
    if any(each.values.get(_SERVER_LOCK, False) is not False for each in (remote, *sources)):
        shared[_SERVER_LOCK] = True
    layers: list[SettingsDocument] = []
    for origin, values in sources:
        if layers and not merges:
            keys = ["blockedPlugins", "deniedMcpServers"]
            keys += ["allowedMcpServers"] if _SERVER_LOCK in shared else []
            values = {key: values[key] for key in keys if key in values}
        for higher in layers:
            values = _not_overridden(values, higher.values)
        if values:
            layers.append(SettingsDocument(origin, values | shared))
    return layers


def _not_overridden(lower: Json, higher: Json) -> Json:
    """Denials add up. Any other key, an allowlist too, comes whole from the higher source."""
    taken = higher.keys() - _DENIALS
    if taken & {ALLOWLIST, ALLOWLIST_ALIAS}:
        taken |= {ALLOWLIST, ALLOWLIST_ALIAS}
    merged = {key: value for key, value in lower.items() if key not in taken}
    if enabled := as_object(lower.get("enabledPlugins")):
        decided = as_object(higher.get("enabledPlugins"))
        merged["enabledPlugins"] = {id: on for id, on in enabled.items() if id not in decided}
    return merged
