"""Finds what makes Claude Code pass over settings that look right to plugman."""

from collections.abc import Iterator
from pathlib import Path

from plugman.context import ProjectState
from plugman.hosts.base import split_id
from plugman.hosts.claude.alias_guard import without_guard
from plugman.hosts.claude.probe import listed_switches
from plugman.hosts.claude.scope import Scope
from plugman.hosts.claude.start_hook import is_only_hook
from plugman.model.diagnostics import Diagnostic
from plugman.model.errors import PlugmanError
from plugman.model.lock.selection import Selection
from plugman.store.claude_files import (
    LOCAL_SETTINGS,
    PLUGINS_VARIABLE,
    ClaudeFiles,
    enabled_plugins,
    read_settings,
)
from plugman.store.environment import is_environment_name


def settings_problems(state: ProjectState, selection: Selection) -> Iterator[Diagnostic]:
    files = ClaudeFiles.locate()
    ids = {id.name: id for id, each in selection.items() if each.enabled}
    if message := _other_plugin_folder(state, files):
        fix = f"set `{PLUGINS_VARIABLE}` to that in `env` of `{files.user_settings}`, and sync"
        yield from (Diagnostic("not-enabled", message, id, fix=fix) for id in ids.values())
    scope = Scope(state.target, files)
    main = [scope.main_root / LOCAL_SETTINGS] if scope.main_root else []
    for path in filter(_has_other_settings, [scope.settings, *main]):
        fix = "run `claude doctor`, and correct the invalid setting that it names"
        try:
            listed = listed_switches(state.project.root)
        except PlugmanError as error:
            message = f"cannot tell whether Claude Code accepts `{path}`: {error.message}"
            yield from (Diagnostic("not-enabled", message, id, fix=fix) for id in ids.values())
            return
        for key, is_on in enabled_plugins(path).items():
            name, marketplace = split_id(key)
            is_ours = name in ids and is_environment_name(marketplace)
            if is_ours and is_on and listed.get(key) is False:
                yield Diagnostic("not-enabled", f"Claude Code ignores `{path}`", ids[name], fix=fix)


def _has_other_settings(path: Path) -> bool:
    """The host drops a whole file for one invalid value, and only it knows every setting."""
    settings = without_guard(read_settings(path))
    own = {"enabledPlugins", *(["hooks"] if is_only_hook(settings.get("hooks")) else [])}
    values = enabled_plugins(path).values()
    return not (settings.keys() <= own and all(isinstance(each, bool) for each in values))


def _other_plugin_folder(state: ProjectState, files: ClaudeFiles) -> str | None:
    """Managed settings that are no files, such as a profile, may name one that plugman missed."""
    managed = state.policy.documents.managed
    named = {each.origin: each.variables.get(PLUGINS_VARIABLE) for each in managed}
    folders = {Path(each).expanduser(): origin for origin, each in named.items() if each}
    if not folders or files.plugins in folders:
        return None
    folder, origin = next(iter(folders.items()))
    return f"`{origin}` makes Claude Code look for plugins in `{folder}`"
