"""The `runs` of lock format 1, which are lines of text and list fewer kinds than the scanner."""

import re
import shlex
from collections.abc import Iterable
from contextlib import suppress

from plugman.model.plugin.runs import HELPER, REMOTE, SERVER_KINDS, Run
from plugman.model.text import without_logins

SCANNER = 1
"""The revision of the scanner that wrote such lines."""

_KINDS = ("bundle", "channel", "executable", "hook", "monitor", "permission", "setting")
_URL = re.compile(rf"{re.escape(REMOTE)}|[A-Za-z]+://")


def parse_line(line: str) -> Run:
    head, _, text = line.partition(": ")
    kind, _, name = head.partition(" ")
    if head == "mcp bundle":
        return Run("bundle", text=text)
    if kind not in SERVER_KINDS:
        return Run(kind, name, text)
    name = "" if name == "%" else re.sub(r"%([0-9A-F]{4})", lambda m: chr(int(m[1], 16)), name)
    if _URL.match(text):
        url, _, helper = text.removeprefix(REMOTE).partition(HELPER)
        return Run(kind, name, helper, url=url)
    with suppress(ValueError):
        return Run(kind, name, command=tuple(shlex.split(text)))
    return Run(kind, name, text)


def lines_agree(lines: Iterable[str], scanned: Iterable[Run]) -> bool:
    """Whether these are the lines that format 1 has for a plugin that runs this."""
    listed = (run for run in scanned if run.kind in _KINDS + SERVER_KINDS and not run.where)
    return set(map(_comparable, lines)) == {_comparable(str(run)) for run in listed}


def _comparable(line: str) -> Run:
    """Format 1 cut out whatever looked like credentials, where a run now has a mask or the text."""
    return parse_line(without_logins(line).rstrip(": "))
