"""A project's manifest and lockfile: the committed pair, and the user's personal one."""

import os
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from plugman.model.errors import PlugmanError
from plugman.model.lock.file import LOCK_NAME
from plugman.model.manifest import MANIFEST_NAME
from plugman.model.personal import PERSONAL_LOCK_NAME, PERSONAL_MANIFEST_NAME
from plugman.store.checkout import Checkout
from plugman.store.home import Home
from plugman.system.atomic import clear_leftovers, read_if_present, write_file

PERSONAL_NAMES = PERSONAL_MANIFEST_NAME, PERSONAL_LOCK_NAME


class ProjectFiles(NamedTuple):
    """The bytes of both files. None where one does not exist."""

    manifest: bytes | None
    lock: bytes | None


NO_FILES = ProjectFiles(None, None)


class Project(NamedTuple):
    root: Path
    is_global: bool = False

    @classmethod
    def of_user(cls, home: Home) -> "Project":
        return cls(home.global_project, is_global=True)

    @classmethod
    def at(cls, folder: Path, home: Home) -> "Project":
        root = folder.resolve()
        return cls(root, is_global=root == home.global_project)

    @classmethod
    def around(cls, folder: Path, home: Home) -> "Project":
        """The nearest manifest's folder within the repository; else where one would be made.

        The user's home is no project of the folders in it: the host would load nothing there.
        """
        folder, user_home = folder.resolve(), Path.home().resolve()
        checkout = Checkout.around(folder)
        for root in takewhile(lambda each: each != user_home, (folder, *folder.parents)):
            names = MANIFEST_NAME, PERSONAL_MANIFEST_NAME
            if any((root / name).exists() for name in names) or (
                checkout and root == checkout.root
            ):
                return cls.at(root, home)
        return cls.at(folder, home)

    def read(self) -> ProjectFiles:
        return ProjectFiles(
            *(read_if_present(self._path(name)) for name in (MANIFEST_NAME, LOCK_NAME))
        )

    def read_personal(self) -> ProjectFiles:
        """A pair that git tracks came with a clone, and is not the user's."""
        if self.is_global or self.tracked_personal_file():
            return NO_FILES
        return ProjectFiles(*(read_if_present(self._path(name)) for name in PERSONAL_NAMES))

    def tracked_personal_file(self) -> str | None:
        present = [name for name in PERSONAL_NAMES if os.path.lexists(self.root / name)]
        checkout = Checkout.around(self.root) if present else None
        return next((n for n in present if checkout and checkout.tracks(self.root / n)), None)

    def replace(self, old: ProjectFiles, new: ProjectFiles) -> None:
        """Write each file that is still as `old` has it, leaving alone any that was edited."""
        self._replace_pair((MANIFEST_NAME, LOCK_NAME), old, new)

    def replace_personal(self, old: ProjectFiles, new: ProjectFiles) -> None:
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
        path = self.root / name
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
