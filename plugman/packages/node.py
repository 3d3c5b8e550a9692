"""A plugin's own Node packages: from the cache, or laid out into it by npm or bun.

node/<plugin's digest>-<platform>/          what the install added to the plugin
node/<plugin's digest>-<platform>.listing   the hash of each file; every use checks every byte
node/<plugin's digest>-failure              why another try would fail, and the manager on `PATH`

As in Claude Code, a plugin is installed even if its packages cannot be. A warning says why.
"""

import json
import os
import re
import sys
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from plugman.model.digest import Artifact, records_from_json, records_of, short
from plugman.model.folders import (
    read_as_written,
    read_chunks,
    read_tree,
    write_installed,
    write_tree,
    written_tree,
)
from plugman.model.ids import PluginId
from plugman.model.trees import File, Tree, find_file, nest
from plugman.plugin.components import BUN_BINARY, BUN_TEXT, LOCKFILES, MODULES, lockfile_of
from plugman.plugin.node_lock import (
    LockfileError,
    check_package_json,
    manager_of,
    node_packages,
    read_node_lock,
    require_lockfile,
)
from plugman.project.launched import Platform
from plugman.project.lock import LockedPlugin
from plugman.sources.fetch import Fetcher, Missing
from plugman.store.cache import VerifiedTree
from plugman.store.home import Home, file_lock, hold_shared_lock
from plugman.system import limits
from plugman.system.documents import Json, parse_json_object
from plugman.system.errors import Invalid, NotMirrored, Offline, PlugmanError, Reporter, Unreachable
from plugman.system.files import (
    STAGING,
    publish,
    read_if_present,
    require_storable,
    staging,
    write_file,
)
from plugman.system.programs import (
    find_program,
    output_of,
    require_program,
    run_captured,
    safe_environment,
)
from plugman.system.snapshot import watch_program

_ASK_NODE = """
process.report.excludeNetwork = true;
const { platform, arch, report } = process;
const isMusl = platform == "linux" && !report.getReport().header.glibcVersionRuntime;
JSON.stringify({ os: platform, cpu: arch, libc: isMusl ? "musl" : "glibc" })
"""

_LONGEST_SECONDS = 1800
_CONFIGURATION = (".npmrc", "bunfig.toml", ".bunfig.toml", ".env", "yarn.lock", "pnpm-lock.yaml")
_ARGUMENTS = {
    "npm": "ci --ignore-scripts --no-audit --no-fund --loglevel=error --prefix=.",
    "bun": "install --frozen-lockfile --ignore-scripts --no-progress --backend=copyfile",
}
_TO_TEXT = f"{_ARGUMENTS['bun']} --save-text-lockfile --lockfile-only"
_NOT_LOCKED = re.compile(
    r"(?:No matching version found for|does not satisfy|Missing:) (.+?)(?:\.| from lock file)?\r?$",
    re.MULTILINE,
)
# Version managers find the real program through the home folder or these.
_INHERITED = (
    "NODEFAULTCURRENTDIRECTORY",
    "PATH",
    "SYSTEMROOT",
    "COMSPEC",
    "PATHEXT",
    "ASDF_",
    "MISE_",
    "NVM_",
    "VOLTA_",
)


class _Unavailable(PlugmanError):
    """The package manager or the registry is not to be had, so a later `sync` may succeed."""


def platform_name() -> str:
    """Return this machine's system, processor and any other C library than glibc."""
    import platform

    is_musl = sys.platform == "linux"
    if sys.platform == "linux":
        # musl knows the name, but has no value for it.
        with suppress(OSError, ValueError):
            is_musl = not os.confstr("CS_GNU_LIBC_VERSION")
    return f"{sys.platform}-{platform.machine().lower()}{'-musl' if is_musl else ''}"


@cache
def node_platform() -> dict[str, str]:
    """Return Node's `os`, `cpu` and `libc`, which may differ from Python's on one machine."""
    node = find_program("node")
    with suppress(ValueError):
        return dict(json.loads(output_of(node, "-p", " ".join(_ASK_NODE.split())) if node else ""))
    return Platform.parse(platform_name()).in_npm


def fetch_with_node_packages(
    fetcher: Fetcher, entries: Sequence[LockedPlugin], tolerate: tuple[type[PlugmanError], ...]
) -> dict[PluginId, tuple[VerifiedTree, VerifiedTree | None]]:
    """Return each plugin's files and Node packages, which are None after a tolerated failure."""
    with Missing() as missing:
        found = fetcher.fetch_available(entries, missing)
        modules = node_packages_of(fetcher, entries, found, missing, tolerate)
    return {id: (files, modules[id]) for id, files in found.items()}


def node_packages_of(
    fetcher: Fetcher,
    entries: Sequence[LockedPlugin],
    found: Mapping[PluginId, VerifiedTree],
    missing: Missing,
    tolerate: tuple[type[PlugmanError], ...] = (LockfileError, _Unavailable),
) -> dict[PluginId, VerifiedTree | None]:
    """Return the Node packages of each fetched plugin, or None where they cannot be installed."""
    modules: dict[PluginId, VerifiedTree | None] = dict.fromkeys(found)
    for locked in (each for each in entries if each.id in found):
        with missing.noting(f"the Node packages of {locked}"):
            try:
                modules[locked.id] = _node_modules(fetcher, locked, found[locked.id].tree)
            except tolerate as error:
                _report(fetcher, locked, found[locked.id].tree, error)
            except PlugmanError as error:
                raise error.within(f"cannot install the Node packages of {locked}") from None
    return modules


def require_node_packages(fetcher: Fetcher, entries: Iterable[LockedPlugin]) -> None:
    """For `--strict`: raise unless every plugin's packages can be installed."""
    fetch_with_node_packages(fetcher, list(entries), tolerate=())


def warn_of_missing_packages(reporter: Reporter, locked: LockedPlugin, reason: list[str]) -> None:
    """Warn that a plugin lacks its packages. `reason` is the cause and its hints."""
    reporter.warn(f"{locked} lacks its Node packages: {reason[0]}", *reason[1:])


def standing_failure(home: Home, locked: LockedPlugin) -> list[str] | None:
    """Return the last failure and its hints, unless another package manager is on `PATH` now."""
    with suppress(OSError, ValueError, TypeError):
        manager, program, reason = json.loads(read_if_present(_failure_file(home, locked)) or b"")
        watch_program(manager)
        return list(reason) if find_program(manager) == program else None
    return None


def _failure_file(home: Home, locked: LockedPlugin) -> Path:
    return home.modules / f"{short(locked.digest)}-failure"


def _report(fetcher: Fetcher, locked: LockedPlugin, tree: Tree, error: PlugmanError) -> None:
    cause = f"{error.message}: {'; '.join(error.details)}" if error.details else error.message
    if isinstance(error, LockfileError):
        hints = error.hints or ("if the plugin fails without them, tell its author",)
    else:
        hints = (*error.hints, "then run `plugman sync`")
    warn_of_missing_packages(fetcher.reporter, locked, [cause, *hints])
    if (lockfile := lockfile_of(nest(tree))) is None:
        return
    manager = manager_of(lockfile)
    program = find_program(manager)
    # Details are the manager's own complaint, which may be of a full disk.
    if program is None or (isinstance(error, LockfileError) and not error.details):
        failure = json.dumps([manager, program, [cause, *hints]])
        with suppress(OSError):
            write_file(_failure_file(fetcher.home, locked), failure.encode())


def _node_modules(fetcher: Fetcher, locked: LockedPlugin, published: Tree) -> VerifiedTree:
    """Return the files to add to the plugin, installing them if the cache lacks them."""
    root = nest(published)
    if (lockfile := lockfile_of(root)) is None:
        require_lockfile(root)
        return VerifiedTree({}, {})
    folder = fetcher.home.modules / f"{short(locked.digest)}-{platform_name()}"
    write_file(_failure_file(fetcher.home, locked), None)
    if cached := _cached(folder):
        return cached
    manager = manager_of(lockfile)
    if find_program(manager) is None:
        raise _Unavailable(f"`{manager}` is not installed", f"install `{manager}`")
    from plugman.sources.http import Changed
    from plugman.sources.mirror_site import Damaged

    activity = fetcher.reporter.activity(f"Installing the Node packages of {locked}")
    try:
        with activity, staging(fetcher.home.modules / STAGING) as scratch:
            installed = _lay_out(published, lockfile, fetcher.artifact, scratch)
            return _add_to_cache(fetcher, folder, installed)
    except (Changed, Damaged, Offline, NotMirrored):
        # A wrong hash is refused, and so is a cache, seed or mirror that was meant to be complete.
        raise
    except Unreachable as error:
        raise _Unavailable(error.message, *error.hints) from None


def _cached(folder: Path) -> VerifiedTree | None:
    """Return the packages in a folder of the cache, or None if they are absent or damaged."""
    try:
        records = records_from_json(json.loads(Path(f"{folder}.listing").read_bytes()))
        tree = read_as_written(folder, records, folder.parent / STAGING)
        is_intact = records_of(tree) == records
        return VerifiedTree(written_tree(folder, records), records) if is_intact else None
    except (OSError, ValueError, TypeError, AttributeError):
        return None


def _add_to_cache(fetcher: Fetcher, folder: Path, tree: Tree) -> VerifiedTree:
    require_storable(folder, tree)
    with staging(folder.parent / STAGING) as staged:
        records = write_installed(tree, staged)
        with file_lock(fetcher.home, "cache", "the cache", fetcher.reporter):
            # Another process may have got there first, and be reading its copy.
            if found := _cached(folder):
                return found
            Path(f"{folder}.listing").write_text(json.dumps(records))
            publish(staged, folder)
    return VerifiedTree(written_tree(folder, records), records)


def named_packages(fetcher: Fetcher, tree: Tree) -> list[Artifact]:
    """Return the packages that a plugin's lockfile names.

    Only bun can read a `bun.lockb`, so for that they are the ones it asks for on this platform.
    """
    if lockfile_of(root := nest(tree)) != BUN_BINARY:
        return node_packages(root)
    if find_program("bun") is None:
        raise PlugmanError(
            f"its `{BUN_BINARY}` can only be read with `bun`, which is not installed"
        )
    asked = []

    def tarball(package: Artifact) -> Path:
        asked.append(package)
        return fetcher.artifact(package)

    hold_shared_lock(fetcher.home, fetcher.reporter)
    with staging(fetcher.home.modules / STAGING) as scratch:
        _lay_out(tree, BUN_BINARY, tarball, scratch)
    return asked


class LocalRegistry:
    """A registry on loopback that hands a package manager the tarballs of one lockfile.

    The manager asks only for those that this platform needs. This is also the manager's proxy,
    and refuses as one, so that nothing else can be reached.
    """

    def __init__(self, tarball: Callable[[Artifact], Path]) -> None:
        # Imported here, since it is slow to load and most plugins have no Node packages.
        from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

        answer = self._answer

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                size, chunks = answer(unquote(self.path))
                self.send_response(200 if size else 404)
                self.send_header("Content-Length", str(size))
                self.end_headers()
                self.wfile.writelines(chunks)

            def log_message(self, *_: Any) -> None:
                pass

        class Server(ThreadingHTTPServer):
            request_queue_size = 256

            def handle_error(self, *_: Any) -> None:
                """Say nothing: a manager that gives up drops its connections, and says why."""

        self._server = Server(("127.0.0.1", 0), Handler)
        self.origin = f"http://127.0.0.1:{self._server.server_port}"
        # Other users of this machine cannot guess it.
        self.registry = f"{self.origin}/{os.urandom(16).hex()}/"
        self.failures: list[PlugmanError | OSError] = []
        self.packages: dict[str, Artifact] = {}
        self.looked_up: set[str] = set()
        """The packages whose versions were asked for, and that the lockfile does not name."""
        self._tarball = tarball
        self._sizes: dict[Artifact, tuple[int, int]] = {}

    def __enter__(self) -> "LocalRegistry":
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    def add(self, package: Artifact) -> str:
        """Serve a package, and return its URL."""
        name, version = package.name, package.version
        url = f"{self.registry}{name}/-/{name.rpartition('/')[2]}-{version}.tgz"
        self.packages.setdefault(url, package)
        return url

    def _answer(self, path: str) -> tuple[int, Iterable[bytes]]:
        """Return the size and content of what lies at a path. Empty if nothing does."""
        url = self.origin + path.removeprefix(self.origin)
        try:
            if not self.failures and (package := self.packages.get(url)):
                return (file := self._checked(package)).stat().st_size, read_chunks(file)
            if not self.failures and (document := self._packument(url)):
                return len(body := json.dumps(document).encode()), [body]
        except (PlugmanError, OSError) as error:
            self.failures.append(error)
        return 0, ()

    def _checked(self, package: Artifact) -> Path:
        from plugman.model.archives import measure_tar

        path = self._tarball(package)
        with Invalid.prefixed(f"in `{package}`"):
            self._sizes[package] = measure_tar(path)
        files, size = map(sum, zip(*self._sizes.copy().values(), strict=True))
        if files > limits.NODE_FILES or size > limits.NODE_BYTES:
            raise Invalid(
                f"they are over the limit of {limits.NODE_FILES:,} files "
                f"or {limits.NODE_BYTES // limits.MIB:,} MiB"
            )
        return path

    def _packument(self, url: str) -> Json | None:
        """Return a package's versions, which npm asks for to fill in its first lockfile format."""
        from plugman.model.archives import read_tar, unwrapped

        versions = {}
        for tarball, package in self.packages.items():
            if url == f"{self.registry}{package.name}":
                archive = read_tar(self._checked(package))
                folder = unwrapped(archive)
                file = None if folder is archive else find_file(folder, "package.json")
                declared = parse_json_object(file.read(), "package.json") if file else {}
                versions[package.version] = declared | {"dist": {"tarball": tarball}}
        name = url.removeprefix(self.registry)
        if not versions and name != url:
            self.looked_up.add(name)
        return {"name": name, "versions": versions} if versions else None


def _lay_out(
    plugin: Tree, lockfile: str, tarball: Callable[[Artifact], Path], scratch: Path
) -> Tree:
    """Have npm or bun install from checked tarballs, and return the files added in `scratch`.

    The manager runs in a copy of the plugin, frozen and with scripts off. It sees no token or
    variable of the user's, no git, and of all configuration only the plugin's rules for peers.
    """
    from plugman.sources.npm import peer_flags

    folder, manager = scratch / "plugin", manager_of(lockfile)
    tree = {p: file for p, file in plugin.items() if p == lockfile or not _is_left_out(p)}
    write_tree(tree, folder)
    with LocalRegistry(tarball) as local:
        if lockfile == BUN_BINARY:
            try:
                check_package_json(nest(tree), "")
            except Invalid as error:
                raise LockfileError(error.message, *error.hints) from None
            _run(lockfile, _TO_TEXT.split(), folder, local)
            lockfile, tree = BUN_TEXT, dict(read_tree(folder))
        redirected = read_node_lock(nest(tree), lockfile, local.add)
        (folder / lockfile).unlink()
        (folder / lockfile).write_text(json.dumps(redirected))
        npmrc = find_file(nest(plugin), ".npmrc") if manager == "npm" else None
        flags = peer_flags(npmrc.read()) if npmrc else []
        _run(lockfile, [*_ARGUMENTS[manager].split(), *flags], folder, local)
    # npm's own note of the install holds the local registry's URL.
    (folder / MODULES / ".package-lock.json").unlink(missing_ok=True)
    return {
        path: _checked(path, file)
        for path, file in read_tree(folder).items()
        if MODULES in path.split("/") and path not in plugin
    }


def _is_left_out(path: str) -> bool:
    name = path.rpartition("/")[2].lower()
    return name in LOCKFILES or name.startswith(_CONFIGURATION)


def _checked(path: str, file: File) -> File:
    if file.kind == "link":
        target = os.path.normpath(os.path.join(os.path.dirname(path), os.fsdecode(file.read())))
        if os.path.isabs(target) or target.startswith(".."):
            raise Invalid(f"the link `{path}` leads outside the plugin")
    return file


def _run(lockfile: str, arguments: list[str], folder: Path, local: LocalRegistry) -> None:
    manager = manager_of(lockfile)
    line = [require_program(manager), *arguments]
    done = run_captured(line, folder, _LONGEST_SECONDS, _environment(folder.parent, local))
    # A manager passes over an optional package that it cannot get, and the gap would be cached.
    for failure in local.failures:
        raise failure
    if done.returncode:
        said = done.stderr.replace(local.registry, "")
        # Asking for what is not locked gets a 404 from the local registry, which would mislead.
        if lacking := _NOT_LOCKED.findall(said) or local.looked_up:
            raise LockfileError.stale(lockfile, lacking)
        # npm ends by naming its log, which goes with the scratch folder.
        said = said.partition("A complete log of this run")[0]
        lines = [line.removeprefix("npm error").strip() for line in said.splitlines()]
        raise LockfileError(
            f"`{manager} {arguments[0]}` failed on its `{lockfile}`",
            details=list(filter(None, lines))[:6],
        )


def _environment(scratch: Path, local: LocalRegistry) -> dict[str, str]:
    npm = {
        "registry": local.registry,
        "userconfig": scratch / "no-user-config",
        "globalconfig": scratch / "no-global-config",
        "cache": scratch / "npm",
        "git": scratch / "no-git",
        "fetch_retries": 0,
        "update_notifier": "false",
    }
    return {
        **{
            name: value
            for name, value in safe_environment().items()
            if name.upper().startswith(_INHERITED)
        },
        **{f"npm_config_{key}": str(value) for key, value in npm.items()},
        **dict.fromkeys(("http_proxy", "https_proxy"), local.origin),
        "no_proxy": "127.0.0.1",
        "HOME": str(Path.home()),
        # Where bun looks for the user's configuration before it looks in their home.
        "XDG_CONFIG_HOME": str(scratch),
        "BUN_INSTALL_CACHE_DIR": str(scratch / "bun"),
        "GIT_ALLOW_PROTOCOL": "none",
        "NODE_DISABLE_COMPILE_CACHE": "1",
    }
