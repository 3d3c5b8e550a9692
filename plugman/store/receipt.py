"""The receipt beside a working copy, which lets it be checked with no cache.

It holds the published listing, and the few published files that the derivation changes or that say
where components are. A check believes none of it unless it hashes to the lock's digest. The
exception is the listing of installed Node packages, which no lock holds.
"""

import base64
import json
import re
from pathlib import Path
from typing import NamedTuple

from plugman.model.tree.digest import Records, digest_of, read_listing, sha256
from plugman.model.tree.files import File
from plugman.store.node_cache import records_from_json
from plugman.system.folders import HAS_CHANGE_TIMES, changed_at, read_tree, records_on_disk, survey

# Whole paths, not folders: a host would load `skills/__pycache__/SKILL.md` like any other skill.
_CODE = r"(.*/)?__pycache__/[^/]+\.pyc|\.mcpb-cache/.+"
_MARKER = r"(.*/)?\.DS_Store|\.in_use/[0-9]+|\.orphaned_at"


class Receipt(NamedTuple):
    listing: bytes
    originals: dict[str, bytes]
    modules: Records | None
    """None if the Node packages are still to be installed."""
    copies_links: bool
    derived: Records | None
    """What was written in place of published files, or beside them. Older receipts lack it."""

    @classmethod
    def read(cls, folder: Path) -> "Receipt | None":
        try:
            saved = json.loads(receipt_file(folder).read_bytes())
            modules, derived = saved.get("modules"), saved.get("derived")
            return cls(
                saved["listing"].encode(),
                {path: base64.b64decode(text) for path, text in saved["consulted"].items()},
                None if modules is None else records_from_json(modules),
                saved["copies-links"],
                None if derived is None else records_from_json(derived),
            )
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            return None

    def write(self, folder: Path) -> None:
        saved = {
            "listing": self.listing.decode(),
            "consulted": {p: base64.b64encode(b).decode() for p, b in self.originals.items()},
            "modules": self.modules,
            "copies-links": self.copies_links,
            "derived": self.derived,
        }
        receipt_file(folder).write_bytes(json.dumps(saved).encode())

    def intact_originals(self, published: Records) -> dict[str, File]:
        return {
            path: File.of(content, published[path].kind)
            for path, content in self.originals.items()
            if path in published and sha256([content]) == published[path].sha256
        }


def receipt_file(folder: Path) -> Path:
    return folder.with_name(f"{folder.name}.receipt")


def written_since(folder: Path) -> list[str]:
    """The files that a plugin or a person added or changed. With no receipt, that may be any."""
    surveyed = {path: s for path, s in survey(folder).items() if not is_by_product(path)}
    receipt = Receipt.read(folder) if surveyed else None
    if receipt is None:
        return sorted(surveyed)
    published = read_listing(receipt.listing, digest_of(receipt.listing))
    ours = {**(receipt.modules or {}), **published, **(receipt.derived or {})}
    built = receipt_file(folder).stat().st_mtime_ns
    newer = {path: s for path, s in surveyed.items() if changed_at(s) > built}
    # The builds that wrote no `derived` left nothing in the folder but their own files.
    added = (newer if receipt.derived is None else surveyed).keys() - ours.keys()
    suspects = newer if HAS_CHANGE_TIMES or receipt.derived is None else surveyed
    touched = records_on_disk(read_tree(folder, {p: s for p, s in suspects.items() if p in ours}))
    return sorted(added | {p for p, now in touched.items() if now.sha256 != ours[p].sha256})


def is_by_product(path: str) -> bool:
    return is_cached_code(path) or re.fullmatch(_MARKER, path) is not None


def is_cached_code(path: str) -> bool:
    """Whether Python or the host may run it in place of a locked file."""
    return re.fullmatch(_CODE, path) is not None
