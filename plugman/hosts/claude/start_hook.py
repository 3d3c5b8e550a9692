"""The hooks that run the start-up check in Claude Code, and the shell scripts behind them.

This module only describes them, and touches no file of the user's. A hook names no path of this
machine, since a team or a container may read the same file. Its command only finds plugman or
`plugman-hook.sh`, so it need not change when plugman does. Claude Code runs commands with `sh`, or
with Git Bash on Windows.

Plain `claude -p` shows nothing of a `SessionStart` hook, and only a failure of a `SessionEnd` hook.
So there the first leaves its message in a file, and the second fails with it.
"""

import shlex
import sys
from pathlib import Path
from typing import Literal

import plugman
from plugman.system.documents import Json, as_list, as_object
from plugman.system.errors import Invalid

SCRIPT = "plugman-hook.sh"
TEAM_SCRIPT = f".claude/{SCRIPT}"
TEAM_FILES = (".claude/settings.json", TEAM_SCRIPT, ".claude/.gitattributes")
"""What `init` writes for the team's hook."""
LOCAL_SCRIPT = ".claude/plugman-hook.local.sh"
"""Serves a container that mounts the checkout and has no launcher. Git must ignore it."""

_CONFIG = "${CLAUDE_CONFIG_DIR:-$HOME/.claude}"
_LAUNCHER = "plugins/plugman/plugman"
# Claude Code clears `session-env` of old sessions, so a killed one leaves nothing for good.
_NOTICE = f'"{_CONFIG}/session-env/$CLAUDE_CODE_SESSION_ID/plugman"'
_CHECK = f'"{_CONFIG}/{_LAUNCHER}" hook session-start 2>/dev/null'
_START_COMMANDS = {
    "project": f'{_CHECK} || for script in "${{CLAUDE_PROJECT_DIR:-.}}"/.claude/plugman-hook*.sh; '
    'do [ ! -f "$script" ] || exec /bin/sh "$script"; done',
    # This one runs in any folder, so it uses no script there. It searches as the script does.
    "user": f"{_CHECK} && exit; set -f; IFS=:; for d in $PATH ~/.local/bin; do "
    'case $d/ in "$PWD"/*) [ "$PWD" = ~ ];; /*) ;; *) false;; esac && '
    'PYTHONPATH= "$d/plugman" hook session-start 2>/dev/null && exit; done; true',
    "seed": "IFS=:; for seed in $CLAUDE_CODE_PLUGIN_SEED_DIR; do "
    "case $seed in '~'/*) seed=$HOME${seed#?};; esac; "
    f'[ ! -f "$seed/{SCRIPT}" ] || exec /bin/sh "$seed/{SCRIPT}" seeds; done',
}
# Short, because Claude Code prints it before the message.
_END_COMMAND = f'f={_NOTICE}; [ ! -f "$f" ] || {{ cat "$f" >&2; rm "$f"; exit 1; }}'
_EVENTS = ("SessionStart", "SessionEnd")

HookKind = Literal["project", "user", "seed"]
"""Whose settings a hook is in. A project's shared and local settings get the same one."""


def script_content() -> bytes:
    """Return `plugman-hook.sh`, with the LF line endings that a shell needs."""
    return Path(__file__).with_name(SCRIPT).read_text().encode()


def launcher(config: Path) -> tuple[Path, bytes]:
    """Return the path and content of the executable that starts this plugman with no `PATH`."""
    python, packages = Path(sys.executable), Path(plugman.__file__).parent.parent
    # `-m` would import more than the whole fast path does.
    main = "from plugman.cli.main import main; main()"
    text = (
        "#!/bin/sh\n"
        "# Written by `plugman sync`, so that hooks find plugman whatever their PATH is.\n"
        f"PYTHONPATH={shlex.quote(packages.as_posix())} "
        f'exec {shlex.quote(python.as_posix())} -P -c "{main}" "$@"\n'
    )
    return config / _LAUNCHER, text.encode(errors="surrogateescape")


def with_hook(hooks: object, kind: HookKind, settings: Path) -> Json:
    """Return a `hooks` value with the current hook in it, in place of any earlier version's.

    `hooks` is None if the file has no such key. `settings` only names the file in an error.
    """
    hooks = {} if hooks is None else hooks
    start = {"type": "command", "command": _START_COMMANDS[kind], "timeout": 15}
    groups = (
        # Every kind of start, also those that a later Claude Code adds.
        {"matcher": "^(?!compact)", "hooks": [start]},
        {"hooks": [{"type": "command", "command": _END_COMMAND}]},
    )
    wanted = dict(as_object(hooks))
    for event, group in zip(_EVENTS, groups, strict=True):
        present = wanted.get(event, [])
        if not (isinstance(hooks, dict) and isinstance(present, list)):
            raise Invalid(
                f"`hooks` in `{settings}` must be an object, and its `{event}` a list",
                "fix that file; plugman has left it as it is",
            )
        place = present.index(group) if group in present else len(present)
        wanted[event] = [*_others(present[:place]), group, *_others(present[place:])]
    return wanted


def without_hook(hooks: object) -> object:
    """Return a `hooks` value less any version's hook, or None if the key should go or is absent."""
    if not (wanted := dict(as_object(hooks))):
        return hooks
    for event in _EVENTS:
        present = as_list(wanted.get(event))
        if (others := _others(present)) != present:
            wanted[event] = others
            if not others:
                del wanted[event]
    return wanted or None


def _others(groups: list[object]) -> list[object]:
    """Return an event's groups without plugman's handlers, dropping a group that had no other."""
    kept = []
    for group in groups:
        handlers = as_list(as_object(group).get("hooks"))
        if not any(map(_is_ours, handlers)):
            kept.append(group)
        elif others := [each for each in handlers if not _is_ours(each)]:
            kept.append(as_object(group) | {"hooks": others})
    return kept


def _is_ours(handler: object) -> bool:
    """Return whether a handler is of the start-up check. A seed's, which users copy, is theirs."""
    command = str(as_object(handler).get("command"))
    return '/plugman" hook session-start ' in command or command.startswith(f"f={_NOTICE}")
