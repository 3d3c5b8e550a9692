"""Folders on this machine, seen as git would store them, for local sources and for authors.

Ignored files are left out, modes and line endings are git's, and a folder outside any
repository still has its `.gitignore` files honoured. No filter program is ever run.

A plugin in the project's own repository is pinned by git, so its lock entry is completed from the
working tree.
"""

import os
import stat
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

from plugman.model.archives import plugin_in_zip
from plugman.model.catalog import CATALOG_PATH, Catalog, Revision
from plugman.model.digest import plugin_digest, with_guessed_mode
from plugman.model.folders import disk_file, measure, read_chunks
from plugman.model.ids import PluginId, SearchDepth
from plugman.model.sources import LocalSource, MarketplaceSource
from plugman.model.trees import File, Folder, extract, find_file, find_folder, join
from plugman.plugin.components import Components
from plugman.plugin.plugin import Plugin, read_manifest
from plugman.plugin.validation import check_loadable
from plugman.project.lock import GitPin, LockedPlugin
from plugman.sources.base import FetchOptions, PluginIndex, Revisions
from plugman.sources.git_backend import GitBackend
from plugman.sources.layout import is_zip, local_folder
from plugman.store.cache import VerifiedTree
from plugman.store.home import Home
from plugman.store.project import Project
from plugman.system import git
from plugman.system.checkout import Checkout
from plugman.system.errors import Invalid, Reporter, Unreachable
from plugman.system.snapshot import is_for_note, watch, watch_below, watch_variables

_RULE_FILES = (".gitignore", ".gitattributes")
_NAMING_A_FILE = ("core.excludesfile", "core.attributesfile")
_VARIABLES = ("XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM")
_LINK_MODE, _EXEC_MODE = "120000", "100755"
STANDALONE = "local"


def _watch_git_settings(folder: Path, arguments: list[str]) -> None:
    """Record for the fast path the index, settings and outer rules that git applies here."""
    checkout = Checkout.around(folder)
    for each in (folder, *folder.parents):
        watch_below(each, [".git", *_RULE_FILES] if checkout else [".git"])
        if checkout and each == checkout.root:
            watch_below(checkout.git_dir, ["HEAD", "index", "config.worktree"])
            watch_below(checkout.common_dir, ["config", "info/exclude", "info/attributes"])
            break
    user = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "git"
    watch_below(user, ["config", "ignore", "attributes"])
    watch(os.environ.get("GIT_CONFIG_GLOBAL") or Path.home() / ".gitconfig")
    watch(os.environ.get("GIT_CONFIG_SYSTEM") or "/etc/gitconfig", "/etc/gitattributes")
    watch_variables([*_VARIABLES, "GIT_CONFIG_COUNT", "GIT_CONFIG_PARAMETERS"])
    listed = git.output([*arguments, "config", "--list", "--show-origin", "-z"], folder)
    fields = os.fsdecode(listed).split("\0")
    for origin, setting in zip(fields[::2], fields[1::2], strict=False):
        key, _, value = setting.partition("\n")
        file, named = folder / origin.removeprefix("file:"), os.path.expanduser(value)
        if origin.startswith("file:"):
            watch(file)
        if key in _NAMING_A_FILE:
            watch((checkout.root if checkout else folder) / named)
        elif key.startswith("include") and key.endswith(".path"):
            watch(file.parent / named)


def _watch_unlisted(paths: list[Path], root: Path, arguments: list[str]) -> None:
    """Record the folders that git does not list, being empty, since one may gain a file."""
    while folders := [p for p in paths if p.name != ".git" and p.is_dir() and not p.is_symlink()]:
        asked = b"\0".join(os.fsencode(f"./{each.relative_to(root)}") for each in folders)
        found = git.run([*arguments, "check-ignore", "-z", "--stdin"], root, asked).output
        ignored, paths = {root / each for each in os.fsdecode(found).split("\0")}, []
        for folder in set(folders) - ignored:
            watch_below(folder, ["", *_RULE_FILES])
            paths += folder.iterdir()


class LocalBackend:
    """Reads a local folder or zip file, and a folder's past from its git repository."""

    def __init__(self, options: FetchOptions, git_backend: GitBackend) -> None:
        self._options = options
        self._git = git_backend
        self._roots: dict[Path, Folder] = {}

    def latest(self, source: LocalSource, whole: bool) -> Revision:
        return Revision()

    def root(self, source: LocalSource, revision: Revision, whole: bool) -> Folder:
        if source.kind == "file" and is_zip(source.path):
            file = self._options.project / Path(source.path).expanduser()
            if not file.is_file():
                raise Unreachable(f"the file `{file}` does not exist", "check the path")
            return plugin_in_zip(file)
        folder = local_folder(source, self._options.project)
        watch(folder)
        if not folder.is_dir():
            raise Unreachable(f"the folder `{folder}` does not exist", "check the path")
        if revision.commit is None:
            return self._live(folder)
        checkout = Checkout.around(folder)
        if checkout is None:
            raise Unreachable(f"`{folder}` is not in a git repository, so it has no releases")
        root = self._git.root(self._git.checkout_source(checkout.root), revision, whole=False)
        found = find_folder(root, folder.relative_to(checkout.root).as_posix())
        if found is None:
            raise Invalid(f"`{source}` did not exist at {revision.tag or revision.commit}")
        return found

    def revisions(self, source: LocalSource, name: str, depth: SearchDepth) -> Revisions:
        checkout = Checkout.around(local_folder(source, self._options.project))
        if checkout is None or (source.kind == "file" and is_zip(source.path)):
            return []
        has_commits = [*checkout.arguments, "rev-parse", "--quiet", "--verify", "HEAD"]
        if not git.run(has_commits, checkout.root).ok:
            return []
        return self._git.revisions(self._git.checkout_source(checkout.root), name, depth)

    def _live(self, folder: Path) -> Folder:
        """Return a folder as it is now."""
        if folder not in self._roots:
            checkout = Checkout.around(folder)
            view = _View(self, folder, checkout.arguments) if checkout else None
            # A folder that its repository ignores whole was still chosen by the user.
            if view is None or not view.listing:
                blank = self._git.repository("blank").folder
                outside = [f"--git-dir={blank}", f"--work-tree={folder}"]
                view = _View(self, folder, [*outside, "-c", "core.autocrlf=false"], in_git=False)
            self._roots[folder] = _LocalFolder(view, "", view.listing)
        return self._roots[folder]


class _View:
    """What git says about the files below one folder."""

    def __init__(
        self, backend: LocalBackend, folder: Path, arguments: list[str], *, in_git: bool = True
    ) -> None:
        self.backend = backend
        self.folder = folder
        self._arguments = arguments
        self._in_git = in_git

    @cached_property
    def listing(self) -> dict[str, Any]:
        """Nested names. A leaf is the mode in the index, or empty for an untracked file."""
        if is_for_note():
            _watch_git_settings(self.folder, self._arguments)
        root: dict[str, Any] = {}
        for row in self._files("-t", "--stage"):
            facts, path = ("? ", row[2:]) if row[0] == "?" else row.split("\t", 1)
            *parents, name = path.rstrip("/").split("/")
            folder = root
            for parent in parents:
                if not isinstance(folder.get(parent), dict):
                    folder[parent] = {}
                folder = folder[parent]
            folder.setdefault(name, facts.split(" ")[1])
        root.pop(".", None)
        return root

    def record(self, path: str, listing: dict[str, Any], name: str | None = None) -> None:
        """Record for the fast path that a name was looked up in a folder, or all were listed."""
        if is_for_note():
            watch_below(folder := self.folder / path, [name or "", *_RULE_FILES])
            names = [name] if name else os.listdir(folder)
            unlisted = [folder / each for each in names if each not in listing]
            _watch_unlisted(unlisted, self.folder, self._arguments)

    def file(self, path: str, mode: int, indexed: str) -> File:
        file = disk_file(os.path.join(self.folder, path), mode)
        if file.kind == "link":
            return file
        if indexed == _LINK_MODE and self._settings.get("core.symlinks") == "false":
            return File("link", file.chunks)
        file = File(file.kind, partial(self._stored_bytes, path))
        if sys.platform != "win32" and self._settings.get("core.filemode") != "false":
            return file
        if self._in_git:
            return file._replace(kind="exec" if indexed == _EXEC_MODE else "file")
        return with_guessed_mode(file)

    def _stored_bytes(self, path: str) -> Iterator[bytes]:
        """Yield a file's content with the line endings that git would store."""
        held = b""
        for chunk in read_chunks(self.folder / path):
            # A chunk may end between CR and LF.
            chunk, held = held + chunk, b"\r" if chunk.endswith(b"\r") else b""
            chunk = chunk.removesuffix(held)
            normalise = b"\r\n" in chunk and path in self._normalised
            yield chunk.replace(b"\r\n", b"\n") if normalise else chunk
        yield held

    @cached_property
    def _normalised(self) -> set[str]:
        """The files whose CRLF git would store as LF, by the rules of gitattributes(5)."""
        automatic = self._settings.get("core.autocrlf", "false") != "false"
        found = set()
        for row in self._files("--eol"):
            facts, path = row.split("\t", 1)
            index, disk, attribute = facts.split()[:3]
            guessing = attribute == "attr/text=auto" or (attribute == "attr/" and automatic)
            if attribute == "attr/text" or (
                guessing and disk != "w/-text" and index not in ("i/crlf", "i/mixed")
            ):
                found.add(path)
        return found

    @cached_property
    def _settings(self) -> dict[str, str]:
        query = ["config", "--type=bool-or-str", "--get-regexp", r"^core\.(autocrlf|filem|syml)"]
        lines = git.run([*self._arguments, *query], self.folder).output.decode().splitlines()
        return dict(line.partition(" ")[::2] for line in lines)

    def _files(self, *options: str) -> Iterable[str]:
        listing = ["ls-files", "-z", "--cached", "--others", "--exclude-standard", *options]
        output = git.output([*self._arguments, *listing], self.folder)
        return filter(None, os.fsdecode(output).split("\0"))


class _LocalFolder(Mapping[str, File | Folder]):
    """A folder of a `_View`, whose files are looked at only when they are asked for."""

    def __init__(self, view: _View, path: str, listing: dict[str, Any]) -> None:
        self._view = view
        self._path = path
        self._listing = listing

    def __getitem__(self, name: str) -> File | Folder:
        self._view.record(self._path, self._listing, name)
        listed, path = self._listing[name], join(self._path, name)
        try:
            mode = os.lstat(self._view.folder / path).st_mode
        except FileNotFoundError:
            raise KeyError(name) from None
        if not stat.S_ISDIR(mode):
            return self._view.file(path, mode, listed if isinstance(listed, str) else "")
        if isinstance(listed, dict):
            return _LocalFolder(self._view, path, listed)
        if not (self._view.folder / path / ".git").exists():
            raise Invalid(
                f"the submodule `{path}` is not checked out", "run `git submodule update --init`"
            )
        nested = LocalSource("directory", str(self._view.folder / path))
        return self._view.backend.root(nested, Revision(), whole=True)

    def __iter__(self) -> Iterator[str]:
        self._view.record(self._path, self._listing)
        folder = self._view.folder / self._path
        return (name for name in self._listing if os.path.lexists(folder / name))

    def __bool__(self) -> bool:
        return bool(self._listing)

    def __len__(self) -> int:
        return sum(1 for _ in self)


class Subject(NamedTuple):
    """One plugin in an author's folder."""

    name: str
    path: str
    """Within the root of the author's folder."""
    entry: str = "{}"


class AuthorFolder:
    """A folder that an author works in: a marketplace, or one plugin, perhaps inside one."""

    def __init__(self, home: Home, reporter: Reporter, path: Path) -> None:
        path = path.resolve()
        path = path.parent if path.is_file() else path
        self.folder = path.parent if path.name == ".claude-plugin" else path
        self.checkout = Checkout.around(self.folder)
        options = FetchOptions(home, self.folder, reporter)
        self._backend = LocalBackend(options, GitBackend(options))
        self.root = next(self._marketplace_roots(), self.folder)
        self.source = LocalSource("directory", self.root.as_posix())
        file = find_file(self.files(), CATALOG_PATH)
        self.catalog = Catalog.parse(file.read(), CATALOG_PATH) if file else None

    @property
    def is_marketplace(self) -> bool:
        return self.catalog is not None and self.root == self.folder

    def files(self, revision: Revision | None = None) -> Folder:
        return self._backend.root(self.source, revision or Revision(), whole=False)

    def subjects(self) -> list[Subject]:
        """List every plugin that lies in the marketplace, or just the one in this folder."""
        path = self.folder.relative_to(self.root).as_posix().removesuffix(".")
        listed = _listed(self.catalog) if self.catalog else []
        if self.is_marketplace:
            return listed
        own = (read_manifest(self.plugin(Subject("plugin", path))[0].root) or {}).get("name")
        unlisted = Subject(own if isinstance(own, str) else self.folder.name, path)
        return [each for each in listed if each.path == path] or [unlisted]

    def plugin(
        self, subject: Subject, revision: Revision | None = None
    ) -> tuple[Plugin, list[str]]:
        """Return a plugin as it is now or was at a revision, with warnings about its links."""
        root = self.files(revision)
        if revision and (file := find_file(root, CATALOG_PATH)):
            then = _listed(Catalog.parse(file.read(), CATALOG_PATH))
            subject = next((each for each in then if each.name == subject.name), subject)
        tree, warnings = extract(root, subject.path)
        id = PluginId(subject.name, self.catalog.name if self.catalog else STANDALONE)
        return Plugin(id, tree, subject.entry), warnings

    def releases(self, name: str) -> dict[str | None, Revision]:
        return dict(self._backend.revisions(self.source, name, SearchDepth.RELEASES))

    def _marketplace_roots(self) -> Iterator[Path]:
        for folder in (self.folder, *self.folder.parents):
            if (folder / CATALOG_PATH).is_file():
                yield folder
            if self.checkout and folder == self.checkout.root:
                return


def _listed(catalog: Catalog) -> list[Subject]:
    """List the well-formed entries whose files lie in the marketplace."""
    subjects = []
    for name in catalog.entries:
        with suppress(Invalid):
            if (entry := catalog.entry(name)) and entry.source.is_relative:
                subjects.append(Subject(name, entry.source.folder, entry.declarations()))
    return subjects


def is_pinned_by_git(project: Project, locked: LockedPlugin) -> bool:
    """Return whether all of a plugin's files are in the project's own repository."""
    source, root = locked.resolved.marketplace, project.root
    if not (locked.resolved.is_live and isinstance(source, LocalSource) and source.path):
        return False
    if _downloads_a_bundle(locked):
        return False
    folder = local_folder(source, root) / locked.resolved.source.folder
    if project.is_global or (checkout := Checkout.around(root)) is None:
        # A copy of the repository, as in a container's build, has no `.git`.
        return bool(locked.git_pin) and folder.is_relative_to(root)
    if Checkout.around(folder) != checkout:
        return False
    is_ignored = [*checkout.arguments, "check-ignore", "--quiet", "--", str(folder)]
    return bool(locked.git_pin) or not git.run(is_ignored, root).ok


def read_again(
    index: PluginIndex, locked: LockedPlugin, source: MarketplaceSource, revision: Revision
) -> tuple[LockedPlugin, VerifiedTree]:
    """Return an entry and its files as a marketplace holds the plugin at a revision."""
    marketplace = index.marketplace(locked.id.marketplace, source, revision)
    entry = marketplace.catalog.entry(locked.id.name)
    if entry is None or not entry.source.is_relative:
        raise Invalid(f"`{marketplace.name}` no longer holds {locked.id}")
    if not marketplace.catalog.trusts.issuperset(locked.trusts):
        raise Invalid(f"`{marketplace.name}` no longer allows the dependencies of {locked.id}")
    resolved = marketplace.resolve(entry, revision)
    tree = index.content(resolved).tree
    files = VerifiedTree(tree, measure(tree))
    moved = replace(locked, resolved=resolved, digest=plugin_digest(files.records, resolved.entry))
    return moved.recomputed(Components(moved.plugin(tree))), files


def as_in_working_tree(index: PluginIndex, locked: LockedPlugin) -> LockedPlugin:
    """Complete an entry that git pins. A digest, as plugman 0.2 wrote one, no longer binds it.

    It keeps its locked dependencies, and has a `fault` if its files need a new lock.
    """
    pin = locked.git_pin or GitPin.of(locked)
    try:
        now, files = read_again(index, locked, locked.resolved.marketplace, Revision())
        if now.digest == locked.digest:
            return replace(locked, git_pin=pin)
        check_loadable(Components(now.plugin(files.tree)))
    except (Invalid, Unreachable) as error:
        return replace(locked, git_pin=pin._replace(fault=error.message))
    fault = None
    if now.required != locked.required:
        fault = "it has other dependencies"
    elif (GitPin.of(now).launches, now.packages) != (pin.launches, locked.packages):
        fault = "its servers launch other packages"
    elif _downloads_a_bundle(now):
        fault = "it downloads a bundle, which git cannot pin"
    now = replace(now, dependencies=locked.dependencies, optional=locked.optional)
    return replace(now, git_pin=pin._replace(fault=fault))


def _downloads_a_bundle(locked: LockedPlugin) -> bool:
    return any(run.kind == "bundle" and "://" in run.text for run in locked.runs)
