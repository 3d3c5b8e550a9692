"""Showing what `verify` found, to people and to CI systems."""

import re
from pathlib import Path
from urllib.parse import quote

from plugman import __version__
from plugman.cli.terminal import Styled, Terminal
from plugman.model.diagnostics import CODES, Diagnostic
from plugman.model.documents import Json
from plugman.model.text import count, mask_logins, printable
from plugman.ops.verify.locations import Places
from plugman.ops.verify.verify import Report

_COLOURS = {"error": "red", "warning": "yellow", "note": "cyan"}
_SARIF_SCHEMA = (
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
)


def show_text(terminal: Terminal, report: Report, project: Path) -> None:
    for each in report.found:
        level = report.level(each)
        terminal.line(Styled(f"{level}[{each.code}]:", _COLOURS[level]), f" {each.message}")
    _conclude(terminal, report)


def show_json(terminal: Terminal, report: Report, project: Path) -> None:
    def listed(level: str) -> list[Json]:
        return [
            p._asdict() | {"message": mask_logins(p.message), "plugin": p.plugin and str(p.plugin)}
            for p in report.at(level)
        ]

    terminal.json(
        {
            "ok": not report.problems,
            "problems": listed("error"),
            "warnings": listed("warning"),
            "notes": listed("note"),
            "unchecked": report.unchecked,
        }
    )


def show_github(terminal: Terminal, report: Report, project: Path) -> None:
    def escaped(text: str, special: str = "%") -> str:
        return re.sub(f"[{special}]", lambda m: f"%{ord(m[0]):02X}", printable(text))

    places = Places(project, report.files)
    for each in report.found:
        level, (file, line) = report.level(each).replace("note", "notice"), places.of(each)
        where = f"file={escaped(file, '%:,')},line={line},title=plugman {each.code}"
        terminal.annotation(f"::{level} {where}::{escaped(each.message)}")
    _conclude(terminal, report)


def show_sarif(terminal: Terminal, report: Report, project: Path) -> None:
    places = Places(project, report.files)

    def result(problem: Diagnostic) -> Json:
        file, line = places.of(problem)
        place = {"artifactLocation": {"uri": quote(file)}, "region": {"startLine": line}}
        return {
            "ruleId": problem.code,
            "level": report.level(problem),
            "message": _sarif_text(problem.message),
            "locations": [{"physicalLocation": place}],
            "properties": {"plugin": problem.plugin and str(problem.plugin), "path": problem.path},
        }

    rules = [
        {"id": code, "shortDescription": {"text": meaning}, "help": {"text": remedy}}
        for code, (meaning, remedy) in CODES.items()
    ]
    notices = [
        {"level": "note", "message": _sarif_text(f"not checked: {each}")}
        for each in report.unchecked
    ]
    run = {
        "tool": {"driver": {"name": "plugman", "version": __version__, "rules": rules}},
        "invocations": [{"executionSuccessful": True, "toolExecutionNotifications": notices}],
        "results": list(map(result, report.found)),
    }
    terminal.json({"$schema": _SARIF_SCHEMA, "version": "2.1.0", "runs": [run]})


def _sarif_text(text: str) -> Json:
    """In a SARIF message, square brackets make a link and braces a placeholder."""
    text = re.sub(r"[\\\[\]]", r"\\\g<0>", printable(mask_logins(text)))
    return {"text": re.sub(r"[{}]", r"\g<0>\g<0>", text)}


def _conclude(terminal: Terminal, report: Report) -> None:
    for each in report.unchecked:
        terminal.summary(Styled(f"not checked: {each}", "dim"))
    for remedy in report.remedies:
        terminal.summary(Styled("hint:", "cyan"), f" {terminal.advice(remedy)}")
    warnings = len(report.at("warning"))
    verdict = f"Verified {count(report.plugins, 'plugin')}"
    if report.problems:
        verdict = f"Found {count(len(report.problems), 'problem')}"
    terminal.summary(
        Styled(verdict + (f", with {count(warnings, 'warning')}" * bool(warnings)), "bold")
    )
