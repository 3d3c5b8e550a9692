"""A plugin's identity: the canonical listing of its files, and the hash of that listing.

lockfile-spec.md is the specification.
"""

import hashlib
import re
from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple, cast

from plugman.model.errors import Invalid
from plugman.model.tree.files import Kind, Tree

DIGEST = re.compile(r"sha256:[0-9a-f]{64}")
_HEADER = "plugman-listing 1\n"
_LINE = re.compile(r"(file|exec|link) ([0-9a-f]{64}) ([^\n]+)\n")


class Record(NamedTuple):
    kind: Kind
    sha256: str


Records = Mapping[str, Record]


class Difference(NamedTuple):
    code: Literal["missing", "added", "modified", "mode", "link"]
    path: str


def sha256(chunks: Iterable[bytes]) -> str:
    hasher = hashlib.sha256()
    for chunk in chunks:
        hasher.update(chunk)
    return hasher.hexdigest()


def fingerprint(text: str, length: int = 16) -> str:
    """A short, stable file name for something long."""
    return sha256([text.encode(errors="surrogatepass")])[:length]


def records_of(tree: Tree) -> Records:
    return {path: Record(file.kind, sha256(file.chunks())) for path, file in tree.items()}


def listing(records: Records, entry: str) -> bytes:
    # Code point order is the byte order of UTF-8.
    lines = (f"{kind} {hashed} {path}\n" for path, (kind, hashed) in sorted(records.items()))
    return f"{_HEADER}entry {sha256([entry.encode()])}\n{''.join(lines)}".encode()


def digest_of(listing: bytes) -> str:
    return f"sha256:{sha256([listing])}"


def plugin_digest(records: Records, entry: str) -> str:
    """The digest in a lock entry: of the plugin's files and what its catalog entry declares."""
    return digest_of(listing(records, entry))


def read_listing(data: bytes, digest: str) -> Records:
    """The records of a stored listing, which is trusted only if it hashes to `digest`."""
    if digest_of(data) != digest:
        raise Invalid("its listing of files is damaged")
    lines = _LINE.findall(data.decode())
    return {path: Record(cast(Kind, kind), hashed) for kind, hashed, path in lines}


def short(digest: str) -> str:
    return digest.removeprefix("sha256:")[:16]


def differences(expected: Records, actual: Records) -> list[Difference]:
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
