"""A snapshot of what a released plugman wrote, and how to put it back in another folder.

It is a tar file, which keeps links, modes and git repositories safe from git's own settings.
"""

import gzip
import hashlib
import io
import os
import tarfile

from support.platforms import needs
from support.tools import ROOT

COMMIT = "f930ca0"
SNAPSHOT = ROOT / f"tests/data/released/{COMMIT}.tar.gz"
SECRET, GLOBAL_SECRET = "toy-project-token", "toy-global-token"


def placeholders(folder):
    """All that depends on where the snapshot lies, as the release computed it."""
    project = os.fsencode(folder / "project")
    return {
        b"@FOLDER@": os.fsencode(folder),
        b"@ENVIRONMENT@": b"plugman-" + hashlib.sha256(project).hexdigest()[:12].encode(),
    }


def save(folder):
    swaps = {value: name for name, value in placeholders(folder).items()}
    with (
        gzip.GzipFile(SNAPSHOT, "wb", mtime=0) as file,
        tarfile.open(fileobj=file, mode="w") as archive,
    ):
        for path in sorted(folder.rglob("*")):
            member = tarfile.TarInfo(_swapped(bytes(path.relative_to(folder)), swaps).decode())
            member.mode, data = path.lstat().st_mode & 0o777, b""
            if path.is_symlink():
                member.type = tarfile.SYMTYPE
                member.linkname = _swapped(bytes(path.readlink()), swaps).decode()
            elif path.is_dir():
                member.type = tarfile.DIRTYPE
            else:
                member.size = len(data := _swapped(path.read_bytes(), swaps))
            archive.addfile(member, io.BytesIO(data))


def restore(folder):
    needs("links", "modes")
    swaps = placeholders(folder)
    with tarfile.open(SNAPSHOT) as archive:
        for member in archive:
            path = folder / os.fsdecode(_swapped(member.name.encode(), swaps))
            if member.issym():
                path.symlink_to(os.fsdecode(_swapped(member.linkname.encode(), swaps)))
            elif member.isdir():
                path.mkdir(member.mode, exist_ok=True)
            else:
                path.write_bytes(_swapped(archive.extractfile(member).read(), swaps))
                path.chmod(member.mode)


def _swapped(data, swaps):
    for old, new in swaps.items():
        data = data.replace(old, new)
    return data
