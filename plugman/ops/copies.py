"""Giving every selected plugin a sound working copy."""

from plugman.model.errors import Invalid
from plugman.model.ids import PluginId
from plugman.model.manifest import Manifest
from plugman.model.selection import Selection
from plugman.ops.context import Context
from plugman.ops.supply import obtain_with_modules
from plugman.store.atomic import Batch
from plugman.store.workcopy import WorkingCopy


def build_copies(
    context: Context, manifest: Manifest, selection: Selection, *, reinstall: bool = False
) -> list[PluginId]:
    """Returns the plugins whose copy had to be built."""
    environment = context.environment
    blocks = (each.locked for each in selection.values() if not each.locked.editable)
    copies = map(environment.working_copy, blocks)
    needed = [copy for copy in copies if reinstall or not copy.is_sound()]
    provided = obtain_with_modules(context, manifest, [copy.locked for copy in needed])
    built = []
    with Batch(environment.staging_area) as batch:
        for copy in needed:
            files, modules = provided[copy.locked.id]
            if modules is None and not reinstall and _lacks_only_modules(copy):
                continue
            try:
                copy.build(files, batch, modules)
            except Invalid as error:
                raise error.within(f"cannot install {copy.locked}") from None
            built.append(copy.locked.id)
    return built


def _lacks_only_modules(copy: WorkingCopy) -> bool:
    found = copy.inspect()
    return bool(
        found and found.has_checked_claims and not (found.differences or found.misstatements)
    )
