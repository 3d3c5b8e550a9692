"""Codex CLI, which copies each plugin for itself and keeps one list for the whole machine.

It therefore loads the plugins of the project that synced last, together with the user's own.
"""

import json
import os
from collections.abc import Container, Iterator, Mapping
from functools import partial
from pathlib import Path

from plugman.context import ProjectState
from plugman.hosts.base import Caveat, Host
from plugman.hosts.switches import HostState
from plugman.model.digest import plugin_digest, records_of
from plugman.model.folders import changed_at, read_tree, survey
from plugman.plugin.plugin import MANIFEST_PATH, Plugin
from plugman.project.lock import EditablePlugin, LockedPlugin, PluginEntry
from plugman.project.selection import Selection
from plugman.project.shims import expanded
from plugman.steps import Action, Step
from plugman.store.environment import GLOBAL_NAME, Environment, is_project_id, set_aside, split_id
from plugman.store.working_copy import is_by_product
from plugman.system.documents import Json, as_object, decode, parse_toml, pretty_json
from plugman.system.errors import PlugmanError
from plugman.system.files import read_if_present, remove, write_file
from plugman.system.programs import find_program, run_captured, safe_environment
from plugman.system.snapshot import (
    component_files,
    forget,
    once,
    watch_below,
    watch_program,
    watch_tree,
)

_CATALOG = ".agents/plugins/marketplace.json"
_TIMEOUT_SECONDS = 120


class Codex(Host):
    program = "codex"
    can_mask = False

    def __init__(self, state: ProjectState) -> None:
        super().__init__(state)
        self._config = Path(os.environ.get("CODEX_HOME") or Path.home() / ".codex") / "config.toml"
        self._program = find_program("codex")
        watch_program("codex")

    def needs(self, selection: Selection) -> Iterator[Step]:
        """Describe the runs of `codex plugin` that give it these plugins. It reads no catalog."""
        marketplaces = as_object(self._read_config().get("marketplaces"))
        registered = as_object(marketplaces.get(self._environment.name)).get("source")
        wanted = {id.name: each.locked for id, each in selection.items() if each.enabled}
        if self._program is None:
            return
        environment, copies = self._environment, HostState.load(self._environment, "codex").copies
        stale = {name: e for name, e in wanted.items() if not self._is_copied(e, copies.get(name))}
        for name, copy in copies.items():
            if name not in wanted or name in stale:
                rescue = partial(self._rescue, name, copy)
                yield Action(f"set aside edits in `{copy['at']}`", rescue)
        for id in self._strays(wanted):
            yield self._running("remove", id, problem=self._wrong_way(id))
        if stale:
            write = partial(self._write_catalog, wanted, stale)
            yield Action(f"write `{environment.folder / _CATALOG}`", write)
        if registered != (source := str(environment.folder) if wanted else None):
            problem = f"`{self._config}` is wrong about the environment's marketplace"
            if registered:
                yield self._running("marketplace", "remove", environment.name, problem=problem)
            if source:
                yield self._running("marketplace", "add", source, problem=problem)
        for each in stale.values():
            problem = f"Codex does not have the locked copy of {each.id}"
            add = partial(self._add, each)
            yield Action(f"have Codex copy {each.id}", add, problem=problem, plugin=each.id)
        # Adding or removing a plugin changes which of the global set's must be on.
        if (ids := self._misswitched(wanted)) or stale or self._strays(wanted):
            wrong = self._wrong_way(min(ids)) if ids else None
            switch = partial(self._switch, wanted)
            yield Action(f"switch plugins in `{self._config}`", switch, problem=wrong)

    def needs_to_forget(self) -> Iterator[Step]:
        return self.needs({})

    def warnings(self, selection: Selection) -> Iterator[Caveat]:
        yield from super().warnings(selection)
        if self._program is None and selection:
            message = "`codex` is one of the hosts, but is not installed"
            yield Caveat(message, "after installing it, run `plugman sync`")

    def _running(self, *arguments: str, problem: str) -> Action:
        description = f"run `codex plugin {' '.join(arguments)}`"
        return Action(description, partial(self._run, *arguments), problem=problem)

    def _wrong_way(self, id: str) -> str:
        return f"`{id}` is switched the wrong way in `{self._config}`"

    def _add(self, entry: PluginEntry) -> None:
        """Have Codex copy a plugin, and record the copy as it is now."""
        environment, name = self._environment, entry.id.name
        folder = json.loads(self._run("add", environment.host_id(name), "--json"))["installedPath"]
        remove(environment.folder / "codex" / name)
        made = max(map(changed_at, survey(Path(folder)).values()), default=0)
        facts = _content(environment, entry), folder, _hash(environment, entry, folder), str(made)
        self._record(name, dict(zip(("of", "at", "is", "made"), facts, strict=True)))

    def _rescue(self, name: str, copy: Mapping[str, str]) -> None:
        """Set aside what was written in a copy since it was made; all of it, if that is unknown."""
        folder, made = Path(copy["at"]), int(copy.get("made", 0))
        newer = (path for path, each in survey(folder).items() if changed_at(each) > made)
        paths = sorted(path for path in newer if not is_by_product(path))
        set_aside(self._environment, name, folder, paths, self._state.reporter)
        self._record(name, None)

    def _record(self, name: str, copy: dict[str, str] | None) -> None:
        forget()
        record = HostState.load(self._environment, "codex")
        copies = {key: each for key, each in {**record.copies, name: copy}.items() if each}
        record._replace(copies=copies).saved().take()

    def _write_catalog(self, wanted: Mapping[str, PluginEntry], stale: Container[str]) -> None:
        """Write a catalog for Codex alone, because it refuses a plugin with no plugin.json."""
        entries, root = [], self._environment.folder
        remove(root / "codex")
        for name, each in wanted.items():
            folder = self._environment.place_of(each)
            has_shims = isinstance(each, LockedPlugin) and each.shims
            if name in stale and (has_shims or not (folder / MANIFEST_PATH).exists()):
                folder = self._adapted(each, root / "codex" / name)
            source = {"source": "local", "path": f"./{folder.relative_to(root).as_posix()}"}
            entries.append({"name": name, "source": source})
        write_file(root / _CATALOG, pretty_json({"name": root.name, "plugins": entries}))

    def _adapted(self, entry: PluginEntry, folder: Path) -> Path:
        """Make a copy with a plugin.json, whose servers find their shims in the working copy."""
        place = self._environment.place_of(entry)
        self._environment.copy_with_manifest(entry, folder)
        copy = Plugin(entry.id, read_tree(folder), "{}")
        for path, file in expanded(copy, str(place), safe_environment()["PATH"]).items():
            write_file(folder / path, file.read())
        return folder

    def _is_copied(self, entry: PluginEntry, copy: Mapping[str, str] | None) -> bool:
        """Return whether Codex lists the plugin, and its copy is of these files and unchanged."""
        environment = self._environment
        return (
            copy is not None
            and environment.host_id(entry.id.name) in self._plugins()
            and copy["of"] == _content(environment, entry)
            and copy["is"] == _hash(environment, entry, copy["at"])
        )

    def _strays(self, wanted: Mapping[str, PluginEntry]) -> list[str]:
        ids, own = map(split_id, self._plugins()), self._environment.name
        return [str(id) for id in ids if id.marketplace == own and id.name not in wanted]

    def _misswitched(self, wanted: Mapping[str, PluginEntry]) -> dict[str, bool]:
        """Return the switches that must change for one project to be on, and no name twice."""
        now, own = self._plugins(), self._environment.name
        takes_over = own != GLOBAL_NAME and bool(wanted)
        right = {
            id: split_id(id).marketplace == own if takes_over else on
            for id, on in now.items()
            if is_project_id(id)
        }
        taken = {split_id(id).name for id, on in right.items() if on}
        for id in map(split_id, now):
            if id.marketplace == GLOBAL_NAME:
                right[str(id)] = id.name not in taken
        return {id: on for id, on in right.items() if on != now[id]}

    def _switch(self, wanted: Mapping[str, PluginEntry]) -> None:
        forget()
        if switches := self._misswitched(wanted):
            import tomlkit

            document: Json = tomlkit.parse(decode(self._config.read_bytes(), str(self._config)))
            for id, on in switches.items():
                document["plugins"][id]["enabled"] = on
            write_file(self._config.resolve(), tomlkit.dumps(document).encode())

    def _plugins(self) -> dict[str, bool]:
        plugins = as_object(self._read_config().get("plugins"))
        return {id: as_object(each).get("enabled") is not False for id, each in plugins.items()}

    def _read_config(self) -> Json:
        return once(_read_toml, self._config)

    def _run(self, *arguments: str) -> str:
        assert self._program
        line = [self._program, "plugin", *arguments]
        done = run_captured(line, self._environment.folder, _TIMEOUT_SECONDS)
        if done.returncode:
            raise PlugmanError(
                f"`codex plugin {' '.join(arguments[:2])}` failed",
                "fix that, or take `codex` out of `hosts` in `plugman.toml`",
                details=done.stderr.strip().splitlines()[-5:],
            )
        return done.stdout


def _read_toml(path: Path) -> Json:
    return parse_toml(read_if_present(path) or b"", str(path))


def _content(environment: Environment, entry: PluginEntry) -> str:
    if isinstance(entry, EditablePlugin):
        return _hash(environment, entry, str(entry.folder))
    if not isinstance(entry, LockedPlugin):
        return entry.identity
    # The same digest has other files under another transform, and shims name the working copy.
    return entry.identity + entry.derivation + (str(environment.folder) if entry.shims else "")


def _hash(environment: Environment, entry: PluginEntry, folder: str) -> str:
    """Hash a copy, leaving out the plugin's state if its working copy can tell what that is."""
    tree = {path: file for path, file in read_tree(Path(folder)).items() if not is_by_product(path)}
    if isinstance(entry, LockedPlugin) and (stamp := environment.working_copy(entry).stamp()):
        counted = {*stamp.paths, *component_files(folder, stamp.patterns)}
        tree = {path: file for path, file in tree.items() if path in counted}
        watch_below(folder, stamp.paths)
    else:
        watch_tree(folder)
    return plugin_digest(records_of(tree), "")
