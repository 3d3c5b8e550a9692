"""The `SessionStart` hook that makes a seed's aliases follow managed settings.

Claude Code applies those by id, so a rule for a plugin misses its alias. The hook suspends such an
alias by renaming its key to one that no seed offers, and renames it back once the rule is gone.
It is plain shell, since an image may have no plugman.
"""

from functools import partial
from pathlib import Path

from plugman.hosts.base import SEED_ALIAS_PREFIX, SUSPENDED
from plugman.hosts.claude.start_hook import (
    REMOTE_SETTINGS,
    STARTS,
    TELL,
    require_editable,
    set_group,
)
from plugman.model.documents import Json, as_object
from plugman.store.claude_files import LOCAL_SETTINGS
from plugman.system.json_edit import edit_json, would_change

_CHANGED = (
    "Managed settings have changed which of the plugins in the seed may load. "
    "Run /reload-plugins to apply that."
)
_KEY = rf'"[A-Za-z0-9._-]*@{SEED_ALIAS_PREFIX}[0-9a-f]*\({SUSPENDED}\)\?"\s*:\s*true'
_SCRIPT = "; ".join(
    [
        '[ -n "$CLAUDE_CODE_PLUGIN_SEED_DIR" ] || exit 0',
        f"set -- {REMOTE_SETTINGS}",
        # An image runs Linux.
        'for d in /etc/claude-code "$PLUGMAN_MANAGED_SETTINGS_DIR"',
        'do set -- "$@" "$d/managed-settings.json" "$d"/managed-settings.d/*.json; done',
        "set -f; IFS=:; m=",
        # The main checkout's file applies in its subfolders and worktrees too.
        f'for f in {LOCAL_SETTINGS} "$(git rev-parse --git-common-dir)/../{LOCAL_SETTINGS}"',
        f"""do grep -qs enabledPlugins "$@" || grep -qs '[0-9a-f]{SUSPENDED}"' "$f" || continue""",
        "for d in $CLAUDE_CODE_PLUGIN_SEED_DIR",
        f"""do for old in $(grep -os '{_KEY}' "$f" | cut -d'"' -f2 | tr '\\n' :)""",
        f"do new=${{old%{SUSPENDED}}}",
        # A link to the marketplace's folder, which gives the published id.
        'c=$d/cache/${new#*@}; [ -e "$c" ] || continue',
        """id=${new%@*}@$(readlink "$c" || echo '[^"]*')""",
        'grep -qsE "\\"$id\\"\\s*:\\s*(true|false)" "$@" && '
        f'! grep -qsF "\\"$new\\"" "$@" && new=$new{SUSPENDED}',
        '[ "$old" = "$new" ] || '
        '{ sed -i "s/\\"$old\\"/\\"$new\\"/" "$(readlink -f "$f")" && m=1; }',
        "done; done; done 2>/dev/null",
        f"""[ -n "$m" ] || exit 0; m='{_CHANGED}'""",
        TELL,
    ]
)
_GUARD = {"matcher": STARTS, "hooks": [{"type": "command", "command": _SCRIPT}]}


def has_right_guard(settings: Path, wanted: bool) -> bool:
    return not would_change(settings, partial(_set, wanted))


def set_guard(settings: Path, wanted: bool) -> None:
    if wanted:
        require_editable(settings)
    edit_json(settings, partial(_set, wanted))


def without_guard(settings: Json) -> Json:
    """Takes it out only as plugman wrote it."""
    groups = as_object(settings.get("hooks")).get("SessionStart")
    if isinstance(groups, list) and _GUARD in groups:
        groups.remove(_GUARD)
    return settings


def _set(wanted: bool, settings: Json) -> None:
    set_group(settings, "SessionStart", _GUARD if wanted else None, _is_guard)


def _is_guard(handler: object) -> bool:
    command = str(as_object(handler).get("command"))
    return SEED_ALIAS_PREFIX in command and SUSPENDED in command
