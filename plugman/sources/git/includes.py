"""The files that `includeIf` adds to the user's git configuration inside a project.

plugman fetches into a repository of its own, for which a condition such as `gitdir:~/work/` is
false. The project's own `.git/config` never counts.
"""

import os
from functools import cache
from pathlib import Path

from plugman.store.checkout import Checkout
from plugman.system import git


def conditional_includes(project: Path, repository: Path) -> list[str]:
    """Those that apply in the project, and not in `repository` already."""
    checkout = Checkout.around(project)
    wanted = _included(checkout.git_dir) if checkout else []
    return [file for file in wanted if file not in _included(repository)]


@cache
def _included(git_dir: Path) -> list[str]:
    query = [f"--git-dir={git_dir}", "config", "--list", "--show-scope", "--show-origin", "-z"]
    fields = os.fsdecode(git.run(query, git_dir).output).split("\0")
    rows = [
        (origin.removeprefix("file:"), *setting.partition("\n")[::2])
        for scope, origin, setting in zip(fields[::3], fields[1::3], fields[2::3], strict=False)
        if scope in ("system", "global")
    ]
    # Git lists every condition, but shows a file's settings only if its condition holds.
    read = {os.path.realpath(file) for file, _, _ in rows}
    named = (
        os.path.realpath(Path(file).parent / os.path.expanduser(value))
        for file, key, value in rows
        if key.startswith("includeif.") and key.endswith(".path")
    )
    return [file for file in dict.fromkeys(named) if file in read]
