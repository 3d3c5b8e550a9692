"""Plugin ids, and requirements on them."""

import re
from collections.abc import Collection, Container
from typing import NamedTuple

from plugman.model import limits, shell
from plugman.model.errors import Invalid, did_you_mean
from plugman.model.versions import ANY, is_range, parse_range

# What Claude Code accepts. Such a name is also safe as a folder name and in a command line.
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]*")
_RANGE_START = tuple("<>=^~!*")


def check_name(name: object, what: str = "plugin") -> str:
    if isinstance(name, str) and len(name) <= limits.NAME_LENGTH and _NAME.fullmatch(name):
        return name
    raise Invalid(
        f"`{str(name)[: limits.NAME_LENGTH]}` is not a valid {what} name",
        f"a name has up to {limits.NAME_LENGTH} ASCII letters, digits, `.`, `_` and `-`, "
        "and starts with a letter or digit",
    )


def folder_name(name: str) -> str:
    """What Claude Code calls the folder of a plugin or marketplace in a cache, or of an id."""
    return re.sub(r"[^A-Za-z0-9_-]", "-", name)


class PluginId(NamedTuple):
    name: str
    marketplace: str

    def __str__(self) -> str:
        return f"{self.name}@{self.marketplace}"

    @classmethod
    def parse(cls, text: str) -> "PluginId":
        name, at, marketplace = text.rpartition("@")
        if not at:
            raise Invalid(f"`{text}` is not a plugin id", "write it as `name@marketplace`")
        return cls(check_name(name), check_name(marketplace, "marketplace"))


class Requirement(NamedTuple):
    id: PluginId
    range: str = ANY

    def __str__(self) -> str:
        return str(self.id) if self.range == ANY else f"{self.id}@{self.range}"

    @classmethod
    def parse(cls, text: str) -> "Requirement":
        """The inverse of `str`."""
        parts = text.split("@", 2)
        return cls(PluginId.parse("@".join(parts[:2])), parse_range("".join(parts[2:])))


class PluginRequest(NamedTuple):
    """A plugin as the command line names it: the marketplace and the range are optional."""

    name: str
    marketplace: str | None = None
    range: str | None = None

    @classmethod
    def parse(cls, text: str, marketplaces: Container[str] = ()) -> "PluginRequest":
        if "://" in text:
            raise Invalid("a URL is not a plugin id", "`plugman list` shows the ids")
        if "/" in text.partition("@")[0]:
            raise Invalid(
                f"`{text[: limits.NAME_LENGTH]}` is not a valid plugin name",
                "`plugman list` shows the ids",
            )
        head, at, last = text.rpartition("@")
        if not at:
            return cls(check_name(text))
        if "@" in head and last not in marketplaces:
            return cls(*PluginId.parse(head), parse_range(last))
        # `name@^1` cannot name a marketplace, so it is a bare name with a range.
        if last.startswith(_RANGE_START) or (" " in last and is_range(last)):
            return cls(check_name(head), None, parse_range(last))
        return cls(*PluginId.parse(text))

    def fits(self, id: PluginId) -> bool:
        return id.name == self.name and self.marketplace in (None, id.marketplace)


def identify(text: str, known: Collection[PluginId]) -> PluginId:
    """The one of a project's plugins that the command line names."""
    request = PluginRequest.parse(text, {id.marketplace for id in known})
    found = sorted(filter(request.fits, known))
    if request.range is not None:
        hint = f"to change a range, run `plugman install {shell.quote(text)}`"
        raise Invalid(f"`{text}` has a range", hint)
    if len(found) > 1:
        raise Invalid(f"`{text}` is ambiguous", f"write {' or '.join(f'`{id}`' for id in found)}")
    if not found:
        spellings = [str(id) if request.marketplace else id.name for id in known]
        raise Invalid(
            f"`{text}` is not a plugin of this project",
            *did_you_mean(text, spellings) or ("run `plugman list` to see them",),
        )
    return found[0]
