import click

from plugman.cli.layout import INDENT, show_description
from plugman.cli.options import examples, in_project
from plugman.cli.terminal import Styled, Terminal
from plugman.context import ProjectState
from plugman.model.documents import Json
from plugman.ops.search import SearchHit, search

_LIMIT = 20


@click.command("search")
@click.argument("words", nargs=-1)
@click.option("--marketplace", metavar="NAME", help="Search only this one. With no words, list it.")
@click.option("--limit", type=click.IntRange(1), help="Show at most this many, instead of 20.")
@click.option("--refresh", is_flag=True, help="Fetch even the catalogs that were just fetched.")
@examples("plugman search code review", "plugman search --marketplace acme")
@in_project
def command(
    state: ProjectState,
    terminal: Terminal,
    words: tuple[str, ...],
    marketplace: str | None,
    limit: int | None,
    refresh: bool,
) -> None:
    """Find plugins by name, keywords and description."""
    if not words and marketplace is None:
        raise click.UsageError("give words to search for, or `--marketplace NAME` to list one")
    hits, searched, hints = search(state, words, only=marketplace, refresh=refresh)
    limit = limit or (_LIMIT if words else len(hits))
    if terminal.wants_json:
        ages = [{"name": s.name, "age_seconds": round(s.age or 0)} for s in searched if s.catalog]
        terminal.json({"plugins": list(map(_as_json, hits[:limit])), "catalogs": ages})
    else:
        for hit in hits[:limit]:
            _show(terminal, hit)
    if len(hits) > limit:
        terminal.note(f"showing {limit} of {len(hits):,}; `--limit` shows more")
    if not hits:
        terminal.warn("no plugin matches", *hints)
    if not any(each.catalog for each in searched):
        raise SystemExit(1)


def _show(terminal: Terminal, hit: SearchHit) -> None:
    notes = [hit.fields.get("version"), "(installed)" if hit.is_installed else None]
    terminal.line(Styled(str(hit.id), "bold"), *(f" {each}" for each in notes if each))
    if hit.refusal or hit.caution:
        mark = f"cannot be installed: {hit.refusal}" if hit.refusal else str(hit.caution)
        terminal.line(INDENT, Styled(mark, "yellow"))
    show_description(terminal, str(hit.fields.get("description") or ""), lines=2)


def _as_json(hit: SearchHit) -> Json:
    fields = {key: hit.fields.get(key) for key in ("version", "description")}
    marks = {"refusal": hit.refusal, "caution": hit.caution}
    fields |= {key: text for key, text in marks.items() if text}
    return {"id": str(hit.id), **fields, "installed": hit.is_installed}
