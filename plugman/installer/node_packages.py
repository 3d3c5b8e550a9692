"""A plugin's Node packages: from the cache, or installed into it."""

from functools import partial
from pathlib import Path

from plugman.context import Context
from plugman.model.errors import PlugmanError
from plugman.model.lock.entry import LockedPlugin
from plugman.model.manifest import Manifest
from plugman.model.plugin.node_lock import (
    BUN_BINARY,
    NodePackage,
    lockfile_of,
    manager_of,
    node_packages,
)
from plugman.model.tree.files import Tree, nest
from plugman.sources.base import PluginIndex
from plugman.store.cache import VerifiedTree
from plugman.store.file_locks import hold_shared_lock
from plugman.store.node_cache import NodeCache
from plugman.store.seeds import seeded_tarball
from plugman.system.atomic import staging
from plugman.system.programs import find_program


def node_modules(
    context: Context, manifest: Manifest, locked: LockedPlugin, published: Tree
) -> VerifiedTree | None:
    """The files to add to the plugin. None, after a warning, if npm or bun is missing."""

    lockfile = lockfile_of(nest(published))
    if lockfile is None:
        return VerifiedTree({}, {})
    cache = NodeCache(context.home, context.reporter)
    if cached := cache.get(locked):
        return cached
    manager = manager_of(lockfile)
    if find_program(manager) is None:
        context.reporter.warn(
            f"{locked} lacks its Node packages, because `{manager}` is not installed",
            f"install `{manager}`, then run `plugman sync`",
        )
        return None
    from plugman.sources.npm.install import install_packages

    tarball = partial(tarball_of, context, context.supplier(manifest))
    activity = context.reporter.activity(f"Installing the Node packages of {locked}")
    try:
        with activity, staging(cache.staging_area) as scratch:
            return cache.put(locked, install_packages(published, lockfile, tarball, scratch))
    except PlugmanError as error:
        raise error.within(f"cannot install the Node packages of {locked}") from None


def named_packages(context: Context, supplier: PluginIndex, tree: Tree) -> list[NodePackage]:
    root = nest(tree)
    is_binary = lockfile_of(root) == BUN_BINARY
    return _asked_by_bun(context, supplier, tree) if is_binary else node_packages(root)


def tarball_of(context: Context, supplier: PluginIndex, package: NodePackage) -> Path:
    """From a seed if one has it."""
    seeded = seeded_tarball(package.integrity, context.reporter) if package.integrity else None
    return seeded or supplier.node_package(package)


def _asked_by_bun(context: Context, supplier: PluginIndex, tree: Tree) -> list[NodePackage]:
    """Only bun reads its binary lockfile, and it asks only for this platform's packages."""
    from plugman.sources.npm.install import install_packages

    if find_program("bun") is None:
        raise PlugmanError(
            f"its `{BUN_BINARY}` can only be read with `bun`, which is not installed"
        )
    asked = []

    def tarball(package: NodePackage) -> Path:
        asked.append(package)
        return tarball_of(context, supplier, package)

    hold_shared_lock(context.home, context.reporter)
    with staging(NodeCache(context.home, context.reporter).staging_area) as scratch:
        install_packages(tree, BUN_BINARY, tarball, scratch)
    return asked
