"""Fits tables and others' text to the terminal's width."""

import shutil
import textwrap
from collections.abc import Iterator, Sequence

from plugman.cli.terminal import Piece, Styled, Terminal, plain

INDENT = "    "
_GAP = 2


def columns() -> int:
    """The terminal's width, or 80 where there is none."""
    return max(40, shutil.get_terminal_size().columns)


def show_description(terminal: Terminal, text: str, *, lines: int) -> None:
    width = columns() - len(INDENT)
    for line in textwrap.wrap(
        " ".join(text[:1000].split()), width, max_lines=lines, placeholder=" …"
    ):
        terminal.line(INDENT, line)


def show_text(terminal: Terminal, text: str) -> None:
    for line in text.splitlines():
        terminal.line(line.expandtabs(4))


def show_table(terminal: Terminal, rows: Sequence[Sequence[Piece]]) -> None:
    """A value that is too long for its column costs only its own row the alignment."""
    room = columns()
    lengths = [[len(plain(cell)) + _GAP for cell in row] for row in rows]
    fitting = [row for row in lengths if sum(row[:-1]) <= room * 3 // 4] or lengths
    widths = [max(column) for column in zip(*fitting, strict=True)]
    for row in rows:
        for line in _lines(row, widths, room):
            terminal.line(*line)


def _lines(row: Sequence[Piece], widths: list[int], room: int) -> Iterator[list[Piece]]:
    line: list[Piece] = []
    used = start = 0
    for cell, width in zip(row, widths, strict=True):
        text = plain(cell)
        gap = max(start - used, _GAP) if line else 0
        if text and line and used + gap + len(text) > room:
            yield line
            *whole, text = textwrap.wrap(text, room - len(INDENT), break_long_words=False) or [""]
            yield from ([INDENT, _like(cell, part)] for part in whole)
            line, used, gap = [], 0, len(INDENT)
        if text:
            line += [" " * gap, _like(cell, text)]
            used += gap + len(text)
        start += width
    yield line


def _like(cell: Piece, text: str) -> Piece:
    return cell._replace(text=text) if isinstance(cell, Styled) else text
