"""One person's files laid over the team's.

The team's lock entry wins wherever both have one. A personal plugin that does not fit is left
out, so the team's set always installs, and no branch switch has to rewrite a personal file.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

from plugman.model.ids import PluginId
from plugman.model.lock.consistency import inconsistencies
from plugman.model.lock.entry import Lockfile
from plugman.model.lock.graph import reachable
from plugman.model.manifest import Manifest, PluginSpec
from plugman.model.personal import PersonalManifest


class Overlay(NamedTuple):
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


def with_additions(team: Manifest, lock: Lockfile, personal: Manifest) -> Manifest:
    """The personal plugins under the team's settings. The team pins those that it locks too."""
    plugins = {
        id: PluginSpec(markers=spec.markers, enabled=spec.enabled) if id in lock else spec
        for id, spec in personal.plugins.items()
    }
    marketplaces = {**personal.marketplaces, **team.marketplaces}
    return replace(team, marketplaces=marketplaces, plugins=plugins, builtins=personal.builtins)


def overlay(
    team: Manifest,
    lock: Lockfile,
    personal: PersonalManifest,
    personal_lock: Lockfile,
    disabling_refusal: Callable[[PluginId], str | None],
) -> Overlay:
    own = with_additions(team, lock, personal.additions)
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
    overruled, off_with, masked = {}, dict[PluginId, PluginId](), set()
    for id in sorted(id for id, on in choices.items() if not on and id not in own.builtins):
        users = [r for r in plugins if r != id and id in reachable(lock, [r]) and is_on(r)]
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
    for id in reachable(lock, filter(is_on, chosen)).keys() & plugins.keys():
        if plugins[id].enabled is False:
            switch(id, None)
    manifest = replace(manifest, plugins=plugins)
    return Overlay(manifest, lock, left_out, frozenset(masked), overruled, off_with)


def _add_what_fits(
    manifest: Manifest,
    lock: Lockfile,
    wanted: Mapping[PluginId, PluginSpec],
    personal_lock: Lockfile,
) -> tuple[Manifest, Lockfile, dict[PluginId, str]]:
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
