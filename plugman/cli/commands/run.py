import contextlib
import os
import subprocess
import sys

import click

from plugman.cli.options import in_project
from plugman.cli.summary import show_changes
from plugman.cli.terminal import Terminal
from plugman.context import ProjectState
from plugman.ops.run import launch_command
from plugman.system.programs import safe_environment


@click.command("run", context_settings={"allow_interspersed_args": False})
@click.argument("host")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
@in_project
def command(state: ProjectState, terminal: Terminal, host: str, arguments: tuple[str, ...]) -> None:
    """Sync, then start a host with exactly this folder's plugins.

    \b
    Example:
      plugman run claude --continue
    """
    passed = arguments[1:] if arguments[:1] == ("--",) else arguments
    changes, line = launch_command(state, host, list(passed))
    # Standard output is the host's.
    with contextlib.redirect_stdout(sys.stderr):
        show_changes(terminal, changes)
    if sys.platform == "win32":
        # npm's `claude.cmd` starts `node` by its bare name.
        raise SystemExit(subprocess.call(line, env=safe_environment()))
    os.execv(line[0], line)
