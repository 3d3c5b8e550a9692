"""Listing a mirror's releases, and revoking one."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from plugman.context import ProjectState
from plugman.model.bans import Ban
from plugman.model.errors import Invalid, UsageError, did_you_mean
from plugman.model.ids import PluginId
from plugman.model.tree.digest import DIGEST
from plugman.model.versions import ANY, is_version
from plugman.ops.mirror.sign import signer_for
from plugman.policy.bans import Bans
from plugman.sources.mirror.holdings import Holding, holdings
from plugman.sources.mirror.site import FolderSite
from plugman.sources.mirror.writer import require_mirror, writing
from plugman.store.revocations import ORIGIN

SHORT_DIGEST = len("sha256:") + 12


class MirrorRelease(NamedTuple):
    id: str
    version: str | None
    digest: str | None
    held: bool
    revoked: str | None
    """The reason."""

    def is_called(self, text: str) -> bool:
        """By its version, or its digest's first digits."""
        if not text.startswith("sha256:"):
            return text == self.version
        return len(text) >= SHORT_DIGEST and (self.digest or "").startswith(text)


def list_releases(folder: Path) -> list[MirrorRelease]:
    """Those that it holds, and any others that it has revoked."""
    require_mirror(folder)
    site = FolderSite(folder)
    index = site.index()
    held = _held(holdings(site, index), index.revoked)
    digests = {each.digest for each in held}
    others = [each for each in map(_revoked, index.revoked) if each.digest not in digests]
    return sorted([*held, *others], key=_order)


def yank(
    state: ProjectState, folder: Path, name: str, reason: str, keys: Path | None, *, force: bool
) -> list[MirrorRelease]:
    """Revokes its version under this id, and its bytes under any."""
    id, wanted = _parse(name)
    require_mirror(folder)
    with writing(folder, state.reporter, signer_for(state, folder, keys)) as writer:
        index = writer.index
        known = [*_held(holdings(writer.site, index), []), *map(_revoked, index.revoked)]
        chosen = [each for each in known if each.id == id and each.is_called(wanted)]
        if not chosen:
            if not force:
                raise _unknown(id, wanted, known)
            chosen = [_unheld(id, wanted)]
        # A digest names those bytes alone, though other copies may carry the same version.
        is_exact = is_version(wanted)
        bans = {
            Ban.parse(
                Ban(id, wanted if is_exact else ANY, each.digest, reason).to_json(), ORIGIN
            ): None
            for each in chosen
        }
        replaced = {ban[:3] for ban in bans}
        index.revoked = [*(ban for ban in index.revoked if ban[:3] not in replaced), *bans]
        writer.commit()
    return [_revoked(ban) for ban in bans]


def unyank(state: ProjectState, folder: Path, name: str, keys: Path | None) -> list[MirrorRelease]:
    id, wanted = _parse(name)
    require_mirror(folder)
    with writing(folder, state.reporter, signer_for(state, folder, keys)) as writer:
        index = writer.index
        held = _held(holdings(writer.site, index), [])
        digests = {each.digest for each in held if each.id == id and each.is_called(wanted)}
        lifted = [
            ban
            for ban in index.revoked
            if ban.digest in digests or (ban.id == id and _revoked(ban).is_called(wanted))
        ]
        if not lifted:
            raise Invalid(f"{id} {wanted} is not revoked", "`plugman mirror list` shows what is")
        index.revoked = [ban for ban in index.revoked if ban not in lifted]
        writer.commit()
    return [_revoked(ban)._replace(revoked=None) for ban in lifted]


def _parse(name: str) -> tuple[str, str]:
    id, _, wanted = name.rpartition("@")
    if id.count("@") != 1 or not wanted or not all(id.split("@")) or "*" in id.partition("@")[0]:
        raise UsageError(
            f"`{name}` must be `NAME@MARKETPLACE@VERSION`, such as `deploy@acme@1.2.0`"
        )
    return id, wanted


def _held(found: Sequence[Holding], revoked: Sequence[Ban]) -> list[MirrorRelease]:
    def release(id: PluginId, version: str | None, digest: str) -> MirrorRelease:
        ban = Bans(revoked).judge_release(id, version, digest)
        return MirrorRelease(str(id), version, digest, True, ban.reason if ban else None)

    return [
        release(id, copy.version, digest)
        for id, versions in found
        for digest, copy in versions.copies.items()
    ]


def _revoked(ban: Ban) -> MirrorRelease:
    return MirrorRelease(
        ban.id, None if ban.versions == ANY else ban.versions, ban.digest, False, ban.reason
    )


def _unheld(id: str, wanted: str) -> MirrorRelease:
    if is_version(wanted):
        return MirrorRelease(id, wanted, None, False, None)
    if DIGEST.fullmatch(wanted):
        return MirrorRelease(id, None, wanted, False, None)
    raise Invalid(
        f"the mirror does not hold {id} {wanted}, which is no semantic version",
        "give its whole digest, from a `plugman.lock`, in place of the version",
    )


def _unknown(id: str, wanted: str, known: Sequence[MirrorRelease]) -> Invalid:
    own = sorted((each for each in known if each.id == id), key=_order)
    names = dict.fromkeys(each.version or (each.digest or "")[:SHORT_DIGEST] for each in own)
    ids = {each.id for each in known}
    hints = [f"it has {', '.join(names)}"] if own else did_you_mean(id, ids)
    return Invalid(
        f"the mirror does not hold {id} {wanted}", *hints, "`--force` revokes it all the same"
    )


def _order(release: MirrorRelease) -> tuple[str, list[str], str]:
    parts = (release.version or "").replace("-", ".").split(".")
    return release.id, [part.zfill(20) for part in parts], release.digest or ""
