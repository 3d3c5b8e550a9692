"""Asking the real Claude Code what it loads, with no login and no network."""

import json
import socket
import subprocess
import threading
from contextlib import contextmanager
from typing import NamedTuple

from support.tools import require

NO_PLUGIN_CODE = ("--strict-mcp-config", "--settings", '{"disableAllHooks": true}')
QUIET = {
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "DISABLE_AUTOUPDATER": "1",
    "DISABLE_TELEMETRY": "1",
}


class Loaded(NamedTuple):
    """Claude Code's first event, which lists what it loaded."""

    event: dict

    @property
    def plugins(self):
        return [each for each in self.event["plugins"] if not each["source"].endswith("@builtin")]

    @property
    def names(self):
        """One per loaded copy, so a plugin that loads twice shows twice."""
        return sorted(each["source"].rpartition("@")[0] for each in self.plugins)

    @property
    def skills(self):
        return self._of_plugins("skills")

    @property
    def commands(self):
        return self._of_plugins("slash_commands")

    @property
    def agents(self):
        return self._of_plugins("agents")

    @property
    def errors(self):
        return self.event.get("plugin_errors", [])

    def _of_plugins(self, key):
        return sorted(name for name in self.event[key] if ":" in name)


def loads(*arguments, **options):
    with session(*arguments, **options) as loaded:
        return loaded


@contextmanager
def session(folder, environment, *arguments, launcher=None, run_code=False):
    """Start Claude Code and give its first event. It waits for an answer that never comes."""
    program = require("claude")
    with socket.create_server(("127.0.0.1", 0)) as silent_model:
        # The start-up hook would repair whatever the test is looking for.
        environment = {"PLUGMAN_AUTO_SYNC": "0"} | environment | QUIET
        environment["ANTHROPIC_API_KEY"] = "none"
        environment["ANTHROPIC_BASE_URL"] = f"http://127.0.0.1:{silent_model.getsockname()[1]}"
        ask = ["-p", "hello", "--output-format", "stream-json", "--verbose"]
        line = [*(launcher or [program]), *ask, *(() if run_code else NO_PLUGIN_CODE), *arguments]
        with subprocess.Popen(
            line,
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        ) as process:
            deadline = threading.Timer(90, process.kill)
            deadline.start()
            try:
                for event in map(json.loads, process.stdout):
                    if (event.get("type"), event.get("subtype")) == ("system", "init"):
                        yield Loaded(event)
                        return
            finally:
                deadline.cancel()
                process.terminate()
            raise AssertionError(f"Claude Code did not start: {process.stderr.read().decode()}")


def cli(folder, environment, *arguments):
    """Run one of Claude Code's own commands, which must succeed."""
    done = subprocess.run(
        [require("claude"), *map(str, arguments)],
        cwd=folder,
        env=environment | QUIET,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=90,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
