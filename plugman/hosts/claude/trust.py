"""Whether the user has accepted Claude Code's trust dialog for a folder."""

import os
from pathlib import Path

from plugman.model.documents import as_object
from plugman.store.checkout import Checkout
from plugman.store.claude_files import ClaudeFiles, read_settings


def is_trusted(folder: Path) -> bool:
    """Trust covers a folder's subfolders and a repository's worktrees, but no nested repository."""
    config = ClaudeFiles.locate().config if os.environ.get("CLAUDE_CONFIG_DIR") else Path.home()
    projects = as_object(read_settings(config / ".claude.json").get("projects"))
    folders = [folder, *folder.parents]
    if checkout := Checkout.around(folder):
        folders = [each for each in folders if each.is_relative_to(checkout.root)]
        folders.append(checkout.registered_main_root() or checkout.root)
    records = (as_object(projects.get(each.as_posix())) for each in folders)
    return any(each.get("hasTrustDialogAccepted") is True for each in records)
