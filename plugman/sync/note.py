"""The note of what `sync` says when it has nothing to do, valid while none of its inputs changes.

leave_note.py writes one. Checking it takes no lock, and only file metadata unless a file that all
projects share has changed. This runs at every start of a host, so it imports next to nothing:
`json` or `pathlib` would double its time.
"""

import marshal
import os
import sys
import time

from plugman import LAUNCHED, __version__
from plugman.system.snapshot import Facts, component_files, facts_of

_VARIABLES = (
    "CLAUDE_CODE_PLUGIN_",
    "CLAUDE_CONFIG_DIR",
    "CODEX_HOME",
    "COPILOT_HOME",
    "HOME",
    "PLUGMAN_",
    "WSL_DISTRO_NAME",
)
MILLISECOND, _SECOND = 10**6, 10**9
ENVIRONMENT_NAME = "plugman-[0-9a-f]{12}"


class Answer:
    """What `sync` says. Each warning is a message and its hints."""

    def __init__(
        self,
        total: str,
        warnings: list[list[str]],
        ban_error: tuple[str, list[str], list[str]] | None,
        hook_warnings: list[list[str]],
    ) -> None:
        self.total = total
        self.warnings = warnings
        self.ban_error = ban_error
        """The message, hints and details with which it fails."""
        self.hook_warnings = hook_warnings
        """What a hook says instead."""


def recall(*, hourly: bool = True, offline: bool = False) -> Answer | None:
    """Return what `sync` would say in the current folder, if a note can tell.

    Without `hourly`, even if it is time to ask the mirror what it has revoked.
    """
    try:
        path, key = locate_note(home_folder())
        with open(path, "rb", buffering=0) as file:
            note = marshal.loads(file.read())
        if note["key"] != key:
            return None
        stamp, is_remote = note["asked"] or ("", False)
        if hourly and stamp and not (offline and is_remote) and is_overdue(stamp):
            return None
        began, facts, shared = time.time_ns(), list(map(facts_of, note["paths"])), note["shared"]
        is_same = facts == note["facts"]
        files = () if is_same else zip(note["paths"], facts, note["facts"], strict=True)
        changed = {file: now for file, now, then in files if now != then}
        if not (
            checksum_of_variables(note["variables"]) == note["values"]
            and find_programs(list(note["programs"])) == note["programs"]
            and all(p in shared and own_entries(p, note["names"]) == shared[p] for p in changed)
            and all(_finds_the_same(*search) for search in note["searches"])
        ):
            return None
        # The new facts spare the next check those files, if no later edit can get the same time.
        times = [rounded_up(each) for now in changed.values() for each in now[3::4]]
        if times and max(times) <= began - 20 * MILLISECOND:
            save_note(path, note | {"facts": facts})
        return Answer(**note["answer"])
    except (OSError, EOFError, ValueError, TypeError, LookupError, AttributeError):
        return None


def save_note(path: str, note: dict[str, object]) -> None:
    """Write a note in one step, without `replace_file`'s imports. A failure costs only time."""
    staged = f"{os.path.dirname(path)}/.{os.path.basename(path)}.{os.getpid()}-0.tmp"
    try:
        with open(staged, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(marshal.dumps(note))
        os.replace(staged, path)
    except OSError:
        return


def home_folder() -> str:
    """Return `Home.locate`'s folder, without that import if the usual place has notes."""
    data = os.environ.get("XDG_DATA_HOME") or "~/.local/share"
    usual = os.path.expanduser(os.environ.get("PLUGMAN_HOME") or f"{data}/plugman")
    if sys.platform != "win32" and os.path.isdir(f"{usual}/settled"):
        return os.path.realpath(usual)
    from plugman.store.home import Home

    return str(Home.locate().path)


def locate_note(home: str) -> tuple[str, str]:
    """The note's file for this folder, installation and variables, and the key it must hold."""
    names = {name for name in os.environ if name.startswith(_VARIABLES)}
    # A hook differs from the user's shell in these, and should find the same note.
    variables = checksum_of_variables(sorted(names - {"PLUGMAN_HOME", LAUNCHED}))
    key = repr((os.getcwd(), home, __file__, __version__, variables))
    return os.path.join(home, "settled", f"{_checksum(key):08x}"), key


def _checksum(text: str) -> int:
    """Return 32 bits that depend on a short text, without the time that `zlib` takes to load."""
    # Unlike a string's, the hash of a tuple of numbers is the same in every process.
    return hash(tuple(map(ord, text))) % 2**32


def checksum_of_variables(names: list[str]) -> int:
    """Return a checksum of their values, which may be secrets and so are in no note."""
    return _checksum(ascii([(name, os.environ.get(name)) for name in names]))


def own_entries(path: str, names: set[str]) -> int:
    """Return a checksum of a file that all projects share, without other environments' entries.

    The file is one of Claude Code's two lists, or plugman's record of values.
    """
    import json
    import re
    import zlib

    with open(path, encoding="utf-8") as file:
        document = json.load(file, parse_constant=int)
    if path.endswith("values.json"):
        document["groups"] = [g for g in document["groups"] if names & g["members"].keys()]
        for group in document["groups"]:
            members = group["members"]
            # What kinds of member share a plugin's values matters, but not how many of each.
            others = {repr(members.pop(name)).replace(name, "") for name in members.keys() - names}
            group["others"] = sorted(others)
    else:
        find_name = re.compile(f"(?:^|@)({ENVIRONMENT_NAME})$").search
        for table in (document, document.get("plugins", {})):
            for key in [k for k in table if (found := find_name(k)) and found[1] not in names]:
                del table[key]
    return zlib.crc32(json.dumps(document).encode())


def find_programs(names: list[str]) -> dict[str, str | None]:
    if not names:
        return {}
    from plugman.system.programs import find_program

    return {name: find_program(name) for name in names}


def is_overdue(stamp: str, seconds: int = 3600) -> bool:
    """Return whether a file was not touched in that time. A clock that was set back counts too."""
    try:
        return abs(time.time() - os.stat(stamp).st_mtime) >= seconds
    except OSError:
        return True


def rounded_up(changed: int) -> int:
    """Return the latest moment that a change time can stand for, since some disks round it."""
    if changed % (10 * MILLISECOND):
        return changed + 1000
    return changed + (10 * MILLISECOND if changed % _SECOND else 2 * _SECOND)


def _finds_the_same(
    folder: str, patterns: list[str], found: list[str], entered: dict[str, Facts]
) -> bool:
    """Return whether a plugin has the same components, searching only if a name has changed."""
    if entered and all(facts_of(path) == old for path, old in entered.items()):
        return True
    return component_files(folder, patterns) == found
