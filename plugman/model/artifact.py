"""A file from a package registry that is fetched by its hash, and that seeds and mirrors store."""

from typing import NamedTuple
from urllib.parse import quote

SUFFIXES = {"npm": ".tgz", "pypi": ".whl"}
"""The kinds of artifact, with their file suffixes. Each has a folder in a seed and in a mirror."""


class Artifact(NamedTuple):
    kind: str
    name: str
    version: str
    integrity: str | None
    """None leaves it to the registry."""
    url: str | None = None
    """Where a lockfile's author got it, in case the user's registry lacks it. For a wheel, the git
    commit that it is made from."""

    def __str__(self) -> str:
        return f"{self.name}@{self.version}"

    @property
    def purl(self) -> str:
        """Its package URL."""
        is_from_git = self.url and self.url.startswith("git+")
        place = f"?vcs_url={quote(self.url or '', safe=':')}" if is_from_git else ""
        return f"pkg:{self.kind}/{quote(self.name)}@{quote(self.version, safe='')}{place}"
