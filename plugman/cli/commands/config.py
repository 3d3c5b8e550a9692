import os
import sys
from collections.abc import Sequence

import click

from plugman.cli.layout import show_table
from plugman.cli.options import common_options, examples, in_project
from plugman.cli.terminal import Piece, Styled, Terminal
from plugman.context import ProjectState
from plugman.model import shell
from plugman.model.documents import Json, decode
from plugman.model.errors import PlugmanError, UsageError
from plugman.model.variables import as_text
from plugman.ops import config
from plugman.runtime.options import Option


@click.group("config")
@common_options
def command() -> None:
    """Set the options that plugins ask for."""


@command.command("set", context_settings={"ignore_unknown_options": True})
@click.argument("id")
@click.argument("key")
@click.argument("values", nargs=-1, metavar="[VALUE]...")
@click.option("--from-env", metavar="VARIABLE", help="Take the value from this variable.")
@click.option("--local", is_flag=True, help="For this project alone.")
@examples(
    "plugman config set deploy-kit region eu-west-1",
    "plugman config set deploy-kit region us-east-1 --local",
    "plugman config set deploy-kit token --from-env DEPLOY_TOKEN",
)
@in_project
def set_(
    state: ProjectState,
    terminal: Terminal,
    id: str,
    key: str,
    values: tuple[str, ...],
    from_env: str | None,
    local: bool,
) -> None:
    """Set an option, for every project that has this plugin.

    With no VALUE it prompts, or reads stdin; a secret is never a VALUE.
    """
    # `KEY=VALUE` must not be mistaken for a key, which an error would repeat.
    key, has_value, value = key.partition("=")
    values = (value, *values) if has_value else values

    def ask(option: Option) -> Sequence[str]:
        if values and (option.is_sensitive or from_env):
            why = "is sensitive" if option.is_sensitive else "comes from `--from-env`"
            raise UsageError(
                f"`{option.name}` {why}, so its value may not be on the command line",
                "leave the value out to be asked for it, pipe it in, or use `--from-env VARIABLE`",
            )
        if values:
            return values
        text = _unseen(option, from_env).rstrip("\r\n")
        return text.splitlines() if option.is_multiple else [text]

    name = config.write(state, id, key, ask, is_local=local).name
    terminal.result({"set": name}, f"Set `{name}`")


@command.command("get")
@click.argument("id")
@click.argument("key", required=False)
@examples("plugman config get deploy-kit")
@in_project
def get(state: ProjectState, terminal: Terminal, id: str, key: str | None) -> None:
    """Show one option or all of them. A secret is shown only as set or not."""
    settings = config.read(state, id, key)
    if terminal.wants_json:
        terminal.json({"options": list(map(_as_json, settings))})
    elif key is None and settings:
        show_table(terminal, list(map(_row, settings)))
    elif key is None:
        terminal.note(f"`{id}` has no options")
    elif shown := _shown(settings[0]):
        terminal.line(shown)
    else:
        raise PlugmanError(
            f"`{key}` is not set", f"run `plugman config set {shell.join([id, key])}`"
        )
    for name in (each.option.name for each in settings if each.is_missing):
        terminal.warn(
            f"`{name}` is required and not set",
            f"run `plugman config set {shell.join([id, name])}`",
        )


@command.command("unset")
@click.argument("id")
@click.argument("key")
@click.option("--local", is_flag=True, help="Only this project's own value.")
@examples("plugman config unset deploy-kit region")
@in_project
def unset(state: ProjectState, terminal: Terminal, id: str, key: str, local: bool) -> None:
    """Forget this project's own value, or else the one that projects share."""
    name = config.clear(state, id, key, is_local=local).name
    terminal.result({"unset": name}, f"Unset `{name}`")


def _unseen(option: Option, variable: str | None) -> str:
    """A value from where no process list or shell history shows it."""
    if variable is not None:
        if variable not in os.environ:
            hint = "give `--from-env` the variable's name, without `$`"
            raise PlugmanError("the variable for `--from-env` is not set", hint)
        return os.environ[variable]
    if sys.stdin.isatty():
        return str(click.prompt(option.name, hide_input=option.is_sensitive, err=True))
    return decode(sys.stdin.buffer.read(), "stdin")


def _shown(setting: config.Setting) -> str:
    if setting.value is None:
        return "(hidden)" if setting.is_set else ""
    return as_text(setting.value)


def _row(setting: config.Setting) -> list[Piece]:
    note = "" if setting.is_set or setting.value is None else " (default)"
    note = " (this project only)" if setting.is_local else note
    about = Styled(str(setting.option.declared.get("description", "")), "dim")
    return [setting.option.name, (_shown(setting) or "(not set)") + note, about]


def _as_json(setting: config.Setting) -> Json:
    option, value, is_set, _, is_local = setting
    facts = {"required": option.is_required, "sensitive": option.is_sensitive, "set": is_set}
    return {"key": option.name, "type": option.type, "value": value, **facts, "local": is_local}
