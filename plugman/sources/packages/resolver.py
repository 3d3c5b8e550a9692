"""Running npm or uv as a resolver: in an empty folder, with the user's own configuration."""

import os
import subprocess
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path

from plugman.model.errors import Offline, PlugmanError, Unreachable
from plugman.model.text import without_logins
from plugman.sources.base import FetchOptions
from plugman.sources.network import timeout_seconds
from plugman.system.programs import find_program, run_captured, safe_environment

_FIRST_ANSWER_SECONDS = 10
_LONGEST_SECONDS = 900


def require_resolver(name: str, options: FetchOptions) -> str:
    if options.offline:
        raise Offline(f"`{name}` has to ask its registry, and plugman is offline", "go online once")
    if (program := find_program(name)) is None:
        raise PlugmanError(f"`{name}` is not installed", f"install `{name}`")
    return program


def first_answer_seconds() -> float:
    """How long a registry has for one quick question, which spares a long wait if it is down."""
    return timeout_seconds() if os.environ.get("PLUGMAN_TIMEOUT") else _FIRST_ANSWER_SECONDS


def as_timestamp(cutoff: float) -> str:
    return datetime.fromtimestamp(cutoff, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def run_resolver(
    line: Sequence[str], folder: Path, variables: Mapping[str, str]
) -> subprocess.CompletedProcess[str]:
    """Its `stderr` is fit to be shown."""
    environment = {**safe_environment(), **variables}
    done = run_captured(line, folder, _LONGEST_SECONDS, environment, too_slow=Unreachable)
    done.stderr = without_logins(done.stderr)
    return done
