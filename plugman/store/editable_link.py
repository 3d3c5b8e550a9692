"""An editable plugin's place in an environment: a link to its folder, or else a copy of it."""

import json
from pathlib import Path

from plugman.model.tree.digest import records_of
from plugman.model.tree.files import Tree
from plugman.system.atomic import overlay, read_if_present, remove, staging, write_file
from plugman.system.folders import read_tree, write_installed
from plugman.system.links import is_link, link_folder

_LISTING = ".plugman-copy"


def is_up_to_date(place: Path, folder: Path) -> bool:
    if is_link(place):
        return place.resolve() == folder
    listed = read_if_present(place / _LISTING)
    return listed is not None and listed == _listing(_files(folder))


def link_or_copy(place: Path, folder: Path, staging_area: Path) -> None:
    """A copy is refreshed file by file, and keeps what the plugin has written there."""
    listed = None if is_link(place) else read_if_present(place / _LISTING)
    if listed is None:
        place.parent.mkdir(parents=True, exist_ok=True)
        remove(place)
        if link_folder(place, folder):
            return
    tree = _files(folder)
    with staging(staging_area) as staged:
        listing = _listing(tree)
        write_installed(tree, staged)
        for path in json.loads(listed or b"{}").keys() - tree.keys():
            remove(place / path)
        overlay(staged, place, keep_extras=True)
    write_file(place / _LISTING, listing)


def _files(folder: Path) -> Tree:
    return {path: file for path, file in read_tree(folder).items() if ".git" not in path.split("/")}


def _listing(tree: Tree) -> bytes:
    return json.dumps(records_of(tree), sort_keys=True).encode()
