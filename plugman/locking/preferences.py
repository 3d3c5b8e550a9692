"""Preferences: the entries of the old lockfile that resolution keeps where it can."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TypeAlias

from plugman.installer.changes import PluginChange
from plugman.installer.fetch import Fetcher
from plugman.locking.freshness import has_changed_locally
from plugman.model.errors import Invalid
from plugman.model.ids import PluginId
from plugman.model.lock.consistency import source_mismatch
from plugman.model.lock.entry import LockedPlugin, Lockfile
from plugman.model.lock.file import conflict_sides, parse_lock, require_rewritable
from plugman.model.manifest import Manifest
from plugman.model.plugin.components import Components
from plugman.model.versions import precedence

Preferences: TypeAlias = Mapping[PluginId, Sequence[LockedPlugin]]


def preferences_of(lock: Lockfile) -> Preferences:
    return {id: [locked] for id, locked in lock.items()}


def preferences_of_both_sides(
    fetcher: Fetcher, manifest: Manifest, conflicted: bytes
) -> Preferences:
    """The entries of a lockfile with conflict markers. Of two for one plugin, the newer leads."""
    sides = conflict_sides(conflicted)
    ours, theirs = map(_side, sides)
    for side in sides:
        require_rewritable(side)
    preferences = defaultdict[PluginId, list[LockedPlugin]](list)
    for id in sorted(ours.keys() | theirs.keys()):
        entries = [side[id] for side in (ours, theirs) if id in side]
        if entries[0] == entries[-1]:
            preferences[id] = entries[:1]
            continue
        # Git merges the lines outside the markers, so either side may be a mixture.
        for locked in sorted(entries, key=lambda each: precedence(each.version), reverse=True):
            with suppress(Invalid):
                if source_mismatch(manifest, locked) is None:
                    tree = fetcher.fetch([locked])[id].tree
                    components = Components(locked.plugin(tree))
                    preferences[id].append(locked.recomputed(components))
    return preferences


def still_valid(
    fetcher: Fetcher, manifest: Manifest, preferences: Preferences, *, look_again: bool
) -> Preferences:
    """Without the entries whose source has changed, in the manifest or on this disk."""
    return {
        id: [
            locked
            for locked in entries
            if source_mismatch(manifest, locked) is None
            and not (look_again and has_changed_locally(fetcher, locked))
        ]
        for id, entries in preferences.items()
    }


def keep_if_unchanged(new: LockedPlugin, old_entries: Sequence[LockedPlugin]) -> LockedPlugin:
    """Keep the old commit while the plugin is the same, so that its entry does not change."""
    for old in old_entries:
        same_plugin = (
            replace(new, resolved=old.resolved, trusts=old.trusts, packages=old.packages) == old
        )
        same_place = old.resolved.source.place == new.resolved.source.place
        same_release = old.resolved.released_version in (None, new.resolved.released_version)
        # A file that was replaced at its URL can no longer be had.
        was, now = old.resolved.revision, new.resolved.revision
        is_replaced = was.release == now.release and was.integrity != now.integrity
        is_withdrawn = is_replaced or PluginChange(new.id, old, new).moved_tag
        if same_plugin and same_place and same_release and not is_withdrawn:
            return old.with_runs_of(new) if old.has_mismatched_runs(new) else old
    return new


def _side(data: bytes) -> Lockfile:
    try:
        return parse_lock(data)
    except Invalid as error:
        raise Invalid(
            f"cannot resolve the merge conflict: on one side, {error.message}",
            "take one side with `git checkout --ours plugman.lock`, then run `plugman lock`",
        ) from None
