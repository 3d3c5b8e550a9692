"""Printing what a command changed, as text or JSON."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import TYPE_CHECKING

from plugman.cli.terminal import Styled, Terminal, columns, signed
from plugman.model.ids import PluginId
from plugman.plugin.runs import Run
from plugman.project.lock import LockedPlugin, PluginEntry
from plugman.project.selection import Selected, Withheld, withheld_in
from plugman.sync.changes import Changes, PluginChange
from plugman.system.documents import Json
from plugman.system.text import count, mask_logins

if TYPE_CHECKING:
    from plugman.project.launched import LockedPackage
    from plugman.project.review import Review

_MOST_OF_A_KIND = 3
_COUNTED = {"allowed-tools": "tool grant", "executable": "executable", "shell": "shell command"}
_COUNTED |= {"script": "script"}
_NOTES = {"mod": " (code that runs inside Claude Code)", "unreadable": " (counts as code)"}


def show_result(terminal: Terminal, changes: Changes, verb: str = "locked") -> None:
    """Print a command's changes and its total, failing if a ban kept a plugin from loading."""
    if terminal.wants_json:
        terminal.json(changes_json(changes))
    else:
        show_changes(terminal, changes)
    fail_if_banned(changes)
    if not terminal.wants_json:
        total = changes.total(verb)
        terminal.summary(Styled(total, "bold") if changes.has_changes else total)


def fail_if_banned(changes: Changes) -> None:
    """Fail if a ban kept a plugin from loading, unless the command made an edit, which stands."""
    if withheld_in(changes.selection or {}) and not changes.is_edit:
        from plugman.sync.wanted import ban_error

        raise ban_error(changes.selection or {})


def show_changes(terminal: Terminal, changes: Changes) -> None:
    """Print a line for each plugin that moved or was switched or repaired, and its review."""
    selection = changes.selection
    reviews = {each.id: each for each in changes.reviews}
    for move in changes.moves:
        note = ""
        if selection is not None and move.new:
            chosen = selection.get(move.id)
            if chosen is None:
                note = " (locked, but not for this platform)"
            elif isinstance(chosen, Withheld):
                note = " (locked, but not loaded)"
            elif chosen.groups:
                note = f" (group {' or '.join(chosen.groups)})"
            elif not chosen.enabled:
                note = terminal.advice(f" (disabled; {changes.how_to_enable(move.id)})")
        _show_move(terminal, move, note, lists_runs=move.id not in reviews)
        if move.id in reviews and not terminal.has_asked:
            from plugman.project.review import review_lines

            for line in review_lines(reviews[move.id]):
                terminal.summary(*signed(f"    {line}"))
    for line in (
        *(f"{id} {_switch(selection[id])}" for id in changes.switched if selection),
        *(f"{id} {'enabled' if is_on else 'disabled'}" for id, is_on in changes.masks.items()),
        *(
            f"host {name} {'added' if is_on else 'removed'}"
            for name, is_on in changes.hosts.items()
        ),
        *(f"repaired: {fault}" for fault in changes.restored),
        *(f"{id} reinstalled" for id in changes.repaired),
        *(f"{id} has its `runs` refreshed" for id in changes.refreshed),
    ):
        terminal.summary(*signed(f"~ {line}"))


def _switch(chosen: Selected) -> str:
    """Say what a switch has made of a plugin."""
    if not chosen.is_offered:
        return "unloaded" if isinstance(chosen, Withheld) else "disabled"
    groups = " or ".join(chosen.groups)
    return "enabled" if chosen.enabled else f"loads only where the group {groups} is on"


def _show_move(terminal: Terminal, move: PluginChange, note: str, *, lists_runs: bool) -> None:
    """Print one added, removed or replaced plugin, and with `lists_runs` what it newly runs."""
    old, new = move.old, move.new
    if new is None:
        terminal.summary(*signed(f"- {old}"))
        return
    what = _replacement(move, old, new) if old else show_version(new) + show_steps(new)
    terminal.summary(*signed(f"{'~' if old else '+'} {move.id} {what}{note}"))
    if lists_runs:
        known = set(old.runs if old and old.has_current_scanner else ())
        runs = [*(run for run in new.runs if run not in known), *move.beyond_lock]
        for line in map(show_run, runs) if terminal.verbose else _abridged(runs, move.id):
            terminal.summary(Styled(f"    {line}", "dim"))
        for package in _packages(new):
            terminal.summary(Styled(f"    package: {package.summary}", "dim"))
            for script in package.scripts:
                terminal.summary(Styled(f"    at first start: {script}", "dim"))


def _replacement(move: PluginChange, old: PluginEntry, new: PluginEntry) -> str:
    """Say how a plugin differs from the copy that it replaces."""
    is_same = old.identity == new.identity
    has_same_copy = (old.copy_name, _packages(old)) == (new.copy_name, _packages(new))
    if is_same and old.version == new.version and not has_same_copy:
        if steps_json(old) == steps_json(new):
            return f"{show_version(new)} (its packages)"
        return show_version(new) + (show_steps(new) or " (as published)")
    remark = show_steps(new)
    if move.moved_tag:
        remark += f" (the tag {move.moved_tag} has moved)"
    elif old.version == new.version:
        remark += " (same content)" if is_same else " (content changed)"
    was, now = (show_version(each, exact=old.version == new.version) for each in (old, new))
    if new.version is None and len(f"~ {move.id} {was} -> {now}{remark}") > columns():
        remark = remark.removesuffix(" (content changed)")
    return f"{was} -> {now}{remark}"


def _abridged(runs: Sequence[Run], id: PluginId) -> Iterator[str]:
    """Yield a line for each run, but only count the rest of a kind that comes by the hundred."""
    is_cut = False
    for kind, group in groupby(runs, key=lambda run: run.kind):
        found = list(group)
        shown = found[:_MOST_OF_A_KIND] if kind in _COUNTED else found
        yield from map(show_run, shown)
        if rest := found[len(shown) :]:
            places = {run.where for run in rest if run.where}
            within = f" in {count(len(places), 'component')}" if places else ""
            yield f"and {count(len(rest), f'more {_COUNTED[kind]}')}{within}"
            is_cut |= bool(places) or kind == "script"
    if is_cut:
        yield f"`plugman info {id}` lists them all"


def show_run(run: Run) -> str:
    return f"{run}{_NOTES.get(run.kind, '')}"


def review_json(review: "Review") -> Json:
    from plugman.project.review import release_notes

    notes = release_notes(review)
    return {
        "id": str(review.id),
        "old": review.old and locked_json(review.old),
        "new": review.new and locked_json(review.new),
        "needs_approval": review.needs_approval,
        "changes": [{"sign": sign, "text": mask_logins(text)} for sign, text in review.changes],
        "approved_by": review.approved_by,
        "documents": [each._asdict() for each in review.documents],
        "files": [each._asdict() for each in review.files],
        "counts_as_code": dict(review.reasons),
        "added": notes.added,
        "removed": notes.removed,
        "major": notes.is_major,
        "changelog": notes.changelog and notes.changelog._asdict(),
        "compare_url": notes.compare_url,
    }


def unlocked_runs_json(runs: Sequence[Run]) -> Json:
    """Describe the scripts and the instructions among a plugin's runs."""
    return {
        "scripts": [run.text for run in runs if run.kind == "script"],
        "instructions": [str(run) for run in runs if run.kind != "script"],
    }


def show_version(locked: PluginEntry, *, exact: bool = False) -> str:
    """Return a plugin's version, or its commit if it has none. `exact` gives both."""
    mark = locked.pin[:7]
    if locked.version is None:
        return f"({mark})"
    return f"{locked.version} ({mark})" if exact else locked.version


def show_steps(locked: PluginEntry) -> str:
    """Return the remark that a plugin is filtered or patched, if it is."""
    words = {"include": "filtered", "exclude": "filtered", "patch": "patched"}
    used = sorted({words[key] for key in steps_json(locked)})
    return f" ({', '.join(used)})" if used else ""


def steps_json(locked: PluginEntry) -> Json:
    """Return those of `include`, `exclude` and `patch` that a plugin has."""
    steps = locked.transform.steps if isinstance(locked, LockedPlugin) else ()
    return {key: value for step in steps for key, value in step.inputs.items() if value}


def _packages(locked: PluginEntry) -> tuple["LockedPackage", ...]:
    return locked.packages if isinstance(locked, LockedPlugin) else ()


def locked_json(locked: PluginEntry) -> Json:
    resolved = locked.resolved
    return {
        "id": str(locked.id),
        "version": locked.version,
        "commit": resolved.revision.commit,
        "tag": resolved.revision.tag,
        "digest": locked.identity,
        "source": resolved.source.to_json(),
        "marketplace": resolved.marketplace.to_json(),
        "dependencies": sorted({str(each.id) for each in locked.dependencies}),
        "runs": sorted(map(str, locked.runs)),
        **steps_json(locked),
        **({"packages": list(map(str, _packages(locked)))} if _packages(locked) else {}),
    }


def changes_json(changes: Changes) -> Json:
    withheld = withheld_in(changes.selection or {}).items()
    banned = [{"id": str(id), **each.ban_json()} for id, each in withheld]
    return {
        "changes": [
            {
                "id": str(move.id),
                "action": "add" if move.old is None else "remove" if move.new is None else "update",
                "old": move.old and locked_json(move.old),
                "new": move.new and locked_json(move.new),
                "moved_tag": move.moved_tag,
                **(unlocked_runs_json(move.beyond_lock) if move.beyond_lock else {}),
            }
            for move in changes.moves
        ],
        "review": list(map(review_json, changes.reviews)),
        **({"banned": banned} if banned else {}),
        "switched": list(map(str, [*changes.switched, *changes.masks])),
        **({"hosts": dict(changes.hosts)} if changes.hosts else {}),
        **({"restored": list(changes.restored)} if changes.restored else {}),
        "repaired": list(map(str, changes.repaired)),
        **({"refreshed": list(map(str, changes.refreshed))} if changes.refreshed else {}),
    }
