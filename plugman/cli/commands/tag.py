import shlex
from pathlib import Path

import click

from plugman.cli.options import in_project
from plugman.cli.terminal import Terminal
from plugman.context import ProjectState
from plugman.ops.tag import tag


@click.command("tag")
@click.argument("path", default=".", type=click.Path(exists=True, path_type=Path))
@click.option("--plugin", metavar="NAME", help="Which of a marketplace's plugins to release.")
@click.option("--strict", is_flag=True, help="Refuse on warnings too.")
@click.option("--dry-run", is_flag=True, help="Check, and create nothing.")
@in_project
def command(
    state: ProjectState,
    terminal: Terminal,
    path: Path,
    plugin: str | None,
    strict: bool,
    dry_run: bool,
) -> None:
    """Validate a plugin, then tag its release as NAME--vX.Y.Z.

    \b
    Example:
      plugman tag plugins/deploy-kit
    """
    tagged = tag(state, path, plugin, strict=strict, dry_run=dry_run)
    if terminal.wants_json:
        terminal.json({**tagged._asdict(), "created": not dry_run})
        return
    terminal.summary(f"{'Would tag' if dry_run else 'Tagged'} {tagged.commit[:7]} as {tagged.tag}")
    if not dry_run:
        terminal.note(f"publish it with `git push origin {shlex.quote(tagged.tag)}`")
