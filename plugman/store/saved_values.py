"""The options, secrets and data folder that Claude Code files under one plugin id.

settings.json       pluginConfigs[id].options[key], or .mcpServers[server][key]
.credentials.json   pluginSecrets[id][key], or ["id/server"][key]
plugins/data/<id>/  whatever the plugin writes
"""

import json
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from plugman.model.documents import Json, as_object, canonical_json
from plugman.model.errors import Invalid
from plugman.model.tree.digest import fingerprint
from plugman.store.claude_files import ClaudeFiles
from plugman.system.atomic import publish, rename, staging
from plugman.system.folders import survey
from plugman.system.json_edit import edit_json, read_json

OPTIONS, SECRETS = "pluginConfigs", "pluginSecrets"
DATA = "data"
"""The key that stands for the data folder."""


def value_key(key: str, server: str | None, *, is_secret: bool) -> str:
    """What names an option's value, whichever id it is filed under."""
    if is_secret:
        return canonical_json([SECRETS, f"/{server}" if server else "", key])
    return canonical_json([OPTIONS, "", *(["mcpServers", server] if server else ["options"]), key])


def is_secret(key: str) -> bool:
    return key != DATA and json.loads(key)[0] == SECRETS


class SavedValues:
    def __init__(self, files: ClaudeFiles, id: str) -> None:
        self.id = id
        self.data = files.data_folder(id)
        self._paths = {OPTIONS: files.user_settings, SECRETS: files.credentials}

    def read(self, *, strict: bool = False) -> Json:
        """By `value_key`. Unless `strict`, a file that does not parse holds nothing."""
        found: Json = {}
        for table, path in self._paths.items():
            with suppress(*() if strict else (Invalid,)):
                for owner, values in as_object(read_json(path).get(table)).items():
                    if owner.partition("/")[0] == self.id:
                        found.update(_leaves([table, owner.removeprefix(self.id)], values))
        return found

    def hashes(self) -> dict[str, str]:
        """Of each value and, as `DATA`, of the names, sizes and times of the data's files."""
        found = self.read()
        if self.data.is_dir() and (files := survey(self.data.resolve())):
            found[DATA] = sorted((path, s.st_size, s.st_mtime_ns) for path, s in files.items())
        return {key: _hash(value) for key, value in found.items()}

    def hash_of(self, key: str) -> str | None:
        value = self.read().get(key)
        return None if value is None else _hash(value)

    def data_written_at(self) -> float:
        return max((each.st_mtime for each in survey(self.data.resolve()).values()), default=0)

    def write(self, values: Mapping[str, Any]) -> None:
        """None deletes a value."""

        def change(rows: list[tuple[list[str], Any]], document: Json) -> None:
            for (table, server, *rest), value in rows:
                _put([table, self.id + server, *rest], value, document)

        parsed = [(json.loads(key), value) for key, value in values.items()]
        for table, path in self._paths.items():
            if rows := [row for row in parsed if row[0][0] == table]:
                if table == SECRETS:
                    with suppress(FileNotFoundError):
                        path.chmod(0o600)
                edit_json(path, partial(change, rows), private=True)

    def copy_to(self, other: "SavedValues", keys: Sequence[str]) -> None:
        """`other` must have no data, if that is among the keys."""
        other.write({key: value for key, value in self.read().items() if key in keys})
        if DATA in keys:
            other.delete([DATA])
            with staging(other.data.parent) as staged:
                shutil.copytree(self.data, staged, symlinks=True, dirs_exist_ok=True, ignore=_pipes)
                publish(staged, other.data)

    def move_to(self, other: "SavedValues", keys: Sequence[str] | None = None) -> None:
        """By default everything. It can be repeated after a kill."""
        values = {k: v for k, v in self.read().items() if keys is None or k in keys}
        other.write(values)
        self.write(dict.fromkeys(values))
        if (keys is None or DATA in keys) and self.data.is_dir():
            if DATA not in other.hashes():
                other.delete([DATA])
                rename(self.data, other.data)
            elif DATA in self.hashes():
                raise Invalid(f"`{self.data}` and `{other.data}` both hold data", "move one away")

    def delete(self, keys: Sequence[str]) -> None:
        self.write(dict.fromkeys(key for key in keys if key != DATA))
        if DATA in keys and self.data.exists():
            # Renamed first, so that a kill leaves no half of it to be taken for the plugin's own.
            with staging(self.data.parent) as staged:
                rename(self.data, staged / DATA)


def _hash(value: Any) -> str:
    return fingerprint(canonical_json(value), 32)


def _leaves(path: list[str], value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for key, each in value.items():
            yield from _leaves([*path, key], each)
    elif value is not None:
        yield canonical_json(path), value


def _put(keys: Sequence[str], value: Any, table: Json) -> None:
    """Set or delete a nested value, leaving no empty table behind."""
    key, *rest = keys
    if rest:
        inner = as_object(table.get(key))
        _put(rest, value, inner)
        value = inner or None
    if value is None:
        table.pop(key, None)
    else:
        table[key] = value


def _pipes(folder: str, names: list[str]) -> list[str]:
    """Sockets and pipes, which a running server may have left and which cannot be copied."""
    paths = (Path(folder, name) for name in names)
    return [p.name for p in paths if not (p.is_symlink() or p.is_file() or p.is_dir())]
