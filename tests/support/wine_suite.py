"""Runs pytest itself with the Windows Python. `scripts/test-wine` calls this."""

import sys
import tempfile
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT, Popen

from support.tools import ROOT
from support.wine import INSTALLED, Wine, windows_path

BEYOND_WINE = (
    "tests/test_init.py::test_git_",
    "tests/test_init.py::test_a_rebase_",
    "tests/test_init.py::test_a_new_worktree_",
    "tests/test_init.py::test_a_project_in_a_subfolder_",
    "tests/verify/test_outputs.py::test_the_pre_commit_hook_",
    "tests/test_editable.py::test_an_edit_that_makes_the_host_drop_",
)
"""How the ids start of tests that Windows can run and Wine cannot: of git hooks and junctions."""


def main(arguments):
    with tempfile.TemporaryDirectory() as scratch, Wine(Path(scratch)) as wine:
        (wine.python / "test-packages").symlink_to(INSTALLED / "pytest")
        programs = wine.path
        if "--without-git" in arguments:
            arguments.remove("--without-git")
            programs.remove(wine.folder / "git")
        # Short, since Windows limits a path to 259 characters.
        line = ["-u", "-X", "utf8", "-m", "pytest", f"--basetemp={windows_path(scratch)}\\t"]
        line += (f"--deselect={each}" for each in BEYOND_WINE)
        # Python under Wine cannot write to a file of Linux's, only to a pipe.
        with Popen(["cat"], stdin=PIPE) as output:
            streams = {"stdin": DEVNULL, "stdout": output.stdin, "stderr": STDOUT}
            return wine.run([*line, *arguments], ROOT, {}, programs, **streams).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
