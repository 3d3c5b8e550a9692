"""Reading zip and tar archives as trees, and writing reproducible `.tar.gz` files.

Nothing is unpacked under its own name. An archive is refused whole if a path leaves it, a member
is a device or a pipe, or it is over a limit. Sizes are judged from the headers, before any content
is read.
"""

import gzip
import io
import os
import shutil
import stat
import tarfile
import threading
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, Any, NamedTuple, cast

from plugman.model.digest import Record, Records, sha256
from plugman.model.trees import File, Folder, Kind, Tree, inner_path, nest
from plugman.system import limits
from plugman.system.errors import Invalid
from plugman.system.files import fsync

# A lone folder of one of these names is a part of the plugin, not a wrapper around it.
_PARTS = ("skills", "commands", "agents", "hooks", "output-styles", "bin")
# What an archiver picks up beside the files that were meant.
_IGNORED = frozenset({".git", "__MACOSX"})
_MADE_ON_DOS, _ENCRYPTED, _NAMED_IN_UTF8 = 0, 0x1, 0x800
# Enough for a tar member with a long name and a long link.
_USUAL_HEADER_BYTES = 4096


class Limits(NamedTuple):
    """The most files and bytes that an archive may hold."""

    files: int
    size: int


_PLUGIN = Limits(limits.PLUGIN_FILES, limits.PLUGIN_BYTES)


def read_zip(path: Path) -> Folder:
    return nest(_zip_files(path.open("rb"), _Members(path)))


def read_bundle(data: bytes) -> Tree:
    """Read a zip in which every member counts as a regular file, so no link leads out of it."""
    return _zip_files(io.BytesIO(data), _Members(), is_bundle=True)


def read_tar(path: Path) -> Folder:
    """Read a plain or gzipped tar."""
    with _opened_tar(path) as tar:
        return nest(_tar_files(tar, _Members(path)))


def read_packed(path: Path, within: Limits = _PLUGIN) -> Tree:
    """Read a tar that `pack` wrote. Nothing is left out, and gzip's checksum must hold."""
    with _opened_tar(path) as tar:
        files = _tar_files(tar, _Members(path, within, _exact_path))
        tar.read_to_end()
    nest(files)  # Refuses a file that lies behind a link.
    return files


def measure_tar(path: Path) -> tuple[int, int]:
    """Return how many members and bytes another program would unpack from a tar."""
    members = _Members(path)
    with _opened_tar(path) as tar:
        for member in tar:
            members.admit(member.name, member.size)
            if member.isdev():
                raise _special(member.name)
    return members.count, members.size


def first_name_in_tar(path: Path) -> str | None:
    with _opened_tar(path) as tar:
        return next((member.name for member in tar), None)


def plugin_in_zip(archive: Path) -> Folder:
    """Read a zipped plugin, without any folder that only wraps it."""
    everything = read_zip(archive)
    is_bare = any(
        name in _PARTS or (name.endswith("-plugin") and name[0] == ".") for name in everything
    )
    return everything if is_bare else unwrapped(everything)


def unwrapped(root: Folder) -> Folder:
    """Return the one folder that holds everything, or else `root` itself."""
    nodes = [node for name, node in root.items() if name != ".DS_Store"]
    return nodes[0] if len(nodes) == 1 and not isinstance(nodes[0], File) else root


def _plugin_path(name: str) -> str:
    """Return a member's path in a plugin, or the empty string if the member is ignored."""
    parts = name.split("/")
    return inner_path(name) if ".." in parts or _IGNORED.isdisjoint(parts) else ""


def _exact_path(name: str) -> str:
    """Return a member's path in a seed, whose paths may break the rules for a plugin's."""
    parts = [part for part in name.split("/") if part not in ("", ".")]
    if name.startswith("/") or ".." in parts:
        raise Invalid(f"the path `{name}` would leave its folder")
    return "/".join(parts)


class _Members:
    """The files of one archive, counted against its limits."""

    def __init__(
        self,
        archive: Path | None = None,
        within: Limits = _PLUGIN,
        path_of: Callable[[str], str] = _plugin_path,
    ) -> None:
        self._archive, self._limits, self.path_of = archive, within, path_of
        self.files: dict[str, File] = {}
        self.count = self.size = 0

    def admit(self, name: str, size: int) -> str:
        """Count a member, and return its path, or the empty string if it is left out."""
        self.count += 1
        self.size += size
        if self.count > self._limits.files:
            raise limits.too_many_files(self._limits.files)
        if self.size > self._limits.size:
            raise limits.too_large(self._limits.size)
        return self.path_of(name)

    def add(self, place: str, kind: Kind, chunks: Callable[[], Iterable[bytes]]) -> None:
        """Add a file. Of two members with one name the later counts, as when unpacking."""
        self.files[place] = File(kind, chunks, (self._archive, place))


class _LimitedFile:
    """Limits how much a library reads as headers, which it holds in memory whole."""

    def __init__(self, file: io.BufferedIOBase) -> None:
        self._file = file
        self._left = limits.ARCHIVE_INDEX_BYTES
        self.is_limited = True

    def spend(self, size: int) -> None:
        self._left -= size
        if self._left < 0:
            raise limits.too_large(limits.ARCHIVE_INDEX_BYTES, "its list of files")

    def refund(self, size: int) -> None:
        self._left = min(self._left + size, limits.ARCHIVE_INDEX_BYTES)

    def read(self, size: int | None = None) -> bytes:
        # Only `zipfile` gives no size, for the last few bytes.
        if size is not None and self.is_limited:
            if size < 0:
                raise ValueError("a header has a negative size")
            self.spend(size)
        return self._file.read(size)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)


class _Tar:
    """Yields a tar's members in order, and limits how far their headers outgrow the usual size."""

    def __init__(self, file: io.BufferedIOBase) -> None:
        self._file = _LimitedFile(file)
        self._archive = tarfile.TarFile(fileobj=cast(IO[bytes], self._file), encoding="utf-8")

    def __iter__(self) -> Iterator[tarfile.TarInfo]:
        while member := self._archive.next():
            if member.size < 0:
                raise tarfile.ReadError("a member has a negative size")
            # `tarfile` copies the global headers into each member, and keeps every member.
            self._file.spend(sum(len(k) + len(v) for k, v in self._archive.pax_headers.items()))
            member.pax_headers = {}
            self._file.refund(_USUAL_HEADER_BYTES)
            yield member

    def copy(self, member: tarfile.TarInfo, target: IO[bytes]) -> None:
        content = self._archive.extractfile(member)
        assert content
        self._file.is_limited = False
        shutil.copyfileobj(content, target, limits.CHUNK_BYTES)
        self._file.is_limited = True

    def read_to_end(self) -> None:
        while self._file.read(limits.CHUNK_BYTES):
            pass


@contextmanager
def _opened_tar(path: Path) -> Iterator[_Tar]:
    with _reading("tar"), path.open("rb") as file:
        yield _Tar(gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file)


def _tar_files(tar: _Tar, members: _Members) -> Tree:
    """Read a tar's files. A tar can only be read in order, so its content is spooled."""
    spool = SpooledTemporaryFile(4 * limits.MIB)  # noqa: SIM115
    lock = threading.Lock()
    sizes: dict[str, int] = {}

    def chunks(start: int, end: int) -> Iterator[bytes]:
        for offset in range(start, end, limits.CHUNK_BYTES):
            with lock:
                spool.seek(offset)
                chunk = spool.read(min(limits.CHUNK_BYTES, end - offset))
            yield chunk

    for member in tar:
        original = members.path_of(member.linkname) if member.islnk() else ""
        size = sizes.get(original, member.size)
        place = members.admit(member.name, max(size, member.size))
        if not place or member.isdir():
            continue
        sizes[place] = size
        if member.issym():
            target = member.linkname.encode(errors="surrogateescape")
            members.add(place, "link", File.of(target).chunks)
        elif same := members.files.get(original):
            members.add(place, same.kind, same.chunks)
        elif member.isreg():
            start = spool.tell()
            tar.copy(member, spool)
            members.add(place, _kind(member.mode), partial(chunks, start, spool.tell()))
        else:
            raise _special(member.name)
    return members.files


def _zip_files(file: io.BufferedIOBase, members: _Members, *, is_bundle: bool = False) -> Tree:
    """List a zip's files, whose content is unpacked when it is read."""
    limited, lock = _LimitedFile(file), threading.Lock()
    with _reading("zip"):
        archive = zipfile.ZipFile(cast(IO[bytes], limited))
    limited.is_limited = False

    def chunks(member: zipfile.ZipInfo) -> Iterator[bytes]:
        with _reading("zip"):
            with lock:
                content = archive.open(member)
            yield from iter(partial(content.read, limits.CHUNK_BYTES), b"")

    for member in archive.infolist():
        name, mode = _zip_name(member), member.external_attr >> 16
        if is_bundle:
            name, mode = name.replace("\\", "/"), stat.S_IMODE(mode)
        place = members.admit(name, member.file_size)
        if not place or name.endswith("/") or stat.S_ISDIR(mode):
            continue
        if stat.S_IFMT(mode) not in (0, stat.S_IFREG, stat.S_IFLNK):
            raise _special(name)
        if member.header_offset < 0:
            raise Invalid(f"it is a damaged zip file: `{name}` starts before its beginning")
        # Other methods unpack without bound in one step.
        is_plain = member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
        if member.flag_bits & _ENCRYPTED or not is_plain:
            raise Invalid(f"`{name}` is encrypted, or compressed otherwise than with deflate")
        members.add(place, "link" if stat.S_ISLNK(mode) else _kind(mode), partial(chunks, member))
    return members.files


@contextmanager
def _reading(kind: str) -> Iterator[None]:
    """Turn the libraries' errors about a damaged archive into `Invalid`."""
    damage = (zipfile.BadZipFile, tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError)
    try:
        yield
    except (*damage, ValueError, IndexError, NotImplementedError, RecursionError) as error:
        raise Invalid(f"it is not a valid {kind} archive: {error}") from None


def _zip_name(member: zipfile.ZipInfo) -> str:
    name = member.filename
    if member.create_system == _MADE_ON_DOS:
        return name.replace("\\", "/")
    # Unix tools write UTF-8 without saying so.
    is_marked = member.flag_bits & _NAMED_IN_UTF8
    return name if is_marked else name.encode("cp437").decode(errors="surrogateescape")


def _kind(mode: int) -> Kind:
    return "exec" if mode & stat.S_IXUSR else "file"


def _special(name: str) -> Invalid:
    return Invalid(f"`{name}` is a special file, such as a device or a pipe")


def pack(tree: Tree, target: Path, *, first: str | None = None) -> Records:
    """Write a `.tar.gz` that no time, owner or file order affects, and return its records."""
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
    member = tarfile.TarInfo(path)
    member.mode = 0o644 if file.kind == "file" else 0o755
    # The size goes before the content, and a tree does not know it.
    with SpooledTemporaryFile(4 * limits.MIB) as content:
        record = Record(file.kind, sha256(file.chunks(), content.write))
        if file.kind == "link":
            member.type = tarfile.SYMTYPE
            member.linkname = file.read().decode(errors="surrogateescape")
        else:
            member.size = content.tell()
        content.seek(0)
        archive.addfile(member, content)
    return record
