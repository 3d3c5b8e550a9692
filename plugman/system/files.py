"""Reading, linking and atomic writing of files and folders, within what each system allows.

A reader sees a file or folder whole or not at all.
"""

import os
import re
import stat
import sys
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from fnmatch import fnmatch
from functools import cache, partial
from pathlib import Path

from plugman.system.errors import Invalid
from plugman.system.snapshot import watch


def link_folder(link: Path, target: Path) -> bool:
    """Link to a folder, and return whether the disk allows that.

    Windows lets few users make a symbolic link, and anyone a junction, whose target must exist.
    """
    with suppress(OSError):
        link.symlink_to(target, target_is_directory=True)
        return True
    if sys.platform == "win32":
        import _winapi

        try:
            _winapi.CreateJunction(str(target), str(link))
            return True
        except OSError:
            # It makes a folder first, and leaves it behind.
            with suppress(OSError):
                link.rmdir()
    return False


def is_link(path: str | os.PathLike[str]) -> bool:
    return os.path.islink(path) or is_junction(path)


def is_junction(path: str | os.PathLike[str]) -> bool:
    if sys.platform == "win32":
        with suppress(OSError):
            return os.lstat(path).st_reparse_tag == stat.IO_REPARSE_TAG_MOUNT_POINT
    return False


def link_target(link: Path) -> str:
    """Return where a link leads, without the prefix that Windows gives an absolute path."""
    return os.readlink(link).replace("\\\\?\\UNC\\", "\\\\").removeprefix("\\\\?\\")


# A virus scanner on Windows may hold a new file open for a moment.
_RETRY_DELAYS = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6)
_THREADS = 8
_MANY_FOLDERS, _LITTLE_KILOBYTES = 4, 64_000
# As Linux and macOS both number it.
_EXCHANGE = 2
_AT_FDCWD = -100
_FICLONE, _CLONE_NOOWNERCOPY = 0x40049409, 2

STAGING = ".staging"
STAGED_FILES = ".*.tmp"


def read_if_present(path: Path) -> bytes | None:
    """Return a file's content, or None if there is no such file. A snapshot records the read."""
    watch(path)
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except (FileNotFoundError, NotADirectoryError):
        return None


def write_file(path: Path, data: bytes | None, *, private: bool = False) -> None:
    """Give a file this content, unless it has that already. None deletes it."""
    if read_if_present(path) == data:
        return
    if data is None:
        path.unlink(missing_ok=True)
    else:
        replace_file(path, data, private=private)


def replace_file(path: Path, data: bytes, *, private: bool = False) -> None:
    """Write a file in one step, keeping its mode."""
    path.parent.mkdir(parents=True, exist_ok=True)
    staged = path.with_name(f".{path.name}.{_unique_name()}.tmp")
    mode = stat.S_IMODE(path.stat().st_mode) if path.exists() else None
    first_mode = 0o600 if private or mode is not None else 0o666
    try:
        with open(staged, "xb", opener=lambda p, flags: os.open(p, flags, first_mode)) as file:
            file.write(data)
            if data:
                file.flush()
                os.fsync(file.fileno())
        if mode is not None:
            staged.chmod(mode)
        rename(staged, path)
    except BaseException:
        staged.unlink(missing_ok=True)
        raise


def clear_leftovers(path: Path) -> None:
    """Delete the temporary files of killed writes to this file. The caller holds its file lock."""
    with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
        for name in os.listdir(path.parent):
            if name.startswith(f".{path.name}.") and fnmatch(name, f".{path.name}.*-*.tmp"):
                path.with_name(name).unlink(missing_ok=True)


def rename(source: Path, target: Path) -> None:
    for pause in _RETRY_DELAYS:
        with suppress(PermissionError):
            return os.replace(source, target)
        time.sleep(pause)
    return os.replace(source, target)


def exchange(one: Path, other: Path) -> bool:
    """Swap two paths in one step, if this system and this disk can."""
    if os.name != "posix":
        return False
    import ctypes

    libc, first, second = ctypes.CDLL(None), bytes(one), bytes(other)
    if hasattr(libc, "renameat2"):
        return not libc.renameat2(_AT_FDCWD, first, _AT_FDCWD, second, _EXCHANGE)
    return hasattr(libc, "renamex_np") and not libc.renamex_np(first, second, _EXCHANGE)


def clone_file(source: str, target: str, mode: int) -> bool:
    """Create a copy that shares the source's blocks until either is written, if the disk can."""
    if sys.platform == "darwin":
        import ctypes

        if ctypes.CDLL(None).clonefile(
            os.fsencode(source), os.fsencode(target), _CLONE_NOOWNERCOPY
        ):
            return False
        # A clone has the source's mode. Its new folder has the one that the umask allows.
        os.chmod(target, mode & os.stat(os.path.dirname(target)).st_mode)
        return True
    if sys.platform == "linux":
        import fcntl

        with (
            open(source, "rb") as old,
            open(target, "xb", opener=partial(os.open, mode=mode)) as new,
            suppress(OSError),
        ):
            fcntl.ioctl(new, _FICLONE, old.fileno())
            return True
        os.unlink(target)
    return False


@contextmanager
def staging(area: Path) -> Iterator[Path]:
    """A new folder to build in, gone afterwards. `area` must be on the target's filesystem."""
    folder = area / _unique_name()
    folder.mkdir(parents=True)
    try:
        yield folder
    finally:
        remove(folder)


def publish(staged: Path, target: Path) -> None:
    """Flush a staged folder and rename it into place, replacing whatever is there."""
    flush([staged])
    target.parent.mkdir(parents=True, exist_ok=True)
    replaced = staged.with_name(f"{staged.name}.replaced")
    with suppress(FileNotFoundError):
        rename(target, replaced)
    rename(staged, target)
    remove(replaced)


class Batch:
    """Folders that are built one by one, then flushed together, and only then published."""

    def __init__(
        self, area: Path, guard: AbstractContextManager[None] | None = None, *, flushes: bool = True
    ) -> None:
        """`guard` is entered for the publishing alone."""
        self.area = area
        self._flushes = flushes
        self._guard = guard or nullcontext()
        self._publishers: dict[Path, Callable[[Path], None]] = {}

    @contextmanager
    def stage(self, publisher: Callable[[Path], None]) -> Iterator[Path]:
        folder = self.area / _unique_name()
        folder.mkdir(parents=True)
        try:
            yield folder
        except BaseException:
            remove(folder)
            raise
        self._publishers[folder] = publisher

    def __enter__(self) -> "Batch":
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        try:
            if self._publishers and failure is None:
                flush(self._publishers if self._flushes else ())
                with self._guard:
                    for folder, publisher in self._publishers.items():
                        publisher(folder)
        finally:
            for folder in filter(os.path.lexists, self._publishers):
                remove(folder)


def discard(path: Path, area: Path, top: Path) -> None:
    """Delete in one step, as far as a reader can tell, along with the folders that this empties."""
    with staging(area) as trash, suppress(FileNotFoundError):
        rename(path, trash / "deleted")
    with suppress(OSError):
        for parent in path.relative_to(top).parents[:-2]:
            (top / parent).rmdir()


def overlay(staged: Path, target: Path, *, keep_extras: bool = False) -> None:
    """Rename into place. A folder that exists is repaired file by file, so it is never missing."""
    if _is_folder(target) and _is_folder(staged):
        names = os.listdir(staged)
        for extra in () if keep_extras else set(os.listdir(target)).difference(names):
            remove(target / extra, must=True)
        for name in names:
            overlay(staged / name, target / name, keep_extras=keep_extras)
        return
    if not os.path.lexists(target):
        target.parent.mkdir(parents=True, exist_ok=True)
    elif _is_folder(staged) or _is_folder(target):
        remove(target)
    rename(staged, target)


def flush(folders: Collection[Path]) -> None:
    """Make the files in these folders durable. They must all be on one disk."""
    if len(folders) >= _MANY_FOLDERS and _flush_disk(next(iter(folders))):
        return
    files, pending = list[str](), list(map(str, folders))
    while pending:
        for child in list(os.scandir(pending.pop())):
            if not (child.is_symlink() or is_junction(child)):
                (pending if child.is_dir() else files).append(child.path)
    if len(files) <= _THREADS:
        fsync(files)
        return
    from concurrent.futures import ThreadPoolExecutor

    # All at once, since the filesystem then commits them together.
    with ThreadPoolExecutor(_THREADS) as pool:
        list(pool.map(fsync, (files[n::_THREADS] for n in range(_THREADS))))


def _flush_disk(folder: Path) -> bool:
    """Flush a whole disk in one call, unless that would wait long for other programs' writes."""
    # A filesystem with no device, such as FUSE, may not pass the call on.
    if sys.platform != "linux" or os.major(folder.stat().st_dev) == 0:
        return False
    import ctypes

    memory = read_if_present(Path("/proc/meminfo")) or b""
    lines = (line for line in memory.splitlines() if line.startswith((b"Dirty:", b"Writeback:")))
    waiting = [int(line.split()[1]) for line in lines]
    if not waiting or sum(waiting) > _LITTLE_KILOBYTES:
        return False
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        return not ctypes.CDLL(None).syncfs(descriptor)
    finally:
        os.close(descriptor)


def remove(path: Path, *, must: bool = False) -> None:
    """Delete as much as can be deleted, following no link. With `must`, less is an error."""
    if not _is_folder(path):
        try:
            return path.unlink(missing_ok=True)
        except PermissionError:
            _make_writable(path)
            return path.unlink(missing_ok=True)
    import shutil

    try:
        shutil.rmtree(path)
    except OSError:
        _make_writable(path)
        shutil.rmtree(path, ignore_errors=not must)


def _make_writable(path: Path) -> None:
    """Let a tree be deleted: Go leaves read-only folders, and git read-only files."""
    with suppress(OSError):
        if _is_folder(path):
            path.chmod(stat.S_IRWXU)
            for child in path.iterdir():
                _make_writable(child)
        elif os.name == "nt" and not is_link(path):
            path.chmod(stat.S_IWRITE)


def fsync(paths: Iterable[str | Path]) -> None:
    for path in paths:
        # Windows flushes only what is open for writing.
        descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _is_folder(path: Path) -> bool:
    return os.path.isdir(path) and not is_link(path)


def _unique_name() -> str:
    return f"{os.getpid()}-{os.urandom(4).hex()}"


# Windows refuses some of these, and quietly takes the others for another file or a device.
_RULES = {
    r'[\x00-\x1f<>:"|?*\\]': 'has one of `<>:"|?*\\` or a control character',
    r"[. ]\Z": "ends with a dot or a space",
    r"\A(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[1-9¹²³]) *(\.|\Z)": "is that of a device",
}
_LONGEST_FILE, _LONGEST_FOLDER = 259, 247
LONG_PATHS_HINT = "turn on `LongPathsEnabled` in Windows, or set `PLUGMAN_HOME` to a shorter path"


def require_storable(folder: Path, paths: Iterable[str]) -> None:
    """Refuse files that this machine could not keep at these paths below `folder`."""
    if sys.platform == "win32":
        paths = sorted(paths)
        check_names([*folder.parts[1:], *paths])
        for path in paths:
            if is_too_long(str(folder / path)):
                raise Invalid(
                    f"`{folder / path}` is over the {_LONGEST_FILE} characters that Windows "
                    f"allows a path, or the {_LONGEST_FOLDER} that it allows a folder",
                    LONG_PATHS_HINT,
                )


def check_names(paths: Iterable[str]) -> None:
    for path in paths:
        for name in path.split("/"):
            for pattern, reason in _RULES.items():
                if name != ".." and re.search(pattern, name, re.IGNORECASE):
                    raise Invalid(
                        f"Windows cannot hold `{path}`: the name `{name}` {reason}",
                        "ask the plugin's author to rename it, or use WSL",
                    )


def is_too_long(path: str) -> bool:
    is_long = len(path) > _LONGEST_FILE or path.rfind("\\") > _LONGEST_FOLDER
    return is_long and not _has_long_paths()


@cache
def _has_long_paths() -> bool:
    if sys.platform == "win32":
        import winreg

        name = r"SYSTEM\CurrentControlSet\Control\FileSystem"
        with suppress(OSError), winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, name) as key:
            return bool(winreg.QueryValueEx(key, "LongPathsEnabled")[0])
    return sys.platform != "win32"
