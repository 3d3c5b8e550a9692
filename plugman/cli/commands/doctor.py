import click

from plugman.cli.completion import locked_id
from plugman.cli.options import in_project
from plugman.cli.terminal import Styled, Terminal
from plugman.context import Context
from plugman.model.documents import Json
from plugman.model.text import count
from plugman.ops.doctor.doctor import STAGES, Diagnosis, Stop, doctor, repair

_FINE, _FAULT, _MEANT = Styled("ok  ", "green"), Styled("FAIL", "red"), Styled("off ", "yellow")


@click.command("doctor")
@click.argument("ids", nargs=-1, metavar="[ID]...", shell_complete=locked_id)
@click.option("--connect", is_flag=True, help="Also start each MCP server once.")
@click.option(
    "--repair", "mend", is_flag=True, help="First mend Claude Code's damaged lists, and sync."
)
@in_project
def command(
    context: Context, terminal: Terminal, ids: tuple[str, ...], connect: bool, mend: bool
) -> None:
    """Find out why a plugin is not there.

    Each must be declared, locked, installed, registered, enabled and loadable. Exits 1 if
    something needs a fix.

    \b
    Example:
      plugman doctor deploy-kit
    """
    if mend:
        repair(context)
    diagnosis = doctor(context, ids, connect=connect)
    if terminal.wants_json:
        terminal.json(_as_json(diagnosis))
    else:
        _show(terminal, diagnosis)
    if diagnosis.faults:
        raise SystemExit(1)


def _show(terminal: Terminal, diagnosis: Diagnosis) -> None:
    for subject, finding, fix in diagnosis.checks:
        show = terminal.line if fix else terminal.summary
        show(_FAULT if fix else _FINE, f" {subject}: {finding}")
        _show_fix(terminal, fix)
    for id, stop in diagnosis.plugins.items():
        if stop is None:
            terminal.summary(_FINE, f" {id}: loads")
            continue
        way = ", ".join([*_passed(stop), f"not {stop.stage}"])
        terminal.line(_FAULT if stop.is_fault else _MEANT, f" {id}: {way}")
        terminal.line(f"     {stop.reason.removeprefix(f'{id}: ')}")
        _show_fix(terminal, stop.fix)
    verdict = f"Found {count(diagnosis.faults, 'problem')}" if diagnosis.faults else "All is well"
    terminal.summary(Styled(verdict, "bold"))


def _show_fix(terminal: Terminal, fix: str | None) -> None:
    if fix:
        terminal.line("     ", Styled("fix:", "cyan"), f" {terminal.advice(fix)}")


def _passed(stop: Stop | None) -> tuple[str, ...]:
    return STAGES[: STAGES.index(stop.stage)] if stop else STAGES


def _as_json(diagnosis: Diagnosis) -> Json:
    return {
        "ok": not diagnosis.faults,
        "checks": [each._asdict() for each in diagnosis.checks],
        "plugins": [
            {"id": id, "passed": _passed(stop), "stop": stop and stop._asdict()}
            for id, stop in diagnosis.plugins.items()
        ],
    }
