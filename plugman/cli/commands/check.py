"""The commands `doctor`, `verify` and `audit`."""

import click

from plugman.audit.audit import audit
from plugman.check.doctor import Diagnosis, doctor, is_error, passed_stages, repair
from plugman.check.verify import verify
from plugman.cli.app import examples, plugin_ids, policy_option, project_command
from plugman.cli.reports import FORMATS, show_report
from plugman.cli.terminal import Styled, Terminal
from plugman.context import ProjectState
from plugman.model.diagnostics import Diagnostic
from plugman.system.documents import Json
from plugman.system.text import count

_OK, _FAIL, _OFF = Styled("ok  ", "green"), Styled("FAIL", "red"), Styled("off ", "yellow")
_NOTE = Styled("note", "yellow")


@project_command("doctor")
@plugin_ids(required=False)
@click.option("--connect", is_flag=True, help="Also start each MCP server once.")
@click.option("--ask-host", "ask", is_flag=True, help="Also ask Claude Code what it loads here.")
@click.option(
    "--repair", "fix", is_flag=True, help="First fix Claude Code's damaged lists, and sync."
)
@examples("plugman doctor deploy-kit")
def doctor_command(
    state: ProjectState, terminal: Terminal, ids: tuple[str, ...], fix: bool, **asking: bool
) -> None:
    """Find out why a plugin does not load.

    A plugin must be declared, locked, installed, registered, enabled and loadable. Exits 1 if
    something needs a fix.
    """
    diagnosis = doctor(repair(state) if fix else state, ids, **asking)
    if terminal.wants_json:
        terminal.json(_as_json(terminal, diagnosis))
    else:
        _show(terminal, diagnosis)
    if diagnosis.errors:
        raise SystemExit(1)


def _show(terminal: Terminal, diagnosis: Diagnosis) -> None:
    """Print the machine's checks, then how far each plugin gets on its way to being loaded."""
    for check in diagnosis.checks:
        show = terminal.line if check.fix else terminal.summary
        passed = _OK if check.code == "check" else _NOTE
        show(_FAIL if check.fix else passed, f" {check.subject}: {check.message}")
        _show_fix(terminal, check.fix)
    for id, failure in diagnosis.plugins.items():
        if failure is None:
            terminal.summary(_OK, f" {id}: loads")
            continue
        stages = ", ".join([*passed_stages(failure), f"not {failure.rule.stage}"])
        terminal.line(_FAIL if is_error(failure) else _OFF, f" {id}: {stages}")
        terminal.line(f"     {failure.detail or failure.message}")
        _show_fix(terminal, failure.fix)
    verdict = f"Found {count(diagnosis.errors, 'problem')}" if diagnosis.errors else "All is well"
    terminal.summary(Styled(verdict, "bold"))


def _show_fix(terminal: Terminal, fix: str | None) -> None:
    if fix:
        terminal.line("     ", Styled("fix:", "cyan"), f" {terminal.advice(fix)}")


def _as_json(terminal: Terminal, diagnosis: Diagnosis) -> Json:
    def fix(f: Diagnostic) -> str | None:
        return f.fix and terminal.advice(f.fix)

    def stop(f: Diagnostic) -> Json:
        return {"stage": f.rule.stage, "reason": f.message, "fix": fix(f), "is_fault": is_error(f)}

    checks = [{"subject": c.subject, "finding": c.message, "fix": fix(c)} for c in diagnosis.checks]
    plugins = [
        {"id": id, "passed": passed_stages(failure), "stop": failure and stop(failure)}
        for id, failure in diagnosis.plugins.items()
    ]
    return {"ok": not diagnosis.errors, "checks": checks, "plugins": plugins}


@project_command("verify")
@click.option("--upstream", is_flag=True, help="Also confirm each entry with its publisher.")
@click.option("--strict", is_flag=True, help="Fail on warnings too.")
@click.option("--format", type=click.Choice(FORMATS), default="text", help="The output format.")
@policy_option
@examples("plugman verify", "plugman verify --upstream --format github")
def verify_command(state: ProjectState, terminal: Terminal, format: str, **options: bool) -> None:
    """Check that manifest, lock, policy and installed files agree.

    It changes nothing, and exits 1 if it finds a problem.
    """
    show_report(terminal, verify(state, **options), state.project, format)


@project_command("audit")
@click.option(
    "--db",
    "databases",
    metavar="PATH_OR_URL",
    multiple=True,
    help="Use these OSV records, a folder or a zip, and not OSV's service. May be repeated.",
)
@click.option("--format", type=click.Choice(FORMATS), default="text", help="The output format.")
@examples("plugman audit", "plugman audit --db advisories/ --db npm.zip --format sarif")
def audit_command(
    state: ProjectState, terminal: Terminal, databases: tuple[str, ...], format: str
) -> None:
    """Check plugins and packages against revocations and advisories.

    It exits 1 on a match, or if the records cannot be read. Without `--db`, it sends commit ids
    and packages' names and versions to OSV's public service.
    """
    if "" in databases:
        raise click.BadParameter("it names nothing", param_hint="--db")
    show_report(terminal, audit(state, databases), state.project, format)
