"""Unified diffs, in time that grows with the text. `difflib`'s own matching is cubic at worst."""

from bisect import bisect_left
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from difflib import Match, SequenceMatcher

Pair = tuple[int, int]

# Each pass costs O(n log n). What is unmatched after the last is shown as replaced.
_PASSES = 8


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
