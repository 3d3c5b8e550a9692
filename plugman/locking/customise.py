"""Giving resolved plugins the patch and the filter that the manifest asks for."""

from collections.abc import Mapping
from dataclasses import replace

from plugman.context import ProjectState
from plugman.installer.fetch import Fetcher
from plugman.locking.provider import Metadata
from plugman.model.errors import Invalid, did_you_mean
from plugman.model.ids import PluginId
from plugman.model.lock.entry import LockedPlugin
from plugman.model.manifest import PluginSpec
from plugman.model.plugin.components import Components
from plugman.model.plugin.filter import Filter, matches
from plugman.model.plugin.patch import Patch
from plugman.model.plugin.transform import Transform
from plugman.model.plugin.validation import check_loadable
from plugman.model.tree.files import Tree
from plugman.model.tree.paths import name_some
from plugman.store.patches import read_patch


def customised(
    state: ProjectState, fetcher: Fetcher, chosen: Mapping[PluginId, Metadata]
) -> dict[PluginId, Metadata]:
    """It follows resolution, so a patch that does not apply never picks an older version."""
    result = dict(chosen)
    for id, (locked, warnings, files) in sorted(chosen.items()):
        spec = state.manifest.plugins.get(id, PluginSpec())
        patch = spec.patch and _patch(state, spec.patch)
        steps = tuple(step for step in (patch, spec.filter) if isinstance(step, Patch | Filter))
        if steps != locked.transform.steps:
            files = files or fetcher.fetch([locked])[id]
            try:
                locked = _with_steps(state, locked, files.tree, spec, Transform(steps))
            except Invalid as error:
                raise error.within(f"cannot install {locked}") from None
            result[id] = Metadata(locked, warnings, files)
    return result


def _patch(state: ProjectState, path: str) -> Patch:
    pending = state.patches.get(path)
    return Patch.parse(pending, path) if pending else read_patch(state.project, path)


def _with_steps(
    state: ProjectState, locked: LockedPlugin, tree: Tree, spec: PluginSpec, transform: Transform
) -> LockedPlugin:
    from plugman.model.plugin.parts import component_names, missed_components

    locked = replace(locked, transform=transform)
    try:
        patched = locked.patched(tree)
    except Invalid as error:
        raise error.within(
            f"the patch `{spec.patch}` does not apply",
            "correct the patch file, or remove the `patch` key and make the edit again with "
            f"`plugman patch {locked.id}`",
        ) from None
    if spec.filter:
        _check_names(spec.filter, component_names(patched), _locked_filter(state, locked.id))
        for name, path, _ in missed_components(patched, spec.filter):
            state.reporter.warn(
                f"{locked.id}: what you chose refers to `{path}`, which is left out with `{name}`",
                f"if it needs that file, take `{name}` too",
            )
    components = Components(locked.plugin(tree))
    try:
        check_loadable(components)
    except Invalid as error:
        raise Invalid(f"with this project's changes, {error.message}") from None
    return locked.recomputed(components)


def _locked_filter(state: ProjectState, id: PluginId) -> Filter:
    try:
        return state.lock[id].transform.step(Filter) or Filter()
    except (KeyError, Invalid):
        return Filter()


def _check_names(wanted: Filter, names: list[str], locked: Filter) -> None:
    """What was excluded may since have gone, and a kind or a wildcard guards against newcomers."""
    exact = (each for each in wanted.exclude if "/" in each and "*" not in each)
    new = [each for each in exact if each not in locked.exclude]
    for key, patterns in (("include", wanted.include), ("exclude", new)):
        for pattern in patterns:
            if not any(matches(pattern, name) for name in names):
                offered = f"it has {name_some(names, 12)}" if names else "it has no components"
                hints = did_you_mean(pattern, names) or (offered,)
                raise Invalid(f"`{pattern}` in `{key}` matches none of its components", *hints)
