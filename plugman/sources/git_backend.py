"""The backend for git sources: their tips, release tags, history and submodules."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from functools import cached_property, lru_cache, partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from plugman.model import urls
from plugman.model.catalog import Revision, release_tag, tagged_version
from plugman.model.ids import SearchDepth, is_version
from plugman.model.sources import GitSource
from plugman.model.trees import File, Folder, Kind, find_file, join, walk
from plugman.plugin.plugin import MANIFEST_PATH
from plugman.sources.base import FetchOptions, Revisions
from plugman.sources.git_repository import Repository, Tag
from plugman.system import git, limits
from plugman.system.errors import Invalid, PlugmanError
from plugman.system.threads import Memo, in_parallel

_FOLDER, _LINK, _SUBMODULE = 0o040000, 0o120000, 0o160000
_ENTRY = rb"(?s)([0-7]+) ([^\0]*)\0(.{%d})"
# The loaded names of lockfile-spec.md. Digests depend on them, so a new kind is not added.
_LOADED = (
    *(".claude-plugin", ".mcp.json", ".lsp.json", "settings.json", "SKILL.md", "skills"),
    *("commands", "agents", "hooks", "monitors", "output-styles", "themes", "workflows"),
)

Submodule = Callable[[str, str], Folder]
"""Gives the files of the submodule at a path, for its recorded commit."""


class Blob(NamedTuple):
    """A file's content in a repository, which is fetched when it is first read."""

    repository: Repository
    oid: str

    def chunks(self) -> Iterator[bytes]:
        found = self.repository.objects.get(self.oid)
        if found is None:
            self.repository.fetch_blobs([self.oid])
            found = self.repository.objects.get(self.oid)
        if found is None:
            self.repository.discard()
        with found.content as content:
            yield from iter(partial(content.read, limits.CHUNK_BYTES), b"")


class GitFolder(Mapping[str, File | Folder]):
    """A folder of a commit, which loads only what is looked at."""

    def __init__(
        self, repository: Repository, tree: str, submodule: Submodule, path: str = ""
    ) -> None:
        self._submodule = submodule
        self._path = path
        self.repository = repository
        self.tree_id = tree
        self._loaded: dict[str, File | Folder] = {}

    def __getitem__(self, name: str) -> File | Folder:
        if name not in self._loaded:
            self._loaded[name] = self._node(name, *self._entries[name])
        return self._loaded[name]

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def without(self, submodules: Container[str]) -> "GitFolder":
        """Return this folder with these submodules empty."""

        def others(path: str, commit: str) -> Folder:
            return {} if path in submodules else self._submodule(path, commit)

        return GitFolder(self.repository, self.tree_id, others, self._path)

    def without_submodules(self) -> "GitFolder":
        return GitFolder(self.repository, self.tree_id, lambda *_: {}, self._path)

    def _node(self, name: str, octal: bytes, id: bytes) -> File | Folder:
        mode, oid = int(octal, 8), id.hex()
        if mode == _FOLDER:
            return GitFolder(self.repository, oid, self._submodule, join(self._path, name))
        if mode == _SUBMODULE:
            return self._submodule(join(self._path, name), oid)
        kind: Kind = "link" if mode == _LINK else "exec" if mode & 0o100 else "file"
        blob = Blob(self.repository, oid)
        return File(kind, blob.chunks, blob)

    @cached_property
    def _entries(self) -> dict[str, tuple[bytes, bytes]]:
        return _read_tree(self.repository, self.tree_id)


@lru_cache(maxsize=64)
def _read_tree(repository: Repository, oid: str) -> dict[str, tuple[bytes, bytes]]:
    """Return a tree's modes and ids by name. It is cached, since commits share most trees."""
    found = repository.objects.get(oid)
    if found is None:
        repository.discard()
    with found.content as content:
        rows = re.findall(_ENTRY % (len(oid) // 2), content.read())
    return {n.decode(errors="surrogateescape"): (mode, id) for mode, n, id in rows}


def prefetch(files: Iterable[File]) -> None:
    """Fetch whichever of these files come from git, with one fetch for each repository."""
    wanted = _by_repository(files)
    in_parallel(lambda repository: repository.fetch_blobs(wanted[repository]), wanted)


def read_ahead(files: Iterable[File]) -> None:
    """Start reading files that have been fetched, and are about to be used."""
    for repository, oids in _by_repository(files).items():
        repository.objects.read_ahead(oids)


def _by_repository(files: Iterable[File]) -> dict[Repository, list[str]]:
    oids = defaultdict[Repository, list[str]](list)
    for file in files:
        if isinstance(file.key, Blob):
            oids[file.key.repository].append(file.key.oid)
    return oids


class ListedSubmodule(NamedTuple):
    """A submodule's section of `.gitmodules`."""

    url: str
    """As written."""
    is_shallow: bool


def listed_submodules(root: GitFolder) -> dict[str, ListedSubmodule]:
    """Return the submodules by path, without any that `git clone` would leave empty."""
    file = find_file(root, ".gitmodules")
    if file is None:
        return {}
    query = ["config", "--no-includes", "--file=-", "--list", "-z"]
    outcome = git.run(query, root.repository.folder, file.read())
    if not outcome.ok:
        raise Invalid(f"`.gitmodules` cannot be read: {outcome.reason}")
    sections = defaultdict[str, dict[str, str]](dict)
    for row in outcome.output.decode(errors="surrogateescape").split("\0"):
        key, _, value = row.partition("\n")
        section, _, name = key.rpartition(".")
        sections[section][name] = value
    return {
        each["path"].strip("/"): ListedSubmodule(each["url"], each.get("shallow") == "true")
        for each in sections.values()
        if "path" in each and "url" in each and each.get("update") != "none"
    }


def unused_submodules(root: GitFolder, entry: str) -> list[str]:
    """List the `shallow` submodules that nothing in the plugin at `root` can lead to.

    A plugin may share its repository with a program whose build needs something the size of a
    browser. Only the commit and the entry decide, so every machine leaves out the same ones.
    """
    large = [path for path, each in listed_submodules(root).items() if each.is_shallow]
    manifest = find_file(root, MANIFEST_PATH) if large and "bin" not in root else None
    if manifest is None or re.search(rb'"\.[/"]', manifest.read() + entry.encode()):
        return []
    files = [file for _, file in walk({name: root[name] for name in _LOADED if name in root})]
    if any(file.kind == "link" for file in files):
        return []
    prefetch(files)
    tops = {path.partition("/")[0] for path in large}.difference(_LOADED)
    for text in chain([entry], (file.read().decode(errors="surrogateescape") for file in files)):
        if "PLUGIN_ROOT" in text or "../" in text:
            return []
        tops = {top for top in tops if top not in text}
    return [path for path in large if path.partition("/")[0] in tops]


def unnamed_submodules(root: GitFolder, entry: str) -> list[str]:
    """List the submodules that the plugin at `root` does not name, so that it works without them.

    The entry is searched, with what hosts load, and with each other file that those name.
    """
    loaded = (*_LOADED, "bin")
    paths = [path for path in listed_submodules(root) if path.partition("/")[0] not in loaded]
    if not paths:
        return []
    files = dict(walk(root.without_submodules()))

    def text_of(chosen: list[File]) -> str:
        prefetch(chosen)
        return "\n".join(file.read().decode(errors="replace") for file in chosen)

    text = entry + text_of([f for path, f in files.items() if path.partition("/")[0] in loaded])
    words = {word.rstrip(".") for word in re.findall(r"[\w.@+-]+", text, re.ASCII)}
    text += text_of([f for path, f in files.items() if path.rpartition("/")[2] in words])

    def is_named(path: str) -> bool:
        whole, last = re.escape(path), re.escape(path.rpartition("/")[2])
        pattern = rf"""(\.|ROOT\W*)/{whole}\b|(?<![\w/-]){whole}/|["']{last}["']"""
        return re.search(pattern, text, re.ASCII) is not None

    return [path for path in paths if not is_named(path)]


def checked_url(written: str, parent: str) -> str:
    """Return a submodule's absolute URL, checked under the rules for any source."""
    url = written
    if written.startswith(("./", "../")):
        url, separator = parent.rstrip("/"), "/"
        while written.startswith(("./", "../")):
            step, _, written = written.partition("/")
            if step == "..":
                above = re.fullmatch(r"(\w+://[^/]*.*|(?!\w+://).*)([/:])[^/:]+", url)
                if above is None or above[1].endswith(":/"):
                    raise Invalid("its relative URL leads above the host")
                url, separator = above[1], above[2]
        url = f"{url}{separator}{written}"
    url = urls.check_git_url(url)
    if urls.is_local(url) and not urls.is_local(parent):
        raise Invalid(f"a remote repository cannot point at `{url}`, which is on this machine")
    return url


class GitBackend:
    """Reads git sources, keeping one `Repository` for each URL."""

    def __init__(self, options: FetchOptions) -> None:
        self._options = options
        self._memo = Memo()
        self._checkouts: set[str] = set()

    def checkout_source(self, root: Path) -> GitSource:
        """Return the source by which a local marketplace's own tags and history are read."""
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
        """Return a commit's files. It is not cached: a search of history asks for every commit."""
        assert revision.commit
        repository, (commit, tag, *_) = self.repository(source.url), revision
        if tag and tag == source.sha and repository.ensure(tag, whole) != commit:
            raise Invalid(f"the tag {tag} of {source} does not name the commit {commit}")
        tree = repository.tree_of(revision.commit, whole)
        return GitFolder(repository, tree, partial(self._submodule, source.url, revision.commit))

    def revisions(self, source: GitSource, name: str, depth: SearchDepth) -> Revisions:
        if depth is SearchDepth.COMMITS:
            repository = self.repository(source.url)
            found = repository.ancestry(repository.tip(source.ref, whole=False)).items()
            return [(id, Revision(id)) for id, each in found if self._is_old_enough(each.time)]
        if depth is SearchDepth.HISTORY:
            commits = self._memo(("history", source), lambda: list(self._history(source)))
            return [(None, Revision(commit)) for commit in commits]
        spelling = tagged_version if depth is SearchDepth.RELEASES else _version_in_other_tag
        prefix = release_tag(name, "") if depth is SearchDepth.RELEASES else ""
        ordered = self.repository(source.url).tags()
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
        """Fetch the submodule at a path of a parent's commit."""

        def fetch() -> Folder:
            root = self.root(GitSource(parent), Revision(parent_commit), whole=False)
            listed = self._memo((parent, parent_commit), partial(listed_submodules, root)).get(path)
            if listed is None:
                return {}
            url = checked_url(listed.url, parent)
            self._options.credentials.learn(listed.url)
            return self.root(GitSource(url), Revision(commit), whole=True)

        with PlugmanError.prefixed(f"in the submodule `{path}`"):
            return self._memo((parent, parent_commit, path), fetch)

    def _eligible_tags(self, source: GitSource) -> list[Tag]:
        """List the tags that are old enough, and that the source's `ref` leads to."""
        repository = self.repository(source.url)
        tags = [tag for tag in repository.dated_tags() if self._is_old_enough(tag.time or 0)]
        if source.ref:
            reachable = repository.ancestry(repository.tip(source.ref, whole=False))
            tags = [tag for tag in tags if tag.commit in reachable]
        return tags

    def _history(self, source: GitSource) -> Iterator[str]:
        """Yield the first-parent commits, newest first, from the first that is old enough."""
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
    """Read the version in `v1.2.3`, `name-v1.2.3`, `name@1.2.3` and their like."""
    match = re.fullmatch(rf"(?:(?:.*/)?{re.escape(name)}[-_@/])?v?([0-9].*)", tag)
    return match[1] if match and is_version(match[1]) else None
