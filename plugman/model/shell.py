"""Quoting for a command that the user may paste into their shell."""

import re
import shlex
import sys
from collections.abc import Iterable
from urllib.parse import quote as percent_encode

_PLAIN = r"(?a)[\w./:][\w./:@+=-]*|--?[a-z-]+"
# What ends double quotes, or acts inside them, in cmd.exe, PowerShell or Git Bash.
_ACTIVE = '["$`\u201c-\u201e\r\n]'


def quote(word: str) -> str:
    return quote_for_windows(word) if sys.platform == "win32" else shlex.quote(word)


def join(words: Iterable[str]) -> str:
    return " ".join(map(quote, words))


def quote_for_windows(word: str) -> str:
    """Its three shells share only double quotes. What those cannot hold is spelled as in a URL."""
    if re.fullmatch(_PLAIN, word):
        return word
    inert = re.sub(_ACTIVE, lambda found: percent_encode(found[0]), word)
    return '"' + re.sub(r"\\+\Z", r"\g<0>\g<0>", inert) + '"'
