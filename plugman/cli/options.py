"""The options that commands share. They may stand before or after the command's name."""

import functools
import inspect
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar

import click

from plugman.cli.session import Flags, perform
from plugman.store.managed_settings import add_policy_file

_GIVEN = "plugman.flags"
_F = TypeVar("_F", bound=Callable[..., Any])


def _shared(*names: str, **settings: Any) -> Callable[[_F], _F]:
    def remember(ctx: click.Context, parameter: click.Parameter, value: Any) -> None:
        if value:
            ctx.meta.setdefault(_GIVEN, {})[parameter.name] = value

    return click.option(*names, expose_value=False, callback=remember, **settings)


def _moment(text: str) -> float:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise click.BadParameter("write it as `2026-03-01` or `2026-03-01T12:00Z`") from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def as_of_option(function: _F) -> _F:
    about = "Resolve against upstream as it stood then (UTC unless a zone is given)."
    return _shared("--as-of", metavar="DATE", type=_moment, help=about)(function)


def local_option(function: _F) -> _F:
    about = "For you alone, in this project. Git sees no change."
    return _shared("--local", is_flag=True, help=about)(function)


def common_options(function: _F) -> _F:
    folder = click.Path(exists=True, file_okay=False, path_type=Path)
    options: list[Callable[[_F], _F]] = [
        _shared("--project", metavar="DIR", type=folder, help="Use the project in this folder."),
        _shared(
            "-g", "--global", "user", is_flag=True, help="Use your own set, loaded everywhere."
        ),
        _shared("--offline", is_flag=True, help="Never open a connection."),
        _shared("--json", is_flag=True, help="Print the result as JSON."),
        _shared("-q", "--quiet", is_flag=True, help="Print only data, warnings and errors."),
        _shared("-v", "--verbose", is_flag=True, help="Say more about what happens."),
    ]
    for option in reversed(options):
        function = option(function)
    return function


def in_project(function: Callable[..., None]) -> Callable[..., None]:
    """Add the common options, and pass the `ProjectState` and `Terminal` that they describe."""

    @common_options
    @functools.wraps(function)
    def call(**arguments: Any) -> None:
        perform(functools.partial(function, **arguments), flags_of(click.get_current_context()))

    return call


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
    return Flags(**ctx.meta.get(_GIVEN, {}))


def policy_option(function: _F) -> _F:
    def obey(ctx: click.Context, parameter: click.Parameter, paths: tuple[str, ...]) -> None:
        for path in paths:
            if not path:
                raise click.BadParameter("it names no file")
            add_policy_file(path)

    about = "Also obey this policy, written like Claude Code's managed settings."
    return click.option(
        "--policy", metavar="FILE", multiple=True, expose_value=False, callback=obey, help=about
    )(function)


def approval_options(function: _F) -> _F:
    """Passes `yes` and `strict`."""
    yes = click.option("-y", "--yes", is_flag=True, help="Accept changes in what plugins can run.")
    strict = click.option("--strict", is_flag=True, help="Fail if any plugin has a finding.")
    return yes(strict(policy_option(function)))
