"""The interface to a host: an agent that loads an environment's plugins.

A host describes the keys, links and files that it needs, as steps, and writes nothing itself.
Between any two steps it must load the old set or the new one, and never two copies of a plugin.

To add a host, subclass `Host`, or `PlacingHost` if the agent has no plugins of its own.
List it in `_CLASSES` here and in the manifest's `HOSTS`.
"""

import importlib
import os
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import ClassVar, NamedTuple

from plugman.context import ProjectState
from plugman.model.diagnostics import Diagnostic
from plugman.project.selection import Selection
from plugman.steps import Action, Step
from plugman.system import git
from plugman.system.checkout import Checkout
from plugman.system.errors import PlugmanError
from plugman.system.snapshot import once, real_path, watch

# Each is imported only when a project serves it.
_CLASSES = {
    "agents-skills": "placing.AgentsSkills",
    "claude": "claude.host.ClaudeCode",
    "codex": "codex.Codex",
    "copilot": "copilot.Copilot",
    "cursor": "placing.Cursor",
    "gemini": "placing.Gemini",
    "opencode": "placing.OpenCode",
}


class Caveat(NamedTuple):
    """Something that plugman cannot put right, and what the user can do about it."""

    message: str
    fix: str


class Host(ABC):
    """One agent, as one project sees it. Make a new one after any change to the disk."""

    program: ClassVar[str | None] = None
    """The command that starts it."""
    can_mask: ClassVar[bool] = True
    """Whether one project can switch off a plugin of the user's global set."""
    has_sessions: ClassVar[bool] = False
    """Whether `command` can add plugins that the active set does not enable."""

    def __init__(self, state: ProjectState) -> None:
        self._state, self._project, self._environment = state, state.project, state.environment
        self._checkout = None if state.project.is_global else Checkout.around(state.project.root)

    @abstractmethod
    def needs(self, selection: Selection) -> Iterable[Step]:
        """Describe what must be on disk for the host to load exactly this set."""

    def needs_to_leave(self) -> Iterable[Step]:
        """Describe the host's files once the project no longer serves it."""
        return self.needs({})

    def needs_to_forget(self) -> Iterable[Step]:
        """Describe the host's machine-wide files once the project's folder is gone."""
        return ()

    def command(self, selection: Selection, arguments: list[str]) -> list[str]:
        """Return the command line that starts the host with exactly this set."""
        if self.program is None:
            raise PlugmanError("that host is a folder, not a program", "start your agent itself")
        return [self.program, *arguments]

    def warnings(self, selection: Selection) -> Iterable[Caveat]:
        """Return why a plain start would not load this set. Every `sync` repeats these."""
        for name in self._groups_off_here(selection)[:1]:
            fix = f"run {self.program}" if self.has_sessions else f"enable --local --group {name}"
            yield Caveat(
                f"{self.program or '`agents-skills`'} cannot load the group `{name}` in one folder",
                f"run `plugman {fix}`",
            )

    def enter_worktree(self, arguments: list[str]) -> tuple[Path, list[str]] | None:
        """Make any worktree that the arguments ask for. Return it, and arguments that name it."""
        return None

    def conflicts(self, selection: Selection) -> Iterable[Diagnostic]:
        """Return how this set and the plugins that others installed get in each other's way."""
        return ()

    def caveats(self, selection: Selection) -> Iterable[Caveat]:
        """Return what would work after the host's own installer, and does not here."""
        return ()

    def not_loaded(self, selection: Selection) -> Iterable[Diagnostic]:
        """Return the plugins that a plain start here misses, though every step is done."""
        return ()

    def announce(self, selection: Selection) -> None:  # noqa: B027
        """Tell the user, once, what follows from replacing the active set with this one."""

    def check_files(self) -> str | None:
        """Describe the host's own files for `doctor`, or raise if one is broken."""
        return None

    def _ignoring(self, name: str, *, before_swap: bool = False) -> Iterator[Step]:
        """Have git ignore a file in every folder and worktree, through no tracked file."""
        checkout, pattern = self._checkout, f"**/{name}"
        if checkout and not checkout.excludes(pattern):
            what = f"add `{pattern}` to `{checkout.exclude_file}`"
            yield Action(what, partial(checkout.exclude, pattern), before_swap=before_swap)

    def _groups_off_here(self, selection: Selection) -> list[str]:
        """Return the groups that add plugins to this set in the current folder."""
        names = {name for each in selection.values() if not each.enabled for name in each.groups}
        return [name for name in self._state.groups_here if name in names] if names else []


def host_class(name: str) -> type[Host]:
    module, _, class_name = _CLASSES[name].rpartition(".")
    found: type[Host] = getattr(importlib.import_module(f"plugman.hosts.{module}"), class_name)
    return found


def hosts_of(state: ProjectState) -> dict[str, Host]:
    """Return the hosts that the manifest names."""
    return {name: host_class(name)(state) for name in sorted(state.manifest.hosts)}


def any_obeys_managed_settings(names: Collection[str]) -> bool:
    """Return whether Claude Code's managed settings decide what one of these hosts loads."""
    return "claude" in names


def safe_path(root: Path, inner: str) -> Path:
    """Return a path in the project, refusing one that leads through a link that git tracks."""
    path = root
    for name in inner.split("/"):
        watch(path := path / name)
        if path.is_symlink() and is_tracked(path):
            raise PlugmanError(
                f"`{path}` is a link that git tracks, so plugman will not write through it",
                "replace the link with a real file or folder, or stop tracking it",
            )
    return path


def is_tracked(path: Path) -> bool:
    """Return whether git tracks a file, a link, or anything in a folder, in any letter case."""
    # An untracked link may lead to a tracked one, in this repository or another.
    return path.name.lower() in once(_tracked_names, real_path(path.parent))


def _tracked_names(folder: Path) -> set[str]:
    if (checkout := Checkout.around(folder)) is None:
        return set()
    watch(checkout.git_dir / "index")
    inner = folder.relative_to(checkout.root).parts
    listing = [*checkout.arguments, "ls-files", "-z", "--", f":(icase,literal){'/'.join(inner)}"]
    files = os.fsdecode(git.output(listing, checkout.root)).lower().split("\0")
    return {name for file in files for name in file.split("/")[len(inner) :][:1]}
