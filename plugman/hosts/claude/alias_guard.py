"""The `SessionStart` hook that makes a seed's aliases follow managed settings.

Claude Code applies those by id, so a rule for a plugin misses its alias. The hook suspends such an
alias by renaming its key to one that no seed offers, and renames it back once the rule is gone.
It is plain shell, since an image may have no plugman.
"""

from pathlib import Path

from plugman.hosts.base import SEED_ALIAS_PREFIX, SUSPENDED
from plugman.hosts.claude.start_hook import MANAGED_FILES, STARTS, hook_groups
from plugman.model.documents import Json
from plugman.store.claude_files import LOCAL_SETTINGS, read_settings
from plugman.system.json_edit import edit_json

_CHANGED = (
    "Managed settings have changed which of the plugins in the seed may load. "
    "Run /reload-plugins to apply that."
)
_KEY = rf'"[A-Za-z0-9._-]*@{SEED_ALIAS_PREFIX}[0-9a-f]*\({SUSPENDED}\)\?": *true'
_SCRIPT = "; ".join(
    [
        '[ -n "$CLAUDE_CODE_PLUGIN_SEED_DIR" ] || exit 0',
        "set -f; IFS=:; m=",
        f"set -- {MANAGED_FILES}",
        # The main checkout's file applies in its subfolders and worktrees too.
        f'for f in {LOCAL_SETTINGS} "$(git rev-parse --git-common-dir)/../{LOCAL_SETTINGS}"',
        "do for d in $CLAUDE_CODE_PLUGIN_SEED_DIR",
        f"""do for old in $(grep -os '{_KEY}' "$f" | cut -d'"' -f2 | tr '\\n' :)""",
        f"do new=${{old%{SUSPENDED}}}",
        # A link to the marketplace's folder, which gives the published id.
        'c=$d/cache/${new#*@}; [ -e "$c" ] || continue',
        """id=${new%@*}@$(readlink "$c" || echo '[^"]*')""",
        'grep -RqsE "\\"$id\\"\\s*:\\s*(true|false)" "$@" && '
        f'! grep -RqsF "$new" "$@" && new=$new{SUSPENDED}',
        '[ "$old" = "$new" ] || '
        '{ sed -i "s/\\"$old\\"/\\"$new\\"/" "$(readlink -f "$f")" && m=1; }',
        "done; done; done 2>/dev/null",
        f"""[ -z "$m" ] || echo '{{"systemMessage": "{_CHANGED}"}}'""",
    ]
)
GUARD = {"matcher": STARTS, "hooks": [{"type": "command", "command": _SCRIPT}]}


def has_guard(settings: Path) -> bool:
    return GUARD in (hook_groups(read_settings(settings), "SessionStart") or [])


def set_guard(settings: Path, wanted: bool) -> None:
    def change(values: Json) -> None:
        if (groups := hook_groups(values, "SessionStart")) is None:
            return
        hooks = values.setdefault("hooks", {})
        hooks["SessionStart"] = [*groups, GUARD] if wanted else [g for g in groups if g != GUARD]
        if not hooks["SessionStart"]:
            del hooks["SessionStart"]
        if not hooks:
            del values["hooks"]

    if has_guard(settings) != wanted:
        edit_json(settings, change)
