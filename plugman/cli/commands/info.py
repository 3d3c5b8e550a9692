import textwrap
from collections.abc import Iterator, Sequence

import click

from plugman.cli.completion import catalog_id
from plugman.cli.layout import columns
from plugman.cli.options import as_of_option, examples, in_project
from plugman.cli.summary import locked_json, show_run, show_steps, show_version
from plugman.cli.terminal import Styled, Terminal
from plugman.context import ProjectState
from plugman.model.documents import Json, as_object
from plugman.model.plugin.context_cost import cost_json, show_cost
from plugman.ops.info import Info, info

_LABEL_WIDTH = 14


@click.command("info")
@click.argument("id", metavar="ID|SOURCE", shell_complete=catalog_id)
@as_of_option
@examples("plugman info 'deploy-kit@acme@^3'", "plugman info obra/superpowers")
@in_project
def command(state: ProjectState, terminal: Terminal, id: str) -> None:
    """Show what a plugin is and runs, before installing it."""
    found = info(state, id)
    if terminal.wants_json:
        terminal.json(_as_json(found))
        return
    terminal.line(Styled(f"{found.offered.id} {show_version(found.offered)}", "bold"))
    width = columns() - _LABEL_WIDTH
    for label, values in _rows(found):
        lines = [
            line
            for value in values
            for line in textwrap.wrap(value, width, break_long_words=False, break_on_hyphens=False)
        ]
        for number, line in enumerate(lines):
            terminal.line(Styled(("" if number else label).ljust(_LABEL_WIDTH), "dim"), line)


def _rows(found: Info) -> Iterator[tuple[str, Sequence[str]]]:
    offered, about = found.offered, _about(found)
    resolved = offered.resolved
    inside = f" in {resolved.marketplace}" if resolved.source.is_relative else ""
    source = resolved.marketplace if resolved.marketplace.plugin else f"{resolved.source}{inside}"
    commit = f" at {resolved.revision.commit[:12]}" if resolved.revision.commit else ""
    yield from (
        (key.title(), [value]) for key, value in about.items() if value and key != "license"
    )
    yield "Licence", [about["license"] or "not stated"]
    yield "Source", [f"{source}{commit}"]
    yield "Versions", [", ".join(v + " (banned)" * (v in found.banned) for v in found.versions)]
    yield "Bans", list(found.banned.values())
    if found.locked:
        ban = f", banned: {found.locked_ban}" if found.locked_ban else ""
        yield "Locked", [show_version(found.locked) + show_steps(found.locked) + ban]
    yield "Depends on", [str(each) for each in offered.dependencies]
    for kind, names in found.components.items():
        yield kind.replace("_", " ").capitalize(), [", ".join(names)]
    yield "Components", [", ".join(found.choices)]
    yield "Runs", list(map(show_run, offered.runs)) or ["nothing"]
    yield "Context", [f"{show_cost(found.context_characters)} in every conversation"]


def _about(found: Info) -> dict[str, str | None]:
    author = found.about.get("author")
    fields = found.about | {"author": as_object(author).get("name", author)}
    keys = ("description", "author", "homepage", "license")
    return {key: fields[key] if isinstance(fields.get(key), str) else None for key in keys}


def _as_json(found: Info) -> Json:
    return {
        **locked_json(found.offered),
        **_about(found),
        "versions": list(found.versions),
        "banned": dict(found.banned),
        "locked": found.locked and locked_json(found.locked) | {"banned": found.locked_ban},
        **found.components,
        "components": list(found.choices),
        "context": cost_json(found.context_characters),
    }
