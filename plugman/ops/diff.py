"""Compares the working lockfile with the one at a git revision."""

from pathlib import Path

from plugman.context import ProjectState
from plugman.installer.fetch import Fetcher
from plugman.installer.rescan import rescanned
from plugman.locking.review import Side, reviews_of, versions
from plugman.model.errors import PlugmanError
from plugman.model.lock.diff import Review, RunChange
from plugman.model.lock.file import LOCK_NAME, parse_lock
from plugman.model.manifest import MANIFEST_NAME, Manifest
from plugman.model.tree.digest import differences
from plugman.store.checkout import Checkout


def diff(state: ProjectState, revision: str, *, with_removed_files: bool = False) -> list[Review]:
    new, old = Side(*state.require_locked()), _side_at(state.project.root, revision)
    fetcher = Fetcher.of(state)
    before = {id: old.lock.get(id) for id in new.lock if old.lock.get(id) != new.lock[id]}
    reviews = []
    for each in reviews_of(fetcher, old, new, before, {}):
        was, now = (entry and rescanned(state.environment, entry) for entry in (each.old, each.new))
        reviews.append(each._replace(old=was, new=now))
    removed = [locked for id, locked in old.lock.items() if id not in new.lock]
    had = versions(fetcher, old, removed if with_removed_files else ())
    for locked in (rescanned(state.environment, each) for each in removed):
        gone = Review(locked.id, locked, None, [RunChange("-", str(run)) for run in locked.runs])
        if version := had.get(locked.id):
            gone = gone._replace(files=differences(version.records, {}), trees=(version.tree, {}))
        reviews.append(gone)
    return sorted(reviews, key=lambda each: str(each.id))


def _side_at(project: Path, revision: str) -> Side:
    checkout = Checkout.around(project)
    if checkout is None:
        raise PlugmanError(
            f"`{project}` is not in a git repository, so there is no earlier lock to compare with",
            "to look ahead instead, run `plugman update --dry-run`",
        )
    if (commit := checkout.commit(revision)) is None:
        raise PlugmanError(
            f"`{revision}` is not a commit in this repository",
            "check the name; a shallow clone has to fetch it first",
        )
    manifest, lock = (checkout.read(commit, project / name) for name in (MANIFEST_NAME, LOCK_NAME))
    return Side(
        Manifest.parse(manifest or b"", f"{revision}:{MANIFEST_NAME}"),
        {} if lock is None else parse_lock(lock, f"{revision}:{LOCK_NAME}"),
    )
