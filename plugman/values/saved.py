"""Where plugins' options, secrets and data are saved, and the record of whose they are.

Claude Code files them by plugin id:

settings.json       pluginConfigs[id].options[key], or .mcpServers[server][key]
.credentials.json   pluginSecrets[id][key], or ["id/server"][key]
plugins/data/<id>/  whatever the plugin writes
plugins/store/      one file for each mod's `$.store`, which counts as one value

plugman uses three kinds of id, and Claude Code loads only the last:

NAME@plugman-shared-<publisher>   the values that every project gets: a `ValueGroup`
NAME@<environment>-<publisher>    the values that one project has for itself: a `Member`
NAME@<environment>                a copy of both, for whichever publisher has the name there now
"""

import json
import os
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

from plugman.model.digest import fingerprint
from plugman.model.folders import survey
from plugman.project.lock import PluginEntry
from plugman.steps import Action, Content, Key, Step
from plugman.store.claude_files import ClaudeFiles
from plugman.store.environment import GLOBAL_NAME, Environment, split_id
from plugman.store.home import Home, read_record
from plugman.store.project import Project
from plugman.system.documents import Json, as_object, canonical_json
from plugman.system.errors import Invalid
from plugman.system.files import publish, read_if_present, rename, staging, write_file
from plugman.system.json_edit import is_same, read_json
from plugman.system.snapshot import is_dir, watch, watch_tree

OPTIONS, SECRETS = "pluginConfigs", "pluginSecrets"
DATA, STORE = "data", canonical_json(["store", ""])
"""The keys that stand for a data folder and for a mod's store."""
HAS_KEYCHAIN = sys.platform == "darwin"
"""Whether Claude Code keeps secrets in the Keychain, where plugman cannot get at them."""
_SHARED = "plugman-shared-"
_FORMAT = 1


@dataclass(eq=False, repr=False)
class Member:
    """One environment's use of one publisher's plugin."""

    id: str
    """The id that Claude Code loads it under."""
    own_id: str
    keyring: str
    """The start of the keyring accounts that hold its own secrets."""
    state: Literal["installed", "removed", "parked"] = "parked"
    """`id` holds a whole copy of its values, at most a part, or another publisher's."""
    versions: list[str] = field(default_factory=list)
    """The last two that had the values, as `version_of` gives them. The latest comes last."""
    base: dict[str, str] = field(default_factory=dict)
    """The hash of each value under `id` at the last merge. `DATA` is here once that is shared."""
    own: list[str] = field(default_factory=list)
    """The values that are this project's alone, including any that only the keyring has."""
    keeps: list[str] = field(default_factory=list)
    """Values entered before projects shared any. Others may have them, but not replace them."""
    project: str | None = None
    """The `mark` of the project that set its own values, since another may take its path."""
    main: str | None = None
    """In a linked worktree, the main checkout's environment, whose own values it gets too."""
    managed_id: str | None = None
    """The id whose managed options it gets: empty if it may have none, None if there were none."""
    is_unchecked: bool = False
    """Whether its source is still to be asked about the latest version."""
    reads_keyring: bool = False
    """Whether it has been given the group's values, and so may read those in the keyring."""

    @property
    def latest(self) -> str:
        """The version that had the values last. Empty if none is on record."""
        return "".join(self.versions[-1:])

    def tie_to_project(self, home: Home) -> None:
        """Record which project its own values belong to, unless that is known or it has none."""
        if self.project or not {*self.own} - {DATA}:
            return
        environment = Environment(home, split_id(self.id).marketplace)
        if environment.name != GLOBAL_NAME and (root := environment.project) and root.exists():
            # A project that cannot be written to is known by its path alone.
            with suppress(OSError):
                self.project = Project(root).mark(create=True)


@dataclass(eq=False, repr=False)
class ValueGroup:
    """One publisher's plugin, with every environment that has or had it."""

    name: str
    publisher: str
    members: dict[str, Member] = field(default_factory=dict)
    base: dict[str, str] = field(default_factory=dict)
    """The hash of each shared value at the last merge."""
    verdicts: dict[str, bool] = field(default_factory=dict)
    """For each version that its source was asked about, whether it is the publisher's."""
    natives: dict[str, dict[str, str]] = field(default_factory=dict)
    """For each id that Claude Code's own installer gives it, the hashes at the last merge."""
    ejected_to: list[str] = field(default_factory=list)
    """Those of the `natives` that `eject` has given the values to."""
    has_hidden_secrets: bool = False
    """Whether the keyring or the Keychain, which cannot be listed, may hold a secret of it."""

    @property
    def id(self) -> str:
        return f"{self.name}@{_SHARED}{fingerprint(self.publisher, 32)}"

    def member(self, environment: str) -> Member:
        """Return an environment's member, adding one if it has none."""
        if environment not in self.members:
            id, publisher = f"{self.name}@{environment}", fingerprint(self.publisher, 32)
            self.members[environment] = Member(id, f"{id}-{publisher}", f"{id}/{publisher}")
        return self.members[environment]

    def has_only(self, version: str) -> bool:
        """Return whether this version had the values last in every environment."""
        return all(each.latest == version for each in self.members.values())

    def trusted(self) -> set[Member]:
        """Return the members whose files are confirmed, or are the same as everyone else's."""
        are_alike = len({each.latest for each in self.members.values()}) == 1
        return {each for each in self.members.values() if self.verdicts.get(each.latest, are_alike)}

    def loaded(self) -> list[Member]:
        """Return the members whose ids hold this publisher's values."""
        return [each for each in self.members.values() if each.state != "parked"]

    def owners(self, member: Member) -> list[Member]:
        """Return those whose own values a member gets: itself, then its main checkout's member."""
        return [each for each in (member, self.members.get(member.main or "")) if each]

    def owner_of(self, member: Member, key: str) -> Member | None:
        """Return the member, or else its main checkout's, if that has its own value for a key."""
        return next((each for each in self.owners(member) if key in each.own), None)

    def is_installed(self, besides: Member | None = None) -> bool:
        return any(each.state == "installed" for each in self.members.values() if each != besides)


class ValueRecord:
    """`PLUGMAN_HOME/values.json`: every group of this home. It holds hashes, and no value."""

    def __init__(self, home: Home) -> None:
        self.path = self.path_in(home)
        record = read_record(self.path, _FORMAT)
        self.mods: list[str] = record.get("mods", [])
        """The names of the plugins that may have a store."""
        self.by_name: dict[str, dict[str, ValueGroup]] = defaultdict(dict)
        for row in record.get("groups", []):
            members = {name: Member(**each) for name, each in row.pop("members").items()}
            self.by_name[row["name"]][row["publisher"]] = ValueGroup(**row, members=members)

    @staticmethod
    def path_in(home: Home) -> Path:
        return home.path / "values.json"

    def group(self, name: str, publisher: str) -> ValueGroup:
        """Return a publisher's group, adding one if there is none."""
        return self.by_name[name].setdefault(publisher, ValueGroup(name, publisher))

    def all_groups(self) -> list[ValueGroup]:
        return [group for table in self.by_name.values() for group in table.values()]

    def groups(self, environment: str, name: str | None = None) -> list[ValueGroup]:
        """Return the groups that an environment is a member of, or those with this name."""
        groups = self.all_groups() if name is None else self.by_name.get(name, {}).values()
        return [group for group in groups if environment in group.members]

    def current(self, environment: str, name: str) -> ValueGroup | None:
        """Return the group whose values are under the environment's id for this name."""
        groups = self.groups(environment, name)
        return next((g for g in groups if g.members[environment].state != "parked"), None)

    def of_version(self, environment: str, locked: PluginEntry) -> ValueGroup | None:
        """Return the group that was last chosen for these files in an environment."""
        version, groups = version_of(locked), self.groups(environment, locked.id.name)
        return next((g for g in groups if version in g.members[environment].versions), None)

    def dumps(self) -> bytes:
        groups = [group for group in self.all_groups() if group.members]
        record = {"format": _FORMAT, "mods": self.mods, "groups": groups}
        return json.dumps(record, default=vars, separators=(",", ":")).encode()


def version_of(locked: PluginEntry) -> str:
    """Return a name for a plugin's files, together with where its lock says that they are from."""
    resolved = locked.resolved
    return fingerprint(
        f"{locked.identity} {resolved.origin.place} {resolved.marketplace.place}", 32
    )


def may_have_store(locked: PluginEntry) -> bool:
    """Return whether a plugin may have a mod, and so a store."""
    return not locked.has_current_scanner or any(run.kind == "mod" for run in locked.runs)


def value_key(key: str, server: str | None, *, is_secret: bool) -> str:
    """Return the key of an option's value, whichever id it is filed under."""
    if is_secret:
        return canonical_json([SECRETS, f"/{server}" if server else "", key])
    return canonical_json([OPTIONS, "", *(["mcpServers", server] if server else ["options"]), key])


def is_secret(key: str) -> bool:
    return key.startswith(f'["{SECRETS}"')


def value_hash(value: Any) -> str | None:
    return None if value is None else fingerprint(canonical_json(value), 32)


def values_in(document: Json, table: str) -> dict[str, Json]:
    """Return the values in one table of a settings or credentials file, by id and key."""

    def leaves(path: list[str], value: Any) -> Iterator[tuple[str, Any]]:
        if isinstance(value, dict):
            for key, each in value.items():
                yield from leaves([*path, key], each)
        elif value is not None:
            yield canonical_json(path), value

    found: dict[str, Json] = defaultdict(dict)
    for owner, values in as_object(document.get(table)).items():
        id = owner.partition("/")[0]
        found[id].update(leaves([table, owner.removeprefix(id)], values))
    return found


class SavedValues:
    """The values of every id, as they will be once the changes made here have been taken.

    No method writes: `steps` returns the changes. A file that does not parse holds no values.
    """

    def __init__(self, files: ClaudeFiles, mods: Collection[str] = ()) -> None:
        self.files = files
        self.errors: dict[str, Invalid | OSError] = {}
        """Why each table that could not be read was not."""
        self.mods = set(mods)
        """The names of the plugins whose stores are read."""
        self.changed: set[str] = set()
        """The names of the plugins whose values have been changed."""
        self._paths = {OPTIONS: files.user_settings, SECRETS: files.credentials}
        self._values: dict[str, Json] = defaultdict(dict)
        self._seen: set[str] = set()
        self._changes: dict[tuple[str, str], Any] = {}
        self._folder_steps: list[Step] = []
        self._data: dict[str, str] = {}
        self._links: dict[str, str | None] = {}
        self._origins: dict[str, str] = {}
        """For each folder that a change makes, the id whose files it gets."""
        self.folder = cache(files.data_folder)
        for table, path in self._paths.items():
            try:
                for id, values in values_in(read_json(path), table).items():
                    self._values[id] |= values
            except (Invalid, OSError) as error:
                self.errors[table] = error

    def read(self, id: str) -> Json:
        """Return an id's options, secrets and store, by key. Do not change the result."""
        if id.partition("@")[0] in self.mods and id not in self._seen:
            self._seen.add(id)
            if store := read_if_present(self._store(id)):
                self._values[id][STORE] = store.decode("latin-1")  # Any bytes come back intact.
        return self._values[id]

    def ids(self) -> list[str]:
        """Return the ids that have an option or a secret."""
        return [id for id, values in self._values.items() if values]

    def can_read(self, key: str) -> bool:
        return not any(key.startswith(f'["{table}"') for table in self.errors)

    def require_readable(self) -> None:
        for error in self.errors.values():
            raise error

    def has_any(self, id: str) -> bool:
        """Return whether an id has a value or any data."""
        return bool(self.read(id)) or self.has_data(id)

    def write(self, id: str, key: str, value: Any) -> None:
        """Set a value. None deletes it."""
        if not is_same(self.read(id).get(key), value):
            self._changes[id, key] = value
            self.changed.add(id.partition("@")[0])
            values = self._values[id] | {key: value}
            self._values[id] = {k: each for k, each in values.items() if each is not None}

    def hashes(self, id: str) -> dict[str, str]:
        """Return the hash of each of an id's values, and as `DATA` that of its data."""
        found = {key: value_hash(value) for key, value in self.read(id).items()}
        return {key: each for key, each in (found | {DATA: self.data_hash(id)}).items() if each}

    def copy(self, source: str, target: str, key: str, *, aside: str | None = None) -> None:
        """Copy one value, or the data. What the target had goes to the id `aside`, if given."""
        if key == DATA:
            if aside:
                self._data[aside] = self.data_hash(target)
            self._data[target] = self.data_hash(source)
            self._origins[target] = self._origins.get(source, source)
            self._later(_copy, *filter(None, (source, target, aside)))
            return
        if aside:
            self.write(aside, key, self.read(target).get(key))
        self.write(target, key, self.read(source)[key])

    def move(self, source: str, target: str) -> None:
        """Move an id's values to another, and its data too unless the other has some."""
        for key, value in self.read(source).items():
            self.write(target, key, value)
            self.write(source, key, None)
        if not self.link_of(source) and self.has_data(source) and not self.has_data(target):
            self.move_data(source, target)

    def steps(self) -> list[Step]:
        """Return the changes made since the last call, at the cost of one write of each file."""
        steps, keys = self._folder_steps, []
        # Deletions come last, so that a value that moves is always somewhere.
        for (id, key), value in sorted(self._changes.items(), key=lambda row: row[1] is None):
            if key == STORE:
                data = value and value.encode("latin-1")
                steps.append(Content(self._store(id), data, private=True))
            else:
                table, server, *rest = json.loads(key)
                path = [table, id + server, *rest]
                keys.append(Key(self._paths[table], path, value, private=True))
        if any(is_secret(key) for _, key in self._changes) and self.files.credentials.exists():
            keep_private = partial(self.files.credentials.chmod, 0o600)
            steps.append(Action("keep the secrets private", keep_private))
        self._folder_steps, self._changes = [], {}
        return [*steps, *keys]

    def link_of(self, id: str) -> str | None:
        """Return the name of the shared folder that an id's data folder is a link to, if it is."""
        if id not in self._links:
            watch(folder := self.folder(id))
            name = folder.readlink().name if os.path.islink(folder) else ""
            self._links[id] = name if f"-{_SHARED}" in name else None
        return self._links[id]

    def has_folder(self, id: str) -> bool:
        return id in self._origins or is_dir(self.folder(id))

    def has_data(self, id: str) -> bool:
        if id in self._data:
            return bool(self._data[id])
        return self.has_folder(id) and bool(os.listdir(self.folder(id)))

    def data_hash(self, id: str) -> str:
        """Return a hash of the names, sizes and times of an id's files. Empty if it has none."""
        if id not in self._data:
            self._data[id] = _hash_of(self.folder(id))
        return self._data[id]

    def is_newer(self, id: str, other: str) -> bool:
        """Return whether one id's files were written later than another's."""
        # Not the folder's own time, which sharing it renews.
        return max(self._times(id)[1:], default=0) > max(self._times(other)[1:], default=0)

    def was_written_before(self, id: str, other: str) -> bool:
        """Return whether an id's data has not been written since another's folder was made."""
        return id not in self._origins and max(self._times(id)) < min(self._times(other))

    def _times(self, id: str) -> list[int]:
        """Return when an id's folder, and then each file in it, were last written."""
        folder = self.folder(self._origins.get(id, id)).resolve()
        found = [folder.stat(), *survey(folder).values()] if folder.exists() else []
        return [each.st_mtime_ns for each in found] or [0]

    def copied_hash(self, id: str) -> str | None:
        """Return the hash that an id's copy of the shared data had, on a disk with no links."""
        found = read_if_present(copy_marker(self.folder(id)))
        return None if found is None else found.decode()

    def move_data(self, source: str, target: str) -> None:
        """Put one id's data in the place of another's."""
        self._data[target], self._data[source] = self.data_hash(source), ""
        self._origins[target] = self._origins.get(source, source)
        self._later(_move, source, target)

    def delete_data(self, id: str) -> None:
        self._data[id] = ""
        self._later(_delete, id)

    def make_folder(self, id: str) -> None:
        self._origins[id] = id
        self._later(partial(Path.mkdir, parents=True, exist_ok=True), id)

    def link_data(self, id: str, shared: str, *, is_newer: bool, may_copy: bool) -> None:
        """Make an id's folder a link to the shared one, which gets its files if they are newer.

        On a disk with no links the folder stays, or with `may_copy` is replaced by a copy.
        """
        kept, replaced = (id, shared) if is_newer else (shared, id)
        hashes = self.data_hash(kept), self.data_hash(replaced)
        self._later(partial(_link, hashes, is_newer, may_copy), id, shared)
        self._links[id] = self.folder(shared).name
        self._data[id], self._data[shared] = "", hashes[0]
        self._origins[shared] = self._origins.get(kept, kept)

    def unlink_data(self, id: str) -> None:
        """Cut an id's folder off from the shared one."""
        if self.link_of(id):
            self._links[id], self._data[id] = None, ""
            self._later(_unlink, id)
        if self.copied_hash(id) is not None:
            self._folder_steps.append(Content(copy_marker(self.folder(id)), None))

    def _later(self, work: Callable[..., object], *ids: str) -> None:
        """Plan some work on these ids' data folders."""
        self.changed.add(ids[0].partition("@")[0])
        work = partial(work, *map(self.folder, ids))
        self._folder_steps.append(Action(f"update the data of `{ids[0]}`", work))

    def _store(self, id: str) -> Path:
        readable = re.sub(r"[^A-Za-z0-9_-]", "_", id)
        return self.files.plugins.joinpath("store", f"{readable}-{fingerprint(id, 12)}.json")


def copy_marker(folder: Path) -> Path:
    """Return the file that marks a data folder as a copy of the shared one, and has its hash."""
    return folder.with_name(f"{folder.name}.plugman-copy")


def _hash_of(folder: Path) -> str:
    if not is_dir(folder):
        return ""
    watch_tree(folder)
    files = survey(folder.resolve()).items()
    listing = sorted((path, each.st_size, each.st_mtime_ns) for path, each in files)
    return value_hash(listing or None) or ""


def _link(
    hashes: tuple[str, str], is_newer: bool, may_copy: bool, folder: Path, shared: Path
) -> None:
    """Take the step that `link_data` plans, given the hashes of the kept and the replaced data."""
    shared.mkdir(parents=True, exist_ok=True)
    with suppress(OSError):  # Mostly nothing is in the link's place.
        return folder.symlink_to(shared.name, target_is_directory=True)
    if _hash_of(shared if is_newer else folder) != hashes[1]:
        return None  # A running plugin has written there since, which the next plan will see.
    with staging(folder.parent) as staged:
        try:
            (staged / DATA).symlink_to(shared.name, target_is_directory=True)
            _move(folder, shared) if is_newer else _delete(folder)
        except OSError:  # Some disks have no links, and Windows renames no folder that is in use.
            if is_newer:
                _copy(folder, shared)
            elif hashes[0] != hashes[1] and may_copy:
                _copy(shared, folder)
            elif hashes[0] != hashes[1]:
                return None
            return write_file(copy_marker(folder), hashes[0].encode())
        rename(staged / DATA, folder)
    return write_file(copy_marker(folder), None)


def _unlink(folder: Path) -> None:
    if folder.is_symlink():
        folder.unlink()


def _move(source: Path, target: Path) -> None:
    _delete(target)
    rename(source, target)
    os.utime(target)


def _copy(source: Path, target: Path, aside: Path | None = None) -> None:
    import shutil

    def pipes(folder: str, names: list[str]) -> list[str]:
        """Return the sockets and pipes that a server has left, which cannot be copied."""
        paths = (Path(folder, name) for name in names)
        return [p.name for p in paths if not (p.is_symlink() or p.is_file() or p.is_dir())]

    with staging(target.parent) as staged:
        shutil.copytree(source, staged, symlinks=True, dirs_exist_ok=True, ignore=pipes)
        if aside:
            rename(target, aside)
        publish(staged, target)


def _delete(folder: Path) -> None:
    """Delete a folder in one step, so that a kill leaves no half to be taken for the whole."""
    with suppress(OSError):
        folder.rmdir()
    if os.path.lexists(folder):
        with staging(folder.parent) as staged:
            rename(folder, staged / DATA)


class Verdict(NamedTuple):
    """Whose values a plugin gets, and where it finds any that it starts with."""

    publisher: str
    chosen: str
    """The publisher, or a claimant."""
    answers: Mapping[str, bool | None]
    """What `is_authentic` said of each version that was asked about."""
    is_unchecked: bool
    is_unrecorded: bool
    """Whether its id has values from before plugman's home was deleted."""
    donors: list[tuple[str, str]]
    """The environments and publishers under which this project had its values before."""
    natives: list[str]
    """The ids under which Claude Code's own installer has values of the same publisher."""
    managed_id: str | None
    uses_keychain: bool
