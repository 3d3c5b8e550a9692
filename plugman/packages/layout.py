"""Laying out a locked tree for this machine, from its tarballs or wheels. None of their code runs.

start, start.cmd   runs the program, from wherever the folder is
node_modules/      npm packages, each in the place that the lock gives it
pyvenv.cfg, bin/   for Python packages, an ordinary virtual environment
.first-start/      if the lock lists scripts or builds, the program that runs them (first_start.py)
"""

import configparser
import io
import json
import os
import re
import shlex
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

import installer
import packaging
from installer.destinations import SchemeDictionaryDestination
from installer.exceptions import InstallerError
from installer.records import RecordEntry
from installer.sources import WheelContentElement, WheelSource
from installer.utils import Scheme, get_launcher_kind, parse_entrypoints
from packaging.tags import Tag

from plugman.model.archives import read_zip
from plugman.model.digest import Artifact, Record, Records, records_of
from plugman.model.folders import disk_at, disk_file, read_tree, write_installed
from plugman.model.trees import File, Tree, walk
from plugman.packages import first_start
from plugman.packages.node import node_platform, platform_name
from plugman.project.launched import (
    FIRST_START,
    LockedPackage,
    NodePackage,
    Platform,
    PythonTarget,
    Unservable,
)
from plugman.sources.fetch import Fetcher
from plugman.sources.npm_tree import (
    launched_program,
    misstated_scripts,
    npm_files,
    packages_in,
    programs_in,
)
from plugman.system import limits
from plugman.system.documents import Json
from plugman.system.errors import Invalid, NoProgram, PlugmanError
from plugman.system.files import overlay, remove, staging
from plugman.system.programs import find_program, output_of, run_captured
from plugman.system.threads import in_parallel

_LONGEST_SECONDS = 3600
_IS_WINDOWS = os.name == "nt"
_BIN = "Scripts" if _IS_WINDOWS else "bin"
_TURN_OFF = "to let the launcher fetch it instead, set `packages = false` for the plugin"
_RESTORE = "restore `plugman.lock` from git, or run `plugman update`"
_HERE = '#!/bin/sh\nhere=$(CDPATH= cd -P "${0%/*}" && pwd) || exit\n'

_START_CJS = """\
const {{ join, delimiter }} = require("path");
const dropped = 1 + Number(process.env.PLUGMAN_SKIP);
delete process.env.PLUGMAN_SKIP;
process.env.PATH = join(__dirname, "node_modules", ".bin") + delimiter + process.env.PATH;
process.argv.splice(1, dropped, join(__dirname, {path}));
require("module").runMain();
"""
_START_PY = """\
import os, subprocess, sys
programs = os.path.dirname(sys.executable)
os.environ["PATH"] = programs + os.pathsep + os.environ.get("PATH", "")
program = os.path.join(programs, {program!r})
line = [program + ".exe"] if os.path.exists(program + ".exe") else [sys.executable, program]
sys.exit(subprocess.call(line + sys.argv[1 + int(os.environ.pop("PLUGMAN_SKIP")) :]))
"""
# A seed may be used where Python lies elsewhere. It then gets a temporary environment of links.
_MOVED_PYTHON = """\
if [ ! -x "$here/bin/python" ]; then
  python=$(command -v python{version} ||
    uv python find --system --no-project --no-config --no-python-downloads {version}) || {{
    echo 'plugman: this needs Python {version}; install it, or run `plugman sync`' >&2
    exit 127
  }}
  moved=$(mktemp -d) && "$python" -I -m venv --without-pip "$moved" && rm -r "$moved/lib" || exit
  ln -s "$here"/* "$here"/.[!.]* "$moved" 2>/dev/null
  ln -s "$here"/bin/* "$moved/bin" 2>/dev/null
  here=$moved
fi"""
# Both a shell script and a Python one.
_SCRIPT_HEAD = b"""#!/bin/sh\n'''exec' "${0%/*}/python" "$0" "$@"\n' '''\n"""
# It borrows plugman's own `packaging`, which is pure Python.
_DESCRIBE = """
import json, os, sys, sysconfig
sys.path.append(sys.argv[1])
from packaging import markers, tags
scheme = "nt" if os.name == "nt" else "posix_prefix"
site = os.path.relpath(sysconfig.get_path("purelib", scheme, {"base": "base"}), "base")
facts = markers.default_environment(), list(map(str, tags.sys_tags()))
print(json.dumps([site.replace(os.sep, "/"), *facts]))
"""


class Unpacked(NamedTuple):
    records: Records
    landmarks: list[str]
    """Paths without which it cannot start. A relative one lies in the tree."""
    artifacts: list[Artifact]


def unpack(fetcher: Fetcher, package: LockedPackage, folder: Path) -> Unpacked:
    """Fill an empty folder. Raises `Unservable` if this machine cannot run the package."""
    if package.request.kind == "npm":
        packages = package.node_packages_on(node_platform())
        artifacts = [each.artifact for each in packages]
        tarballs = zip(packages, _download(fetcher, artifacts), strict=True)
        with _laying_out(folder):
            parts = _node_layout(package, tarballs, disk_at(folder.parent).has_links)
            return Unpacked(_write(parts, folder), [], artifacts)
    python, artifacts = _python_for(package)
    files = dict(zip(artifacts, _download(fetcher, artifacts), strict=True))
    with _laying_out(folder):
        landmarks = _python_layout(package, files, python, folder)
    return Unpacked(records_of(read_tree(folder)), landmarks, artifacts)


def run_first_start(folder: Path) -> None:
    """Run the install scripts and builds of an unpacked tree, as its first start would."""
    if (program := folder / FIRST_START / "run.py").exists():
        python = find_program("python", str(folder / _BIN)) or sys.executable
        done = run_captured([python, "-I", "-S", str(program)], folder, _LONGEST_SECONDS)
        if done.returncode:
            raise PlugmanError("an install script failed", details=done.stderr.splitlines()[-10:])


def _download(fetcher: Fetcher, artifacts: Sequence[Artifact]) -> list[Path]:
    try:
        return in_parallel(fetcher.artifact, artifacts)
    except NoProgram as error:
        raise Unservable(error.message, *error.hints) from None


@contextmanager
def _laying_out(folder: Path) -> Iterator[None]:
    """Turn a fault in files that have the right hashes into a gap, which costs one server."""
    try:
        yield
    except Invalid as error:
        raise Unservable(error.message, _TURN_OFF) from None
    except (FileExistsError, NotADirectoryError, IsADirectoryError) as error:
        path = os.path.relpath(error.filename, folder)
        raise Unservable(f"two of its files would both be `{path}`", _TURN_OFF) from None


def _node_layout(
    locked: LockedPackage, tarballs: Iterable[tuple[NodePackage, Path]], has_links: bool
) -> Iterator[Tree]:
    """Yield the files in parts, so that one tarball is open at a time."""
    folders, launch = {}, None
    for package, tarball in tarballs:
        found = packages_in(package, npm_files(tarball))
        if problem := misstated_scripts(locked, found):
            raise PlugmanError(problem, _RESTORE)
        for place, files in found.items():
            folder = package._replace(place=place).folder
            folders[">".join(place)] = {"folder": folder, "tarball": package.folder}
            name = package.artifact.name if place == package.place else place[-1]
            programs, modules = programs_in(name, files), folder.removesuffix(place[-1])
            tree = {f"{folder}/{path}": file for path, file in files.items()}
            for program, path in programs.items():
                # A script may yet write a program that is missing.
                if path in files:
                    content = re.sub(rb"\A(#![^\n]+)\r\n", rb"\1\n", b"".join(files[path].chunks()))
                    tree[f"{folder}/{path}"] = File.of(content, "exec")
                target = f"../{place[-1]}/{path}"
                if not _IS_WINDOWS:
                    tree[f"{modules}.bin/{program}"] = File.of(target.encode(), "link")
                elif not set(target) & set('"%\r\n'):
                    tree[f"{modules}.bin/{program}.cmd"] = _cmd(f'node "%~dp0{target}"')
            is_wanted = ">".join(place) in locked.request.wanted
            if is_wanted and not launch and (main := launched_program(locked, programs)):
                path = f"{folder}/{programs[main]}"
                link = f"node_modules/.bin/{main}" if has_links else path
                launch = path, link, next(iter(tree[path].chunks()), b"") if path in tree else b""
            yield tree
    if not launch:
        raise Invalid("it does not say which of its programs to run")
    scripts = [
        each._asdict() | folders[each.package] for each in locked.scripts if each.package in folders
    ]
    yield _node_start(locked, *launch, scripts)


def _node_start(
    locked: LockedPackage, path: str, link: str, content: bytes, scripts: list[Json]
) -> Tree:
    """Return the files that start the program at `path`, which `link` leads to."""
    head = content.partition(b"\n")[0].strip()
    is_script = head.endswith(b"node") if head.startswith(b"#!") else path.endswith("js")
    runtime, target = locked.request.runtime or "node", f'"$here"/{shlex.quote(link)} "$@"'
    lines, prepare = ['export PATH="$here/node_modules/.bin:$PATH"'], []
    if scripts:
        lines[:0] = [
            f'[ -f "$here/{FIRST_START}/done" ] ||',
            f"  if python=$(command -v {shlex.quote(sys.executable)} || command -v python3)",
            f'  then "$python" -I -S "$here/{FIRST_START}/run.py" || exit',
            "  else echo 'plugman: there is no Python to run the install scripts' >&2; fi",
        ]
        python = sys.executable.replace("%", "%%")
        prepare = [f'if exist "{python}" {_prepare_in_cmd(python)}']
    if is_script:
        # As `bunx` does.
        lines += [f"command -v node >/dev/null || ! command -v bun >/dev/null || exec bun {target}"]
    # A script may replace the program with a native one, so then the system decides how it runs.
    is_direct = not is_script or (scripts and head.startswith(b"#!") and runtime == "node")
    return {
        "start": _sh(*lines, f"exec {target}" if is_direct else f"exec {runtime} {target}"),
        "start.cjs": File.of(_START_CJS.format(path=json.dumps(path)).encode()),
        "start.cmd": _cmd(f'{runtime} "%~dp0start.cjs"', prepare),
        **_first_start(locked, scripts, []),
    }


def _write(parts: Iterable[Tree], folder: Path) -> Records:
    """Write files. Of two with one path the first counts, and none is written through a link."""
    records: dict[str, Record] = {}
    links: dict[str, File] = {}
    budget = _Budget()
    for tree in parts:
        links = {p: file for p, file in tree.items() if file.kind == "link"} | links
        new = {p: f for p, f in tree.items() if p not in records and f.kind != "link"}
        records |= write_installed(budget.metered(new), folder)
    return {**records, **write_installed({p: links[p] for p in links.keys() - records}, folder)}


class _Budget:
    """Holds a whole tree to the limits on files and bytes."""

    def __init__(self) -> None:
        self._files = self._bytes = 0

    def metered(self, tree: Tree) -> Tree:
        self._files += len(tree)
        if self._files > limits.NODE_FILES:
            raise Invalid(f"it is over the limit of {limits.NODE_FILES:,} files")
        return {path: File(file.kind, partial(self._chunks, file)) for path, file in tree.items()}

    def _chunks(self, file: File) -> Iterator[bytes]:
        for chunk in file.chunks():
            self._bytes += len(chunk)
            if self._bytes > limits.NODE_BYTES:
                raise limits.too_large(limits.NODE_BYTES)
            yield chunk


class _Python(NamedTuple):
    path: str
    site: str
    """Where a virtual environment's packages go."""
    target: PythonTarget


def _python_for(package: LockedPackage) -> tuple[_Python, list[Artifact]]:
    """Return the interpreter here that leaves least to build, and the files that it needs."""
    reasons, usable = [], []
    for python in _interpreters(package.python):
        try:
            files = [each[0] for each in package.files_for(python.target)]
        except Unservable as error:
            reasons.append(error.message)
            continue
        usable.append((sum(map(package.is_source, files)), python, files))
        if not usable[-1][0]:
            break
    if usable:
        return min(usable, key=lambda each: each[0])[1:]
    here, remedies = Platform.parse(platform_name()), []
    for version in package.pythons:
        with suppress(Unservable):
            package.files_for(here.target(version))
            remedies.append(f"run `uv python install {version}`, and then `plugman sync`")
    raise Unservable(reasons[0] if reasons else "it needs Python", *remedies[:1], _TURN_OFF)


def _interpreters(wanted: str) -> Iterator[_Python]:
    """Yield plugman's own Python, then those on `PATH`, then uv's for this range of versions."""

    def programs() -> Iterator[str]:
        yield sys.executable
        yield from filter(None, (find_program(f"python3.{minor}") for minor in range(20, 8, -1)))
        if uv := find_program("uv"):
            options = "python find --system --no-project --no-config --no-python-downloads"
            yield from output_of(uv, *options.split(), wanted or "3").splitlines()

    library = os.path.dirname(packaging.__path__[0])
    for program in programs():
        if answer := output_of(program, "-I", "-S", "-B", "-c", _DESCRIBE, library):
            site, markers, tags = json.loads(answer)
            ranks = {Tag(*tag.split("-")): n for n, tag in reversed(list(enumerate(tags)))}
            platform = f"{markers['sys_platform']} {markers['platform_machine']}"
            yield _Python(program, site, PythonTarget(platform, markers, ranks.get))


def _python_layout(
    locked: LockedPackage, files: dict[Artifact, Path], python: _Python, folder: Path
) -> list[str]:
    """Install the wheels in a new virtual environment, and return its landmarks."""
    schemes = dict.fromkeys(("purelib", "platlib"), python.site)
    schemes |= {"scripts": _BIN, "headers": "include", "data": ""}
    paths = {name: str(folder / path) for name, path in schemes.items()}
    interpreter = r"<launcher_dir>\python.exe" if _IS_WINDOWS else "python"
    destination = _Destination(paths, interpreter, get_launcher_kind(), overwrite_existing=True)
    budget, sources, wheel = _Budget(), dict[str, File](), None
    # The launched package comes last, so that its files win.
    for artifact, path in reversed(files.items()):
        wheel = None if locked.is_source(artifact) else _Wheel(artifact, path, budget)
        if wheel is None:
            sources |= _source(locked, artifact, path)
            continue
        try:
            with warnings.catch_warnings(action="ignore"):
                installer.install(wheel, destination, {"INSTALLER": b"plugman\n"})
        except (InstallerError, configparser.Error, ValueError, AssertionError):
            raise Invalid(f"the wheel of {artifact} is malformed") from None
    program, names = locked.program, wheel.programs if wheel else []
    is_absent = not any((folder / _BIN / f"{program}{end}").exists() for end in ("", ".exe"))
    # As `pipx run` chooses: the package's only program, if none is named like the package.
    if is_absent and locked.request.normal(program) == locked.first.name and len(names) == 1:
        program = names[0]
    # Compiled now, so that the first start is quick and leaves no code that no hash covers.
    options = "-I -S -m compileall -qq -j0 --invalidation-mode=unchecked-hash -s"
    output_of(python.path, *options.split(), str(folder), paths["purelib"])
    own = _python_start(locked, program, python.target.markers["python_version"], [*sources])
    for name in ("start", "start.py", "start.cmd", FIRST_START):
        remove(folder / name)
    write_installed({**own, **sources}, folder)
    # After the wheels, so that none is written through a link to the interpreter.
    landmarks = _add_environment(python, folder)
    return [*landmarks, python.site] if (folder / python.site).exists() else landmarks


def _source(locked: LockedPackage, artifact: Artifact, archive: Path) -> Tree:
    """Return a source archive as a file of the tree, if the lock describes its build rightly."""
    from plugman.sources.pypi import build_requirements, is_zip

    if (artifact.name, "build", build_requirements(archive), False) not in locked.scripts:
        raise PlugmanError(f"the lock misstates the build of `{artifact.name}`", _RESTORE)
    name = f"{artifact.name.replace('-', '_')}-{artifact.version}"
    file = disk_file(str(archive), archive.stat().st_mode)
    return {f"{FIRST_START}/{name}{'.zip' if is_zip(archive) else '.tar.gz'}": file}


def _add_environment(python: _Python, folder: Path) -> list[str]:
    """Add what Python's `venv` makes, less all that names the folder. Returns the interpreter."""
    with staging(folder.parent) as made:
        output_of(python.path, "-I", "-m", "venv", "--without-pip", str(made))
        if not (programs := list((made / _BIN).glob("python*"))):
            raise Invalid(f"`{python.path} -m venv` failed")
        lines = (made / "pyvenv.cfg").read_text("utf-8").splitlines()
        kept = [each for each in lines if not each.startswith("command")]
        # uv reads this key, and then writes scripts that can be moved.
        (made / "pyvenv.cfg").write_text("\n".join([*kept, "relocatable = true\n"]), "utf-8")
        for path in (made / "pyvenv.cfg", *programs):
            overlay(path, folder / path.relative_to(made))
    home = kept[0].partition(" = ")[2]
    return ["pyvenv.cfg", home if _IS_WINDOWS else "bin/python"]


def _python_start(locked: LockedPackage, program: str, version: str, sources: list[str]) -> Tree:
    python = r"%~dp0Scripts\python.exe"
    run = f'"$here/bin/python" -I -S "$here/{FIRST_START}/run.py"'
    return {
        "start": _sh(
            _MOVED_PYTHON.format(version=version),
            *([f'[ -f "$here/{FIRST_START}/done" ] || {run} || exit'] if sources else []),
            'export PATH="$here/bin:$PATH"',
            f'exec "$here"/bin/{shlex.quote(program)} "$@"',
        ),
        "start.py": File.of(_START_PY.format(program=program).encode()),
        "start.cmd": _cmd(
            f'"{python}" -I -S "%~dp0start.py"', [_prepare_in_cmd(python)] if sources else []
        ),
        **_first_start(locked, [], sources),
    }


class _Wheel(WheelSource):
    """A wheel for `installer`, read within plugman's limits on archives."""

    def __init__(self, artifact: Artifact, path: Path, budget: _Budget) -> None:
        self._files = budget.metered(dict(walk(read_zip(path))))
        tops = {each.partition("/")[0] for each in self._files}
        stems = sorted(top.removesuffix(".dist-info") for top in tops if top.endswith(".dist-info"))
        if len(stems) != 1:
            raise Invalid(f"the wheel of {artifact} does not have one `.dist-info` folder")
        super().__init__(*stems[0].rpartition("-")[::2])

    @property
    def programs(self) -> list[str]:
        """The names of its entry points and scripts."""
        entry_points = parse_entrypoints(self.read_dist_info("entry_points.txt"))
        scripts = (
            p.split("/")[2] for p in self._files if p.startswith(f"{self.data_dir}/scripts/")
        )
        return [*(name for name, *_ in entry_points), *scripts]

    @property
    def dist_info_filenames(self) -> list[str]:
        prefix = f"{self.dist_info_dir}/"
        return [path.removeprefix(prefix) for path in self._files if path.startswith(prefix)]

    def read_dist_info(self, filename: str) -> str:
        # The wheel that plugman makes from a git commit has no `WHEEL`.
        default = b"Wheel-Version: 1.0\n" if filename == "WHEEL" else b""
        return self._files.get(f"{self.dist_info_dir}/{filename}", File.of(default)).read().decode()

    def get_contents(self) -> Iterator[WheelContentElement]:
        for path, file in self._files.items():
            is_program = file.kind == "exec" or path.startswith(f"{self.data_dir}/scripts/")
            yield (path, "", ""), io.BytesIO(b"".join(file.chunks())), is_program


class _Destination(SchemeDictionaryDestination):
    """Writes scripts that find the interpreter beside them, so that the folder can be moved."""

    def write_to_fs(
        self, scheme: Scheme, path: str, stream: BinaryIO, is_executable: bool
    ) -> RecordEntry:
        if scheme == "scripts":
            stream = io.BytesIO(re.sub(rb"\A#!python\n", _SCRIPT_HEAD, stream.read()))
        return super().write_to_fs(scheme, path, stream, is_executable)


def _first_start(locked: LockedPackage, scripts: list[Json], sources: list[str]) -> Tree:
    if not scripts and not sources:
        return {}
    plan = {"package": str(locked), "scripts": scripts, "sources": [f"./{x}" for x in sources]}
    return {
        f"{FIRST_START}/plan.json": File.of(json.dumps(plan).encode()),
        f"{FIRST_START}/run.py": File.of(Path(first_start.__file__).read_bytes()),
    }


def _prepare_in_cmd(python: str) -> str:
    area = f"%~dp0{FIRST_START}"
    return f'if not exist "{area}\\done" ("{python}" -I -S "{area}\\run.py" || exit /b 1)'


def _sh(*lines: str) -> File:
    return File.of((_HERE + "".join(f"{line}\n" for line in lines)).encode(), "exec")


def _cmd(command: str, first: Sequence[str] = ()) -> File:
    # Or else cmd.exe would look for `node` in the project's folder first.
    lines = ["setlocal", "set NoDefaultCurrentDirectoryInExePath=1", *first, f"{command} %*"]
    if not "".join(lines).isascii():
        # It reads a batch file in the console's code page.
        lines.insert(2, r'"%SystemRoot%\System32\chcp.com" 65001 <nul >nul')
    return File.of("".join(f"@{line}\r\n" for line in lines).encode())
