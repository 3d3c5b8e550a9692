"""One command's run, from its common flags to its exit status."""

import gc
import os
import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from plugman.cli.terminal import Terminal
from plugman.system.errors import PlugmanError, Reporter, StartOver, UsageError

if TYPE_CHECKING:
    from plugman.context import ProjectState


_ON_EXISTING_PLUGINS = {
    *("audit", "diff", "disable", "doctor", "eject", "enable", "install", "lock"),
    *("marketplace list", "marketplace remove", "outdated", "patch", "pin", "remove", "rollback"),
    *("sbom", "sync", "tree", "unpin", "update", "verify", "why"),
}
"""The commands that act on the global set where there is no project."""


class Flags(NamedTuple):
    """The options that commands share."""

    project: Path | None = None
    user: bool = False
    offline: bool = False
    json: bool = False
    quiet: bool = False
    verbose: bool = False
    as_of: float | None = None
    local: bool = False

    @property
    def scope(self) -> str:
        """The option that chose the project, as a shell would take it."""
        if self.project:
            from plugman.system.text import shell_quote

            return f"--project {shell_quote(str(self.project))}"
        return "--global" if self.user else ""

    def state(self, reporter: Reporter) -> "ProjectState":
        """Open the project that these flags choose."""
        from plugman.context import ProjectState
        from plugman.migrate import migrate_values, move_home
        from plugman.policy.violations import ProjectPolicy
        from plugman.store.home import Home, boolean_variable
        from plugman.store.project import Project

        move_home(reporter)
        migrate_values(home := Home.locate())
        if self.user and self.project:
            raise UsageError("`--global` and `--project` cannot be used together")
        if self.user or self.project:
            project = Project.at(self.project, home) if self.project else Project.of_user(home)
        else:
            project = Project.around(Path.cwd(), home)
        offline = bool(boolean_variable("PLUGMAN_OFFLINE"))
        policy = ProjectPolicy(project.root)
        state = ProjectState(home, project, policy, reporter, offline or self.offline, self.as_of)
        if self.local and project.is_global:
            raise UsageError("`--global` and `--local` cannot be used together")
        return state.for_personal_files() if self.local else state

    def for_command(self, state: "ProjectState", command: str, ids: Sequence[str] = ()) -> "Flags":
        """Add `--global` if there is no project here, and the command is about existing plugins.

        Refuses to make a project of the user's home, since its plugins would load only there.
        """
        if self.project or state.project.is_global:
            return self
        is_home = state.project.root == Path.home().resolve()
        is_vacant = state.project.is_vacant(state.home)
        if is_vacant and not self.local and _is_about_global_set(state, command, ids):
            return self._replace(user=True)
        starts_project = command in ("init", "marketplace add") or (command == "install" and ids)
        if is_home and (command == "import" or (is_vacant and starts_project)):
            instead = {"init": "import -g", "marketplace add": "marketplace add -g SOURCE"}
            line = instead.get(command) or f"{command} -g{' ID' * bool(ids)}"
            raise PlugmanError(
                "this is your home folder: a project's plugins would load only here",
                f"for plugins that load everywhere, run `plugman {line}`",
            )
        return self


def _is_about_global_set(state: "ProjectState", command: str, ids: Sequence[str]) -> bool:
    """Return whether a command that was run outside any project can only mean the global set."""
    if command not in _ON_EXISTING_PLUGINS:
        return False
    from plugman.store.project import Project
    from plugman.system.checkout import Checkout

    user = state.for_project(Project.of_user(state.home))
    if user.files.manifest is None or command != "install" or not ids:
        return user.files.manifest is not None
    # In a repository, installing a plugin is how a project begins.
    names = {id.name for id in user.lock}
    is_known = all(each.partition("@")[0] in names for each in ids)
    return is_known and Checkout.around(state.project.root) is None


def perform(
    work: Callable[["ProjectState", Terminal], None],
    flags: Flags,
    command: str = "",
    ids: Sequence[str] = (),
) -> None:
    """Run a command's work on the project that it means, starting over after cache damage."""
    terminal = Terminal(json=flags.json, quiet=flags.quiet, verbose=flags.verbose)
    if flags.verbose:
        terminal.show_debug_log()
    state = flags.state(terminal)
    given, flags = flags, flags.for_command(state, command, ids)
    if flags != given:
        terminal.use_global_set()
    terminal.scope, terminal.is_local = flags.scope, flags.local
    if flags.local:
        with suppress(PlugmanError):
            terminal.team_plugins = {id.name for id in state.team.lock}
    discarded = set()
    while True:
        state = flags.state(terminal)
        try:
            return work(state, terminal)
        except PlugmanError as error:
            error.hints = tuple(map(terminal.advice, error.hints))
            raise
        except StartOver as damage:
            if str(damage) in discarded:
                hint = "check the disk, and the server"
                raise PlugmanError(f"{damage} is damaged again", hint) from None
            discarded.add(str(damage))
            terminal.warn(f"{damage} is damaged, and will be fetched afresh")
        finally:
            if state.touched:
                # The command is over, so Ctrl-C costs only the fast path's note.
                with suppress(KeyboardInterrupt):
                    from plugman.sync.leave_note import leave_notes

                    leave_notes(state)


@contextmanager
def reporting_failure() -> Iterator[None]:
    """Turn any failure into a message and an exit status."""
    # So that a polite kill unwinds like Ctrl-C, and leaves no child process behind.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    except PlugmanError as error:
        Terminal().fail(error, 2 if isinstance(error, UsageError) else 1)
    except BrokenPipeError:
        # Or else Python would complain when it flushes stdout at the end.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        raise SystemExit(1) from None
    except OSError as error:
        from plugman.system.files import LONG_PATHS_HINT, is_too_long

        where = f" (`{error.filename}`)" if error.filename else ""
        hint = "check that the disk has room and that you may write there, then try again"
        hint = LONG_PATHS_HINT if is_too_long(str(error.filename)) else hint
        Terminal().fail(PlugmanError(f"{error.strerror or error}{where}", hint))
    except KeyboardInterrupt:
        Terminal().fail(PlugmanError("interrupted"), 130)
    finally:
        # Spares the interpreter a last search for garbage.
        gc.freeze()
