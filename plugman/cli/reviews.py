"""Showing the review between two lockfiles."""

import re
from collections.abc import Iterable, Sequence

from plugman.cli.summary import review_json
from plugman.cli.terminal import Styled, Terminal, Verbatim, defused, patch_line, plain, signed
from plugman.model.documents import Json
from plugman.model.lock.diff import Review
from plugman.model.lock.release_notes import release_notes
from plugman.model.lock.review_text import change_lines, changelog_lines, note_lines, patch_lines
from plugman.model.text import count, shorten

_NOTHING = "No plugin has changed"
_HEADING = ["## Plugin changes", ""]
_CUT = "**This review is cut short.** `plugman diff` shows all of it."
# The most lines in each block of Markdown, tried in turn until the whole fits.
_BLOCK_LINES = (1000, 300, 100, 30, 10, 3)
_LINE_LENGTH = 1000


def show_text(terminal: Terminal, reviews: Sequence[Review], with_patch: bool) -> None:
    for review in reviews:
        notes = release_notes(review)
        terminal.line(Styled(review.title, "bold"))
        for line in _changes(review):
            terminal.line(*signed(f"  {line}"))
        if files := _files(review):
            terminal.line(Styled(f"  {files}", "dim"))
        for line in (*note_lines(notes), *changelog_lines(notes)):
            terminal.line(*signed(f"  {line}"))
        if notes.compare_url:
            terminal.line(f"  compare: {notes.compare_url}")
        show_patches(terminal, [review] if with_patch else [])
    if not reviews:
        terminal.summary(_NOTHING)


def show_patches(terminal: Terminal, reviews: Iterable[Review]) -> None:
    for review in reviews:
        for line in patch_lines(review):
            terminal.line(patch_line(line))


def show_json(terminal: Terminal, reviews: Sequence[Review], with_patch: bool) -> None:
    terminal.json({"review": reviews_json(reviews, with_patch)})


def reviews_json(reviews: Sequence[Review], with_patch: bool) -> list[Json]:
    def extra(review: Review) -> dict[str, str]:
        lines = (f"{line}\n" for line in patch_lines(review))
        return {"patch": "".join(lines)} if with_patch else {}

    return [review_json(each) | extra(each) for each in reviews]


def show_markdown(
    terminal: Terminal, reviews: Sequence[Review], with_patch: bool, max_bytes: int | None = None
) -> None:
    """Outside a code block there is only plugman's own text, ids and escaped URLs."""
    sections = [_Section(each, with_patch) for each in reviews]
    lines = [*_HEADING, *(line for each in sections for line in each.lines())]
    if max_bytes and _size(lines) > max_bytes:
        lines = _cut_short(sections, max_bytes)
    for line in lines if reviews else [*_HEADING, f"{_NOTHING}."]:
        terminal.line(Verbatim(line))


class _Section:
    """One plugin's Markdown. Its text is escaped here, so that it can be measured."""

    def __init__(self, review: Review, with_patch: bool) -> None:
        notes = release_notes(review)
        self.review = review
        self._url = notes.compare_url
        self._changes = list(map(plain, [review.title, *_changes(review)]))
        self._notes = list(map(plain, [*note_lines(notes), *changelog_lines(notes)]))
        self._patch = [plain(patch_line(x)) for x in patch_lines(review)] if with_patch else []

    def lines(self, most: int | None = None) -> list[str]:
        alert = ": changes what it can run" if self.review.needs_approval else ""
        lines = [f"### `{self.review.id}`{alert}", "", *_fenced(self._changes, most)]
        if files := _files(self.review):
            lines += [f"{files}.", ""]
        if self._notes:
            lines += _fenced(self._notes, most)
        if self._url:
            lines += [f"[Compare the commits]({self._url})", ""]
        if self._patch:
            lines += ["<details><summary>Files</summary>", ""]
            lines += [*_fenced(self._patch, most), "</details>", ""]
        return lines


def _cut_short(sections: Sequence[_Section], max_bytes: int) -> list[str]:
    """Shorten every block, then leave plugins out: last those that change what they can run."""
    start = [*_HEADING, _CUT, ""]
    for most in _BLOCK_LINES:
        lines = [*start, *(line for each in sections for line in each.lines(most))]
        if _size(lines) <= max_bytes:
            return lines

    def ending(left: int) -> str:
        return f"Not shown: {count(left, 'more plugin')}."

    lines, left = start, len(sections)
    room = max_bytes - _size([*start, ending(left)])
    for section in sorted(sections, key=lambda each: not each.review.needs_approval):
        if (room := room - _size(shown := section.lines(_BLOCK_LINES[-1]))) < 0:
            break
        lines, left = lines + shown, left - 1
    return [*lines, ending(left)]


def _size(lines: Iterable[str]) -> int:
    return sum(len(defused(line).encode()) + len("\r\n") for line in lines)


def _changes(review: Review) -> list[str]:
    source = [f"+ source: {review.new.resolved.origin}"] if review.new and not review.old else []
    return [*source, *change_lines(review)]


def _files(review: Review) -> str | None:
    if not (review.old and review.new):
        return None
    files = f"{count(len(review.files), 'file')} changed" if review.files else None
    return (
        files if review.changes else f"{files or 'Its lock entry changed'}, but not what it can run"
    )


def _fenced(lines: Sequence[str], most: int | None) -> list[str]:
    if most is not None:
        rest = [f"… and {count(len(lines) - most, 'more line')}"] if len(lines) > most else []
        lines = [*(shorten(line, _LINE_LENGTH) for line in lines[:most]), *rest]
    runs = (run for line in lines for run in re.findall("`+", line))
    fence = "`" * (max(map(len, ["``", *runs])) + 1)
    return [f"{fence}diff", *lines, fence, ""]
