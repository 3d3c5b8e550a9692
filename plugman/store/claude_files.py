"""Where Claude Code keeps what plugman reads and edits."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from plugman.model.documents import as_object
from plugman.model.errors import Invalid
from plugman.model.sources import MarketplaceSource, parse_marketplace_source
from plugman.system.json_edit import read_json

LOCAL_SETTINGS = ".claude/settings.local.json"
SHARED_SETTINGS = ".claude/settings.json"


class ClaudeFiles(NamedTuple):
    config: Path
    plugins: Path

    @classmethod
    def locate(cls) -> "ClaudeFiles":
        config = _folder("CLAUDE_CONFIG_DIR") or Path.home() / ".claude"
        return cls(config, _folder("CLAUDE_CODE_PLUGIN_CACHE_DIR") or config / "plugins")

    @property
    def user_settings(self) -> Path:
        return self.config / "settings.json"

    @property
    def credentials(self) -> Path:
        return self.config / ".credentials.json"

    @property
    def known_marketplaces(self) -> Path:
        return self.plugins / "known_marketplaces.json"

    @property
    def install_records(self) -> Path:
        return self.plugins / "installed_plugins.json"

    def data_folder(self, id: str) -> Path:
        return self.plugins / "data" / re.sub(r"[^A-Za-z0-9_-]", "-", id)

    def known_source(self, name: str) -> MarketplaceSource | None:
        """The source of a marketplace that the user added to Claude Code, if plugman can use it."""
        record = as_object(read_json(self.known_marketplaces).get(name))
        try:
            return parse_marketplace_source(record.get("source")) if record else None
        except Invalid:
            return None


def enabled_plugins(settings: Path) -> dict[str, Any]:
    """What a file that plugman does not edit switches. The host too ignores a broken one."""
    try:
        return as_object(read_json(settings).get("enabledPlugins"))
    except Invalid:
        return {}


def _folder(variable: str) -> Path | None:
    value = os.environ.get(variable)
    return Path(value).expanduser().absolute() if value else None


def oldest_session_start() -> float | None:
    starts = []
    for note in ClaudeFiles.locate().config.glob("sessions/*.json"):
        with suppress(Invalid, OSError, KeyError, TypeError, ValueError, OverflowError):
            if _may_be_running(int(note.stem)):
                starts.append(read_json(note)["startedAt"] / 1000)
    return min(starts, default=None)


def _may_be_running(pid: int) -> bool:
    # On Windows, signal 0 is Ctrl-C.
    if os.name != "nt":
        try:
            os.kill(pid, 0)
        except OSError as error:
            return not isinstance(error, ProcessLookupError)
    return True
