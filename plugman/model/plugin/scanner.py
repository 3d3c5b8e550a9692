"""Finding everything that a plugin runs, or is allowed to.

Where Claude Code's reading of a file is in doubt, every reading is listed. What cannot be read at
all is listed as `unreadable`, and counts as code. Whenever the same files would give other runs,
raise `SCANNER` in runs.py.
"""

import posixpath
from collections.abc import Iterator

from plugman.model import limits
from plugman.model.documents import as_list, as_object, canonical_json
from plugman.model.plugin.components import JSON_FILES, CapabilityPlugin, Components, hooks_in
from plugman.model.plugin.foreign_formats import HOOKS_PATH
from plugman.model.plugin.markdown_components import SKILL_FILE
from plugman.model.plugin.markdown_scanner import Declared, scan_markdown, tool_grant
from plugman.model.plugin.plugin import Plugin
from plugman.model.plugin.runs import Run, describe_action
from plugman.model.tree.digest import sha256
from plugman.model.tree.files import File
from plugman.model.tree.links import find, find_file
from plugman.model.tree.paths import fold_case, join

_SCRIPTS = (".js", ".mjs", ".cjs", ".ts", ".mts")


def scan(components: Components) -> tuple[Run, ...]:
    """Sorted, distinct, and with credentials masked."""
    return tuple(sorted({run.masked() for run, _ in declarations(components)}))


def declarations(components: Components) -> Iterator[Declared]:
    """Each run as written, with the whole declaration that it sums up."""
    files = _Files(components.plugin)
    yield from _configured(components)
    yield from _ambiguous(components, files)
    yield from _markdown(files)
    for path, _ in files.below("workflows"):
        if path.lower().endswith(_SCRIPTS):
            yield Run("workflow", text=path), {}


def _configured(components: Components) -> Iterator[Declared]:
    yield from ((Run.hook(*hook), hook.action) for hook in components.hooks)
    yield from ((Run("mod", text=path), {}) for path in components.mods)
    for kind, servers in (("mcp", components.mcp_servers), ("lsp", components.lsp_servers)):
        yield from ((Run.server(kind, name, each), each) for name, each in servers.items())
    yield from ((Run("bundle", text=location), {}) for location in components.bundles)
    for each in components.monitors:
        yield Run("monitor", str(each.get("name")), describe_action(each)), each
    for each in components.channels:
        yield Run("channel", text=str(each.get("server"))), each
    for key, value in components.settings.items():
        yield Run("setting", key, canonical_json(value)), {}
    for path, file in components.plugin.tree.items():
        if file.kind == "exec":
            yield Run("executable", text=path), {}
    if declared := CapabilityPlugin.of(components.plugin):
        config = {"url": declared.server.get("server_url", "")}
        yield Run.server("capabilities", declared.id, config), declared.server
        texts = (p if isinstance(p, str) else canonical_json(p) for p in declared.permissions)
        yield from ((Run("permission", text=text), {}) for text in texts)


def _ambiguous(components: Components, files: "_Files") -> Iterator[Declared]:
    """What the JSON files hold besides, which Claude Code may read otherwise than we do."""
    for path, value in components.hook_documents:
        if path is None and "hooks" in as_object(value):
            yield from ((Run.hook(*h, "plugin.json"), h.action) for h in hooks_in(value))
    for hook in hooks_in(components.foreign_hooks.get("hooks")):
        yield Run.hook(*hook, HOOKS_PATH), hook.action
    for kind, path, name, config in components.ignored_servers:
        yield Run.server(kind, name, config, path or "plugin.json"), config
    for path in map(files.spelled, components.skipped_paths("unreadable")):
        if file := find_file(components.plugin.root, path):
            yield _unreadable(path, file, "it cannot be parsed")
    for path in (*JSON_FILES, *components.skipped_paths("missing")):
        spelled = files.spelled(path)
        if spelled != path and (file := find_file(components.plugin.root, spelled)):
            yield _unreadable(spelled, file, f"it is `{path}` on a disk that ignores case")


def _markdown(files: "_Files") -> Iterator[Declared]:
    for path, name in files.skills():
        yield from _markdown_file(files.plugin, path, f"skill {name}")
    for kind in ("command", "agent"):
        for path, name in files.below(f"{kind}s"):
            if path.lower().endswith(".md"):
                yield from _markdown_file(files.plugin, path, f"{kind} {name[:-3]}")
    for table in map(as_object, files.plugin.declared("commands")):
        for name, value in table.items():
            about, where = as_object(value), f"command {name}"
            if isinstance(content := about.get("content"), str):
                yield from scan_markdown(content, where)
            if isinstance(source := about.get("source"), str):
                yield from _markdown_file(files.plugin, files.spelled(source), where)
            if tools := as_list(about.get("allowedTools")):
                yield tool_grant(map(str, tools), where)


def _markdown_file(plugin: Plugin, path: str, where: str) -> Iterator[Declared]:
    if file := find_file(plugin.root, path):
        if len(data := file.read()) > limits.DOCUMENT_BYTES:
            yield _unreadable(path, file, "it is too large")
        else:
            yield from scan_markdown(data.decode(errors="replace"), where)


def _unreadable(path: str, file: File, reason: str) -> Declared:
    return Run("unreadable", path, reason), {"sha256": sha256(file.chunks())}


class _Files:
    """Every file that may load as a component, on any disk, even if another hides it by name."""

    def __init__(self, plugin: Plugin) -> None:
        self.plugin = plugin
        self._listings: dict[tuple[str, ...], dict[str, str]] = {}

    def spelled(self, written: str) -> str:
        """The path that this one opens on a disk that ignores case."""
        path = ""
        for name in posixpath.normpath(written.replace("\\", "/")).split("/")[: limits.PATH_DEPTH]:
            if name != ".":
                path = join(path, self._listing(path).get(fold_case(name), name))
        return path

    def skills(self) -> Iterator[tuple[str, str]]:
        """Each one's path, and its folder's name."""
        folders = {""}
        for start in self._starts("skills"):
            folders |= {start, *(join(start, name) for name in self._listing(start).values())}
        for folder in folders:
            if file := self._listing(folder).get(fold_case(SKILL_FILE)):
                yield join(folder, file), posixpath.basename(folder) or self.plugin.namespace

    def below(self, key: str) -> Iterator[tuple[str, str]]:
        """Each file's path, and its name with the folders that lead to it, as in `git:push.md`."""
        pending, entered = [(start, "") for start in self._starts(key)], set()
        while pending:
            path, name = pending.pop()
            found = find(self.plugin.root, path)
            if found and isinstance(found.node, File):
                yield path, name or posixpath.basename(path)
            elif found and found.parts not in entered:
                entered.add(found.parts)
                children = sorted(self._listing(path).values())
                pending += [(join(path, c), f"{name}:{c}" if name else c) for c in children]

    def _starts(self, key: str) -> list[str]:
        written = (each for each in (key, *self.plugin.declared(key)) if isinstance(each, str))
        return sorted(set(map(self.spelled, written)))

    def _listing(self, path: str) -> dict[str, str]:
        """A folder's names, by their folded forms."""
        found = find(self.plugin.root, path)
        if found is None or isinstance(found.node, File):
            return {}
        if found.parts not in self._listings:
            self._listings[found.parts] = {fold_case(name): name for name in found.node}
        return self._listings[found.parts]
