from collections import Counter

import click

from plugman.cli.options import common_options, examples, in_project
from plugman.cli.terminal import Styled, Terminal
from plugman.context import ProjectState
from plugman.model.errors import Invalid
from plugman.model.manifest import parse_age
from plugman.model.text import show_size
from plugman.ops.cache import GRACE, prune


@click.group("cache")
@common_options
def command() -> None:
    """Find and tidy plugman's own files."""


@command.command("dir")
@examples('du -sh "$(plugman cache dir)"')
@in_project
def dir_(state: ProjectState, terminal: Terminal) -> None:
    """Print where the cache is."""
    if terminal.wants_json:
        terminal.json({"cache": str(state.home.cache), "home": str(state.home.path)})
    else:
        terminal.line(str(state.home.cache))


def _age(text: str) -> int:
    try:
        return parse_age(text, "it")
    except Invalid as error:
        raise click.BadParameter(error.message) from None


@command.command("prune")
@click.option("--dry-run", is_flag=True, help="Show what would go, and change nothing.")
@click.option(
    "--grace",
    default=GRACE,
    type=_age,
    metavar="AGE",
    help=f"Keep what was needed this recently (default: {GRACE}).",
)
@examples("plugman cache prune --dry-run", "plugman cache prune --grace 0d")
@in_project
def prune_(state: ProjectState, terminal: Terminal, dry_run: bool, grace: int) -> None:
    """Delete what no project, rollback point or running agent needs.

    Plugins' data folders and options always stay. Files that a plugin wrote into a working copy
    that goes are named, and so are files that were set aside.
    """
    pruned = prune(state.home, terminal, grace, dry_run=dry_run)
    sizes = Counter[str]()
    for kind, path, size in pruned.garbage:
        sizes[kind] += size
        terminal.detail(f"{path} ({show_size(size)})")
    if terminal.wants_json:
        removed = [{"kind": k, "path": str(path), "bytes": n} for k, path, n in pruned.garbage]
        retired = list(map(str, pruned.retired))
        lost = [{"kind": k, "path": str(path), "files": files} for k, path, files in pruned.losses]
        terminal.json(
            {"removed": removed, "bytes": sizes.total(), "unregistered": retired, "state": lost}
        )
        return
    for project in pruned.retired:
        verb = "Would unregister" if dry_run else "Unregistered"
        terminal.summary(f"{verb} `{project}`, which is gone")
    for kind, size in sizes.most_common():
        terminal.summary(f"{show_size(size):>9}  {kind}")
    total = f"{'Would free' if dry_run else 'Freed'} {show_size(sizes.total())}"
    terminal.summary(Styled(total if sizes else "Nothing to delete", "bold"))
