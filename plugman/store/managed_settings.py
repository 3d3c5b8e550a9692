"""Reading the settings that policy is made from. Nothing here writes.

Whatever a user can set or edit is read beside the machine's managed settings, never in their
place, so it can only tighten them.
"""

import functools
import os
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any

from plugman.model import limits
from plugman.model.documents import Json, as_object, parse_json_object
from plugman.model.errors import Invalid, PlugmanError
from plugman.model.policy_documents import WSL_INHERITS, PolicyDocuments, SettingsDocument, combine
from plugman.model.sources import LocalSource, MarketplaceSource
from plugman.store.claude_files import LOCAL_SETTINGS, SHARED_SETTINGS, ClaudeFiles
from plugman.store.home import Home
from plugman.store.managed_folders import FOLDER_VARIABLE, managed_folders, settings_files
from plugman.store.revocations import revocation_paths
from plugman.system.atomic import read_if_present
from plugman.system.json_edit import read_json
from plugman.system.programs import safe_environment

_FILES_VARIABLE = "PLUGMAN_POLICY"
_PROFILES = Path("/Library/Managed Preferences")
_PROFILE = "com.anthropic.claudecode.plist"
_REGISTRY_KEY = r"SOFTWARE\Policies\ClaudeCode"
_WINDOWS_DRIVE = Path("/mnt/c")

_added_files: list[str] = []


def policy_documents(project: Path | None = None) -> PolicyDocuments:
    """Raises if a policy cannot be read. Pass the result to `Policy.of`."""
    claude = ClaudeFiles.locate()
    with _failing_closed():
        remote = _of_file(claude.config / "remote-settings.json")
        machine = _of_machine()
        ranked = [machine]
        if folder := os.environ.get(FOLDER_VARIABLE):
            os.listdir(folder)  # A misspelt folder must not pass for an empty policy.
            ranked.append([_of_folder(Path(folder))])
        own, *further = (_in_force(sources, remote) for sources in ranked)
        managed = [*(own or _of_user_registry(machine)), remote, *chain(*further)]
        files = [
            SettingsDocument(name, parse_json_object(Path(name).read_bytes(), name))
            for name in _policy_files()
        ]
    in_project = [project / name for name in (SHARED_SETTINGS, LOCAL_SETTINGS)] if project else []
    personal = [_of_personal_file(path) for path in (claude.user_settings, *in_project)]
    has_helper = any(each.values.get("policyHelper") for each in chain(*ranked))
    return PolicyDocuments(
        [each for each in managed if each.values],
        files,
        personal,
        os.environ,
        personal[0].variables,
        is_from_files=not (has_helper or _has_registry()),
    )


def as_judged(source: MarketplaceSource, project: Path) -> Json:
    """A source in the form that policy is asked about."""
    direct = {"plugin": source.plugin} if source.plugin else {}
    if not isinstance(source, LocalSource):
        return source.for_host() | direct
    # Resolved, so that neither `..` nor a link leads out of an approved folder.
    path = os.path.realpath(project / os.path.expanduser(source.path))
    return {"source": source.kind, "path": path} | direct


def policy_paths() -> list[Path]:
    """Every file and folder in which a policy or a revocation could appear."""
    folders = managed_folders()
    folders += [folder / "managed-settings.d" for folder in folders]
    folders += [_PROFILES, *_PROFILES.glob("*/")]
    named = map(Path, _policy_files())
    inside = (path for folder in folders for path in folder.glob("*"))
    remote = ClaudeFiles.locate().config / "remote-settings.json"
    return [*folders, *inside, *named, remote, *revocation_paths(Home.locate())]


def add_policy_file(path: str) -> None:
    """Have this process obey one more file."""
    _added_files.append(path)


def has_added_policy() -> bool:
    return bool(_added_files)


def _policy_files() -> list[str]:
    return [*filter(None, os.environ.get(_FILES_VARIABLE, "").split(os.pathsep)), *_added_files]


@contextmanager
def _failing_closed() -> Iterator[None]:
    hint = "nothing is allowed until it can be read; fix it, or ask whoever keeps it"
    try:
        yield
    except Invalid as error:
        raise PlugmanError(f"cannot read the policy: {error.message}", hint) from None
    except OSError as error:
        reason = f"`{error.filename}`: {error.strerror}"
        raise PlugmanError(f"cannot read the policy: {reason}", hint) from None


def _in_force(sources: list[SettingsDocument], remote: SettingsDocument) -> list[SettingsDocument]:
    top = next((each for each in sources if each.has_policy), None)
    if top and top.values.get("policyHelper") is not None and (computed := computed_settings(top)):
        return [computed]
    return combine(sources, remote)


def _of_machine() -> list[SettingsDocument]:
    """The administrator's sources, as Claude Code ranks them."""
    if not _is_wsl():
        return [*_of_profiles(), *_of_registry("HKLM"), _of_folder(managed_folders()[0])]
    windows = [*_of_registry("HKLM"), _of_folder(_WINDOWS_DRIVE / "Program Files/ClaudeCode")]
    if not any(map(_is_for_wsl, windows)):
        windows = []
    if any(each.has_policy for each in windows):
        return windows
    return [*windows, _of_folder(managed_folders()[0])]


def _of_user_registry(machine: list[SettingsDocument]) -> list[SettingsDocument]:
    """The user can write to it, so it counts only where no administrator's source does."""
    if not _is_wsl():
        return _of_registry("HKCU")
    return [*filter(_is_for_wsl, _of_registry("HKCU"))] if any(map(_is_for_wsl, machine)) else []


def _is_for_wsl(source: SettingsDocument) -> bool:
    return source.values.get(WSL_INHERITS) not in (None, False, "false")


def _is_wsl() -> bool:
    return sys.platform == "linux" and (
        "WSL_DISTRO_NAME" in os.environ or "microsoft" in os.uname().release.lower()
    )


def _has_registry() -> bool:
    return sys.platform == "win32" or (_is_wsl() and _WINDOWS_DRIVE.is_dir())


def _of_file(path: Path) -> SettingsDocument:
    return SettingsDocument(str(path), read_json(path) if path.is_file() else {})


def _of_personal_file(path: Path) -> SettingsDocument:
    # The host too ignores one of these that is broken.
    with suppress(Invalid, OSError):
        return _of_file(path)
    return SettingsDocument(str(path), {})


def _of_folder(folder: Path) -> SettingsDocument:
    main, *extra = settings_files(folder)
    values: Json = {}
    for path in (main, *extra):
        values = _merged(values, read_json(path))
    return SettingsDocument(str(folder if extra else main), values)


def _merged(earlier: Any, later: Any) -> Any:
    if isinstance(earlier, dict) and isinstance(later, dict):
        return earlier | {key: _merged(earlier.get(key), value) for key, value in later.items()}
    return earlier + later if isinstance(earlier, list) and isinstance(later, list) else later


def _of_profiles() -> list[SettingsDocument]:
    found: list[SettingsDocument] = []
    if sys.platform == "darwin":
        import plistlib
        import pwd
        from xml.parsers.expat import ExpatError

        user = pwd.getpwuid(os.getuid()).pw_name
        for path in (_PROFILES / user / _PROFILE, _PROFILES / _PROFILE):
            try:
                if data := read_if_present(path):
                    found.append(SettingsDocument(str(path), dict(plistlib.loads(data))))
            except (ValueError, TypeError, ExpatError):
                raise Invalid(f"`{path}` is not a property list of settings") from None
    return found


def _of_registry(hive: str) -> list[SettingsDocument]:
    origin, text = f"{hive}\\{_REGISTRY_KEY}", None
    if sys.platform == "win32":
        import winreg

        root = winreg.HKEY_LOCAL_MACHINE if hive == "HKLM" else winreg.HKEY_CURRENT_USER
        with suppress(FileNotFoundError), winreg.OpenKey(root, _REGISTRY_KEY) as key:
            text = winreg.QueryValueEx(key, "Settings")[0]
    elif _has_registry():
        text = _query_from_wsl(origin)
    return [] if text is None else [SettingsDocument(origin, parse_json_object(text, origin))]


def _query_from_wsl(key: str) -> str | None:
    import subprocess

    line = [str(_WINDOWS_DRIVE / "Windows/System32/reg.exe"), "query", key, "/v", "Settings"]
    try:
        done = subprocess.run(line, stdin=subprocess.DEVNULL, capture_output=True, timeout=10)
    except subprocess.TimeoutExpired:
        raise Invalid(f"`reg.exe` did not answer for `{key}`") from None
    except OSError:
        # WSL can be set to start no Windows program, and then Claude Code has no registry either.
        return None
    value = re.search(r"REG_(?:EXPAND_)?SZ(.*)", done.stdout.decode(errors="replace"), re.DOTALL)
    if done.returncode == 0 and value is None:
        raise Invalid(f"`Settings` in `{key}` is not text")
    return value[1] if value else None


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
    import subprocess
    import tempfile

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
