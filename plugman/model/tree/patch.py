"""Writing unified diffs, in time that grows with the text. `difflib`'s is cubic at worst."""

import base64
import re
import string
import zlib
from bisect import bisect_left
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from difflib import Match, SequenceMatcher

from plugman.model.tree.digest import differences, records_of
from plugman.model.tree.files import File, Tree
from plugman.model.tree.unified_diff import MODES, blob_id, split_lines, with_line_ends_of

Pair = tuple[int, int]

# Each pass costs O(n log n). What is unmatched after the last is shown as replaced.
_PASSES = 8


def make_patch(old: Tree, new: Tree) -> str:
    """In git's format. A text file keeps its line endings, whatever an editor made of them."""
    changed = differences(records_of(old), records_of(new))
    lines = (
        line for _, path in changed for line in _file_patch(path, old.get(path), new.get(path))
    )
    return "".join(f"{line}\n" for line in lines)


def _file_patch(path: str, old: File | None, new: File | None) -> list[str]:
    a, b = (_quoted(f"{side}/{path}") for side in "ab")
    if old and new:
        modes = [f"old mode {MODES[old.kind]}", f"new mode {MODES[new.kind]}"]
        lines = modes if old.kind != new.kind else []
    else:
        sides = (("deleted", old), ("new", new))
        lines = [f"{word} file mode {MODES[file.kind]}" for word, file in sides if file]
    data = [b"".join(file.chunks()) if file else b"" for file in (old, new)]
    before, after = map(_text, data)
    if before is not None and after is not None:
        before_lines = split_lines(before)
        after_lines = _as_applied(before_lines, split_lines(after), with_line_ends_of(before, "\n"))
        if body := list(hunks(before_lines, after_lines)):
            # The tab tells git where a name with a space in it ends.
            a_name, b_name = (f"{name}\t" if " " in name else name for name in (a, b))
            names = f"--- {a_name if old else '/dev/null'}", f"+++ {b_name if new else '/dev/null'}"
            lines += [*names, *body]
    elif data[0] != data[1]:
        lines += [f"index {blob_id(old)}..{blob_id(new)}", "GIT binary patch", *_literal(data[1])]
    return lines and [f"diff --git {a} {b}", *lines]


def _as_applied(old: list[str], new: list[str], ending: str) -> list[str]:
    """The new lines, with the endings that applying the patch will give them."""
    old_plain, new_plain = ([line.replace("\r\n", "\n") for line in each] for each in (old, new))
    same = {j: old[i] for i, j in _matches(old_plain, new_plain, 0, 0, _PASSES)}
    return [same.get(j) or line.replace("\n", ending) for j, line in enumerate(new_plain)]


def _text(data: bytes) -> str | None:
    """None for what would not survive a change of the patch's line endings, too."""
    try:
        return None if re.search(rb"\0|\r\r|\r\Z", data) else data.decode()
    except UnicodeDecodeError:
        return None


def _literal(data: bytes) -> Iterator[str]:
    yield f"literal {len(data)}"
    packed, lengths = zlib.compress(data), string.ascii_uppercase + string.ascii_lowercase
    for start in range(0, len(packed), len(lengths)):
        piece = packed[start : start + len(lengths)]
        yield lengths[len(piece) - 1] + base64.b85encode(piece, pad=True).decode()
    yield ""


def _quoted(name: str) -> str:
    escaped = re.sub(r'[\x00-\x1f"\\]', lambda found: f"\\{ord(found[0]):03o}", name)
    return name if escaped == name else f'"{escaped}"'


def hunks(old: Sequence[str], new: Sequence[str]) -> Iterator[str]:
    """The lines of a unified diff after its file names. `old` and `new` keep their line ends."""
    for group in _Patience(old, new).get_grouped_opcodes():
        first, last = group[0], group[-1]
        yield f"@@ -{_span(first[1], last[2])} +{_span(first[3], last[4])} @@"
        for tag, old_start, old_end, new_start, new_end in group:
            yield from _signed(" " if tag == "equal" else "-", old[old_start:old_end])
            yield from _signed("+", () if tag == "equal" else new[new_start:new_end])


def _span(start: int, end: int) -> str:
    return str(end) if end - start == 1 else f"{start + (end > start)},{end - start}"


def _signed(sign: str, lines: Sequence[str]) -> Iterator[str]:
    for line in lines:
        yield sign + line.removesuffix("\n")
        if not line.endswith("\n"):
            yield "\\ No newline at end of file"


class _Patience(SequenceMatcher[str]):
    """Patience diff, with `difflib` left to group the matches into hunks."""

    def __init__(self, old: Sequence[str], new: Sequence[str]) -> None:
        super().__init__()
        self._old, self._new = old, new

    def get_matching_blocks(self) -> list[Match]:
        old, new = self._old, self._new
        blocks: list[list[int]] = []
        previous = None
        for i, j in _matches(old, new, 0, 0, _PASSES):
            if previous != (i - 1, j - 1):
                blocks.append([i, j, 0])
            blocks[-1][2] += 1
            previous = i, j
        return [*(Match(*block) for block in blocks), Match(len(old), len(new), 0)]


def _matches(
    old: Sequence[str], new: Sequence[str], old_offset: int, new_offset: int, passes: int
) -> Iterator[Pair]:
    """The positions of the lines that stay, in order."""
    old_start = new_start = 0
    anchors = _anchors(old, new) if passes and old and new else []
    for i, j in [*anchors, (len(old), len(new))] if anchors else ():
        if i > old_start and j > new_start:
            gaps = old[old_start:i], new[new_start:j]
            yield from _matches(*gaps, old_offset + old_start, new_offset + new_start, passes - 1)
        if i < len(old):
            yield old_offset + i, new_offset + j
        old_start, new_start = i + 1, j + 1


def _anchors(old: Sequence[str], new: Sequence[str]) -> list[Pair]:
    """The common start and end, and between them the lines that match with most certainty."""
    size = min(len(old), len(new))
    head = next((n for n in range(size) if old[n] != new[n]), size)
    tail = next((n for n in range(size - head) if old[~n] != new[~n]), size - head)
    old_end, new_end = len(old) - tail, len(new) - tail
    places: dict[str, deque[int]] = defaultdict(deque)
    for j in range(head, new_end):
        places[new[j]].append(j)
    counts = Counter(old[head:old_end])
    middle = range(head, old_end)
    unique = [i for i in middle if counts[old[i]] == 1 == len(places[old[i]])]
    # With no unique line, the first occurrence pairs with the first, and so on.
    pairs = [(i, places[old[i]].popleft()) for i in unique or middle if places[old[i]]]
    return [
        *((n, n) for n in range(head)),
        *_longest_increasing(pairs),
        *((old_end + n, new_end + n) for n in range(tail)),
    ]


def _longest_increasing(pairs: list[Pair]) -> list[Pair]:
    """The longest subsequence whose second positions increase."""
    tops: list[int] = []
    lengths = []
    for _, j in pairs:
        length = bisect_left(tops, j)
        tops[length : length + 1] = [j]
        lengths.append(length + 1)
    chosen: list[Pair] = []
    for pair, length in zip(reversed(pairs), reversed(lengths), strict=True):
        if length == len(tops) - len(chosen):
            chosen.append(pair)
    return chosen[::-1]
