"""Reviewing the step from one lock to another, and getting approval from policy or the user."""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from plugman.model.digest import is_kept
from plugman.model.ids import PluginId
from plugman.plugin.runs import Run
from plugman.policy.violations import ProjectPolicy
from plugman.project.lock import LockedPlugin, Lockfile
from plugman.project.manifest import Manifest
from plugman.project.selection import source_mismatch
from plugman.sources.fetch import Fetcher
from plugman.store.cache import Cache, VerifiedTree
from plugman.sync.changes import PluginChange
from plugman.system.errors import PlugmanError, Reporter
from plugman.system.threads import on_another_core

if TYPE_CHECKING:
    from plugman.project.review import Review, Version

_MANY_FILES = 40


class Side(NamedTuple):
    """The old or the new side of a review."""

    manifest: Manifest
    lock: Lockfile
    fetched: Mapping[PluginId, VerifiedTree] = {}


def reviews_between(
    fetcher: Fetcher, old: Side, new: Side, former_ids: Mapping[PluginId, PluginId]
) -> list["Review"]:
    """Review the locked plugins that have changed, and any that they or a baseline add."""
    former_ids = {**_renamed_dependencies(old.lock, new.lock), **former_ids}
    before = {id: old.lock.get(id) or old.lock.get(former_ids.get(id, id)) for id in new.lock}
    moved = [id for id, locked in before.items() if locked and locked != new.lock[id]]
    followed = {each.address for each in old.manifest.baselines}
    inherited = [id for id, spec in new.manifest.plugins.items() if spec.baseline in followed]
    moved += (added := [id for id in inherited if id in before and before[id] is None])
    for id in moved:
        gained = (each for each, _ in new.lock[id].dependencies if each in before)
        moved += [each for each in gained if before[each] is None and each not in moved]
    changed = {id: before[id] for id in moved}
    reviews = reviews_of(fetcher, old, new, changed, former_ids) if changed else []
    reviews = [each._replace(is_inherited=each.id in added) for each in reviews]
    newcomers = {each.id: each for each in reviews if each.old is None}
    return [
        each._replace(approved_by=_approval(fetcher.policy, _with_newcomers(each, newcomers)))
        if each.needs_approval
        else each
        for each in reviews
    ]


def _with_newcomers(moved: "Review", newcomers: Mapping[PluginId, "Review"]) -> list["Review"]:
    """Return a review, and those of the dependencies that it brings into the lock."""
    group, shown = [moved], {moved.id}
    for member in group:
        for id, _ in member.new.dependencies if member.new else ():
            if id in newcomers and id not in shown:
                group.append(newcomers[id])
                shown.add(id)
    return group


def _approval(policy: ProjectPolicy, group: Sequence["Review"]) -> str | None:
    """Name the policy that has approved an update and each dependency that it brings, if any."""
    approvals = [_approval_of(policy, each.old, each.new) for each in group if each.new]
    return approvals[0] if all(approvals) else None


def _approval_of(policy: ProjectPolicy, old: LockedPlugin | None, new: LockedPlugin) -> str | None:
    """Name the policy that has approved a release. A project's patch or filter is never covered."""
    origin = new.resolved.origin
    if new.transform.steps != (old.transform.steps if old else ()):
        return None
    if not origin.is_read_in_place and (rule := policy.mirror_approval()):
        return rule
    # A digest covers neither the packages that servers launch nor the publisher.
    is_rest_same = new.packages == (old.packages if old else ()) and (
        old is None or old.resolved.origin.place == origin.place
    )
    return policy.digest_approval(new) if is_rest_same else None


def reviews_of(
    fetcher: Fetcher,
    old: Side,
    new: Side,
    before: Mapping[PluginId, LockedPlugin | None],
    former_ids: Mapping[PluginId, PluginId],
) -> list["Review"]:
    """Review each of these plugins against its entry in `before`."""
    from plugman.project.review import Version, review

    differing = [
        id for id, was in before.items() if not was or not was.has_same_files(new.lock[id])
    ]
    olds = versions(fetcher, old, filter(None, (before[id] for id in differing)))
    news = versions(fetcher, new, (new.lock[id] for id in differing))
    return [
        review(
            olds.get(was.id, Version(was)) if was else None,
            news.get(id, Version(new.lock[id])),
            former_ids,
            all_text=fetcher.policy.rules.reviews_all_text,
        )
        for id, was in sorted(before.items(), key=lambda item: str(item[0]))
    ]


def versions(
    fetcher: Fetcher, side: Side, entries: Iterable[LockedPlugin]
) -> dict[PluginId, "Version"]:
    """Fetch these entries' files. A version whose files cannot be had says why."""
    from plugman.project.review import Version

    fetcher = fetcher.with_marketplaces(side.manifest.marketplaces)
    wanted = {locked.id: locked for locked in entries}
    errors = {id: source_mismatch(side.manifest, locked) for id, locked in wanted.items()}
    files = dict(side.fetched)
    # Together for speed; then one by one, so that a failure costs only its own plugin.
    with suppress(PlugmanError):
        absent = [each for id, each in wanted.items() if id not in files and not errors[id]]
        files |= fetcher.fetch(absent)
    for id in wanted.keys() - files.keys():
        try:
            # Nothing is fetched from a source that the manifest does not name.
            if not errors[id]:
                files |= fetcher.fetch([wanted[id]])
            elif cached := fetcher.cached(wanted[id]):
                files[id] = cached
        except PlugmanError as error:
            cause = error.__cause__
            errors[id] = (cause if isinstance(cause, PlugmanError) else error).message
    return {
        id: Version.of(each, *files[id]) if id in files else Version(each, unavailable=errors[id])
        for id, each in wanted.items()
    }


def scanning_meanwhile(
    moves: Sequence[PluginChange], side: Side, cache: Cache
) -> AbstractContextManager[None]:
    """Have `with_instructions` prepared while the body runs, if there is much to read."""
    # Reading a file that is not in memory would disturb this process's git.
    trees = {m.id: side.fetched[m.id].tree for m in moves if not m.old and m.id in side.fetched}
    ready = [m for m in moves if m.id in trees and all(map(is_kept, trees[m.id].values()))]
    due = [m for m in ready if (path := _scan_file(side.lock[m.id], cache)) and not path.exists()]
    if sum(len(trees[each.id]) for each in due) < _MANY_FILES:
        return nullcontext()
    return on_another_core(lambda: [with_instructions(each, side, cache) for each in due])


def _scan_file(locked: LockedPlugin, cache: Cache) -> Path | None:
    from plugman.plugin.instructions import REVISION

    return None if locked.transform.steps else cache.beside(locked, f"scan{REVISION}")


def with_instructions(move: PluginChange, side: Side, cache: Cache) -> PluginChange:
    """Add a newly locked plugin's scripts and instructions, which its lock entry does not list.

    They decide nothing, so those of a plugin as published are kept for the next project.
    """
    if move.old or move.id not in side.fetched:
        return move
    from plugman.plugin.instructions import beyond_the_lock

    locked = side.lock[move.id]
    saved = _scan_file(locked, cache)
    with suppress(OSError, TypeError, ValueError):
        if saved:
            rows = json.loads(saved.read_bytes())
            return move._replace(beyond_lock=[Run(*row) for row in rows])
    runs = beyond_the_lock(locked.plugin(side.fetched[move.id].tree))
    with suppress(OSError):
        if saved:
            saved.parent.mkdir(parents=True, exist_ok=True)
            saved.write_text(json.dumps([run[:4] for run in runs]), "ascii")
    return move._replace(beyond_lock=runs)


def _renamed_dependencies(old: Lockfile, new: Lockfile) -> dict[PluginId, PluginId]:
    """Map each renamed dependency to its former id, to review it against what it replaces."""
    former_ids = {}
    for id in old.keys() & new.keys():
        earlier = dict(old[id].renames)
        for declared, now in new[id].renames:
            if (former := earlier.get(declared, declared)) in old:
                former_ids[now] = former
    return former_ids


class ApprovalOptions(NamedTuple):
    yes: bool = False
    strict: bool = False
    """Whether a finding is fatal."""


DEFAULT_APPROVAL = ApprovalOptions()


def seek_approval(
    reporter: Reporter,
    reviews: Sequence["Review"],
    approval: ApprovalOptions | None,
    *,
    one_by_one: bool = False,
) -> bool:
    """Ask the user to accept these, or raise. Return False if they chose to go `one_by_one`."""
    if (approval and approval.yes) or not any(each.needs_approval for each in reviews):
        return True
    others = {"o": "one by one"} if one_by_one else {}
    answer = _ask(reporter, "Accept these changes in what plugins can run?", reviews, others)
    if answer is None:
        again = "run this again with `--yes`" if approval else "first run `plugman install --yes`"
        raise PlugmanError(
            "this changes what plugins can run, and requires approval; nothing was changed",
            f"to accept it, {again}",
            details=_lines(reviews),
        )
    if answer == "n":
        raise PlugmanError("not accepted; nothing was changed")
    return answer == "y"


def declined_of(
    reporter: Reporter, reviews: Sequence["Review"], accepted: list[list[LockedPlugin | None]]
) -> set[PluginId]:
    """Ask about each plugin, together with its new dependencies, unless it is in `accepted`.

    That list grows by the exact entries that were shown. The ids are those of the old lockfile.
    """
    newcomers = {each.id: each for each in reviews if each.old is None}
    declined = set()
    for moved in reviews:
        if moved.old is None and not moved.is_inherited:
            continue
        group = _with_newcomers(moved, newcomers)
        if (entries := [each.new for each in group]) in accepted:
            continue
        id = moved.old.id if moved.old else moved.id
        if _ask(reporter, f"{'Update' if moved.old else 'Add'} {id}?", group, {}) == "y":
            accepted.append(entries)
        else:
            declined.add(id)
    return declined


def _ask(
    reporter: Reporter, question: str, reviews: Sequence["Review"], others: Mapping[str, str]
) -> str | None:
    """Show reviews and return `y`, `n` or a key of `others`. None if there is nobody to ask."""
    from plugman.project.review import patch_lines

    choices = {"p": "show the patch", **others}
    prompt = f"{question} ({', '.join(f'{key}: {what}' for key, what in choices.items())}) [y/N]"
    risky = sum(each.needs_approval for each in reviews)
    headline = [f"{len(reviews)} plugins change, and approval is required for {risky}:"]
    answer = reporter.ask(prompt, [*(headline if others and reviews[1:] else ()), *_lines(reviews)])
    while answer not in (None, "", "y", "yes", "n", "no", *others):
        if answer == "p":
            reporter.show_patch(line for each in reviews for line in patch_lines(each))
        answer = reporter.ask(prompt)
    return None if answer is None else answer[:1] or "n"


def _lines(reviews: Sequence["Review"]) -> list[str]:
    from plugman.project.review import review_lines

    return [
        line for each in reviews for line in (each.title, *(f"  {x}" for x in review_lines(each)))
    ]
