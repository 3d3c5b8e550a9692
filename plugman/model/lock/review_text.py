"""A review as lines of text, the same at a prompt, in a summary and in `diff`."""

from collections import defaultdict
from collections.abc import Iterator

from plugman.model import limits
from plugman.model.documents import as_list
from plugman.model.lock.diff import Review
from plugman.model.lock.release_notes import KINDS, ReleaseNotes, release_notes
from plugman.model.text import count
from plugman.model.tree.files import File
from plugman.model.tree.patch import hunks
from plugman.model.tree.paths import name_some
from plugman.model.tree.unified_diff import MODES, split_lines

_MOST_NAMES = 20


def review_lines(review: Review) -> list[str]:
    """All that goes below its title."""
    notes = release_notes(review)
    link = [f"compare: {notes.compare_url}"] if notes.compare_url else []
    return [*change_lines(review), *note_lines(notes), *changelog_lines(notes), *link]


def change_lines(review: Review) -> Iterator[str]:
    """Its source, the project's own changes to it, and what it can run. Each has a sign."""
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


def note_lines(notes: ReleaseNotes) -> Iterator[str]:
    if notes.is_major:
        yield "! a major version change"
    for word, names in (("added", notes.added), ("removed", notes.removed)):
        for kind in (kind for kind in KINDS if names[kind]):
            yield f"{kind} {word}: {name_some(names[kind], _MOST_NAMES)}"


def changelog_lines(notes: ReleaseNotes) -> Iterator[str]:
    """The bar keeps the publisher's lines apart from plugman's."""
    if changelog := notes.changelog:
        yield f"new in {changelog.path}:"
        yield from (f"| {line.expandtabs(4)}" for line in changelog.lines)
        if changelog.omitted:
            yield f"and {count(changelog.omitted, 'more line')}"


def patch_lines(review: Review) -> Iterator[str]:
    """A unified diff of its files."""
    for _, path in review.files:
        old, new = (tree.get(path) for tree in review.trees)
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
