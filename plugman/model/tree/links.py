"""Following links inside a tree, and cutting a self-contained plugin out of a larger one."""

import posixpath
from typing import NamedTuple

from plugman.model import limits
from plugman.model.errors import Invalid
from plugman.model.tree.files import File, Folder, Tree, nest
from plugman.model.tree.paths import join, too_many_files

Parts = tuple[str, ...]


class PathTarget(NamedTuple):
    parts: Parts
    """The path with no link left in it."""
    node: File | Folder
    highest: int
    """The depth of the highest folder passed through while resolving it."""


class BrokenLink(Exception):
    """Says why a path leads nowhere."""


def find(root: Folder, path: str) -> PathTarget | None:
    try:
        return _follow(root, (), path)
    except BrokenLink:
        return None


def find_file(root: Folder, path: str) -> File | None:
    found = find(root, path)
    return found.node if found and isinstance(found.node, File) else None


def find_folder(root: Folder, path: str) -> Folder | None:
    found = find(root, path)
    return found.node if found and not isinstance(found.node, File) else None


def extract(root: Folder, path: str) -> tuple[Tree, list[str]]:
    """The plugin at `path`, and a warning for each link that had to be left out.

    A link into the plugin stays a link. One that leads elsewhere in `root` is replaced by a copy.
    """
    start = find(root, path)
    if start is None or isinstance(start.node, File):
        raise Invalid(f"its source has no folder `{path}`")
    base = start.parts
    tree: dict[str, File] = {}
    warnings = []
    visited = 0
    # A folder, where it really is, where it goes, and the links that were expanded to reach it.
    pending: list[tuple[Folder, Parts, Parts, tuple[Parts, ...]]] = [(start.node, base, (), ())]
    while pending:
        folder, real, placed, expanded = pending.pop()
        for name, node in folder.items():
            visited += 1
            if visited > limits.PLUGIN_FILES:
                raise too_many_files()
            origin, place, chain = (*real, name), "/".join((*placed, name)), expanded
            if isinstance(node, File) and node.kind == "link":
                try:
                    target = _follow(root, real, name)
                    chain = (*expanded, origin)
                    node = _replacement(node, target, base, placed, chain)
                except BrokenLink as reason:
                    warnings.append(f"left out the link `{place}`, which {reason}")
                    continue
                origin = target.parts
            if isinstance(node, File):
                tree[place] = node
            else:
                pending.append((node, origin, (*placed, name), chain))
    return tree, sorted(warnings)


def without_links(tree: Tree) -> dict[str, str]:
    """Every path that leads to a file, and that file's own path. A loop is not entered."""
    root, originals, visited = nest(tree), {}, 0
    pending: list[tuple[str, Folder, tuple[Parts, ...]]] = [("", root, ((),))]
    while pending:
        placed, folder, way = pending.pop()
        visited += len(folder)
        if visited > limits.PLUGIN_FILES:
            raise too_many_files()
        for name in folder:
            found = find(root, "/".join((*way[-1], name)))
            if found and isinstance(found.node, File):
                originals[join(placed, name)] = "/".join(found.parts)
            elif found and not isinstance(found.node, File) and found.parts not in way:
                pending.append((join(placed, name), found.node, (*way, found.parts)))
    return originals


def _replacement(
    link: File, target: PathTarget, base: Parts, placed: Parts, chain: tuple[Parts, ...]
) -> File | Folder:
    if target.parts[: len(base)] == base:
        if len(chain) == 1 and target.highest >= len(base):
            return link
        # The written target passes through folders that the installed plugin will not have.
        inner = "/" + "/".join(target.parts[len(base) :])
        return File.of(posixpath.relpath(inner, "/" + "/".join(placed)).encode(), "link")
    if any(origin[: len(target.parts)] == target.parts for origin in chain):
        raise BrokenLink("loops")
    return target.node


def _follow(root: Folder, start: Parts, path: str) -> PathTarget:
    names: list[str] = []
    nodes: list[File | Folder] = [root]
    remaining = [*reversed(path.split("/")), *reversed(start)]
    highest, hops = len(start), 0
    while remaining:
        name, here = remaining.pop(), nodes[-1]
        if isinstance(here, File):
            raise BrokenLink("leads nowhere")
        if name == "..":
            if not names:
                raise BrokenLink("leads outside the marketplace")
            del names[-1], nodes[-1]
            highest = min(highest, len(names))
        elif name not in ("", "."):
            node = here.get(name)
            if node is None:
                raise BrokenLink("leads nowhere")
            if isinstance(node, File) and node.kind == "link":
                hops += 1
                if hops > limits.LINK_HOPS:
                    raise BrokenLink("loops")
                remaining += reversed(_target(node).split("/"))
            else:
                names.append(name)
                nodes.append(node)
    return PathTarget(tuple(names), nodes[-1], highest)


def _target(link: File) -> str:
    target = link.read()
    if not target or len(target) > limits.PATH_BYTES:
        raise BrokenLink("leads nowhere")
    if target.startswith(b"/") or b"\\" in target or target[1:2] == b":":
        raise BrokenLink("leads outside the marketplace")
    return target.decode(errors="surrogateescape")
