"""Showing the review between two lockfiles."""

import re
from collections.abc import Iterator, Sequence

from plugman.cli.summary import SIGN_COLOURS, change_pieces, review_json, steps_json
from plugman.cli.terminal import Piece, Styled, Terminal, Verbatim
from plugman.model.documents import as_list
from plugman.model.lock.diff import Review, RunChange
from plugman.model.text import count
from plugman.ops.diff import patch

_NOTHING = "No plugin has changed"


def show_text(terminal: Terminal, reviews: Sequence[Review], with_patch: bool) -> None:
    for review in reviews:
        terminal.line(Styled(review.title, "bold"))
        for change in _changes(review):
            terminal.line("  ", *change_pieces(change))
        if note := _note(review):
            terminal.line(Styled(f"  {note}", "dim"))
        for line in _patch(review) if with_patch else ():
            terminal.line(Verbatim(line, SIGN_COLOURS[line[0]] if line[0] in "+-" else ""))
    if not reviews:
        terminal.summary(_NOTHING)


def show_markdown(terminal: Terminal, reviews: Sequence[Review], with_patch: bool) -> None:
    """Outside a code block there is only plugman's own text, and ids."""
    lines: list[Piece] = ["## Plugin changes", ""]
    lines += [] if reviews else [f"{_NOTHING}."]
    for review in reviews:
        alert = ": changes what it can run" if review.needs_approval else ""
        lines += [f"### `{review.id}`{alert}", ""]
        lines += _fenced([review.title, *(f"{sign} {text}" for sign, text in _changes(review))])
        if note := _note(review):
            lines += [f"{note}.", ""]
        if with_patch and review.files:
            lines += ["<details><summary>Files</summary>", ""]
            lines += [*map(Verbatim, _fenced(_patch(review))), "</details>", ""]
    for line in lines:
        terminal.line(line)


def show_json(terminal: Terminal, reviews: Sequence[Review], with_patch: bool) -> None:
    def extra(review: Review) -> dict[str, str]:
        lines = (f"{line}\n" for line in patch(review))
        return {"patch": "".join(lines)} if with_patch else {}

    terminal.json({"review": [review_json(each) | extra(each) for each in reviews]})


def _changes(review: Review) -> Iterator[RunChange]:
    old, new = (each and each.resolved for each in (review.old, review.new))
    if new and not old:
        yield RunChange("+", f"source: {new.origin}")
    elif old and new and old.origin.place != new.origin.place:
        yield RunChange("~", f"source: {old.origin} -> {new.origin}")
    was, now = (steps_json(each) if each else {} for each in (review.old, review.new))
    for key in sorted(was.keys() | now.keys()) if new else ():
        if was.get(key) != now.get(key):
            shown = (", ".join(as_list(each[key])) for each in (was, now) if key in each)
            text = f"{key}: {' -> '.join(shown)}"
            yield RunChange("+" if key not in was else "~" if key in now else "-", text)
    yield from review.changes


def _note(review: Review) -> str | None:
    if not (review.old and review.new):
        return None
    files = f"{count(len(review.files), 'file')} changed" if review.files else None
    return (
        files if review.changes else f"{files or 'Its lock entry changed'}, but not what it can run"
    )


def _patch(review: Review) -> list[str]:
    return [line.expandtabs(4) for line in patch(review)]


def _fenced(lines: Sequence[str]) -> list[str]:
    runs = (run for line in lines for run in re.findall("`+", line))
    fence = "`" * (max(map(len, ["``", *runs])) + 1)
    return [f"{fence}diff", *lines, fence, ""]
