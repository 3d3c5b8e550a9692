"""The rules for paths inside a plugin or marketplace: relative, `/`-separated, portable."""

import unicodedata
from collections.abc import Collection, Sequence

from plugman.model import limits
from plugman.model.errors import Invalid


def inner_path(text: str) -> str:
    """A path that someone wrote, normalised; the folder itself is the empty string."""
    parts = [part for part in text.split("/") if part not in ("", ".")]
    if text.startswith("/") or text[1:2] == ":" or ".." in parts or "\\" in text:
        raise Invalid(f"the path `{text}` would leave its folder")
    path = "/".join(parts)
    if path:
        _check_path(path)
    return path


def join(*paths: str) -> str:
    return "/".join(filter(None, paths))


def fold_case(path: str) -> str:
    return unicodedata.normalize("NFC", path).casefold()


def name_some(paths: Sequence[str], most: int = 5) -> str:
    """For a message: the first few, and how many more there are."""
    named = ", ".join(f"`{path}`" for path in paths[:most])
    return named if len(paths) <= most else f"{named} and {len(paths) - most:,} more"


def check_tree_paths(paths: Collection[str]) -> None:
    """Refuse a set of file paths that some disk could not hold exactly as listed."""
    if len(paths) > limits.PLUGIN_FILES:
        raise too_many_files()
    seen: dict[str, str] = {}
    for path in paths:
        _check_path(path)
        prefix = path
        while prefix:
            folded = fold_case(prefix)
            other = seen.get(folded)
            if other is not None and other != prefix:
                raise Invalid(
                    f"`{other}` and `{prefix}` would collide on a disk that ignores case",
                    "ask the plugin's author to rename one of them",
                )
            if prefix is not path and prefix in paths:
                raise Invalid(f"`{prefix}` is both a file and a folder")
            if other is not None:
                break
            seen[folded] = prefix
            prefix = prefix.rpartition("/")[0]


def too_many_files() -> Invalid:
    return Invalid(f"it has more than the limit of {limits.PLUGIN_FILES:,} files and folders")


def _check_path(path: str) -> None:
    parts = path.split("/")
    if "\\" in path or path[1:2] == ":" or any(part in ("", ".", "..") for part in parts):
        raise Invalid(f"the path `{path}` would leave its folder")
    if any(part.lower().rstrip(". ") in (".git", "git~1") for part in parts):
        raise Invalid(f"the path `{path}` would plant a git repository")
    if "\n" in path or "\0" in path:
        raise Invalid(f"the path `{path}` has a line break or NUL in it")
    try:
        size = len(path.encode())
    except UnicodeEncodeError:
        raise Invalid(f"the path `{path}` is not UTF-8") from None
    if size > limits.PATH_BYTES or len(parts) > limits.PATH_DEPTH:
        raise Invalid(
            f"the path `{path[:80]}…` is over the limit of {limits.PATH_BYTES} bytes "
            f"or {limits.PATH_DEPTH} levels"
        )
