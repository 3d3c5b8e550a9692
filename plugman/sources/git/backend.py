"""The backend for git sources: their tips, release tags, history and submodules."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from plugman.model.errors import Invalid, PlugmanError
from plugman.model.resolved_source import Revision, release_tag, tagged_version
from plugman.model.sources import GitSource
from plugman.model.tree.files import Folder
from plugman.model.versions import SearchDepth, is_version
from plugman.sources.base import FetchOptions, Revisions
from plugman.sources.git.repository import Repository, Tag
from plugman.sources.git.submodules import checked_url, listed_submodules
from plugman.sources.git.trees import GitFolder
from plugman.system.memo import Memo


class GitBackend:
    def __init__(self, options: FetchOptions) -> None:
        self._options = options
        self._memo = Memo()
        self._checkouts: set[str] = set()

    def checkout_source(self, root: Path) -> GitSource:
        """The source by which a folder marketplace's own tags and history are read."""
        self._checkouts.add(str(root))
        return GitSource(str(root))

    def latest(self, source: GitSource, whole: bool) -> Revision:
        if source.sha:
            peeled = self.repository(source.url).ensure(source.sha, whole)
            return Revision(peeled, None if peeled == source.sha else source.sha)
        if self._options.cutoff is None:
            return Revision(self.repository(source.url).tip(source.ref, whole))
        commit = next(self._history(source), None)
        if commit is None:
            raise Invalid(
                f"{source} has no commit that old", "lower `minimum-age`, or pass a later `--as-of`"
            )
        return Revision(commit)

    def root(self, source: GitSource, revision: Revision, whole: bool) -> GitFolder:
        """Not cached: a search of history asks for that of every commit."""
        assert revision.commit
        repository, (commit, tag, *_) = self.repository(source.url), revision
        if tag and tag == source.sha and repository.ensure(tag, whole) != commit:
            raise Invalid(f"the tag {tag} of {source} does not name the commit {commit}")
        tree = repository.tree_of(revision.commit, whole)
        return GitFolder(repository, tree, partial(self._submodule, source.url, revision.commit))

    def revisions(self, source: GitSource, name: str, depth: SearchDepth) -> Revisions:
        if depth is SearchDepth.HISTORY:
            commits = self._memo(("history", source), lambda: list(self._history(source)))
            return [(None, Revision(commit)) for commit in commits]
        spelling = tagged_version if depth is SearchDepth.RELEASES else _version_in_other_tag
        prefix = release_tag(name, "") if depth is SearchDepth.RELEASES else ""
        listed = self.repository(source.url).tags()
        ordered = self._memo(("tags", source.url), partial(sorted, listed))
        # A mirror asks this of every plugin, so it must not cost a pass over every tag.
        start, end = (bisect_left(ordered, (each,)) for each in (prefix, f"{prefix}\U0010ffff"))
        tags = [tag for tag in ordered[start:end] if spelling(name, tag.name)]
        if tags and (
            source.ref or self._options.cutoff is not None or depth is SearchDepth.OTHER_TAGS
        ):
            eligible = self._memo(("eligible", source), partial(self._eligible_tags, source))
            tags = [tag for tag in eligible if spelling(name, tag.name)]
        return [(spelling(name, tag.name), Revision(tag.commit, tag.name)) for tag in tags]

    def repository(self, url: str) -> Repository:
        # The user chose that folder. That git's file transport reads it is plugman's own affair.
        settings = ("protocol.file.allow=always",) if url in self._checkouts else ()
        create = partial(Repository, url, self._options, settings)
        return self._memo(("repository", url, settings), create)

    def _submodule(self, parent: str, parent_commit: str, path: str, commit: str) -> Folder:
        def fetch() -> Folder:
            root = self.root(GitSource(parent), Revision(parent_commit), whole=False)
            listed = self._memo((parent, parent_commit), partial(listed_submodules, root)).get(path)
            if listed is None:
                return {}
            url = checked_url(listed.url, parent)
            self._options.credentials.learn(listed.url)
            return self.root(GitSource(url), Revision(commit), whole=True)

        try:
            return self._memo((parent, parent_commit, path), fetch)
        except PlugmanError as error:
            raise error.within(f"in the submodule `{path}`") from None

    def _eligible_tags(self, source: GitSource) -> list[Tag]:
        repository = self.repository(source.url)
        tags = [tag for tag in repository.dated_tags() if self._is_old_enough(tag.time or 0)]
        if source.ref:
            reachable = repository.ancestry(repository.tip(source.ref, whole=False))
            tags = [tag for tag in tags if tag.commit in reachable]
        return tags

    def _history(self, source: GitSource) -> Iterator[str]:
        """The first-parent commits, newest first, from the first one that is old enough."""
        repository = self.repository(source.url)
        tip = repository.tip(source.ref, whole=False)
        commits, started = repository.ancestry(tip), False
        following = [tip]
        while following:
            commit = following[0]
            started = started or self._is_old_enough(commits[commit].time)
            if started:
                yield commit
            following = commits[commit].parents

    def _is_old_enough(self, time: int) -> bool:
        return self._options.cutoff is None or time <= self._options.cutoff


def _version_in_other_tag(name: str, tag: str) -> str | None:
    """Reads `v1.2.3`, `1.2.3`, `name-v1.2.3`, `name@1.2.3`, `name/v1.2.3` and their like."""
    match = re.fullmatch(rf"(?:(?:.*/)?{re.escape(name)}[-_@/])?v?([0-9].*)", tag)
    return match[1] if match and is_version(match[1]) else None
