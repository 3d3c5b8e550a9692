"""Starting a host with exactly this project's plugins."""

from plugman.context import ProjectState
from plugman.installer.changes import Changes
from plugman.model.errors import PlugmanError
from plugman.model.manifest import HOSTS
from plugman.ops.sync import install_lock
from plugman.system.programs import find_program


def launch_command(
    state: ProjectState, host: str, arguments: list[str]
) -> tuple[Changes, list[str]]:
    """Sync, and give the command line to run."""
    chosen = state.require_manifest().hosts
    if host not in chosen:
        raise PlugmanError(
            f"`{host}` is not one of this project's hosts ({', '.join(chosen)})",
            f"`hosts` in `plugman.toml` may list {', '.join(HOSTS)}",
        )
    changes = install_lock(state)
    name, *rest = state.hosts[host].command(changes.selection or {}, arguments)
    program = find_program(name)
    if program is None:
        raise PlugmanError(f"`{name}` was not found", "install it and put it on `PATH`")
    return changes, [program, *rest]
