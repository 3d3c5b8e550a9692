"""Running an administrator's `policyHelper`, the program that computes managed settings."""

import functools
import os
import subprocess
import tempfile
import time

from plugman.model import limits
from plugman.model.documents import as_object, parse_json_object
from plugman.model.errors import Invalid
from plugman.model.policy_documents import SettingsDocument
from plugman.system.programs import safe_environment


def computed_settings(source: SettingsDocument) -> SettingsDocument | None:
    """What the helper that `source` names puts in force. None if it leaves that to the files."""
    helper = as_object(source.values["policyHelper"])
    path, timeout = helper.get("path"), helper.get("timeoutMs", 10_000)
    interval = helper.get("refreshIntervalMs", 0)
    if not (isinstance(path, str) and path.isprintable() and os.path.isabs(path)):
        raise Invalid(f"in `{source.origin}`, `policyHelper` needs an absolute `path`")
    if not all(isinstance(each, int) and 0 <= each < 2**31 for each in (timeout, interval)):
        raise Invalid(f"in `{source.origin}`, `policyHelper` needs its times in milliseconds")
    period = interval and int(time.monotonic() * 1000) // interval
    values = parse_json_object(_output(path, timeout, period), path).get("managedSettings")
    if not isinstance(values, dict | None):
        raise Invalid(f"the `managedSettings` from `{path}` must be an object")
    return None if values is None else SettingsDocument(path, values)


@functools.cache
def _output(path: str, timeout_ms: int, period: int) -> bytes:
    """The helper runs once for each refresh `period`, and never in a project's folder."""
    # Files, because a child that the helper leaves behind would hold a pipe open.
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        try:
            done = subprocess.run(
                [path],
                cwd=os.path.dirname(path),
                env=safe_environment(),
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                timeout=timeout_ms / 1000,
            )
        except subprocess.TimeoutExpired:
            raise Invalid(f"the helper `{path}` did not finish in {timeout_ms} ms") from None
        if done.returncode:
            err.seek(0)
            said = err.read(500).decode(errors="replace").strip() or "no reason given"
            raise Invalid(f"the helper `{path}` exited with status {done.returncode}: {said}")
        out.seek(0)
        output = out.read(limits.MIB + 1)
    if len(output) > limits.MIB:
        raise Invalid(f"the helper `{path}` printed more than 1 MiB")
    return output
