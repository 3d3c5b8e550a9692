"""Whether a lock satisfies a manifest, judged from the two files alone."""

from collections.abc import Iterator

from plugman.model.diagnostics import Diagnostic
from plugman.model.errors import PlugmanError
from plugman.model.lock.entry import LockedPlugin, Lockfile
from plugman.model.lock.graph import crossings, reachable, show_chain
from plugman.model.manifest import Manifest, PluginSpec
from plugman.model.packages.locked import choices_for
from plugman.model.packages.request import requests_in
from plugman.model.plugin.filter import Filter
from plugman.model.plugin.patch import Patch
from plugman.model.sources import MarketplaceSource
from plugman.model.versions import ANY, satisfies


def inconsistencies(manifest: Manifest, lock: Lockfile) -> list[Diagnostic]:
    problems = [*_unmet_requirements(manifest, lock), *name_clashes(lock)]
    needed = reachable(lock, manifest.plugins)
    for id, locked in lock.items():
        if id not in needed:
            problems.append(Diagnostic("stray", f"{id} is locked, but nothing requires it", id))
        elif reason := source_mismatch(manifest, locked):
            problems.append(Diagnostic("source", reason, id))
        elif keys := _transform_mismatch(manifest.plugins.get(id, PluginSpec()), locked):
            message = f"{id} is not locked with the manifest's {keys}"
            problems.append(Diagnostic("unsatisfied", message, id))
        elif reason := _package_mismatch(manifest.plugins.get(id, PluginSpec()), locked):
            problems.append(Diagnostic.of(id, "unsatisfied", reason))
    for root in sorted(manifest.plugins.keys() & lock.keys()):
        problems += (
            Diagnostic(
                "untrusted", f"{show_chain(chain)} crosses marketplaces unallowed", chain[-1]
            )
            for chain in crossings(lock, root, manifest.plugins)
            if chain[-1].marketplace not in lock[root].trusts
        )
    return problems


def require_consistent(manifest: Manifest, lock: Lockfile, result: str) -> None:
    """`result` names what would be made from the lock."""
    if problems := inconsistencies(manifest, lock):
        raise PlugmanError(
            f"`plugman.lock` is out of date, so {result} would be wrong",
            "run `plugman lock` first",
            details=[problem.message for problem in problems],
        )


def source_mismatch(manifest: Manifest, locked: LockedPlugin) -> str | None:
    """Why this manifest rules out this lock entry, whatever its version."""
    resolved, id = locked.resolved, locked.id
    declared = manifest.marketplaces.get(id.marketplace)
    if declared is None:
        return f"{id} is locked, but the manifest has no marketplace `{id.marketplace}`"
    if reason := marketplace_mismatch(declared, locked):
        return reason
    wanted = manifest.plugins.get(id)
    if resolved.is_off_approved_commit and (wanted is None or wanted.range == ANY):
        return f"{id} is locked to another commit than the one that its catalog approved"
    return None


def marketplace_mismatch(declared: MarketplaceSource, locked: LockedPlugin) -> str | None:
    resolved, id = locked.resolved, locked.id
    if declared.as_locked() != resolved.marketplace:
        return f"{id} is locked from {resolved.marketplace}, but the manifest says {declared}"
    if resolved.source.is_local and not declared.is_local:
        return f"{id} is locked to a local path, which a remote marketplace cannot list"
    return None


def name_clashes(lock: Lockfile) -> Iterator[Diagnostic]:
    """The host knows a plugin by name alone, and names its skills by namespace."""
    owners: dict[tuple[int, str], LockedPlugin] = {}
    for _, locked in sorted(lock.items()):
        for key in enumerate((locked.id.name.lower(), locked.namespace.lower())):
            other = owners.setdefault(key, locked)
            if other is not locked:
                message = f"{other.id} and {locked.id} would share the name `{key[1]}` in the host"
                yield Diagnostic("name-clash", message, locked.id)
                break


def _transform_mismatch(wanted: PluginSpec, locked: LockedPlugin) -> str | None:
    if wanted.filter != locked.transform.step(Filter):
        return "`include` and `exclude`"
    return "`patch`" if bool(wanted.patch) != bool(locked.transform.step(Patch)) else None


def _package_mismatch(wanted: PluginSpec, locked: LockedPlugin) -> str | None:
    """A server with no tree is no mismatch: it is a finding."""
    trees, choices = locked.packages, wanted.packages
    if choices is None:
        return "its packages are locked, but the manifest turns that off" if trees else None
    is_chosen = all(each.chosen == choices_for(each.request, choices) for each in trees)
    if not is_chosen or set(choices) - {choice for each in trees for choice in each.chosen}:
        return "it is not locked with the manifest's `packages`"
    launched = requests_in(locked.runs) if trees else {}
    for each in trees:
        if each.request not in launched or not each.is_in_range:
            return f"the lock holds {each}, which none of its servers asks for"
    return None


def _unmet_requirements(manifest: Manifest, lock: Lockfile) -> Iterator[Diagnostic]:
    asked = [("the manifest", each) for each in manifest.requirements]
    asked += [(str(id), each) for id, locked in lock.items() for each in locked.dependencies]
    for requirer, (id, range_) in asked:
        if id not in lock:
            yield Diagnostic("not-locked", f"{requirer} requires {id}, which is not locked", id)
        elif not satisfies(lock[id].version, range_):
            version = lock[id].version or "no version"
            yield Diagnostic("unsatisfied", f"{requirer} requires {id} {range_}, not {version}", id)
