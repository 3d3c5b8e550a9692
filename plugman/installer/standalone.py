"""A marketplace on disk for a plugin that has none, since Claude Code installs only from one."""

import json
import shutil
from pathlib import Path

from plugman.installer.fetch import Fetcher
from plugman.installer.working_copies import build_copies
from plugman.model.catalog import CATALOG_PATH
from plugman.model.documents import pretty_json
from plugman.model.lock.selection import Selected
from plugman.model.plugin.transform import host_entry
from plugman.store.environment import Environment
from plugman.system.atomic import publish, staging, write_file


def write_marketplace(environment: Environment, fetcher: Fetcher, selected: Selected) -> Path:
    """It holds a copy of the locked plugin, which no later command changes or deletes."""
    locked = selected.locked
    folder = environment.home.path / "ejected" / environment.name / locked.id.marketplace
    if not (folder / locked.copy_name).exists():
        build_copies(environment, fetcher, {locked.id: selected})
        with staging(environment.staging_area) as staged:
            source = environment.folder_of(locked)
            shutil.copytree(source, staged, symlinks=True, dirs_exist_ok=True)
            publish(staged, folder / locked.copy_name)
    entry = {"name": locked.id.name, "source": f"./{locked.copy_name}"}
    entry |= host_entry(json.loads(locked.resolved.entry))
    catalog = {"name": locked.id.marketplace, "owner": {"name": "plugman"}, "plugins": [entry]}
    write_file(folder / CATALOG_PATH, pretty_json(catalog))
    fetcher.reporter.note(f"{locked.id} has no marketplace, so `{folder}` now holds a copy of it")
    return folder
