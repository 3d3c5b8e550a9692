"""Making a mirror's keys, and signing it again."""

from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from plugman.context import ProjectState
from plugman.model.errors import Invalid
from plugman.model.manifest import parse_age
from plugman.sources.mirror.records import INDEX
from plugman.sources.mirror.writer import require_mirror, writing

if TYPE_CHECKING:
    from plugman.sources.mirror.signing import Signer


def keygen(folder: Path, *, rotate: bool) -> int:
    """Returns the version of the new root."""
    from plugman.sources.mirror.signing import Keys

    keys, place = Keys(folder), folder.resolve()
    for each in (place, *place.parents):
        if (each / INDEX).is_file() and (each / "versions").is_dir():
            raise Invalid(
                f"`{folder}` is inside a mirror, where every client could read the keys",
                "name a folder outside it",
            )
    if not rotate and (keys.root_file.exists() or any(folder.glob("*.key"))):
        raise Invalid(f"`{folder}` already holds keys", "`--rotate` replaces them")
    return keys.generate(rotate=rotate)


def signer_for(
    state: ProjectState, folder: Path, keys: Path | None, expires: str | None = None
) -> "Signer | None":
    if keys is None:
        if expires:
            raise Invalid("`--expires` goes with `--keys`")
        return None
    from plugman.sources.mirror.signing import Keys, Signer

    lifetime = None if expires is None else parse_age(expires, "`--expires`")
    if lifetime == 0:
        raise Invalid("`--expires` must be more than zero")
    return Signer(Keys(keys), folder, state.home, state.reporter, lifetime)


def sign(
    state: ProjectState, folder: Path, keys: Path, expires: str | None, *, trust_index: bool
) -> datetime:
    """Returns when the new signature expires."""
    require_mirror(folder)
    signer = signer_for(state, folder, keys, expires)
    with writing(folder, state.reporter, signer, trust_index=trust_index) as writer:
        writer.commit()
    assert signer and signer.expires
    return signer.expires
