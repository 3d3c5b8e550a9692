"""MCPB and DXT bundles: a zip file that holds one MCP server and its `manifest.json`."""

from functools import cached_property

from plugman.model.documents import Json, as_object, parse_json_object
from plugman.model.errors import Invalid
from plugman.model.plugin.components import Components, Skipped, is_bundle
from plugman.model.plugin.plugin import Plugin
from plugman.model.text import without_secrets
from plugman.model.tree.digest import fingerprint
from plugman.model.tree.files import Tree
from plugman.model.tree.links import find_file
from plugman.model.tree.paths import inner_path


def is_remote(location: str) -> bool:
    return location.startswith(("https://", "http://"))


def bundle_path(location: str) -> str:
    """Where in its plugin a bundle is. A remote one is downloaded there before it is locked."""
    if is_remote(location):
        return f".mcpb/{fingerprint(location)}.mcpb"
    return inner_path(location)


def remote_bundles(plugin: Plugin) -> dict[str, str]:
    """The URL of each, by its path."""
    return {bundle_path(each): each for each in Components(plugin).bundles if is_remote(each)}


def with_local_bundles(definition: Json) -> Json:
    """A plugin.json or entry that names the locked file in place of each bundle's URL."""

    def local(declared: object) -> object:
        if isinstance(declared, list):
            return list(map(local, declared))
        is_fetched = isinstance(declared, str) and is_remote(declared) and is_bundle(declared)
        return f"./{bundle_path(str(declared))}" if is_fetched else declared

    return {key: local(v) if key == "mcpServers" else v for key, v in definition.items()}


class Bundle:
    def __init__(self, plugin: Plugin, location: str) -> None:
        self.path = bundle_path(location)
        file = find_file(plugin.root, self.path)
        if file is None:
            raise Invalid(f"the bundle `{location}` is not among the plugin's files")
        self._file = file
        try:
            manifest = self.tree().get("manifest.json")
            data = manifest.read() if manifest else None
        except Invalid as error:
            raise error.within(f"the bundle `{self.path}` cannot be unpacked") from None
        if data is None:
            raise Invalid(f"the bundle `{location}` has no `manifest.json`")
        self.manifest = parse_json_object(data, f"{location}/manifest.json")

    @cached_property
    def name(self) -> str:
        return str(self.manifest.get("name") or self.path)

    def launch(self, platform: str) -> Json:
        """Its `command`, `args` and `env`, with their variables still in them."""
        server = as_object(self.manifest.get("server"))
        if server.get("type") == "uv" and "mcp_config" not in server:
            script = server.get("entry_point")
            return {"command": "uv", "args": ["run", "--directory", "${__dirname}", script]}
        config = as_object(server.get("mcp_config"))
        override = as_object(as_object(config.get("platform_overrides")).get(platform))
        return config | override

    def tree(self) -> Tree:
        from plugman.model.tree.archives import read_bundle

        return read_bundle(b"".join(self._file.chunks()))


def read_bundles(components: Components) -> list[Bundle]:
    """One that cannot be read is named in `components.skipped_parts`."""
    bundles = []
    for location in components.bundles:
        # A plugin's own folder, as its author has it, holds no downloads.
        if is_remote(location) and bundle_path(location) not in components.plugin.tree:
            continue
        try:
            bundles.append(Bundle(components.plugin, location))
        except Invalid as error:
            components.skipped_parts.append(
                Skipped("invalid", location, without_secrets(error.message))
            )
    return bundles
