"""The user's own configuration, `PLUGMAN_HOME/config.toml`. No project can change it."""

import os
from pathlib import Path
from typing import NamedTuple

from plugman.model.documents import parse_toml
from plugman.model.errors import Invalid, did_you_mean
from plugman.model.text import FALSE_WORDS, TRUE_WORDS, parse_boolean
from plugman.store.home import Home
from plugman.system.atomic import read_if_present

OWN_AUTHORITY = "if your company has its own authority, set `PLUGMAN_CA_BUNDLE` to its certificate"
_KINDS = {str: "a string", bool: "`true` or `false`", tuple: "a list of strings"}


class Config(NamedTuple):
    mirror: str = ""
    mirror_fallback: bool = False
    mirror_trust: str = ""
    ca_bundle: str = ""
    trusted_origins: tuple[str, ...] = ()
    auto_sync: bool = True

    @classmethod
    def load(cls, home: Home) -> "Config":
        path = home.path / "config.toml"
        fields = {name.replace("_", "-"): name for name in cls._fields}
        values = {}
        for key, value in parse_toml(read_if_present(path) or b"", str(path)).items():
            if key not in fields:
                hints = did_you_mean(key, fields)
                raise Invalid(f"in `{path}`: the key `{key}` is unknown", *hints)
            if isinstance(value, list) and all(isinstance(each, str) for each in value):
                value = tuple(value)
            kind = type(cls._field_defaults[fields[key]])
            if not isinstance(value, kind):
                raise Invalid(f"in `{path}`: `{key}` must be {_KINDS[kind]}")
            values[fields[key]] = value
        return cls(**values)


def boolean_variable(name: str) -> bool | None:
    """The value of one of plugman's on-or-off environment variables. None if unset or empty."""
    text = os.environ.get(name, "").strip()
    value = parse_boolean(text, initials=True)
    if text and value is None:
        raise Invalid(
            f"`{name}` must be on or off, not `{text}`",
            f"write one of {', '.join(TRUE_WORDS)}, or one of {', '.join(FALSE_WORDS)}",
        )
    return value


def syncs_automatically(home: Home) -> bool:
    chosen = boolean_variable("PLUGMAN_AUTO_SYNC")
    return Config.load(home).auto_sync if chosen is None else chosen


def mirror_trust(home: Home) -> Path | None:
    """The `root.json` by which the mirror must be signed."""
    if named := os.environ.get("PLUGMAN_MIRROR_TRUST"):
        return Path(named).expanduser().absolute()
    named = Config.load(home).mirror_trust
    return home.path / Path(named).expanduser() if named else None


def extra_bundle(home: Home) -> Path | None:
    """The certificates to trust on top of the system's."""
    if named := os.environ.get("PLUGMAN_CA_BUNDLE"):
        return Path(named).expanduser().absolute()
    named = Config.load(home).ca_bundle
    return home.path / Path(named).expanduser() if named else None
