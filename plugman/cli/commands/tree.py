"""`tree` and `why`: which plugins a project has, and what requires each."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import click

from plugman.cli.app import examples, locked_id, project_command
from plugman.cli.commands.list import show_ban
from plugman.cli.summary import show_version
from plugman.cli.terminal import Piece, Styled, Terminal
from plugman.context import ProjectState
from plugman.model.ids import ANY, PluginId, Requirement, identify
from plugman.project.lock import Lockfile
from plugman.project.manifest import MANIFEST_NAME, PERSONAL_MANIFEST_NAME
from plugman.project.selection import chain_to, reachable, show_chain
from plugman.sync.wanted import withheld_entries
from plugman.system.documents import Json


@project_command("tree")
@examples("plugman tree")
def command(state: ProjectState, terminal: Terminal) -> None:
    """Show the dependency graph.

    (*) marks a plugin whose dependencies are shown further up.
    """
    manifest, lock = state.merged.require_locked()
    banned, rows = withheld_entries(state, lock), list[Json]()
    for (id, range_), depth, stem, is_repeat in _walk(manifest.requirements, lock):
        locked, withheld = lock.get(id), banned.get(id)
        if terminal.wants_json:
            row = {"id": str(id), "version": locked and locked.version, "range": range_}
            rows.append(row | {"depth": depth} | ({"ban": withheld.ban_json()} if withheld else {}))
            continue
        version = show_version(locked) if locked else "(not locked)"
        notes = ("" if range_ == ANY else f" [{range_}]") + (" (*)" if is_repeat else "")
        ban: list[Piece] = ["  ", show_ban(withheld)] if withheld else []
        terminal.line(stem, f"{id} {version}", Styled(notes, "dim"), *ban)
    if terminal.wants_json:
        terminal.json({"tree": rows})


def _walk(
    roots: Sequence[Requirement], lock: Lockfile
) -> Iterator[tuple[Requirement, int, str, bool]]:
    """Yield each requirement depth first: with its depth, its drawn stem, and if it is a repeat."""
    pending, shown = [(each, 0, "", "") for each in reversed(roots)], set[PluginId]()
    while pending:
        requirement, depth, stem, indent = pending.pop()
        needs = lock[requirement.id].dependencies if requirement.id in lock else ()
        is_repeat = bool(needs) and requirement.id in shown
        shown.add(requirement.id)
        yield requirement, depth, stem, is_repeat
        for each in () if is_repeat else reversed(needs):
            fork, below = ("└── ", "    ") if each == needs[-1] else ("├── ", "│   ")
            pending.append((each, depth + 1, indent + fork, indent + below))


@project_command("why")
@click.argument("id", shell_complete=locked_id)
@examples("plugman why secrets-vault")
def why_command(state: ProjectState, terminal: Terminal, id: str) -> None:
    """Show what requires a plugin."""
    manifest, lock = state.merged.require_locked()
    target = identify(id, lock.keys())
    # A shortest chain from the manifest through each plugin that requires it.
    parents = reachable(lock, sorted(manifest.plugins))
    chains = [[target]] if target in manifest.plugins else []
    chains += [
        [*chain_to(each, parents), target] for each in parents if _ranges(lock, each, target)
    ]
    described = []
    for chain in chains:
        spec = manifest.plugins[chain[0]]
        ranges = [[spec.range], *(_ranges(lock, a, b) for a, b in pairwise(chain))]
        links = [(lock[each], asked) for each, asked in zip(chain, ranges, strict=True)]
        if terminal.wants_json:
            steps: list[Json] = [
                {"id": str(each.id), "version": each.version, "ranges": asked}
                for each, asked in links
            ]
            origin = {"baseline": spec.baseline, "groups": spec.groups}
            steps[0] |= {key: value for key, value in origin.items() if value}
            described.append(steps)
            continue
        baseline = [f"baseline {spec.baseline}"] if spec.baseline else []
        groups = [f"group {' or '.join(spec.groups)}"] if spec.groups else []
        shown = (str(each) + "".join(f" [{r}]" for r in asked if r != ANY) for each, asked in links)
        file = MANIFEST_NAME if chain[0] in state.team.manifest.plugins else PERSONAL_MANIFEST_NAME
        terminal.line(show_chain([file, *baseline, *groups, *shown]))
    if terminal.wants_json:
        terminal.json({"chains": described})
    elif not chains:
        terminal.warn(f"nothing requires {id}", "run `plugman install` to drop it from the lock")


def _ranges(lock: Lockfile, dependent: PluginId, id: PluginId) -> list[str]:
    """Return the ranges that one locked plugin puts on another."""
    return [each.range for each in lock[dependent].dependencies if each.id == id]
