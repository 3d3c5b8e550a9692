"""Judging a plugin by the bans in force: those of every policy, and the mirror's revocations.

Revocations are stored for each mirror, so reading them takes no network, and a release stays
revoked in a shell where the mirror is not set. A plugin is also judged by its other possible ids
and digests, so that repackaging it evades no ban.
"""

import json
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from plugman.model import frozen
from plugman.model.digest import Records, plugin_digest, read_listing, records_of
from plugman.model.folders import read_tree
from plugman.model.ids import ANY, Aliases, Ban, PluginId, is_version, lies_within, satisfies
from plugman.policy.documents import PolicyDocuments
from plugman.project.lock import EditablePlugin, LockedPlugin, PluginEntry
from plugman.project.selection import Selection, Withheld
from plugman.store.cache import Cache, saved_catalog
from plugman.store.environment import Environment
from plugman.store.home import Home
from plugman.store.working_copy import Receipt
from plugman.system.documents import (
    Json,
    as_list,
    as_object,
    canonical_json,
    parse_json_object,
    pretty_json,
)
from plugman.system.errors import Invalid, PlugmanError, Reporter
from plugman.system.files import read_if_present, write_file
from plugman.system.snapshot import children

_NO_ALIASES = Aliases()


class Allowlist(NamedTuple):
    entries: Sequence[Ban]
    origin: str


@frozen
class Bans:
    blocked: Sequence[Ban] = ()
    allowlists: Sequence[Allowlist] = ()

    @classmethod
    def of(cls, documents: PolicyDocuments) -> "Bans":
        """Collect the well-formed bans, which hold even while `Policy.of` refuses the rest."""
        blocked, allowlists = [], []
        for origin, values in (*documents.managed, *documents.files):
            clause = f"`blockedPlugins` in `{origin}` blocks it"
            blocked += _parsed(as_list(values.get("blockedPlugins")), clause)
            switches = as_object(values.get("enabledPlugins")).items()
            off = [{"id": id} for id, on in switches if on is False and "*" not in id]
            blocked += _parsed(off, f"`enabledPlugins` in `{origin}` blocks it")
            listed = values.get("allowedPlugins")
            if isinstance(listed, list) and len(allowed := _parsed(listed, "")) == len(listed):
                clause = f"`allowedPlugins` in `{origin}` does not list it"
                allowlists.append(Allowlist(allowed, clause))
        return cls(blocked, allowlists)

    def adding(self, revocations: Sequence[Ban]) -> "Bans":
        return replace(self, blocked=[*self.blocked, *revocations])

    def __bool__(self) -> bool:
        return bool(self.blocked or self.allowlists)

    def judge(self, entry: PluginEntry, aliases: Aliases = _NO_ALIASES) -> Ban | None:
        """Return the ban that forbids an entry, if any does."""
        if isinstance(entry, EditablePlugin):
            # A folder is of no marketplace, so a ban that spells out its name is taken to mean it.
            named = (PluginId(*ban.id.split("@")) for ban in self.blocked if "@" in ban.id)
            ids = [id for id in named if id.name.lower() == entry.id.name.lower()]
            aliases = aliases._replace(ids=ids)
        return self.judge_release(entry.id, entry.version, entry.identity, aliases)

    def judge_release(
        self, id: PluginId, version: str | None, digest: str | None, aliases: Aliases = _NO_ALIASES
    ) -> Ban | None:
        """Return the ban on a release. With no digest, only one that holds for any digest."""
        for ban in self.blocked:
            if (ban.digest and ban.digest in (digest, *aliases.digests)) or (
                any(_names(ban, each) for each in (id, *aliases.ids)) and _covers(ban, version)
            ):
                return ban
        for entries, origin in self.allowlists:
            if not any(
                _names(each, id)
                and satisfies(version, each.versions)
                and (digest is None or each.digest in (None, digest))
                for each in entries
            ):
                return self.judge_id(id) or Ban(str(id), version or ANY, digest, origin=origin)
        return None

    def judge_id(self, id: PluginId, *, blocked_only: bool = False) -> Ban | None:
        """Return the ban that forbids every release of a plugin, if any does."""
        for ban in self.blocked:
            if ban.is_whole and _names(ban, id):
                return ban
        for entries, origin in () if blocked_only else self.allowlists:
            if not any(_names(each, id) for each in entries):
                return Ban(str(id), origin=origin)
        return None

    def allowed_digests(self, id: PluginId) -> set[str]:
        """Return the digests by which an allowlist names releases of this plugin."""
        listed = (each for entries, _ in self.allowlists for each in entries)
        return {each.digest for each in listed if each.digest and _names(each, id)}

    def withhold(
        self, selection: Selection, aliases_of: Callable[[PluginEntry], Aliases]
    ) -> Selection:
        """Return the selection with each banned plugin withheld, and whatever depends on one."""
        withheld = {
            id.name: Withheld.of(each, ban, each.locked)
            for id, each in (selection.items() if self else ())
            if (ban := self.judge(each.locked, aliases_of(each.locked)))
        }
        # By name, because an editable plugin stands in for the locked one of its name.
        for cause in (pending := list(withheld.values())):
            for id, each in selection.items():
                needs = (need.name for need, _ in each.locked.required)
                if id.name not in withheld and cause.locked.id.name in needs:
                    culprit = selection[cause.culprit].locked
                    withheld[id.name] = Withheld.of(each, cause.ban, culprit)
                    pending.append(withheld[id.name])
        return {id: withheld.get(id.name, each) for id, each in selection.items()}


def _parsed(entries: list[Any], origin: str) -> list[Ban]:
    bans = []
    for entry in entries:
        with suppress(Invalid):
            bans.append(Ban.parse(entry, origin))
    return bans


def _names(ban: Ban, id: PluginId) -> bool:
    return fnmatchcase(str(id).lower(), ban.id.lower())


def _covers(ban: Ban, version: str | None) -> bool:
    if ban.versions == ANY:
        return ban.is_whole
    if is_version(version):
        return lies_within(version, ban.versions)
    # Nothing shows that it is outside a range, though it is plainly not one exact version.
    return not is_version(ban.versions.lstrip("="))


ORIGIN = "the mirror has revoked it"
_FOLDER = "revoked"


def revocations(home: Home) -> list[Ban]:
    """Read every stored revocation, including any that this command has just fetched."""
    lists = (path for path in children(home.path / _FOLDER) if path.suffix == ".json")
    return [ban for path in lists for ban in _parse(path, read_if_present(path))]


def save_revocations(home: Home, mirror: str, bans: Iterable[Ban]) -> None:
    """Store the revocations of the mirror with this fingerprint, if they have changed."""
    entries = [ban.to_json() for ban in bans]
    data = pretty_json({"revoked": entries}) if entries else None
    write_file(home.path / _FOLDER / f"{mirror}.json", data)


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


def aliases_of(environment: Environment, entry: PluginEntry) -> Aliases:
    """Return the other ids and digests that an installed plugin has, going by the disk alone."""
    home, ids = environment.home, []
    if saved := saved_catalog(home, entry.resolved.marketplace):
        ids.append(PluginId(entry.id.name, _catalog_name(saved.data)))
    records = _published_records(environment, entry)
    digests = digests_of(entry, records) if records else []
    return Aliases(ids, digests)


def digests_of(entry: PluginEntry, records: Records) -> list[str]:
    """Return the digests that these files would have under the usual catalog entries."""
    declared: Json = json.loads(entry.resolved.entry)
    declared.pop("version", None)
    return [
        plugin_digest(records, canonical_json(rest | strict | version))
        for rest in (declared, Json())
        for strict in ({}, {"strict": False})
        for version in ({}, {"version": entry.version})
    ]


@lru_cache(maxsize=16)
def _catalog_name(data: bytes) -> str:
    with suppress(Invalid):
        return str(parse_json_object(data, "a catalog").get("name"))
    return ""


def _published_records(environment: Environment, entry: PluginEntry) -> Records | None:
    with suppress(Invalid, OSError):
        if isinstance(entry, EditablePlugin):
            return records_of(read_tree(entry.folder))
        if receipt := Receipt.read(environment.place_of(entry)):
            return read_listing(receipt.listing, entry.identity)
    with suppress(Invalid, OSError):
        if isinstance(entry, LockedPlugin):
            return Cache(environment.home, Reporter()).records(entry)
    return None
