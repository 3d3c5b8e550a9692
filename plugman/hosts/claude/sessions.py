"""The Claude Code processes that are running now. Each keeps a note in `sessions/<pid>.json`."""

import os
from contextlib import suppress

from plugman.model.errors import Invalid
from plugman.store.claude_files import ClaudeFiles
from plugman.system.json_edit import read_json


def oldest_session_start() -> float | None:
    starts = []
    for note in ClaudeFiles.locate().config.glob("sessions/*.json"):
        with suppress(Invalid, OSError, KeyError, TypeError, ValueError, OverflowError):
            if _may_be_running(int(note.stem)):
                starts.append(read_json(note)["startedAt"] / 1000)
    return min(starts, default=None)


def _may_be_running(pid: int) -> bool:
    # On Windows, signal 0 is Ctrl-C.
    if os.name != "nt":
        try:
            os.kill(pid, 0)
        except OSError as error:
            return not isinstance(error, ProcessLookupError)
    return True
