"""The git hooks that sync after a checkout, merge or rebase.

A hook that was there moves to a folder beside `hooks`, and plugman's runs it. There it has the
same name, depth and neighbours, so it works in any language, even if it looks at its own path.
"""

import os
import re
import time
from contextlib import suppress
from pathlib import Path

from plugman.store.checkout import Checkout
from plugman.store.launcher import shell_command
from plugman.system.atomic import read_if_present, rename, write_file

EVENTS = ("post-checkout", "post-merge", "post-rewrite")
_EARLIER = "hooks-before-plugman"
_HEADER = b"#!/bin/sh\n# Written by `plugman init`"
_MANAGERS = re.compile(rb"husky|lefthook|overcommit|pre-commit\.com|\bprek\b|simple-git-hooks")


class GitHooks:
    def __init__(self, checkout: Checkout) -> None:
        self._checkout = checkout
        self._folder = checkout.common_dir / "hooks"
        self._earlier = checkout.common_dir / _EARLIER

    def manager(self) -> str | None:
        """What else decides this repository's hooks, if anything does."""
        if self._checkout.has_hooks_path():
            return "`core.hooksPath`"
        if self._folder.is_symlink():
            return f"the link `{self._folder}`"
        found = (_MANAGERS.search(self._text(event)) for event in EVENTS)
        return next((match[0].decode() for match in found if match), None)

    def install(self) -> bool:
        """Whether any was missing."""
        missing = [event for event in EVENTS if not self._is_ours(event)]
        for event in missing:
            if os.path.lexists(self._folder / event):
                self._move_aside(event)
        for event in EVENTS:
            write_file(self._folder / event, _script(event))
            (self._folder / event).chmod(0o755)
        return bool(missing)

    def uninstall(self) -> None:
        for event in filter(self._is_ours, EVENTS):
            (self._folder / event).unlink()
            with suppress(FileNotFoundError):
                rename(self._earlier / event, self._folder / event)
        with suppress(OSError):
            for each in self._earlier.iterdir():
                if each.is_symlink() and each.readlink() == Path("../hooks", each.name):
                    each.unlink()
            self._earlier.rmdir()

    def _move_aside(self, event: str) -> None:
        self._earlier.mkdir(exist_ok=True)
        if os.path.lexists(place := self._earlier / event):
            rename(place, place.with_name(f"{event}.{time.time_ns()}"))
        rename(self._folder / event, place)
        for each in self._folder.iterdir():
            if each.name not in EVENTS and each.suffix != ".sample":
                with suppress(OSError):
                    (self._earlier / each.name).symlink_to(Path("../hooks", each.name))

    def _is_ours(self, event: str) -> bool:
        return self._text(event).startswith(_HEADER)

    def _text(self, event: str) -> bytes:
        return read_if_present(self._folder / event) or b""


def is_due(checkout: Checkout, event: str, arguments: list[str]) -> bool:
    """Whether git has finished with the files, and is not halfway through a rebase or merge."""
    if event == "post-rewrite":
        return arguments[:1] == ["rebase"]
    state = checkout.git_dir
    if (state / "rebase-merge").is_dir():
        # A rebase that only fast-forwards rewrites nothing, so this is its one hook.
        steps = (read_if_present(state / "rebase-merge" / n) for n in ("git-rebase-todo", "done"))
        return not re.search(rb"(?m)^(?!noop)\w", b"\n".join(filter(None, steps)))
    is_merging = event == "post-checkout" and (state / "MERGE_HEAD").exists()
    return not is_merging and not (state / "rebase-apply").exists()


def _script(event: str) -> bytes:
    sync = shell_command(f'hook {event} "$@"')
    rest = f""", and removed by `plugman eject`.
earlier="${{0%/*}}/../{_EARLIER}/{event}"
status=0
if [ -x "$earlier" ]; then "$earlier" "$@" || status=$?; fi
({sync}) </dev/null
exit $status
"""
    return _HEADER + rest.encode()
