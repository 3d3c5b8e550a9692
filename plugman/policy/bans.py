"""Judging a plugin by the bans in force: those of every policy, and the mirror's revocations."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from plugman.model.bans import Aliases, Ban
from plugman.model.documents import as_list, as_object
from plugman.model.errors import Invalid
from plugman.model.frozen import frozen
from plugman.model.ids import PluginId
from plugman.model.lock.entry import EditablePlugin, PluginEntry
from plugman.model.lock.selection import Selection, Withheld
from plugman.model.policy_documents import PolicyDocuments
from plugman.model.versions import ANY, is_version, lies_within, satisfies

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

    def judge(self, entry: PluginEntry, aliases: Aliases = _NO_ALIASES) -> Ban | None:
        """What forbids the entry, if anything does."""
        if isinstance(entry, EditablePlugin):
            # A folder is of no marketplace, so a ban that spells out its name is taken to mean it.
            named = (PluginId(*ban.id.split("@")) for ban in self.blocked if "@" in ban.id)
            ids = [id for id in named if id.name.lower() == entry.id.name.lower()]
            aliases = aliases._replace(ids=ids)
        return self.judge_release(entry.id, entry.version, entry.identity, aliases)

    def judge_release(
        self, id: PluginId, version: str | None, digest: str | None, aliases: Aliases = _NO_ALIASES
    ) -> Ban | None:
        """For a release with no lock entry. With no digest, what forbids it whatever that is."""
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
        """What forbids every release of the plugin."""
        for ban in self.blocked:
            if ban.is_whole and _names(ban, id):
                return ban
        for entries, origin in () if blocked_only else self.allowlists:
            if not any(_names(each, id) for each in entries):
                return Ban(str(id), origin=origin)
        return None

    def withhold(
        self, selection: Selection, aliases_of: Callable[[PluginEntry], Aliases]
    ) -> Selection:
        """The selection with each banned plugin withheld, and whatever depends on one."""
        withheld = {
            id.name: Withheld.of(each, ban, each.locked)
            for id, each in (selection.items() if self else ())
            if (ban := self.judge(each.locked, aliases_of(each.locked)))
        }
        # By name, because an editable plugin stands in for the locked one of its name.
        for cause in (pending := list(withheld.values())):
            for id, each in selection.items():
                needs = (need.name for need, _ in each.locked.dependencies)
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
