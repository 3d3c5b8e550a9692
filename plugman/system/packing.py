"""Reproducible `.tar.gz` files: no time, owner or file order affects them."""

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
from plugman.system.atomic import fsync


def pack(tree: Tree, target: Path, *, first: str | None = None) -> Records:
    """Write a new archive, and return the records of what went into it."""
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
    """Make new and renamed entries of these folders durable. Windows has no call for that."""
    if os.name == "posix":
        fsync(folders)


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
