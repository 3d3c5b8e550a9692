"""Reading what `verify --json` found, and editing a lock as a pull request might."""

import tomlkit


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
    project.lock.write_text(tomlkit.dumps(lock))
