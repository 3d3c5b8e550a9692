"""Maps a diagnostic to a file and line: its plugin's lock entry, else its requirement."""

import re
from pathlib import Path

from plugman.model.diagnostics import Diagnostic
from plugman.model.lock.file import LOCK_NAME
from plugman.model.manifest import MANIFEST_NAME
from plugman.store.checkout import Checkout
from plugman.store.project import Project

_KEY = re.compile(rb"""\s*(?:\[plugins\.)?["']([^"']+@[^"']+)["']\s*[\]=]""")


class Locations:
    def __init__(self, project: Project) -> None:
        files, checkout = project.read(), Checkout.around(project.root)
        self._folder = project.root.relative_to(checkout.root) if checkout else Path()
        self._keys = {
            match[1].decode(errors="replace"): (name, number)
            for name, data in ((MANIFEST_NAME, files.manifest), (LOCK_NAME, files.lock))
            for number, line in enumerate((data or b"").split(b"\n"), 1)
            if (match := _KEY.match(line))
        }

    def of(self, diagnostic: Diagnostic) -> tuple[str, int]:
        """A path from the repository's root, and a line."""
        top = MANIFEST_NAME if diagnostic.rule.location == "manifest" else LOCK_NAME, 1
        name, line = self._keys.get(str(diagnostic.plugin), top)
        return (self._folder / name).as_posix(), line
