"""All printing: messages, prompts, progress and tables.

Whatever passes through here stays text, to a terminal and to a CI runner.
"""

import io
import json
import os
import re
import sys
import threading
import time
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, redirect_stderr
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, TextIO

from plugman.sync.note import Answer
from plugman.system.errors import PlugmanError, Reporter
from plugman.system.text import MASK, mask_logins, printable, timed, without_logins

if TYPE_CHECKING:
    from rich.live import Live


_DELAY_SECONDS = 0.4
_FRAME_SECONDS = 0.1
INDENT = "    "
_GAP = 2
_LAST_COLUMN = 12
"""The room that a table keeps for its last column, which holds remarks of any length."""


class Progress:
    """A line on the terminal that says what is taking time. Quick work never draws it."""

    def __init__(self, screen: "threading.RLock") -> None:
        """Whoever holds `screen` may print, once they have called `erase`."""
        self._screen = screen
        self._tasks: list[tuple[str, float]] = []
        self._live: Live | None = None
        self._painter: threading.Thread | None = None

    @contextmanager
    def task(self, message: str) -> Iterator[None]:
        """Show a message for as long as the body runs."""
        self._tasks.append(task := (message, time.monotonic()))
        if self._painter is None:
            self._painter = threading.Thread(target=self._paint, daemon=True)
            self._painter.start()
        try:
            yield
        finally:
            self._tasks.remove(task)
            if not self._tasks:
                with self._screen:
                    self.erase()

    def erase(self) -> None:
        if self._live is not None:
            self._live.stop()
            self._live = None

    def _paint(self) -> None:
        while True:
            time.sleep(_FRAME_SECONDS)
            with self._screen:
                for message, started in self._tasks[:1]:
                    if (elapsed := time.monotonic() - started) >= _DELAY_SECONDS or self._live:
                        others = f" and {len(self._tasks) - 1} more" if self._tasks[1:] else ""
                        self._draw(f"{message}{others} ({elapsed:.0f}s)")

    def _draw(self, text: str) -> None:
        from rich.console import Console
        from rich.live import Live
        from rich.spinner import Spinner
        from rich.text import Text

        if self._live is None:
            console = Console(stderr=True)
            self._spinner = Spinner("line" if console.options.ascii_only else "dots")
            self._live = Live(
                self._spinner,
                console=console,
                transient=True,
                auto_refresh=False,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._live.start()
        self._spinner.update(text=Text(text))
        self._live.refresh()


class Styled(NamedTuple):
    """Text with a style."""

    text: str
    style: str = ""
    """A colour, `bold` or `dim`. The meaning must survive without it."""


class Verbatim(Styled):
    """A line of a patch, in which not even a credential is masked."""


Piece = str | Styled

_STYLES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "cyan": 36}
_SIGN_COLOURS = {"+": "green", "-": "red", "~": "yellow", "?": "yellow", "!": "yellow"}

# Not one that names its project already, nor one for whoever keeps a mirror.
_COMMAND = r"`plugman (?!mirror |[^`]*--global)"
_MOVING_COMMAND = r"""(?:install|remove|update|patch|pin|unpin)(?= ["']?(?P<name>[^@ `]*))"""
_PERSONAL_COMMAND = rf"`plugman (?:enable|disable|marketplace add|{_MOVING_COMMAND}) (?!--local)"

# GitHub's runner obeys `::name::` at the start of a line. It, Azure Pipelines and TeamCity obey
# `##[`, `##vso[` and `##teamcity[` anywhere. .NET's comparisons skip some characters beyond ASCII.
_SKIPPED = r"[^\x00-\x7f]"
_LINE_COMMAND = rf"^((?: |{_SKIPPED})*):(?={_SKIPPED}*:.*:{_SKIPPED}*:)"
_INLINE_COMMAND = rf"#(?={_SKIPPED}*#(?:[a-z]|{_SKIPPED})*\[)"


class Terminal(Reporter):
    """The `Reporter` that prints: results on stdout, and everything else on stderr."""

    def __init__(
        self, *, json: bool = False, quiet: bool = False, verbose: bool = False, scope: str = ""
    ) -> None:
        self.wants_json = json
        self.quiet = quiet
        self.verbose = verbose
        self.has_asked = False
        self.is_local = False
        self.team_plugins: Container[str] = ()
        """The names of the plugins that `--local` cannot move or remove."""
        self.scope = scope
        """The option that chose the project, which `advice` adds to each command."""
        self._said: set[str] = set()
        self._screen = threading.RLock()
        self._progress = Progress(self._screen) if sys.stderr.isatty() and not quiet else None

    def line(self, *pieces: Piece) -> None:
        """Print a line of data on stdout, even with `--quiet`."""
        self._write(pieces, sys.stdout)

    def summary(self, *pieces: Piece) -> None:
        """Print a line about what was done on stdout, unless `--quiet` was given."""
        if not self.quiet:
            self.line(*pieces)

    def annotation(self, command: str) -> None:
        """Print a workflow command of plugman's own, for GitHub's runner to obey."""
        with self.attention():
            _emit(f"::{defused(plain(command.removeprefix('::')))}\n", sys.stdout)

    def json(self, value: Any) -> None:
        # A parser reads the same value from the escape.
        text = re.sub(_INLINE_COMMAND, r"\\u0023", json.dumps(value, indent=2))
        _emit(f"{text}\n", sys.stdout)

    def result(self, value: Any, summary: str) -> None:
        """Print a value with `--json`, and otherwise its summary."""
        if self.wants_json:
            self.json(value)
        else:
            self.summary(summary)

    def use_global_set(self) -> None:
        """Say that the command acts on the global set, though nobody asked for that."""
        self.note("using your global set, since there is no project here")
        self.scope = "--global"

    def advice(self, text: str) -> str:
        """Make each command in a hint act on the same project as the one that is running."""
        if self.is_local:
            text = re.sub(_PERSONAL_COMMAND, self._with_local, text)
        return re.sub(_COMMAND, lambda _: f"`plugman {self.scope} ", text) if self.scope else text

    def _with_local(self, command: re.Match[str]) -> str:
        return command[0] if command["name"] in self.team_plugins else f"{command[0]}--local "

    def fail(self, error: PlugmanError, status: int = 1) -> NoReturn:
        """Print an error, and exit."""
        self._report(Styled("error:", "red"), error.message, error.hints, error.details)
        raise SystemExit(status)

    def warn(self, message: str, *hints: str) -> None:
        if self._is_new(message):
            self._report(Styled("warning:", "yellow"), message, [*map(self.advice, hints)])

    def note(self, message: str) -> None:
        if self._is_new(message) and not self.quiet:
            self._report(Styled("note:", "cyan"), self.advice(message))

    def detail(self, message: str) -> None:
        if self.verbose:
            self._write([Styled(without_logins(message, MASK), "dim")], sys.stderr)

    def ask(self, question: str, details: Sequence[str] = ()) -> str | None:
        if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
            return None
        with self.attention():
            for detail in details:
                self._write(signed(detail), sys.stderr)
            self.has_asked = True
            if len(question) + 2 > columns():
                question, choices = re.split(r" (?=\()|$", question, maxsplit=1)
                self._write([question], sys.stderr)
                question = choices
            _emit(f"{defused(plain(question))} ", sys.stderr)
            answer = ""
            try:
                answer = sys.stdin.readline()
            finally:
                # Ctrl-C and Ctrl-D leave the cursor after the question.
                _emit("" if answer.endswith("\n") else "\n", sys.stderr)
            return answer.strip().lower()

    def show_patch(self, lines: Iterable[str]) -> None:
        """Print a patch at a prompt, through a pager if it is longer than the screen."""
        import shlex
        import shutil
        import subprocess

        from plugman.system.programs import find_program, invocation

        text = "".join(_rendered([patch_line(line)], sys.stderr) for line in lines)
        name, *arguments = shlex.split(os.environ.get("PAGER", "less")) or [""]
        # A terminal that reports no size is driven by a program, which cannot work a pager.
        height = shutil.get_terminal_size((0, 0)).lines
        pager = name and 0 < height <= text.count("\n") and find_program(name)
        with self.attention():
            if not pager:
                _emit(text, sys.stderr)
                return
            line, variables = invocation([pager, *arguments])
            data = text.encode(sys.stderr.encoding, "backslashreplace")
            # As for git: `less` then shows colour, and leaves the text on the screen.
            subprocess.run(line, input=data, stdout=sys.stderr, env={"LESS": "FRX"} | variables)

    @contextmanager
    def activity(self, message: str) -> Iterator[None]:
        shown = printable(without_logins(message))
        with (
            timed(__name__, shown),
            self._progress.task(shown) if self._progress else nullcontext(),
        ):
            yield

    def show_debug_log(self) -> None:
        """Print the package's debug log: git commands, HTTP requests and timings."""
        import logging

        detail = self.detail

        class Handler(logging.Handler):
            def emit(self, record: logging.LogRecord) -> None:
                detail(record.getMessage())

        logger = logging.getLogger("plugman")
        logger.setLevel(logging.DEBUG)
        logger.handlers, logger.propagate = [Handler()], False

    @contextmanager
    def attention(self) -> Iterator[None]:
        with self._screen:
            if self._progress:
                self._progress.erase()
            yield

    def _is_new(self, message: str) -> bool:
        """Return whether a message has not been printed yet, and remember it."""
        is_new = message not in self._said
        self._said.add(message)
        return is_new

    def _report(
        self, label: Styled, message: str, hints: Sequence[str] = (), details: Sequence[str] = ()
    ) -> None:
        # A message may quote a URL as it was typed, with any password. Details may hold runs.
        self._labelled(label, message)
        for detail in details:
            self._write([f"  {detail}"], sys.stderr)
        for hint in dict.fromkeys(hints):
            self._labelled(Styled("hint:", "cyan"), hint)

    def _labelled(self, label: Styled, text: str) -> None:
        """Print a message after its label. At a terminal it wraps, but never inside backticks."""
        lines = [f"{label.text} {plain(without_logins(text, MASK))}"]
        if sys.stderr.isatty():
            words = re.findall(r"(?:`[^`]*`|\S)+", lines[0])
            lines, room = words[:1], columns()
            for word in words[1:]:
                if len(lines[-1]) + len(word) < room or lines[-1] == label.text:
                    lines[-1] += f" {word}"
                else:
                    lines.append(f"  {word}")
        self._write([label, lines[0].removeprefix(label.text)], sys.stderr)
        for line in lines[1:]:
            self._write([line], sys.stderr)

    def _write(self, pieces: Sequence[Piece], stream: TextIO) -> None:
        with self.attention():
            _emit(_rendered(pieces, stream), stream)


def signed(line: str) -> list[Piece]:
    """Colour the sign at the start of a line of a review."""
    found = re.match(r"( *)([-+~?!])( .*)", line, re.DOTALL)
    return [found[1], Styled(found[2], _SIGN_COLOURS[found[2]]), found[3]] if found else [line]


def patch_line(line: str) -> Verbatim:
    """Colour a line of a patch."""
    return Verbatim(line.expandtabs(4), _SIGN_COLOURS[line[0]] if line[0] in "+-" else "")


def plain(piece: Piece) -> str:
    """Return a piece's text with controls spelled out and credentials masked."""
    text = piece if isinstance(piece, str) else piece.text
    return printable(text if isinstance(piece, Verbatim) else mask_logins(text))


def defused(line: str) -> str:
    """Spell the first character of each CI logging command as an escape."""
    return re.sub(_INLINE_COMMAND, r"\\x23", re.sub(_LINE_COMMAND, r"\1\\x3a", line))


def _rendered(pieces: Sequence[Piece], stream: TextIO) -> str:
    """Join pieces into one harmless line, in colour if the stream is a terminal that wants it."""
    is_plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    render = _painted if stream.isatty() and not is_plain else plain
    return f"{defused(''.join(map(render, pieces)))}\n"


def _emit(text: str, stream: TextIO) -> None:
    stream.write(text.encode(stream.encoding, "backslashreplace").decode(stream.encoding))
    stream.flush()


def _painted(piece: Piece) -> str:
    if isinstance(piece, str) or not piece.style:
        return plain(piece)
    return f"\x1b[{_STYLES[piece.style]}m{plain(piece)}\x1b[0m"


def columns() -> int:
    """Return the terminal's width, or 80 where there is none."""
    import shutil

    return max(40, shutil.get_terminal_size().columns)


def show_description(terminal: Terminal, text: str, *, lines: int) -> None:
    """Print others' text, indented and cut to a number of lines."""
    import textwrap

    width = columns() - len(INDENT)
    for line in textwrap.wrap(
        " ".join(text[:1000].split()), width, max_lines=lines, placeholder=" …"
    ):
        terminal.line(INDENT, line)


def show_text(terminal: Terminal, text: str) -> None:
    for line in text.splitlines():
        terminal.line(line.expandtabs(4))


def show_table(terminal: Terminal, rows: Sequence[Sequence[Piece]]) -> None:
    """Print rows in aligned columns that fit the terminal.

    Where they do not fit, the first column narrows, and a longer name gets a line of its own.
    Whatever still passes the edge continues on the next line.
    """
    room = columns()
    lengths = [[len(plain(cell)) + _GAP for cell in row] for row in rows]
    widths = [max(column) for column in zip(*lengths, strict=True)]
    if len(widths) > 1:
        spare = max(room - sum(widths[1:-1]) - min(widths[-1] - _GAP, _LAST_COLUMN), room // 3)
        widths[0] = max((row[0] for row in lengths if row[0] <= spare), default=len(INDENT))
    for row, (first, *_) in zip(rows, lengths, strict=True):
        if first > widths[0]:
            terminal.line(row[0])
        for line in _lines(["" if first > widths[0] else row[0], *row[1:]], widths, room):
            terminal.line(*line)


def _lines(row: Sequence[Piece], widths: list[int], room: int) -> Iterator[list[Piece]]:
    """Lay one row out, wrapping each cell that would pass the edge onto indented lines."""
    line: list[Piece] = []
    used = start = 0
    for cell, width in zip(row, widths, strict=True):
        text = plain(cell)
        gap = max(start - used, _GAP if line else 0)
        if text and used + gap + len(text) > room:
            import textwrap

            yield from [line] if line else []
            *whole, text = textwrap.wrap(text, room - len(INDENT), break_long_words=False) or [""]
            yield from ([INDENT, _like(cell, part)] for part in whole)
            line, used, gap = [], 0, len(INDENT)
        if text:
            line += [" " * gap, _like(cell, text)]
            used += gap + len(text)
        start += width
    yield from [line] if line else []


def _like(cell: Piece, text: str) -> Piece:
    """Give text the style of a cell."""
    return cell._replace(text=text) if isinstance(cell, Styled) else text


def replay(answer: Answer, *, quiet: bool) -> None:
    """Repeat what `sync` said, from the fast path's note."""
    terminal = Terminal(quiet=quiet)
    for warning in answer.warnings:
        terminal.warn(*warning)
    if answer.ban_error:
        message, hints, details = answer.ban_error
        terminal.fail(PlugmanError(message, *hints, details=details))
    terminal.summary(answer.total)


def hook_warnings(answer: Answer, *, is_global: bool) -> str:
    """Return the note's warnings as the hook's own sync would have printed them."""
    with redirect_stderr(io.TextIOWrapper(io.BytesIO(), "utf-8")) as text:
        terminal = Terminal(scope="--global" if is_global else "")
        for warning in answer.hook_warnings:
            terminal.warn(*warning)
    text.seek(0)
    return text.read()
