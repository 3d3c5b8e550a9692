"""Warnings about an intact plugin: unpinned packages, hidden Unicode and the host's paths."""

import re
import unicodedata
from collections.abc import Iterator

from plugman.model.diagnostics import Diagnostic
from plugman.model.ids import PluginId
from plugman.model.lock.entry import PluginEntry
from plugman.model.plugin.host_paths import host_path_findings
from plugman.model.plugin.runs import servers_in
from plugman.model.tree.files import Tree

_INSTRUCTIONS = (".md", ".mdx", ".markdown", ".txt", "plugin.json", "hooks.json")
_TAGS = {ord(letter): 0xE0000 + ord(letter) for letter in "abcdefghijklmnopqrstuvwxyz"}
_FLAG_TAGS = [f"{land.translate(_TAGS)}\U000e007f" for land in ("gbeng", "gbsct", "gbwls")]
# Unicode's default-ignorable code points, and the controls that redraw a terminal.
_RUN = re.compile(
    "[\x08\x1b\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u202a-\u202e"
    "\u2060-\u206f\u3164\ufe00-\ufe0f\ufeff\uffa0\ufff0-\ufffb\U0001bca0-\U0001bca3"
    "\U0001d173-\U0001d17a\U000e0000-\U000e0fff]+"
)
_SHAPING = "[\u180b-\u180f\ufe00-\ufe0f\U000e0100-\U000e01ef]?[\u200c\u200d]?"
_UNSPACED_SCRIPT = "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff]"
_DIRECTION_MARKS = ("\u200e", "\u200f", "\u061c")
_PLAIN_ASCII = bytes(range(32, 127)) + b"\t\r\n"
_NEARBY = 40


def findings(locked: PluginEntry, tree: Tree) -> list[Diagnostic]:
    """With an empty tree, those that the lock entry alone shows."""
    return [*unpinned_packages(locked), *file_findings(locked.id, tree)]


def file_findings(id: PluginId, tree: Tree) -> list[Diagnostic]:
    return [*_hidden_unicode(id, tree), *host_path_findings(id, tree)]


def unpinned_packages(locked: PluginEntry) -> Iterator[Diagnostic]:
    from plugman.model.plugin.launchers import floating_packages, is_locked

    for kind in ("mcp", "lsp"):
        for server in servers_in(locked.namespace, locked.runs, kind):
            if is_locked(locked, kind, server.command):
                continue
            for package in floating_packages(server.command):
                yield unpinned_package(locked.id, kind, server.name, package)


def unpinned_package(id: PluginId, kind: str, server: str, package: str) -> Diagnostic:
    message = (
        f"the {kind.upper()} server `{server}` launches the unpinned "
        f"package `{package}`, which is outside the lock and needs the network"
    )
    return Diagnostic.of(id, "unpinned-package", message)


def _hidden_unicode(id: PluginId, tree: Tree) -> Iterator[Diagnostic]:
    for path, file in sorted(tree.items()):
        if not path.lower().endswith(_INSTRUCTIONS) or "node_modules" in path.split("/"):
            continue
        text = file.read().decode(errors="replace")
        runs = hidden_runs(text)
        if first := next(runs, None):
            line = text.count("\n", 0, first.start()) + 1
            others = len(first[0]) - 1 + sum(len(run[0]) for run in runs)
            message = (
                f"`{path}` holds invisible or direction-changing Unicode: "
                f"{name_of(first[0][0])} at line {line}{f', and {others:,} more' if others else ''}"
            )
            yield Diagnostic.of(id, "hidden-unicode", message, path)


def hidden_runs(text: str) -> Iterator[re.Match[str]]:
    # The search is slow, so it is first tried on the little that is not plain ASCII.
    unusual = text.encode(errors="replace").translate(None, _PLAIN_ASCII).decode()
    runs = _RUN.finditer(text) if _RUN.search(unusual) else ()
    return (run for run in runs if not _is_ordinary(text, run))


def name_of(character: str) -> str:
    return f"U+{ord(character):04X} {unicodedata.name(character, '')}".rstrip()


def _is_ordinary(text: str, run: re.Match[str]) -> bool:
    """Whether emoji or a script needs it here. None of them needs a long run."""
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
