"""Finding and removing the characters that a reader of a document cannot see."""

import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache

_TAGS = {ord(letter): 0xE0000 + ord(letter) for letter in "abcdefghijklmnopqrstuvwxyz"}
_FLAG_TAGS = [f"{land.translate(_TAGS)}\U000e007f" for land in ("gbeng", "gbsct", "gbwls")]
# Unicode's default-ignorable code points, and the controls that redraw a terminal.
_INVISIBLE = (
    "[\x08\x1b\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u202a-\u202e"
    "\u2060-\u206f\u3164\ufe00-\ufe0f\ufeff\uffa0\ufff0-\ufffb\U0001bca0-\U0001bca3"
    "\U0001d173-\U0001d17a\U000e0000-\U000e0fff]+"
)
_SHAPING = "[\u180b-\u180f\ufe00-\ufe0f\U000e0100-\U000e01ef]?[\u200c\u200d]?"
_UNSPACED_SCRIPT = "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff]"
_DIRECTION_MARKS = ("\u200e", "\u200f", "\u061c")
_PLAIN_ASCII = bytes(range(32, 127)) + b"\t\r\n"
_NEARBY = 40


def visible(text: str) -> str:
    """Drop invisible characters, and give full-width letters and the like their plain form."""
    if text.isascii() and text.isprintable():
        return text
    unusual = _unusual(text)
    is_wide = unusual and re.search("[a-zA-Z|]", unicodedata.normalize("NFKC", unusual))
    if not (is_wide or (unusual and re.search(_INVISIBLE, unusual))):
        return text

    def cleaned(line: str) -> str:
        line = re.sub(_INVISIBLE, "", line)
        return unicodedata.normalize("NFKC", line) if is_wide else line

    # One emoji must not cost a slow pass over every line.
    return "\n".join(x if x.isascii() and x.isprintable() else cleaned(x) for x in text.split("\n"))


@lru_cache(maxsize=1)
def _unusual(text: str) -> str:
    """Return the distinct characters that are not plain ASCII, which are far quicker to search."""
    return "".join(set(text.encode(errors="replace").translate(None, _PLAIN_ASCII).decode()))


def may_hide(data: bytes) -> bool:
    """Return whether UTF-8 holds any invisible character, without decoding all of it."""
    unusual = data.translate(None, _PLAIN_ASCII).decode(errors="replace")
    return bool(unusual and re.search(_INVISIBLE, unusual))


def hidden_runs(text: str) -> Iterator[re.Match[str]]:
    """Yield each run of invisible or direction-changing characters that no script needs."""
    unusual = _unusual(text)
    runs = re.finditer(_INVISIBLE, text) if unusual and re.search(_INVISIBLE, unusual) else ()
    return (run for run in runs if not _is_ordinary(text, run))


def _is_ordinary(text: str, run: re.Match[str]) -> bool:
    """Return whether emoji or a script needs these characters here. None needs a long run."""
    found, (start, end) = run[0], run.span()
    before, after = text[start - 1 : start], text[end : end + 1]
    if found == "\ufeff":
        return start == 0
    if found == "\u200b":
        return re.search(_UNSPACED_SCRIPT, before + after) is not None
    if found in _DIRECTION_MARKS:
        around = text[max(0, start - _NEARBY) : end + _NEARBY].replace(found, "")
        return any(unicodedata.bidirectional(each) in ("R", "AL") for each in around)
    if found in _FLAG_TAGS:
        return before == "\N{WAVING BLACK FLAG}"
    is_keycap = after == "\N{COMBINING ENCLOSING KEYCAP}"
    return re.fullmatch(_SHAPING, found) is not None and (is_keycap or not before.isascii())
