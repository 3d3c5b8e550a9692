"""Renders the problems of a seed or a mirror, and any diagnostic as JSON."""

from collections.abc import Sequence

from plugman.cli.terminal import Terminal
from plugman.model.diagnostics import Diagnostic
from plugman.model.documents import Json
from plugman.model.errors import PlugmanError
from plugman.model.text import count


def diagnostic_json(diagnostic: Diagnostic) -> Json:
    code, message, plugin, path, *_ = diagnostic
    return {"code": code, "message": message, "plugin": plugin and str(plugin), "path": path}


def as_json(problems: Sequence[Diagnostic]) -> Json:
    return {"ok": not problems, "problems": list(map(diagnostic_json, problems))}


def show_problems(
    terminal: Terminal, problems: Sequence[Diagnostic], success: str, remedy: str
) -> None:
    if terminal.wants_json:
        terminal.json(as_json(problems))
    elif not problems:
        terminal.summary(success)
    else:
        for problem in problems:
            terminal.line(problem.message)
    if problems:
        raise PlugmanError(f"found {count(len(problems), 'problem')}", remedy)
