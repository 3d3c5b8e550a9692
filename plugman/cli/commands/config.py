"""`plugman config`: setting a plugin's options, for the runtime and for Claude Code alike."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from plugman.cli.app import examples, project_group
from plugman.cli.terminal import Piece, Styled, Terminal, show_table
from plugman.context import ProjectState
from plugman.project.selection import withheld_in
from plugman.runtime import LoadedPlugin, opened
from plugman.steps import take
from plugman.store.environment import GLOBAL_NAME, Environment, split_id
from plugman.store.home import host_files_lock
from plugman.store.project import Project
from plugman.sync.plan import served_hosts
from plugman.sync.wanted import obeying_policy
from plugman.system.documents import Json, decode
from plugman.system.errors import PlugmanError, UsageError, did_you_mean
from plugman.system.programs import find_program, run_captured
from plugman.system.snapshot import Snapshot
from plugman.system.text import as_text, shell_join
from plugman.values.merge import Merge
from plugman.values.options import Option, OptionStore, save_in_keyring
from plugman.values.saved import HAS_KEYCHAIN, Member, ValueGroup, ValueRecord

_HOST_SECONDS = 120


def write(
    state: ProjectState, plugin: LoadedPlugin, option: Option, value: Any, *, is_local: bool
) -> None:
    """Set an option for every project, or for this one alone."""
    key, reporter = option.value_key, state.reporter
    with _editing(_scope(state, plugin), plugin.id.name, option) as (merge, group, member):
        account = member.keyring if is_local else group.id
        in_keyring = option.is_sensitive and save_in_keyring(account, option, value)
        is_for_keychain = in_keyring and HAS_KEYCHAIN
        group.has_hidden_secrets |= in_keyring
        if is_local:
            merge.set_own(member, key, None if is_for_keychain else value)
        else:
            _forget_own(merge, member, option)
            member.reads_keyring |= in_keyring
            for each in (group.id, member.id):
                merge.saved.write(each, key, None if is_for_keychain else value)
        owner = group.owner_of(member, key)
        if key in merge.managed.get(member.managed_id or "", {}):
            reporter.warn(f"your administrator has set `{option.name}`, and that value applies")
        elif owner not in (None, member):
            reporter.note("this worktree goes on using the main checkout's own value")
        installed = [each for each in group.trusted() | {member} if each.state == "installed"]
        source = member if is_local else None
        ids = sorted(each.id for each in installed if group.owner_of(each, key) is source)
    # With or without a keyring: once Claude Code has a Keychain item, it reads no credentials file.
    for id in ids if option.is_sensitive and HAS_KEYCHAIN else ():
        _hand_to_keychain(state, id, option, value)
    if option.is_sensitive and not in_keyring:
        reporter.note("there is no keyring, so it is in Claude Code's credentials file")


def clear(state: ProjectState, id: str, key: str, *, is_local: bool) -> Option:
    """Forget the project's own value if it has one, else the shared one, and return the option."""
    name = id.partition("@")[0]
    active = obeying_policy(state, state.environment.active())
    is_removed = all(each.name != name for each in active.keys() - withheld_in(active).keys())
    if is_removed and ValueRecord(state.home).current(state.environment.name, name):
        # Nothing says any more what kind of option it is.
        server, _, bare = key.rpartition(".")
        for option in (Option(bare, {"sensitive": each}, server or None) for each in (True, False)):
            if _clear(state, name, option, is_local):
                return option
    plugin = _plugin(state, id)
    option = _option(plugin, key)
    _clear(_scope(state, plugin), plugin.id.name, option, is_local)
    return option


def _clear(state: ProjectState, name: str, option: Option, is_local: bool) -> bool:
    """Forget one value, and return whether there was any."""
    with _editing(state, name, option) as (merge, group, member):
        key = option.value_key
        is_shared = key in merge.saved.read(group.id)
        if owner := group.owner_of(member, key):
            _forget_own(merge, owner, option)
            if is_shared:
                state.reporter.note("that was this project's own value; the shared one applies now")
            return True
        if is_local:
            raise PlugmanError(
                f"this project has no value of its own for `{option.name}`",
                "leave out `--local` to unset it for every project",
            )
        found = [is_shared, _forget_own(merge, member, option)]
        merge.saved.write(group.id, key, None)
        if option.is_sensitive:
            copies = (
                m for m in group.members.values() if key in m.base and key not in m.own + m.keeps
            )
            found += (
                save_in_keyring(e, option, None) for e in (group.id, *(m.keyring for m in copies))
            )
        return any(found)


def _forget_own(merge: Merge, member: Member, option: Option) -> bool:
    """Delete a project's own value, and return whether the keyring had one."""
    member.own = [each for each in member.own if each != option.value_key]
    member.keeps = [each for each in member.keeps if each != option.value_key]
    merge.saved.write(member.own_id, option.value_key, None)
    return option.is_sensitive and save_in_keyring(member.keyring, option, None)


@contextmanager
def _editing(
    state: ProjectState, name: str, option: Option
) -> Iterator[tuple[Merge, ValueGroup, Member]]:
    """Yield a plugin's values for an edit, and then hand them out to every project that has it."""
    with host_files_lock(state.home, state.reporter), Snapshot():
        merge = Merge(state)
        if (group := merge.record.current(state.environment.name, name)) is None:
            raise PlugmanError(f"the last change to `{name}` was cut short", "run `plugman sync`")
        if not merge.saved.can_read(option.value_key):
            merge.saved.require_readable()
        merge.collect(group)
        merge.set_predecessor_aside(group)
        merge.save()
        yield merge, group, group.members[state.environment.name]
        merge.hand_out(group)
        take(merge.steps())


def _scope(state: ProjectState, plugin: LoadedPlugin) -> ProjectState:
    """Return the state of the set that a plugin is from: the project's, or the global one."""
    is_here = plugin.environment.name == state.environment.name
    return state if is_here else state.for_project(Project.of_user(state.home))


def _plugin(state: ProjectState, id: str) -> LoadedPlugin:
    with opened(state) as runtime:
        return runtime.plugin(id)


def _option(plugin: LoadedPlugin, key: str) -> Option:
    """Return the option that a key names: `SERVER.KEY`, or a `KEY` that only one option has."""
    options = plugin.options()
    found = [o for o in options if o.name == key] or [o for o in options if o.key == key]
    if len(found) > 1:
        names = " or ".join(f"`{option.name}`" for option in found)
        raise PlugmanError(f"{plugin.id} has several options called `{key}`", f"say {names}")
    if not found:
        hints = did_you_mean(key, (option.name for option in options))
        listing = f"`plugman config get {plugin.id}` lists them"
        raise PlugmanError(f"{plugin.id} has no option `{key}`", *hints or (listing,))
    return found[0]


def _hand_to_keychain(state: ProjectState, id: str, option: Option, value: Any) -> None:
    """Have Claude Code save a secret in its macOS Keychain item, and warn if it does not."""
    environment = Environment(state.home, split_id(id).marketplace)
    folder = environment.project
    if folder is None or not folder.is_dir() or "claude" not in served_hosts(environment):
        return
    if (claude := find_program("claude")) and option.server is None:
        line = [claude, "plugin", "configure", id, "--values-stdin"]
        values = json.dumps({option.key: as_text(value)})
        if run_captured(line, folder, _HOST_SECONDS, stdin=values).returncode == 0:
            return
    where = "the global set" if environment.name == GLOBAL_NAME else f"`{folder}`"
    message = f"Claude Code does not have the value yet for {where}"
    state.reporter.warn(message, "enter it in `/plugin` there, once the plugin is enabled")


@project_group("config")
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
    plugin = _plugin(state, id)
    if local and plugin.environment.name != state.environment.name:
        raise PlugmanError(
            f"{plugin.id} is a global plugin, so it has the same options in every project",
            f"run `plugman install {plugin.id}` to give this project a copy of its own",
        )
    option = _option(plugin, key)
    if values and (option.is_sensitive or from_env):
        why = "is sensitive" if option.is_sensitive else "comes from `--from-env`"
        raise UsageError(
            f"`{option.name}` {why}, so its value may not be on the command line",
            "leave the value out to be asked for it, pipe it in, or use `--from-env VARIABLE`",
        )
    if not values:
        text = _unseen(option, from_env).rstrip("\r\n")
        values = tuple(text.splitlines()) if option.is_multiple else (text,)
    write(state, plugin, option, option.parse(values), is_local=local)
    terminal.result({"set": option.name}, f"Set `{option.name}`")


@command.command("get")
@click.argument("id")
@click.argument("key", required=False)
@examples("plugman config get deploy-kit")
def get(state: ProjectState, terminal: Terminal, id: str, key: str | None) -> None:
    """Show one option or all of them. A secret is shown only as set or not."""
    plugin = _plugin(state, id)
    store = plugin.option_store
    options = plugin.options() if key is None else [_option(plugin, key)]
    settings = [_setting(store, each) for each in options]
    if terminal.wants_json:
        terminal.json({"options": settings})
    elif key is None and options:
        show_table(terminal, list(map(_row, options, settings)))
    elif key is None:
        terminal.note(f"`{id}` has no options")
    elif shown := _shown(settings[0]):
        terminal.line(shown)
    else:
        raise PlugmanError(f"`{key}` is not set", _how_to_set(id, key))
    for option in filter(store.lacks, options):
        terminal.warn(f"`{option.name}` is required and not set", _how_to_set(id, option.name))


@command.command("unset")
@click.argument("id")
@click.argument("key")
@click.option("--local", is_flag=True, help="Only this project's own value.")
@examples("plugman config unset deploy-kit region")
def unset(state: ProjectState, terminal: Terminal, id: str, key: str, local: bool) -> None:
    """Forget this project's own value, or else the one that projects share."""
    option = clear(state, id, key, is_local=local)
    terminal.result({"unset": option.name}, f"Unset `{option.name}`")
    if option.is_sensitive and HAS_KEYCHAIN:
        hint = "clear it in `/plugin`, while the plugin is installed"
        terminal.warn("Claude Code keeps its own copy", hint)


def _unseen(option: Option, variable: str | None) -> str:
    """Read a value from where no process list or shell history shows it."""
    if variable is not None:
        if variable not in os.environ:
            hint = "give `--from-env` the variable's name, without `$`"
            raise PlugmanError("the variable for `--from-env` is not set", hint)
        return os.environ[variable]
    if sys.stdin.isatty():
        return str(click.prompt(option.name, hide_input=option.is_sensitive, err=True))
    return decode(sys.stdin.buffer.read(), "stdin")


def _how_to_set(id: str, key: str) -> str:
    return f"run `plugman config set {shell_join([id, key])}`"


def _setting(store: OptionStore, option: Option) -> Json:
    """Describe an option as `config get` shows it, without the value if it is sensitive."""
    return {
        "key": option.name,
        "type": option.type,
        "value": None if option.is_sensitive else store.value(option),
        "required": option.is_required,
        "sensitive": option.is_sensitive,
        "set": store.get(option) is not None,
        "local": store.is_local(option),
    }


def _shown(setting: Json) -> str:
    if setting["value"] is None:
        return "(hidden)" if setting["set"] else ""
    return as_text(setting["value"])


def _row(option: Option, setting: Json) -> list[Piece]:
    note = "" if setting["set"] or setting["value"] is None else " (default)"
    note = " (this project only)" if setting["local"] else note
    about = Styled(str(option.declared.get("description", "")), "dim")
    return [option.name, (_shown(setting) or "(not set)") + note, about]
