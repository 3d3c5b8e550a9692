"""The entry point. `hook` and a plain `sync` run all day, so they go ahead of click."""

import gc
import sys

_SIMPLE_FLAGS = {"-q", "--quiet", "--offline"}


def main() -> None:
    if sys.platform == "win32":
        _write_utf8()
    # Loading modules makes many objects and little garbage.
    gc.set_threshold(50_000)
    words = sys.argv[1:]
    if [word for word in words if word not in _SIMPLE_FLAGS] == ["sync"]:
        _sync(quiet="-q" in words or "--quiet" in words, offline="--offline" in words)
    elif words[:1] == ["hook"]:
        from plugman.cli.hooks import run_hook

        run_hook(words[1:])
    else:
        from plugman.cli.app import app

        app(words, prog_name="plugman")


def _write_utf8() -> None:
    """A pipe would get the ANSI code page, and CRLF, which spoils a patch."""
    from io import TextIOWrapper

    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, TextIOWrapper) and not stream.isatty():
            stream.reconfigure(encoding="utf-8", errors="backslashreplace", newline="\n")


def _sync(*, quiet: bool, offline: bool) -> None:
    from plugman.store.fast_path import recall

    answer = recall(offline=offline)
    if answer and not (answer.warnings or answer.ban_error):
        sys.stdout.write("" if quiet else f"{answer.total}\n")
    elif answer:
        from plugman.cli.replay import replay

        replay(answer, quiet=quiet)
    else:
        from plugman.cli.session import Flags, perform, reporting_failure

        with reporting_failure():
            from plugman.cli.summary import show_result
            from plugman.ops.sync import sync

            flags = Flags(quiet=quiet, offline=offline)
            perform(lambda state, terminal: show_result(terminal, sync(state)), flags)
