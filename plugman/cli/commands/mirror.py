from pathlib import Path

import click

from plugman.cli.options import common_options, examples, in_project, policy_option
from plugman.cli.reports import as_json, show_problems
from plugman.cli.terminal import Terminal
from plugman.context import ProjectState
from plugman.model.errors import PlugmanError
from plugman.model.text import count, show_size

_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
_LOCK = click.Path(exists=True, path_type=Path)
_ABOUT_LOCK = "A lock, or the folder of one. May be repeated."


@click.group("mirror")
@common_options
def command() -> None:
    """Keep a static copy of many plugins for a whole company."""


@command.command("build")
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.option("--lock", "locks", multiple=True, type=_LOCK, help=_ABOUT_LOCK)
@click.option("--all", "whole", is_flag=True, help="Every plugin and release of each marketplace.")
@click.option("--include", multiple=True, metavar="PATTERN", help="With `--all`: only these.")
@click.option("--exclude", multiple=True, metavar="PATTERN", help="With `--all`: not these.")
@policy_option
@examples(
    "plugman mirror build /srv/plugins --lock ../web --lock ../api",
    "plugman mirror build /srv/plugins --all --exclude 'experimental-*'",
)
@in_project
def build(
    state: ProjectState,
    terminal: Terminal,
    folder: Path,
    locks: tuple[Path, ...],
    whole: bool,
    include: tuple[str, ...],
    exclude: tuple[str, ...],
) -> None:
    """Add to a mirror what the project's lock needs, or other locks, or everything.

    A PATTERN, such as `deploy-*` or `*@acme`, is matched against names or ids.
    """
    from plugman.ops.mirror.build import PluginFilter, build

    if (include or exclude) and not whole:
        raise click.UsageError("`--include` and `--exclude` go with `--all`")
    built = build(state, folder, locks, PluginFilter(include, exclude) if whole else None)
    held = f"{count(built.archives, 'archive')} of {count(built.plugins, 'plugin')}"
    terminal.result(
        built._asdict() | as_json(built.problems), f"The mirror holds {held} ({built.added:,} new)"
    )
    if built.problems:
        raise PlugmanError(
            f"the mirror is usable, but had {count(len(built.problems), 'failure')}",
            "run this again to retry them" + (", or leave them out with `--exclude`" * whole),
            details=[problem.message for problem in built.problems],
        )


@command.command("verify")
@click.argument("folder", metavar="DIR", type=_FOLDER)
@examples("plugman mirror verify /srv/plugins")
@in_project
def verify(state: ProjectState, terminal: Terminal, folder: Path) -> None:
    """Check every byte of a mirror, with no network."""
    from plugman.ops.mirror.verify import verify

    report = verify(folder, terminal)
    remedy = "delete each damaged file, then build the mirror again"
    show_problems(terminal, report.errors, f"Verified {count(report.checked, 'file')}", remedy)


@command.command("prune")
@click.argument("folder", metavar="DIR", type=_FOLDER)
@click.option("--lock", "locks", multiple=True, required=True, type=_LOCK, help=_ABOUT_LOCK)
@click.option("--dry-run", is_flag=True, help="Say how much would go, and change nothing.")
@examples("plugman mirror prune /srv/plugins --lock ../web --lock ../api")
@in_project
def prune(
    state: ProjectState, terminal: Terminal, folder: Path, locks: tuple[Path, ...], dry_run: bool
) -> None:
    """Delete from a mirror everything that the given locks do not need."""
    from plugman.ops.mirror.prune import prune

    pruned = prune(state, folder, locks, dry_run=dry_run)
    verb = "Would delete" if dry_run else "Deleted"
    summary = f"{verb} {count(pruned.files, 'file')} ({show_size(pruned.size)})"
    terminal.result(pruned._asdict(), summary)
