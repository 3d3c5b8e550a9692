"""The record that `sync` had nothing to do, valid while no file that it read has changed.

Checking one takes only file metadata, no lock, and none of the rest of plugman.
A path that ends with a separator is a folder whose list of names matters too. In a working
copy only the names of components do, so that a plugin may write its state as often as it likes.
"""

import json
import os
import stat
import time
import zlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from plugman import __version__
from plugman.store.home import Home
from plugman.store.load_paths import component_files
from plugman.system.atomic import write_file

_VARIABLES = ("PLUGMAN_", "CLAUDE_CONFIG_DIR", "CLAUDE_CODE_PLUGIN_", "HOME")
_SECOND = 10**9
_HOUR_SECONDS = 3600


def recall(home: Home, *, hourly: bool = True, offline: bool = False) -> str | None:
    """What `sync` said here last time, if it would say the same now.

    Without `hourly`, even if it is time to ask the mirror what it has revoked.
    """
    with suppress(OSError, ValueError, TypeError, AttributeError):
        key, message, facts, copies, asked = json.loads(_record_file(home).read_bytes())
        stamp, is_remote = asked or ("", False)
        may_ask = hourly and stamp and not (offline and is_remote)
        if (
            key == _key(home)
            and not (may_ask and is_overdue(stamp))
            and all(_facts(path) == old for path, old in facts.items())
            and all(component_files(folder, patterns) == old for folder, patterns, old in copies)
        ):
            return str(message)
    return None


def remember(
    home: Home,
    message: str,
    paths: Iterable[str],
    copies: Sequence[tuple[str, Sequence[str], list[str]]],
    since_ns: int,
    asked: tuple[str, bool] | None,
) -> None:
    """`copies` has each working copy's folder, load patterns and components.

    `since_ns` is when `sync` began to look. Nothing is recorded if a path changed around then.
    `asked` is the file that is touched whenever the mirror is asked for its revocations,
    and whether asking takes the network.
    """
    with suppress(OSError):
        facts = {path: _facts(path) for path in paths}
        if all(_is_older(path, since_ns) for path in facts):
            record = json.dumps([_key(home), message, facts, copies, asked])
            write_file(_record_file(home), record.encode(), private=True)


def is_overdue(stamp: str) -> bool:
    """Whether the file was not touched within the hour. A clock that was set back counts too."""
    with suppress(OSError):
        return abs(time.time() - os.stat(stamp).st_mtime) >= _HOUR_SECONDS
    return True


def _key(home: Home) -> str:
    """A checksum, because a variable may hold a secret."""
    variables = sorted(item for item in os.environ.items() if item[0].startswith(_VARIABLES))
    return f"{os.getcwd()} {__version__} {_checksum(repr((home, variables)))}"


def _record_file(home: Home) -> Path:
    return home.sync_records / _checksum(os.getcwd())


def _checksum(text: str) -> str:
    return f"{zlib.crc32(os.fsencode(text)):08x}"


def signature(found: os.stat_result, *, with_names: bool = False) -> list[int]:
    """Metadata that changes with any edit to a file. A folder's ignores its names by default."""
    if stat.S_ISDIR(found.st_mode) and not with_names:
        return [found.st_mode, found.st_ino]
    return [found.st_mode, found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns]


def _facts(path: str) -> list[int]:
    try:
        found = os.lstat(path)
        stats = [found, os.stat(path)] if stat.S_ISLNK(found.st_mode) else [found]
    except (FileNotFoundError, NotADirectoryError):
        return []
    return [n for each in stats for n in signature(each, with_names=path.endswith(os.sep))]


def _is_older(path: str, moment: int) -> bool:
    """By more than a tick of the disk's clock, within which a second edit would leave no trace."""
    if os.path.isdir(path) and not path.endswith(os.sep):
        return True
    # A deletion shows in the nearest folder that is left.
    changed = next(filter(Path.exists, (Path(path), *Path(path).parents))).stat().st_ctime_ns
    return changed < moment - (_SECOND // 50 if changed % _SECOND else 2 * _SECOND)
