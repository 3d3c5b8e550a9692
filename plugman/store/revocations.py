"""The revocations last fetched from each mirror. Reading them takes no network.

They join the policy's bans in `ProjectPolicy.bans` and in the runtime. Every stored list counts,
so a release stays revoked in a shell where the mirror is not set.
"""

from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from plugman.model.bans import Ban
from plugman.model.documents import parse_json_object, pretty_json
from plugman.model.errors import Invalid, PlugmanError
from plugman.store.home import Home
from plugman.system.atomic import read_if_present, write_file

ORIGIN = "the mirror has revoked it"


def revocations(home: Home) -> list[Ban]:
    """As they are on disk now, so a list that this command has fetched counts at once."""
    return [ban for path in _lists(home) for ban in _parse(path, read_if_present(path))]


def save_revocations(home: Home, mirror: str, bans: Iterable[Ban]) -> None:
    """`mirror` is a fingerprint. A list that is the same is left alone, for the fast path."""
    path = _folder(home) / f"{mirror}.json"
    entries = [ban.to_json() for ban in bans]
    data = pretty_json({"revoked": entries}) if entries else None
    if data != read_if_present(path):
        write_file(path, data)


def revocation_paths(home: Home) -> list[Path]:
    """Whatever changes when a list does."""
    return [_folder(home), *_lists(home)]


def _folder(home: Home) -> Path:
    return home.path / "revoked"


def _lists(home: Home) -> list[Path]:
    return sorted(_folder(home).glob("*.json"))


@lru_cache(maxsize=8)
def _parse(path: Path, data: bytes | None) -> list[Ban]:
    try:
        entries = parse_json_object(data, str(path)).get("revoked") if data is not None else []
        if not isinstance(entries, list):
            raise Invalid("`revoked` must be a list")
        return [Ban.parse(entry, ORIGIN) for entry in entries]
    except Invalid as error:
        raise PlugmanError(
            f"cannot read the mirror's revocations in `{path}`: {error.message}",
            "delete that file, and run `plugman sync` while the mirror can be reached",
        ) from None
