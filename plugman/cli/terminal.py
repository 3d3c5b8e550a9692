"""All printing. What passes through here stays text, to a terminal and to a CI runner."""

import json
import os
import re
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple, TextIO

from plugman.cli.progress import Progress
from plugman.model.errors import PlugmanError
from plugman.model.log import timed
from plugman.model.reporter import Reporter
from plugman.model.text import MASK, mask_logins, printable, without_logins


class Styled(NamedTuple):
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
_PERSONAL_COMMAND = (
    r"`plugman (install|remove|enable|disable|update|patch|marketplace add) (?!--local)"
)

# GitHub's runner obeys `::name::` at the start of a line. It, Azure Pipelines and TeamCity obey
# `##[`, `##vso[` and `##teamcity[` anywhere. .NET's comparisons skip some characters beyond ASCII.
_SKIPPED = r"[^\x00-\x7f]"
_LINE_COMMAND = rf"^((?: |{_SKIPPED})*):(?={_SKIPPED}*:.*:{_SKIPPED}*:)"
_INLINE_COMMAND = rf"#(?={_SKIPPED}*#(?:[a-z]|{_SKIPPED})*\[)"


class Terminal(Reporter):
    def __init__(
        self, *, json: bool = False, quiet: bool = False, verbose: bool = False, scope: str = ""
    ) -> None:
        self.wants_json = json
        self.quiet = quiet
        self.verbose = verbose
        self.has_asked = False
        self.is_local = False
        self._scope = scope
        self._said: set[str] = set()
        self._progress = Progress() if sys.stderr.isatty() and not quiet else None
        self._prompting = threading.RLock()

    def line(self, *pieces: Piece) -> None:
        """Data, on stdout."""
        self._write(pieces, err=False)

    def summary(self, *pieces: Piece) -> None:
        """An account of what was done, on stdout."""
        if not self.quiet:
            self.line(*pieces)

    def annotation(self, command: str) -> None:
        """A workflow command of plugman's own, for GitHub's runner to obey."""
        with self.attention():
            _emit(f"::{defused(plain(command.removeprefix('::')))}\n", sys.stdout)

    def json(self, value: Any) -> None:
        # A parser reads the same value from the escape.
        text = re.sub(_INLINE_COMMAND, r"\\u0023", json.dumps(value, indent=2))
        _emit(f"{text}\n", sys.stdout)

    def result(self, value: Any, summary: str) -> None:
        if self.wants_json:
            self.json(value)
        else:
            self.summary(summary)

    def advice(self, text: str) -> str:
        """Makes each command in it act on the same project as the one that is running."""
        if self.is_local:
            text = re.sub(_PERSONAL_COMMAND, r"\g<0>--local ", text)
        return re.sub(_COMMAND, lambda _: f"`plugman {self._scope} ", text) if self._scope else text

    def fail(self, error: PlugmanError) -> None:
        self._report(Styled("error:", "red"), error.message, error.hints, error.details)

    def warn(self, message: str, *hints: str) -> None:
        if self._is_new(message):
            self._report(Styled("warning:", "yellow"), message, [*map(self.advice, hints)])

    def note(self, message: str) -> None:
        if self._is_new(message) and not self.quiet:
            self._report(Styled("note:", "cyan"), self.advice(message))

    def detail(self, message: str) -> None:
        if self.verbose:
            self._write([Styled(without_logins(message, MASK), "dim")], err=True)

    def ask(self, question: str, details: Sequence[str] = ()) -> str | None:
        if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
            return None
        with self.attention():
            for detail in details:
                self._write(signed(detail), err=True)
            self.has_asked = True
            _emit(f"{defused(plain(question))} ", sys.stderr)
            answer = ""
            try:
                answer = sys.stdin.readline()
            finally:
                # Ctrl-C and Ctrl-D leave the cursor after the question.
                _emit("" if answer.endswith("\n") else "\n", sys.stderr)
            return answer.strip().lower()

    def show_patch(self, lines: Iterable[str]) -> None:
        for line in lines:
            self._write([patch_line(line)], err=True)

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
        with self._prompting, self._progress.paused() if self._progress else nullcontext():
            yield

    def _is_new(self, message: str) -> bool:
        is_new = message not in self._said
        self._said.add(message)
        return is_new

    def _report(
        self, label: Styled, message: str, hints: Sequence[str] = (), details: Sequence[str] = ()
    ) -> None:
        # A message may quote a URL as it was typed, with any password. Details may hold runs.
        self._write([label, f" {without_logins(message, MASK)}"], err=True)
        for detail in details:
            self._write([f"  {detail}"], err=True)
        for hint in dict.fromkeys(hints):
            self._write([Styled("hint:", "cyan"), f" {without_logins(hint, MASK)}"], err=True)

    def _write(self, pieces: Sequence[Piece], *, err: bool) -> None:
        stream = sys.stderr if err else sys.stdout
        render = _painted if stream.isatty() and not os.environ.get("NO_COLOR") else plain
        with self.attention():
            _emit(f"{defused(''.join(map(render, pieces)))}\n", stream)


def signed(line: str) -> list[Piece]:
    """A line of a review, with its sign in colour."""
    found = re.match(r"( *)([-+~?!])( .*)", line, re.DOTALL)
    return [found[1], Styled(found[2], _SIGN_COLOURS[found[2]]), found[3]] if found else [line]


def patch_line(line: str) -> Verbatim:
    return Verbatim(line.expandtabs(4), _SIGN_COLOURS[line[0]] if line[0] in "+-" else "")


def plain(piece: Piece) -> str:
    text = piece if isinstance(piece, str) else piece.text
    return printable(text if isinstance(piece, Verbatim) else mask_logins(text))


def defused(line: str) -> str:
    """Spell the first character of each CI logging command as an escape."""
    return re.sub(_INLINE_COMMAND, r"\\x23", re.sub(_LINE_COMMAND, r"\1\\x3a", line))


def _emit(text: str, stream: TextIO) -> None:
    stream.write(text.encode(stream.encoding, "backslashreplace").decode(stream.encoding))
    stream.flush()


def _painted(piece: Piece) -> str:
    if isinstance(piece, str) or not piece.style:
        return plain(piece)
    return f"\x1b[{_STYLES[piece.style]}m{plain(piece)}\x1b[0m"
