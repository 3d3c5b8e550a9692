from pathlib import Path

import click

from plugman.cli.options import in_project
from plugman.cli.terminal import Styled, Terminal
from plugman.context import ProjectState
from plugman.model.text import count
from plugman.ops.validate import validate


@click.command("validate")
@click.argument("path", default=".", type=click.Path(exists=True, path_type=Path))
@click.option("--strict", is_flag=True, help="Fail on warnings too.")
@in_project
def command(state: ProjectState, terminal: Terminal, path: Path, strict: bool) -> None:
    """Check a plugin or a marketplace that you are writing.

    \b
    Example:
      plugman validate . --strict
    """
    report = validate(state, path, strict=strict)
    found = report.diagnostics
    if terminal.wants_json:
        problems = [
            {"code": p.code, "severity": p.severity, "plugin": p.subject, "message": p.message}
            for p in found
        ]
        terminal.json({"ok": not report.errors, "problems": problems})
    else:
        for each in found:
            label = Styled(f"{each.severity}: ", "red" if each.severity == "error" else "yellow")
            terminal.line(label, f"{each.subject}: " if each.subject else "", each.message)
        verdict = count(len(found), "problem") if found else "no problems"
        terminal.summary(Styled(f"Checked {count(report.checked, 'plugin')}: {verdict}", "bold"))
    if report.errors:
        raise SystemExit(1)
