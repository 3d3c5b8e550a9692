"""Repairing Claude Code's list of marketplaces or of installs, if a crash left it half written."""

import json
import time
from contextlib import suppress
from pathlib import Path

from plugman.model.documents import Json, pretty_json
from plugman.model.errors import Invalid
from plugman.store.claude_files import ClaudeFiles
from plugman.system.atomic import write_file
from plugman.system.json_edit import read_json


def read_list(path: Path) -> Json:
    try:
        return read_json(path)
    except Invalid as error:
        hint = "run `plugman doctor --repair` to back it up and keep the records that are whole"
        raise Invalid(error.message, hint) from None


def repair_lists(files: ClaudeFiles) -> list[Path]:
    """Returns the backups."""
    backups = []
    for path, depth in ((files.known_marketplaces, 1), (files.install_records, 2)):
        try:
            read_json(path)
        except Invalid:
            data = path.read_bytes()
            backups.append(path.with_name(f"{path.name}.damaged-{time.time_ns()}"))
            write_file(backups[-1], data, private=True)
            write_file(path.resolve(), pretty_json(_whole_records(data, depth)))
    return backups


def _whole_records(data: bytes, depth: int) -> Json:
    """The longest beginning that ends with a record, which lies this many objects deep."""
    text = data.decode("utf-8-sig", errors="replace")
    end = len(text)
    while (end := text.rfind("}" if depth == 1 else "]", 0, end)) >= 0:
        with suppress(ValueError, RecursionError):
            return dict(json.loads(text[: end + 1] + "}" * depth))
    return {}
