"""The copy that Codex makes of a plugin, which it deletes whole when it replaces or removes it."""

from collections.abc import Mapping
from pathlib import Path

from plugman.model.lock.entry import LockedPlugin
from plugman.model.reporter import Reporter
from plugman.model.tree.digest import plugin_digest, records_of
from plugman.store.aside import set_aside
from plugman.store.environment import Environment
from plugman.store.load_paths import component_files
from plugman.store.receipt import is_by_product
from plugman.system.folders import read_tree, survey


def describe_copy(environment: Environment, locked: LockedPlugin, folder: str) -> dict[str, str]:
    """What to remember of a copy that has just been made."""
    made = max((each.st_ctime_ns for each in survey(Path(folder)).values()), default=0)
    hashed = _hash(environment, locked, folder)
    return {"of": _content(environment, locked), "at": folder, "is": hashed, "made": str(made)}


def is_current(environment: Environment, locked: LockedPlugin, copy: Mapping[str, str]) -> bool:
    return copy.get("of") == _content(environment, locked) and copy["is"] == _hash(
        environment, locked, copy["at"]
    )


def rescue(
    environment: Environment, name: str, copy: Mapping[str, str], reporter: Reporter
) -> None:
    """Set aside whatever was written there since it was made; all of it, if that is not known."""
    folder, made = Path(copy["at"]), int(copy.get("made", 0))
    newer = (path for path, each in survey(folder).items() if each.st_ctime_ns > made)
    set_aside(environment, name, folder, sorted(p for p in newer if not is_by_product(p)), reporter)


def _content(environment: Environment, locked: LockedPlugin) -> str:
    """An editable plugin's digest stands for its folder, whatever that holds."""
    return _hash(environment, locked, locked.editable) if locked.editable else locked.digest


def _hash(environment: Environment, locked: LockedPlugin, folder: str) -> str:
    """Without the plugin's state, where its working copy can tell which files those are."""
    tree = {path: file for path, file in read_tree(Path(folder)).items() if not is_by_product(path)}
    if stamp := environment.working_copy(locked).stamp():
        counted = {*stamp.paths, *component_files(folder, stamp.patterns)}
        tree = {path: file for path, file in tree.items() if path in counted}
    return plugin_digest(records_of(tree), "")
