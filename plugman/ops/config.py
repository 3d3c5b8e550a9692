"""Setting a plugin's options, for the runtime and for Claude Code alike."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from plugman.context import ProjectState
from plugman.installer.values.owners import owners_of
from plugman.installer.values.sharing import Group, Groups, Member
from plugman.model.errors import PlugmanError, did_you_mean
from plugman.model.variables import as_text
from plugman.ops.runtime import opened
from plugman.runtime import LoadedPlugin
from plugman.runtime.claude_settings import ClaudeSettings
from plugman.runtime.option_store import OptionStore
from plugman.runtime.options import Option
from plugman.store.environment import Environment
from plugman.store.file_locks import host_files_lock
from plugman.store.owners import Owner, Owners, values_of
from plugman.store.saved_values import HAS_KEYCHAIN, value_key
from plugman.system.programs import find_program, run_captured

_HOST_SECONDS = 120


class Setting(NamedTuple):
    option: Option
    value: Any
    """None if it has none, or is sensitive."""
    is_set: bool
    is_missing: bool
    is_local: bool
    """Whether the value is this project's alone."""


def read(state: ProjectState, id: str, key: str | None = None) -> list[Setting]:
    plugin = _plugin(state, id)
    owner = Owners(plugin.environment).current(plugin.id.name)
    return [
        Setting(
            option,
            None if option.is_sensitive else plugin.value(option),
            plugin.option_store.get(option) is not None,
            plugin.lacks(option),
            owner is not None and _key(option) in owner.own,
        )
        for option in (plugin.options() if key is None else [_option(plugin, key)])
    ]


def write(
    state: ProjectState,
    id: str,
    key: str,
    ask: Callable[[Option], Sequence[str]],
    *,
    is_local: bool = False,
) -> Option:
    """`ask` gives the value's words, once it is known what kind of option this is."""
    plugin = _plugin(state, id)
    if is_local and plugin.environment.name != state.environment.name:
        raise PlugmanError(
            f"{plugin.id} is a global plugin, so it has the same options in every project",
            f"run `plugman install {plugin.id}` to give this project a copy of its own",
        )
    option = _option(plugin, key)
    value = option.parse(ask(option))
    with _editing(state, plugin.environment, plugin.id.name) as (member, group):
        owners, owner = member
        store = _option_store(state, owner)
        in_keyring = option.is_sensitive and store.save_in_keyring(
            option, value, shared=not is_local
        )
        is_for_keychain = in_keyring and HAS_KEYCHAIN
        for_host = None if is_for_keychain else value
        owner.in_keyring |= in_keyring
        if is_local:
            group.share()
            owner.own = sorted({*owner.own, _key(option)})
            owner.shared.pop(_key(option), None)
            owners.save()
            values_of(owner).write({_key(option): for_host})
        else:
            if in_keyring:
                owner.reads_shared_keyring = True
                store.save_in_keyring(option, None, shared=False)
            group.set(owner, _key(option), for_host)
        peers = [] if is_local else filter(group.receives, group.peers)
        sharing = [member, *(each for each in peers if _key(option) not in each.owner.own)]
    handed = [_hand_to_keychain(each, option, value) for each in sharing if is_for_keychain]
    if not all(handed):
        state.reporter.warn("Claude Code does not have the value yet", "enter it in `/plugin`")
    if option.is_sensitive and not in_keyring:
        state.reporter.note("there is no keyring, so it is only in Claude Code's credentials file")
    return option


def clear(state: ProjectState, id: str, key: str, *, is_local: bool = False) -> Option:
    """The project's own value if it has one, else the shared one."""
    name = id.partition("@")[0]
    is_removed = all(each.name != name for each in state.environment.active())
    if is_removed and owners_of(state.environment).current(name):
        # Nothing says any more what kind of option it is.
        server, _, bare = key.rpartition(".")
        for option in (Option(bare, {"sensitive": each}, server or None) for each in (True, False)):
            if _clear(state, state.environment, name, option, is_local):
                return option
    plugin = _plugin(state, id)
    option = _option(plugin, key)
    _clear(state, plugin.environment, plugin.id.name, option, is_local)
    if option.is_sensitive and HAS_KEYCHAIN:
        state.reporter.warn("Claude Code keeps its own copy", "clear it there, in `/plugin`")
    return option


def _clear(
    state: ProjectState, environment: Environment, name: str, option: Option, is_local: bool
) -> bool:
    """Whether there was a value."""
    with _editing(state, environment, name) as ((owners, owner), group):
        group.share()
        key, store, values = _key(option), _option_store(state, owner), values_of(owner)
        is_own, is_shared = key in owner.own, key in group.shared.read()
        if is_local and not is_own:
            raise PlugmanError(
                f"this project has no value of its own for `{option.name}`",
                "leave out `--local` to unset it for every project",
            )
        found = [is_shared or key in values.read()]
        if option.is_sensitive:
            places = [False] if is_own else [False, True]
            found += [store.save_in_keyring(option, None, shared=each) for each in places]
        if not is_own:
            for _, peer in group.peers if option.is_sensitive else ():
                if key in peer.shared and key not in peer.from_before_sharing:
                    _option_store(state, peer).save_in_keyring(option, None, shared=False)
            group.set(owner, key, None)
            return any(found)
        values.write({key: None})
        owner.own.remove(key)
        owner.from_before_sharing = [each for each in owner.from_before_sharing if each != key]
        owners.save()
        Groups(owners).of(name, owner.publisher).share()
        if is_shared:
            state.reporter.note("that was this project's own value; the shared one applies now")
        return any(found)


@contextmanager
def _editing(
    state: ProjectState, environment: Environment, name: str
) -> Iterator[tuple[Member, Group]]:
    with host_files_lock(state.home, state.reporter):
        owners = owners_of(environment)
        owner = owners.current(name)
        if owner is None:
            raise PlugmanError(f"the last change to `{name}` was cut short", "run `plugman sync`")
        yield Member(owners, owner), Groups(owners).of(name, owner.publisher)


def _option_store(state: ProjectState, owner: Owner) -> OptionStore:
    return OptionStore(ClaudeSettings(state.project.root, state.project.root), owner)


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


def _hand_to_keychain(member: Member, option: Option, value: Any) -> bool:
    """On macOS Claude Code keeps secrets in a Keychain item that only it should write."""
    folder = member.owners.environment.project
    if folder is None or not folder.is_dir():
        return True
    if not (claude := find_program("claude")) or option.server is not None:
        return False
    line = [claude, "plugin", "configure", member.owner.id, "--values-stdin"]
    done = run_captured(line, folder, _HOST_SECONDS, stdin=json.dumps({option.key: as_text(value)}))
    return done.returncode == 0
