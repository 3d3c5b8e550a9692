from pathlib import Path

import click

from plugman.cli.options import in_project
from plugman.cli.terminal import Styled, Terminal
from plugman.context import Context
from plugman.model.documents import Json
from plugman.model.text import count
from plugman.ops.validate import Remark, validate


@click.command("validate")
@click.argument("path", default=".", type=click.Path(exists=True, path_type=Path))
@click.option("--strict", is_flag=True, help="Fail on warnings too.")
@in_project
def command(context: Context, terminal: Terminal, path: Path, strict: bool) -> None:
    """Check a plugin or a marketplace that you are writing.

    \b
    Example:
      plugman validate . --strict
    """
    result = validate(context, path)
    ok = result.passes(strict=strict)
    if terminal.wants_json:
        terminal.json({"ok": ok, "problems": list(map(_as_json, result.remarks))})
    else:
        for is_error, _, message, plugin in result.remarks:
            label = Styled("error: ", "red") if is_error else Styled("warning: ", "yellow")
            terminal.line(label, f"{plugin}: " if plugin else "", message)
        verdict = count(len(result.remarks), "problem") if result.remarks else "no problems"
        terminal.summary(Styled(f"Checked {count(result.plugins, 'plugin')}: {verdict}", "bold"))
    if not ok:
        raise SystemExit(1)


def _as_json(remark: Remark) -> Json:
    is_error, code, message, plugin = remark
    severity = "error" if is_error else "warning"
    return {"code": code, "severity": severity, "plugin": plugin, "message": message}
