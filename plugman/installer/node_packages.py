"""A plugin's Node packages: from the cache, or installed into it."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from plugman.installer.fetch import Fetcher, Missing
from plugman.model.artifact import Artifact
from plugman.model.errors import PlugmanError
from plugman.model.ids import PluginId
from plugman.model.lock.entry import LockedPlugin
from plugman.model.plugin.node_lock import BUN_BINARY, lockfile_of, manager_of, node_packages
from plugman.model.tree.files import Tree, nest
from plugman.store.cache import VerifiedTree
from plugman.store.file_locks import hold_shared_lock
from plugman.store.node_cache import NodeCache
from plugman.system.atomic import staging
from plugman.system.programs import find_program


class PluginFiles(NamedTuple):
    files: VerifiedTree
    modules: VerifiedTree | None
    """None if npm or bun is missing."""


def fetch_with_node_packages(
    fetcher: Fetcher, entries: Sequence[LockedPlugin]
) -> dict[PluginId, PluginFiles]:
    fetched = {}
    with Missing() as missing:
        found = fetcher.fetch_available(entries, missing)
        for locked in (each for each in entries if each.id in found):
            with missing.noting(f"the Node packages of {locked}"):
                modules = _node_modules(fetcher, locked, found[locked.id].tree)
                fetched[locked.id] = PluginFiles(found[locked.id], modules)
    return fetched


def _node_modules(fetcher: Fetcher, locked: LockedPlugin, published: Tree) -> VerifiedTree | None:
    """The files to add to the plugin. None, after a warning, if npm or bun is missing."""
    lockfile = lockfile_of(nest(published))
    if lockfile is None:
        return VerifiedTree({}, {})
    cache = NodeCache(fetcher.home, fetcher.reporter)
    if cached := cache.get(locked):
        return cached
    manager = manager_of(lockfile)
    if find_program(manager) is None:
        fetcher.reporter.warn(
            f"{locked} lacks its Node packages, because `{manager}` is not installed",
            f"install `{manager}`, then run `plugman sync`",
        )
        return None
    from plugman.sources.npm.install import install_packages

    activity = fetcher.reporter.activity(f"Installing the Node packages of {locked}")
    try:
        with activity, staging(cache.staging_area) as scratch:
            installed = install_packages(published, lockfile, fetcher.artifact, scratch)
            return cache.put(locked, installed)
    except PlugmanError as error:
        raise error.within(f"cannot install the Node packages of {locked}") from None


def named_packages(fetcher: Fetcher, tree: Tree) -> list[Artifact]:
    root = nest(tree)
    return _asked_by_bun(fetcher, tree) if lockfile_of(root) == BUN_BINARY else node_packages(root)


def _asked_by_bun(fetcher: Fetcher, tree: Tree) -> list[Artifact]:
    """Only bun reads its binary lockfile, and it asks only for this platform's packages."""
    from plugman.sources.npm.install import install_packages

    if find_program("bun") is None:
        raise PlugmanError(
            f"its `{BUN_BINARY}` can only be read with `bun`, which is not installed"
        )
    asked = []

    def tarball(package: Artifact) -> Path:
        asked.append(package)
        return fetcher.artifact(package)

    hold_shared_lock(fetcher.home, fetcher.reporter)
    with staging(NodeCache(fetcher.home, fetcher.reporter).staging_area) as scratch:
        install_packages(tree, BUN_BINARY, tarball, scratch)
    return asked
