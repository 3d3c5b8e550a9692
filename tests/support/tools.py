"""Other people's programs that the tests drive."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
TOOLS = ROOT / ".tools"
_FIRST = filter(None, [os.environ.get("PLUGMAN_TEST_PATH")])
PATH = os.pathsep.join([*_FIRST, str(TOOLS / "bin"), os.environ["PATH"], "/usr/sbin"])


def require(program):
    """Its path. Without it a test skips, except under `.ci/run`, which installs them all."""
    found = shutil.which(program, path=PATH)
    if found is None:
        reason = f"`{program}` is not installed; `.ci/run` installs it"
        pytest.fail(reason) if os.environ.get("PLUGMAN_TEST_NO_SKIP") else pytest.skip(reason)
    return found
