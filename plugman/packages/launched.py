"""The installed trees of the packages that servers launch, which all projects share.

packages/<key>/          one tree (layout.py); it works wherever it is moved
packages/<key>.listing   the hash of each file
packages/<key>.target    the platform that it is for, and its landmarks; dated when last checked
packages/<key>.gap       in place of those, why this machine cannot run it, and the remedy

A server or its install scripts may keep files in the tree, so nothing that was added is deleted.
"""

import json
import os
import stat
import time
from collections import deque
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from plugman.model.diagnostics import DIFFERENCES, Diagnostic
from plugman.model.digest import Difference, Records, differences, records_from_json
from plugman.model.folders import changed_at, read_as_written, records_on_disk, survey
from plugman.model.ids import PluginId
from plugman.model.trees import name_some
from plugman.packages.node import node_platform, platform_name
from plugman.plugin.launchers import requests_in
from plugman.project.launched import FIRST_START, LockedPackage, Platform, Unservable
from plugman.project.lock import LockedPlugin
from plugman.sources.fetch import Fetcher, Missing
from plugman.store.environment import Environment, set_aside
from plugman.store.home import Home, file_lock
from plugman.system.errors import PlugmanError
from plugman.system.files import STAGING, flush, overlay, require_storable, staging, write_file
from plugman.system.snapshot import watch, watch_program

FOLDER = "packages"
"""In `PLUGMAN_HOME` and in a seed. Shims look there."""
_SetAside = Callable[[list[str]], None]
_MOST_LOOKED_AT = 1000


class TreeInspection(NamedTuple):
    differences: list[Difference]
    extras: list[str]
    """What a server added, and what an install script added, changed or removed."""


def parts_of(folder: Path) -> list[Path]:
    """Return an installed tree and its notes, in the order in which to delete them."""
    parts = map(folder.with_suffix, (".gap", ".target", "", ".listing"))
    return [each for each in parts if os.path.lexists(each)]


def added_to(folder: Path) -> list[str]:
    """Return what was written in an installed tree, if its listing is there to tell."""
    records = _read_listing(folder.with_suffix(".listing"))
    return [] if records is None else _extras(survey(folder).keys() - records.keys())


def _extras(paths: Iterable[str]) -> list[str]:
    return sorted(path for path in paths if not path.startswith(f"{FIRST_START}/"))


def _read_list(file: Path) -> list[str]:
    with suppress(OSError, ValueError, TypeError):
        return list(map(str, json.loads(file.read_bytes())))
    return []


def _read_listing(file: Path) -> Records | None:
    try:
        return records_from_json(json.loads(file.read_bytes()))
    except (OSError, ValueError, TypeError, AttributeError):
        return None


def _has_changed(folder: Path, since_ns: int) -> bool:
    """Return whether the top of a tree has changed. A large one costs no more than a small one."""
    pending = deque([str(folder)])
    for _ in range(_MOST_LOOKED_AT):
        if not pending:
            break
        found = os.lstat(path := pending.popleft())
        if changed_at(found) > since_ns:
            return True
        if stat.S_ISDIR(found.st_mode) and len(pending) < _MOST_LOOKED_AT:
            pending.extend(os.path.join(path, name) for name in os.listdir(path))
    return False


class InstalledPackage:
    """The place of one locked tree on this machine, whether or not it is installed."""

    def __init__(self, home: Home, locked: LockedPackage) -> None:
        self.locked = locked
        self.folder = home.packages / locked.key
        self.staging_area = home.packages / STAGING
        self._listing_file = self.folder.with_suffix(".listing")
        self._target_file = self.folder.with_suffix(".target")
        self.gap_file = self.folder.with_suffix(".gap")

    def landmarks(self) -> list[str] | None:
        """Return the few paths that show it to be installed for this machine, or else None."""
        platform, *needed = _read_list(self._target_file) or [""]
        if self.locked.request.kind == "npm":
            needed.append(f"node_modules/{self.locked.first.name}")
        inside = (self.folder / each for each in ("start", *needed))
        watch(*(paths := list(map(str, (self._target_file, self._listing_file, *inside)))))
        return paths if all(map(os.path.exists, paths)) and platform == self._platform() else None

    def _platform(self) -> str:
        """Name all that decides which files the tree has here."""
        if any(each.platforms for each in self.locked.node_packages):
            watch_program("node")
            if node_platform() != Platform.parse(platform_name()).in_npm:
                return " ".join(node_platform().values())
        return platform_name()

    def seems_intact(self) -> bool:
        """Return whether it is installed, hashing it only if its top has changed."""
        if not self.landmarks() or self._is_outdated():
            return False
        began = time.time_ns()
        with suppress(OSError):
            if not _has_changed(self.folder, self._target_file.stat().st_mtime_ns):
                return True
        if (found := self.inspect()) is None or found.differences:
            return False
        self._date_check(began)
        return True

    def mark_as_suspect(self) -> None:
        """Have the next `sync` of any project that uses the tree hash it, and repair it."""
        self._date_check(0)

    def _date_check(self, moment: int) -> None:
        with suppress(OSError):
            os.utime(self._target_file, ns=(moment, moment))

    def inspect(self) -> TreeInspection | None:
        """Hash every byte. None if it is not installed."""
        records = _read_listing(self._listing_file) if self.landmarks() else None
        return None if records is None else self._compared_with(records)

    def install(self, fetcher: Fetcher, set_aside: _SetAside, *, reinstall: bool) -> None:
        """Install or repair the tree. Raises `Unservable` if this machine cannot run it."""
        from plugman.packages.first_start import exclusively
        from plugman.packages.layout import unpack

        package, reporter, area = self.locked, fetcher.reporter, self.folder / FIRST_START
        with (
            file_lock(fetcher.home, f"package-{package.key}", str(package), reporter),
            # What a running install script has changed so far would look like damage.
            exclusively(area) if area.is_dir() else nullcontext(),
        ):
            # Another process may have got there first.
            if not reinstall and self.is_intact():
                return
            with reporter.activity(f"Installing {package}"), staging(self.staging_area) as staged:
                records, landmarks, _ = unpack(fetcher, package, staged)
                self._replace(staged, records, set_aside, keep_state=not reinstall)
            write_file(self._target_file, json.dumps([self._platform(), *landmarks]).encode())
            self.gap_file.unlink(missing_ok=True)

    def is_intact(self) -> bool:
        """Return whether it is installed and every byte has its hash."""
        found = self.inspect()
        return found is not None and not found.differences and not self._is_outdated()

    def _is_outdated(self) -> bool:
        """Return whether it is a Python tree from plugman 0.2, which is no virtual environment."""
        is_python = self.locked.request.kind == "pypi"
        return is_python and "pyvenv.cfg" not in _read_list(self._target_file)

    def _replace(
        self, staged: Path, records: Records, set_aside: _SetAside, *, keep_state: bool
    ) -> None:
        require_storable(self.folder, records)
        flush([staged])
        self._target_file.unlink(missing_ok=True)
        # The locked files come back, so the install scripts have to run again.
        for name in ("done", "failed"):
            (self.folder / FIRST_START / name).unlink(missing_ok=True)
        before = _read_listing(self._listing_file)
        damage, extras = self._compared_with(before or records)
        changed = [path for code, path in damage if code == "modified"]
        set_aside(sorted(changed if keep_state else changed + extras))
        for path in (before or {}).keys() - records.keys():
            (self.folder / path).unlink(missing_ok=True)
        overlay(staged, self.folder, keep_extras=True)
        write_file(self._listing_file, json.dumps(records).encode())

    def _compared_with(self, records: Records) -> TreeInspection:
        by_scripts = set(_read_list(self.folder / FIRST_START / "done"))
        records = {path: each for path, each in records.items() if path not in by_scripts}
        tree = read_as_written(self.folder, records, self.staging_area)
        actual = records_on_disk({path: file for path, file in tree.items() if path in records})
        extras = _extras(tree.keys() - records.keys() | by_scripts)
        return TreeInspection(differences(records, actual), extras)


def installed_packages(home: Home, entries: Iterable[LockedPlugin]) -> list[InstalledPackage]:
    return [InstalledPackage(home, package) for each in entries for package in each.packages]


def install_packages(
    environment: Environment,
    fetcher: Fetcher,
    entries: Iterable[LockedPlugin],
    to_check: Container[PluginId],
    *,
    reinstall: bool = False,
) -> list[PluginId]:
    """Install the trees that are missing or damaged, and return the plugins that gained one.

    The plugins `to_check` have every file hashed. A tree that this machine cannot run gets a
    warning, and costs only its server.
    """
    changed, reporter = [], fetcher.reporter
    with Missing() as missing:
        for locked in entries:
            for installed in installed_packages(fetcher.home, [locked]):
                is_there = installed.is_intact if locked.id in to_check else installed.seems_intact
                if not reinstall and is_there():
                    continue
                label, name = f"{installed.locked}, which {locked.id} launches", locked.id.name
                move = partial(set_aside, environment, name, installed.folder, reporter=reporter)
                with missing.noting(label):
                    try:
                        installed.install(fetcher, move, reinstall=reinstall)
                        changed.append(locked.id)
                    except Unservable as gap:
                        reason = [gap.message, *gap.hints]
                        write_file(installed.gap_file, json.dumps(reason).encode())
                        problem = cannot_start(locked, installed.locked, gap.message)
                        reporter.warn(problem.message, *gap.hints)
                    except PlugmanError as error:
                        raise error.within(f"cannot install {label}") from None
    return changed


def package_problems(home: Home, locked: LockedPlugin) -> Iterator[Diagnostic]:
    """Hash a plugin's installed trees, and yield what `verify` and `doctor` report of them."""
    for installed in installed_packages(home, [locked]):
        id, package, found = locked.id, installed.locked, installed.inspect()
        if found is None and (reason := _read_list(installed.gap_file)):
            yield cannot_start(locked, package, reason[0])._replace(fix="; ".join(reason[1:]))
        elif found is None:
            yield Diagnostic.of(id, "not-installed", f"its package {package} is not installed")
        elif (installed.folder / FIRST_START / "failed").exists():
            fix = "run `plugman mcp list` to try again, and see the script's output"
            problem = cannot_start(locked, package, "an install script or build has failed")
            yield problem._replace(fix=fix)
        if found and found.differences:
            installed.mark_as_suspect()
        for code, path in found.differences if found else ():
            detail = f"in its package {package}, `{path}` {DIFFERENCES[code]}"
            yield Diagnostic.of(id, "package-damaged", detail)
        if found and found.extras:
            detail = f"in its package {package}, the lock does not hold {name_some(found.extras)}"
            yield Diagnostic.of(id, "state", detail)
        if names := package.unlisted_scripts:
            detail = f"the lock does not list the install scripts of {name_some(names)}"
            remedy = f"if a server needs them, run `plugman update {id}`"
            yield Diagnostic.of(id, "scripts-skipped", f"{detail}, so they do not run; {remedy}")


def cannot_start(locked: LockedPlugin, package: LockedPackage, reason: str) -> Diagnostic:
    server = requests_in(locked.runs).get(package.request, package)
    detail = f"the server `{server}` cannot start on this machine: {reason}"
    return Diagnostic.of(locked.id, "server-unavailable", detail)
