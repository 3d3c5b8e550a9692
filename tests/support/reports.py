"""Reading what `verify --json` found, and editing a lock as a pull request might."""

import tomlkit
from jsonschema.validators import validator_for
from referencing import Registry, Resource

from support.files import read_json
from support.tools import ROOT

SCHEMAS = ROOT / "tests/data/schemas"


def found(report, id=None, level="problems"):
    """The codes, each with its path if it has one, of one plugin or of all."""
    return sorted(
        f"{each['code']} {each['path']}" if each["path"] else each["code"]
        for each in report[level]
        if id in (None, each["plugin"])
    )


def forge(project, id, **keys):
    """Set keys of a lock entry. None deletes one."""
    lock = tomlkit.parse(project.lock.read_text())
    entry = {**lock["plugins"][id].unwrap(), **keys}
    lock["plugins"][id] = {key: value for key, value in entry.items() if value is not None}
    project.lock.write_text(tomlkit.dumps(lock), newline="\n")


def validate(document, name):
    schema = read_json(SCHEMAS / name)
    others = map(read_json, (SCHEMAS / "spdx.schema.json", SCHEMAS / "jsf-0.82.schema.json"))
    registry = Registry().with_resources((s["$id"], Resource.from_contents(s)) for s in others)
    validator = validator_for(schema)
    validator(schema, registry=registry, format_checker=validator.FORMAT_CHECKER).validate(document)
