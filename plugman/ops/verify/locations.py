"""Where in a repository a problem is shown: at its plugin's block, else at its requirement."""

import re
from pathlib import Path

from plugman.model.diagnostics import Diagnostic
from plugman.model.lock.file import LOCK_NAME
from plugman.model.manifest import MANIFEST_NAME
from plugman.store.checkout import Checkout
from plugman.store.project import ProjectFiles

_KEY = re.compile(rb"""\s*(?:\[plugins\.)?["']([^"']+@[^"']+)["']\s*[\]=]""")
_OF_MANIFEST = ("manifest-invalid", "lock-missing", "policy-marketplace", "reserved-name")


class Places:
    def __init__(self, project: Path, files: ProjectFiles) -> None:
        checkout = Checkout.around(project)
        self._folder = project.relative_to(checkout.root) if checkout else Path()
        self._keys = {
            match[1].decode(errors="replace"): (name, number)
            for name, data in ((MANIFEST_NAME, files.manifest), (LOCK_NAME, files.lock))
            for number, line in enumerate((data or b"").split(b"\n"), 1)
            if (match := _KEY.match(line))
        }

    def of(self, problem: Diagnostic) -> tuple[str, int]:
        """A path from the repository's root, and a line."""
        top = MANIFEST_NAME if problem.code in _OF_MANIFEST else LOCK_NAME, 1
        name, line = self._keys.get(str(problem.plugin), top)
        return (self._folder / name).as_posix(), line
