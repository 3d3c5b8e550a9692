"""Recording every file that an up-to-date `sync` depends on. A test checks the list."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

import plugman
from plugman.context import ProjectState
from plugman.hosts.claude.cache_links import CacheLinks
from plugman.hosts.factory import host_class
from plugman.installer.fetch import Fetcher
from plugman.installer.packages import installed_packages
from plugman.model.lock.file import LOCK_NAME
from plugman.model.lock.selection import Selection, editables_in, locked_in, withheld_in
from plugman.model.manifest import MANIFEST_NAME
from plugman.sources.factory import mirror_location
from plugman.store import fast_path
from plugman.store.cache import Cache
from plugman.store.checkout import Checkout
from plugman.store.claude_files import LOCAL_SETTINGS, SHARED_SETTINGS, ClaudeFiles
from plugman.store.config import boolean_variable
from plugman.store.environment import GLOBAL_NAME, Environment
from plugman.store.managed_settings import policy_paths
from plugman.store.mirror_state import MirrorState
from plugman.store.project import PERSONAL_NAMES, Project


def record_up_to_date(
    state: ProjectState, fetcher: Fetcher, selection: Selection, message: str, since_ns: int
) -> None:
    if fetcher.has_opened_index or not _depends_on_files_alone(state, selection):
        return
    paths, copies = list(_inputs(state, fetcher.cache)), []
    for copy in map(state.environment.working_copy, locked_in(selection).values()):
        if (stamp := copy.stamp()) is None:
            return
        folder = str(copy.folder)
        paths += (folder, f"{folder}.receipt", f"{folder}.stamp")
        paths += (os.path.join(folder, path) for path in stamp.paths)
        copies.append((folder, stamp.patterns, stamp.components))
    for package in installed_packages(state.home, locked_in(selection).values()):
        paths += package.landmarks() or ()
    asked = None
    if location := mirror_location(state.home):
        mirror = MirrorState.of(state.home, location)
        paths.append(str(mirror.warning))
        # The variable is part of the note's key, as `--offline` is not.
        if not (mirror.is_remote and boolean_variable("PLUGMAN_OFFLINE")):
            asked = str(mirror.asked), mirror.is_remote
    fast_path.remember(state.home, message, paths, copies, since_ns, asked)


def _depends_on_files_alone(state: ProjectState, selection: Selection) -> bool:
    policy = state.policy.documents
    settings = (*policy.managed, *policy.files, *policy.personal)
    return (
        # Windows has no time of last change for a file.
        sys.platform != "win32"
        and policy.is_from_files
        and state.project == Project.around(Path.cwd(), state.home)
        and all(host_class(name).has_fast_path for name in state.hosts)
        and not editables_in(selection)
        and not withheld_in(selection)
        # Rules for servers may name any variable.
        and not any(key.endswith("McpServers") for each in settings for key in each.values)
    )


def _inputs(state: ProjectState, cache: Cache) -> Iterator[str]:
    root, environment, claude = state.project.root, state.environment, ClaudeFiles.locate()
    files = [Path(plugman.__file__), root / LOCK_NAME, *policy_paths()]
    files += [claude.user_settings, claude.known_marketplaces, claude.install_records]
    files += [claude.credentials, *state.home.environments.glob("*/owners.json")]
    # Its masks tell a switch of the user's from one of plugman's.
    files.append(state.home.environments / GLOBAL_NAME / "claude.json")
    files += claude.plugins.glob("store/*")
    files += [state.home.path / "config.toml", claude.config / "plugins/plugman/plugman"]
    checkout, roots = Checkout.around(root), [root]
    for folder in (Path.cwd(), *Path.cwd().parents):
        files += [folder, folder / MANIFEST_NAME, folder / ".git", folder / ".git/HEAD"]
        files += (folder / name for name in PERSONAL_NAMES)
        if checkout and folder == checkout.root:
            break
    if checkout:
        files += [checkout.git_dir / "HEAD", checkout.git_dir / "commondir", checkout.exclude_file]
        if checkout.main_root:
            roots.append(checkout.main_root)
            files.append(Environment.of(state.home, checkout.main_root).catalog_file)
    files += (
        each / name for each in roots for name in (".claude", SHARED_SETTINGS, LOCAL_SETTINGS)
    )
    files += (root / spec.patch for spec in state.manifest.plugins.values() if spec.patch)
    yield from map(str, files)
    yield from CacheLinks(claude, environment).paths()
    for path in (
        *policy_paths(),
        state.home.environments,
        claude.plugins / "data",
        claude.plugins / "store",
    ):
        yield f"{path}{os.sep}"
    yield from _below(environment.folder, deep=False)
    for part in environment.folder.glob("*/"):
        yield from _below(part, deep=False)
    for folder in map(cache.folder, state.lock.values()):
        yield from (*_below(folder), f"{folder}.listing", f"{folder}.origins")


def _below(folder: Path, *, deep: bool = True) -> Iterator[str]:
    yield from (str(folder), f"{folder}{os.sep}")
    for parent, folders, names in os.walk(folder):
        yield from (os.path.join(parent, name) for name in (*folders, *names))
        if not deep:
            return
        yield from (os.path.join(parent, name, "") for name in folders)
