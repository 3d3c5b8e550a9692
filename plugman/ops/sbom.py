"""A bill of materials, from the manifest, the lock and the files at hand. It fetches nothing."""

from plugman.model.agreement import disagreements
from plugman.model.documents import Json
from plugman.model.errors import PlugmanError
from plugman.model.sbom import bill_of_materials
from plugman.model.text import count
from plugman.ops.context import Context
from plugman.ops.rescan import of_other_scanners, recompute, with_scanned_runs


def sbom(context: Context) -> Json:
    manifest, lock = context.load()
    if problems := disagreements(manifest, lock):
        raise PlugmanError(
            "`plugman.lock` is out of date, so a bill made from it would be wrong",
            "run `plugman lock` first",
            details=[problem.message for problem in problems],
        )
    lock = with_scanned_runs(lock, recompute(context, lock.values()))
    if unscanned := of_other_scanners(lock):
        context.events.warn(
            f"what {count(len(unscanned), 'plugin')} can run is listed as another version of "
            "plugman locked it, and may be incomplete",
            "run `plugman sync` first",
        )
    return bill_of_materials(context.project.root.name, manifest.plugins, lock)
