"""The hashes that identify things: a plugin's files, a download, and a seed's or mirror's index.

A plugin's digest is the hash of the canonical listing of its files; lockfile-spec.md specifies it.
A download's hash is spelled as in Subresource Integrity and npm: `sha512-<base64>`.
"""

import base64
import hashlib
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, combinations, islice
from typing import Literal, NamedTuple, cast
from urllib.parse import quote

from plugman.model.trees import File, Kind, Tree
from plugman.system import limits
from plugman.system.documents import Json, canonical_json, parse_json_object, pretty_json
from plugman.system.errors import Invalid

DIGEST = re.compile(r"sha256:[0-9a-f]{64}")
_HEADER = "plugman-listing 1\n"
_LINE = re.compile(r"(file|exec|link) ([0-9a-f]{64}) ([^\n]+)\n")
# Strongest first, each with the length of its hash in base64.
_SPELLINGS = ("sha512-.{86}==", "sha384-.{64}", "sha256-.{43}=", "sha1-.{27}=")
_ALPHABET = re.compile(r"sha[0-9]+-[A-Za-z0-9+/]+=*")
# Scripts, ELF and Mach-O.
_PROGRAM_STARTS = (b"#!", b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")
_GUESSED = object()
_MOST_TRIES = 1024


class Record(NamedTuple):
    """A file's kind and the hash of its content."""

    kind: Kind
    sha256: str


Records = Mapping[str, Record]


class Difference(NamedTuple):
    """One way in which a folder differs from its listing."""

    code: Literal["missing", "added", "modified", "mode", "link"]
    path: str


class _Kept:
    """A file's content, which is read and hashed once if it is small and there is room for it."""

    room = 16 * limits.MIB

    def __init__(self, chunks: Callable[[], Iterable[bytes]]) -> None:
        self._chunks = chunks
        self._data = b""
        self.sha256: str | None = None

    def open(self) -> Iterable[bytes]:
        if self.sha256 is None:
            rest = filter(None, self._chunks())
            start = list(islice(rest, 2))
            if len(start) > 1 or sum(map(len, start)) > _Kept.room:
                return chain(start, rest)
            self._data = b"".join(start)
            self.sha256 = sha256(start)
            _Kept.room -= len(self._data)
        return self

    def __iter__(self) -> Iterator[bytes]:
        yield self._data

    def __del__(self) -> None:
        type(self).room += len(self._data)


def kept_in_memory(tree: Tree) -> Tree:
    """Return a tree whose small files stay in memory once read, where their hash cannot change."""
    return {path: File(kind, _Kept(chunks).open, key) for path, (kind, chunks, key) in tree.items()}


def is_kept(file: File) -> bool:
    """Return whether a file's content is in memory, with its hash."""
    content = getattr(file.chunks, "__self__", None)
    return isinstance(content, _Kept) and content.sha256 is not None


def sha256(chunks: Iterable[bytes], consume: Callable[[bytes], object] = len) -> str:
    """Hash some content, unless its hash is known. Each chunk is also passed to `consume`."""
    known = chunks.sha256 if isinstance(chunks, _Kept) else None
    hasher = hashlib.sha256()
    for chunk in chunks:
        consume(chunk)
        if not known:
            hasher.update(chunk)
    return known or hasher.hexdigest()


def fingerprint(text: str, length: int = 16) -> str:
    """Return a short, stable file name for a long text."""
    return sha256([text.encode(errors="surrogatepass")])[:length]


def records_of(tree: Tree) -> Records:
    """Hash every file of a tree."""
    return {path: Record(file.kind, sha256(file.chunks())) for path, file in tree.items()}


def records_from_json(listed: dict[str, list[str]]) -> Records:
    return {path: Record._make(record) for path, record in listed.items()}


def listing(records: Records, entry: str) -> bytes:
    """Return the text whose hash is a plugin's digest."""
    # Code point order is the byte order of UTF-8.
    lines = (f"{kind} {hashed} {path}\n" for path, (kind, hashed) in sorted(records.items()))
    return f"{_HEADER}entry {sha256([entry.encode()])}\n{''.join(lines)}".encode()


def digest_of(listing: bytes) -> str:
    return f"sha256:{sha256([listing])}"


def plugin_digest(records: Records, entry: str) -> str:
    """Return a lock entry's digest, of the plugin's files and its catalog entry."""
    return digest_of(listing(records, entry))


def read_listing(data: bytes, digest: str) -> Records:
    """Return the records of a stored listing, or raise unless it hashes to `digest`."""
    if digest_of(data) != digest:
        raise Invalid("its listing of files is damaged")
    lines = _LINE.findall(data.decode())
    return {path: Record(cast(Kind, kind), hashed) for kind, hashed, path in lines}


def short(digest: str) -> str:
    return digest.removeprefix("sha256:")[:16]


def differences(expected: Records, actual: Records) -> list[Difference]:
    """List how the actual files differ from the expected ones, by path."""
    found = []
    for path in sorted(expected.keys() | actual.keys()):
        old, new = expected.get(path), actual.get(path)
        if old == new:
            continue
        if old is None or new is None:
            found.append(Difference("added" if old is None else "missing", path))
        elif "link" in (old.kind, new.kind):
            found.append(Difference("link", path))
        else:
            found.append(Difference("mode" if old.sha256 == new.sha256 else "modified", path))
    return found


def strongest(text: str) -> str:
    """Return the strongest of the hashes that an `integrity` field lists."""
    for spelling in _SPELLINGS:
        for each in text.split():
            if is_integrity(each) and re.fullmatch(spelling, each):
                return each
    raise Invalid(f"`{text[:100]}` is not an integrity hash such as `sha512-…`")


def is_integrity(text: str | None) -> bool:
    return bool(text and re.fullmatch("|".join(_SPELLINGS), text) and _ALPHABET.fullmatch(text))


def algorithm_of(integrity: str) -> str:
    return integrity.partition("-")[0]


def integrity_of(chunks: Iterable[bytes], algorithm: str) -> str:
    hasher = hashlib.new(algorithm)
    for chunk in chunks:
        hasher.update(chunk)
    return from_hex(hasher.hexdigest(), algorithm)


def from_hex(digits: str, algorithm: str) -> str:
    """Turn a hash in hex digits into its `integrity` spelling."""
    if not re.fullmatch(rf"[0-9A-Fa-f]{{{hashlib.new(algorithm).digest_size * 2}}}", digits):
        raise Invalid(f"`{digits[:100]}` is not a {algorithm} hash in hex digits")
    return f"{algorithm}-{base64.b64encode(bytes.fromhex(digits)).decode()}"


def with_guessed_mode(file: File) -> File:
    """Mark a file executable if it starts like a program, where git and the disk cannot say."""
    is_program = next(iter(file.chunks()), b"").startswith(_PROGRAM_STARTS)
    return File("exec", file.chunks, _GUESSED) if is_program else File("file", file.chunks)


def with_locked_modes(tree: Tree, entry: str, digest: str) -> Tree:
    """Correct guessed modes, if others give the digest of a lock that was made elsewhere."""
    guessed = sorted(path for path, file in tree.items() if file.key is _GUESSED)
    if not guessed:
        return tree
    records = records_of(tree)
    for plain in islice(_subsets(guessed), _MOST_TRIES):
        corrected = {path: records[path]._replace(kind="file") for path in plain}
        if plugin_digest({**records, **corrected}, entry) == digest:
            return {**tree, **{path: tree[path]._replace(kind="file") for path in plain}}
    return tree


def _subsets(paths: Sequence[str]) -> Iterator[set[str]]:
    """Yield every subset, starting with those that are nearest to none or all."""
    for size in range(len(paths) // 2 + 1):
        for some in map(set, combinations(paths, size)):
            yield from (some, set(paths) - some)


SUFFIXES = {"npm": ".tgz", "pypi": ".whl"}
"""The kinds of artifact, with their file suffixes. Each has a folder in a seed and in a mirror."""


class Artifact(NamedTuple):
    """A file from a package registry that is fetched by its hash. Seeds and mirrors store it."""

    kind: str
    name: str
    version: str
    integrity: str | None
    """None leaves it to the registry."""
    url: str | None = None
    """Where a lockfile's author got it, in case the user's registry lacks it. For a wheel, the git
    commit that it is made from."""

    def __str__(self) -> str:
        return f"{self.name}@{self.version}"

    @property
    def purl(self) -> str:
        """The package URL that names it."""
        is_from_git = self.url and self.url.startswith("git+")
        place = f"?vcs_url={quote(self.url or '', safe=':')}" if is_from_git else ""
        return f"pkg:{self.kind}/{quote(self.name)}@{quote(self.version, safe='')}{place}"


class TooNew(Invalid):
    """A seed or mirror has a format that only a later plugman reads."""


def dump_checksummed(body: Json, version: int) -> bytes:
    """Return an index as JSON that states its format and carries its own checksum."""
    document = {"format": version, **body}
    return pretty_json(document | {"checksum": _checksum(document)})


def load_checksummed(data: bytes, version: int, where: str) -> Json:
    """Read what `dump_checksummed` wrote, checking the format and the checksum."""
    document = parse_json_object(data, where)
    found = document.get("format")
    if type(found) is int and found > version:
        raise TooNew(
            f"`{where}` has format version {found}, which is newer than this plugman reads "
            f"({version})",
            "upgrade plugman",
        )
    checksum = document.pop("checksum", None)
    if found != version or checksum != _checksum(document):
        raise Invalid(f"`{where}` does not match its own checksum")
    return document


def _checksum(document: Json) -> str:
    return digest_of(canonical_json(document).encode())
