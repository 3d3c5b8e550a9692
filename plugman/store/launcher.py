"""How a hook finds plugman, and where it leaves a message for the end of the session.

One hook may be read on several machines, so it names no path of this one. It tries a launcher
script in Claude Code's folder, which needs no `PATH`, and then the usual places. All of it is
POSIX shell, which git and Claude Code run with Git Bash on Windows.
"""

import os
import shlex
import sys
from pathlib import Path

import plugman
from plugman.store.claude_files import ClaudeFiles
from plugman.system.atomic import clear_leftovers, read_if_present, write_file

SHELL_CONFIG = "${CLAUDE_CONFIG_DIR:-$HOME/.claude}"
_FOLDER = "plugins/plugman"
# Claude Code clears this folder of old sessions, so a killed one leaves nothing for good.
_NOTICE = "session-env/{session}/plugman"
SHELL_NOTICE = f'"{SHELL_CONFIG}/{_NOTICE.format(session="$CLAUDE_CODE_SESSION_ID")}"'
# `-m` would import more than the whole fast path does.
_START = "from plugman.cli.main import main; main()"


def shell_command(arguments: str) -> str:
    """Runs plugman and exits. It goes on only if it finds none that takes these arguments."""
    return (
        "set -f; IFS=:; unset PYTHONPATH; "
        f'for d in "{SHELL_CONFIG}/{_FOLDER}" $PATH "$HOME/.local/bin"; do '
        # Neither a folder in the project nor a relative one.
        'case $d/ in "$PWD"/*) [ -f plugman.toml ] && [ "$PWD" != "$HOME" ] && continue;; '
        "/*|?:*) ;; *) continue;; esac; "
        f'"$d/plugman" {arguments} 2>/dev/null && exit; done'
    )


def leave_notice(session: str, text: str) -> None:
    """For the `SessionEnd` hook, which prints it after its own command."""
    path = ClaudeFiles.locate().config / _NOTICE.format(session=session)
    write_file(path, f"\n{text}".encode(errors="replace"))


class Launcher:
    def __init__(self, files: ClaudeFiles) -> None:
        self.path = files.config / _FOLDER / "plugman"

    def is_up_to_date(self) -> bool:
        return read_if_present(self.path) == _script() and os.access(self.path, os.X_OK)

    def write(self) -> None:
        """The caller holds the lock on the hosts' files."""
        clear_leftovers(self.path)
        write_file(self.path, _script())
        self.path.chmod(0o755)


def _script() -> bytes:
    python, packages = Path(sys.executable), Path(plugman.__file__).parent.parent
    return (
        "#!/bin/sh\n"
        "# Written by `plugman sync`, so that hooks find plugman whatever their PATH is.\n"
        f"PYTHONPATH={shlex.quote(packages.as_posix())} "
        f'exec {shlex.quote(python.as_posix())} -P -c "{_START}" "$@"\n'
    ).encode(errors="surrogateescape")
