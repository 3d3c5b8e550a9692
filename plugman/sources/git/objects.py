"""Reading a bare repository through one long-lived `git cat-file`.

Only stored bytes come out: no line-ending conversion, attribute or filter applies. The
repository's own configuration names no remote, so reading never goes to the network.
"""

import hashlib
import io
import threading
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from subprocess import Popen
from typing import IO, NamedTuple, NoReturn

from plugman.model import limits
from plugman.system import git
from plugman.system.folders import CHUNK_BYTES, too_large

# Each holds three descriptors, and a mirror may read a thousand repositories.
_MAX_READERS = 32
# So few that the question fits the smallest pipe, and each answer stays in memory.
_AHEAD_OBJECTS, _AHEAD_BYTES = 60, 4 * limits.MIB
_CACHE_BYTES = 24 * limits.MIB


class Corrupt(Exception):
    """The local copy of a repository is damaged."""


class Object(NamedTuple):
    oid: str
    content: IO[bytes]


class _ContentCache:
    """An install reads each file several times: to hash it, to scan it and to write it."""

    def __init__(self) -> None:
        self._contents: dict[tuple[Objects, str], bytes] = {}
        self._size = 0

    def get(self, owner: "Objects", oid: str) -> bytes | None:
        return self._contents.get((owner, oid))

    def add(self, owner: "Objects", oid: str, content: bytes) -> None:
        if self._size > _CACHE_BYTES:
            self._contents, self._size = {}, 0
        self._contents[owner, oid] = content
        self._size += len(content) + 200


_cache = _ContentCache()
_reading: dict["Objects", None] = {}
"""Those that have a reader, the oldest first."""


class Objects:
    def __init__(self, folder: Path, discard: Callable[[], NoReturn]) -> None:
        """`discard` is called if the repository turns out to be damaged."""
        self._folder = folder
        self._discard = discard
        self._arguments = ["--no-replace-objects", f"--git-dir={folder}", "cat-file"]
        self._reader: Popen[bytes] | None = None
        self._lock = threading.Lock()

    def get(self, name: str) -> Object | None:
        if (cached := _cache.get(self, name)) is not None:
            return Object(name, io.BytesIO(cached))
        with self._lock:
            try:
                return self._content(name, next(self._ask([name])))
            except BaseException as error:
                # The reader is part-way through an answer.
                self.close()
                if not isinstance(error, Corrupt | BrokenPipeError):
                    raise
        return self._discard()

    def read_ahead(self, oids: Iterable[str]) -> None:
        """Ask for several at once, so that git unpacks one while the last is being checked."""
        names = [*islice((oid for oid in oids if _cache.get(self, oid) is None), _AHEAD_OBJECTS)]
        with self._lock:
            try:
                room = _AHEAD_BYTES
                for name, header in zip(names, self._ask(names), strict=True):
                    if (room := room - int(header[2] if header else 0)) < 0:
                        return self.close()
                    self._content(name, header)
            except BaseException as error:
                self.close()
                # `get` will meet it again.
                if not isinstance(error, Corrupt | BrokenPipeError):
                    raise

    def missing(self, oids: Iterable[str]) -> list[str]:
        names = "".join(f"{oid}\n" for oid in oids).encode()
        ok, answers, _ = git.run(
            [*self._arguments, "--batch-check", "--buffer"], self._folder, names
        )
        if not ok:
            self._discard()
        return [line.split()[0] for line in answers.decode().splitlines() if "missing" in line]

    def restart(self) -> None:
        """A reader keeps the object format that the repository had when it started."""
        with self._lock:
            self.close()

    def close(self) -> None:
        if self._reader:
            _reading.pop(self, None)
            git.stop(self._reader)
            self._reader = None

    def _open(self) -> Popen[bytes]:
        for idle in list(_reading)[:-_MAX_READERS]:
            if idle._lock.acquire(blocking=False):
                idle.close()
                idle._lock.release()
        _reading[self] = None
        return git.start([*self._arguments, "--batch"], self._folder)

    def _ask(self, names: list[str]) -> Iterator[list[bytes]]:
        """Each answer's id, type and size, or nothing. Its content must be read before the next."""
        if names:
            self._reader = self._reader or self._open()
            assert self._reader.stdin and self._reader.stdout
            self._reader.stdin.write("".join(f"{name}\n" for name in names).encode())
            self._reader.stdin.flush()
            for _ in names:
                header = self._reader.stdout.readline().split()
                if len(header) != 3 and header[-1:] != [b"missing"]:
                    raise Corrupt
                yield [] if header[-1] == b"missing" else header

    def _content(self, name: str, header: list[bytes]) -> Object | None:
        if not header:
            return None
        assert self._reader and self._reader.stdout
        answers = self._reader.stdout
        left = int(header[2])
        if left > limits.PLUGIN_BYTES:
            raise too_large()
        content = io.BytesIO() if left <= 4 * limits.MIB else _temporary_file()
        # Git does not check what it reads, and a first install has no digest to check it against.
        algorithm = "sha1" if len(header[0]) == 40 else "sha256"
        hasher = hashlib.new(algorithm, b"%s %s\0" % (header[1], header[2]), usedforsecurity=False)
        while left:
            chunk = answers.read(min(left, CHUNK_BYTES))
            if not chunk:
                raise Corrupt
            hasher.update(chunk)
            left -= content.write(chunk)
        if hasher.hexdigest() != header[0].decode():
            raise Corrupt
        answers.read(1)
        if name == header[0].decode() and isinstance(content, io.BytesIO):
            _cache.add(self, name, content.getvalue())
        content.seek(0)
        return Object(header[0].decode(), content)


def _temporary_file() -> IO[bytes]:
    import tempfile

    return tempfile.TemporaryFile()
