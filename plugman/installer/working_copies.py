"""Giving every selected plugin a sound working copy, and losing nothing that was written there."""

from functools import partial

from plugman.context import Context
from plugman.installer.fetch import check_origins, fetch_with_node_packages
from plugman.model.errors import Invalid
from plugman.model.ids import PluginId
from plugman.model.lock.selection import Selection
from plugman.model.manifest import Manifest
from plugman.model.tree.paths import name_some
from plugman.store.aside import set_aside
from plugman.store.receipt import written_since
from plugman.store.working_copy import WorkingCopy
from plugman.system.atomic import Batch


def build_copies(
    context: Context, manifest: Manifest, selection: Selection, *, reinstall: bool = False
) -> list[PluginId]:
    """Returns the plugins whose copy had to be built."""
    environment = context.environment
    blocks = (each.locked for each in selection.values() if not each.locked.editable)
    copies = map(environment.working_copy, blocks)
    needed = [copy for copy in copies if reinstall or not copy.is_sound()]
    provided = fetch_with_node_packages(context, manifest, [copy.locked for copy in needed])
    check_origins(context, manifest, (each.locked for each in selection.values()))
    built = []
    with Batch(environment.staging_area) as batch:
        for copy in needed:
            files, modules = provided[copy.locked.id]
            if modules is None and not reinstall and _lacks_only_modules(copy):
                continue
            name = copy.locked.id.name
            move = partial(set_aside, environment, name, copy.folder, reporter=context.reporter)
            try:
                copy.build(files, batch, modules, set_aside=move, keep_state=not reinstall)
            except Invalid as error:
                raise error.within(f"cannot install {copy.locked}") from None
            built.append(copy.locked.id)
    return built


def warn_of_state_left_behind(context: Context, previous: Selection, selection: Selection) -> None:
    """As after Claude Code's own update, it stays in the folder of the version that wrote it."""
    place_of = context.environment.place_of
    in_use = {place_of(each.locked) for each in selection.values()}
    for locked in (each.locked for each in previous.values()):
        folder = place_of(locked)
        if folder not in in_use and (paths := written_since(folder)):
            context.reporter.warn(
                f"{locked} is no longer in use, and leaves {name_some(paths)} in `{folder}`",
                "copy what you need before `plugman cache prune` deletes that folder",
            )


def _lacks_only_modules(copy: WorkingCopy) -> bool:
    found = copy.inspect()
    return found is not None and found.is_as_locked
