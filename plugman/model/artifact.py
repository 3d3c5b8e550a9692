"""A file from a package registry that is fetched by its hash, and that seeds and mirrors store."""

from typing import NamedTuple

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
