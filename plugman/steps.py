"""The steps that a plan is made of, and `take`, which carries them out.

A step states a result: this key has this value, this link leads there. A planner yields every step
that it needs, whatever is on disk, and `pending` keeps those that do not hold yet. So one
description serves `sync`, `sync --dry-run`, `verify` and `doctor`, and they cannot disagree.

To add a kind of step, subclass `Step`.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, Self

from plugman.model.ids import PluginId
from plugman.system.documents import Json, as_object
from plugman.system.files import (
    clear_leftovers,
    is_link,
    link_folder,
    link_target,
    read_if_present,
    remove,
    write_file,
)
from plugman.system.json_edit import edit_json, is_same, read_json
from plugman.system.snapshot import watch


@dataclass(eq=False, repr=False)
class Step:
    """One change to the disk."""

    _: KW_ONLY
    before_swap: bool = False
    """Whether it must hold by the time that the new set becomes active."""
    problem: str | None = None
    """What loads wrongly until it holds. None for housekeeping."""
    plugin: PluginId | None = None

    def is_done(self) -> bool:
        """Return whether the result holds already."""
        return False

    def describe(self) -> str:
        """Say what the step does, without any value that could be a secret."""
        raise NotImplementedError

    def take(self) -> None:
        raise NotImplementedError

    @classmethod
    def take_all(cls, steps: Sequence[Self]) -> None:
        """Take a run of steps of this kind. A kind that can share work among them does it here."""
        for step in steps:
            step.take()


def pending(steps: Iterable[Step]) -> list[Step]:
    """Return the steps that do not hold yet."""
    return [step for step in steps if not step.is_done()]


def take(steps: Iterable[Step]) -> None:
    """Carry the steps out in order. Each is atomic, and may be repeated after a kill."""
    for _, (first, *rest) in groupby(steps, type):
        first.take_all([first, *rest])


@dataclass(eq=False, repr=False)
class Key(Step):
    """A value in another program's JSON file. A run of these costs one write of each file."""

    path: Path
    keys: Sequence[str]
    value: Any
    """None removes the key, along with the tables that this empties."""
    keeps_table: bool = False
    """Whether a table stays even if the removal empties it."""
    private: bool = False
    """Whether a new file is for its owner's eyes only."""
    jsonc: bool = False
    """Whether the file may hold comments."""

    def is_done(self) -> bool:
        found: Any = read_json(self.path, jsonc=self.jsonc)
        for key in self.keys:
            found = as_object(found).get(key)
        return is_same(found, self.value)

    def describe(self) -> str:
        verb = "remove" if self.value is None else "set"
        switch = f" to {str(self.value).lower()}" if isinstance(self.value, bool) else ""
        return f"{verb} `{'.'.join(self.keys)}`{switch} in `{self.path}`"

    @classmethod
    def take_all(cls, steps: Sequence[Self]) -> None:
        def change(keys: list[Self], document: Json) -> None:
            for key in keys:
                key._put(document, *key.keys)

        by_file = defaultdict(list)
        for step in steps:
            by_file[step.path].append(step)
        for path, keys in by_file.items():
            private = any(key.private for key in keys)
            edit_json(path, partial(change, keys), private=private, jsonc=keys[0].jsonc)

    def _put(self, table: Json, key: str, *rest: str) -> None:
        value = self.value
        if rest:
            if value is None and not table.get(key):
                return
            self._put(value := as_object(table.get(key)), *rest)
        if value is None or (rest and not value and not self.keeps_table):
            table.pop(key, None)
        else:
            table[key] = value


@dataclass(eq=False, repr=False)
class Content(Step):
    """The whole content of a file that is plugman's own."""

    path: Path
    data: bytes | None
    """None deletes the file."""
    executable: bool = False
    private: bool = False

    def is_done(self) -> bool:
        is_written = read_if_present(self.path) == self.data
        return is_written and (not self.executable or os.access(self.path, os.X_OK))

    def describe(self) -> str:
        return f"{'delete' if self.data is None else 'write'} `{self.path}`"

    def take(self) -> None:
        clear_leftovers(self.path)
        write_file(self.path, self.data, private=self.private)
        if self.executable:
            self.path.chmod(0o755)


@dataclass(eq=False, repr=False)
class Link(Step):
    """A link to a folder. It replaces whatever is at its path."""

    path: Path
    target: Path | None
    """None removes the link, and its folder if that is then empty."""
    otherwise: Callable[[], object] | None = None
    """What to do on a disk that has no links."""

    def is_done(self) -> bool:
        watch(self.path)
        return (Path(link_target(self.path)) if is_link(self.path) else None) == self.target

    def describe(self) -> str:
        return f"link `{self.path}` to `{self.target}`" if self.target else f"remove `{self.path}`"

    def take(self) -> None:
        remove(self.path)
        if self.target is None:
            with suppress(OSError):
                self.path.parent.rmdir()
            return
        self.path.parent.mkdir(parents=True, exist_ok=True)
        if not link_folder(self.path, self.target) and self.otherwise:
            self.otherwise()


@dataclass(eq=False, repr=False)
class Action(Step):
    """Any other work, such as running a host's program. Its planner yields it only when due."""

    description: str
    work: Callable[[], object]

    def describe(self) -> str:
        return self.description

    def take(self) -> None:
        self.work()
