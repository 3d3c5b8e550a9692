"""The one interface to a host.

A change runs `prepare`, then the environment's swap, then `finish`. Between those steps the host
must load the old set or the new one, and never two copies of a plugin.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from plugman.model.diagnostics import Diagnostic
from plugman.model.lock.selection import Selection
from plugman.model.reporter import Reporter
from plugman.model.sources import MarketplaceSource
from plugman.store.environment import Environment
from plugman.store.project import Project


@dataclass(frozen=True, slots=True)
class Target:
    project: Project
    environment: Environment
    reporter: Reporter


class Host(Protocol):
    def prepare(self, selection: Selection, marketplaces: Mapping[str, MarketplaceSource]) -> None:
        """Add what the new set needs, and take nothing away."""

    def finish(self, selection: Selection) -> None:
        """Make the host's files right for the active set, whatever state they are in."""

    def forget(self) -> None:
        """The project is gone: take it out of the host's lists for the whole machine."""

    def is_settled(self, selection: Selection) -> bool:
        """Whether `finish` would change nothing."""

    def check(self, selection: Selection) -> list[Diagnostic]:
        """Why the host would not load exactly this set."""

    def advise(self, selection: Selection) -> None:
        """Warn of whatever plugman cannot put right."""

    def command(self, selection: Selection, arguments: list[str]) -> list[str]:
        """The command line that starts the host with exactly this set."""
