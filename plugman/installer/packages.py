"""Installing the locked packages that servers launch: hash-checked, with no script and no build."""

import os
import sys
from collections.abc import Callable, Container, Iterable, Iterator
from functools import partial
from pathlib import Path

from plugman.installer.fetch import Fetcher, Missing
from plugman.model import limits
from plugman.model.artifact import Artifact
from plugman.model.errors import Invalid, PlugmanError
from plugman.model.ids import PluginId
from plugman.model.lock.entry import LockedPlugin
from plugman.model.packages.locked import LockedPackage, PythonTarget
from plugman.model.tree.digest import Record, Records, records_of
from plugman.model.tree.files import File, Tree
from plugman.store.aside import set_aside
from plugman.store.environment import Environment
from plugman.store.file_locks import file_lock
from plugman.store.home import Home
from plugman.store.node_cache import platform_name
from plugman.store.packages import InstalledPackage
from plugman.system.atomic import staging
from plugman.system.folders import read_tree, write_installed
from plugman.system.parallel import in_parallel
from plugman.system.pythons import Interpreter, compile_bytecode, interpreters

_NODE_CPUS = {"x86_64": "x64", "amd64": "x64", "aarch64": "arm64", "i686": "ia32", "armv7l": "arm"}
_TURN_OFF = "to let the launcher fetch it instead, set `packages = false` for the plugin"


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
    """Returns the plugins that lacked one. Those `to_check` always have every file hashed."""
    changed = []
    with Missing() as missing:
        for locked in entries:
            for installed in installed_packages(fetcher.home, [locked]):
                is_there = _is_intact if locked.id in to_check else InstalledPackage.seems_intact
                if not reinstall and is_there(installed):
                    continue
                label = f"{installed.locked}, which {locked.id} launches"
                name, reporter = locked.id.name, fetcher.reporter
                move = partial(set_aside, environment, name, installed.folder, reporter=reporter)
                with missing.noting(label):
                    try:
                        _install(fetcher, installed, move, reinstall)
                    except PlugmanError as error:
                        raise error.within(f"cannot install {label}") from None
                changed.append(locked.id)
    return changed


def _is_intact(installed: InstalledPackage) -> bool:
    found = installed.inspect()
    return found is not None and not found.differences


def _install(
    fetcher: Fetcher,
    installed: InstalledPackage,
    move: Callable[[list[str]], None],
    reinstall: bool,
) -> None:
    package, reporter = installed.locked, fetcher.reporter
    with file_lock(fetcher.home, f"package-{package.key}", str(package), reporter):
        # Another process may have got there first.
        if not reinstall and _is_intact(installed):
            return
        with reporter.activity(f"Installing {package}"), staging(installed.staging_area) as staged:
            records, interpreter = unpack(fetcher, package, staged)
            installed.publish(staged, records, interpreter, move, keep_state=not reinstall)


def unpack(fetcher: Fetcher, package: LockedPackage, folder: Path) -> tuple[Records, str | None]:
    """Fill an empty folder for this machine. Returns its files, and the Python that they need."""
    from plugman.model.packages.layout import node_layout, python_layout

    if package.request.kind == "npm":
        packages = package.node_packages_on(node_platform())
        tarballs = in_parallel(fetcher.artifact, [each.artifact for each in packages])
        pairs = zip(packages, tarballs, strict=True)
        return _write(node_layout(package, pairs, windows=os.name == "nt"), folder), None
    python, wheels = python_for(package)
    files, version = in_parallel(fetcher.artifact, wheels), python.markers["python_version"]
    records = _write(python_layout(package, files, python.path, version, python.site), folder)
    # Otherwise the first start would be slow, and would leave code that no hash covers.
    compile_bytecode(python, str(folder))
    compiled = {p: f for p, f in read_tree(folder).items() if p.endswith(".pyc")}
    return {**records, **records_of(compiled)}, python.path


def node_platform() -> dict[str, str]:
    """This machine, in npm's words."""
    import platform

    machine = platform.machine().lower()
    libc = "musl" if platform_name().endswith("-musl") else "glibc"
    return {"os": sys.platform, "cpu": _NODE_CPUS.get(machine, machine), "libc": libc}


def python_for(package: LockedPackage) -> tuple[Interpreter, list[Artifact]]:
    """The first interpreter here that the tree has all its wheels for, and those wheels."""
    reasons = []
    for python in interpreters(package.python):
        try:
            return python, package.wheels_for(PythonTarget(python.markers, python.tags))
        except Invalid as error:
            reasons.append(error.message)
    raise Invalid(
        "no Python on this machine can run it",
        "install another, for instance with `uv python install`",
        _TURN_OFF,
        details=dict.fromkeys(reasons),
    )


def _write(parts: Iterable[Tree], folder: Path) -> Records:
    """Of two files with one path the first counts. Links come last, so none is written through."""
    records: dict[str, Record] = {}
    links: dict[str, File] = {}
    size = 0

    def counted(file: File) -> Iterator[bytes]:
        nonlocal size
        for chunk in file.chunks():
            size += len(chunk)
            if size > limits.NODE_BYTES:
                raise Invalid(f"it is over the limit of {limits.NODE_BYTES // limits.MIB:,} MiB")
            yield chunk

    try:
        for tree in parts:
            links = {p: file for p, file in tree.items() if file.kind == "link"} | links
            new = {p: f for p, f in tree.items() if p not in records and f.kind != "link"}
            if len(records) + len(new) > limits.NODE_FILES:
                raise Invalid(f"it is over the limit of {limits.NODE_FILES:,} files")
            metered = {path: File(file.kind, partial(counted, file)) for path, file in new.items()}
            records |= write_installed(metered, folder)
        return {**records, **write_installed({p: links[p] for p in links.keys() - records}, folder)}
    except (FileExistsError, NotADirectoryError, IsADirectoryError) as error:
        path = os.path.relpath(error.filename, folder)
        raise Invalid(f"two of its files would both be `{path}`", _TURN_OFF) from None
