"""How two versions of a plugin differ, and how that is shown.

A review lists the changes that need approval: in what the plugin runs, and in what its text tells
an agent to run. It also names the documents that changed, and gives release notes.
"""

import os
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple
from urllib.parse import quote, unquote

from plugman.model import urls
from plugman.model.digest import Difference, Record, Records, differences, records_of, short
from plugman.model.ids import PluginId, is_version, precedence
from plugman.model.patches import MODES, hunks, split_lines
from plugman.model.trees import File, Tree, name_some
from plugman.plugin.code import RunnableCode
from plugman.plugin.instructions import (
    CONTACT,
    ENTRY,
    IMAGE,
    beyond_the_lock,
    documents_of,
    gained_instructions,
)
from plugman.plugin.launchers import requests_in
from plugman.plugin.markdown import MarkdownComponents
from plugman.plugin.plugin import MANIFEST_PATH, SERVERS_PATH, Plugin
from plugman.plugin.scanner import PROJECT, project_plugin
from plugman.plugin.transform import Patch, edited_records
from plugman.project.launched import tree_changes
from plugman.project.lock import LockedPlugin
from plugman.system import limits
from plugman.system.checkout import Checkout
from plugman.system.documents import Json, as_list, canonical_json
from plugman.system.errors import Invalid
from plugman.system.text import count, mask_logins, shorten

PROJECT_TITLE = "The project's own agent files"
# A declaration's line already shows these.
_SHOWN_KEYS = frozenset({"type", "command", "args", "url", "name", "server", "description", "text"})
_NO_FILES = Plugin(PROJECT, {}, "{}")


class RunChange(NamedTuple):
    """A line of a review that needs approval."""

    sign: Literal["+", "-", "~", "?"]
    """`?` marks what could not be compared."""
    text: str


class DocumentChange(NamedTuple):
    """A skill, command, agent or other document that differs, and by how much."""

    sign: Literal["+", "-", "~"]
    kind: str
    """`skill`, `command`, `agent` or `document`."""
    path: str
    added: int
    removed: int
    unit: Literal["lines", "bytes"]

    def __str__(self) -> str:
        size = f"+{self.added:,} -{self.removed:,} {self.unit}"
        size = size if self.added or self.removed else "lines reordered"
        return f"{self.sign} {self.kind}: {self.path} ({size})"


class Version(NamedTuple):
    """A lock entry with its effective files: patched and filtered."""

    locked: LockedPlugin
    plugin: Plugin = _NO_FILES
    """Its catalog entry is the one that the transform leaves, whatever the lock claims."""
    records: Mapping[str, Record] = {}
    unavailable: str | None = None
    """Why its files are unavailable, if they are."""

    @classmethod
    def of(cls, locked: LockedPlugin, tree: Tree, records: Records) -> "Version":
        """Apply an entry's transform to its published files."""
        try:
            plugin, edits = locked.transform.apply(Plugin(locked.id, tree, locked.resolved.entry))
        except Invalid as error:
            return cls(locked, unavailable=f"its patch or filter does not apply: {error.message}")
        return cls(locked, plugin, edited_records(records, edits))

    @property
    def runnable(self) -> RunnableCode:
        return RunnableCode(self.plugin, self.records)


class Review(NamedTuple):
    """The step from one lock entry to another. The project's own agent files have neither."""

    id: PluginId
    old: LockedPlugin | None
    new: LockedPlugin | None
    changes: Sequence[RunChange] = ()
    files: Sequence[Difference] = ()
    """All that differ, prose too."""
    plugins: tuple[Plugin, Plugin] = (_NO_FILES, _NO_FILES)
    """The effective plugin before and after, if its files were read."""
    reasons: Mapping[str, str] = {}
    """Why each changed document that counts as code does."""
    only_narrows: bool = False
    """Whether the one change is a filter that takes components away, or a lock on packages."""
    documents: Sequence[DocumentChange] = ()
    approved_by: str | None = None
    """The policy that has approved the new version, in place of the user."""
    is_inherited: bool = False
    """Whether a baseline's update adds the plugin, so that the user never asked for it."""

    @property
    def needs_approval(self) -> bool:
        """Whether the user must accept it. A new plugin that was asked for need not be."""
        is_excused = self.only_narrows or self.approved_by
        return (
            bool((self.old or self.is_inherited) and self.new and self.changes) and not is_excused
        )

    @property
    def title(self) -> str:
        old, new = self.old, self.new
        if old is None or new is None:
            return f"{old} (removed)" if old else f"{new} (new)" if new else PROJECT_TITLE
        if old.digest == new.digest and old.derivation != new.derivation:
            return str(new)
        ends = [each.version or "" for each in (old, new)]
        if ends[0] == ends[1] or not all(ends):
            marks = (each.resolved.revision.commit or short(each.digest) for each in (old, new))
            ends = [f"{end} ({mark[:7]})".lstrip() for end, mark in zip(ends, marks, strict=True)]
        renamed = f"{new.id} " if new.id != old.id else ""
        return f"{old.id} {ends[0]} -> {renamed}{ends[1]}"


def review(
    old: Version | None,
    new: Version,
    former_ids: Mapping[PluginId, PluginId],
    *,
    all_text: bool = False,
) -> Review:
    """Compare two versions. With `all_text`, any change to a document needs approval.

    Two versions with one digest and transform need no files.
    """
    done = _review_files(old, new, former_ids)
    if all_text and old and (done.documents or old.unavailable):
        rule = RunChange("~", "text: under `reviewAllText`, any change in it requires approval")
        done = done._replace(changes=[*done.changes, rule])
    packages = list(_package_changes(done.old, new.locked))
    if not packages:
        return done
    is_harmless = not done.needs_approval and not any(is_new for _, is_new in packages)
    changes = [*done.changes, *(change for change, _ in packages)]
    return done._replace(changes=changes, only_narrows=is_harmless)


def _package_changes(
    old: LockedPlugin | None, new: LockedPlugin
) -> Iterator[tuple[RunChange, bool]]:
    """Yield each change in packages, with whether it lets other code run. Locking does not."""
    before = list(old.packages if old else ())
    for now in new.packages:
        same = [each for each in before if each.request == now.request]
        if was := next(iter(same or [b for b in before if b.first.name == now.first.name]), None):
            for sign, text in tree_changes(was, now):
                yield RunChange(sign, f"package: {text}"), True
        else:
            yield RunChange("+", f"package: {now.summary}"), False
            yield from ((RunChange("+", f"package: script: {x}"), True) for x in now.scripts)
    unlocked = requests_in(new.runs).keys() - {each.request for each in new.packages}
    kept = {each.first.name for each in new.packages}
    names = {name for request in unlocked for name in request.wanted} - kept
    for was in (each for each in before if each.request in unlocked or each.first.name in names):
        yield RunChange("-", f"package: {was.summary}, which will be downloaded unlocked"), True


def _review_files(
    old: Version | None, new: Version, former_ids: Mapping[PluginId, PluginId]
) -> Review:
    before = old.locked if old else None
    had = {id for id, _ in before.dependencies} if before else set()
    gained = sorted({id for id, _ in new.locked.dependencies if not had & {id, former_ids.get(id)}})
    changes = [RunChange("+", f"dependency: {id}") for id in gained]
    done = Review(new.locked.id, before, new.locked, changes)
    if before and before.has_same_files(new.locked):
        return done
    if new.unavailable or (old and old.unavailable):
        return done._replace(changes=[*_without_files(old, new), *changes])
    if old is None:
        runs = [RunChange("+", str(run)) for run in beyond_the_lock(new.plugin)]
        return done._replace(
            changes=[*_declaration_changes({}, new.runnable.declarations), *runs, *changes],
            files=differences({}, new.records),
            plugins=(_NO_FILES, new.plugin),
        )
    done = compare(done, old.runnable, new.runnable)
    return done._replace(only_narrows=_only_leaves_out(old, new))


def compare(blank: Review, was: RunnableCode, now: RunnableCode) -> Review:
    """Fill a review with the differences between two sets of files."""
    old, new = documents_of(was.plugin), documents_of(now.plugin)
    # By content, since a link's own record stays the same when the file that it leads to changes.
    paths = [p for p in sorted({*old, *new}) if was.hash_of(p, old) != now.hash_of(p, new)]
    changed, replaced = ({p: side[p] for p in paths if p in side} for side in (new, old))
    kept = {path: file for path, file in old.items() if path not in replaced}
    instructions = [
        each
        for each in gained_instructions(changed, replaced, kept)
        if any(kind != CONTACT or subject not in was.hosts for kind, subject in each.facts)
    ]
    files = differences(was.records, now.records)
    return blank._replace(
        changes=[
            *_declaration_changes(was.declarations, now.declarations),
            *(RunChange("+", str(each.run)) for each in instructions),
            *blank.changes,
            *_code_changes(was, now),
        ],
        files=files,
        plugins=(was.plugin, now.plugin),
        reasons={p: why for _, p in files if (why := now.why_code(p) or was.why_code(p))},
        documents=[_document_change(path, old.get(path), new.get(path)) for path in paths],
    )


def project_review(checkout: Checkout, commit: str, root: Path) -> Review | None:
    """Compare a project's `.claude` and `.mcp.json` with those at a commit. None if the same."""
    trees = [_agent_files(checkout, root, each) for each in (commit, None)]
    was, now = (RunnableCode(project_plugin(tree), records_of(tree)) for tree in trees)
    if was.records == now.records:
        return None
    done = compare(Review(PROJECT, None, None), was, now)
    return done._replace(changes=[each for each in done.changes if each.text != f"code: {ENTRY}"])


def _agent_files(checkout: Checkout, root: Path, commit: str | None) -> Tree:
    """Read the agent files at a commit, or else on disk, with whatever their links lead to."""
    tree: dict[str, File] = {}
    paths, asked = {".claude", SERVERS_PATH}, set[str]()
    while paths:
        asked |= paths
        found = checkout.files(root, sorted(paths), commit)
        paths = set()
        for path, (is_link, data) in found.items():
            # A checkout's line endings and modes depend on its machine, so neither is compared.
            tree[path] = File.of(data.replace(b"\r\n", b"\n"), "link" if is_link else "file")
            target = posixpath.join(posixpath.dirname(path), os.fsdecode(data)) if is_link else "."
            if not (target := posixpath.normpath(target)).startswith(("../", "/")):
                paths |= {target} - asked - {".", ".."}
    return tree


def _document_change(path: str, old: File | None, new: File | None) -> DocumentChange:
    """Count the lines that only one side has, which unlike a diff takes linear time."""
    sign: Literal["+", "-", "~"] = "~" if old and new else "+" if new else "-"
    was, now = (file.read() if file else b"" for file in (old, new))
    if re.fullmatch(IMAGE, path):
        return DocumentChange(sign, "document", path, len(now), len(was), "bytes")
    *folders, name = path.removeprefix(".claude/").lower().split("/")
    kind = {"commands": "command", "agents": "agent"}.get("".join(folders[:1]), "document")
    kind = "skill" if name == "skill.md" else "command" if path in (ENTRY, MANIFEST_PATH) else kind
    before, after = (Counter(data.splitlines(keepends=True)) for data in (was, now))
    added, removed = (after - before).total(), (before - after).total()
    return DocumentChange(sign, kind, path, added, removed, "lines")


def _only_leaves_out(old: Version, new: Version) -> bool:
    """Return whether the versions differ only by a filter that takes components away."""
    if len({(each.locked.digest, each.locked.transform.step(Patch)) for each in (old, new)}) > 1:
        return False
    from plugman.plugin.parts import component_names

    was, now = (set(component_names(each.plugin)) for each in (old, new))
    # A plugin in another agent's layout gains a plugin.json.
    return now <= was and new.records.keys() - {MANIFEST_PATH} <= old.records.keys()


def _without_files(old: Version | None, new: Version) -> Iterator[RunChange]:
    """List all that a plugin runs, when the files of one version cannot be had to compare."""
    before = set(map(str, old.locked.runs) if old else ())
    now = set(map(str, new.locked.runs) if new.unavailable else new.runnable.declarations)
    now.update(() if new.unavailable else map(str, beyond_the_lock(new.plugin)))
    if new.unavailable:
        yield RunChange(
            "?", f"cannot review its new files, so this shows the lock's list: {new.unavailable}"
        )
    elif old and (before or now or new.runnable.has_code):
        yield RunChange(
            "?", f"cannot get its old files, so this shows all that it runs: {old.unavailable}"
        )
    yield from (RunChange("-", line) for line in sorted(before - now))
    yield from (RunChange("?" if line in before else "+", line) for line in sorted(now))


def _declaration_changes(
    old: Mapping[str, list[Json]], new: Mapping[str, list[Json]]
) -> Iterator[RunChange]:
    for line in sorted(old.keys() | new.keys(), key=lambda x: (x.partition(": ")[0], x in new, x)):
        was, now = (
            {canonical_json(each): each for each in side.get(line, ())} for side in (old, new)
        )
        removed = [each for key, each in was.items() if key not in now]
        added = [each for key, each in now.items() if key not in was]
        if len(removed) == len(added) == 1:
            if edits := _edits(removed[0], added[0]):
                yield RunChange("~", f"{line} ({'; '.join(edits)})")
        else:
            yield from (RunChange("-", _in_full(line, each)) for each in removed)
            yield from (RunChange("+", _in_full(line, each)) for each in added)


def _edits(old: Json, new: Json) -> list[str]:
    def shown(declaration: Json, key: str) -> str:
        return canonical_json(declaration[key]) if key in declaration else "unset"

    keys = sorted((old.keys() | new.keys()) - {"description"})
    return [f"{k}: {shown(old, k)} -> {shown(new, k)}" for k in keys if old.get(k) != new.get(k)]


def _in_full(line: str, declaration: Json) -> str:
    rest = [
        f"{k}: {canonical_json(declaration[k])}" for k in sorted(declaration.keys() - _SHOWN_KEYS)
    ]
    return f"{line} ({'; '.join(rest)})" if rest else line


def _code_changes(was: RunnableCode, now: RunnableCode) -> Iterator[RunChange]:
    old, new = was.contents, now.contents
    for path in sorted(old.keys() | new.keys()):
        if old.get(path) != new.get(path) and not (was.is_prose(path) and now.is_prose(path)):
            # A manifest with no key that matters has no contents, though it exists.
            had, has = (path in side.contents or path in side.records for side in (was, now))
            yield RunChange("~" if had and has else "+" if has else "-", f"code: {path}")


# A self-hosted forge is known only by its name, as in `gitlab.example.com`.
_COMPARE_PAGES = {
    r"(github|gitea|forgejo)\..+|.+\.ghe\.com|codeberg\.org": "compare/{old}...{new}",
    r"gitlab\..+": "-/compare/{old}...{new}",
    r"bitbucket\.org": "branches/compare/{new}%0D{old}",
}


def compare_url(repository: str, old: str, new: str) -> str | None:
    """The page that shows the commits from `old` to `new`. None on an unknown forge."""
    host, _, path = urls.repository_of(repository.partition("?")[0]).partition("/")
    if not repository.startswith("https://"):
        host = re.sub(r"^(alt)?ssh\.|:\d+$", "", host)
    for pattern, page in _COMPARE_PAGES.items():
        if host.isascii() and re.fullmatch(pattern, host):
            return f"https://{host}/{quote(unquote(path))}/{page.format(old=old, new=new)}"
    return None


KINDS = ("skills", "commands", "agents")

_CHANGELOG = re.compile(
    r"(changelog|changes|history|news|release[-_]?notes|releases)(\.(md|markdown|rst|txt))?",
    re.IGNORECASE,
)
_MOST_LINES = 30
_LINE_LENGTH = 300


class Changelog(NamedTuple):
    """The new part of a plugin's changelog."""

    path: str
    lines: Sequence[str]
    """The first of those that are new, without blank ones."""
    omitted: int


class ReleaseNotes(NamedTuple):
    """What a review tells beside what a plugin can run. None of it needs approval."""

    added: Mapping[str, Sequence[str]]
    """The names of components, for each of `KINDS`."""
    removed: Mapping[str, Sequence[str]]
    is_major: bool
    changelog: Changelog | None
    compare_url: str | None


def release_notes(review: Review) -> ReleaseNotes:
    old, new = review.old, review.new
    was, now = (_component_names(each, review.id.name) for each in review.plugins)
    added = {kind: sorted(now[kind] - was[kind]) for kind in KINDS}
    removed = {kind: sorted(was[kind] - now[kind]) if new or not old else [] for kind in KINDS}
    if old is None or new is None:
        return ReleaseNotes(added, removed, False, None, None)
    is_major = _is_major(old.version, new.version)
    return ReleaseNotes(added, removed, is_major, _changelog(review), _compare_url(old, new))


def _component_names(plugin: Plugin, folder_name: str) -> dict[str, set[str]]:
    parts = MarkdownComponents(plugin, folder_name)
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
    """Return whether the major number changed. Below 1.0.0 the minor one counts, as for `^`."""
    if not (is_version(old) and is_version(new)):
        return False
    was, now = precedence(old), precedence(new)
    return was[0] != now[0] or (now[0] == 0 and was[1] != now[1])


def _changelog(review: Review) -> Changelog | None:
    for path in sorted(filter(_CHANGELOG.fullmatch, review.plugins[1].tree), key=str.lower):
        old, new = (_changelog_lines(each, path) for each in review.plugins)
        if added := [line[1:] for line in hunks(old, new) if line.startswith("+")]:
            shown = [shorten(mask_logins(line), _LINE_LENGTH) for line in added[:_MOST_LINES]]
            return Changelog(path, shown, len(added) - len(shown))
    return None


def _changelog_lines(plugin: Plugin, path: str) -> list[str]:
    file = plugin.file(path)
    data = file.read() if file else b""
    if len(data) > limits.MIB:
        data = data[: limits.MIB].rpartition(b"\n")[0]
    lines = data.decode("utf-8-sig", "replace").splitlines()
    return [f"{line.rstrip()}\n" for line in lines if line.strip()]


def _compare_url(old: LockedPlugin, new: LockedPlugin) -> str | None:
    """Return the link to an update's commits. A downgrade has none: a forge would show nothing."""
    was, now = old.resolved, new.resolved
    first, last, url = was.revision.commit, now.revision.commit, now.origin.location
    if not (first and last and url) or first == last or was.origin.place != now.origin.place:
        return None
    is_downgrade = is_version(new.version) and precedence(new.version) < precedence(old.version)
    return None if is_downgrade else compare_url(url, first, last)


_MOST_NAMES = 20


def review_lines(review: Review) -> list[str]:
    """Return the lines below a review's title, for a prompt or a summary."""
    notes = release_notes(review)
    return [*change_lines(review), *note_lines(notes), *link_lines(notes)]


def link_lines(notes: ReleaseNotes) -> Iterator[str]:
    """Yield the link to the forge's comparison, with each commit cut to 12 digits."""
    if notes.compare_url:
        url = re.sub(r"([0-9a-f]{12})[0-9a-f]{28,}(?=\.\.\.|%0D|$)", r"\1", notes.compare_url)
        yield f"compare: {url}"


def change_lines(review: Review) -> Iterator[str]:
    """Yield the changes in source, filter and patch, in what it runs, and in its documents."""
    old, new = review.old, review.new
    if old and new and old.resolved.origin.place != new.resolved.origin.place:
        yield f"~ source: {old.resolved.origin} -> {new.resolved.origin}"
    was, now = (
        {k: v for step in each.transform.steps for k, v in step.inputs.items() if v} if each else {}
        for each in (old, new)
    )
    for key in sorted(was.keys() | now.keys()) if new else ():
        if was.get(key) != now.get(key):
            shown = (", ".join(as_list(each[key])) for each in (was, now) if key in each)
            sign = "+" if key not in was else "~" if key in now else "-"
            yield f"{sign} {key}: {' -> '.join(shown)}"
    yield from (f"{sign} {text}" for sign, text in review.changes)
    documents = defaultdict[str, list[str]](list)
    for path, reason in review.reasons.items():
        documents[reason].append(path)
    for reason, paths in documents.items():
        yield f"  {name_some(paths, 3)} {'count' if paths[1:] else 'counts'} as code: {reason}"
    yield from map(str, review.documents)
    if review.approved_by:
        yield f"approved by {review.approved_by}"


def note_lines(notes: ReleaseNotes) -> Iterator[str]:
    """Yield the release notes. A bar sets the changelog's lines apart from plugman's own."""
    if notes.is_major:
        yield "! a major version change"
    for word, names in (("added", notes.added), ("removed", notes.removed)):
        for kind in (kind for kind in KINDS if names[kind]):
            yield f"{kind} {word}: {name_some(names[kind], _MOST_NAMES)}"
    if changelog := notes.changelog:
        yield f"new in {changelog.path}:"
        yield from (f"| {line.expandtabs(4)}" for line in changelog.lines)
        if changelog.omitted:
            yield f"and {count(changelog.omitted, 'more line')}"


def patch_lines(review: Review) -> Iterator[str]:
    """Yield a unified diff of the files that changed."""
    for _, path in review.files:
        old, new = (each.tree.get(path) for each in review.plugins)
        names = [
            f"{side}/{review.id}/{path}" if file else "/dev/null"
            for side, file in (("a", old), ("b", new))
        ]
        yield f"diff a/{review.id}/{path} b/{review.id}/{path}"
        if old and new and old.kind != new.kind:
            yield from (f"old mode {MODES[old.kind]}", f"new mode {MODES[new.kind]}")
        elif new and not old:
            yield f"new file mode {MODES[new.kind]}"
        texts = _lines(old), _lines(new)
        if texts[0] is None or texts[1] is None:
            yield f"Binary or very large files {names[0]} and {names[1]} differ"
        elif texts[0] != texts[1]:
            yield from (f"--- {names[0]}", f"+++ {names[1]}", *hunks(texts[0], texts[1]))


def _lines(file: File | None) -> list[str] | None:
    data = file.read() if file else b""
    if len(data) > limits.MIB or b"\0" in data:
        return None
    return split_lines(data.decode(errors="backslashreplace"))
