"""Which commits are a repository's own.

A forge hands out the commits of every fork and pull request under the parent's URL, so being
able to fetch a commit proves nothing.
"""

from plugman.model.errors import Gone
from plugman.sources.base import FetchOptions
from plugman.sources.git.repository import Repository
from plugman.system import git


class History:
    """All that the repository's branches and tags lead to, fetched without any file."""

    def __init__(self, url: str, options: FetchOptions) -> None:
        self._repository = Repository(url, options)
        self.tags = {tag.name: tag.commit for tag in self._repository.dated_tags()}
        folder = self._repository.folder
        listed = git.output([f"--git-dir={folder}", "rev-list", "--branches", "--tags"], folder)
        self.commits = frozenset(listed.decode().split())

    def peel(self, oid: str) -> str:
        """The commit that an id stands for. A lock may hold that of an annotated tag."""
        return self._repository.peel(oid) or oid

    def leads_to(self, ref: str, commit: str) -> bool:
        try:
            return commit in self._repository.ancestry(self._repository.tip(ref, whole=False))
        except Gone:
            return False
