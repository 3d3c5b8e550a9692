"""A plugin's components under the names that `include` and `exclude` use, and leaving some out.

Files that only left-out components use go too, so that a change in them needs no review. A change
to these rules can change what a filtered plugin runs, so it raises the scanner's revision.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from plugman.model.trees import File, find, fold_case, join, name_some
from plugman.plugin.components import (
    JSON_FILES,
    CapabilityPlugin,
    Components,
    bundle_path,
    is_bundle,
)
from plugman.plugin.markdown import SKILL_FILE, MarkdownComponents
from plugman.plugin.plugin import (
    KINDS,
    MANIFEST_PATH,
    OTHER_MANIFESTS,
    Edits,
    Plugin,
    layout_edits,
)
from plugman.system.documents import Json, as_list, as_object, canonical_json, pretty_json
from plugman.system.errors import Invalid

# A variable before a path ends at its first `/`, and so leaves it looking absolute.
_PATH = re.compile(r"(?:\$\w++)?([\w.@+/-]+)")
_STRING = re.compile(r"""["'`]([\w.-]++)["'`]""")
_IMPORT = re.compile(r"^[ \t]*+(?:from|import) ([\w., ]++)", re.MULTILINE)
_PROSE = (".md", ".mdx", ".markdown", ".txt", ".rst")
_OPAQUE = re.compile(r".*\.(png|jpe?g|gif|webp|ico|svg|pdf|[ot]tf|woff2?|xsd|zip|gz|mcpb|dxt|wasm)")
# A language reads these for the files beside and below them, unmentioned.
_IMPLICIT = re.compile(
    r"__init__\.py|(package|tsconfig|deno)\.json|pyproject\.toml|.*[.-]lock(b|\.json|\.yaml)?|npm-shrinkwrap\.json"
)
_JSON_KINDS = {name: kind for name, kind in KINDS.items() if kind.is_json}
_PATH_KEYS = [kind.key for kind in KINDS.values() if kind.key and not kind.is_json]
_FRONT_MATTER = rb"(?ms)(?:\xef\xbb\xbf)?\s*+---.*?^(?=---)"
_HOOKS_FIELD = (
    rb"""(?m)^(?P<head>["']?hooks["']?[ \t]*:.*\n)(?P<events>(?:(?:[ \t\r#\]}-].*)?\n)*+)"""
)
# An event's key, and the lines below it that are indented further, or are items of its list.
_EVENT_FIELD = rb"""(?m)^( +)["']?(?P<event>\w+)["']?:.*\n(?:\1[ -].*\n|[ \r]*\n)*+"""
# Leaving a component out can uncover one that it hid, which then has to go too.
_PASSES = 8


class Choice(Protocol):
    """Which components a project wants. `Filter` in transform.py implements it."""

    def keeps(self, name: str) -> bool: ...

    def excludes(self, name: str) -> bool: ...

    def narrows(self, kind: str) -> bool: ...


class Usage(NamedTuple):
    """The files and text from which one component's use of other files is traced."""

    files: Sequence[str] = ()
    folder: str | None = None
    """A folder that is all its own."""
    declaration: str = ""


class Component(NamedTuple):
    """One thing that a filter can keep or leave out."""

    name: str
    """`KIND/NAME`."""
    path: str | None
    """The file or link whose removal removes it. None if it is written in JSON."""
    usage: Usage


def component_names(published: Plugin) -> list[str]:
    """List a plugin's components as `KIND/NAME`, sorted, with the hooks in front matter."""
    plugin = published.edited(layout_edits(published))
    parts = MarkdownComponents(plugin)
    fields = (part.markdown.fields for part in (*parts.skills, *parts.commands, *parts.agents))
    hooks = {f"hooks/{event}" for each in fields for event in as_object(each.get("hooks"))}
    return sorted({each.name for each in _components(plugin, parts)} | hooks)


def missed_components(published: Plugin, chosen: Choice) -> list[Component]:
    """List the left-out components whose own file a chosen one names."""
    plugin = published.edited(layout_edits(published))
    found = list(_components(plugin))
    left_out = [each for each in found if not chosen.keeps(each.name)]
    kept = [each.usage for each in found if chosen.keeps(each.name)]
    missed = _Index(plugin, [each.usage for each in left_out]).missed_files(kept)
    return [each for each in left_out if each.path in missed]


def leave_out(published: Plugin, chosen: Choice) -> tuple[Edits, Json]:
    """Return the edits that remove what was not chosen, and the catalog entry afterwards."""
    edits = layout_edits(published)
    plugin = published.edited(edits)
    found = list(_components(plugin))
    kept = [each for each in found if chosen.keeps(each.name)]
    left_out = [each for each in found if not chosen.keeps(each.name)]
    usages = [each.usage for each in left_out]
    if chosen.narrows("hooks") and not any(each.name.startswith("hooks/") for each in kept):
        usages.append(Usage(folder="hooks"))
    unused = _Index(plugin, usages).unused_files(each.usage for each in kept)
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
        edits |= _broken_links(published.edited(edits))
        changes, entry = _redeclared(plugin, published.edited(edits, entry), chosen, wanted)
        edits |= changes
        found = list(_components(published.edited(edits, entry)))
        if (present := {each[:2] for each in found}) <= wanted:
            break
    if wrong := sorted({name for name, _ in present ^ wanted}):
        raise Invalid(f"{name_some(wrong)} cannot be separated from the other components")
    if chosen.narrows("hooks"):
        edits |= _without_front_matter_hooks(published.edited(edits, entry), chosen)
    return edits, entry


def _without_front_matter_hooks(plugin: Plugin, chosen: Choice) -> Edits:
    """Remove excluded hooks from skills, commands and agents. `include` keeps them with those."""

    def event(found: re.Match[bytes]) -> bytes:
        return b"" if chosen.excludes(f"hooks/{found['event'].decode()}") else found[0]

    def field(found: re.Match[bytes]) -> bytes:
        head, events = found["head"], found["events"]
        kept = re.sub(_EVENT_FIELD, event, events)
        return b"" if chosen.excludes("hooks/") or (events and not kept) else head + kept

    edits, parts = Edits(), MarkdownComponents(plugin)
    for part in (*parts.skills, *parts.commands, *parts.agents):
        if (found := find(plugin.root, part.path)) and isinstance(file := found.node, File):
            block = re.match(_FRONT_MATTER, data := b"".join(file.chunks()))
            if block and (new := re.sub(_HOOKS_FIELD, field, block[0])) != block[0]:
                edits["/".join(found.parts)] = File.of(new + data[block.end() :], file.kind)
    return edits


def _components(plugin: Plugin, parts: MarkdownComponents | None = None) -> Iterator[Component]:
    yield from _in_markdown(plugin, parts or MarkdownComponents(plugin))
    yield from _in_json(plugin)
    holders = plugin.definition, as_object(plugin.definition.get("experimental"))
    themes = [path for each in holders for path in as_list(each.get("themes"))]
    for kind, starts, suffix in (("themes", themes or ["themes"], ".json"), ("bin", ["bin"], "")):
        for start in filter(None, (find(plugin.root, str(each)) for each in starts)):
            names = [""] if isinstance(start.node, File) else start.node
            for path in (join(*start.parts, name) for name in names):
                if path in plugin.tree and path.endswith(suffix):
                    name = posixpath.basename(path).removesuffix(suffix)
                    yield Component(f"{kind}/{name}", path, Usage([path]))


def _in_markdown(plugin: Plugin, parts: MarkdownComponents) -> Iterator[Component]:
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
    """Return a path with the links among its folders resolved, but not its last part."""
    folder, name = posixpath.split(path)
    found = find(plugin.root, folder)
    return join(*found.parts, name) if found else path


def _in_json(plugin: Plugin) -> Iterator[Component]:
    """Yield the components that are configured in JSON."""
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
    """Return the files from which another agent, or macOS, could load what is left out."""
    paths = set(OTHER_MANIFESTS) - ({"plugin.json"} if CapabilityPlugin.of(plugin) else set())
    declared = canonical_json([plugin.manifest, plugin.entry])
    for kind, (_, default, _, others) in _JSON_KINDS.items():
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
    """Remove what is left out from the JSON files, plugin.json and the entry."""
    edits, names = Edits(), {name for name, _ in wanted}

    def write(path: str, old: Any, new: Any) -> None:
        if new != old and (found := find(plugin.root, path)):
            edits["/".join(found.parts)] = None if new is None else File.of(pretty_json(new))

    def narrow(kind: str, item: Any) -> Any:
        """Remove what is left out from a value. A path stays while its file holds anything."""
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
        """Return plugin.json or the entry without what is left out."""
        result = dict(document)
        for key, value in document.items():
            kind = next((kind for kind, each in _JSON_KINDS.items() if each.key == key), None)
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

    for kind in filter(chosen.narrows, _JSON_KINDS):
        narrow(kind, KINDS[kind].path)
    if plugin.manifest is not None:
        write(MANIFEST_PATH, plugin.manifest, redeclare(plugin.manifest))
    return edits, redeclare(plugin.entry)


def _narrowed(kind: str, value: Any, keeps: Callable[[str], bool]) -> Any:
    """Return one kind's JSON with only the kept components, or an empty value."""
    if kind == "monitors":
        if isinstance(value, list):
            return [each for each in value if _narrowed(kind, each, keeps)]
        return value if keeps(str(as_object(value).get("name"))) else None
    wrapper, result = KINDS[kind].key, Json()
    for name, each in as_object(value).items():
        if name == wrapper and kind != "settings":
            each = _narrowed(kind, each, keeps)
            result |= {name: each} if each else {}
        elif keeps(name):
            result[name] = each
    return result


class _Index:
    """Finds which files use which, judged by the paths and names that they mention."""

    def __init__(self, plugin: Plugin, left_out: Sequence[Usage]) -> None:
        self._plugin = plugin
        self._left_out = left_out
        self._gone = {p for each in left_out for p in each.files if not p.startswith("bin/")}
        """The files that cannot stay, since a host would load them."""
        left_out_folders = {each.folder for each in left_out if each.folder}
        self._below = defaultdict[str, list[str]](list)
        self._by_stem = defaultdict[str, list[str]](list)
        self._by_word = defaultdict[str, list[str]](list)
        for path in plugin.tree:
            folders, name = list(_folders_above(path)), posixpath.basename(path)
            self._by_stem[posixpath.splitext(path)[0]].append(path)
            # To reach into a left-out component's folder, a file has to name that folder.
            owner = next((each for each in reversed(folders) if each in left_out_folders), None)
            for folder in folders[: folders.index(owner) + 1] if owner else folders:
                self._below[folder].append(path)
            words = [name, posixpath.splitext(name)[0], *map(posixpath.basename, folders[:1])]
            for word in {posixpath.basename(owner)} if owner else set(words) - {""}:
                self._by_word[word].append(path)

    def unused_files(self, kept: Iterable[Usage]) -> set[str]:
        """Return the files that only left-out components use. In doubt, a file stays."""
        owned = {path for each in self._left_out for path in self._files_of(each)}
        mentioned = self._reach(self._left_out, generously=False)
        suspects = owned | {path for path in mentioned if not path.lower().endswith(_PROSE)}
        suspects = {p for p in suspects if p not in JSON_FILES and not _IMPLICIT.fullmatch(p)}
        return suspects and suspects - self._reach(kept, generously=True, gone=self._gone)

    def missed_files(self, kept: Iterable[Usage]) -> set[str]:
        """Return the files of left-out components that kept ones name."""
        return self._gone and self._gone & self._reach(kept, generously=True, gone=self._gone)

    def _files_of(self, usage: Usage) -> list[str]:
        return [*usage.files, *(() if usage.folder is None else self._below[usage.folder])]

    def _reach(
        self, usages: Iterable[Usage], *, generously: bool, gone: Collection[str] = ()
    ) -> set[str]:
        """Return every file that these components lead to, without reading those in `gone`.

        `generously` also follows folders, and the bare names in code.
        """
        pending: list[str] = []
        # Documents such as a README or a folder of notes mention everything, and use nothing.
        unread: list[str] = []
        reached, followed = set[str](), set[str]()

        def follow(key: str, paths: Iterable[str]) -> None:
            if key not in followed:
                followed.add(key)
                for path in paths:
                    (unread if path.lower().endswith(_PROSE) else pending).append(path)

        def scan(text: str, folder: str, *, is_code: bool) -> None:
            words = _names_in(text) if is_code else set()
            for token in {each.rstrip(".") for each in _PATH.findall(text)}:
                readings, is_path = _readings(token, folder), "/" in token
                pending.extend(files := [path for path in readings if path in self._plugin.tree])
                # In prose, a bare `tests/` is the user's folder.
                is_folder = generously and (is_code or "/" in token.removesuffix("/"))
                for path in readings if is_path else ():
                    pending.extend(self._by_stem.get(path, ()) if is_code else ())
                    if is_folder:
                        follow(f"folder {path}", self._below.get(path, ()))
                name = posixpath.basename(token)
                words |= {name} if is_code and "." in name and not files else set()
                pending.extend([f"bin/{token}"] if generously and not is_path else ())
            for word in words:
                near = self._by_stem.get(posixpath.join(folder, word), ())
                pending.extend(near)
                follow(f"word {word}", self._by_word.get(word, ()) if generously else ())

        for usage in usages:
            pending += self._files_of(usage)
            scan(usage.declaration, "", is_code=True)
        while pending:
            if (path := pending.pop()) in reached or path not in self._plugin.tree:
                continue
            reached.add(path)
            if path in gone:
                continue
            file, is_code = self._plugin.tree[path], not path.lower().endswith(_PROSE)
            if file.kind == "link":
                found = find(self._plugin.root, path)
                target = "/".join(found.parts) if found else path
                pending += [target, *self._below.get(target, ())]
            elif _may_use_files(path):
                scan(file.read().decode(errors="replace"), posixpath.dirname(path), is_code=is_code)
            for folder in _folders_above(path) if generously and is_code else ():
                beside = (p for p in self._below[folder] if posixpath.dirname(p) == folder)
                implicit = (p for p in beside if _IMPLICIT.fullmatch(posixpath.basename(p)))
                follow(f"implicit {folder}", implicit)
        return reached | set(unread).difference(gone)


def _may_use_files(path: str) -> bool:
    """Return whether a file is code or instructions, and not data or a README."""
    is_about_the_plugin = "/" not in path and path.lower().endswith(_PROSE) and path != "SKILL.md"
    name = posixpath.basename(path)
    is_data = (
        path in (*JSON_FILES, *OTHER_MANIFESTS)
        or _OPAQUE.fullmatch(name)
        or _IMPLICIT.fullmatch(name)
    )
    return not (is_about_the_plugin or is_data)


def _names_in(code: str) -> set[str]:
    """Return the words that code may build a path from: whole strings, and Python's imports."""
    imported = (word for line in _IMPORT.findall(code) for word in re.findall(r"\w+", line))
    return {*_STRING.findall(code), *imported}


def _readings(token: str, folder: str) -> set[str]:
    """Return the paths that a token may mean, from its file's folder or any above it."""
    starts = [folder] if token.startswith("../") else [folder, *_folders_above(folder)]
    return {posixpath.normpath(posixpath.join(start, token.lstrip("/"))) for start in starts}


def _folders_above(path: str) -> Iterator[str]:
    """Yield the folders that hold a path, from the nearest to the root."""
    while path:
        yield (path := posixpath.dirname(path))
