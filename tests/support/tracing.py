"""Seeing what a command looks at, and whether `sync` takes its fast path."""

import json
import time

import pytest

from support.faults import sabotaged


def traced(project, *arguments, **options):
    result = sabotaged(project, "trace", 0, *arguments, **options)
    return result, json.loads(result.err.splitlines()[-1])


def settle(project):
    """Sync until there is a note that nothing is left to do."""
    for _ in range(5):
        time.sleep(0.05)
        if "click" not in traced(project, "sync")[1]["modules"]:
            return
    pytest.fail("`sync` never took its fast path")
