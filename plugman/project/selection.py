"""What follows from a manifest and a lock alone, with no other file.

That is whether the lock satisfies the manifest, which of its plugins this machine installs and
loads, and how one person's files lie over the team's. A lock's dependency graph may have cycles,
and may be incomplete.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from plugman.model.diagnostics import Diagnostic
from plugman.model.ids import Ban, PluginId, satisfies
from plugman.model.sources import MarketplaceSource
from plugman.plugin.launchers import requests_in
from plugman.plugin.transform import Filter, Patch
from plugman.project.lock import BuiltinPlugin, EditablePlugin, LockedPlugin, Lockfile, PluginEntry
from plugman.project.manifest import Group, Manifest, PersonalManifest, PluginSpec
from plugman.system.errors import Invalid, PlugmanError
from plugman.system.text import without_secrets

Parents = Mapping[PluginId, PluginId | None]


def reachable(lock: Lockfile, roots: Iterable[PluginId], stop: Container[PluginId] = ()) -> Parents:
    """Every locked plugin that the roots need, with its parent on a shortest chain."""
    parents: dict[PluginId, PluginId | None] = {id: None for id in roots if id in lock}
    queue = deque(parents)
    while queue:
        parent = queue.popleft()
        for id, _ in lock[parent].dependencies:
            if id in lock and id not in parents and id not in stop:
                parents[id] = parent
                queue.append(id)
    return parents


def without_optional(lock: Lockfile, ids: Container[PluginId]) -> Lockfile:
    """Return the lock as if no plugin had any of these as an optional dependency."""
    return {
        id: each.with_optional(
            [need for need in each.dependencies if need.id in each.optional and need.id not in ids]
        )
        for id, each in lock.items()
    }


def chain_to(id: PluginId, parents: Parents) -> list[PluginId]:
    """Return the plugins that lead from a root to this one."""
    chain = [id]
    while (parent := parents[chain[-1]]) is not None:
        chain.append(parent)
    return chain[::-1]


def crossings(
    lock: Lockfile, root: PluginId, direct: Container[PluginId]
) -> Iterator[list[PluginId]]:
    """The chains from a root that end in another marketplace, at a plugin nobody chose."""
    parents = reachable(lock, [root], stop=direct)
    for id in parents:
        if id.marketplace != root.marketplace:
            yield chain_to(id, parents)


def show_chain(chain: Iterable[object]) -> str:
    return " -> ".join(map(str, chain))


def inconsistencies(manifest: Manifest, lock: Lockfile) -> list[Diagnostic]:
    """Return every way in which the lock does not satisfy the manifest."""
    recorded = [each.address for each in manifest.baselines]
    for address in (
        each for each in map(without_secrets, manifest.extends) if each not in recorded
    ):
        return [Diagnostic("not-locked", f"the manifest extends `{address}`, which is not locked")]
    problems = [*_unmet_requirements(manifest, lock), *name_clashes(lock)]
    needed = reachable(lock, manifest.plugins)
    for id, locked in lock.items():
        if id not in needed:
            problems.append(Diagnostic("stray", f"{id} is locked, but nothing requires it", id))
        elif reason := source_mismatch(manifest, locked):
            problems.append(Diagnostic("source", reason, id))
        elif (baseline := manifest.held.get(id)) and baseline.digest_of(id) != locked.digest:
            message = f"{id} is not locked as the baseline `{baseline.address}` has it"
            problems.append(Diagnostic("unsatisfied", message, id))
        elif keys := _transform_mismatch(manifest.plugins.get(id, PluginSpec()), locked):
            message = f"{id} is not locked with the manifest's {keys}"
            problems.append(Diagnostic("unsatisfied", message, id))
        elif reason := _package_mismatch(manifest.plugins.get(id, PluginSpec()), locked):
            problems.append(Diagnostic.of(id, "unsatisfied", reason))
    for root in sorted(manifest.plugins.keys() & lock.keys()):
        for chain in crossings(lock, root, manifest.plugins):
            if chain[-1].marketplace not in lock[root].trusts:
                message = f"{show_chain(chain)} crosses marketplaces unallowed"
                problems.append(Diagnostic("untrusted", message, chain[-1]))
    return problems


def require_consistent(manifest: Manifest, lock: Lockfile, result: str) -> None:
    """Raise if the lock is out of date. `result` names what would be made from it."""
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
    wanted = manifest.plugins.get(id, PluginSpec())
    if wanted.commit and not locked.pin.startswith(wanted.commit):
        return f"{id} is locked at {locked.pin[:12]}, but the manifest pins it to {wanted.commit}"
    if resolved.is_off_approved_commit and not wanted.chooses_release:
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
    """Yield the pairs of plugins that a host cannot tell apart, by name or by skill namespace."""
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
    """Why its locked packages are not what is asked for. A server with none is only a finding."""
    trees, choices = locked.packages, wanted.packages
    if choices is None:
        return "its packages are locked, but the manifest turns that off" if trees else None
    if not trees and not choices:
        return None
    from plugman.project.launched import choices_for

    launched = requests_in(locked.runs)
    is_chosen = all(each.chosen == choices_for(each.request, choices, launched) for each in trees)
    if not is_chosen or set(choices) - {choice for each in trees for choice in each.chosen}:
        return "it is not locked with the manifest's `packages`"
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


class Selected(NamedTuple):
    """One plugin that this machine installs."""

    locked: PluginEntry
    enabled: bool
    """Whether it loads in every folder of the project."""
    direct: bool
    groups: tuple[str, ...] = ()
    """The groups that load it, if no plugin outside a group does."""

    @property
    def is_offered(self) -> bool:
        """Whether the environment lists it, so that a folder or a session can switch it on."""
        return bool(self.reach)

    @property
    def reach(self) -> bool | tuple[str, ...]:
        """Where it loads: True for everywhere, or else with these groups."""
        return self.enabled or self.groups


class Withheld(Selected):
    """A plugin that a ban keeps from loading. It is neither fetched nor built.

    It stays in the set as a disabled one, so that the hosts go on masking other copies of it.
    """

    ban: Ban
    culprit: PluginId
    """The banned plugin: this one, or one that it depends on."""
    why: str
    fix: str
    was_enabled: bool | None
    """None if that is not known."""

    @classmethod
    def of(cls, selected: Selected, ban: Ban, culprit: PluginEntry) -> "Withheld":
        self = cls(selected.locked, enabled=False, direct=selected.direct)
        self.ban, self.culprit, self.why = ban, culprit.id, ban.verdict(culprit)
        self.was_enabled = selected.was_enabled if isinstance(selected, cls) else selected.enabled
        if culprit.id != self.locked.id:
            self.why = f"{self.locked} needs {culprit}, which is banned"
        return self

    def ban_json(self) -> dict[str, str]:
        return {"plugin": str(self.culprit), "reason": self.ban.reason, "origin": self.ban.origin}


Selection: TypeAlias = Mapping[PluginId, Selected]


def locked_in(selection: Selection) -> dict[PluginId, LockedPlugin]:
    """The plugins with files to check by a digest: all but the editable and the withheld ones."""
    return {
        id: each.locked
        for id, each in selection.items()
        if isinstance(each.locked, LockedPlugin) and not isinstance(each, Withheld)
    }


def withheld_in(selection: Selection) -> dict[PluginId, Withheld]:
    return {id: each for id, each in selection.items() if isinstance(each, Withheld)}


def editables_in(selection: Selection) -> list[EditablePlugin]:
    return [s.locked for s in selection.values() if isinstance(s.locked, EditablePlugin)]


def select(
    manifest: Manifest, lock: Lockfile, find_builtin: Callable[[PluginId], BuiltinPlugin | None]
) -> Selection:
    """Return the plugins that this machine installs, and whether each loads.

    A dependency is enabled exactly when something enabled needs it. A plugin whose groups are all
    off is installed like any other, and is not enabled.
    """
    for builtin in filter(None, map(find_builtin, sorted(manifest.builtins))):
        lock = {**lock, builtin.id: builtin}
        for clash in name_clashes(lock):
            raise Invalid(clash.message, f"run `plugman remove {builtin.id}`")
    asked = manifest.wanted
    roots = {id: w for id, w in sorted(asked.items()) if id in lock and w.applies_here}
    switched_on = [
        id
        for id, wanted in roots.items()
        if (lock[id].default_enabled if wanted.enabled is None else wanted.enabled)
    ]
    graph = without_optional(lock, {id for id, each in roots.items() if each.enabled is False})
    needed = reachable(graph, switched_on)
    for id, wanted in roots.items():
        if wanted.enabled is False and id in needed:
            chain = chain_to(id, needed)
            raise Invalid(
                f"{id} cannot be disabled while {chain[0]} needs it ({show_chain(chain)})",
                f"run `plugman disable {chain[0]} {id}`, or `plugman enable {id}`",
            )
    ungrouped = reachable(graph, (id for id in switched_on if not roots[id].groups))
    groups = defaultdict[PluginId, list[str]](list)
    for name in sorted({name for id in switched_on for name in roots[id].groups}):
        members = (id for id in switched_on if name in roots[id].groups)
        for id in reachable(graph, members).keys() - ungrouped.keys():
            groups[id].append(name)
    selection = {
        id: Selected(lock[id], id in ungrouped, id in asked, tuple(groups[id]))
        for id in sorted(reachable(lock, roots), key=str)
    }
    return with_groups(selection, {name for name, each in manifest.groups.items() if each.enabled})


def with_groups(selection: Selection, names: Collection[str]) -> Selection:
    """Return the set with the plugins of these groups enabled too."""
    return {
        id: each._replace(enabled=True) if any(name in names for name in each.groups) else each
        for id, each in selection.items()
    }


class Overlay(NamedTuple):
    """One person's files laid over the team's.

    The team's lock entry wins wherever both have one. A personal plugin that does not fit is left
    out, so the team's set always installs, and no branch switch has to rewrite a personal file.
    """

    manifest: Manifest
    lock: Lockfile
    left_out: Mapping[PluginId, str] = {}
    """The personal plugins that do not fit, with the reason."""
    masked: frozenset[PluginId] = frozenset()
    """Those that are switched off and in neither lock: global plugins, or a host's own."""
    overruled: Mapping[PluginId, str] = {}
    """Those that policy keeps on, with the reason."""
    off_with: Mapping[PluginId, PluginId] = {}
    """Each plugin that is off because it needs one that is switched off."""
    excluded: Mapping[PluginId, tuple[str, ...]] = {}
    """The components of the team's plugins that this person does without."""


def with_additions(team: Manifest, lock: Lockfile, personal: Manifest) -> Manifest:
    """The personal plugins under the team's settings. The team pins those that it locks too."""
    plugins = {
        id: PluginSpec(markers=spec.markers, enabled=spec.enabled, groups=spec.groups)
        if id in lock
        else spec
        for id, spec in personal.plugins.items()
    }
    marketplaces = {**personal.marketplaces, **team.marketplaces}
    groups = dict(team.groups)
    for name, (paths, enabled) in personal.groups.items():
        shared = groups.get(name, Group())
        groups[name] = Group(shared.paths + paths, shared.enabled if enabled is None else enabled)
    return replace(
        team, marketplaces=marketplaces, plugins=plugins, builtins=personal.builtins, groups=groups
    )


def overlay(
    team: Manifest,
    lock: Lockfile,
    personal: PersonalManifest,
    personal_lock: Lockfile,
    disabling_refusal: Callable[[PluginId], str | None],
) -> Overlay:
    """Merge both pairs of files. `disabling_refusal` says why policy keeps a plugin on."""
    own = with_additions(team, lock, personal.additions)
    filters = {id: spec.filter for id, spec in personal.additions.plugins.items() if id in lock}
    excluded = {id: each.exclude for id, each in filters.items() if each and each.exclude}
    base = replace(own, plugins=team.plugins, builtins={**team.builtins, **own.builtins})
    manifest, lock, left_out = _add_what_fits(base, lock, own.plugins, personal_lock)
    plugins, choices = dict(manifest.plugins), personal.choices

    def switch(id: PluginId, enabled: bool | None) -> None:
        plugins[id] = replace(plugins.get(id, PluginSpec()), enabled=enabled)

    def is_on(id: PluginId) -> bool:
        enabled = plugins[id].enabled
        return plugins[id].applies_here and (
            lock[id].default_enabled if enabled is None else enabled
        )

    for id in lock.keys() & choices.keys():
        switch(id, True if choices[id] else plugins.get(id, PluginSpec()).enabled)
        if choices[id] and id not in own.plugins.keys() - team.plugins.keys():
            plugins[id] = replace(plugins[id], groups=())
    overruled = {id: reason for id in excluded if (reason := disabling_refusal(id))}
    excluded = {id: each for id, each in excluded.items() if id not in overruled}
    graph = without_optional(lock, {id for id, on in choices.items() if not on})
    off_with, masked = dict[PluginId, PluginId](), set()
    for id in sorted(id for id, on in choices.items() if not on and id not in own.builtins):
        users = [r for r in plugins if r != id and id in reachable(graph, [r]) and is_on(r)]
        if reason := next(filter(None, map(disabling_refusal, [id, *users])), None):
            overruled[id] = reason
            if id in plugins:
                switch(id, True)
        elif id in lock:
            off_with |= {each: id for each in users if choices.get(each) is not False}
            for each in (id, *users):
                switch(each, False)
        else:
            masked.add(id)
    # What the team has disabled comes on for a plugin that this person has chosen.
    chosen = (own.plugins.keys() | choices.keys()) & plugins.keys() & lock.keys()
    for id in (
        reachable(without_optional(lock, plugins), filter(is_on, chosen)).keys() & plugins.keys()
    ):
        if plugins[id].enabled is False:
            switch(id, None)
    manifest = replace(manifest, plugins=plugins)
    return Overlay(manifest, lock, left_out, frozenset(masked), overruled, off_with, excluded)


def _add_what_fits(
    manifest: Manifest,
    lock: Lockfile,
    wanted: Mapping[PluginId, PluginSpec],
    personal_lock: Lockfile,
) -> tuple[Manifest, Lockfile, dict[PluginId, str]]:
    """Add each personal plugin that leaves the lock consistent, and say why the others do not."""
    both, of_the_team = {**personal_lock, **lock}, set(inconsistencies(manifest, lock))
    waiting = dict.fromkeys(sorted(wanted.keys() - manifest.plugins.keys()), "")
    # One plugin may fit only once another, from a marketplace that it does not trust, is in.
    for id in [*waiting, *reversed(waiting)]:
        if id in waiting:
            with_it = replace(manifest, plugins={**manifest.plugins, id: wanted[id]})
            entries = {**lock, **{each: both[each] for each in reachable(both, [id])}}
            if new := [p for p in inconsistencies(with_it, entries) if p not in of_the_team]:
                waiting[id] = new[0].message
            else:
                manifest, lock = with_it, entries
                del waiting[id]
    return manifest, lock, waiting
