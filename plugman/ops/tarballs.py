"""The npm packages that a plugin's own lockfile names, and their tarballs."""

from pathlib import Path

from plugman.model.errors import PlugmanError
from plugman.model.node_lock import BUN_BINARY, NodePackage, lockfile_of, node_packages
from plugman.model.tree import Tree, nest
from plugman.ops.context import Context
from plugman.sources.base import Supplier
from plugman.store.atomic import staging
from plugman.store.locks import take_seat
from plugman.store.modules import ModuleCache
from plugman.store.programs import find_program
from plugman.store.seeds import seeded_tarball


def named_packages(context: Context, supplier: Supplier, tree: Tree) -> list[NodePackage]:
    root = nest(tree)
    is_binary = lockfile_of(root) == BUN_BINARY
    return _asked_by_bun(context, supplier, tree) if is_binary else node_packages(root)


def tarball_of(context: Context, supplier: Supplier, package: NodePackage) -> Path:
    """From a seed if one has it."""
    seeded = seeded_tarball(package.integrity, context.events) if package.integrity else None
    return seeded or supplier.node_package(package)


def _asked_by_bun(context: Context, supplier: Supplier, tree: Tree) -> list[NodePackage]:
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

    take_seat(context.home, context.events)
    with staging(ModuleCache(context.home, context.events).staging_area) as scratch:
        install_packages(tree, BUN_BINARY, tarball, scratch)
    return asked
