"""The components that are configured in JSON, MCP bundles, and the paths that a host loads.

Components are found by Claude Code's rules. One that cannot be read is skipped, and listed in
`skipped_parts`. markdown.py finds skills, commands and agents.
"""

import posixpath
import re
import unicodedata
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from typing import Any, Literal, NamedTuple

from plugman.model.digest import fingerprint
from plugman.model.trees import File, Folder, Tree, find, inner_path, join
from plugman.plugin.plugin import (
    HOOKS_PATH,
    KINDS,
    MANIFEST_PATH,
    OTHER_MANIFESTS,
    SERVERS_PATH,
    Plugin,
    has_other_hooks,
)
from plugman.system.documents import Json, as_list, as_object, parse_json_object
from plugman.system.errors import Invalid
from plugman.system.text import without_secrets

MODULES = "node_modules"
BUN_TEXT, BUN_BINARY = "bun.lock", "bun.lockb"
# In Claude Code's order of preference.
LOCKFILES = (BUN_TEXT, BUN_BINARY, "npm-shrinkwrap.json", "package-lock.json")
JSON_FILES = (MANIFEST_PATH, *(kind.path for kind in KINDS.values() if kind.is_json))
GUARD_EVENTS = ("PreToolUse", "PermissionRequest")
"""The events whose hooks can refuse a tool call."""
HOOK_EVENTS = (
    *GUARD_EVENTS,
    "ConfigChange",
    "CwdChanged",
    "DirectoryAdded",
    "Elicitation",
    "ElicitationResult",
    "FileChanged",
    "InstructionsLoaded",
    "MessageDisplay",
    "Notification",
    "PermissionDenied",
    "PostCompact",
    "PostModelSwitch",
    "PostToolBatch",
    "PostToolUse",
    "PostToolUseFailure",
    "PreCompact",
    "PreModelSwitch",
    "SessionEnd",
    "SessionStart",
    "Setup",
    "Stop",
    "StopFailure",
    "SubagentStart",
    "SubagentStop",
    "TaskCompleted",
    "TaskCreated",
    "TeammateIdle",
    "UserPromptExpansion",
    "UserPromptSubmit",
    "WorktreeCreate",
    "WorktreeRemove",
)


class CapabilityPlugin(NamedTuple):
    """A plugin whose root `plugin.json` describes a server with HTTP capabilities."""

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


class Hook(NamedTuple):
    """One action, with the event and the matcher that it runs on."""

    event: str
    matcher: str
    action: Json


class Document(NamedTuple):
    """JSON that configures components, from a file or from plugin.json itself."""

    path: str | None
    """None if it is written inline."""
    value: Any


class Skipped(NamedTuple):
    """A part of a plugin that is not loaded."""

    reason: Literal["missing", "unreadable", "invalid", "shadowed"]
    path: str
    message: str


class Components:
    """A plugin's hooks, servers, monitors, channels and settings, each read on first use."""

    def __init__(self, plugin: Plugin) -> None:
        self.plugin = plugin
        # These fill as the parts are read. Claude Code may find something to run in them.
        self.skipped_parts: list[Skipped] = []
        self.ignored_servers: list[tuple[str, str | None, str, Json]] = []
        """The kind, file, name and configuration of each that is overridden or out of place."""

    @cached_property
    def foreign_hooks(self) -> Json:
        """Its hooks file, if that is in another agent's format."""
        is_foreign = self.plugin.other_manifest is not None and has_other_hooks(self.plugin.root)
        return self.plugin.json(HOOKS_PATH) if is_foreign else {}

    @cached_property
    def hook_documents(self) -> list[Document]:
        if self.foreign_hooks:
            self._invalid(HOOKS_PATH, f"`{HOOKS_PATH}` is in another agent's format")
            return []
        return list(self._documents(HOOKS_PATH, self.plugin.declared("hooks")))

    @cached_property
    def hooks(self) -> list[Hook]:
        hooks: list[Hook] = []
        for path, value in self.hook_documents:
            events = as_object(value).get("hooks", None if path else value)
            where = path or "hooks"
            if not isinstance(events, dict) and "modules" not in as_object(value):
                self._invalid(where, f"`{where}` has no `hooks` object")
            for event, groups in as_object(events).items():
                for group in map(as_object, as_list(groups)):
                    actions = group.get("hooks")
                    if actions != [] and not any(map(as_object, as_list(actions))):
                        self._invalid(where, f"a {event} hook in `{where}` is malformed")
            hooks += hooks_in(events)
        return hooks

    @cached_property
    def mods(self) -> list[str]:
        """The paths of the modules that Claude Code runs in its own process."""
        return [
            posixpath.normpath(posixpath.join(posixpath.dirname(path or ""), str(module)))
            for path, value in (*self.hook_documents, (HOOKS_PATH, self.foreign_hooks))
            for module in as_list(as_object(value).get("modules"))
        ]

    @cached_property
    def bundles(self) -> list[str]:
        """The paths and URLs of its MCPB and DXT bundles."""
        declared = as_list(self.plugin.definition.get("mcpServers"))
        return [each for each in declared if isinstance(each, str) and is_bundle(each)]

    @cached_property
    def mcp_servers(self) -> dict[str, Json]:
        declared = as_list(self.plugin.definition.get("mcpServers"))
        declared = [each for each in declared if each not in self.bundles]
        # The manifest that stands for another agent's already holds that file's servers.
        default = SERVERS_PATH if self.plugin.other_manifest is None else None
        return self._servers(default, declared, "mcp")

    @cached_property
    def lsp_servers(self) -> dict[str, Json]:
        declared = as_list(self.plugin.definition.get("lspServers"))
        return self._servers(KINDS["lsp"].path, declared, "lsp")

    @cached_property
    def monitors(self) -> list[Json]:
        definition = self.plugin.definition
        experimental = as_object(definition.get("experimental"))
        declared = as_list(experimental.get("monitors", definition.get("monitors")))
        documents = self._documents(None if declared else KINDS["monitors"].path, declared)
        return [each for _, value in documents for each in as_list(value) if as_object(each)]

    @cached_property
    def channels(self) -> list[Json]:
        return [each for each in as_list(self.plugin.definition.get("channels")) if as_object(each)]

    @cached_property
    def settings(self) -> Json:
        inline = as_object(self.plugin.definition.get("settings"))
        files = [as_object(value) for _, value in self._documents(KINDS["settings"].path, [])]
        return inline | (files[0] if files else {})

    def skipped_paths(self, reason: str) -> list[str]:
        return [each.path for each in self.skipped_parts if each.reason == reason]

    def _invalid(self, path: str, message: str) -> None:
        self.skipped_parts.append(Skipped("invalid", path, message))

    def _servers(self, default: str | None, declared: list[Any], kind: str) -> dict[str, Json]:
        """Merge the servers of these documents, and note those that end up ignored."""
        servers: dict[str, Json] = {}
        written: list[tuple[str | None, str, Any]] = []
        for path, value in self._documents(default, declared):
            named = as_object(as_object(value).get(f"{kind}Servers", value))
            servers |= {name: each for name, each in named.items() if isinstance(each, dict)}
            levels = [named] if named is value else [named, as_object(value)]
            written += [(path, name, each) for level in levels for name, each in level.items()]
        self.ignored_servers += [
            (kind, path, name, each)
            for path, name, each in written
            if each != servers.get(name)
            and any(isinstance(as_object(each).get(key), str) for key in ("command", "url"))
        ]
        return servers

    def _documents(self, default: str | None, declared: list[Any]) -> Iterator[Document]:
        """Yield the default file and each declared file or value, skipping unreadable ones."""
        seen = set()
        for item in [default, *declared] if default else declared:
            if not isinstance(item, str):
                yield Document(None, item)
                continue
            try:
                if (path := inner_path(item)) in seen:
                    continue
                seen.add(path)
                value = self.plugin.json(path)
            except Invalid as error:
                self.skipped_parts.append(Skipped("unreadable", item, error.message))
                continue
            if value is not None:
                yield Document(path, value)
            elif item != default:
                self.skipped_parts.append(Skipped("missing", path, f"`{item}` does not exist"))


def hooks_in(events: Any) -> Iterator[Hook]:
    """Yield the well-formed hooks of a table of events."""
    for event, groups in as_object(events).items():
        for group in map(as_object, as_list(groups)):
            for action in filter(as_object, as_list(group.get("hooks"))):
                yield Hook(event, str(group.get("matcher") or ""), action)


def is_bundle(location: str) -> bool:
    return location.partition("?")[0].endswith((".mcpb", ".dxt"))


def is_remote(location: str) -> bool:
    return location.startswith(("https://", "http://"))


def bundle_path(location: str) -> str:
    """Return a bundle's path in its plugin. A remote one is downloaded there, and locked."""
    if is_remote(location):
        return f".mcpb/{fingerprint(location)}.mcpb"
    return inner_path(location)


def remote_bundles(plugin: Plugin) -> dict[str, str]:
    """Return the URL of each remote bundle, by its path in the plugin."""
    return {bundle_path(each): each for each in Components(plugin).bundles if is_remote(each)}


def with_local_bundles(definition: Json) -> Json:
    """Return a plugin.json or entry that names the locked file for each bundle's URL."""

    def local(declared: object) -> object:
        if isinstance(declared, list):
            return list(map(local, declared))
        is_fetched = isinstance(declared, str) and is_remote(declared) and is_bundle(declared)
        return f"./{bundle_path(str(declared))}" if is_fetched else declared

    return {key: local(v) if key == "mcpServers" else v for key, v in definition.items()}


class Bundle:
    """An MCPB or DXT bundle: a zip file that holds one MCP server and its `manifest.json`."""

    def __init__(self, plugin: Plugin, location: str) -> None:
        self.path = bundle_path(location)
        file = plugin.file(self.path)
        if file is None:
            raise Invalid(f"the bundle `{location}` is not among the plugin's files")
        self._file = file
        with Invalid.prefixed(f"the bundle `{self.path}` cannot be unpacked"):
            manifest = self.tree().get("manifest.json")
            data = manifest.read() if manifest else None
        if data is None:
            raise Invalid(f"the bundle `{location}` has no `manifest.json`")
        self.manifest = parse_json_object(data, f"{location}/manifest.json")

    @cached_property
    def name(self) -> str:
        return str(self.manifest.get("name") or self.path)

    def launch(self, platform: str) -> Json:
        """Return the server's `command`, `args` and `env`, with their variables unexpanded."""
        server = as_object(self.manifest.get("server"))
        if server.get("type") == "uv" and "mcp_config" not in server:
            script = server.get("entry_point")
            return {"command": "uv", "args": ["run", "--directory", "${__dirname}", script]}
        config = as_object(server.get("mcp_config"))
        override = as_object(as_object(config.get("platform_overrides")).get(platform))
        return config | override

    def tree(self) -> Tree:
        from plugman.model.archives import read_bundle

        return read_bundle(b"".join(self._file.chunks()))


def read_bundles(components: Components) -> list[Bundle]:
    """Open a plugin's bundles. One that cannot be read is added to `skipped_parts`."""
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


_Pairs = tuple[tuple[str, str], ...]


def load_patterns(plugin: Plugin) -> tuple[str, str]:
    """Return regular expressions for the files that a host loads, and the folders above them.

    They match whether or not a file is there yet: one added at such a path changes what loads, and
    any other is the plugin's state. Match them with no regard to case, as some disks do.
    """
    manifest = plugin.manifest or {}
    documents = (manifest, plugin.entry)
    files, trees = list(Components(plugin).mods), list[tuple[str, str]]()
    for kind in KINDS.values():
        declared = list(_declared(documents, kind.key))
        if kind.suffix:
            # Only plugin.json replaces the default folder. An entry adds to it.
            declared += [] if any(_declared([manifest], kind.key)) else [kind.path]
            trees += ((path, kind.suffix) for path in declared)
        if kind.suffix or kind.is_json:
            files += declared
    if "SKILL.md" in plugin.root and "skills" not in plugin.root:
        # A `skills` folder, whatever it holds, switches the skill at the root off.
        trees.append(("skills", ""))
    links = (
        (_normal(path), _normal("/".join(found.parts)))
        for path, file in plugin.tree.items()
        if file.kind == "link" and (found := find(plugin.root, path))
        if not isinstance(found.node, File)
    )
    return _patterns((*files,), (*trees,), (*_declared(documents, "skills"),), (*links,))


# Nearly every plugin has the same paths.
@lru_cache(maxsize=64)
def _patterns(
    files: tuple[str, ...], trees: _Pairs, skills: tuple[str, ...], links: _Pairs
) -> tuple[str, str]:
    paths = _Paths(dict(links))
    for path in (*JSON_FILES, *OTHER_MANIFESTS, "SKILL.md", *files):
        paths.add_file(path)
    for path, suffix in trees:
        paths.add_tree(path, suffix)
    for path in ("skills", *skills):
        paths.add_skills(path)
    paths.add_programs("bin")
    return "|".join(sorted(paths.files)), "|".join(sorted(paths.folders))


class _Paths:
    """Collects the patterns. Each path counts as written, and as the plugin's links resolve it."""

    def __init__(self, links: dict[str, str]) -> None:
        self.files: set[str] = set()
        self.folders: set[str] = set()
        self._links = links

    def add_file(self, path: str) -> None:
        for each in self._spellings(path):
            folder, _, name = each.rpartition("/")
            self._add(folder, re.escape(name))

    def add_programs(self, path: str) -> None:
        for folder in self._spellings(path):
            self._add(folder, r"(?!\.DS_Store\Z)[^/]+")

    def add_skills(self, path: str) -> None:
        for folder in self._spellings(path):
            self._add(folder, r"([^/]+/)?SKILL\.md", "[^/]+")
            for link, target in self._links.items():
                if posixpath.dirname(link) == folder:
                    self._add(target, r"SKILL\.md")

    def add_tree(self, path: str, suffix: str) -> None:
        pending, seen = self._spellings(path), set()
        while pending:
            seen.add(folder := pending.pop())
            self._add(folder, f".*{re.escape(suffix)}", ".+")
            prefix = folder and f"{folder}/"
            pending |= {to for link, to in self._links.items() if link.startswith(prefix)} - seen

    def _add(self, folder: str, files: str, folders: str = "") -> None:
        self.files.add(join(re.escape(folder), files))
        self.folders.add(join(re.escape(folder), folders))
        while folder:
            self.folders.add(re.escape(folder))
            folder = folder.rpartition("/")[0]

    def _spellings(self, path: str) -> set[str]:
        written, resolved = _normal(path), ""
        for name in written.split("/") if self._links else [written]:
            resolved = self._links.get(inner := join(resolved, name), inner)
        return {written, resolved}


def _normal(path: str) -> str:
    return unicodedata.normalize("NFC", posixpath.normpath(f"/{path}")).lower().lstrip("/")


def _declared(documents: Iterable[Json], key: str) -> Iterator[str]:
    """Yield the paths under a key, or under that key of `experimental`."""
    for document in documents:
        for holder in (document, as_object(document.get("experimental"))):
            for item in as_list(holder.get(key)):
                table = as_object(item).values() if key == "commands" else ()
                paths = item, *(as_object(each).get("source") for each in table)
                yield from (path for path in paths if isinstance(path, str))


def lockfile_of(root: Folder) -> str | None:
    """Return the name of a plugin's Node lockfile, unless it has no packages or ships them."""
    if MODULES in root or "package.json" not in root:
        return None
    return next((name for name in LOCKFILES if name in root), None)
