"""A project's own files (manifests, locks and patches), and the journal of changes to them."""

import json
import os
from collections.abc import Iterable, Mapping
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from plugman.model.digest import fingerprint
from plugman.plugin.transform import Patch
from plugman.project.lock import LOCK_NAME
from plugman.project.manifest import MANIFEST_NAME, PERSONAL_LOCK_NAME, PERSONAL_MANIFEST_NAME
from plugman.store.claude_files import LOCAL_SETTINGS, SHARED_SETTINGS, ClaudeFiles
from plugman.store.environment import Environment
from plugman.store.home import Home
from plugman.system import limits
from plugman.system.checkout import Checkout
from plugman.system.errors import Invalid, PlugmanError
from plugman.system.files import clear_leftovers, read_if_present, write_file
from plugman.system.snapshot import exists, real_path, watch, watch_below

_TEAM_NAMES = MANIFEST_NAME, LOCK_NAME
PERSONAL_NAMES = PERSONAL_MANIFEST_NAME, PERSONAL_LOCK_NAME
_ID_FILE = "plugman-id"
PATCHES = "plugman-patches"
PERSONAL_PATCHES = "plugman.local.patches"


class ProjectFiles(NamedTuple):
    """The bytes of a manifest and its lock. None where one does not exist."""

    manifest: bytes | None
    lock: bytes | None


NO_FILES = ProjectFiles(None, None)


class Project(NamedTuple):
    """A folder that has, or may get, a manifest: a repository's, or the user's global set."""

    root: Path
    is_global: bool = False

    @classmethod
    def of_user(cls, home: Home) -> "Project":
        """Return the global set."""
        return cls(home.global_project, is_global=True)

    @classmethod
    def at(cls, folder: Path, home: Home) -> "Project":
        """Return the project in a folder. One that holds the global manifest is the global set."""
        root, user = folder.resolve(), home.global_project
        is_global = root in (real_path(user), real_path(user / MANIFEST_NAME).parent)
        return cls.of_user(home) if is_global else cls(root)

    @classmethod
    def around(cls, folder: Path, home: Home) -> "Project":
        """Return the project of the nearest manifest in the repository, or where one would go.

        The user's home is no project of the folders in it: the host would load nothing there.
        """
        folder, user_home = real_path(folder), Path.home().resolve()
        checkout = Checkout.around(folder)
        for root in takewhile(lambda each: each != user_home, (folder, *folder.parents)):
            names = MANIFEST_NAME, PERSONAL_MANIFEST_NAME
            if any(exists(root / name) for name in names) or (checkout and root == checkout.root):
                return cls.at(root, home)
        return cls.at(folder, home)

    def random_id(self, create: bool = True) -> str:
        """Return a random id, kept where it moves with the project and no clone brings it along."""
        checkout, path = Checkout.around(self.root), self.root / f".{_ID_FILE}"
        if checkout and (not path.is_file() or checkout.tracks(path)):
            path = checkout.common_dir / _ID_FILE
        if not (id := read_if_present(path) or b"") and create:
            write_file(path, id := os.urandom(16).hex().encode())
        return fingerprint(id.decode(errors="replace"), 32)

    def mark(self, *, create: bool = False) -> str:
        """Return a name that survives a move, and differs for a later project at the same path."""
        checkout = Checkout.around(self.root)
        inner = self.root.relative_to(checkout.root).as_posix() if checkout else "."
        worktree = checkout.git_dir.name if checkout and self.in_main_checkout else ""
        return f"{self.random_id(create)} {worktree} {inner}"

    def is_vacant(self, home: Home) -> bool:
        """Return whether there is no project here: none of its files, and nothing installed."""
        names = *_TEAM_NAMES, *PERSONAL_NAMES
        environment = Environment.of(home, self.root)
        is_in_use = environment.catalog_file.exists() and not environment.ejected_file.exists()
        return not (is_in_use or any(os.path.lexists(self.root / name) for name in names))

    def read(self) -> ProjectFiles:
        """Read the team's manifest and lock."""
        return ProjectFiles(*(read_if_present(self._path(name)) for name in _TEAM_NAMES))

    def read_committed(self, revision: str) -> ProjectFiles:
        """Read the pair as git has it at a commit, or at a stage of a merge such as `:1`."""
        paths = (self._path(name).resolve() for name in _TEAM_NAMES)
        found = ((Checkout.around(path.parent), path) for path in paths)
        return ProjectFiles(*(each and each.read(revision, path) for each, path in found))

    @property
    def claude_settings(self) -> list[Path]:
        """Claude Code's settings files for this project: the user's, or its shared and local."""
        if self.is_global:
            return [ClaudeFiles.locate().user_settings]
        return [self.root / SHARED_SETTINGS, self.root / LOCAL_SETTINGS]

    @property
    def lock_file(self) -> Path:
        """Where the lock really is. The global one may be a link into a dotfiles repository."""
        return self._path(LOCK_NAME).resolve()

    @property
    def in_main_checkout(self) -> "Project | None":
        """The same project in the repository's main checkout, if this is a linked worktree."""
        checkout = None if self.is_global else Checkout.around(self.root)
        if checkout and (main_root := checkout.registered_main_root()):
            return Project(main_root / self.root.relative_to(checkout.root))
        return None

    @property
    def personal_root(self) -> Path:
        """The folder of the personal files. A worktree with none shares the main checkout's."""
        main = None if exists(self.root / PERSONAL_MANIFEST_NAME) else self.in_main_checkout
        return main.root if main and exists(main.root / MANIFEST_NAME) else self.root

    def read_personal(self) -> ProjectFiles:
        """Read the personal pair, unless git tracks it: then it came with a clone."""
        if self.is_global or self.tracked_personal_file():
            return NO_FILES
        return ProjectFiles(*(read_if_present(self._path(name)) for name in PERSONAL_NAMES))

    def tracked_personal_file(self) -> str | None:
        """Return the name of a personal file that git tracks, if there is one."""
        watch_below(root := self.personal_root, PERSONAL_NAMES)
        present = [name for name in PERSONAL_NAMES if os.path.lexists(root / name)]
        checkout = Checkout.around(root) if present else None
        return next((n for n in present if checkout and checkout.tracks(root / n)), None)

    def replace(self, old: ProjectFiles, new: ProjectFiles) -> None:
        """Write each file that is still as `old` has it, leaving alone any that was edited."""
        self._replace_pair(_TEAM_NAMES, old, new)

    def replace_personal(self, old: ProjectFiles, new: ProjectFiles) -> None:
        """Like `replace` for the personal pair, which git is first told to ignore."""
        if new != NO_FILES and (checkout := Checkout.around(self.root)):
            for name in PERSONAL_NAMES:
                checkout.exclude(name)
        if old != new:
            self._replace_pair(PERSONAL_NAMES, old, new)

    def _replace_pair(self, names: tuple[str, str], old: ProjectFiles, new: ProjectFiles) -> None:
        for name, before, after in zip(names, old, new, strict=True):
            path = self._path(name)
            clear_leftovers(path)
            if read_if_present(path) == before:
                write_file(path, after)

    def _path(self, name: str) -> Path:
        """Return the file to read and write for a name, refusing a link out of a team's project."""
        watch(path := (self.personal_root if name in PERSONAL_NAMES else self.root) / name)
        if not path.is_symlink():
            return path
        target = path.resolve()
        checkout = Checkout.around(self.root)
        within = checkout.root if checkout else self.root
        # The user's own pair may well be linked from their dotfiles.
        is_own = self.is_global or name in PERSONAL_NAMES
        if is_own or (target.is_relative_to(within) and ".git" not in target.parts):
            return target
        raise PlugmanError(
            f"`{name}` is a link that leads out of the project", "replace it with the file itself"
        )


def patch_file(project: Project, path: str) -> Path:
    """Return the file for a manifest's `patch`. Only the global set's may be behind a link."""
    root = project.personal_root if path.startswith(f"{PERSONAL_PATCHES}/") else project.root
    watch(file := root / path)
    if not project.is_global and file.resolve() != file:
        raise Invalid(f"the patch `{path}` is behind a link", "replace it with the file itself")
    return file


def patch_contents(project: Project, paths: Iterable[str]) -> dict[str, bytes | None]:
    """Read these patch files, with None for each that is missing."""
    return {path: read_if_present(patch_file(project, path)) for path in paths}


def replace_patches(
    project: Project, old: Mapping[str, bytes | None], new: Mapping[str, bytes | None]
) -> None:
    """Write each patch that is still as `old` has it, leaving alone any that was edited."""
    for path, now in patch_contents(project, new).items():
        clear_leftovers(file := patch_file(project, path).resolve())
        if now == old[path]:
            write_file(file, new[path])


def read_patch(project: Project, path: str) -> Patch:
    """Read and check the patch that a manifest names."""
    file = patch_file(project, path)
    if not file.is_file():
        raise Invalid(
            f"the patch `{path}` does not exist",
            "restore it, or remove the `patch` key from `plugman.toml`",
        )
    with file.open("rb") as stream:
        return Patch.parse(stream.read(limits.PATCH_BYTES + 1), path)


ROLLBACK_POINTS = 10


class ProjectVersion(NamedTuple):
    """A project before or after a change: its files, and which set is active."""

    files: ProjectFiles
    active: str | None
    """The id of the active set."""
    patches: Mapping[str, bytes | None] = {}
    """The other files that the change writes, such as patches, by path."""
    personal: ProjectFiles = NO_FILES


class JournalEntry(NamedTuple):
    """One change to a project."""

    before: ProjectVersion
    after: ProjectVersion


class Journal:
    """Records the change to a project that is under way, and those that `rollback` can undo."""

    def __init__(self, environment: Environment) -> None:
        self._pending = environment.folder / "pending.json"
        self._history = environment.folder / "history"

    def pending(self) -> JournalEntry | None:
        """Return the change that was begun and never completed, if any."""
        return _read(self._pending)

    def begin(self, change: JournalEntry, *, is_rollback: bool = False) -> None:
        """Record a change before any of it is written."""
        states = [
            [
                list(map(_text, files if personal == NO_FILES else files + personal)),
                active,
                *([path, _text(data)] for path, data in patches.items()),
            ]
            for files, active, patches, personal in change
        ]
        # A rollback names the point that it uses up, for whichever command completes it.
        undone = (
            [point.name for point in self._points() if _read(point)][-1:] if is_rollback else []
        )
        write_file(self._pending, json.dumps([*states, *undone]).encode(), private=True)

    def abandon(self) -> None:
        self._pending.unlink(missing_ok=True)

    def complete(self, change: JournalEntry) -> None:
        """Turn the pending change into a rollback point, unless it changed no file or undid one."""
        points, undone = self._points(), json.loads(self._pending.read_bytes())[2:]
        for point in points:
            if point.name in undone:
                point.unlink()
        if undone or change.before._replace(active=None) == change.after._replace(active=None):
            self.abandon()
            return
        self._history.mkdir(exist_ok=True)
        self._pending.replace(self._history / f"{int(points[-1].stem) + 1 if points else 1}.json")
        for point in points[: 1 - ROLLBACK_POINTS]:
            point.unlink()

    def history(self) -> list[JournalEntry]:
        """Return the changes that can be undone, oldest first."""
        return [change for point in self._points() if (change := _read(point))]

    def _points(self) -> list[Path]:
        return sorted(self._history.glob("[0-9]*.json"), key=lambda point: int(point.stem))


def _text(data: bytes | None) -> str | None:
    """Encode bytes for JSON. Latin-1 carries any of them unchanged."""
    return None if data is None else data.decode("latin-1")


def _data(text: str | None) -> bytes | None:
    return None if text is None else text.encode("latin-1")


def _read(path: Path) -> JournalEntry | None:
    """Read a journal file, or return None if it is missing or damaged."""
    try:
        before, after = (
            ProjectVersion(
                ProjectFiles(*map(_data, texts[:2])),
                id,
                {path: _data(text) for path, text in patches},
                ProjectFiles(*map(_data, texts[2:] or (None, None))),
            )
            for texts, id, *patches in json.loads(read_if_present(path) or b"")[:2]
        )
        return JournalEntry(before, after)
    except (OSError, ValueError, LookupError, TypeError):
        return None
