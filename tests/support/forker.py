"""Starts the real CLI by forking a process that has already imported it, which halves the suite.

Each run is still a process of its own, with its own variables, folder and streams. Whatever is
about starting or ending calls `world.PLUGMAN` itself, and with PLUGMAN_TEST_COLD=1 every test does.
"""

import atexit
import gc
import importlib
import json
import os
import pkgutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import traceback
from contextlib import ExitStack, suppress
from functools import cache

_TIMEOUT_SECONDS = 120
_starting = threading.Lock()


def run(arguments, cwd, environment, stdin):
    """The exit status, stdout and stderr."""
    with ExitStack() as stack:
        files = [stack.enter_context(tempfile.TemporaryFile("w+")) for _ in range(4)]
        for file, text in zip(
            files[::3], (stdin, json.dumps([arguments, cwd, environment])), strict=True
        ):
            file.write(text)
            file.seek(0)
        ours, theirs = map(stack.enter_context, socket.socketpair())
        with _starting:
            channel = _channel(environment["PYTHONPATH"])
        socket.send_fds(channel, [b"!"], [each.fileno() for each in (*files, theirs)])
        theirs.close()
        code = int(ours.recv(16))
        for file in files:
            file.seek(0)
        return code, files[1].read(), files[2].read()


@cache
def _channel(path):
    ours, theirs = socket.socketpair()
    environment = {"PYTHONPATH": path, "LANG": "C.UTF-8", "HOME": os.devnull}
    line = [sys.executable, "-P", __file__, str(theirs.fileno())]
    quiet = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.DEVNULL)
    server = subprocess.Popen(line, env=environment, pass_fds=[theirs.fileno()], **quiet)
    atexit.register(lambda: (ours.close(), server.wait()))
    theirs.close()
    return ours


def _serve(channel):
    import plugman

    libraries = ["jsonschema", "nodesemver", "packaging.markers", "requests", "tomllib", "yaml"]
    own = (each.name for each in pkgutil.walk_packages(plugman.__path__, "plugman."))
    for name in (*libraries, *own):
        if name not in ("plugman.__main__", "plugman.runtime.hub.supervisor"):
            importlib.import_module(name)
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while descriptors := socket.recv_fds(channel, 1, 5)[1]:
        if os.fork() == 0:
            channel.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            child = os.fork() or _become_plugman(descriptors)
            with suppress(OSError):
                code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
                os.write(descriptors[4], str(code).encode())
            os._exit(0)
        for each in descriptors:
            os.close(each)


def _become_plugman(descriptors):
    from plugman.cli.main import main

    code = 0
    try:
        with open(descriptors[3], closefd=False) as request:
            arguments, cwd, environment = json.load(request)
        for number, each in enumerate(descriptors):
            if number < 3:
                os.dup2(each, number)
            os.close(each)
        os.chdir(cwd)
        os.environ.clear()
        os.environ.update(environment)
        sys.argv = ["plugman", *arguments]
        signal.alarm(_TIMEOUT_SECONDS)
        main()
    except SystemExit as exit:
        code = exit.code or 0
    except BaseException:  # noqa: BLE001
        traceback.print_exc()
        code = 1
    atexit._run_exitfuncs()
    sys.stdout.flush()
    os._exit(code)


if __name__ == "__main__":
    _serve(socket.socket(fileno=int(sys.argv[1])))
