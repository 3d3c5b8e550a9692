"""The `plugman` group, and the options and decorators that its commands share."""

import functools
import importlib
import inspect
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar

import click

from plugman import __version__
from plugman.cli import commands
from plugman.cli.session import Flags, perform, reporting_failure
from plugman.cli.terminal import Terminal, defused, plain
from plugman.policy.documents import add_policy_file
from plugman.system.errors import PlugmanError, Reporter, UsageError, did_you_mean
from plugman.system.text import MASK, without_logins

_GIVEN = "plugman.flags"
_ALIASES = {"add": "install", "uninstall": "remove"}
_F = TypeVar("_F", bound=Callable[..., Any])


def _shared(*names: str, **settings: Any) -> Callable[[_F], _F]:
    """Declare an option that goes into `Flags`, so that it may stand before or after a command."""

    def remember(ctx: click.Context, parameter: click.Parameter, value: Any) -> None:
        if value:
            ctx.meta.setdefault(_GIVEN, {})[parameter.name] = value

    return click.option(*names, expose_value=False, callback=remember, **settings)


def _moment(text: str) -> float:
    """Parse a date or time into a timestamp, in UTC unless it names a zone."""
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise click.BadParameter("write it as `2026-03-01` or `2026-03-01T12:00Z`") from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


_AS_OF = "Choose versions as they stood on this date (UTC unless it names a zone)."
as_of_option = _shared("--as-of", metavar="DATE", type=_moment, help=_AS_OF)
local_option = _shared(
    "--local", is_flag=True, help="For you alone, in this project. Git sees no change."
)


def common_options(command: _F) -> _F:
    """Give a finished command the options that every command takes."""
    folder = click.Path(exists=True, file_okay=False, path_type=Path)
    options: list[Callable[[_F], _F]] = [
        _shared("--project", metavar="DIR", type=folder, help="Use the project in this folder."),
        _shared("-g", "--global", "user", is_flag=True, help="Act on your global set of plugins."),
        _shared("--offline", is_flag=True, help="Never open a connection."),
        _shared("--json", is_flag=True, help="Print the result as JSON."),
        _shared("-q", "--quiet", is_flag=True, help="Print only data, warnings and errors."),
        _shared("-v", "--verbose", is_flag=True, help="Say more about what happens."),
    ]
    for option in options:
        option(command)
    return command


class _ProjectCommand(click.Command):
    """A command that takes the common options, and gets their `ProjectState` and `Terminal`."""

    def __init__(self, *arguments: Any, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        common_options(self)

    def invoke(self, ctx: click.Context) -> None:
        assert self.callback
        named = [*ctx.params.get("ids", ()), *map(str, ctx.params.get("editables", ()))]
        command = _ALIASES.get(name := ctx.command_path.partition(" ")[2], name)
        perform(functools.partial(self.callback, **ctx.params), flags_of(ctx), command, named)


class _ProjectGroup(click.Group):
    command_class = _ProjectCommand


def project_command(name: str, **settings: Any) -> Callable[[Callable[..., None]], click.Command]:
    return click.command(name, cls=_ProjectCommand, **settings)


def project_group(name: str) -> Callable[[Callable[..., None]], click.Group]:
    """Declare a group whose commands are project commands. It takes the common options too."""
    return lambda function: common_options(click.group(name, cls=_ProjectGroup)(function))


def examples(*lines: str) -> Callable[[_F], _F]:
    """End the command's help with these command lines."""

    def add(function: _F) -> _F:
        # click does not rewrap a paragraph that starts with a backspace.
        heading = "\b\nExamples:" if lines[1:] else "\b\nExample:"
        section = "\n  ".join([heading, *lines])
        function.__doc__ = f"{inspect.getdoc(function)}\n\n{section}"
        return function

    return add


def flags_of(ctx: click.Context) -> Flags:
    """Return the shared options that have been given so far."""
    return Flags(**ctx.meta.get(_GIVEN, {}))


def policy_option(function: _F) -> _F:
    """Add `--policy`, whose files then apply to the whole process."""

    def obey(ctx: click.Context, parameter: click.Parameter, paths: tuple[str, ...]) -> None:
        for path in paths:
            if not path:
                raise click.BadParameter("it names no file")
            add_policy_file(path)

    about = "Also obey this policy, written like Claude Code's managed settings."
    return click.option(
        "--policy", metavar="FILE", multiple=True, expose_value=False, callback=obey, help=about
    )(function)


def approval_options(function: Callable[..., None]) -> Callable[..., None]:
    """Add `--yes`, `--strict` and `--policy`, and pass the first two as `approval`."""

    @click.option("-y", "--yes", is_flag=True, help="Approve changes in what plugins can run.")
    @click.option("--strict", is_flag=True, help="Fail on warnings about a plugin's content.")
    @policy_option
    @functools.wraps(function)
    def call(*context: Any, yes: bool, strict: bool, **arguments: Any) -> None:
        from plugman.resolve.approval import ApprovalOptions

        function(*context, approval=ApprovalOptions(yes, strict), **arguments)

    return call


def plugin_ids(*, required: bool = True) -> Callable[[_F], _F]:
    """Add the argument `ids`: any number of the project's plugins."""
    metavar = "ID..." if required else "[ID]..."
    return click.argument(
        "ids", nargs=-1, required=required, metavar=metavar, shell_complete=locked_id
    )


class _LazyGroup(click.Group):
    """A group that imports only the command that runs, and reports every failure."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(name for section in commands.SECTIONS.values() for name in section)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """List the commands by section, ahead of the options."""
        for title, section in commands.SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(f"{name:11}", about) for name, about in section.items()])
        click.Command.format_options(self, ctx, formatter)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        name = _ALIASES.get(cmd_name, cmd_name)
        if name in self.commands or name not in self.list_commands(ctx):
            return self.commands.get(name)
        module = importlib.import_module(f"{commands.__name__}.{commands.MODULES.get(name, name)}")
        found = (each for each in vars(module).values() if isinstance(each, click.Command))
        return next(each for each in found if each.name == name)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        # click would look for likely spellings only among the commands that are loaded.
        if not ctx.resilient_parsing and self.get_command(ctx, args[0]) is None:
            hints = did_you_mean(args[0], [*self.list_commands(ctx), *_ALIASES])
            message = f"there is no command `{args[0]}`"
            raise UsageError(message, *hints or ("`plugman --help` lists them",))
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with reporting_failure():
            try:
                return super().invoke(ctx)
            except click.Abort:
                click.echo(err=True)
                raise KeyboardInterrupt from None
            except click.UsageError as error:
                said = error.format_message()
                lines = without_logins(said, MASK).split("\n")
                message = "\n".join(defused(plain(line.expandtabs())) for line in lines)
                raise error if message == said else click.UsageError(message, error.ctx) from None


@common_options
@click.group(
    cls=_LazyGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 80},
)
@click.version_option(__version__, message="plugman %(version)s")
def app() -> None:
    """A package manager for Claude Code plugins.

    \b
    Example:
      plugman install code-review@claude-plugins-official
    """


@common_options
@app.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@examples(
    'eval "$(plugman completions bash)"',
    "plugman completions fish > ~/.config/fish/completions/plugman.fish",
)
@click.pass_context
def completions(ctx: click.Context, shell: str) -> None:
    """Print the script that completes commands and plugin ids."""
    from click.shell_completion import get_completion_class

    completion = get_completion_class(shell)
    assert completion
    script = completion(app, {}, "plugman", "_PLUGMAN_COMPLETE").source()
    if flags_of(ctx).json:
        Terminal().json({"script": script})
    else:
        click.echo(script)


def locked_id(ctx: click.Context, _: click.Parameter, typed: str) -> list[str]:
    """Complete the id of a locked plugin in the shell."""
    flags = flags_of(ctx)
    state = flags.for_command(flags.state(Reporter()), str(ctx.info_name)).state(Reporter())
    with suppress(PlugmanError, OSError):
        ids = sorted(map(str, state.merged.require_locked()[1]))
        return [id for id in ids if id.startswith(typed)]
    return []


def catalog_id(ctx: click.Context, _: click.Parameter, typed: str) -> list[str]:
    """Complete the id of a plugin in a cached catalog in the shell."""
    from plugman.resolve.search import catalog_ids

    return [id for id in catalog_ids(flags_of(ctx).state(Reporter())) if id.startswith(typed)]
