"""Names for the shell to complete. Nothing is fetched, and no failure is shown."""

from contextlib import suppress
from dataclasses import replace

from plugman.context import Context
from plugman.model.errors import Invalid, PlugmanError
from plugman.model.ids import PluginId
from plugman.model.reporter import Reporter
from plugman.ops.search import search


def locked_ids(context: Context) -> list[str]:
    with suppress(PlugmanError, OSError):
        return sorted(map(str, context.load().lock))
    return []


def catalog_ids(context: Context) -> list[str]:
    ids = []
    with suppress(PlugmanError, OSError):
        for name, catalog, _ in search(
            replace(context, offline=True, reporter=Reporter()), []
        ).shelves:
            for plugin in catalog.entries if catalog else ():
                # The shell is given only names that are safe in a command line.
                with suppress(Invalid):
                    ids.append(str(PluginId.parse(f"{plugin}@{name}")))
    return sorted(ids)
