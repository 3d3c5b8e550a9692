"""What this machine remembers of a mirror: whose signature it needs, and when it was last read.

mirrors/<fingerprint>/trusted.json   the root that was given, or seen first
mirrors/<fingerprint>/tuf/           the newest metadata that was verified, and its index
mirrors/<fingerprint>/asked          touched at each attempt to read the index
mirrors/<fingerprint>/answered       touched at each success
mirrors/<fingerprint>/warning        what a check in the background has to tell the next `sync`

It is no cache: without it, an older or unsigned index would pass.
"""

from pathlib import Path
from typing import NamedTuple

from plugman.model.text import without_logins
from plugman.model.tree.digest import fingerprint
from plugman.store.home import Home


class MirrorState(NamedTuple):
    folder: Path
    is_remote: bool

    @classmethod
    def of(cls, home: Home, location: Path | str) -> "MirrorState":
        """The same whatever credentials the URL holds."""
        if isinstance(location, Path):
            place = str(location.resolve())
        else:
            place = without_logins(location).partition("?")[0].rstrip("/")
        return cls(home.path / "mirrors" / fingerprint(place, 32), not isinstance(location, Path))

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def trusted_root(self) -> Path:
        return self.folder / "trusted.json"

    @property
    def metadata(self) -> Path:
        return self.folder / "tuf"

    @property
    def asked(self) -> Path:
        return self.folder / "asked"

    @property
    def answered(self) -> Path:
        return self.folder / "answered"

    @property
    def warning(self) -> Path:
        return self.folder / "warning"

    def touch(self, *stamps: Path) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        for stamp in stamps:
            stamp.touch()
