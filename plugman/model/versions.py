"""Semantic versions and npm ranges: a typed wrapper around `node-semver`.

`*` is not npm's `*`. It means "whatever the catalog offers", so it also matches a prerelease
and a plugin with no version. A version that is not semver matches no other range.
"""

import re
from collections.abc import Collection, Iterator
from enum import IntEnum
from functools import cache

from plugman.model import limits
from plugman.model.errors import Invalid

ANY = "*"

_NUMBER = r"(0|[1-9][0-9]{0,15})"
_PART = r"(?:0|[1-9][0-9]*|[0-9]*[A-Za-z-][0-9A-Za-z-]*)"
_BUILD = r"\+[0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*"
_VERSION = rf"v?{_NUMBER}\.{_NUMBER}\.{_NUMBER}(?:-({_PART}(?:\.{_PART})*))?(?:{_BUILD})?"
# npm lets some of these through with a meaning that a pip user would not expect.
_PIP_SYNTAX = r"==|~=|!=|,"
_TERM = r"[<>=~^]+ *[^ ]*|[^ ]+"
_NUMBER_AFTER_X = r"^[^-]*[xX*]\.[0-9]"

Precedence = tuple[int, int, int, bool, tuple[tuple[bool, int, str], ...]]
_LOWEST: Precedence = (-1, 0, 0, False, ())


@cache
def precedence(version: str | None) -> Precedence:
    """A sort key in semver's order. Whatever is not semver sorts first."""
    match = version and len(version) <= limits.RANGE_LENGTH and re.fullmatch(_VERSION, version)
    if not match:
        return _LOWEST
    parts = match[4].split(".") if match[4] else []
    prerelease = tuple((False, int(p), "") if p.isdigit() else (True, 0, p) for p in parts)
    return int(match[1]), int(match[2]), int(match[3]), not parts, prerelease


def is_version(text: str | None) -> bool:
    return precedence(text) != _LOWEST


def is_prerelease(version: str | None) -> bool:
    return bool(precedence(version)[4])


def is_range(text: str) -> bool:
    return _comparators(text) is not None


def parse_range(text: str) -> str:
    """The range with its spacing tidied, or an error."""
    text = " ".join(text.split())
    if text in ("", ANY):
        return ANY
    if is_range(text):
        return text
    spelling = _npm_spelling(text)
    raise Invalid(
        f"`{text[: limits.RANGE_LENGTH]}` is not a version range",
        f"ranges are spelled as in npm: write `{spelling}`"
        if spelling
        else "ranges are spelled as in npm, such as `^1.2`, `~1.2.3` or `>=1 <2`",
    )


@cache
def satisfies(version: str | None, range_: str) -> bool:
    if range_ == ANY:
        return True
    key = precedence(version)
    return key != _LOWEST and any(_admits(each, key) for each in _comparators(range_) or ())


def lies_within(version: str | None, range_: str) -> bool:
    """Like `satisfies`, but a prerelease counts wherever it sorts, as a ban needs."""
    key = precedence(version)
    return key != _LOWEST and any(_bound(each, key) for each in _comparators(range_) or ())


def overlap(ranges: Collection[str]) -> bool:
    """Whether any version at all could satisfy every one of these ranges."""
    bounds = {key for r in ranges for each in _comparators(r) or () for _, key in each}
    # The lowest version of an intersection is on a bound, just above one, or the lowest of all.
    probes = bounds | {(*key[:2], key[2] + key[3], True, ()) for key in bounds}
    probes |= {(*key[:4], (*key[4], (False, 0, ""))) for key in bounds if key[4]}
    return any(
        all(r == ANY or any(_admits(each, key) for each in _comparators(r) or ()) for r in ranges)
        for key in probes | {(0, 0, 0, True, ())}
    )


_Comparators = tuple[tuple[str, Precedence], ...]


@cache
def _comparators(text: str) -> tuple[_Comparators, ...] | None:
    """The alternatives of a range, each reduced by `node-semver` to plain comparisons."""
    if len(text) > limits.RANGE_LENGTH or not text.isascii() or re.search(_PIP_SYNTAX, text):
        return None
    try:
        alternatives = [
            tuple(each for term in _terms(alternative) for each in _reduce(term))
            for alternative in re.sub(_BUILD, "", text).split("||")
        ]
    except ValueError:
        return None
    # npm lets an alternative that admits every release stand for the whole range.
    return ((),) if () in alternatives else tuple(alternatives)


def _terms(alternative: str) -> list[str]:
    return [alternative] if " - " in alternative else re.findall(_TERM, alternative)


def _reduce(term: str) -> Iterator[tuple[str, Precedence]]:
    """`node-semver` follows an older npm, and is brought up to npm 7.8 here."""
    import nodesemver

    if " - " not in term and term[0] not in "^~" and re.search(_NUMBER_AFTER_X, term):
        raise ValueError(term)
    for comparator in nodesemver.make_range(term, loose=False).set[0]:
        if comparator.semver == nodesemver.ANY:
            continue
        operator, version = comparator.operator or "=", comparator.semver.version
        if (operator, version) == (">=", "0.0.0") and not re.match(r"(>=)? *v0.0.0", term.strip()):
            continue
        # An upper bound that is implied, as by `^1` or `<2`, also shuts out its own prereleases.
        is_implied = operator == "<" and not (term[0] == "<" and is_version(term[1:].strip()))
        yield operator, precedence(f"{version}-0" if is_implied else version)


def _bound(comparators: _Comparators, key: Precedence) -> bool:
    return all(
        ("=" if key == bound else "<" if key < bound else ">") in operator
        for operator, bound in comparators
    )


def _admits(comparators: _Comparators, key: Precedence) -> bool:
    if not _bound(comparators, key):
        return False
    # A prerelease counts only where the range names a prerelease of the same release.
    return not key[4] or any(bound[4] and bound[:3] == key[:3] for _, bound in comparators)


def _npm_spelling(text: str) -> str | None:
    """What a range in pip's spelling would be in npm's."""
    clauses = []
    for clause in text.replace(" ", "").split(","):
        if clause.startswith("~="):
            version = clause[2:]
            major = version.partition(".")[0]
            if version.count(".") == 1 and major.isdecimal():
                clause = f">={version} <{int(major) + 1}" if major == "0" else f"^{version}"
            else:
                clause = f"~{version}"
        clauses.append(clause.lstrip("=").replace(".*", ".x"))
    spelling = " ".join(clauses).strip()
    return spelling if spelling and is_range(spelling) else None


class SearchDepth(IntEnum):
    """How far to look for a plugin's versions."""

    RELEASES = 0
    """`<name>--v<version>` tags, and npm versions."""
    OTHER_TAGS = 1
    """Tags spelled otherwise, where the plugin's manifest confirms the version."""
    HISTORY = 2
    """The last first-parent commit at which the plugin had each version."""
