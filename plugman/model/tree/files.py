"""File trees: what every source yields. Content is streamed, and only when it is read."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Literal, NamedTuple, TypeAlias

from plugman.model import limits
from plugman.model.errors import Invalid
from plugman.model.tree.paths import join, too_many_files

Kind = Literal["file", "exec", "link"]


class File(NamedTuple):
    kind: Kind
    chunks: Callable[[], Iterable[bytes]]
    """The content. A link's content is its target."""
    key: Any = None
    """Names the content to its source, for fetching in batches; or its `Record`, if certain."""

    @classmethod
    def of(cls, data: bytes, kind: Kind = "file") -> "File":
        return cls(kind, lambda: (data,))

    def read(self) -> bytes:
        """The content of a document. It is cut just past the size that the parsers refuse."""
        parts, size = [], 0
        for chunk in self.chunks():
            parts.append(chunk)
            if (size := size + len(chunk)) > limits.DOCUMENT_BYTES:
                break
        return b"".join(parts)


Folder: TypeAlias = Mapping[str, "File | Folder"]
"""Children by name. A source may load them lazily, so that a monorepo is never listed whole."""

Tree: TypeAlias = Mapping[str, File]
"""One plugin's files by path."""


def nest(tree: Mapping[str, File | Folder]) -> Folder:
    root: dict[str, Any] = {}
    for path, node in tree.items():
        *parents, name = path.split("/")
        folder = root
        for parent in parents:
            folder = folder.setdefault(parent, {})
            if not isinstance(folder, dict):
                raise Invalid(f"`{path}` lies inside something that is not a folder")
        if folder.setdefault(name, node) is not node:
            raise Invalid(f"`{path}` is both a file and a folder")
    return root


def walk(folder: Folder) -> Iterator[tuple[str, File]]:
    """Every file below a folder, without following links."""
    pending, visited = [("", folder)], 0
    while pending:
        prefix, current = pending.pop()
        for name, node in current.items():
            visited += 1
            if visited > limits.PLUGIN_FILES:
                raise too_many_files()
            if isinstance(node, File):
                yield join(prefix, name), node
            else:
                pending.append((join(prefix, name), node))
