"""Reading the settings that policy is made from. Nothing here writes.

Whatever a user can set or edit is read beside the machine's managed settings, never in their
place, so it can only tighten them.
"""

import functools
import os
import re
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from plugman.model.sources import LocalSource, MarketplaceSource
from plugman.store.claude_files import (
    FOLDER_VARIABLE,
    LOCAL_SETTINGS,
    SHARED_SETTINGS,
    ClaudeFiles,
    managed_folders,
    settings_files,
)
from plugman.system import limits
from plugman.system.documents import Json, as_list, as_object, parse_json_object
from plugman.system.errors import Invalid, PlugmanError
from plugman.system.files import read_if_present
from plugman.system.json_edit import read_json
from plugman.system.programs import safe_environment
from plugman.system.snapshot import is_file, real_path, watch, watch_below

ALLOWLIST, ALLOWLIST_ALIAS = "strictKnownMarketplaces", "allowedMarketplaces"
PLUGIN_ONLY = "strictPluginOnlyCustomization"
WSL_INHERITS = "wslInheritsWindowsSettings"
_FROM_EVERY_SOURCE = ("blockedPlugins", "deniedMcpServers", "pluginMirror", "reviewAllText")
_DENIALS = {"blockedMarketplaces", "blockedPlugins", "deniedMcpServers"}
_DENIALS |= {"forbidInstallScripts", "forbidUnpinnedPackages", "reviewAllText"}
_BEHAVIOR = "managedSourcesBehavior"
_SERVER_LOCK = "allowManagedMcpServersOnly"


class SettingsDocument(NamedTuple):
    origin: str
    """Where it was read, for messages."""
    values: Json

    @property
    def has_policy(self) -> bool:
        """Whether it sets anything but the keys that say which sources to read."""
        return any(
            value is not None and key not in (WSL_INHERITS, _BEHAVIOR)
            for key, value in self.values.items()
        )

    @property
    def variables(self) -> dict[str, str]:
        return {name: str(value) for name, value in as_object(self.values.get("env")).items()}


class PolicyDocuments(NamedTuple):
    managed: Sequence[SettingsDocument] = ()
    """An administrator's, which Claude Code enforces too."""
    files: Sequence[SettingsDocument] = ()
    """From `--policy` and `PLUGMAN_POLICY`, which only plugman enforces."""
    personal: Sequence[SettingsDocument] = ()
    """The user's and the project's Claude Code settings. Only their MCP lists count."""
    variables: Mapping[str, str] = {}
    user_variables: Mapping[str, str] = {}
    """The `env` of the user's settings, which can only widen a denial."""
    is_from_files: bool = True
    """False if a helper program or the Windows registry contributes."""

    def is_plugin_only(self, kind: str) -> bool:
        """Whether an administrator rules out the user's and the project's `skills`, and so on."""
        locks = (each.values.get(PLUGIN_ONLY) for each in self.managed)
        return any(lock is True or kind in as_list(lock) for lock in locks)


def combine(
    sources: Sequence[SettingsDocument], remote: SettingsDocument
) -> list[SettingsDocument]:
    """Return what counts of the machine's sources, which come highest first, below `remote`."""
    merges = False
    for ranked in ([remote], sources):
        top = next((s.values for s in ranked if s.has_policy or s.values.get(_BEHAVIOR)), {})
        merges |= top.get(_BEHAVIOR) not in (None, "first-wins")
    sources = [each for each in sources if each.has_policy]
    shared: Json = {"env": {k: v for each in sources[::-1] for k, v in each.variables.items()}}
    if any(each.values.get(_SERVER_LOCK, False) is not False for each in (remote, *sources)):
        shared[_SERVER_LOCK] = True
    layers: list[SettingsDocument] = []
    for origin, values in sources:
        if layers and not merges:
            keys = [*_FROM_EVERY_SOURCE, *(["allowedMcpServers"] if _SERVER_LOCK in shared else [])]
            values = {key: values[key] for key in keys if key in values}
        for higher in layers:
            values = _not_overridden(values, higher.values)
        if values:
            layers.append(SettingsDocument(origin, values | shared))
    return layers


def _not_overridden(lower: Json, higher: Json) -> Json:
    """Return what a lower source adds to a higher one: its denials, and keys that it alone has."""
    taken = higher.keys() - _DENIALS
    if taken & {ALLOWLIST, ALLOWLIST_ALIAS}:
        taken |= {ALLOWLIST, ALLOWLIST_ALIAS}
    merged = {key: value for key, value in lower.items() if key not in taken}
    if enabled := as_object(lower.get("enabledPlugins")):
        decided = as_object(higher.get("enabledPlugins"))
        merged["enabledPlugins"] = {id: on for id, on in enabled.items() if id not in decided}
    return merged


_FILES_VARIABLE = "PLUGMAN_POLICY"
_PROFILES = Path("/Library/Managed Preferences")
_PROFILE = "com.anthropic.claudecode.plist"
_REGISTRY_KEY = r"SOFTWARE\Policies\ClaudeCode"
_WINDOWS_DRIVE = Path("/mnt/c")
_FAILS_CLOSED = "nothing is allowed until it can be read; fix it, or ask whoever keeps it"

_added_files: list[str] = []


def policy_documents(project: Path | None = None) -> PolicyDocuments:
    """Read every document that policy is made from, or raise if one cannot be read."""
    claude = ClaudeFiles.locate()
    watch(*_policy_files())
    try:
        remote = _of_file(claude.config / "remote-settings.json")
        machine = _of_machine()
        ranked = [machine]
        if folder := os.environ.get(FOLDER_VARIABLE):
            watch_below(folder, [""])
            os.listdir(folder)  # A misspelt folder must not pass for an empty policy.
            ranked.append([_of_folder(Path(folder))])
        own, *further = (_in_force(sources, remote) for sources in ranked)
        managed = [*(own or _of_user_registry(machine)), remote, *chain(*further)]
        files = [
            SettingsDocument(name, parse_json_object(Path(name).read_bytes(), name))
            for name in _policy_files()
        ]
    except Invalid as error:
        raise PlugmanError(f"cannot read the policy: {error.message}", _FAILS_CLOSED) from None
    except OSError as error:
        reason = f"`{error.filename}`: {error.strerror}"
        raise PlugmanError(f"cannot read the policy: {reason}", _FAILS_CLOSED) from None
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
    """Return a source in the form that policy's rules are written in."""
    direct = {"plugin": source.plugin} if source.plugin else {}
    if not isinstance(source, LocalSource):
        return source.for_host() | direct
    # Resolved, so that neither `..` nor a link leads out of an approved folder.
    path = str(real_path(project / os.path.expanduser(source.path)))
    return {"source": source.kind, "path": path} | direct


def add_policy_file(path: str) -> None:
    """Have this process obey one more file."""
    _added_files.append(path)


def has_added_policy() -> bool:
    return bool(_added_files)


def _policy_files() -> list[str]:
    return [*filter(None, os.environ.get(_FILES_VARIABLE, "").split(os.pathsep)), *_added_files]


def _in_force(sources: list[SettingsDocument], remote: SettingsDocument) -> list[SettingsDocument]:
    top = next((each for each in sources if each.has_policy), None)
    if top and top.values.get("policyHelper") is not None and (computed := computed_settings(top)):
        return [computed]
    return combine(sources, remote)


def _of_machine() -> list[SettingsDocument]:
    """Read the administrator's sources, in the order that Claude Code ranks them."""
    if not _is_wsl():
        return [*_of_profiles(), *_of_registry("HKLM"), _of_folder(managed_folders()[0])]
    windows = [*_of_registry("HKLM"), _of_folder(_WINDOWS_DRIVE / "Program Files/ClaudeCode")]
    if not any(map(_is_for_wsl, windows)):
        windows = []
    if any(each.has_policy for each in windows):
        return windows
    return [*windows, _of_folder(managed_folders()[0])]


def _of_user_registry(machine: list[SettingsDocument]) -> list[SettingsDocument]:
    """Read `HKCU`. The user can write to it, so it counts only if no other source does."""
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
    return SettingsDocument(str(path), read_json(path) if is_file(path) else {})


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
    """Return the settings that a source's helper prints, or None if it defers to the files."""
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
    """Run a policy helper in its own folder, once for each refresh `period`."""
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
