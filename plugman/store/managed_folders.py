"""Where an administrator's files for Claude Code are."""

import os
import sys
from pathlib import Path

FOLDER_VARIABLE = "PLUGMAN_MANAGED_SETTINGS_DIR"
_SYSTEM_FOLDERS = {
    "darwin": "/Library/Application Support/ClaudeCode",
    "win32": r"C:\Program Files\ClaudeCode",
}


def managed_folders() -> list[Path]:
    """The machine's own folder, then any that is added."""
    named = _SYSTEM_FOLDERS.get(sys.platform, "/etc/claude-code"), os.environ.get(FOLDER_VARIABLE)
    return [Path(each) for each in named if each]


def settings_files(folder: Path) -> list[Path]:
    """The main file, which may be missing, then the drop-ins. Later ones win."""
    drop_ins = folder / "managed-settings.d"
    names = sorted(os.listdir(drop_ins)) if drop_ins.is_dir() else []
    extra = [drop_ins / n for n in names if n.endswith(".json") and not n.startswith(".")]
    return [folder / "managed-settings.json", *extra]
