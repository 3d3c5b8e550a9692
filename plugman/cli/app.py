"""The `plugman` group."""

import importlib
from typing import Any

import click

from plugman import __version__
from plugman.cli import commands
from plugman.cli.options import common_options
from plugman.cli.session import reporting_failure
from plugman.cli.terminal import defused, plain
from plugman.model.errors import UsageError, did_you_mean
from plugman.model.text import MASK, without_logins

_ALIASES = {"add": "install", "uninstall": "remove"}


class _LazyGroup(click.Group):
    """Imports only the command that runs."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(name for section in commands.SECTIONS.values() for name in section)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, section in commands.SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(f"{name:11}", about) for name, about in section.items()])

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        name = _ALIASES.get(cmd_name, cmd_name)
        if name not in self.list_commands(ctx):
            return None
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


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="plugman %(version)s")
@common_options
def app() -> None:
    """A package manager for Claude Code plugins.

    \b
    Example:
      plugman install code-review@claude-plugins-official
    """
