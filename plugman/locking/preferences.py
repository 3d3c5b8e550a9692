"""What a new lock inherits from the old one."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TypeAlias

from plugman.context import Context
from plugman.installer.changes import Move
from plugman.installer.fetch import obtain
from plugman.locking.freshness import has_changed_locally
from plugman.model.errors import Invalid
from plugman.model.ids import PluginId
from plugman.model.lock.consistency import source_fault
from plugman.model.lock.entry import Lock, Locked
from plugman.model.lock.file import conflict_sides, parse_lock, require_rewritable
from plugman.model.manifest import Manifest
from plugman.model.plugin.components import Components
from plugman.model.plugin.plugin import Plugin
from plugman.model.versions import precedence

Pins: TypeAlias = Mapping[PluginId, Sequence[Locked]]


def pins_of(lock: Lock) -> Pins:
    return {id: [locked] for id, locked in lock.items()}


def pins_of_both_sides(context: Context, manifest: Manifest, conflicted: bytes) -> Pins:
    """The blocks of a lock with merge-conflict markers. Of two for one plugin, the newer leads."""
    sides = conflict_sides(conflicted)
    ours, theirs = map(_side, sides)
    for side in sides:
        require_rewritable(side)
    pins = defaultdict[PluginId, list[Locked]](list)
    for id in sorted(ours.keys() | theirs.keys()):
        blocks = [side[id] for side in (ours, theirs) if id in side]
        if blocks[0] == blocks[-1]:
            pins[id] = blocks[:1]
            continue
        # Git merges the lines outside the markers, so either side may be a mixture.
        for locked in sorted(blocks, key=lambda each: precedence(each.version), reverse=True):
            with suppress(Invalid):
                if source_fault(manifest, locked) is None:
                    tree = obtain(context, manifest, [locked])[id].tree
                    components = Components(Plugin(id, tree, locked.offer.entry))
                    pins[id].append(locked.recomputed(components))
    return pins


def still_valid(context: Context, manifest: Manifest, pins: Pins, *, look_again: bool) -> Pins:
    """Without the blocks whose source has changed, in the manifest or on this disk."""
    return {
        id: [
            locked
            for locked in blocks
            if source_fault(manifest, locked) is None
            and not (look_again and has_changed_locally(context, manifest, locked))
        ]
        for id, blocks in pins.items()
    }


def steadied(new: Locked, old_blocks: Sequence[Locked]) -> Locked:
    """Keep the old commit while the plugin is the same, so that its block does not change."""
    for old in old_blocks:
        same_plugin = replace(new, offer=old.offer, trusts=old.trusts) == old
        same_place = old.offer.source.place == new.offer.source.place
        same_release = old.offer.released_version in (None, new.offer.released_version)
        # A file that was replaced at its address can no longer be had.
        was, now = old.offer.revision, new.offer.revision
        is_replaced = was.release == now.release and was.integrity != now.integrity
        is_withdrawn = is_replaced or Move(new.id, old, new).moved_tag
        if same_plugin and same_place and same_release and not is_withdrawn:
            return old.with_runs_of(new) if old.has_false_runs(new) else old
    return new


def _side(data: bytes) -> Lock:
    try:
        return parse_lock(data)
    except Invalid as error:
        raise Invalid(
            f"cannot mend the merge conflict: on one side, {error.message}",
            "take one side with `git checkout --ours plugman.lock`, then run `plugman lock`",
        ) from None
