"""All on disk that a `sync` with nothing to do depends on. A test holds the list complete."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

import plugman
from plugman.context import Context
from plugman.model.lock.file import LOCK_NAME
from plugman.model.lock.selection import Selection
from plugman.model.manifest import MANIFEST_NAME
from plugman.store import fast_path
from plugman.store.checkout import Checkout
from plugman.store.claude_files import LOCAL_SETTINGS, SHARED_SETTINGS, ClaudeFiles
from plugman.store.environment import Environment
from plugman.store.managed_settings import policy_documents, policy_paths
from plugman.store.project import Project


def note_settled(context: Context, selection: Selection, message: str, since_ns: int) -> None:
    if not _depends_on_files_alone(context, selection):
        return
    paths, copies = list(_inputs(context)), []
    for each in selection.values():
        copy = context.environment.working_copy(each.locked)
        if (stamp := copy.stamp()) is None:
            return
        folder = str(copy.folder)
        paths += (folder, f"{folder}.receipt", f"{folder}.stamp")
        paths += (os.path.join(folder, path) for path in stamp.paths)
        copies.append((folder, stamp.patterns, stamp.components))
    fast_path.remember(context.home, message, paths, copies, since_ns)


def _depends_on_files_alone(context: Context, selection: Selection) -> bool:
    policy = policy_documents(context.project.root)
    settings = (*policy.managed, *policy.files, *policy.personal)
    return (
        # Windows has no time of last change for a file.
        sys.platform != "win32"
        and policy.is_from_files
        and context.project == Project.around(Path.cwd(), context.home)
        and context.hosts.keys() <= {"claude"}
        and not context.has_consulted_sources
        and not any(each.locked.editable for each in selection.values())
        # Rules for servers may name any variable.
        and not any(key.endswith("McpServers") for each in settings for key in each.values)
    )


def _inputs(context: Context) -> Iterator[str]:
    root, environment, claude = context.project.root, context.environment, ClaudeFiles.locate()
    files = [Path(plugman.__file__), root / LOCK_NAME, *policy_paths()]
    files += [claude.user_settings, claude.known_marketplaces, claude.install_records]
    checkout, roots = Checkout.around(root), [root]
    for folder in (Path.cwd(), *Path.cwd().parents):
        files += [folder, folder / MANIFEST_NAME, folder / ".git", folder / ".git/HEAD"]
        if checkout and folder == checkout.root:
            break
    if checkout:
        files += [checkout.git_dir / "HEAD", checkout.git_dir / "commondir", checkout.exclude_file]
        if checkout.main_root:
            roots.append(checkout.main_root)
            files.append(Environment.of(context.home, checkout.main_root).catalog_file)
    files += (
        each / name for each in roots for name in (".claude", SHARED_SETTINGS, LOCAL_SETTINGS)
    )
    yield from map(str, files)
    for path in policy_paths():
        yield f"{path}{os.sep}"
    yield from _below(environment.folder, deep=False)
    for part in environment.folder.glob("*/"):
        yield from _below(part, deep=False)
    for folder in map(context.cache.folder, context.load().lock.values()):
        yield from (*_below(folder), f"{folder}.listing", f"{folder}.origins")


def _below(folder: Path, *, deep: bool = True) -> Iterator[str]:
    yield from (str(folder), f"{folder}{os.sep}")
    for parent, folders, names in os.walk(folder):
        yield from (os.path.join(parent, name) for name in (*folders, *names))
        if not deep:
            return
        yield from (os.path.join(parent, name, "") for name in folders)
