"""A marketplace on disk, for plugins whose own source Claude Code's installer cannot be given."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

from plugman.installer.fetch import Fetcher
from plugman.installer.working_copies import build_copies
from plugman.model.catalog import CATALOG_PATH
from plugman.model.documents import pretty_json
from plugman.model.lock.selection import Selection, locked_in
from plugman.model.plugin.transform import host_entry
from plugman.model.sources import ArchiveSource, MarketplaceSource
from plugman.store.claude_files import ClaudeFiles
from plugman.store.environment import Environment
from plugman.system.atomic import publish, staging, write_file


def needs_copy(source: MarketplaceSource) -> bool:
    """`claude plugin marketplace add` needs a catalog, and takes no zip or path in a repository."""
    is_inner = source.folder not in ("", CATALOG_PATH)
    return bool(source.plugin) or is_inner or isinstance(source, ArchiveSource)


def write_marketplace(
    environment: Environment, fetcher: Fetcher, selection: Selection, name: str
) -> Path:
    """It holds a copy of each selected plugin of that marketplace, which plugman never deletes."""
    # Not in PLUGMAN_HOME, which whoever leaves is told to delete.
    folder = ClaudeFiles.locate().plugins / "ejected" / environment.name / name
    selection = {id: each for id, each in selection.items() if id.marketplace == name}
    for id, entry in locked_in(selection).items():
        # A shim leads to PLUGMAN_HOME, so the copy's servers go back to their launchers.
        selection[id] = selection[id]._replace(locked=replace(entry, packages=()))
    build_copies(environment, fetcher, selection)
    entries = []
    for id, (locked, *_) in selection.items():
        path = f"{id.name}/{locked.copy_name}"
        if not (folder / path).exists():
            with staging(folder) as staged:
                source = environment.folder_of(locked)
                shutil.copytree(source, staged, symlinks=True, dirs_exist_ok=True)
                publish(staged, folder / path)
        declared = host_entry(json.loads(locked.declarations))
        entries.append({"name": id.name, "source": f"./{path}", **declared})
    catalog = {"name": name, "owner": {"name": "plugman"}, "plugins": entries}
    write_file(folder / CATALOG_PATH, pretty_json(catalog))
    fetcher.reporter.note(f"Claude Code cannot fetch `{name}` itself, so `{folder}` holds a copy")
    return folder
