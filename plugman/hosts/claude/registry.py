"""Claude Code's machine-wide lists: its marketplaces, its install records and its cache."""

import codecs
import json
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from plugman.context import ProjectState
from plugman.hosts.switches import declaration
from plugman.model.ids import folder_name
from plugman.project.lock import PluginEntry
from plugman.project.selection import Selection, editables_in, locked_in
from plugman.steps import Action, Content, Key, Link, Step
from plugman.store.claude_files import ClaudeFiles, read_settings
from plugman.store.environment import Environment, is_environment_name, split_id
from plugman.store.home import Home
from plugman.store.project import Project
from plugman.system.documents import Json, as_list, as_object, pretty_json
from plugman.system.errors import Invalid
from plugman.system.files import remove, write_file
from plugman.system.json_edit import edit_json, has_bom, read_json
from plugman.system.snapshot import children, exists, once


def version_folder(entry: PluginEntry) -> str:
    """Return the name that Claude Code gives a plugin's folder in its cache."""
    return re.sub(r"^\.|[^\w.-]", "-", entry.version or "unknown", flags=re.ASCII)[:128]


def registration(state: ProjectState, selection: Selection) -> Iterator[Step]:
    """Describe the environment's entries in those lists. An empty set has none."""
    files, environment = ClaudeFiles.locate(), state.environment
    yield from _marketplace(files.known_marketplaces, environment, is_wanted=bool(selection))
    yield from _install_records(files.install_records, state, selection)
    # The host follows an editable plugin's link only if the user's settings declare this.
    if (is_wanted := bool(editables_in(selection))) or read_settings(files.user_settings):
        yield declaration(files.user_settings, environment, is_wanted=is_wanted)
    yield from _cache_links(files.cache / environment.name, environment, selection)


def _marketplace(path: Path, environment: Environment, *, is_wanted: bool) -> Iterator[Step]:
    name, folder = environment.name, str(environment.folder)
    old = as_object(read_list(path).get(name))
    if not is_wanted:
        yield Key(path, [name], None)
        return
    problem = f"`{path}` does not list the environment"
    # With a byte order mark here, Claude Code loads no plugin at all.
    if has_bom(path):
        plain = path.read_bytes().removeprefix(codecs.BOM_UTF8)
        yield Content(path.resolve(), plain, before_swap=True, problem=problem)
    record = old | {
        "source": {"source": "directory", "path": folder},
        "installLocation": folder,
        "lastUpdated": old.get("lastUpdated") or _now(),
        "autoUpdate": False,
    }
    yield Key(path, [name], record, before_swap=True, problem=problem)


def _install_records(path: Path, state: ProjectState, selection: Selection) -> Iterator[Step]:
    """Describe the install records, which `claude plugin list` needs and loading does not."""
    environment = state.environment
    if read_list(path).get("version", 2) != 2:
        return
    old, now = dict(once(_records_by_marketplace, path).get(environment.name, {})), _now()
    scope = {"scope": "local", "projectPath": str(state.project.root)}
    for locked in (each.locked for each in selection.values() if each.is_offered):
        id = environment.host_id(locked.id.name)
        facts = {
            **({"scope": "user"} if state.project.is_global else scope),
            "installPath": str(environment.place_of(locked)),
            "version": locked.version or "unknown",
        }
        # The host adds records of its own for subfolders and worktrees.
        if not any(facts.items() <= as_object(each).items() for each in as_list(old.pop(id, []))):
            yield Key(path, ["plugins", id], [facts | {"installedAt": now, "lastUpdated": now}])
    yield from (Key(path, ["plugins", id], None, keeps_table=True) for id in old)
    if any(each.is_offered for each in selection.values()):
        yield Key(path, ["version"], 2)


def _records_by_marketplace(path: Path) -> dict[str, Json]:
    found: dict[str, Json] = {}
    for id, records in as_object(read_json(path).get("plugins")).items():
        found.setdefault(split_id(id).marketplace, {})[id] = records
    return found


def _cache_links(folder: Path, environment: Environment, selection: Selection) -> Iterator[Step]:
    """Describe links to the working copies, for plugins that look for themselves in the cache.

    The host itself loads nothing through them.
    """
    wanted = {
        folder / folder_name(id.name) / version_folder(entry): environment.place_of(entry)
        for id, entry in locked_in(selection).items()
        if selection[id].is_offered
    }
    if not wanted:
        if exists(folder):
            yield Action(f"remove `{folder}`", partial(remove, folder))
    elif not exists(no_links := folder / ".no-links"):
        yield from (Link(link, target, no_links.touch) for link, target in wanted.items())
        found = (link for plugin in children(folder) for link in children(plugin))
        yield from (Link(link, None) for link in found if link not in wanted)


def registered_home(folder: Path) -> Home | None:
    """Return the home from which the host loads the project around a folder, or else any."""
    known = read_settings(ClaudeFiles.locate().known_marketplaces)
    places = {
        name: Path(str(as_object(record).get("installLocation")))
        for name, record in known.items()
        if is_environment_name(name)
    }
    homes = {name: Home(place.parent.parent) for name, place in places.items() if place.is_dir()}
    default = Home.locate()
    own = Environment.of(default, Project.around(folder, default).root).name
    first = min(homes.values(), key=lambda home: home.path, default=None)
    return homes.get(own, default if default in homes.values() else first)


def repoint(files: ClaudeFiles, old: Path, new: Path) -> None:
    """Tell Claude Code that the environments in the folder `old` are now in `new`."""

    def change(value: object) -> None:
        for each in value if isinstance(value, list) else as_object(value).values():
            change(each)
        record = as_object(value)
        for key in ("path", "installLocation", "installPath"):
            if isinstance(path := record.get(key), str) and Path(path).is_relative_to(old):
                record[key] = str(new / Path(path).relative_to(old))

    # A declaration in the settings would be copied back into the list.
    for path in (files.user_settings, files.install_records, files.known_marketplaces):
        # The next `sync` names a file that does not parse.
        with suppress(Invalid):
            edit_json(path, change)


def _now() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime())


def read_list(path: Path) -> Json:
    try:
        return read_json(path)
    except Invalid as error:
        hint = "run `plugman doctor --repair` to back it up and keep the records that are whole"
        raise Invalid(error.message, hint) from None


def repair_lists(files: ClaudeFiles) -> list[Path]:
    """Cut each damaged list back to its whole records, and return the backups."""
    backups = []
    for path, depth in ((files.known_marketplaces, 1), (files.install_records, 2)):
        try:
            read_json(path)
        except Invalid:
            data = path.read_bytes()
            backups.append(path.with_name(f"{path.name}.damaged-{time.time_ns()}"))
            write_file(backups[-1], data, private=True)
            write_file(path.resolve(), pretty_json(_whole_records(data, depth)))
    return backups


def _whole_records(data: bytes, depth: int) -> Json:
    """Parse the longest beginning that ends with a record, which lies `depth` objects deep."""
    text = data.decode("utf-8-sig", errors="replace")
    end = len(text)
    while (end := text.rfind("}" if depth == 1 else "]", 0, end)) >= 0:
        with suppress(ValueError, RecursionError):
            return dict(json.loads(text[: end + 1] + "}" * depth))
    return {}
