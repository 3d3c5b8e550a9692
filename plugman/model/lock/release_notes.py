"""What a review tells beside what a plugin can run. None of it needs a yes."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from plugman.model import limits
from plugman.model.errors import Invalid
from plugman.model.forges import compare_url
from plugman.model.lock.diff import Review
from plugman.model.lock.entry import LockedPlugin
from plugman.model.plugin.markdown_components import MarkdownComponents
from plugman.model.plugin.plugin import Plugin
from plugman.model.text import mask_logins, shorten
from plugman.model.tree.files import Tree, nest
from plugman.model.tree.links import find_file
from plugman.model.tree.patch import hunks
from plugman.model.versions import is_version, precedence

KINDS = ("skills", "commands", "agents")

_CHANGELOG = re.compile(
    r"(changelog|changes|history|news|release[-_]?notes|releases)(\.(md|markdown|rst|txt))?",
    re.IGNORECASE,
)
_MOST_LINES = 30
_LINE_LENGTH = 300


class Changelog(NamedTuple):
    path: str
    lines: Sequence[str]
    """The first of those that are new, without blank ones."""
    omitted: int


class ReleaseNotes(NamedTuple):
    added: Mapping[str, Sequence[str]]
    """The names of components, for each of `KINDS`."""
    removed: Mapping[str, Sequence[str]]
    is_major: bool
    changelog: Changelog | None
    compare_url: str | None


def release_notes(review: Review) -> ReleaseNotes:
    old, new = review.old, review.new
    was, now = (
        _component_names(Plugin(review.id, tree, entry))
        for tree, entry in zip(review.trees, review.entries, strict=True)
    )
    added = {kind: sorted(now[kind] - was[kind]) for kind in KINDS}
    removed = {kind: sorted(was[kind] - now[kind]) if new else [] for kind in KINDS}
    if old is None or new is None:
        return ReleaseNotes(added, removed, False, None, None)
    is_major = _is_major(old.version, new.version)
    return ReleaseNotes(added, removed, is_major, _changelog(review), _compare_url(old, new))


def _component_names(plugin: Plugin) -> dict[str, set[str]]:
    parts = MarkdownComponents(plugin)
    try:
        found = parts.skills, parts.commands, parts.agents
    except Invalid:
        # The review itself lists a manifest that cannot be read.
        return {kind: set() for kind in KINDS}
    return {
        kind: {part.name.removeprefix(f"{plugin.namespace}:") for part in some}
        for kind, some in zip(KINDS, found, strict=True)
    }


def _is_major(old: str | None, new: str | None) -> bool:
    """Below 1.0.0 the minor number counts as the major one, as in a `^` range."""
    if not (is_version(old) and is_version(new)):
        return False
    was, now = precedence(old), precedence(new)
    return was[0] != now[0] or (now[0] == 0 and was[1] != now[1])


def _changelog(review: Review) -> Changelog | None:
    for path in sorted(filter(_CHANGELOG.fullmatch, review.trees[1]), key=str.lower):
        old, new = (_lines(tree, path) for tree in review.trees)
        if added := [line[1:] for line in hunks(old, new) if line.startswith("+")]:
            shown = [shorten(mask_logins(line), _LINE_LENGTH) for line in added[:_MOST_LINES]]
            return Changelog(path, shown, len(added) - len(shown))
    return None


def _lines(tree: Tree, path: str) -> list[str]:
    file = find_file(nest(tree), path)
    data = file.read() if file else b""
    if len(data) > limits.MIB:
        data = data[: limits.MIB].rpartition(b"\n")[0]
    lines = data.decode("utf-8-sig", "replace").splitlines()
    return [f"{line.rstrip()}\n" for line in lines if line.strip()]


def _compare_url(old: LockedPlugin, new: LockedPlugin) -> str | None:
    """None for a downgrade, where a forge would show nothing."""
    was, now = old.resolved, new.resolved
    first, last, url = was.revision.commit, now.revision.commit, now.origin.location
    if not (first and last and url) or first == last or was.origin.place != now.origin.place:
        return None
    is_downgrade = is_version(new.version) and precedence(new.version) < precedence(old.version)
    return None if is_downgrade else compare_url(url, first, last)
