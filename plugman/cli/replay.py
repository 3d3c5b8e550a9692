"""Repeating the warnings and the error that the fast path's note holds."""

import io
from contextlib import redirect_stderr

from plugman.cli.terminal import Terminal
from plugman.model.errors import PlugmanError
from plugman.store.fast_path import Answer


def replay(answer: Answer, *, quiet: bool) -> None:
    terminal = Terminal(quiet=quiet)
    for warning in answer.warnings:
        terminal.warn(*warning)
    if answer.ban_error:
        message, hints, details = answer.ban_error
        terminal.fail(PlugmanError(message, *hints, details=details))
        raise SystemExit(1)
    terminal.summary(answer.total)


def hook_warnings(answer: Answer, *, is_global: bool) -> str:
    """As the hook's own sync would have printed them."""
    with redirect_stderr(io.TextIOWrapper(io.BytesIO(), "utf-8")) as text:
        terminal = Terminal(scope="--global" if is_global else "")
        for warning in answer.hook_warnings:
            terminal.warn(*warning)
    text.seek(0)
    return text.read()
