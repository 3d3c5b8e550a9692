"""What a command changed."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import field
from typing import TYPE_CHECKING, NamedTuple

from plugman.model import frozen
from plugman.model.ids import PluginId
from plugman.plugin.runs import Run
from plugman.project.lock import LockedPlugin, Lockfile, PluginEntry
from plugman.project.selection import Selection
from plugman.system.text import count

if TYPE_CHECKING:
    from plugman.project.review import Review


class PluginChange(NamedTuple):
    """A plugin that was added, removed or replaced."""

    id: PluginId
    old: PluginEntry | None
    new: PluginEntry | None
    beyond_lock: Sequence[Run] = ()
    """The scripts and instructions of a plugin that the command has added to the lock."""

    @property
    def moved_tag(self) -> str | None:
        """The tag that both name, if upstream has put it on another commit."""
        if self.old is None or self.new is None:
            return None
        before, after = self.old.resolved.revision, self.new.resolved.revision
        return before.tag if before.tag == after.tag and before.commit != after.commit else None


@frozen
class Changes:
    lock: Lockfile
    moves: Sequence[PluginChange] = ()
    selection: Selection | None = None
    """The set that is now active. None if the command did not install."""
    switched: Sequence[PluginId] = ()
    """Plugins that stayed, but were enabled, disabled or left to their groups."""
    repaired: Sequence[PluginId] = ()
    refreshed: Sequence[PluginId] = ()
    """Plugins that stayed, but whose `runs` were corrected in the lockfile."""
    reviews: Sequence["Review"] = ()
    """What changed in what locked plugins can run."""
    masks: Mapping[PluginId, bool] = field(default_factory=dict)
    """Plugins from outside the project that were turned on or off in it."""
    hosts: Mapping[str, bool] = field(default_factory=dict)
    """Hosts that now get the plugins, or no longer do."""
    off_for_user: Collection[PluginId] = ()
    """Those that the user's personal files disable."""
    restored: Sequence[str] = ()
    """Whatever else was wrong and has been put right, such as a host's settings."""
    tidied: bool = False
    """Whether it did housekeeping, which changes nothing that loads."""
    is_edit: bool = False
    """Whether the command changed what is wanted, and did not only install it."""

    @property
    def has_changes(self) -> bool:
        plugins = self.moves or self.switched or self.repaired or self.refreshed or self.masks
        return bool(plugins or self.hosts or self.restored)

    def how_to_enable(self, id: PluginId) -> str:
        return f"`plugman enable {'--local ' if id in self.off_for_user else ''}{id}` turns it on"

    def total(self, verb: str = "locked") -> str:
        """`verb` describes the plugins when the command did not install them."""
        plugins, state = (
            (self.lock, verb) if self.selection is None else (self.selection, "installed")
        )
        is_changed = self.has_changes or self.is_edit
        news = "" if is_changed else "Tidied up: " if self.tidied else "Up to date: "
        return f"{news}{count(len(plugins), 'plugin')} {state}"


def moves_between(
    old: Mapping[PluginId, PluginEntry], new: Mapping[PluginId, PluginEntry]
) -> list[PluginChange]:
    moves = (
        PluginChange(id, old.get(id), new.get(id))
        for id in sorted(old.keys() | new.keys(), key=str)
    )
    return [move for move in moves if _identity(move.old) != _identity(move.new)]


def entries_of(selection: Selection) -> dict[PluginId, PluginEntry]:
    return {id: each.locked for id, each in selection.items()}


def _identity(entry: PluginEntry | None) -> object:
    """Return what must be equal for a plugin not to have moved."""
    commits = [each.commit for each in entry.packages] if isinstance(entry, LockedPlugin) else []
    return entry and (entry.identity, entry.copy_name, entry.version, entry.resolved, commits)
