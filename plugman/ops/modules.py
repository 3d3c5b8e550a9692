"""A plugin's Node packages: from the cache, or installed into it."""

from functools import partial

from plugman.model.errors import PlugmanError
from plugman.model.lock import Locked
from plugman.model.manifest import Manifest
from plugman.model.node_lock import lockfile_of, manager_of
from plugman.model.tree import Tree, nest
from plugman.ops.context import Context
from plugman.store.atomic import staging
from plugman.store.cache import Checked
from plugman.store.modules import ModuleCache
from plugman.store.programs import find_program


def node_modules(
    context: Context, manifest: Manifest, locked: Locked, published: Tree
) -> Checked | None:
    """The files to add to the plugin. None, after a warning, if npm or bun is missing."""

    lockfile = lockfile_of(nest(published))
    if lockfile is None:
        return Checked({}, {})
    cache = ModuleCache(context.home, context.events)
    if cached := cache.get(locked):
        return cached
    manager = manager_of(lockfile)
    if find_program(manager) is None:
        context.events.warn(
            f"{locked} lacks its Node packages, because `{manager}` is not installed",
            f"install `{manager}`, then run `plugman sync`",
        )
        return None
    from plugman.ops.tarballs import tarball_of
    from plugman.sources.npm.install import install_packages

    tarball = partial(tarball_of, context, context.supplier(manifest))
    activity = context.events.activity(f"Installing the Node packages of {locked}")
    try:
        with activity, staging(cache.staging_area) as scratch:
            return cache.put(locked, install_packages(published, lockfile, tarball, scratch))
    except PlugmanError as error:
        raise error.within(f"cannot install the Node packages of {locked}") from None
