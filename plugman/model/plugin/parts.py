"""A plugin's components under the names that `include` and `exclude` use, and leaving some out."""

import posixpath
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple, Protocol

from plugman.model.documents import Json, as_list, as_object, canonical_json, pretty_json
from plugman.model.errors import Invalid
from plugman.model.plugin.bundles import bundle_path
from plugman.model.plugin.components import CapabilityPlugin, Components, is_bundle
from plugman.model.plugin.foreign_formats import HOOKS_PATH, OTHER_MANIFESTS, SERVERS_PATH
from plugman.model.plugin.helper_files import Usage, missed_files, unused_files
from plugman.model.plugin.markdown_components import SKILL_FILE, MarkdownComponents
from plugman.model.plugin.plugin import MANIFEST_PATH, Plugin
from plugman.model.plugin.transform import Edits, edited, layout_edits
from plugman.model.tree.files import File
from plugman.model.tree.links import find
from plugman.model.tree.paths import fold_case, join, name_some

# For each kind that is written in JSON: its key in plugin.json, its file, and other agents' files.
_CONFIGURED = {
    "hooks": ("hooks", HOOKS_PATH, ["hooks.json"]),
    "mcp": ("mcpServers", SERVERS_PATH, ["mcp.json", ".github/mcp.json", ".app.json"]),
    "lsp": ("lspServers", ".lsp.json", ["lsp.json", ".github/lsp.json"]),
    "monitors": ("monitors", "monitors/monitors.json", []),
    "settings": ("settings", "settings.json", []),
}
_PATH_KEYS = ("skills", "commands", "agents", "outputStyles", "workflows", "themes")
# Leaving a component out can uncover one that it hid, which then has to go too.
_PASSES = 8


class Choice(Protocol):
    def keeps(self, name: str) -> bool: ...

    def excludes(self, name: str) -> bool: ...

    def narrows(self, kind: str) -> bool: ...


class Component(NamedTuple):
    name: str
    """`KIND/NAME`."""
    path: str | None
    """The file or link whose removal removes it. None if it is written in JSON."""
    usage: Usage


def component_names(plugin: Plugin) -> list[str]:
    return sorted({each.name for each in _components(_with(plugin, layout_edits(plugin)))})


def missed_components(published: Plugin, chosen: Choice) -> list[Component]:
    """The left-out ones whose own file a chosen one names."""
    plugin = _with(published, layout_edits(published))
    found = list(_components(plugin))
    left_out = [each for each in found if not chosen.keeps(each.name)]
    kept = [each.usage for each in found if chosen.keeps(each.name)]
    missed = missed_files(plugin, kept, [each.usage for each in left_out])
    return [each for each in left_out if each.path in missed]


def leave_out(published: Plugin, chosen: Choice) -> tuple[Edits, Json]:
    """The edits to its files, and what its catalog entry then declares."""
    edits = layout_edits(published)
    plugin = _with(published, edits)
    found = list(_components(plugin))
    kept = [each for each in found if chosen.keeps(each.name)]
    left_out = [each for each in found if not chosen.keeps(each.name)]
    usages = [each.usage for each in left_out]
    if chosen.narrows("hooks") and not any(each.name.startswith("hooks/") for each in kept):
        usages.append(Usage(folder="hooks"))
    unused = unused_files(plugin, [each.usage for each in kept], usages)
    # A program that a chosen component calls is one of its helper files.
    programs = (each for each in left_out if each.name.startswith("bin/"))
    kept += [
        each for each in programs if each.path not in unused and not chosen.excludes(each.name)
    ]
    wanted = {each[:2] for each in kept}
    edits |= Edits.fromkeys([*unused, *_read_by_other_agents(plugin, chosen, kept)])
    entry = plugin.entry
    for _ in range(_PASSES):
        edits |= {each.path: None for each in found if each.path and each[:2] not in wanted}
        edits |= _broken_links(_with(published, edits))
        changes, entry = _redeclared(plugin, _with(published, edits, entry), chosen, wanted)
        edits |= changes
        found = list(_components(_with(published, edits, entry)))
        if (present := {each[:2] for each in found}) <= wanted:
            break
    if wrong := sorted({name for name, _ in present ^ wanted}):
        raise Invalid(f"{name_some(wrong)} cannot be separated from the other components")
    return edits, entry


def _with(plugin: Plugin, edits: Edits, entry: Json | None = None) -> Plugin:
    declared = canonical_json(plugin.entry if entry is None else entry)
    return Plugin(plugin.id, edited(plugin.tree, edits), declared)


def _components(plugin: Plugin) -> Iterator[Component]:
    yield from _in_markdown(plugin)
    yield from _in_json(plugin)
    themes = [p for each in _holders(plugin.definition) for p in as_list(each.get("themes"))]
    for kind, starts, suffix in (("themes", themes or ["themes"], ".json"), ("bin", ["bin"], "")):
        for start in filter(None, (find(plugin.root, str(each)) for each in starts)):
            names = [""] if isinstance(start.node, File) else start.node
            for path in (join(*start.parts, name) for name in names):
                if path in plugin.tree and path.endswith(suffix):
                    name = posixpath.basename(path).removesuffix(suffix)
                    yield Component(f"{kind}/{name}", path, Usage([path]))


def _in_markdown(plugin: Plugin) -> Iterator[Component]:
    parts = MarkdownComponents(plugin)
    for kind, name, path, markdown in (
        *(*parts.skills, *parts.commands, *parts.workflows),
        *(*parts.agents, *parts.output_styles),
    ):
        name = f"{kind}s/{name.removeprefix(f'{plugin.namespace}:')}"
        if path == MANIFEST_PATH:
            yield Component(name, None, Usage(declaration=markdown.body))
        elif kind != "skill":
            yield Component(name, own := _entry_of(plugin, path), Usage([own]))
        elif (folder := _entry_of(plugin, posixpath.dirname(path))) in plugin.tree:
            yield Component(name, folder, Usage([folder]))
        else:
            own = join(folder, SKILL_FILE)
            yield Component(name, own, Usage([own], folder or None))


def _entry_of(plugin: Plugin, path: str) -> str:
    """The path with its folders' links resolved, but not its own."""
    folder, name = posixpath.split(path)
    found = find(plugin.root, folder)
    return join(*found.parts, name) if found else path


def _in_json(plugin: Plugin) -> Iterator[Component]:
    parts = Components(plugin)

    def declared(name: str, value: Any) -> Component:
        return Component(name, None, Usage(declaration=canonical_json(value)))

    for hook in parts.hooks:
        yield declared(f"hooks/{hook.event}", hook.action)
    if parts.mods:
        yield declared("hooks/modules", parts.mods)
    for kind, named in (
        ("mcp", parts.mcp_servers),
        ("lsp", parts.lsp_servers),
        ("settings", parts.settings),
    ):
        yield from (declared(f"{kind}/{name}", value) for name, value in named.items())
    yield from (declared(f"mcp/{_bundle_name(b)}", bundle_path(b)) for b in parts.bundles)
    yield from (declared(f"monitors/{each.get('name')}", each) for each in parts.monitors)
    if capabilities := CapabilityPlugin.of(plugin):
        yield Component(f"mcp/{capabilities.id}", "plugin.json", Usage())


def _bundle_name(location: str) -> str:
    return posixpath.splitext(posixpath.basename(location.partition("?")[0]))[0]


def _read_by_other_agents(plugin: Plugin, chosen: Choice, kept: Collection[Component]) -> set[str]:
    """Files from which another agent, or a disk that ignores case, could load what is left out."""
    paths = set(OTHER_MANIFESTS) - ({"plugin.json"} if CapabilityPlugin.of(plugin) else set())
    declared = canonical_json([plugin.manifest, plugin.entry])
    for kind, (_, default, others) in _CONFIGURED.items():
        if chosen.narrows(kind):
            paths |= {p for p in others if f'"./{p}"' not in declared and f'"{p}"' not in declared}
            paths |= {p for p in plugin.tree if p != default and fold_case(p) == default}
    if chosen.narrows("skills"):
        own = tuple(f"{each.usage.folder}/" for each in kept if each.usage.folder)
        nested = (p for p in plugin.tree if p.startswith("skills/") and not p.startswith(own))
        if not any(each.path and plugin.tree[each.path].kind == "link" for each in kept):
            paths |= {p for p in nested if p.endswith(f"/{SKILL_FILE}")}
    return (paths & plugin.tree.keys()) - {each.path for each in kept}


def _broken_links(plugin: Plugin) -> Edits:
    links = (path for path, file in plugin.tree.items() if file.kind == "link")
    return Edits.fromkeys(path for path in links if find(plugin.root, path) is None)


def _redeclared(
    before: Plugin, plugin: Plugin, chosen: Choice, wanted: Collection[tuple[str, str | None]]
) -> tuple[Edits, Json]:
    """Take what is left out from the JSON files, plugin.json and the entry."""
    edits, names = Edits(), {name for name, _ in wanted}

    def write(path: str, old: Any, new: Any) -> None:
        if new != old and (found := find(plugin.root, path)):
            edits["/".join(found.parts)] = None if new is None else File.of(pretty_json(new))

    def narrow(kind: str, item: Any) -> Any:
        """An inline value without what is left out. A path stays while its file holds anything."""
        if not isinstance(item, str):
            return _narrowed(kind, item, lambda name: f"{kind}/{name}" in names)
        if is_bundle(item):
            return item if f"mcp/{_bundle_name(item)}" in names else None
        try:
            old = plugin.json(item)
        except Invalid:
            old = ""
        new = (narrow(kind, old) or None) if isinstance(old, dict | list) else None
        write(item, old, new)
        return item if new else None

    def still_there(item: Any) -> Any:
        if isinstance(item, dict):
            return {name: about for name, about in item.items() if f"commands/{name}" in names}
        is_gone = find(before.root, str(item)) and not find(plugin.root, str(item))
        return None if is_gone else item

    def redeclare(document: Json) -> Json:
        result = dict(document)
        for key, value in document.items():
            kind = next((kind for kind, each in _CONFIGURED.items() if each[0] == key), None)
            if key == "experimental" and isinstance(value, dict):
                items = [redeclare(value)]
            elif key in _PATH_KEYS:
                items = list(map(still_there, as_list(value)))
            elif key == "channels":
                items = [
                    c for c in as_list(value) if chosen.keeps(f"mcp/{as_object(c).get('server')}")
                ]
            elif kind and chosen.narrows(kind):
                items = [narrow(kind, each) for each in as_list(value)]
            else:
                continue
            if items != as_list(value):
                if items := list(filter(None, items)):
                    result[key] = items if isinstance(value, list) else items[0]
                else:
                    del result[key]
        return result

    for kind, (_, default, _) in _CONFIGURED.items():
        if chosen.narrows(kind):
            narrow(kind, default)
    if plugin.manifest is not None:
        write(MANIFEST_PATH, plugin.manifest, redeclare(plugin.manifest))
    return edits, redeclare(plugin.entry)


def _narrowed(kind: str, value: Any, keeps: Callable[[str], bool]) -> Any:
    """One kind's JSON, with only the components that are kept. Empty if there is none."""
    if kind == "monitors":
        if isinstance(value, list):
            return [each for each in value if _narrowed(kind, each, keeps)]
        return value if keeps(str(as_object(value).get("name"))) else None
    wrapper, result = _CONFIGURED[kind][0], Json()
    for name, each in as_object(value).items():
        if name == wrapper and kind != "settings":
            each = _narrowed(kind, each, keeps)
            result |= {name: each} if each else {}
        elif keeps(name):
            result[name] = each
    return result


def _holders(document: Json) -> tuple[Json, Json]:
    return document, as_object(document.get("experimental"))
