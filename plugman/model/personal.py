"""plugman.local.toml: what one person wants in a project, beyond or instead of the team's."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from plugman.model.documents import parse_toml
from plugman.model.errors import Invalid
from plugman.model.ids import PluginId
from plugman.model.manifest import MANIFEST_NAME, Manifest

PERSONAL_MANIFEST_NAME = "plugman.local.toml"
PERSONAL_LOCK_NAME = "plugman.local.lock"


class PersonalManifest(NamedTuple):
    additions: Manifest
    switches: Mapping[PluginId, bool]
    """The entries that hold `enabled` alone. They switch a plugin that something else installs."""

    @classmethod
    def parse(cls, data: bytes) -> "PersonalManifest":
        manifest = Manifest.parse(data, PERSONAL_MANIFEST_NAME)
        document = parse_toml(data, PERSONAL_MANIFEST_NAME)
        for key in sorted(document.keys() - {"marketplaces", "plugins"}):
            raise Invalid(
                f"`{key}` cannot be set in `{PERSONAL_MANIFEST_NAME}`",
                f"move it to `{MANIFEST_NAME}`",
            )
        switches = {
            id: entry["enabled"]
            for key, entry in document.get("plugins", {}).items()
            if isinstance(entry, dict) and entry.keys() == {"enabled"}
            if (id := PluginId.parse(key)) in manifest.plugins
        }
        plugins = {id: spec for id, spec in manifest.plugins.items() if id not in switches}
        return cls(replace(manifest, plugins=plugins), switches)

    @property
    def choices(self) -> dict[PluginId, bool]:
        """Every plugin that it turns on or off."""
        wanted = self.additions.wanted.items()
        return {id: s.enabled for id, s in wanted if s.enabled is not None} | dict(self.switches)
