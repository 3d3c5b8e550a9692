"""Which files are executable, in a folder for which neither git nor the disk can say."""

from collections.abc import Iterator, Sequence
from itertools import combinations, islice

from plugman.model.tree.digest import plugin_digest, records_of
from plugman.model.tree.files import File, Tree

# Scripts, ELF and Mach-O.
_PROGRAM_STARTS = (b"#!", b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")
_GUESSED = object()
_MOST_TRIES = 1024


def with_guessed_mode(file: File) -> File:
    """What starts like a program is taken for an executable."""
    is_program = next(iter(file.chunks()), b"").startswith(_PROGRAM_STARTS)
    return File("exec", file.chunks, _GUESSED) if is_program else File("file", file.chunks)


def with_locked_modes(tree: Tree, entry: str, digest: str) -> Tree:
    """Corrects the guesses, if other modes give the digest of a lock that was made elsewhere."""
    guessed = sorted(path for path, file in tree.items() if file.key is _GUESSED)
    if not guessed:
        return tree
    records = records_of(tree)
    for plain in islice(_subsets(guessed), _MOST_TRIES):
        corrected = {path: records[path]._replace(kind="file") for path in plain}
        if plugin_digest({**records, **corrected}, entry) == digest:
            return {**tree, **{path: tree[path]._replace(kind="file") for path in plain}}
    return tree


def _subsets(paths: Sequence[str]) -> Iterator[set[str]]:
    """Those that are nearest to none or all come first."""
    for size in range(len(paths) // 2 + 1):
        for some in map(set, combinations(paths, size)):
            yield from (some, set(paths) - some)
