"""Choosing the index for a command: upstream, or a mirror in front of it."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from plugman.store.config import Config, boolean_variable
from plugman.store.home import Home

if TYPE_CHECKING:
    from plugman.sources.base import FetchOptions, PluginIndex
    from plugman.sources.mirror.client import Mirror


def open_index(options: "FetchOptions") -> "PluginIndex":
    # A command that finds everything in the cache opens no index.
    from plugman.sources.upstream import Upstream

    if (mirror := open_mirror(options)) is None:
        return Upstream(options)
    from plugman.sources.mirror.routing import Routed

    return Routed(options, mirror, Upstream(options), allows_fallback(options.home))


def open_mirror(options: "FetchOptions") -> "Mirror | None":
    if (location := mirror_location(options.home)) is None:
        return None
    # Imported here, so that only those who use a mirror pay for it.
    from plugman.sources.mirror.client import Mirror
    from plugman.sources.mirror.site import open_site

    return Mirror(options, open_site(options, location))


def mirror_location(home: Home) -> Path | str | None:
    """A folder or a URL. The variable outranks the configuration, even when it is empty."""
    text, start = os.environ.get("PLUGMAN_MIRROR"), Path.cwd()
    if text is None:
        text, start = Config.load(home).mirror, home.path
    if text.startswith("file://"):
        from urllib.request import url2pathname

        return Path(url2pathname(text.removeprefix("file://").removeprefix("localhost")))
    if "://" in text:
        return text
    return start / Path(text).expanduser() if text else None


def allows_fallback(home: Home) -> bool:
    said = boolean_variable("PLUGMAN_MIRROR_FALLBACK")
    return Config.load(home).mirror_fallback if said is None else said
