"""Setting a plugin's options, for the runtime and for Claude Code alike."""

import json
import subprocess
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from plugman.context import ProjectState
from plugman.installer.values.owners import owners_of, save_value
from plugman.model.errors import PlugmanError, did_you_mean
from plugman.model.variables import as_text
from plugman.ops.runtime import opened
from plugman.runtime import LoadedPlugin
from plugman.runtime.claude_settings import ClaudeSettings
from plugman.runtime.option_store import OptionStore
from plugman.runtime.options import Option
from plugman.store.environment import Environment
from plugman.store.file_locks import host_files_lock
from plugman.store.owners import values_of
from plugman.store.saved_values import value_key
from plugman.system.programs import find_program, safe_environment


class Setting(NamedTuple):
    option: Option
    value: Any
    """None if it has none, or is sensitive."""
    is_set: bool
    is_missing: bool


def read(state: ProjectState, id: str, key: str | None = None) -> list[Setting]:
    plugin = _plugin(state, id)
    return [
        Setting(
            option,
            None if option.is_sensitive else plugin.value(option),
            plugin.option_store.get(option) is not None,
            plugin.lacks(option),
        )
        for option in (plugin.options() if key is None else [_option(plugin, key)])
    ]


def write(state: ProjectState, id: str, key: str, ask: Callable[[Option], Sequence[str]]) -> Option:
    """`ask` gives the value's words, once it is known what kind of option this is."""
    plugin = _plugin(state, id)
    option = _option(plugin, key)
    value = option.parse(ask(option))
    is_in_keyring = option.is_sensitive and plugin.option_store.save_in_keyring(option, value)
    is_for_keychain = is_in_keyring and sys.platform == "darwin"
    for_host = None if is_for_keychain else value
    _save(state, plugin.environment, plugin.id.name, option, for_host, in_keyring=is_in_keyring)
    if is_for_keychain:
        _hand_to_keychain(state, plugin, option, value)
    if option.is_sensitive and not is_in_keyring:
        state.reporter.note("there is no keyring, so it is only in Claude Code's credentials file")
    return option


def clear(state: ProjectState, id: str, key: str) -> Option:
    if option := _clear_left_behind(state, id.partition("@")[0], key):
        return option
    plugin = _plugin(state, id)
    option = _option(plugin, key)
    if option.is_sensitive:
        plugin.option_store.save_in_keyring(option, None)
        if sys.platform == "darwin":
            state.reporter.warn("Claude Code keeps its own copy", "clear it there, in `/plugin`")
    _save(state, plugin.environment, plugin.id.name, option, None)
    return option


def _clear_left_behind(state: ProjectState, name: str, key: str) -> Option | None:
    """Of a plugin that has been removed, so that nothing says what kind of option it is."""
    owner, root = owners_of(state.environment).current(name), state.project.root
    if owner is None or any(id.name == name for id in state.environment.active()):
        return None
    server, _, bare = key.rpartition(".")
    option_store = OptionStore(ClaudeSettings(root, root), owner.id, owner.keyring)
    for option in (Option(bare, {"sensitive": each}, server or None) for each in (True, False)):
        was_in_keyring = option.is_sensitive and option_store.save_in_keyring(option, None)
        if was_in_keyring or _key(option) in values_of(owner).read():
            _save(state, state.environment, name, option, None)
            return option
    return None


def _plugin(state: ProjectState, id: str) -> LoadedPlugin:
    with opened(state) as runtime:
        return runtime.plugin(id)


def _option(plugin: LoadedPlugin, key: str) -> Option:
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


def _key(option: Option) -> str:
    return value_key(option.key, option.server, is_secret=option.is_sensitive)


def _save(
    state: ProjectState,
    environment: Environment,
    name: str,
    option: Option,
    value: Any,
    *,
    in_keyring: bool = False,
) -> None:
    """None deletes it."""
    with host_files_lock(state.home, state.reporter):
        owners = owners_of(environment)
        owner = owners.current(name)
        if owner is None:
            raise PlugmanError(f"the last change to `{name}` was cut short", "run `plugman sync`")
        owner.in_keyring |= in_keyring
        save_value(owners, owner, _key(option), value)


def _hand_to_keychain(
    state: ProjectState, plugin: LoadedPlugin, option: Option, value: Any
) -> None:
    """On macOS Claude Code keeps secrets in a Keychain item that only it should write."""
    if (claude := find_program("claude")) and option.server is None:
        line = [claude, "plugin", "configure", plugin.host_id, "--values-stdin"]
        given = json.dumps({option.key: as_text(value)}).encode()
        done = subprocess.run(
            line, input=given, capture_output=True, cwd=state.project.root, env=safe_environment()
        )
        if done.returncode == 0:
            return
    state.reporter.warn("Claude Code does not have the value yet", "enter it there, in `/plugin`")
