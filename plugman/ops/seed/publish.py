"""Putting a seed in place, whole, and only where nothing else would be lost.

After a kill the target is the old seed or the new one. A folder that cannot be swapped in one
step, such as a mount point, may also be left offering no plugins. The next build clears up.
"""

import errno
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from plugman.hosts.claude import seed as layout
from plugman.model.errors import Invalid, PlugmanError
from plugman.model.tree.archives import first_name_in_tar
from plugman.store.seeds import INDEX, OWN_PARTS, STAGING_PREFIX
from plugman.system.atomic import exchange, flush, remove, rename
from plugman.system.folders import read_tree
from plugman.system.packing import flush_names, pack

_ARCHIVE_SUFFIXES = (".tar.gz", ".tgz")


def is_archive(target: Path) -> bool:
    return target.name.endswith(_ARCHIVE_SUFFIXES)


def check_may_replace(target: Path) -> None:
    if not target.exists():
        return
    if is_archive(target):
        with suppress(OSError, Invalid):
            if first_name_in_tar(target) == INDEX:
                return
    elif target.is_dir():
        names = {n for n in os.listdir(target) if not n.startswith((STAGING_PREFIX, "lost+found"))}
        strangers = sorted(names - {*OWN_PARTS, *layout.PARTS})
        if not names or (INDEX in names and not strangers):
            return
        if INDEX in names:
            raise PlugmanError(
                f"`{target}` holds `{strangers[0]}`, which is not part of a seed",
                "move that away, or name a new or empty folder",
            )
    raise PlugmanError(
        f"`{target}` exists, and is not a seed that plugman built",
        f"name a new {'file' if is_archive(target) else 'or empty folder'}",
    )


@contextmanager
def staging_for(target: Path) -> Iterator[Path]:
    """Where to build the seed. Whatever else is put beside that path is cleared as well."""
    target.parent.mkdir(parents=True, exist_ok=True)
    for area in (target.parent, target):
        for leftover in area.glob(f"{STAGING_PREFIX}*"):
            # One that is locked belongs to a build that is still running.
            with suppress(OSError), FileLock(leftover / "lock", timeout=0):
                remove(leftover)
    area = target if _must_stay(target) else target.parent
    scratch = Path(tempfile.mkdtemp(prefix=STAGING_PREFIX, dir=area))
    try:
        with FileLock(scratch / "lock"):
            yield scratch / "seed"
    finally:
        remove(scratch)


def place(staged: Path, target: Path) -> None:
    check_may_replace(target)
    if is_archive(target):
        (packed := staged.with_name("packed")).mkdir()
        pack(read_tree(staged), packed / target.name, first=INDEX)
        flush([packed])
        rename(packed / target.name, target)
    else:
        flush([staged])
        flush_names(Path(folder) for folder, _, _ in os.walk(staged))
        if not target.exists():
            rename(staged, target)
        elif staged.is_relative_to(target) or not exchange(staged, target):
            _refill(staged, target)
    flush_names([staged.parents[1]])


def _must_stay(target: Path) -> bool:
    return target.is_dir() and (
        os.path.ismount(target)
        or target == Path.cwd()
        or not os.access(target.parent, os.W_OK)
        or _is_bound(target)
    )


def _is_bound(folder: Path) -> bool:
    """`ismount` misses a bind mount from the same disk. A rename out of one is refused as such."""
    try:
        os.rename(folder / f"{STAGING_PREFIX}none", folder.with_name(f"{STAGING_PREFIX}none"))
    except OSError as error:
        return error.errno == errno.EXDEV
    return False


def _refill(staged: Path, target: Path) -> None:
    """The index marks the folder as ours. The catalogs go first and come back last."""

    def clear(part: str) -> None:
        # A folder in a lower layer of an image can be deleted, but not renamed.
        with suppress(OSError):
            rename(target / part, staged.with_name(f"old-{part}"))
        remove(target / part)

    clear(layout.CATALOGS)
    rename(staged / INDEX, target / INDEX)
    for part in sorted({*OWN_PARTS, *layout.PARTS} - {INDEX}, key=layout.CATALOGS.__eq__):
        clear(part)
        flush_names([target])
        if (staged / part).exists():
            rename(staged / part, target / part)
    flush_names([target])
