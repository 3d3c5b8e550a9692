"""Having npm resolve a launched package's tree, and checking a locked one against the registry.

npm, like uv, runs as a resolver only: in an empty folder, with the user's own configuration.
"""

import json
import math
import os
import posixpath
import re
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from itertools import product
from pathlib import Path

from plugman.model.archives import read_tar
from plugman.model.digest import Artifact, strongest
from plugman.model.ids import is_range, is_version, parse_range, satisfies
from plugman.model.trees import File, Tree, walk
from plugman.plugin.launchers import PackageRequest
from plugman.plugin.node_lock import Needs, Place, edges, needs_of, package_json
from plugman.project.launched import PLATFORM_KEYS, InstallScript, LockedPackage, NodePackage
from plugman.sources.base import FetchOptions, timeout_seconds
from plugman.sources.npm import Npmrc
from plugman.system import limits
from plugman.system.documents import Json, as_list, as_object, parse_json_object
from plugman.system.errors import Invalid, NoProgram, Offline, Unreachable
from plugman.system.programs import find_program, run_captured, safe_environment
from plugman.system.text import shorten, without_logins
from plugman.system.threads import in_parallel

_FIRST_ANSWER_SECONDS = 10
_LONGEST_SECONDS = 900
_Download = Callable[[Artifact], Path]
_BUNDLED = re.compile(r"(?:node_modules/(?:@[^/]+/)?[^/]+/)+")
_ALIAS = re.compile(r"npm:(?P<name>@?[^@]+)@?(?P<range>.*)")
# Whatever the user's configuration says, so that every machine gets the same tree.
_ALWAYS = (
    "--json --prefix=. --global=false --cache=cache --git=no-git --ignore-scripts --no-audit "
    "--no-fund --no-update-notifier"
)
_INSTALL = (
    "install --package-lock-only --package-lock --save --no-dry-run --lockfile-version=3 "
    "--install-strategy=hoisted --include=optional --include=peer --legacy-peer-deps=false "
    "--fetch-retry-mintimeout=500 --fetch-retry-maxtimeout=2000"
)
_EVENTS = ("preinstall", "install", "postinstall")
_NO_SOLUTION = ("E404", "ETARGET", "ERESOLVE", "ENOVERSIONS", "EBADPLATFORM", "ENOENT")


def require_resolver(name: str, options: FetchOptions) -> str:
    """Return the path of npm or uv, if it can be run now."""
    if options.offline:
        raise Offline(f"`{name}` has to ask its registry, and plugman is offline", "go online once")
    if (program := find_program(name)) is None:
        raise NoProgram(f"`{name}` is not installed", f"install `{name}`")
    return program


def first_answer_seconds() -> float:
    """How long a registry has for one quick question, which spares a long wait if it is down."""
    return timeout_seconds() if os.environ.get("PLUGMAN_TIMEOUT") else _FIRST_ANSWER_SECONDS


def as_timestamp(cutoff: float) -> str:
    return datetime.fromtimestamp(cutoff, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def run_resolver(
    line: Sequence[str], folder: Path, variables: Mapping[str, str]
) -> subprocess.CompletedProcess[str]:
    """Run npm or uv, and remove any credentials from its `stderr`."""
    environment = {**safe_environment(), **variables}
    done = run_captured(line, folder, _LONGEST_SECONDS, environment, too_slow=Unreachable)
    done.stderr = without_logins(done.stderr)
    return done


def resolve(request: PackageRequest, options: FetchOptions, download: _Download) -> LockedPackage:
    """Return the tree that `npx` would install now, for every platform."""
    overrides: dict[str, str] = {}
    listed = _run_npm(request, options, overrides)
    while more := {k: v for k, v in _overrides(request, listed).items() if k not in overrides}:
        overrides |= more
        listed = _run_npm(request, options, overrides)
    first = (next(iter(request.wanted)),)
    entries = {place: entry for place, entry in listed.items() if place}
    if len(entries) > limits.TREE_ROWS:
        raise Invalid(f"its tree is over the limit of {limits.TREE_ROWS:,} packages")
    places = sorted(entries, key=lambda place: (place != first, "/node_modules/".join(place)))
    packages = [_package(p, entries[p]) for p in places if not entries[p].get("inBundle")]
    bundled = [p for p in places if entries[p].get("inBundle")]

    def scripts(package: NodePackage) -> list[InstallScript]:
        inside = [p for p in bundled if p[: len(package.place)] == package.place]
        if not any(entries[p].get("hasInstallScript") for p in (package.place, *inside)):
            return []
        files = packages_in(package, npm_files(download(package.artifact)))
        is_optional = bool(entries[package.place].get("optional"))
        return [each._replace(optional=is_optional) for each in _scripts_in(files)]

    found = in_parallel(scripts, packages)
    # A registry may claim a script that the tarball lacks, as it does for fsevents.
    rows = (p._replace(has_script=bool(x)).row for p, x in zip(packages, found, strict=True))
    tree = LockedPackage(request, tuple(rows))
    programs = (
        entries[each.place].get("bin")
        or programs_in(each.artifact.name, npm_files(download(each.artifact)))
        for each in packages
        if ">".join(each.place) in request.wanted
    )
    if not any(launched_program(tree, each) for each in programs):
        raise Invalid(f"it has no program `{request.program or posixpath.basename(first[0])}`")
    restricted = (each.place for each in packages if each.platforms)
    return replace(
        tree,
        scripts=tuple(each for some in found for each in some),
        bundled=tuple(
            f"{'>'.join(p)} {v}" for p in bundled if is_version(v := entries[p].get("version"))
        ),
        required=tuple(">".join(p) for p in restricted if not entries[p].get("optional")),
    )


def _run_npm(
    request: PackageRequest, options: FetchOptions, overrides: Mapping[str, str]
) -> dict[Place, Json]:
    """Return the entries of npm's lockfile that an install needs."""
    npm, npmrc = require_resolver("npm", options), Npmrc(options)
    wanted = {name: spec or "latest" for name, spec in request.wanted.items()}
    quick = f"--fetch-retries=0 --fetch-timeout={first_answer_seconds() * 1000:.0f}"
    install = f"{_INSTALL} --fetch-timeout={timeout_seconds() * 1000:.0f}"
    if options.cutoff is not None:
        # This option outranks `min-release-age`, so it must be at least as strict.
        cutoff = min(options.cutoff, time.time() - npmrc.minimum_age)
        install += f" --before={as_timestamp(cutoff)}"
    with tempfile.TemporaryDirectory(prefix="plugman-", ignore_cleanup_errors=True) as scratch:
        folder = Path(scratch)
        declared = {"dependencies": wanted, "overrides": overrides}
        (folder / "package.json").write_text(json.dumps(declared))
        (folder / ".npmrc").write_text(npmrc.for_npm(wanted))
        for words in (f"view {next(iter(wanted))} name {quick}", install):
            line = [npm, *words.split(), *_ALWAYS.split()]
            done = run_resolver(line, folder, {})
            if done.returncode and "EBADPLATFORM" in done.stdout:
                # The lock is for other platforms too.
                done = run_resolver([*line, "--force"], folder, {})
            if done.returncode:
                raise _failure(done.stdout)
        lock = parse_json_object((folder / "package-lock.json").read_bytes(), "npm's lockfile")
    return {
        _place(path): entry
        for path, entry in as_object(lock.get("packages")).items()
        if not entry.get("extraneous") and not entry.get("dev")
    }


def _overrides(request: PackageRequest, listed: Mapping[Place, Json]) -> dict[str, str]:
    """Return npm's `overrides` that replace each version that a constraint rules out.

    An override ignores the ranges that dependents ask for, so each one includes those ranges.
    """
    constraints, ranges = dict(request.constraints), dict[str, set[str]]()
    needs = {place: needs_of(entry) for place, entry in listed.items()}
    for _, name, spec, found in edges(needs):
        version = listed[found].get("version")
        if name in constraints and not satisfies(version, parse_range(constraints[name])):
            asked = ranges.setdefault(f"{name}@{version}", {constraints[name]})
            asked.add(spec if is_range(spec) else "*")
    return {key: _intersection(sorted(asked)) for key, asked in ranges.items()}


def _intersection(ranges: Sequence[str]) -> str:
    alternatives = [re.sub(r"([^ |]+) +- +", r">=\1 <=", each).split("||") for each in ranges]
    if math.prod(map(len, alternatives)) > limits.RANGE_LENGTH:
        raise Invalid("its ranges have too many alternatives to be constrained")
    return " || ".join(" ".join(each) for each in product(*alternatives))


def _failure(output: str) -> Invalid | Unreachable:
    error: Json = {}
    with suppress(Invalid):
        error = as_object(parse_json_object(output, "its output").get("error"))
    summary = without_logins(str(error.get("summary") or "it gave no reason")).splitlines()[0]
    kind = Invalid if error.get("code") in _NO_SOLUTION else Unreachable
    return kind(f"npm could not resolve it: {shorten(summary, 200)}")


def _package(place: Place, entry: Json) -> NodePackage:
    for name, spec in needs_of(entry):
        if re.search("[:/]", alias["range"] if (alias := _ALIAS.fullmatch(spec)) else spec):
            raise Invalid(f"its dependency `{name}` comes from git, a URL or a file")
    if not entry.get("integrity"):
        raise Invalid(f"the registry gives no hash for `{place[-1]}`")
    name, integrity = entry.get("name", place[-1]), strongest(entry["integrity"])
    platforms = {
        key: list(map(str, as_list(entry[key]))) for key in PLATFORM_KEYS if entry.get(key)
    }
    artifact = Artifact("npm", name, entry.get("version", ""), integrity)
    return NodePackage(place, artifact, platforms)


def _place(path: str) -> Place:
    return tuple(f"/{path}".split("/node_modules/")[1:])


def contradictions(
    request: PackageRequest, locked: LockedPackage, download: _Download
) -> Iterator[str]:
    """Yield why a tree is not what the request leads to. Every tarball is fetched and hashed."""

    def read(package: NodePackage) -> dict[Place, Needs]:
        files = npm_files(download(package.artifact))
        if "npm-shrinkwrap.json" in files:
            shrinkwrapped.add(package.place)
        found = packages_in(package, files)
        misstated.extend(filter(None, [misstated_scripts(locked, found)]))
        return {place: needs_of(package_json(own)) for place, own in found.items()}

    misstated: list[str] = []
    shrinkwrapped: set[Place] = set()
    needs: dict[Place, Needs] = {(): request.wanted.items()}
    for each in in_parallel(read, locked.node_packages):
        needs |= each
    packages = {each.place: each.artifact for each in locked.node_packages}
    unreached = dict(packages)
    for place, name, spec, found in edges(needs):
        unreached.pop(found, None)
        if (actual := packages.get(found)) is None:
            continue
        alias = _ALIAS.fullmatch(spec)
        real, range_ = (alias["name"], alias["range"]) if alias else (name, spec)
        # A package that brings a lockfile of its own may override its dependencies' ranges.
        is_free = any(place[:n] in shrinkwrapped for n in range(len(place) + 1))
        fits = is_free or not is_range(range_) or satisfies(actual.version, parse_range(range_))
        if actual.name != real or not fits:
            asker = packages.get(place) or "/".join(place) or "the server"
            yield f"{asker} asks for {real} {range_}, and the lock gives it {actual}"
    yield from (f"nothing depends on {each}" for each in unreached.values())
    yield from sorted(misstated)


def npm_files(tarball: Path) -> Tree:
    """Return a tarball's files as npm unpacks them: without the top folder, and without links."""
    files = ((path.partition("/")[2], file) for path, file in walk(read_tar(tarball)))
    return {path: file for path, file in files if path and file.kind != "link"}


def packages_in(package: NodePackage, files: Tree) -> dict[Place, Tree]:
    """Split a tarball's files between the package and those that it bundles, by their places."""
    found: dict[Place, dict[str, File]] = {package.place: {}}
    for path, file in files.items():
        inner = _BUNDLED.match(path)
        folder = inner[0] if inner and f"{inner[0]}package.json" in files else ""
        place = package.place + _place(folder.rstrip("/"))
        found.setdefault(place, {})[path.removeprefix(folder)] = file
    return dict(found)


def programs_in(name: str, files: Tree) -> dict[str, str]:
    """Return the path of each program of a package, by npm's rules for `bin`."""

    def inside(path: str) -> str:
        return posixpath.normpath("/./" + re.sub(r"[\\:]", "/", path))[1:]

    declared = package_json(files)
    listed, folder = declared.get("bin"), as_object(declared.get("directories")).get("bin")
    if not listed and isinstance(folder, str):
        prefix = f"{inside(folder)}/".lstrip("/")
        listed = [p for p in files if p.startswith(prefix) and "/." not in f"/{p[len(prefix) :]}"]
    if isinstance(listed, str | list):
        listed = {name: listed} if isinstance(listed, str) else {str(p): p for p in listed}
    named = ((k, v) for k, v in as_object(listed).items() if isinstance(v, str))
    programs = ((posixpath.basename(inside(key)), inside(path)) for key, path in named)
    return {key: path for key, path in programs if key and path}


def launched_program(locked: LockedPackage, programs: Mapping[str, str]) -> str | None:
    """Return the program that `npx` starts: the only one, or the one named like the package."""
    if not locked.program and len(set(programs.values())) == 1:
        return next(iter(programs))
    name = locked.program or posixpath.basename(locked.first.name)
    return name if name in programs else None


def misstated_scripts(locked: LockedPackage, packages: Mapping[Place, Tree]) -> str | None:
    """Return a complaint unless the lock lists all of one tarball's scripts, or none of them."""
    places = {">".join(place) for place in packages}
    listed = {each[:3] for each in locked.scripts if each.package in places}
    if listed and listed != {each[:3] for each in _scripts_in(packages)}:
        return f"the lock misstates the install scripts of `{next(iter(packages))[-1]}`"
    return None


def _scripts_in(packages: Mapping[Place, Tree]) -> Iterator[InstallScript]:
    """Yield the install scripts that npm would run for the packages of one tarball."""
    for number, (place, files) in enumerate(packages.items()):
        declared = package_json(files)
        texts = {event: as_object(declared.get("scripts")).get(event) for event in _EVENTS}
        is_gyp = "binding.gyp" in files and declared.get("gypfile") is not False
        if is_gyp and not (texts["preinstall"] or texts["install"]):
            texts["install"] = "node-gyp rebuild"
        yield from (
            InstallScript(">".join(place), k, str(text)) for k, text in texts.items() if text
        )
        if not number and declared.keys().isdisjoint(["bundleDependencies", "bundledDependencies"]):
            return
