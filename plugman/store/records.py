"""Reading a small JSON record of plugman's own, which nothing else could rebuild."""

from pathlib import Path

from plugman.model.documents import Json, parse_json_object
from plugman.model.errors import Invalid
from plugman.system.atomic import read_if_present


def read_record(path: Path, known_format: int) -> Json:
    """Empty if there is none. One that names no `format` has the first."""
    try:
        record = parse_json_object(read_if_present(path) or b"{}", str(path))
    except Invalid as error:
        raise Invalid(error.message, "fix that file, or delete it to start afresh") from None
    if record.pop("format", 1) not in range(1, known_format + 1):
        raise Invalid(f"`{path}` was written by a newer plugman", "upgrade plugman")
    return record
