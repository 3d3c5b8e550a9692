"""Judging a plugin by the bans in force: those of every policy, and the mirror's revocations."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from plugman.model.bans import Ban
from plugman.model.documents import as_list, as_object
from plugman.model.errors import Invalid
from plugman.model.ids import PluginId
from plugman.model.lock.entry import EditablePlugin, PluginEntry
from plugman.model.policy_documents import PolicyDocuments
from plugman.model.versions import ANY, is_version, lies_within, satisfies


class Allowlist(NamedTuple):
    entries: Sequence[Ban]
    origin: str


@dataclass(frozen=True, slots=True)
class Bans:
    blocked: Sequence[Ban] = ()
    allowlists: Sequence[Allowlist] = ()

    @classmethod
    def of(cls, documents: PolicyDocuments) -> "Bans":
        """The well-formed ones, which hold even while `Policy.of` refuses the rest."""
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

    def judge(
        self, entry: PluginEntry, aliases: Collection[PluginId] = (), digests: Collection[str] = ()
    ) -> Ban | None:
        """What forbids the entry. Its other ids and digests can only count against it."""
        ids = [entry.id, *aliases]
        if isinstance(entry, EditablePlugin):
            # A folder is of no marketplace, so a ban that spells out its name is taken to mean it.
            named = (PluginId(*ban.id.split("@")) for ban in self.blocked if "@" in ban.id)
            ids += (id for id in named if id.name.lower() == entry.id.name.lower())
        return self._judge(ids, entry.version, [entry.identity, *digests])

    def judge_release(self, id: PluginId, version: str | None, digest: str) -> Ban | None:
        """For a release that has no lock entry, such as one in a mirror's records."""
        return self._judge([id], version, [digest])

    def judge_id(self, id: PluginId) -> Ban | None:
        """What forbids every release of the plugin."""
        for ban in self.blocked:
            if _is_whole(ban) and _names(ban, id):
                return ban
        for entries, origin in self.allowlists:
            if not any(_names(each, id) for each in entries):
                return Ban(str(id), origin=origin)
        return None

    def _judge(self, ids: list[PluginId], version: str | None, digests: list[str]) -> Ban | None:
        for ban in self.blocked:
            if ban.digest in digests or (
                any(_names(ban, id) for id in ids) and _covers(ban, version)
            ):
                return ban
        for entries, origin in self.allowlists:
            if not any(
                _names(each, ids[0])
                and satisfies(version, each.versions)
                and each.digest in (None, digests[0])
                for each in entries
            ):
                return Ban(str(ids[0]), origin=origin)
        return None


def _parsed(entries: list[Any], origin: str) -> list[Ban]:
    bans = []
    for entry in entries:
        with suppress(Invalid):
            bans.append(Ban.parse(entry, origin))
    return bans


def _names(ban: Ban, id: PluginId) -> bool:
    return fnmatchcase(str(id).lower(), ban.id.lower())


def _is_whole(ban: Ban) -> bool:
    return ban.versions == ANY and ban.digest is None


def _covers(ban: Ban, version: str | None) -> bool:
    if ban.versions == ANY:
        return _is_whole(ban)
    if is_version(version):
        return lies_within(version, ban.versions)
    # Nothing shows that it is outside a range, though it is plainly not one exact version.
    return not is_version(ban.versions.lstrip("="))
