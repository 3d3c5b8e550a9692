"""A ban: which releases may not load, why, and who says so. policy/bans.py judges by them."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from plugman.model.documents import Json
from plugman.model.errors import Invalid, did_you_mean
from plugman.model.ids import PluginId
from plugman.model.tree.digest import DIGEST
from plugman.model.versions import ANY, parse_range

_PATTERN = re.compile(r"\*|[A-Za-z0-9._*-]+@[A-Za-z0-9._*-]+")
_KEYS = ("id", "versions", "digest", "reason")


class Banned(Invalid):
    """A ban rules out this release, so the resolver tries others."""


class Aliases(NamedTuple):
    """What else a plugin may be known by. That can only count against it."""

    ids: Sequence[PluginId] = ()
    digests: Sequence[str] = ()


class Ban(NamedTuple):
    """An entry of `blockedPlugins` or `allowedPlugins`, or a mirror's revocation."""

    id: str = "*"
    """`name@marketplace`, in which `*` stands for any text."""
    versions: str = ANY
    digest: str | None = None
    reason: str = ""
    origin: str = ""
    """Who says so, as a clause: "the mirror has revoked it". It holds no mirror's address."""

    def __str__(self) -> str:
        return f"{self.reason} ({self.origin})" if self.reason else self.origin

    @property
    def is_whole(self) -> bool:
        """Whether it is of every release."""
        return self.versions == ANY and self.digest is None

    def verdict(self, what: object) -> str:
        return f"{what} is banned: {self}"

    @classmethod
    def parse(cls, entry: Any, origin: str) -> "Ban":
        if not isinstance(entry, dict):
            raise Invalid('it must be an object, such as `{"id": "name@marketplace"}`')
        for key, value in entry.items():
            if key not in _KEYS:
                advice = did_you_mean(key, _KEYS) or (f"the keys are {', '.join(_KEYS)}",)
                raise Invalid(f"the key `{key}` is unknown; {advice[0]}")
            if not isinstance(value, str) or (key != "reason" and not value.strip()):
                raise Invalid(f"`{key}` must be a string that is not empty")
        if "id" not in entry and entry.keys() - {"reason"} != {"digest"}:
            raise Invalid("it needs an `id`, or a `digest` alone")
        if not _PATTERN.fullmatch(id := entry.get("id", "*")):
            raise Invalid("`id` must be `name@marketplace`, with `*` for any text")
        if (digest := entry.get("digest")) and not DIGEST.fullmatch(digest):
            raise Invalid("`digest` must be `sha256:` and 64 hex digits, as in the lock")
        try:
            versions = parse_range(entry.get("versions", ANY))
        except Invalid as error:
            raise Invalid("; ".join((error.message, *error.hints))) from None
        return cls(id, versions, digest, " ".join(entry.get("reason", "").split()), origin)

    def to_json(self) -> Json:
        """The inverse of `parse`."""
        fields = {key: value for key in _KEYS if (value := getattr(self, key))}
        return {key: value for key, value in fields.items() if (key, value) != ("versions", ANY)}
