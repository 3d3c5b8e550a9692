"""Asking the installed Claude Code what it loads, with no login, no model and no plugin code."""

import json
import socket
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from plugman.hosts.base import is_seed_alias, placeholder_version
from plugman.model.documents import Json, as_list, as_object
from plugman.model.errors import PlugmanError
from plugman.system.programs import find_program, run_captured, safe_environment

_SECONDS = 60
_HINT = "check that `claude --print /cost` works here"
_NO_TRAFFIC = {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
# `/cost` is answered without a model. A clone's shared settings could name commands to run.
_ARGUMENTS = (
    *("--print", "/cost", "--output-format=stream-json", "--verbose"),
    *("--strict-mcp-config", "--setting-sources=user,local", "--no-session-persistence"),
)


class LoadedCopy(NamedTuple):
    id: str
    folder: Path


class ProbeResult(NamedTuple):
    version: str
    plugins: list[LoadedCopy]
    errors: dict[str, str]
    """By plugin id."""


def probe(folder: Path) -> ProbeResult:
    event = _first_event(folder)
    plugins, errors = (
        map(as_object, as_list(event.get(key, []))) for key in ("plugins", "plugin_errors")
    )
    copies = (LoadedCopy(str(each.get("source")), Path(str(each.get("path")))) for each in plugins)
    return ProbeResult(
        str(event.get("claude_code_version")),
        [each for each in copies if not (each.id.endswith("@builtin") or _is_placeholder(each))],
        {str(each.get("plugin")): str(each.get("message")) for each in errors},
    )


def _is_placeholder(copy: LoadedCopy) -> bool:
    return is_seed_alias(copy.id) and copy.folder.name.startswith(placeholder_version(""))


def listed_switches(folder: Path) -> dict[str, bool]:
    """Whether `claude plugin list` has each id enabled. That starts no session."""
    done = _run(["--setting-sources=user,local", "plugin", "list", "--json"], folder, {})
    try:
        plugins = map(as_object, as_list(json.loads(done.stdout)))
    except ValueError:
        raise _failure(done) from None
    return {str(each.get("id")): each.get("enabled") is True for each in plugins}


def _first_event(folder: Path) -> Json:
    # Should it want a model after all, it gets a port that refuses.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        variables = {
            "ANTHROPIC_BASE_URL": f"http://127.0.0.1:{closed.getsockname()[1]}",
            "ANTHROPIC_API_KEY": "none",
        }
        settings = {"disableAllHooks": True, "apiKeyHelper": "", "env": variables | _NO_TRAFFIC}
        done = _run([*_ARGUMENTS, "--settings", json.dumps(settings)], folder, variables)
    for line in done.stdout.split("\n"):
        with suppress(ValueError):
            event = as_object(json.loads(line))
            if (event.get("type"), event.get("subtype")) == ("system", "init"):
                return event
    raise _failure(done)


def _run(
    arguments: list[str], folder: Path, variables: dict[str, str]
) -> subprocess.CompletedProcess[str]:
    program = find_program("claude")
    if program is None:
        raise PlugmanError("`claude` was not found", "install it and put it on `PATH`")
    environment = safe_environment() | variables | _NO_TRAFFIC
    return run_captured([program, *arguments], folder, _SECONDS, environment)


def _failure(done: subprocess.CompletedProcess[str]) -> PlugmanError:
    said = done.stderr.strip()[-500:] or "no reason given"
    return PlugmanError(f"Claude Code did not start: {said}", _HINT)
