"""Turning a project's lock into a seed."""

import re
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from plugman.context import ProjectState
from plugman.hosts.claude import seed as layout
from plugman.installer.enforce import enforce
from plugman.installer.fetch import Fetcher, Missing
from plugman.installer.node_packages import fetch_with_node_packages, named_packages
from plugman.installer.packages import node_platform, python_for, unpack
from plugman.locking.freshness import require_fresh
from plugman.model.artifact import Artifact
from plugman.model.documents import parse_json_object
from plugman.model.errors import Invalid, PlugmanError
from plugman.model.lock.entry import LockedPlugin
from plugman.model.lock.selection import Selection, locked_in, select
from plugman.model.plugin.launchers import start_up_downloads
from plugman.model.plugin.node_lock import MODULES, LockfileError
from plugman.model.tree.digest import records_of
from plugman.model.tree.files import File, Tree
from plugman.ops.seed.publish import check_may_replace, is_archive, place, staging_for
from plugman.store.builtin import find_builtin
from plugman.store.cache import VerifiedTree
from plugman.store.file_locks import file_lock
from plugman.store.packages import FOLDER as PACKAGES
from plugman.store.seeds import (
    INDEX,
    LOCK,
    Seeded,
    SeedIndex,
    artifact_path,
    files_of,
    is_local_addition,
)
from plugman.store.working_copy import WorkingCopy
from plugman.system.atomic import Batch, overlay
from plugman.system.folders import disk_at, read_tree, write_tree

_SUGGESTED_FOLDER = "/opt/claude-seed"
_PACKAGE_JSON = re.compile(rf"(^|/){MODULES}/(@[^/]+/)?[^/]+/package\.json$")


class BuiltSeed(NamedTuple):
    selection: Selection
    is_archive: bool
    variables: dict[str, str]
    settings: str
    """Where the settings that enable the set will be."""


def build(state: ProjectState, target: Path) -> BuiltSeed:
    target = target.resolve()
    check_may_replace(target)
    manifest, lock = state.require_locked()
    fetcher = Fetcher.of(state)
    enforce(state, fetcher, lock, installing=False)
    require_fresh(fetcher, manifest, lock)
    selection = dict(select(manifest, lock, find_builtin))
    for id in sorted(selection.keys() - lock.keys()):
        state.reporter.note(f"left out {id}: it is part of plugman, which a seed does without")
        del selection[id]
    with staging_for(target) as staged:
        fill(fetcher, staged, selection, state.team_files.lock or b"")
        with file_lock(state.home, "seed", "a seed", state.reporter):
            place(staged, target)
    folder = _SUGGESTED_FOLDER if is_archive(target) else str(target)
    settings = f"{folder}/{layout.SETTINGS}"
    return BuiltSeed(selection, is_archive(target), layout.variables(folder), settings)


def fill(fetcher: Fetcher, staged: Path, selection: Selection, lock: bytes) -> None:
    entries = list(locked_in(selection).values())
    fetched = fetch_with_node_packages(fetcher, entries, tolerate=(LockfileError,))
    # Built apart, because a working copy leaves its receipts beside it.
    copies = [WorkingCopy(each, staged.with_name(str(n))) for n, each in enumerate(entries)]
    with fetcher.reporter.activity("Writing the seed"), Batch(staged.with_name("batch")) as batch:
        for copy in copies:
            files, modules = fetched[copy.locked.id]
            try:
                copy.build(files, batch, modules)
            except Invalid as error:
                raise error.within(f"cannot seed {copy.locked}") from None
    documents = layout.host_files(selection) | {LOCK: lock}
    write_tree({path: File.of(data) for path, data in documents.items()}, staged)
    plugins = {}
    for locked, copy in zip(entries, copies, strict=True):
        files, modules = fetched[locked.id]
        overlay(copy.folder, staged / layout.plugin_folder(locked))
        plugins[locked.id] = _keep_originals(staged, locked, files)
        if modules and modules.tree:
            _keep_tarballs(fetcher, staged, files.tree, modules.tree)
        for download in start_up_downloads(locked, files.tree):
            fetcher.reporter.warn(
                f"{locked.id} may still download something when it starts: {download}"
            )
    _add_launched(fetcher, staged, entries)
    _add_aliases(staged, entries)
    (staged / INDEX).write_bytes(SeedIndex(plugins, files_of(read_tree(staged))).to_bytes())


def _add_aliases(staged: Path, entries: Iterable[LockedPlugin]) -> None:
    for locked in entries:
        alias, folder = staged / layout.alias_folder(locked.id), layout.plugin_folder(locked)
        alias.parent.mkdir(parents=True, exist_ok=True)
        if disk_at(staged.parent).has_links:
            alias.symlink_to(f"../../{folder.removeprefix('cache/')}", target_is_directory=True)
        else:
            shutil.copytree(staged / folder, alias)


def _add_launched(fetcher: Fetcher, staged: Path, entries: Iterable[LockedPlugin]) -> None:
    """Installed afresh, since a server may have written into this machine's own tree."""
    trees = {tree.key: (tree, locked.id) for locked in entries for tree in locked.packages}
    with Missing() as missing:
        for key, (tree, id) in trees.items():
            label = f"{tree}, which {id} launches"
            with missing.noting(label), fetcher.reporter.activity(f"Installing {tree}"):
                (folder := staged / PACKAGES / key).mkdir(parents=True)
                try:
                    unpack(fetcher, tree, folder)
                except PlugmanError as error:
                    raise error.within(f"cannot seed {label}") from None
                tarballs = [each.artifact for each in tree.node_packages_on(node_platform())]
                _keep_artifacts(fetcher, staged, tarballs or python_for(tree)[1])


def _keep_originals(staged: Path, locked: LockedPlugin, published: VerifiedTree) -> Seeded:
    """Add whatever it takes to get the published files back from the loaded ones."""
    folder = layout.plugin_folder(locked)
    tree = read_tree(staged / folder)
    loaded = records_of({path: file for path, file in tree.items() if not is_local_addition(path)})
    added = sorted(loaded.keys() - published.records.keys())
    kinds = {path: r.kind for path, r in sorted(published.records.items()) if r.kind != "file"}
    seeded = Seeded(locked.version, locked.digest, folder, locked.resolved.entry, added, kinds)
    changed = (path for path, record in published.records.items() if loaded.get(path) != record)
    write_tree({path: published.tree[path] for path in changed}, staged / seeded.originals)
    return seeded


def _keep_tarballs(fetcher: Fetcher, staged: Path, published: Tree, installed: Tree) -> None:
    """No hash covers an installed tree, so `sync` installs afresh from the checked tarballs."""
    present = set()
    for path, file in installed.items():
        if _PACKAGE_JSON.search(path):
            with suppress(Invalid):
                declared = parse_json_object(file.read(), path)
                present.add(f"{declared.get('name')}@{declared.get('version')}")
    named = named_packages(fetcher, published)
    _keep_artifacts(fetcher, staged, (x for x in named if x.integrity and str(x) in present))


def _keep_artifacts(fetcher: Fetcher, staged: Path, artifacts: Iterable[Artifact]) -> None:
    for artifact in artifacts:
        (target := staged / artifact_path(artifact)).parent.mkdir(exist_ok=True)
        shutil.copyfile(fetcher.artifact(artifact), target)
