"""Compares the cache, working copies and host settings with the lockfile, byte by byte."""

from collections.abc import Iterable, Iterator

from plugman.context import ProjectState
from plugman.installer.editable import load_error
from plugman.installer.packages import installed_packages
from plugman.model.diagnostics import Diagnostic
from plugman.model.errors import PlugmanError
from plugman.model.ids import PluginId
from plugman.model.lock.entry import EditablePlugin, LockedPlugin, Lockfile
from plugman.model.lock.selection import Selection, Withheld
from plugman.model.reporter import Reporter
from plugman.model.text import count
from plugman.model.tree.files import Tree
from plugman.model.tree.paths import name_some
from plugman.store.cache import Cache
from plugman.store.receipt import is_by_product, is_cached_code

_DIFFERENCES = {
    "modified": "was modified",
    "missing": "is missing",
    "added": "was added",
    "mode": "has had its executable bit changed",
    "link": "is not the link or file that was locked",
}


class Installation:
    def __init__(self, state: ProjectState) -> None:
        self._state = state
        self._environment = state.environment
        self.cached: dict[PluginId, Tree] = {}
        self.working: dict[PluginId, Tree] = {}
        """With `cached`, the copies that have been found intact."""
        self.recomputed: set[LockedPlugin] = set()
        """The entries whose claims have been checked against a working copy."""

    @property
    def exists(self) -> bool:
        return bool(self._environment.active_since(0)) or self._environment.catalog_file.exists()

    def cache_problems(self, lock: Lockfile) -> Iterator[Diagnostic]:
        # Silent, since nothing is going to be replaced.
        cache = Cache(self._state.home, Reporter())
        for id, locked in lock.items():
            if intact := cache.get(locked):
                self.cached[id] = intact.tree
                continue
            damage = cache.damage(locked)
            for code, path in damage:
                message = (
                    f"`{path}` {_DIFFERENCES[code]}"
                    if path
                    else "its listing is not the locked one"
                )
                yield Diagnostic.of(id, "cache-damaged", f"in the cache, {message}", path or None)
            if not damage and cache.folder(locked).is_dir():
                yield from mismatches(id, ["entry"])

    def problems(self, selection: Selection) -> Iterator[Diagnostic]:
        if self._state.journal.pending():
            yield Diagnostic("interrupted", "the last change was cut short")
        for entry, *_ in (each for each in selection.values() if not isinstance(each, Withheld)):
            if isinstance(entry, EditablePlugin):
                yield from self._editable_problems(entry)
            elif isinstance(entry, LockedPlugin):
                yield from self._copy_problems(entry)
                yield from self._package_problems(entry)
        if not self._environment.is_active(selection):
            yield from self._set_problems(selection)
        for host in self._state.hosts.values():
            try:
                yield from host.check(selection)
            except PlugmanError as error:
                yield Diagnostic("host", error.message)

    def _editable_problems(self, editable: EditablePlugin) -> Iterator[Diagnostic]:
        id, folder = editable.id, editable.folder
        yield Diagnostic("unlocked", f"{id} is unlocked: it loads live from `{folder}`", id)
        if error := load_error(self._state.home, editable):
            yield Diagnostic.of(id, "unloadable", error.message)

    def _copy_problems(self, locked: LockedPlugin) -> Iterator[Diagnostic]:
        id, found = locked.id, self._environment.working_copy(locked).inspect()
        if found is None:
            yield Diagnostic("not-installed", f"{id} is not installed with the locked digest", id)
            return
        for code, path in found.differences:
            yield Diagnostic.of(id, code, f"`{path}` {_DIFFERENCES[code]}", path)
        yield from mismatches(id, found.mismatches)
        if found.published is not None:
            self.recomputed.add(locked)
        if found.lacks_modules:
            yield Diagnostic.of(id, "packages-missing", "its Node packages are not installed")
        yield from _extra_files(id, found.extras)
        if not found.differences:
            self.working[id] = found.files

    def _package_problems(self, locked: LockedPlugin) -> Iterator[Diagnostic]:
        for installed in installed_packages(self._state.home, [locked]):
            id, package = locked.id, installed.locked
            if (found := installed.inspect()) is None:
                yield Diagnostic.of(id, "not-installed", f"its package {package} is not installed")
                continue
            if found.differences:
                installed.mark_as_suspect()
            for code, path in found.differences:
                detail = f"in its package {package}, `{path}` {_DIFFERENCES[code]}"
                yield Diagnostic.of(id, "package-damaged", detail)
            if found.extras:
                detail = (
                    f"in its package {package}, the lock does not hold {name_some(found.extras)}"
                )
                yield Diagnostic.of(id, "state", detail)

    def _set_problems(self, selection: Selection) -> Iterator[Diagnostic]:
        active = self._environment.active()
        ids = sorted(id for id in {*active, *selection} if active.get(id) != selection.get(id))
        if not active or not ids:
            catalog = self._environment.catalog_file
            yield Diagnostic("not-active", f"`{catalog}` does not list the locked set")
            return
        for id in ids:
            state = "differs from its lock entry" if id in selection else "is not wanted here"
            state = "still loads" if isinstance(selection.get(id), Withheld) else state
            message = f"{id} as installed {state}" if id in active else f"{id} is not active"
            yield Diagnostic("not-active", message, id)


def _extra_files(id: PluginId, extras: Tree) -> Iterator[Diagnostic]:
    state: dict[str, list[str]] = {}
    code, markers = [], []
    for path, file in extras.items():
        if file.kind != "link" and is_cached_code(path):
            code.append(path)
        elif file.kind == "file" and is_by_product(path):
            markers.append(path)
        else:
            # By top folder, so that a `node_modules` does not crowd out a database.
            state.setdefault(path.partition("/")[0] if "/" in path else "", []).append(path)
    for paths in state.values():
        yield Diagnostic.of(id, "state", f"the lock does not hold {name_some(paths)}", paths[0])
    if code:
        message = f"{name_some(code)} can run, and the lock has no hash for that"
        yield Diagnostic.of(id, "unhashed-code", message, code[0])
    if markers:
        message = f"use has left {count(len(markers), 'file')}, such as `{markers[0]}`"
        yield Diagnostic.of(id, "by-product", message, markers[0])


def mismatches(id: PluginId, keys: Iterable[str]) -> list[Diagnostic]:
    return [Diagnostic.of(id, "misstated", f"the lock misstates its `{key}`") for key in keys]
