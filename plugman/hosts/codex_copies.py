"""The copy that Codex makes of a plugin, which it deletes whole when it replaces or removes it."""

from collections.abc import Mapping
from pathlib import Path

from plugman.model.lock.entry import EditablePlugin, LockedPlugin, PluginEntry
from plugman.model.reporter import Reporter
from plugman.model.tree.digest import plugin_digest, records_of
from plugman.store.aside import set_aside
from plugman.store.environment import Environment
from plugman.store.load_paths import component_files
from plugman.store.receipt import is_by_product
from plugman.system.folders import read_tree, survey


def describe_copy(environment: Environment, entry: PluginEntry, folder: str) -> dict[str, str]:
    """What to remember of a copy that has just been made."""
    made = max((each.st_ctime_ns for each in survey(Path(folder)).values()), default=0)
    hashed = _hash(environment, entry, folder)
    return {"of": _content(environment, entry), "at": folder, "is": hashed, "made": str(made)}


def is_current(environment: Environment, entry: PluginEntry, copy: Mapping[str, str]) -> bool:
    return copy.get("of") == _content(environment, entry) and copy["is"] == _hash(
        environment, entry, copy["at"]
    )


def rescue(
    environment: Environment, name: str, copy: Mapping[str, str], reporter: Reporter
) -> None:
    """Set aside whatever was written there since it was made; all of it, if that is not known."""
    folder, made = Path(copy["at"]), int(copy.get("made", 0))
    newer = (path for path, each in survey(folder).items() if each.st_ctime_ns > made)
    set_aside(environment, name, folder, sorted(p for p in newer if not is_by_product(p)), reporter)


def _content(environment: Environment, entry: PluginEntry) -> str:
    if isinstance(entry, EditablePlugin):
        return _hash(environment, entry, str(entry.folder))
    # The same digest has other files under another transform.
    return entry.identity + (entry.transform.key if isinstance(entry, LockedPlugin) else "")


def _hash(environment: Environment, entry: PluginEntry, folder: str) -> str:
    """Without the plugin's state, where its working copy can tell which files those are."""
    tree = {path: file for path, file in read_tree(Path(folder)).items() if not is_by_product(path)}
    if isinstance(entry, LockedPlugin) and (stamp := environment.working_copy(entry).stamp()):
        counted = {*stamp.paths, *component_files(folder, stamp.patterns)}
        tree = {path: file for path, file in tree.items() if path in counted}
    return plugin_digest(records_of(tree), "")
