"""Seeds: read-only folders of plugins, laid out as docs/reference/mirror-format.md specifies.

cache/<marketplace>/<plugin>/<version>/   what the host loads
plugman-seed.json                         the index; only plugman's own seeds have one
seeded.lock                               the lock that it was built from, for the start-up hook
plugman-hook.sh                           what the hook in its settings.json runs
published/<the same path>/                the published files that the loaded copy lacks or changed
packages/<key>/                           what servers launch, installed (packages.py)
npm/, pypi/                               the tarballs and wheels of all that is installed

Nothing here writes to a seed, and nothing found in one is trusted: the caller checks the digest.
"""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from plugman.model.digest import (
    SUFFIXES,
    Artifact,
    Record,
    Records,
    algorithm_of,
    dump_checksummed,
    fingerprint,
    integrity_of,
    load_checksummed,
    records_of,
)
from plugman.model.folders import read_chunks, read_tree
from plugman.model.ids import PluginId, folder_name
from plugman.model.trees import File, Kind, Tree, inner_path
from plugman.project.lock import LockedPlugin
from plugman.store.claude_files import cache_folder
from plugman.store.home import seed_folders
from plugman.system import limits
from plugman.system.errors import Invalid, Reporter
from plugman.system.files import read_if_present

FORMAT_VERSION = 1
INDEX = "plugman-seed.json"
LOCK = "seeded.lock"
OWN_PARTS = (INDEX, LOCK, "published", "packages", *SUFFIXES)
STAGING_PREFIX = ".plugman-seed-"

_MARKERS = frozenset({".in_use", ".orphaned_at", ".git"})
_MADE_IN_PLACE = frozenset({"node_modules", "__pycache__", ".DS_Store"})


class Seeded(NamedTuple):
    """One plugin of a seed."""

    version: str | None
    digest: str
    folder: str
    entry: str
    added: list[str]
    """Files that were not published, other than those that `is_local_addition` knows."""
    kinds: Mapping[str, Kind]
    """The published links and executables, which the seed's disk may not show as such."""

    @property
    def originals(self) -> str:
        return f"published/{self.folder.partition('/')[2]}"

    def published(self, files_in: Callable[[str], Tree]) -> Tree:
        """Its files as they were published, given a way to list a folder of the seed."""
        loaded, added = files_in(self.folder), set(self.added)
        kept = {p: f for p, f in loaded.items() if p not in added and not is_local_addition(p)}
        files = {**kept, **files_in(self.originals)}
        return {path: _as(self.kinds.get(path, "file"), file) for path, file in files.items()}


class SeedIndex(NamedTuple):
    plugins: Mapping[PluginId, Seeded]
    files: Records
    """Everything in the seed but the index."""

    def owner_of(self, path: str) -> PluginId | None:
        owners = self.plugins.items()
        return next(
            (id for id, s in owners if path.startswith((f"{s.folder}/", f"{s.originals}/"))), None
        )

    def to_bytes(self) -> bytes:
        body = {
            "plugins": {str(id): each._asdict() for id, each in sorted(self.plugins.items())},
            "files": {path: " ".join(record) for path, record in sorted(self.files.items())},
        }
        return dump_checksummed(body, FORMAT_VERSION)

    @classmethod
    def parse(cls, data: bytes) -> "SeedIndex":
        body = load_checksummed(data, FORMAT_VERSION, INDEX)
        try:
            plugins = {PluginId.parse(id): Seeded(**each) for id, each in body["plugins"].items()}
            for seeded in plugins.values():
                inner_path(seeded.folder)
            return cls(plugins, {p: Record(*text.split()) for p, text in body["files"].items()})
        except (LookupError, TypeError, AttributeError):
            raise Invalid(f"`{INDEX}` is not a seed's index") from None


class SeedHit(NamedTuple):
    folder: Path
    readings: list[Tree]
    """What its published files may be, the likeliest first."""
    claims_to_match: bool
    """If so, a mismatch is damage and not just another version."""


class Seed:
    def __init__(self, folder: Path, reporter: Reporter) -> None:
        self.folder = folder
        self._reporter = reporter

    def hits(self, locked: LockedPlugin) -> Iterator[SeedHit]:
        if self._index is not None:
            for seeded in self._index.plugins.values():
                if seeded.digest == locked.digest:
                    published = seeded.published(lambda inner: read_tree(self.folder / inner))
                    yield SeedHit(self.folder / seeded.folder, [published], True)
            return
        folders = sorted(self.folder.glob(f"cache/*/{folder_name(locked.id.name)}/*/"))
        if (source := locked.resolved.source).is_relative:
            inside = self.folder / "marketplaces" / locked.id.marketplace / source.folder
            folders += [inside] if inside.is_dir() else []
        for folder in sorted(folders, key=lambda folder: not _is_named_for(locked, folder)):
            tree = {p: f for p, f in read_tree(folder).items() if p.split("/")[0] not in _MARKERS}
            plain = {path: file for path, file in tree.items() if not is_local_addition(path)}
            # A plugin may have been published with its `node_modules`.
            readings: list[Tree] = [plain] if len(plain) == len(tree) else [plain, tree]
            yield SeedHit(folder, readings, _is_named_for(locked, folder))

    @cached_property
    def _index(self) -> SeedIndex | None:
        try:
            data = read_if_present(self.folder / INDEX)
            return None if data is None else SeedIndex.parse(data)
        except Invalid as error:
            self._reporter.warn(
                f"passed over the seed `{self.folder}`: {error.message}", *error.hints
            )
            return SeedIndex({}, {})


def configured_seeds(reporter: Reporter) -> list[Seed]:
    seeds = []
    for folder in seed_folders():
        if os.path.isdir(folder):
            seeds.append(Seed(folder, reporter))
        else:
            reporter.warn(f"passed over the seed `{folder}`, which is not a folder")
    return seeds


def seeded_artifact(artifact: Artifact, reporter: Reporter) -> Path | None:
    """Return a package's file from the first seed that has it undamaged."""
    if not (integrity := artifact.integrity):
        return None
    for seed in configured_seeds(reporter):
        if os.path.isfile(path := seed.folder / artifact_path(artifact)):
            with suppress(OSError):
                if integrity_of(read_chunks(path), algorithm_of(integrity)) == integrity:
                    return path
            reporter.warn(f"passed over `{path}`: it is damaged")
    return None


def files_of(tree: Tree) -> Records:
    """What the index of a seed with these files should list."""
    listed = (path for path in tree if path != INDEX and not path.startswith(STAGING_PREFIX))
    return records_of({path: tree[path] for path in listed})


def artifact_path(artifact: Artifact) -> str:
    return f"{artifact.kind}/{fingerprint(artifact.integrity or '', 32)}{SUFFIXES[artifact.kind]}"


def is_local_addition(path: str) -> bool:
    """Whether a host, a package manager or ordinary use puts such a file beside a plugin's own."""
    parts = path.split("/")
    return parts[0] in _MARKERS or not _MADE_IN_PLACE.isdisjoint(parts)


def _as(kind: Kind, file: File) -> File:
    """Where there are no links, one is a file that holds its target."""
    if file.kind in (kind, "link"):
        return file
    if kind == "link" and not re.fullmatch(rb"[^\0]{1,%d}" % (limits.PATH_BYTES - 1), file.read()):
        return file
    return file._replace(kind=kind)


def _is_named_for(locked: LockedPlugin, folder: Path) -> bool:
    """Claude Code names a copy for its version, its commit, or both."""
    version = re.sub(r"[^A-Za-z0-9._-]", "-", locked.version or "")
    commit = (locked.resolved.revision.commit or "")[:12]
    by_commit = bool(commit) and commit in folder.name
    ours = folder.parent.match(cache_folder(locked.id))
    return ours and (folder.name == version or by_commit)
