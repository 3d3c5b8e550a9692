"""Applying and writing patches in git's format. A plain `diff -u` applies too.

A patch is untrusted. A hunk applies where its context matches exactly, at any offset. Line endings
have no part in the match, and an added line takes the ending of its file's first line.

Diffs are patience diffs, whose time grows with the text. `difflib`'s is cubic at worst.
"""

import base64
import codecs
import hashlib
import re
import string
import zlib
from bisect import bisect_left
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from difflib import Match, SequenceMatcher
from itertools import accumulate
from typing import NamedTuple

from plugman.model.digest import differences, records_of
from plugman.model.trees import File, Kind, Tree, check_tree_paths, inner_path
from plugman.system import limits
from plugman.system.errors import Invalid

Pair = tuple[int, int]

# Each pass costs O(n log n). What is unmatched after the last is shown as replaced.
_PASSES = 8

MODES: dict[Kind, str] = {"file": "100644", "exec": "100755", "link": "120000"}

_HUNK = re.compile(r"@@ -(\d{1,9})(?:,(\d{1,9}))? \+\d{1,9}(?:,(\d{1,9}))? @@")
_HEADER = re.compile(
    r"(old mode|new mode|new file mode|deleted file mode|(?:rename|copy) (?:from|to)"
    r"|(?:dis)?similarity index|index|Binary files) (.*)"
)


class _Hunk(NamedTuple):
    """One run of changed lines, with its context."""

    header: str
    start: int
    """How many lines of the old file come before it."""
    lines: list[str]
    """Each with its sign, and its line end if it has one."""


@dataclass
class _FilePatch:
    """The part of a patch for one file. `old` is None if it is added, and `new` if deleted."""

    old: str | None
    new: str | None
    headers: dict[str, str] = field(default_factory=dict)
    hunks: list[_Hunk] = field(default_factory=list)
    binary: list[str] = field(default_factory=list)


def apply_patch(text: str, tree: Tree) -> dict[str, File | None]:
    """Return each path that a patch changes, with its new content, or None where it is deleted."""
    patches = list(_parse(text))
    _check_size(patches, tree)
    edits: dict[str, File | None] = {}
    files = dict(tree)
    for patch in patches:
        old = None if patch.old is None else files.get(patch.old)
        if patch.old is not None and old is None:
            raise Invalid(f"`{patch.old}` is not among the plugin's files")
        if patch.new != patch.old and patch.new in files:
            raise Invalid(f"it adds `{patch.new}`, which the plugin has already")
        content = _content(patch, old)
        if patch.old is not None and "copy from" not in patch.headers:
            edits[patch.old] = None
            del files[patch.old]
        if patch.new is not None:
            edits[patch.new] = files[patch.new] = File.of(content, _kind(patch, old))
        elif content:
            raise Invalid(f"it deletes `{patch.old}`, which has changed")
    if not edits:
        raise Invalid("it is not a unified diff: it changes no file")
    # This also refuses a path that leads through a link, since a link is no folder here.
    check_tree_paths(files)
    return edits


def _check_size(patches: list[_FilePatch], tree: Tree) -> None:
    """Refuse a patch that would rewrite too much, before any of it is applied.

    A short patch can copy or edit one large file many times, and each time counts.
    """
    sizes: dict[str | None, tuple[int, int]] = {None: (0, 0)}
    total_bytes = total_lines = 0
    for patch in patches:
        if patch.old not in sizes:
            data = file.read() if (file := tree.get(str(patch.old))) else b""
            sizes[patch.old] = len(data), data.count(b"\n")
        size, lines = sizes[patch.old]
        if patch.binary:
            data = _read_literal(patch.binary, patch.new) if patch.new else b""
            size, lines = len(data), data.count(b"\n")
        added = [line for hunk in patch.hunks for line in hunk.lines if line[0] == "+"]
        size, lines = size + sum(map(len, added)), lines + len(added)
        if patch.new:
            sizes[patch.new] = size, lines
        total_bytes, total_lines = total_bytes + size, total_lines + lines
        if total_bytes > limits.PATCHED_BYTES or total_lines > limits.PATCHED_LINES:
            raise Invalid(
                "the files that it changes are too large: the limit is "
                f"{limits.PATCHED_BYTES // limits.MIB} MiB or {limits.PATCHED_LINES:,} lines in all"
            )


def split_lines(text: str) -> list[str]:
    """Split a text at LF alone, keeping the line ends."""
    return re.findall(r".*\n|.+", text)


def _line_end(text: str) -> str:
    """Return CRLF if the text's first line ends with it, and else LF."""
    return "\r\n" if text.partition("\n")[0].endswith("\r") else "\n"


def blob_id(file: File | None) -> str:
    """Return git's id for a file's content, which a binary patch has to name."""
    if file is None:
        return "0" * 40
    data = b"".join(file.chunks())
    return hashlib.sha1(b"blob %d\0%b" % (len(data), data), usedforsecurity=False).hexdigest()


def _parse(text: str) -> Iterator[_FilePatch]:
    """Yield each file's patch, skipping what stands between them, such as a commit message."""
    lines = deque(text.split("\n"))
    while lines:
        if lines[0].startswith("diff --git "):
            yield _read_file_patch(lines, lines.popleft().removeprefix("diff --git "))
        elif _starts_names(lines):
            yield _read_file_patch(lines, "")
        elif _HUNK.match(line := lines.popleft()):
            raise Invalid(f"the hunk `{line}` belongs to no file")


def _starts_names(lines: deque[str]) -> bool:
    return len(lines) > 1 and lines[0].startswith("--- ") and lines[1].startswith("+++ ")


def _read_file_patch(lines: deque[str], git_names: str) -> _FilePatch:
    """Read one file's headers and hunks off the front of `lines`."""
    headers = {}
    while lines and (header := _HEADER.fullmatch(lines[0])):
        headers[header[1]] = header[2]
        lines.popleft()
    moved = [_path(v, strip=False) for k, v in headers.items() if k.endswith((" from", " to"))]
    if _starts_names(lines):
        old, new = (_path(lines.popleft()[4:].partition("\t")[0]) for _ in range(2))
        if old and new and not moved:
            # As in `diff -u a/x.orig b/x`.
            old = new
    elif len(moved) == 2:
        old, new = moved
    else:
        old = new = _path(git_names[: len(git_names) // 2])
    patch = _FilePatch(
        None if "new file mode" in headers else old,
        None if "deleted file mode" in headers else new,
        headers,
    )
    if lines and lines[0] == "GIT binary patch":
        lines.popleft()
        while lines and (line := lines.popleft()):
            patch.binary.append(line)
    while lines and _HUNK.match(lines[0]):
        patch.hunks.append(_hunk(lines, new or old))
    if not (patch.old or patch.new) or not (headers or patch.hunks):
        raise Invalid(f"its part for `{new or old}` is incomplete")
    return patch


def _path(written: str, *, strip: bool = True) -> str | None:
    """Read a path from a header, without its `a/` or `b/`. `/dev/null` gives None."""
    if written == "/dev/null":
        return None
    if written.startswith('"'):
        try:
            written = codecs.escape_decode(written[1:-1].encode())[0].decode()
        except ValueError:
            raise Invalid(f"the path {written} is not quoted as git does it") from None
    inner_path(written)
    if not (path := inner_path(written.partition("/")[2] if strip else written)):
        raise Invalid(f"the path `{written}` does not start with a folder such as `a/`")
    return path


def _hunk(lines: deque[str], path: str | None) -> _Hunk:
    """Read one hunk off the front of `lines`, checking it against the counts in its header."""
    header = _HUNK.match(lines.popleft())
    assert header
    start, old, new = (int(number or 1) for number in header.groups())
    hunk = _Hunk(header[0], start - (old > 0), [])
    malformed = Invalid(
        f"the hunk `{header[0]}` of `{path}` does not have the lines that it counts"
    )
    while old or new:
        # Editors trim the space from an empty line of context.
        line = (lines.popleft() or " ") if len(lines) > 1 else "?"
        old, new = old - (line[0] in " -"), new - (line[0] in " +")
        if line[0] not in " +-" or min(old, new) < 0:
            raise malformed
        is_unended = lines[0].startswith("\\")
        hunk.lines.append(line if is_unended else f"{line}\n")
        if is_unended:
            lines.popleft()
    # `-- ` starts the signature that `git format-patch` adds.
    goes_on = lines[0].startswith(("+", "-")) and lines[0] != "-- " and not _starts_names(lines)
    if goes_on or not hunk.lines:
        raise malformed
    return hunk


def _kind(patch: _FilePatch, old: File | None) -> Kind:
    """Return whether the patched file is plain or executable. A link is refused."""
    kind = old.kind if old else "file"
    mode = patch.headers.get("new mode") or patch.headers.get("new file mode") or MODES[kind]
    if MODES["link"] in (MODES[kind], mode):
        raise Invalid(f"`{patch.new}` is a link, and a patch may write only plain files")
    if not re.fullmatch("100[0-7]{3} *", mode):
        raise Invalid(f"`{mode[:40]}`, the mode of `{patch.new}`, is not that of a plain file")
    return "exec" if int(mode, 8) & 0o100 else "file"


def _content(patch: _FilePatch, old: File | None) -> bytes:
    """Return a file's content after its patch."""
    path, data = patch.old or patch.new, old.read() if old else b""
    if len(data) > limits.DOCUMENT_BYTES:
        raise limits.too_large(limits.DOCUMENT_BYTES, f"`{path}`")
    if not patch.binary and "Binary files" not in patch.headers:
        text = data.decode(errors="surrogateescape")
        return _with_hunks(text, patch.hunks, path).encode(errors="surrogateescape")
    if not blob_id(old).startswith(patch.headers.get("index", "?").partition("..")[0]):
        raise Invalid(f"the binary file `{path}` has changed")
    return b"" if patch.new is None else _read_literal(patch.binary, path)


def _read_literal(lines: list[str], path: str | None) -> bytes:
    """Decode the `literal` form of a binary patch."""
    if not lines or not lines[0].startswith("literal "):
        raise Invalid(f"it does not hold the whole of the binary file `{path}`")
    try:
        # A line's first letter gives its length, which only the last line needs.
        packed = b"".join(base64.b85decode(line[1:]) for line in lines[1:])
        data = zlib.decompressobj().decompress(packed, limits.DOCUMENT_BYTES)
    except (ValueError, zlib.error):
        data = None
    if data is None or lines[0] != f"literal {len(data)}":
        raise Invalid(f"its copy of the binary file `{path}` is damaged or too large")
    return data


def _with_hunks(text: str, hunks: list[_Hunk], path: str | None) -> str:
    """Apply hunks to a text, or raise for the first that does not match."""
    lines, ending = split_lines(text), _line_end(text)
    plain = [line.replace("\r\n", "\n") for line in lines]
    haystack, starts = "".join(["\n", *plain]), [0, *accumulate(map(len, plain))]
    result: list[str] = []
    done = shift = 0
    for number, hunk in enumerate(hunks, 1):
        expected = min(max(hunk.start + shift, done), len(lines))
        found = _locate(haystack, hunk, starts[done], starts[expected])
        if found is None:
            raise Invalid(f"hunk {number} of `{path}` (`{hunk.header}`) does not match")
        at = bisect_left(starts, found)
        result += lines[done:at]
        done, shift = at, at - hunk.start
        for line in hunk.lines:
            if line[0] != "-":
                result.append(lines[done] if line[0] == " " else line[1:].replace("\n", ending))
            done += line[0] != "+"
    return "".join(result + lines[done:])


def _locate(haystack: str, hunk: _Hunk, earliest: int, expected: int) -> int | None:
    """Return the offset of the hunk's old lines that is nearest to the expected one."""
    needle = "".join(["\n", *(line[1:] for line in hunk.lines if line[0] != "+")])
    last = len(haystack) - len(needle)
    has_context = any(line[0] == " " for line in hunk.lines)
    # A hunk with no context on one side belongs at that end of the file.
    if not needle.endswith("\n") or (has_context and hunk.lines[-1][0] != " "):
        places = [last]
    elif needle == "\n" or (has_context and hunk.start == 0 and hunk.lines[0][0] != " "):
        places = [expected]
    elif haystack.startswith(needle, expected):
        return expected
    else:
        before = haystack.rfind(needle, earliest, expected + len(needle))
        places = [before, haystack.find(needle, expected)]
    fitting = (at for at in places if at >= earliest and haystack.startswith(needle, at))
    return min(fitting, key=lambda at: abs(at - expected), default=None)


def make_patch(old: Tree, new: Tree) -> str:
    """Return the patch between two trees. A text file keeps its old line endings."""
    changed = differences(records_of(old), records_of(new))
    lines = (
        line for _, path in changed for line in _file_patch(path, old.get(path), new.get(path))
    )
    return "".join(f"{line}\n" for line in lines)


def _file_patch(path: str, old: File | None, new: File | None) -> list[str]:
    """Return the lines of one file's patch, or none if it is unchanged."""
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
        after_lines = _as_applied(before_lines, split_lines(after), _line_end(before))
        if body := list(hunks(before_lines, after_lines)):
            # The tab tells git where a name with a space in it ends.
            a_name, b_name = (f"{name}\t" if " " in name else name for name in (a, b))
            names = f"--- {a_name if old else '/dev/null'}", f"+++ {b_name if new else '/dev/null'}"
            lines += [*names, *body]
    elif data[0] != data[1]:
        lines += [f"index {blob_id(old)}..{blob_id(new)}", "GIT binary patch", *_literal(data[1])]
    return lines and [f"diff --git {a} {b}", *lines]


def _as_applied(old: list[str], new: list[str], ending: str) -> list[str]:
    """Return the new lines with the endings that applying the patch will give them."""
    old_plain, new_plain = ([line.replace("\r\n", "\n") for line in each] for each in (old, new))
    same = {j: old[i] for i, j in _matches(old_plain, new_plain, 0, 0, _PASSES)}
    return [same.get(j) or line.replace("\n", ending) for j, line in enumerate(new_plain)]


def _text(data: bytes) -> str | None:
    """Decode text. Returns None if it is binary, or a change of line endings would harm it."""
    try:
        return None if re.search(rb"\0|\r\r|\r\Z", data) else data.decode()
    except UnicodeDecodeError:
        return None


def _literal(data: bytes) -> Iterator[str]:
    """Yield the lines of a binary patch that holds the whole content."""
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
    """Yield the lines of a unified diff after its file names. `old` and `new` keep their ends."""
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
    """Yield the old and new positions of the lines that stay, in order."""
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
    """Pair the common start and end, and between them the lines that match most surely."""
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
    """Return the longest subsequence whose second positions increase."""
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
