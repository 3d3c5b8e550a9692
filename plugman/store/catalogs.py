"""The last good copy of each remote catalog, for working offline."""

import json
import os
from pathlib import Path
from typing import NamedTuple

from plugman.model.documents import canonical_json
from plugman.model.resolved_source import Revision
from plugman.model.sources import MarketplaceSource
from plugman.model.tree.digest import fingerprint
from plugman.store.home import Home
from plugman.system.atomic import write_file


class SavedCatalog(NamedTuple):
    revision: Revision
    data: bytes
    fetched_at: float


def save_catalog(home: Home, source: MarketplaceSource, revision: Revision, data: bytes) -> None:
    path = catalog_file(home, source)
    write_file(path, json.dumps(revision).encode() + b"\n" + data)
    os.utime(path)


def saved_catalog(home: Home, source: MarketplaceSource) -> SavedCatalog | None:
    path = catalog_file(home, source)
    try:
        header, _, data = path.read_bytes().partition(b"\n")
        return SavedCatalog(Revision(*json.loads(header)), data, path.stat().st_mtime)
    except (OSError, ValueError, TypeError):
        return None


def catalog_file(home: Home, source: MarketplaceSource) -> Path:
    return home.catalogs / fingerprint(canonical_json(source.to_json()))
