"""How the commands for seeds and mirrors end."""

from collections.abc import Sequence

from plugman.cli.terminal import Terminal
from plugman.model.diagnostics import Diagnostic
from plugman.model.documents import Json
from plugman.model.errors import PlugmanError
from plugman.model.text import count


def as_json(problems: Sequence[Diagnostic]) -> Json:
    listed = [p._asdict() | {"plugin": p.plugin and str(p.plugin)} for p in problems]
    return {"ok": not problems, "problems": listed}


def show_problems(
    terminal: Terminal, problems: Sequence[Diagnostic], fine: str, remedy: str
) -> None:
    if terminal.wants_json:
        terminal.json(as_json(problems))
    elif not problems:
        terminal.summary(fine)
    else:
        for problem in problems:
            terminal.line(problem.message)
    if problems:
        raise PlugmanError(f"found {count(len(problems), 'problem')}", remedy)
