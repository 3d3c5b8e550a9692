"""A project's two committed files."""

from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from plugman.model.errors import PlugmanError
from plugman.model.lock.file import LOCK_NAME
from plugman.model.manifest import MANIFEST_NAME
from plugman.store.checkout import Checkout
from plugman.store.home import Home
from plugman.system.atomic import clear_leftovers, read_if_present, write_file


class ProjectFiles(NamedTuple):
    """The bytes of both files. None where one does not exist."""

    manifest: bytes | None
    lock: bytes | None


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
            if (root / MANIFEST_NAME).exists() or (checkout and root == checkout.root):
                return cls.at(root, home)
        return cls.at(folder, home)

    def read(self) -> ProjectFiles:
        return ProjectFiles(
            *(read_if_present(self._path(name)) for name in (MANIFEST_NAME, LOCK_NAME))
        )

    def replace(self, old: ProjectFiles, new: ProjectFiles) -> None:
        """Write each file that is still as `old` has it, leaving alone any that was edited."""
        for name, before, after in zip((MANIFEST_NAME, LOCK_NAME), old, new, strict=True):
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
        if self.is_global or (target.is_relative_to(within) and ".git" not in target.parts):
            return target
        raise PlugmanError(
            f"`{name}` is a link that leads out of the project", "replace it with the file itself"
        )
