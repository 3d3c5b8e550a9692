"""The user's git checkout around a folder, found without starting git.

Revisions and tags go through GitPython, which is slow to import, so `sync` uses neither.
"""

import io
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from plugman.system import git
from plugman.system.errors import PlugmanError
from plugman.system.files import clear_leftovers, read_if_present, write_file
from plugman.system.snapshot import is_file, once, watch
from plugman.system.text import debug


class Checkout(NamedTuple):
    root: Path
    git_dir: Path
    common_dir: Path
    """Differs from `git_dir` in a linked worktree."""

    @classmethod
    def around(cls, folder: Path) -> "Checkout | None":
        """Return the nearest checkout that holds a folder."""
        return once(cls._around, folder)

    @classmethod
    def _around(cls, folder: Path) -> "Checkout | None":
        for root in (folder, *folder.parents):
            git_dir = root / ".git"
            if is_file(git_dir):
                git_dir = _pointed_at(git_dir, prefix=b"gitdir:")
            if is_file(git_dir / "HEAD"):
                pointer = git_dir / "commondir"
                return cls(root, git_dir, _pointed_at(pointer) if is_file(pointer) else git_dir)
        return None

    @property
    def main_root(self) -> Path | None:
        """The repository's main checkout. A bare repository has none."""
        if self.git_dir == self.common_dir:
            return self.root
        return self.common_dir.parent if self.common_dir.name == ".git" else None

    def registered_main_root(self) -> Path | None:
        """Return `main_root` if that repository lists this worktree. Any can claim to be one."""
        watch(pointer := self.git_dir / "gitdir")
        is_listed = (
            self.git_dir.parent == self.common_dir / "worktrees"
            and pointer.is_file()
            and _pointed_at(pointer) == self.root / ".git"
        )
        return self.main_root if is_listed else None

    def worktrees(self) -> set[Path]:
        """Return the roots of the repository's linked worktrees."""
        return {_pointed_at(each).parent for each in self.common_dir.glob("worktrees/*/gitdir")}

    @property
    def arguments(self) -> list[str]:
        """Pins git to this checkout, so that a repository planted in a subfolder is never used."""
        return [f"--git-dir={self.git_dir}", f"--work-tree={self.root}"]

    def tracks(self, path: Path) -> bool:
        """Whether git tracks exactly this path, in any mix of upper and lower case."""
        watch(self.git_dir / "index")
        inner = path.relative_to(self.root).as_posix()
        listing = [*self.arguments, "ls-files", "-z", "--", f":(icase,literal){inner}"]
        return os.fsencode(inner).lower() in git.output(listing, self.root).lower().split(b"\0")

    def commit(self, revision: str) -> str | None:
        """The id of the commit that a revision names, if it names one."""
        name = f"{revision}^{{commit}}"
        found = self._git("rev-parse", "--verify", "--quiet", "--end-of-options", name, check=False)
        return found.decode() or None

    def commits_to(self, path: Path, most: int) -> list[str]:
        """Return the latest first-parent commits that changed a file, newest first."""
        listing = ["rev-list", "--first-parent", f"--max-count={most}", "HEAD", "--"]
        inner = path.relative_to(self.root).as_posix()
        return self._git(*listing, f":(literal){inner}", check=False).decode().split()

    def read(self, commit: str, path: Path) -> bytes | None:
        """A file's content at a commit, following links. None if there was no such file."""
        request = os.fsencode(f"{commit}:{path.relative_to(self.root).as_posix()}\n")
        reading = [*self.arguments, "cat-file", "--batch", "--follow-symlinks"]
        header, _, content = git.output(reading, self.root, request).partition(b"\n")
        return content[:-1] if header.split()[1:2] == [b"blob"] else None

    def ignored(self, paths: Iterable[Path]) -> list[str]:
        """Return those of these files that git ignores and does not track, relative to the root."""
        names = (os.fsencode(path.relative_to(self.root).as_posix()) + b"\0" for path in paths)
        found = git.run(
            [*self.arguments, "check-ignore", "-z", "--stdin"], self.root, b"".join(names)
        )
        return os.fsdecode(found.output).split("\0")[:-1]

    def files(
        self, folder: Path, paths: Sequence[str], commit: str | None
    ) -> dict[str, tuple[bool, bytes]]:
        """Read the files at or below a folder's `paths`, in any case: each as (is a link, content).

        They come from a commit, or else from the disk, without those that git ignores.
        """
        prefix = "".join(f"{name}/" for name in folder.relative_to(self.root).parts)
        wanted = ["-z", "--", *(f":(icase,literal){prefix}{path}" for path in paths)]
        if commit is None:
            listing = ["ls-files", "--cached", "--others", "--exclude-standard", *wanted]
            names = os.fsdecode(git.output([*self.arguments, *listing], self.root)).split("\0")
            return {
                name.removeprefix(prefix): (True, os.fsencode(os.readlink(file)))
                if file.is_symlink()
                else (False, file.read_bytes())
                for name in names
                if (file := self.root / name).is_symlink() or file.is_file()
            }
        # Unlike `ls-tree`, a comparison with the empty tree takes a path in any case.
        empty = git.output([*self.arguments, "hash-object", "-t", "tree", "--stdin"], self.root)
        listing = ["diff-tree", "-r", "--no-renames", empty.decode().strip(), commit, *wanted]
        rows = os.fsdecode(git.output([*self.arguments, *listing], self.root))
        blobs = re.findall(r":0+ (1[02]\d+) 0+ (\w+) A\0([^\0]*)", rows)
        request = "".join(f"{oid}\n" for _, oid, _ in blobs).encode()
        reply = io.BytesIO(git.output([*self.arguments, "cat-file", "--batch"], self.root, request))
        return {
            name.removeprefix(prefix): (
                mode == "120000",
                reply.read(int(reply.readline().split()[2]) + 1)[:-1],
            )
            for mode, _, name in blobs
        }

    def tag(self, name: str, message: str) -> None:
        self._git("tag", "--annotate", f"--message={message}", name)

    def _git(self, *arguments: str, check: bool = True) -> bytes:
        """Git's output, less its last newline. Only for the main thread."""
        debug(__name__, f"git {' '.join(arguments)}")
        program, saved = git.executable(), dict(os.environ)
        # GitPython runs git as it is imported, and can add to a child's variables but drop none.
        _set_environment(git.environment() | {"GIT_PYTHON_GIT_EXECUTABLE": program})
        try:
            # Not `Repo`, which parses refs itself and so cannot read every repository format.
            from git import Git

            status, output, errors = Git(self.root).execute(
                [program, *git.NO_PROGRAMS, *self.arguments, *arguments],
                with_extended_output=True,
                with_exceptions=False,
                stdout_as_string=False,
            )
        finally:
            _set_environment(saved)
        if status and check:
            reason = git.GitResult(False, output, errors).reason
            raise PlugmanError(f"git failed in `{self.root}`: {reason}")
        return b"" if status else output

    def excludes(self, pattern: str) -> bool:
        return pattern.encode() in self._exclusions().splitlines()

    def exclude(self, pattern: str) -> None:
        """Have git ignore these files in every worktree, changing no tracked file."""
        if not self.excludes(pattern):
            self._write_exclusions(self._exclusions(), f"{pattern}\n")

    def excludes_exactly(self, owner: str, paths: Iterable[Path]) -> bool:
        pattern, block = self._block(owner, paths)
        found = re.search(pattern, self._exclusions())
        return (found[0].splitlines() if found else []) == os.fsencode(block).splitlines()

    def exclude_exactly(self, owner: str, paths: Iterable[Path]) -> None:
        """Replace an owner's block of exclusions. One that is no longer whole is the user's."""
        pattern, block = self._block(owner, paths)
        self._write_exclusions(re.sub(pattern, b"", self._exclusions()), block)

    def _block(self, owner: str, paths: Iterable[Path]) -> tuple[bytes, str]:
        """Return a pattern for any block of this owner's, and the block for these paths."""
        start, end = f"# {owner}", f"# end of {owner}"
        inner = (path.relative_to(self.root).as_posix() for path in paths)
        lines = "".join("/" + re.sub(r"([][*?\\])", r"\\\1", path) + "\n" for path in sorted(inner))
        pattern = rf"(?m)^{re.escape(start)}\r?\n(/.*\n)*{re.escape(end)}\r?$\n?"
        return pattern.encode(), f"{start}\n{lines}{end}\n" if lines else ""

    @property
    def exclude_file(self) -> Path:
        return self.common_dir / "info" / "exclude"

    def _exclusions(self) -> bytes:
        return read_if_present(self.exclude_file) or b""

    def _write_exclusions(self, existing: bytes, added: str) -> None:
        gap = b"\n" if added and existing and not existing.endswith(b"\n") else b""
        clear_leftovers(path := self.exclude_file.resolve())
        write_file(path, existing + gap + os.fsencode(added))


def _set_environment(variables: dict[str, str]) -> None:
    os.environ.clear()
    os.environ.update(variables)


def _pointed_at(pointer: Path, prefix: bytes = b"") -> Path:
    return (
        pointer.parent / os.fsdecode(pointer.read_bytes().removeprefix(prefix).strip())
    ).resolve()
