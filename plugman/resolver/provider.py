"""The interface through which the resolver looks up versions and dependencies."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from plugman.model.ids import PluginId, Requirement
from plugman.model.versions import SearchDepth


@dataclass(frozen=True, slots=True, eq=False)
class Candidate:
    """One revision of a plugin. Two with the same version may differ, so identity is equality."""

    id: PluginId
    version: str | None

    def __str__(self) -> str:
        return f"{self.id} {self.version}" if self.version else str(self.id)


class Provider(Protocol):
    """Gives the same objects each time it is asked.

    `Invalid` means that the plugin or candidate cannot be used, so another is tried. Any other
    error, such as an unreachable source, ends the search.
    """

    def locked(self, id: PluginId) -> Sequence[Candidate]:
        """Its lock entries. There can be two after a merge."""

    def is_updated(self, id: PluginId) -> bool:
        """Whether the user asked to move it."""

    def current(self, id: PluginId) -> Candidate:
        """The copy that its catalog offers."""

    def releases(self, id: PluginId, depth: SearchDepth) -> Sequence[Candidate]:
        """The releases found at exactly this depth, in any order."""

    def dependencies(self, candidate: Candidate) -> Sequence[Requirement]: ...

    def advice(self, id: PluginId) -> Sequence[str]:
        """Hints for when no version of it will do."""
