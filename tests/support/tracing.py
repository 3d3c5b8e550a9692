"""Seeing what a command looks at, and whether `sync` takes its fast path."""

import json
import marshal
import time

import pytest

from support.faults import sabotaged
from support.platforms import needs


def traced(project, *arguments, **options):
    result = sabotaged(project, "trace", 0, *arguments, **options)
    *said, seen = result.err.splitlines(keepends=True)
    return result._replace(err="".join(said)), json.loads(seen)


def is_fast(seen):
    return "plugman.context" not in seen["modules"] and not seen["programs"]


def settle(project):
    """Sync until there is a note that nothing is left to do."""
    needs("change times")
    for _ in range(5):
        if is_fast(traced(project, "sync")[1]):
            return
        time.sleep(0.05)
    pytest.fail("`sync` never took its fast path")


def newest_note(machine):
    needs("change times")
    notes = machine.plugman_home.glob("settled/*")
    return marshal.loads(max(notes, key=lambda each: each.stat().st_mtime_ns).read_bytes())
