"""One project's installed plugins, laid out as a `directory` marketplace.

.claude-plugin/marketplace.json     lists the enabled plugins; renaming it is the atomic swap
plugins/<name>/<copy name>/         working copies, old ones too, which an agent may still use
plugins/<name>/editable-<hash>      a link to the folder of a plugin under development
sets/<id>.json                      each set, dated when last active; the catalog names the current
aside/<name>/<date>-<random>/       files taken out of a plugin's folder, until `cache prune`
history/, pending.json              the rollback points, and the change that is under way
edit/                               the folders that `patch` offers
hosts/<host>, <host>.json           that a host is served, and plugman's edits to its files
launch/<hash>.json                  a `--settings` file of the user's, merged with plugman's keys
project.json                        whose environment this is
"""

import json
import os
import re
import stat
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from fnmatch import fnmatch
from functools import lru_cache
from pathlib import Path, PurePosixPath

from plugman.model.catalog import CATALOG_PATH
from plugman.model.digest import fingerprint, records_of
from plugman.model.folders import joined, read_tree, write_installed
from plugman.model.ids import PluginId
from plugman.model.trees import Tree, name_some
from plugman.plugin.plugin import MANIFEST_PATH, Plugin
from plugman.plugin.transform import host_entry
from plugman.project.lock import (
    BuiltinPlugin,
    EditablePlugin,
    LockedPlugin,
    PluginEntry,
    locked_from_json,
    locked_to_json,
)
from plugman.project.manifest import BUILTIN
from plugman.project.selection import Selected, Selection, editables_in
from plugman.store.home import Home
from plugman.store.working_copy import WorkingCopy
from plugman.system.checkout import Checkout
from plugman.system.documents import canonical_json, pretty_json
from plugman.system.errors import Invalid, Reporter
from plugman.system.files import (
    STAGED_FILES,
    STAGING,
    is_link,
    link_folder,
    overlay,
    read_if_present,
    remove,
    staging,
    write_file,
)
from plugman.system.json_edit import read_json
from plugman.system.snapshot import children, exists

GLOBAL_NAME = "plugman-user"
SEED_ALIAS = "@plugman-seed-"
_NAME = re.compile(r"plugman-(user|[0-9a-f]{12})")
_AREA = "aside"
_LISTING = ".plugman-copy"


def _is_linked(place: Path, folder: Path) -> bool:
    """Return whether an editable plugin's place is a link to its folder, or a current copy."""
    if is_link(place):
        return place.resolve() == folder
    listed = read_if_present(place / _LISTING)
    return listed is not None and listed == _listing(_files(folder))


def link_or_copy(place: Path, folder: Path, staging_area: Path) -> None:
    """Link to an editable plugin's folder, or refresh a copy, keeping what the plugin wrote."""
    listed = None if is_link(place) else read_if_present(place / _LISTING)
    if listed is None:
        place.parent.mkdir(parents=True, exist_ok=True)
        remove(place)
        if link_folder(place, folder):
            return
    tree = _files(folder)
    with staging(staging_area) as staged:
        listing = _listing(tree)
        write_installed(tree, staged)
        for path in json.loads(listed or b"{}").keys() - tree.keys():
            remove(place / path)
        overlay(staged, place, keep_extras=True)
    write_file(place / _LISTING, listing)


def _files(folder: Path) -> Tree:
    return {path: file for path, file in read_tree(folder).items() if ".git" not in path.split("/")}


def _listing(tree: Tree) -> bytes:
    return json.dumps(records_of(tree), sort_keys=True).encode()


def is_environment_name(name: str) -> bool:
    return _NAME.fullmatch(name) is not None


class Environment:
    def __init__(self, home: Home, name: str) -> None:
        self.home = home
        self.name = name
        self.folder = home.environments / name
        self.catalog_file = self.folder / CATALOG_PATH
        self.staging_area = self.folder / STAGING
        self.drafts = self.folder / "edit"
        """The folder in which `plugman patch` has the user edit plugins."""
        self.launch_settings = self.folder / "launch"
        self.ejected_file = self.folder / "ejected"
        """While it exists, no hook syncs the project, not even one that the team has committed."""

    @classmethod
    def of(cls, home: Home, project: Path) -> "Environment":
        if project == home.global_project:
            return cls(home, GLOBAL_NAME)
        return cls(home, f"plugman-{fingerprint(str(project), 12)}")

    def host_id(self, name: str) -> str:
        """The id under which a host knows a plugin of this environment."""
        return f"{name}@{self.name}"

    @property
    def project(self) -> Path | None:
        try:
            return Path(json.loads(read_if_present(self.folder / "project.json") or b"")["path"])
        except (OSError, ValueError, LookupError, TypeError):
            return None

    @property
    def is_abandoned(self) -> bool:
        """Whether its project's folder has been moved or deleted."""
        return (root := self.project) is not None and not exists(root)

    def create(self, project: Path) -> None:
        """Make it an empty marketplace, unless it is one already."""
        write_file(self.folder / "project.json", pretty_json({"path": str(project)}))
        if not self.catalog_file.exists():
            self.swap({})

    def working_copy(self, locked: LockedPlugin) -> WorkingCopy:
        return WorkingCopy(locked, self.place_of(locked))

    def folder_of(self, entry: PluginEntry) -> Path:
        """Where the plugin's files really are."""
        return entry.folder if isinstance(entry, EditablePlugin) else self.place_of(entry)

    def read(self, entry: PluginEntry) -> Plugin:
        """The plugin as the host finds it, unchecked."""
        return Plugin(entry.id, read_tree(self.folder_of(entry)), entry.declarations)

    def place_of(self, entry: PluginEntry) -> Path:
        """Where the catalog says that the plugin is."""
        return joined(self.folder, _inner_folder(entry))

    def copy_with_manifest(self, entry: PluginEntry, folder: Path) -> Path:
        """Copy a plugin, with its catalog entry in plugin.json, for a host that has no catalog."""
        import shutil

        remove(folder)
        shutil.copytree(self.place_of(entry), folder, symlinks=True)
        declared = host_entry(json.loads(entry.declarations))
        declared.pop("strict", None)
        own = read_json(folder / MANIFEST_PATH)
        if own.keys() < {"name", *own, *declared}:
            write_file(
                folder / MANIFEST_PATH, pretty_json({"name": entry.id.name, **declared, **own})
            )
        return folder

    def for_one_session(self, entry: PluginEntry) -> Path:
        """Return a folder from which a host can load a plugin by path alone."""
        place = self.place_of(entry)
        if (place / MANIFEST_PATH).exists() and not host_entry(json.loads(entry.declarations)):
            return place
        # Beside the working copy, since a shim finds its packages by a relative path.
        return self.copy_with_manifest(entry, place.with_name(f"{place.name}-alone"))

    def editables(self) -> list[EditablePlugin]:
        if b'@editable"' not in (read_if_present(self._record_file(self.active_id())) or b""):
            return []
        return editables_in(self.active())

    def active_id(self) -> str | None:
        try:
            return str(json.loads(read_if_present(self.catalog_file) or b"")["metadata"]["version"])
        except (OSError, ValueError, LookupError, TypeError):
            return None

    def active(self) -> Selection:
        return self.recorded(self.active_id()) or {}

    def recorded(self, id: str | None) -> Selection | None:
        """A set that was once active. None if its record is lost."""
        try:
            text = (read_if_present(self._record_file(id)) or b"").decode()
            return _from_text(text) if fingerprint(text) == id else None
        except (OSError, ValueError, Invalid):
            return None

    def active_since(self, moment: float) -> list[str]:
        return [p.stem for p in self.folder.glob("sets/*.json") if p.stat().st_mtime >= moment]

    def records_other_than(self, ids: Iterable[str | None]) -> list[Path]:
        return sorted(set(self.folder.glob("sets/*")) - set(map(self._record_file, ids)))

    def leftovers(self) -> list[Path]:
        """Return what killed processes left, provided that the caller holds the project's lock."""
        top = children(self.folder)
        found = [*top, *(path for each in top for path in children(each))]
        return [p for p in found if p.parent.name == STAGING or fnmatch(p.name, STAGED_FILES)]

    def disposable(self) -> list[Path]:
        """Return its folders, but for the user's edits and the records of what was masked."""
        kept = self.drafts, self.folder / "hosts"
        return sorted(p for p in self.folder.glob("*") if p.is_dir() and p not in kept)

    def is_active(self, selection: Selection) -> bool:
        if not exists(self.catalog_file) or self._unlinked(selection):
            return False
        # The same set has another record if another scanner listed what its plugins run.
        return self._is_written(selection) or (
            (active := self.active()) == selection and self._is_written(active)
        )

    def swap(self, selection: Selection) -> None:
        for link, folder in self._unlinked(selection).items():
            link_or_copy(link, folder, self.staging_area)
        with suppress(FileNotFoundError):
            os.utime(self._record_file(self.active_id()))
        for path, data in self._files(selection).items():
            write_file(path, data)

    def _is_written(self, selection: Selection) -> bool:
        return all(read_if_present(path) == data for path, data in self._files(selection).items())

    def _record_file(self, id: str | None) -> Path:
        return self.folder / "sets" / f"{id}.json"

    def _unlinked(self, selection: Selection) -> dict[Path, Path]:
        links = {self.place_of(each): each.folder for each in editables_in(selection)}
        return {at: to for at, to in links.items() if not _is_linked(at, to)}

    def _files(self, selection: Selection) -> dict[Path, bytes]:
        """What makes a set the active one, in the order to write it."""
        record = _record(selection)
        id = fingerprint(record)
        entries = [
            {
                "name": locked.id.name,
                "source": f"./{_inner_folder(locked)}",
                **({"version": locked.version} if locked.version else {}),
                **host_entry(json.loads(locked.declarations)),
            }
            for locked in (each.locked for each in selection.values() if each.is_offered)
        ]
        catalog = {
            "name": self.name,
            "owner": {"name": "plugman"},
            "metadata": {"description": "Generated by plugman from a lock", "version": id},
            "plugins": entries,
        }
        return {self._record_file(id): record.encode(), self.catalog_file: pretty_json(catalog)}


def projects_in(home: Home, checkout: Checkout) -> list[Path]:
    """Return the projects in a checkout that have an environment."""
    roots = (Environment(home, each.name).project for each in home.environments.glob("*"))
    return [root for root in roots if root and Checkout.around(root) == checkout]


def set_id(selection: Selection) -> str:
    return fingerprint(_record(selection))


def _record(selection: Selection) -> str:
    rows = []
    for id, (entry, enabled, direct, groups) in selection.items():
        folder = str(entry.folder) if isinstance(entry, EditablePlugin) else None
        # A record writes every kind of plugin as a lock entry.
        if not isinstance(entry, LockedPlugin):
            entry = LockedPlugin.of(entry, digest=entry.identity)
        rows.append((str(id), locked_to_json(entry), enabled, direct, folder, *groups))
    return canonical_json(rows)


@lru_cache(maxsize=8)
def _from_text(record: str) -> Selection:
    selection = {}
    for name, fields, enabled, direct, folder, *groups in json.loads(record):
        entry: PluginEntry = locked_from_json(name, fields)
        if folder:
            entry = EditablePlugin.of(entry, folder=Path(folder))
        elif entry.id.marketplace == BUILTIN:
            entry = BuiltinPlugin.of(entry, digest=entry.identity)
        selection[entry.id] = Selected(entry, enabled, direct, tuple(groups))
    return selection


def _inner_folder(entry: PluginEntry) -> str:
    return f"plugins/{entry.id.name}/{entry.copy_name}"


def aside_folders(environment: Environment) -> list[Path]:
    return sorted(environment.folder.glob(f"{_AREA}/*/*"))


def set_aside(
    environment: Environment,
    plugin: str,
    folder: Path,
    paths: Sequence[str],
    reporter: Reporter,
    *,
    hints: Sequence[str] = (),
) -> None:
    """Move files out of a plugin's folder, and say where. A kill leaves each whole."""
    if not paths:
        return
    import shutil

    name = f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"
    destination = environment.folder / _AREA / plugin / name
    # Said first, so that not even a kill moves a file in silence.
    reporter.warn(
        f"{plugin}: moving {name_some(paths)}, which the lock does not hold, to `{destination}`",
        *hints,
    )
    for path in paths:
        (destination / path).parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileNotFoundError):
            # Go leaves read-only folders, which can be neither moved nor moved out of.
            for each in ((folder / path).parent, folder / path):
                mode = each.lstat().st_mode
                if stat.S_ISDIR(mode) and not mode & stat.S_IWUSR:
                    each.chmod(mode | stat.S_IWUSR)
            shutil.move(folder / path, destination / path)
        with suppress(OSError):
            for emptied in PurePosixPath(path).parents[:-1]:
                (folder / emptied).rmdir()


def split_id(id: str) -> PluginId:
    name, _, marketplace = id.rpartition("@")
    return PluginId(name, marketplace)


def is_project_id(id: str) -> bool:
    marketplace = split_id(id).marketplace
    return is_environment_name(marketplace) and marketplace != GLOBAL_NAME
