"""Trees to `.tar.gz` files that depend on nothing but the tree: no time, owner or order."""

import gzip
import hashlib
import os
import tarfile
from collections.abc import Iterable
from pathlib import Path
from tempfile import SpooledTemporaryFile

from plugman.model import limits
from plugman.model.tree.digest import Record, Records
from plugman.model.tree.files import File, Tree


def pack(tree: Tree, target: Path, *, first: str | None = None) -> Records:
    """Write a new archive, and say what really went into it."""
    records = {}
    with (
        open(target, "xb") as file,
        gzip.GzipFile("", "wb", compresslevel=6, fileobj=file, mtime=0) as compressed,
        tarfile.open(fileobj=compressed, mode="w", encoding="utf-8") as archive,
    ):
        for path in sorted(tree, key=lambda path: (path != first, path)):
            records[path] = _add(archive, path, tree[path])
    return records


def flush_names(folders: Iterable[Path]) -> None:
    """Make what was created or renamed in these folders last. Windows has no call for that."""
    for folder in folders if os.name == "posix" else ():
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _add(archive: tarfile.TarFile, path: str, file: File) -> Record:
    member, hasher = tarfile.TarInfo(path), hashlib.sha256()
    member.mode = 0o644 if file.kind == "file" else 0o755
    if file.kind == "link":
        hasher.update(target := file.read())
        member.type, member.linkname = tarfile.SYMTYPE, target.decode(errors="surrogateescape")
        archive.addfile(member)
    else:
        # The size goes before the content, and a tree does not know it.
        with SpooledTemporaryFile(4 * limits.MIB) as content:
            for chunk in file.chunks():
                hasher.update(chunk)
                member.size += content.write(chunk)
            content.seek(0)
            archive.addfile(member, content)
    return Record(file.kind, hasher.hexdigest())
