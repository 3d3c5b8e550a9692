"""Names for the shell to complete. Nothing is fetched, and no failure is shown."""

from contextlib import suppress
from dataclasses import replace

from plugman.context import ProjectState
from plugman.model.errors import Invalid, PlugmanError
from plugman.model.ids import PluginId
from plugman.ops.search import search


def locked_ids(state: ProjectState) -> list[str]:
    with suppress(PlugmanError, OSError):
        return sorted(map(str, state.require_locked()[1]))
    return []


def catalog_ids(state: ProjectState) -> list[str]:
    ids = []
    with suppress(PlugmanError, OSError):
        for name, catalog, _ in search(replace(state, offline=True), []).searched:
            for plugin in catalog.entries if catalog else ():
                # The shell is given only names that are safe in a command line.
                with suppress(Invalid):
                    ids.append(str(PluginId.parse(f"{plugin}@{name}")))
    return sorted(ids)
