"""The indexes that pip is configured with. pipx brings its own pip, so there may be none to ask."""

import configparser
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import platformdirs


def pip_indexes() -> list[str]:
    """Empty if it would ask only its default."""
    files = configparser.ConfigParser(interpolation=None, strict=False)
    for path in _files():
        with suppress(configparser.Error, UnicodeError):
            files.read(path, "utf-8-sig")
    sections = (files[name] for name in ("global", "install") if name in files)
    settings = {key.replace("_", "-"): value for each in sections for key, value in each.items()}
    return [
        url
        for variable, key in (("INDEX_URL", "index-url"), ("EXTRA_INDEX_URL", "extra-index-url"))
        for url in (os.environ.get(f"PIP_{variable}") or settings.get(key, "")).split()
    ]


def _files() -> Iterator[Path]:
    """The last one counts most."""
    named = os.environ.get("PIP_CONFIG_FILE")
    if named == os.devnull:
        return
    name, legacy = ("pip.ini", "pip") if os.name == "nt" else ("pip.conf", ".pip")
    folders: list[str | Path] = [
        *platformdirs.site_config_dir("pip", appauthor=False, multipath=True).split(os.pathsep),
        *([] if os.name == "nt" else ["/etc"]),
        Path.home() / legacy,
        Path.home() / ".config/pip",
        platformdirs.user_config_dir("pip", appauthor=False, roaming=True),
    ]
    yield from (Path(folder, name) for folder in folders)
    yield from [Path(named)] if named else []
