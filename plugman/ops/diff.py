"""Compares the working lockfile with the one at a git revision."""

from collections.abc import Iterator
from pathlib import Path

from plugman.context import ProjectState
from plugman.installer.fetch import Fetcher
from plugman.installer.rescan import rescanned
from plugman.locking.review import Side, reviews_of, versions
from plugman.model import limits
from plugman.model.errors import PlugmanError
from plugman.model.lock.diff import Review, RunChange
from plugman.model.lock.file import LOCK_NAME, parse_lock
from plugman.model.manifest import MANIFEST_NAME, Manifest
from plugman.model.tree.digest import differences
from plugman.model.tree.files import File
from plugman.model.tree.patch import hunks
from plugman.model.tree.unified_diff import MODES, split_lines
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


def patch(review: Review) -> Iterator[str]:
    """The lines of a unified diff of its files."""
    for _, path in review.files:
        old, new = (tree.get(path) for tree in review.trees)
        names = [
            f"{side}/{review.id}/{path}" if file else "/dev/null"
            for side, file in (("a", old), ("b", new))
        ]
        yield f"diff a/{review.id}/{path} b/{review.id}/{path}"
        if old and new and old.kind != new.kind:
            yield from (f"old mode {MODES[old.kind]}", f"new mode {MODES[new.kind]}")
        elif new and not old:
            yield f"new file mode {MODES[new.kind]}"
        texts = _lines(old), _lines(new)
        if texts[0] is None or texts[1] is None:
            yield f"Binary or very large files {names[0]} and {names[1]} differ"
        elif texts[0] != texts[1]:
            yield from (f"--- {names[0]}", f"+++ {names[1]}", *hunks(texts[0], texts[1]))


def _lines(file: File | None) -> list[str] | None:
    data = file.read() if file else b""
    if len(data) > limits.MIB or b"\0" in data:
        return None
    return split_lines(data.decode(errors="backslashreplace"))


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
