"""Marketplace names that only Anthropic may use."""

import re

from plugman.model.official import RESERVED
from plugman.model.sources import GitSource, MarketplaceSource
from plugman.model.urls import repository_of

_LOOK_ALIKES = str.maketrans("01l", "oii", "-_.")


def _skeleton(name: str) -> str:
    """The same for names that differ only in case, punctuation or look-alike characters."""
    return name.lower().translate(_LOOK_ALIKES)


_RESERVED = frozenset(map(_skeleton, RESERVED))
_BRAND = f"(?:{_skeleton('claude')}|anthropics?)"
_OFFICIAL = _skeleton("official")
_IMITATION = re.compile(
    f"{_OFFICIAL}{_BRAND}|{_BRAND}(?:code)?{_OFFICIAL}"
    f"|^{_BRAND}(?:{_skeleton('plugins')}|{_skeleton('marketplace')})"
)
_ANTHROPICS = re.compile(r"github\.com/anthropics/(?!\.\.?$)[\w.-]+")


def name_fault(name: str, source: MarketplaceSource) -> str | None:
    """Names outside ASCII never get this far: they are not names at all."""
    if isinstance(source, GitSource) and _ANTHROPICS.fullmatch(repository_of(source.url)):
        return None
    if name.lower() in RESERVED:
        return f"the name `{name}` is reserved for the `anthropics` organisation, not {source}"
    if _skeleton(name) in _RESERVED or _IMITATION.search(_skeleton(name)):
        return f"the name `{name}` imitates an official marketplace, but its source is {source}"
    return None
