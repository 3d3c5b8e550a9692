"""Whether a lock answers a manifest, judged from the two files alone."""

from collections.abc import Iterator
from dataclasses import replace

from plugman.model.diagnostics import Problem
from plugman.model.lock.entry import Lock, Locked
from plugman.model.lock.graph import crossings, reach, show_chain
from plugman.model.manifest import Manifest
from plugman.model.resolved_source import Offer
from plugman.model.sources import as_locked, is_local
from plugman.model.versions import ANY, satisfies


def disagreements(manifest: Manifest, lock: Lock) -> list[Problem]:
    problems = [*_unmet_requirements(manifest, lock), *name_clashes(lock)]
    needed = reach(lock, manifest.plugins)
    for id, locked in lock.items():
        if id not in needed:
            problems.append(Problem("stray", f"{id} is locked, but nothing requires it", id))
        elif fault := source_fault(manifest, locked):
            problems.append(Problem("source", fault, id))
    for root in sorted(manifest.plugins.keys() & lock.keys()):
        problems += (
            Problem("untrusted", f"{show_chain(chain)} crosses marketplaces unallowed", chain[-1])
            for chain in crossings(lock, root, manifest.plugins)
            if chain[-1].marketplace not in lock[root].trusts
        )
    return problems


def source_fault(manifest: Manifest, locked: Locked) -> str | None:
    """Why this block cannot stand under this manifest, whatever its version."""
    offer, id = locked.offer, locked.id
    declared = manifest.marketplaces.get(id.marketplace)
    if declared is None:
        return f"{id} is locked, but the manifest has no marketplace `{id.marketplace}`"
    if as_locked(declared) != offer.marketplace:
        return f"{id} is locked from {offer.marketplace}, but the manifest says {declared}"
    if is_local(offer.source) and not is_local(declared):
        return f"{id} is locked to a local path, which a remote marketplace cannot list"
    wanted = manifest.plugins.get(id)
    if offer.is_off_approved_commit and (wanted is None or wanted.range == ANY):
        return f"{id} is locked to another commit than the one that its catalog approved"
    return None


def name_clashes(lock: Lock) -> Iterator[Problem]:
    """The host knows a plugin by name alone, and names its skills by namespace."""
    owners: dict[tuple[int, str], Locked] = {}
    for _, locked in sorted(lock.items()):
        for key in enumerate((locked.id.name.lower(), locked.namespace.lower())):
            other = owners.setdefault(key, locked)
            if other is not locked:
                message = f"{other.id} and {locked.id} would share the name `{key[1]}` in the host"
                yield Problem("name-clash", message, locked.id)
                break


def _unmet_requirements(manifest: Manifest, lock: Lock) -> Iterator[Problem]:
    asked = [("the manifest", each) for each in manifest.requirements]
    asked += [(str(id), each) for id, locked in lock.items() for each in locked.dependencies]
    for asker, (id, range_) in asked:
        if id not in lock:
            yield Problem("not-locked", f"{asker} requires {id}, which is not locked", id)
        elif not satisfies(lock[id].version, range_):
            version = lock[id].version or "no version"
            yield Problem("unsatisfied", f"{asker} requires {id} {range_}, not {version}", id)


def offer_of(locked: Locked, manifest: Manifest) -> Offer:
    """A block's offer with its marketplace's full source, which a lock may have shortened."""
    source = manifest.marketplaces.get(locked.id.marketplace, locked.offer.marketplace)
    return replace(locked.offer, marketplace=source)
