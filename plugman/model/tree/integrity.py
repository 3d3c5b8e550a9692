"""The hash of a download, spelled as in Subresource Integrity and npm: `sha512-<base64>`."""

import base64
import hashlib
import re
from collections.abc import Iterable

from plugman.model.errors import Invalid

# Strongest first, each with the length of its hash in base64.
_SPELLINGS = ("sha512-.{86}==", "sha384-.{64}", "sha256-.{43}=", "sha1-.{27}=")
_ALPHABET = re.compile(r"sha[0-9]+-[A-Za-z0-9+/]+=*")


def strongest(text: str) -> str:
    """Of the hashes that an `integrity` field lists, the one to check."""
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
    if not re.fullmatch(rf"[0-9A-Fa-f]{{{hashlib.new(algorithm).digest_size * 2}}}", digits):
        raise Invalid(f"`{digits[:100]}` is not a {algorithm} hash in hex digits")
    return f"{algorithm}-{base64.b64encode(bytes.fromhex(digits)).decode()}"
