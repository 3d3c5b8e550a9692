"""Which packages a plugin uses, and what leads to each."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from plugman.model.digest import Artifact, strongest
from plugman.model.folders import read_tree
from plugman.model.trees import Tree, nest
from plugman.packages.launched import InstalledPackage
from plugman.packages.node import named_packages
from plugman.plugin.components import BUN_BINARY, BUN_TEXT, MODULES, lockfile_of
from plugman.plugin.launchers import requests_in
from plugman.plugin.node_lock import Needs, Place, edges, needs_of, package_json, read_node_lock
from plugman.project.launched import LockedPackage
from plugman.project.lock import LockedPlugin
from plugman.sources.fetch import Fetcher
from plugman.system.documents import Json, as_list, as_object
from plugman.system.errors import Invalid, PlugmanError

_NAME = r"(?:@[^/]+/)?[^/]+"
_PACKAGE_JSON = re.compile(rf"((?:{MODULES}/{_NAME}/)+)package\.json")
_METADATA = re.compile(r"[^.]*(?:\.[0-9]+t?)?/site-packages/([^/-]+)-[^/]+\.dist-info/METADATA")
_REQUIRES = re.compile(r"^Requires-Dist: *([\w.-]+) *(?:\[(.*?)\])?(.*)", re.MULTILINE)


class UsedPackage(NamedTuple):
    artifact: Artifact
    """Its `kind` is the ecosystem. A Python package has no `integrity`, since each wheel has one,
    and a `url` only if it comes from git."""
    server: str | None
    """The server that launches its tree. None for the plugin's own Node packages."""
    chain: tuple[Artifact, ...]
    """The shortest way to it, from a package that the plugin names. Empty for such a package."""
    needs: frozenset[Artifact]


class _Node(NamedTuple):
    artifact: Artifact
    needs: Needs


class Inventory(NamedTuple):
    packages: list[UsedPackage]
    """For every platform. One that two trees hold is listed for each."""
    unread: PlugmanError | None
    """Why its own Node packages are not among them."""


def packages_of(fetcher: Fetcher, locked: LockedPlugin, *, full_chains: bool = True) -> Inventory:
    """Return the packages that a plugin launches or depends on, fetching it if need be.

    The steps inside a launched tree are read from its installed files. Without those, or without
    `full_chains`, a chain has only the launched package.
    """
    servers, packages = requests_in(locked.runs), []
    for tree in locked.packages:
        installed = InstalledPackage(fetcher.home, tree)
        files = read_tree(installed.folder) if full_chains and installed.landmarks() else {}
        packages += launched_packages(tree, servers.get(tree.request, str(tree.request)), files)
    try:
        return Inventory(packages + _own(fetcher, locked), None)
    except PlugmanError as error:
        return Inventory(packages, error)


def _own(fetcher: Fetcher, locked: LockedPlugin) -> list[UsedPackage]:
    tree = fetcher.fetch([locked])[locked.id].tree
    if lockfile_of(nest(tree)) != BUN_BINARY:
        return own_packages(tree)
    named = sorted({each._replace(url=None) for each in named_packages(fetcher, tree)}, key=str)
    return [UsedPackage(each, None, (), frozenset()) for each in named]


def launched_packages(locked: LockedPackage, server: str, installed: Tree) -> list[UsedPackage]:
    """Return a tree's packages. One that `installed` does not explain hangs from the first."""
    # A lock from plugman 0.2 does not list bundled packages, so they are also read from the files.
    nodes = dict(_in_npm({"packages": _shipped(installed) if locked.node_packages else {}}))
    for package in (*locked.bundled_packages, *locked.node_packages):
        declared = package_json(installed, f"{package.folder}/package.json")
        nodes[package.place] = _Node(package.artifact, needs_of(declared))
    requires = _python_needs(locked, installed) if locked.distributions else {}
    for number, (name, version, *_) in enumerate(locked.distributions):
        artifact = Artifact("pypi", name, version, None, None if number else locked.git_url)
        # Another platform may have another version of it.
        place = (name,) if (name,) not in nodes else (name, version)
        nodes[place] = _Node(artifact, requires.get(name, ()))
    roots = [(locked.first.name, locked.first.version), *locked.request.wanted.items()]
    return _walk(nodes, roots, server)


def own_packages(published: Tree) -> list[UsedPackage]:
    """Return the packages that a plugin locks, or else ships. Raises `LockfileError`."""
    root = nest(published)
    if lockfile := lockfile_of(root):
        document = read_node_lock(root, lockfile, str)
        nodes = dict(_in_bun(document) if lockfile == BUN_TEXT else _in_npm(document))
    else:
        nodes = dict(_in_npm({"packages": _shipped(published)}))
    declared = package_json(published)
    roots = [*needs_of(declared), *as_object(declared.get("devDependencies")).items()]
    return _walk(nodes, roots, None)


def _shipped(tree: Tree) -> Json:
    """Return the `package.json` of each folder in a `node_modules`."""
    found = filter(None, map(_PACKAGE_JSON.fullmatch, tree))
    return {each[1].rstrip("/"): package_json(tree, each[0]) for each in found}


def _walk(nodes: Mapping[Place, _Node], roots: Needs, server: str | None) -> list[UsedPackage]:
    """Find the shortest chain to each package, looking names up as Node does."""
    chains: dict[Place, tuple[Artifact, ...]] = {}
    needs = defaultdict[Artifact, set[Artifact]](set)
    declared = {place: node.needs for place, node in nodes.items()}
    for asker, _, _, found in edges({**declared, (): roots}):
        if asker:
            needs[nodes[asker].artifact].add(nodes[found].artifact)
        if found not in chains:
            chains[found] = (*chains[asker], nodes[asker].artifact) if asker else ()
    top = (nodes[next(iter(chains))].artifact,) if server else ()
    unexplained = dict.fromkeys((place for place in nodes if place not in chains), top)
    for artifact in top:
        needs[artifact].update(nodes[place].artifact for place in unexplained)
    used: dict[Artifact, UsedPackage] = {}
    for place, chain in (chains | unexplained).items():
        artifact = nodes[place].artifact
        others = frozenset(needs[artifact] - {artifact})
        used.setdefault(artifact, UsedPackage(artifact, server, chain, others))
    return sorted(used.values(), key=lambda each: each.artifact[1:3])


def _in_npm(document: Json, parent: Place = ()) -> Iterator[tuple[Place, _Node]]:
    for path, value in as_object(document.get("packages")).items():
        # A workspace's own packages are filed under its folder.
        folder, *names = f"/{path}".split(f"/{MODULES}/")
        if names and (entry := as_object(value)).get("version"):
            name = entry.get("name", names[-1])
            artifact = _artifact(name, entry["version"], entry.get("integrity"))
            yield (*filter(None, [folder]), *names), _Node(artifact, needs_of(entry))
    # The first format.
    for key, value in as_object(document.get("dependencies")).items():
        entry, place = as_object(value), (*parent, key)
        name, _, version = str(entry.get("version")).removeprefix("npm:").rpartition("@")
        artifact = _artifact(name or key, version, entry.get("integrity"))
        yield place, _Node(artifact, as_object(entry.get("requires")).items())
        yield from _in_npm(entry, place)


def _in_bun(document: Json) -> Iterator[tuple[Place, _Node]]:
    for path, value in as_object(document.get("packages")).items():
        if len(row := as_list(value)) == 4:
            name, _, version = str(row[0]).rpartition("@")
            node = _Node(_artifact(name, version, row[3]), needs_of(as_object(row[2])))
            yield tuple(re.findall(_NAME, path)), node


def _python_needs(locked: LockedPackage, installed: Tree) -> dict[str, Needs]:
    """Return what each installed distribution requires, with the extras that are asked of it."""
    normal = locked.request.normal
    texts = {
        normal(found[1]): installed[found[0]].read().decode(errors="replace")
        for found in filter(None, map(_METADATA.fullmatch, installed))
    }
    texts[""] = "\n".join(f"Requires-Dist: {each}" for each in locked.request.specs)
    requires = {name: _REQUIRES.findall(text) for name, text in texts.items()}
    asked = {
        (normal(name), normal(extra.strip()))
        for listed in requires.values()
        for name, extras, _ in listed
        for extra in extras.split(",")
    }

    def applies(owner: str, spec: str) -> bool:
        extras = re.findall(r"""extra *== *["'](.*?)["']""", spec)
        return not extras or any((owner, normal(each)) in asked for each in extras)

    return {
        owner: [(normal(name), spec) for name, _, spec in listed if applies(owner, spec)]
        for owner, listed in requires.items()
    }


def _artifact(name: object, version: object, integrity: object) -> Artifact:
    with suppress(Invalid):
        if integrity:
            return Artifact("npm", str(name), str(version), strongest(str(integrity)))
    return Artifact("npm", str(name), str(version), None)
