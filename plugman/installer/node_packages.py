"""A plugin's Node packages: from the cache, or installed into it.

As in Claude Code, a plugin is installed even if its packages cannot be. A warning says why.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from plugman.installer.fetch import Fetcher, Missing
from plugman.model.artifact import Artifact
from plugman.model.errors import NotMirrored, Offline, PlugmanError, Unreachable
from plugman.model.ids import PluginId
from plugman.model.lock.entry import LockedPlugin
from plugman.model.plugin.node_lock import (
    BUN_BINARY,
    LockfileError,
    lockfile_of,
    manager_of,
    node_packages,
    require_lockfile,
)
from plugman.model.reporter import Reporter
from plugman.model.tree.files import Tree, nest
from plugman.store.cache import VerifiedTree
from plugman.store.file_locks import hold_shared_lock
from plugman.store.node_cache import NodeCache
from plugman.store.node_failures import forget_failure, save_failure
from plugman.system.atomic import staging
from plugman.system.programs import find_program


class _Unavailable(PlugmanError):
    """The package manager or the registry is not to be had, so a later `sync` may succeed."""


class PluginFiles(NamedTuple):
    files: VerifiedTree
    modules: VerifiedTree | None
    """None if they could not be installed."""


def fetch_with_node_packages(
    fetcher: Fetcher,
    entries: Sequence[LockedPlugin],
    tolerate: tuple[type[PlugmanError], ...] = (LockfileError, _Unavailable),
) -> dict[PluginId, PluginFiles]:
    """The failures in `tolerate` cost a plugin only its packages."""
    fetched = {}
    with Missing() as missing:
        found = fetcher.fetch_available(entries, missing)
        for locked in (each for each in entries if each.id in found):
            with missing.noting(f"the Node packages of {locked}"):
                try:
                    modules = _node_modules(fetcher, locked, found[locked.id].tree)
                except tolerate as error:
                    _report(fetcher, locked, found[locked.id].tree, error)
                    modules = None
                except PlugmanError as error:
                    raise error.within(f"cannot install the Node packages of {locked}") from None
                fetched[locked.id] = PluginFiles(found[locked.id], modules)
    return fetched


def require_node_packages(fetcher: Fetcher, entries: Iterable[LockedPlugin]) -> None:
    """For `--strict`: raise unless every plugin's packages can be installed."""
    fetch_with_node_packages(fetcher, list(entries), tolerate=())


def warn_of_missing_packages(reporter: Reporter, locked: LockedPlugin, reason: list[str]) -> None:
    """`reason` is the cause and its hints."""
    reporter.warn(f"{locked} lacks its Node packages: {reason[0]}", *reason[1:])


def _report(fetcher: Fetcher, locked: LockedPlugin, tree: Tree, error: PlugmanError) -> None:
    cause = f"{error.message}: {'; '.join(error.details)}" if error.details else error.message
    if isinstance(error, LockfileError):
        hints = error.hints or ("if the plugin fails without them, tell its author",)
    else:
        hints = (*error.hints, "then run `plugman sync`")
    warn_of_missing_packages(fetcher.reporter, locked, [cause, *hints])
    if lockfile := lockfile_of(nest(tree)):
        manager = manager_of(lockfile)
        # Details are the manager's own complaint, which may be of a full disk.
        if find_program(manager) is None or (
            isinstance(error, LockfileError) and not error.details
        ):
            save_failure(fetcher.home, locked, manager, [cause, *hints])


def _node_modules(fetcher: Fetcher, locked: LockedPlugin, published: Tree) -> VerifiedTree | None:
    """The files to add to the plugin."""
    root = nest(published)
    if (lockfile := lockfile_of(root)) is None:
        require_lockfile(root)
        return VerifiedTree({}, {})
    cache = NodeCache(fetcher.home, fetcher.reporter)
    forget_failure(fetcher.home, locked)
    if cached := cache.get(locked):
        return cached
    manager = manager_of(lockfile)
    if find_program(manager) is None:
        raise _Unavailable(f"`{manager}` is not installed", f"install `{manager}`")
    from plugman.sources.http.cache import Changed
    from plugman.sources.mirror.site import Damaged
    from plugman.sources.npm.install import install_packages

    activity = fetcher.reporter.activity(f"Installing the Node packages of {locked}")
    try:
        with activity, staging(cache.staging_area) as scratch:
            installed = install_packages(published, lockfile, fetcher.artifact, scratch)
            return cache.put(locked, installed)
    except (Changed, Damaged, Offline, NotMirrored):
        # A wrong hash is refused, and so is a cache, seed or mirror that was meant to be complete.
        raise
    except Unreachable as error:
        raise _Unavailable(error.message, *error.hints) from None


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
