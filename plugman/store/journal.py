"""The change to a project that is under way, and the ones that `rollback` can undo."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from plugman.store.environment import Environment
from plugman.store.project import NO_FILES, ProjectFiles
from plugman.system.atomic import write_file

ROLLBACK_POINTS = 10


class Snapshot(NamedTuple):
    files: ProjectFiles
    active: str | None
    """The id of the active set."""
    patches: Mapping[str, bytes | None] = {}
    """The other files that the change writes, such as patches, by path."""
    personal: ProjectFiles = NO_FILES


class JournalEntry(NamedTuple):
    before: Snapshot
    after: Snapshot


class Journal:
    def __init__(self, environment: Environment) -> None:
        self._pending = environment.folder / "pending.json"
        self._history = environment.folder / "history"

    def pending(self) -> JournalEntry | None:
        return _read(self._pending)

    def begin(self, change: JournalEntry, *, is_rollback: bool = False) -> None:
        states = [
            [
                list(map(_text, files if personal == NO_FILES else files + personal)),
                active,
                *([path, _text(data)] for path, data in patches.items()),
            ]
            for files, active, patches, personal in change
        ]
        # A rollback names the point that it uses up, for whichever command completes it.
        undone = (
            [point.name for point in self._points() if _read(point)][-1:] if is_rollback else []
        )
        write_file(self._pending, json.dumps([*states, *undone]).encode(), private=True)

    def abandon(self) -> None:
        self._pending.unlink(missing_ok=True)

    def complete(self, change: JournalEntry) -> None:
        points, undone = self._points(), json.loads(self._pending.read_bytes())[2:]
        for point in points:
            if point.name in undone:
                point.unlink()
        if undone or change.before._replace(active=None) == change.after._replace(active=None):
            self.abandon()
            return
        self._history.mkdir(exist_ok=True)
        self._pending.replace(self._history / f"{int(points[-1].stem) + 1 if points else 1}.json")
        for point in points[: 1 - ROLLBACK_POINTS]:
            point.unlink()

    def history(self) -> list[JournalEntry]:
        """Oldest first."""
        return [change for point in self._points() if (change := _read(point))]

    def _points(self) -> list[Path]:
        return sorted(self._history.glob("[0-9]*.json"), key=lambda point: int(point.stem))


def _text(data: bytes | None) -> str | None:
    """Latin-1 carries any bytes through JSON unchanged."""
    return None if data is None else data.decode("latin-1")


def _data(text: str | None) -> bytes | None:
    return None if text is None else text.encode("latin-1")


def _read(path: Path) -> JournalEntry | None:
    try:
        before, after = (
            Snapshot(
                ProjectFiles(*map(_data, texts[:2])),
                id,
                {path: _data(text) for path, text in patches},
                ProjectFiles(*map(_data, texts[2:] or (None, None))),
            )
            for texts, id, *patches in json.loads(path.read_bytes())[:2]
        )
        return JournalEntry(before, after)
    except (OSError, ValueError, LookupError, TypeError):
        return None
