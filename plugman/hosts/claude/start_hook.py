"""The `SessionStart` hook that runs the start-up check.

It is the same text in every settings file, because Claude Code runs identical handlers once.
"""

import json
from contextlib import suppress
from pathlib import Path

from plugman.hosts.claude.scope import Scope
from plugman.model.documents import Json, as_object
from plugman.model.errors import Invalid
from plugman.store.claude_files import LOCAL_SETTINGS, ClaudeFiles, read_settings
from plugman.store.config import syncs_automatically
from plugman.store.environment import Environment
from plugman.store.launcher import Launcher, shell_command
from plugman.system.json_edit import edit_json, read_json

_ARGUMENTS = "hook session-start"
_MISSING = (
    "This project locks its plugins with plugman, which is missing here or too old, so you may not "
    "have the plugins that your team has. Install plugman with pipx, as its README says, then run "
    "`plugman sync` and /reload-plugins."
)
_HANDLER = {
    "type": "command",
    "command": f"{shell_command(_ARGUMENTS)}; "
    '[ ! -f plugman.toml ] || [ "$PLUGMAN_AUTO_SYNC" = 0 ] || '
    f"echo '{json.dumps({'systemMessage': _MISSING})}'",
    "timeout": 15,
}
_GROUP = {"matcher": "startup|resume|clear", "hooks": [_HANDLER]}


class StartCheck:
    """The hook in the user's own settings, and the launcher through which it finds plugman."""

    def __init__(self, environment: Environment, scope: Scope, files: ClaudeFiles) -> None:
        self._environment = environment
        self._scope = scope
        self._launcher = Launcher(files)

    def is_up_to_date(self) -> bool:
        return self._launcher.is_up_to_date() and not self._lacks_hook()

    def install(self) -> None:
        self._launcher.write()
        ejected_file(self._environment).unlink(missing_ok=True)
        if self._lacks_hook():
            add_hook(self._scope.settings)

    def uninstall(self) -> None:
        remove_hook(self._scope.settings)

    def _lacks_hook(self) -> bool:
        """The main checkout's runs in its worktrees and subfolders too."""
        main_root = self._scope.main_root
        files = [self._scope.settings, *([main_root / LOCAL_SETTINGS] if main_root else [])]
        return not any(map(has_hook, files)) and syncs_automatically(self._environment.home)


def ejected_file(environment: Environment) -> Path:
    """While it exists, no hook syncs the project, not even one that the team has committed."""
    return environment.folder / "ejected"


def has_hook(settings: Path) -> bool:
    return _GROUP in (_groups(read_settings(settings)) or [])


def is_only_hook(hooks: object) -> bool:
    return hooks == {"SessionStart": [_GROUP]}


def require_editable(settings: Path) -> None:
    if _groups(read_json(settings)) is None:
        raise Invalid(
            f"`hooks` in `{settings}` must be an object, and its `SessionStart` a list",
            "fix that file; plugman has left it as it is",
        )


def add_hook(settings: Path) -> None:
    """Another version's hook is replaced."""

    def change(values: Json) -> None:
        if _GROUP not in (groups := _groups(values) or []):
            values.setdefault("hooks", {})["SessionStart"] = [*_without_ours(groups), _GROUP]

    require_editable(settings)
    edit_json(settings, change)


def remove_hook(settings: Path) -> None:
    """A file that held nothing else goes too."""

    def change(values: Json) -> None:
        groups = _groups(values) or []
        if (kept := _without_ours(groups)) == groups:
            return
        values["hooks"]["SessionStart"] = kept
        if not kept:
            del values["hooks"]["SessionStart"]
        if not values["hooks"]:
            del values["hooks"]

    had_content = bool(read_json(settings))
    edit_json(settings, change)
    if had_content and not read_json(settings) and not settings.is_symlink():
        with suppress(OSError):
            settings.unlink()
            settings.parent.rmdir()


def _groups(settings: Json) -> list[object] | None:
    """None if the settings have something else in their place."""
    hooks = settings.get("hooks", {})
    groups = hooks.get("SessionStart", []) if isinstance(hooks, dict) else None
    return groups if isinstance(groups, list) else None


def _without_ours(groups: list[object]) -> list[object]:
    kept = []
    for group in groups:
        handlers = as_object(group).get("hooks")
        if not (isinstance(handlers, list) and any(map(_is_ours, handlers))):
            kept.append(group)
        elif others := [each for each in handlers if not _is_ours(each)]:
            kept.append(as_object(group) | {"hooks": others})
    return kept


def _is_ours(handler: object) -> bool:
    return f'/plugman" {_ARGUMENTS} ' in str(as_object(handler).get("command"))
