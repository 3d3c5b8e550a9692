"""Every package of a plugin: those that its servers launch, and its own Node packages."""

from typing import NamedTuple

from plugman.installer.fetch import Fetcher
from plugman.installer.node_packages import named_packages
from plugman.model.errors import PlugmanError
from plugman.model.lock.entry import LockedPlugin
from plugman.model.packages.graph import UsedPackage, launched_packages, own_packages
from plugman.model.packages.request import requests_in
from plugman.model.plugin.node_lock import BUN_BINARY, lockfile_of
from plugman.model.tree.files import nest
from plugman.store.packages import InstalledPackage
from plugman.system.folders import read_tree


class Inventory(NamedTuple):
    packages: list[UsedPackage]
    """For every platform. One that two trees hold is listed for each."""
    unread: PlugmanError | None
    """Why its own Node packages are not among them."""


def packages_of(fetcher: Fetcher, locked: LockedPlugin, *, full_chains: bool = True) -> Inventory:
    """It fetches the plugin if the cache lacks it.

    The steps inside a launched tree are read from its installed files. Without those, or without
    `full_chains`, a chain has only the launched package.
    """
    servers, packages = requests_in(locked.runs), []
    for tree in locked.packages:
        installed = InstalledPackage(fetcher.home, tree)
        files = read_tree(installed.folder) if full_chains and installed.landmarks() else {}
        packages += launched_packages(tree, servers.get(tree.request, str(tree.request)), files)
    try:
        return Inventory(packages + _own(fetcher, locked), None)
    except PlugmanError as error:
        return Inventory(packages, error)


def _own(fetcher: Fetcher, locked: LockedPlugin) -> list[UsedPackage]:
    tree = fetcher.fetch([locked])[locked.id].tree
    if lockfile_of(nest(tree)) != BUN_BINARY:
        return own_packages(tree)
    named = sorted({each._replace(url=None) for each in named_packages(fetcher, tree)}, key=str)
    return [UsedPackage(each, None, (), frozenset()) for each in named]
