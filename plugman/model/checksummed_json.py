"""The index of a seed or a mirror: JSON that states its format and carries its own checksum."""

from plugman.model.documents import Json, canonical_json, parse_json_object, pretty_json
from plugman.model.errors import Invalid
from plugman.model.tree.digest import digest_of


class TooNew(Invalid):
    """A later plugman wrote it."""


def dump_checksummed(body: Json, version: int) -> bytes:
    document = {"format": version, **body}
    return pretty_json(document | {"checksum": _checksum(document)})


def load_checksummed(data: bytes, version: int, where: str) -> Json:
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
