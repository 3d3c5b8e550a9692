"""What a plugin's npm or bun lockfile asks for, and how Node packages find each other.

Only packages from a registry, and folders of the plugin itself, can be named. Anything else would
have the package manager fetch, read or run something that plugman has not checked.
"""

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from plugman.model import urls
from plugman.model.digest import Artifact, strongest
from plugman.model.ids import is_version
from plugman.model.trees import Folder, Tree, find_file, name_some
from plugman.plugin.components import BUN_BINARY, BUN_TEXT, MODULES, lockfile_of
from plugman.system.documents import Json, as_list, as_object, decode, parse_json_object
from plugman.system.errors import Invalid

Place = tuple[str, ...]
"""The packages in whose `node_modules` one lies, outermost first, and then its own name."""
Needs = Iterable[tuple[str, str]]
"""The name and range of each package that another asks for."""

_NEEDED = ("dependencies", "optionalDependencies", "peerDependencies")
_DECLARING = ("dependencies", "devDependencies", "optionalDependencies", "peerDependencies")
_FROM_REGISTRY = r"(npm:(@[^/:@]+/)?[^/:@]+@?)?(?!\.|.*\.(tgz|tar|gz)$)[^/\\:]*"
_FROM_GIT = r"(github|gitlab|bitbucket):.*|git(\+ssh|\+https)?://.*|\w[\w-]*/[\w.#-]+"
_UNSUPPORTED_LOCKFILES = ("yarn.lock", "pnpm-lock.yaml")
_STRING_OR_TRAILING_COMMA = r'("(?:[^"\\]|\\.)*+")|,(?=\s*+[}\]])'


class LockfileError(Invalid):
    """The plugin's own lockfile is absent or unusable. Only its author can fix that."""

    @classmethod
    def stale(cls, lockfile: str, lacking: Iterable[str]) -> "LockfileError":
        names = name_some(sorted(lacking))
        return cls(f"its `{lockfile}` is out of date: it does not lock {names} as required")


def package_json(files: Tree, path: str = "package.json") -> Json:
    """Return a package's manifest. Like npm, it takes an unreadable one as empty."""
    with suppress(Invalid, KeyError):
        return parse_json_object(files[path].read(), path)
    return {}


def needs_of(declared: Json) -> Needs:
    """Return what a package's manifest, or its entry in a lockfile, asks for to run."""
    return [(n, str(s)) for key in _NEEDED for n, s in as_object(declared.get(key)).items()]


def edges(needs: Mapping[Place, Needs]) -> Iterator[tuple[Place, str, str, Place]]:
    """Yield who asks, for what name and range, and what Node finds, breadth first from `()`."""
    reached: list[Place] = [()]
    seen = set(reached)
    for place in reached:
        for name, spec in needs[place]:
            nearest = ((*place[:n], name) for n in range(len(place), -1, -1))
            if found := next((each for each in nearest if each in needs), None):
                yield place, name, spec, found
                if found not in seen:
                    seen.add(found)
                    reached.append(found)


def require_lockfile(root: Folder) -> None:
    """Raise if the plugin has dependencies that it neither locks nor ships."""
    if MODULES in root or lockfile_of(root):
        return
    needed: Json = {}
    with suppress(Invalid):
        needed = as_object(_document(root, "package.json").get("dependencies"))
    if needed:
        other = next((name for name in _UNSUPPORTED_LOCKFILES if name in root), None)
        has = f"only a `{other}`, which Claude Code skips too" if other else "no lockfile"
        raise LockfileError(f"it depends on {name_some(sorted(needed))}, and has {has}")


def manager_of(lockfile: str) -> str:
    return "bun" if lockfile in (BUN_TEXT, BUN_BINARY) else "npm"


def node_packages(root: Folder) -> list[Artifact]:
    """List the packages that a lockfile names for any platform. Only bun reads a `bun.lockb`."""
    packages: list[Artifact] = []
    if (lockfile := lockfile_of(root)) and lockfile != BUN_BINARY:
        read_node_lock(root, lockfile, packages.append)
    return list(dict.fromkeys(packages))


def read_node_lock(root: Folder, lockfile: str, url_for: Callable[[Artifact], str | None]) -> Json:
    """Check a lockfile, and return it with each package at the URL that `url_for` gives."""

    def add(name: Any, version: Any, integrity: Any, url: Any) -> str | None:
        if not isinstance(version, str) or not is_version(version):
            raise _not_from_registry(name)
        if url and not str(url).startswith(("https://", "http://")):
            raise _not_from_registry(name)
        package = Artifact(
            "npm",
            urls.check_package(str(name)),
            version,
            strongest(str(integrity)) if integrity else None,
            str(url) if url else None,
        )
        return url_for(package)

    read = _read_bun if lockfile == BUN_TEXT else _read_npm
    try:
        document = _document(root, lockfile)
        for folder in {"", *read(document, add)}:
            check_package_json(root, folder)
    except Invalid as error:
        raise LockfileError(f"in `{lockfile}`: {error.message}", *error.hints) from None
    if lockfile != BUN_TEXT and (lacking := _unlocked(_document(root, "package.json"), document)):
        raise LockfileError.stale(lockfile, lacking)
    return document


def check_package_json(root: Folder, folder: str) -> None:
    document = _document(root, f"{folder}/package.json".lstrip("/"))
    _check_declared(document, folder)
    workspaces = document.get("workspaces")
    for pattern in as_list(as_object(workspaces).get("packages", workspaces)):
        if ".." in str(pattern) or urls.is_absolute(str(pattern)):
            raise Invalid(f"the workspace `{pattern}` lies outside the plugin")
    for patch in as_object(document.get("patchedDependencies")).values():
        _inside(str(patch), folder)
    pending = [document.get("overrides"), document.get("resolutions")]
    while pending:
        for name, spec in as_object(pending.pop()).items():
            if isinstance(spec, dict):
                pending.append(spec)
            elif not str(spec).startswith("$"):
                _check_spec(name, spec, folder)


def _unlocked(declared: Json, lock: Json) -> set[str]:
    """npm finds these too, but every `sync` would have to start it."""
    needed = {*as_object(declared.get("dependencies")), *as_object(declared.get("devDependencies"))}
    locked = {path.removeprefix(f"{MODULES}/") for path in as_object(lock.get("packages"))}
    optional = as_object(declared.get("optionalDependencies"))
    return needed.difference(locked, as_object(lock.get("dependencies")), optional)


_Add = Callable[[Any, Any, Any, Any], str | None]


def _read_npm(document: Json, add: _Add) -> Iterator[str]:
    """Yields the plugin's own folders that are packages."""
    if "packages" not in document:
        _read_first_npm_format(document, add)
        return
    document.pop("dependencies", None)
    for path, value in as_object(document["packages"]).items():
        entry = as_object(value)
        _inside(path)
        _, installed, name = f"/{path}".rpartition(f"/{MODULES}/")
        _check_declared(entry, None if installed else path)
        if not installed:
            yield path
        elif entry.get("link"):
            yield _inside(str(entry.get("resolved")))
        elif not entry.get("inBundle") or path.count(f"{MODULES}/") == 1:
            facts = entry.get("version"), entry.get("integrity"), entry.get("resolved")
            entry["resolved"] = add(entry.get("name", name), *facts)
        else:
            entry.pop("resolved", None)
        # With this, npm would take URLs from a lockfile inside the package.
        entry.pop("hasShrinkwrap", None)


def _read_first_npm_format(parent: Json, add: _Add) -> None:
    for name, value in as_object(parent.get("dependencies")).items():
        entry = as_object(value)
        urls.check_package(name)
        _check_declared({"dependencies": entry.get("requires")}, None)
        version = str(entry.get("version"))
        if version.startswith("npm:"):
            name, _, version = version.removeprefix("npm:").rpartition("@")
        if not entry.get("bundled"):
            entry["resolved"] = add(name, version, entry.get("integrity"), entry.get("resolved"))
        _read_first_npm_format(entry, add)


def _read_bun(document: Json, add: _Add) -> Iterator[str]:
    """A package is `[name@version, URL, what it declares, integrity]`."""
    for folder, declared in as_object(document.get("workspaces")).items():
        _check_declared(as_object(declared), folder)
        yield _inside(folder)
    for value in as_object(document.get("packages")).values():
        row = as_list(value)
        label = str(row[0]) if row else ""
        name, _, version = label[1:].partition("@")
        if version.startswith(("workspace:", "file:")):
            yield _inside(version.partition(":")[2])
        elif len(row) == 4:
            _check_declared(as_object(row[2]), None)
            row[1] = add(label[0] + name, version, row[3], row[1])
        else:
            raise _not_from_registry(label[:1] + name)


def _check_declared(declaring: Json, folder: str | None) -> None:
    """`folder` is None for a package that is not part of the plugin."""
    about_peers = as_object(declaring.get("peerDependenciesMeta"))
    optional_peers = [name for name, each in about_peers.items() if as_object(each).get("optional")]
    optional_peers += as_list(declaring.get("optionalPeers"))
    for field in _DECLARING:
        for name, spec in as_object(declaring.get(field)).items():
            # No manager fetches an optional peer. One that is present has an entry of its own.
            is_optional_peer = field == "peerDependencies" and name in optional_peers
            if not (is_optional_peer and re.fullmatch(_FROM_GIT, str(spec))):
                _check_spec(name, spec, folder)


def _check_spec(name: str, spec: Any, folder: str | None) -> None:
    kind, _, path = str(spec).partition(":")
    if folder is not None and kind in ("file", "workspace", "catalog"):
        _inside(path, folder)
    elif not re.fullmatch(_FROM_REGISTRY, str(spec)):
        raise _not_from_registry(name)


def _inside(path: str, start: str = "") -> str:
    found = posixpath.normpath(posixpath.join(start, path))
    if found.startswith(("..", "/")) or path.startswith("~/") or set(path) & set("\\:%"):
        raise Invalid(f"the path `{path}` lies outside the plugin")
    return "" if found == "." else found


def _document(root: Folder, path: str) -> Json:
    file = find_file(root, path)
    if file is None:
        raise Invalid(f"`{path}` is missing")
    text = decode(file.read(), path)
    if path == BUN_TEXT:
        text = re.sub(_STRING_OR_TRAILING_COMMA, lambda match: match[1] or "", text)
    return parse_json_object(text, path)


def _not_from_registry(name: Any) -> Invalid:
    return Invalid(
        f"`{name}` comes from git, a URL or a file, and only a registry's packages can be checked",
        "its author has to publish that package, or bundle it",
    )
