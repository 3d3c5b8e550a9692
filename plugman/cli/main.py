"""The entry point. `hook` and the plainest commands go ahead of click, which is slow to load."""

import atexit
import gc
import os
import sys

_SIMPLE_FLAGS = {"-q", "--quiet", "--offline"}


def console_main() -> None:
    """Run `main`, and exit with its status without Python's own shutdown.

    That takes 5 ms, and it replaces the status with SIGINT if Ctrl-C came during an `eval`.
    """
    status: object = None

    # The first to be registered runs last.
    @atexit.register
    def exit_now() -> None:
        try:
            sys.stdout.flush()
            sys.stderr.flush()
        except BrokenPipeError:
            os._exit(1)
        except (OSError, AttributeError):
            return
        if isinstance(status, int):
            os._exit(status)

    try:
        main()
    except SystemExit as end:
        status = end.code or 0
        raise
    status = 0


def main() -> None:
    if sys.platform == "win32":
        _write_utf8()
    # Loading modules and installing make many objects and little garbage.
    gc.set_threshold(200_000)
    words = sys.argv[1:]
    plain = [word for word in words if word not in _SIMPLE_FLAGS]
    quiet, offline = "-q" in words or "--quiet" in words, "--offline" in words
    is_install = plain[:1] == ["install"] and not any(word.startswith("-") for word in plain)
    if plain == ["sync"] and _recalled(quiet=quiet, offline=offline):
        return
    if plain in (["sync"], ["verify"]) or is_install:
        from plugman.cli.plain import run_plain

        run_plain(*plain, quiet=quiet, offline=offline)
    elif plain[:1] == ["hook"]:
        from plugman.cli.hooks import run_hook

        run_hook(plain[1:], offline=offline)
    else:
        from plugman.cli.app import app

        app(words, prog_name="plugman")


def _write_utf8() -> None:
    """Write UTF-8 and LF to pipes. Windows would use its code page and CRLF, and spoil a patch."""
    from io import TextIOWrapper

    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, TextIOWrapper) and not stream.isatty():
            stream.reconfigure(encoding="utf-8", errors="backslashreplace", newline="\n")


def _recalled(*, quiet: bool, offline: bool) -> bool:
    """Answer for `sync` from the fast path's note, if there is one."""
    from plugman.sync.note import recall

    answer = recall(offline=offline)
    if answer and not (answer.warnings or answer.ban_error):
        sys.stdout.write("" if quiet else f"{answer.total}\n")
    elif answer:
        from plugman.cli.terminal import replay

        replay(answer, quiet=quiet)
    return answer is not None
