"""Where Claude Code keeps what plugman reads and edits."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from plugman.model.ids import PluginId, folder_name
from plugman.model.sources import MarketplaceSource, parse_marketplace_source
from plugman.system.checkout import Checkout
from plugman.system.documents import Json, as_object
from plugman.system.errors import Invalid
from plugman.system.json_edit import read_json
from plugman.system.snapshot import children, once, watch

FOLDER_VARIABLE = "PLUGMAN_MANAGED_SETTINGS_DIR"
_SYSTEM_FOLDERS = {
    "darwin": "/Library/Application Support/ClaudeCode",
    "win32": r"C:\Program Files\ClaudeCode",
}


def managed_folders() -> list[Path]:
    """Return the folders of managed settings: the machine's own, then any that is added."""
    named = _SYSTEM_FOLDERS.get(sys.platform, "/etc/claude-code"), os.environ.get(FOLDER_VARIABLE)
    return [Path(each) for each in named if each]


def settings_files(folder: Path) -> list[Path]:
    """Return a folder's main settings file, then its drop-ins. Later ones win."""
    drop_ins = folder / "managed-settings.d"
    names = [each.name for each in children(drop_ins)]
    extra = [drop_ins / n for n in names if n.endswith(".json") and not n.startswith(".")]
    return [folder / "managed-settings.json", *extra]


LOCAL_SETTINGS = ".claude/settings.local.json"
SHARED_SETTINGS = ".claude/settings.json"
PLUGINS_VARIABLE = "CLAUDE_CODE_PLUGIN_CACHE_DIR"
SEEDS_VARIABLE = "CLAUDE_CODE_PLUGIN_SEED_DIR"


class ClaudeFiles:
    """The paths of Claude Code's own files for this user."""

    def __init__(self, config: Path, plugins: Path) -> None:
        self.config = config
        self.plugins = plugins
        self.cache = plugins / "cache"
        self.user_settings = config / "settings.json"
        self.credentials = config / ".credentials.json"
        self.known_marketplaces = plugins / "known_marketplaces.json"
        self.install_records = plugins / "installed_plugins.json"

    @classmethod
    def locate(cls) -> "ClaudeFiles":
        """Find Claude Code's folders, which variables and settings files can move."""
        return once(cls._locate)

    @classmethod
    def _locate(cls) -> "ClaudeFiles":
        config = _folder(os.environ.get("CLAUDE_CONFIG_DIR")) or Path.home() / ".claude"
        files = [config / "settings.json"]
        for folder in managed_folders():
            with suppress(OSError):
                files += settings_files(folder)
        named = os.environ.get(PLUGINS_VARIABLE)
        for path in (*files, config / "remote-settings.json"):
            named = as_object(read_settings(path).get("env")).get(PLUGINS_VARIABLE, named)
        return cls(config, _folder(named) or config / "plugins")

    @property
    def profile(self) -> str:
        """What tells one `CLAUDE_CONFIG_DIR` from another."""
        is_default = self.config.resolve() == (Path.home() / ".claude").resolve()
        return "~/.claude" if is_default else str(self.config.resolve())

    def data_folder(self, id: str) -> Path:
        return self.plugins / "data" / folder_name(id)

    def known(self, name: str) -> Json:
        """Return Claude Code's record of a marketplace, which is empty if it has none."""
        return as_object(read_json(self.known_marketplaces).get(name))

    def known_source(self, name: str) -> MarketplaceSource | None:
        """The source of a marketplace that the user added to Claude Code, if plugman can use it."""
        record = self.known(name)
        try:
            return parse_marketplace_source(record.get("source")) if record else None
        except Invalid:
            return None


def cache_folder(id: PluginId) -> str:
    """Where Claude Code looks for a plugin's versions, in its own folder and in a seed."""
    return f"cache/{folder_name(id.marketplace)}/{folder_name(id.name)}"


def claude_seeds() -> list[Path]:
    return [*filter(None, map(_folder, os.environ.get(SEEDS_VARIABLE, "").split(os.pathsep)))]


def enabled_plugins(settings: Path) -> dict[str, Any]:
    return as_object(read_settings(settings).get("enabledPlugins"))


def read_settings(path: Path) -> dict[str, Any]:
    """Read a file that plugman does not edit. A broken one is empty, as it is for the host."""
    try:
        return read_json(path)
    except (Invalid, OSError):
        return {}


def settings_root(folder: Path) -> Path | None:
    """Return the main checkout, if a start in `folder` also reads its local settings."""
    checkout = Checkout.around(folder)
    root = checkout.main_root if checkout else None
    if sys.platform == "win32" or root is None or root == Path.home().resolve():
        return None
    watch(*(paths := (root, root / ".git", root / ".claude")))
    entries = filter(os.path.lexists, paths)
    return root if all(each.lstat().st_uid == os.geteuid() for each in entries) else None


def _folder(value: object) -> Path | None:
    return Path(value).expanduser().absolute() if value and isinstance(value, str) else None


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


def is_trusted(folder: Path) -> bool:
    """Return whether the user has accepted Claude Code's trust dialog for a folder.

    Trust covers a folder's subfolders and a repository's worktrees, but no nested repository.
    """
    config = ClaudeFiles.locate().config if os.environ.get("CLAUDE_CONFIG_DIR") else Path.home()
    projects = as_object(read_settings(config / ".claude.json").get("projects"))
    folders = [folder, *folder.parents]
    if checkout := Checkout.around(folder):
        folders = [each for each in folders if each.is_relative_to(checkout.root)]
        folders.append(checkout.registered_main_root() or checkout.root)
    records = (as_object(projects.get(each.as_posix())) for each in folders)
    return any(each.get("hasTrustDialogAccepted") is True for each in records)
