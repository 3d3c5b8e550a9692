"""Having uv resolve a launched Python package's tree, and say where its files are.

No package's code runs. uv resolves among wheels only, and a package that has just a source archive
is shown to it as a stub wheel with the archive's metadata.
"""

import configparser
import importlib.metadata
import json
import math
import os
import re
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple, NoReturn
from urllib.parse import unquote, urlsplit
from urllib.request import url2pathname

import platformdirs
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from plugman.model import urls
from plugman.model.archives import read_tar, read_zip, unwrapped
from plugman.model.catalog import Revision
from plugman.model.digest import Artifact, from_hex
from plugman.model.folders import measure, read_chunks
from plugman.model.sources import GitSource
from plugman.model.trees import File, Tree, extract, walk
from plugman.plugin.launchers import GIT, PackageRequest, as_specifier
from plugman.project.launched import (
    COMMON_PLATFORMS,
    PYTHONS,
    SOURCE,
    Distribution,
    InstallScript,
    LockedPackage,
    Platform,
)
from plugman.sources.base import FetchOptions
from plugman.sources.git_backend import GitBackend, prefetch
from plugman.sources.http import (
    Body,
    Changed,
    HttpCache,
    HttpClient,
    HttpRequest,
    basic,
    check_gzip,
    check_zip,
)
from plugman.sources.npm_tree import (
    as_timestamp,
    first_answer_seconds,
    require_resolver,
    run_resolver,
)
from plugman.system.documents import Json, as_list, as_object, parse_toml
from plugman.system.errors import Invalid, PlugmanError, Unreachable
from plugman.system.text import shorten
from plugman.system.threads import Memo

_COMPILED = ("maturin", "scikit_build", "mesonpy")
_READ = {"dependencies", "optional-dependencies", "scripts"}
# A tree is resolved for the oldest of these that it supports, and every later Python.
_PYTHONS = PYTHONS[PYTHONS.index("3.11") :]
_COMPILE = "pip compile requirements.in --quiet --no-header --no-python-downloads --cache-dir=cache"
_RESOLVE = "--universal --only-binary=:all: --generate-hashes --format=pylock.toml"
_NO_SOLUTION = 1
_MOST_SOURCES = 50


class _Unsolved(Invalid):
    """uv found no solution. `details` has its whole explanation."""


class _Uv:
    """uv as a resolver, in a scratch folder."""

    def __init__(self, options: FetchOptions, folder: Path) -> None:
        self.folder = folder
        self._program = require_resolver("uv", options)
        (folder / "stubs").mkdir()

    def solve(
        self,
        specs: Sequence[str],
        pythons: Sequence[str],
        *words: str,
        pins: Sequence[str] = (),
        platforms: Sequence[Platform] = (),
        variables: Mapping[str, str] = {},
    ) -> tuple[str, list[Json]]:
        """Return the first of `pythons` with a solution, and its packages as in `pylock.toml`."""
        required = [
            f"sys_platform == '{each.in_npm['os']}' and platform_machine == '{each.machine}'"
            for each in platforms
        ]
        (self.folder / "pins.in").write_text("\n".join(map(_requirement, pins)), "utf-8")
        options = *_RESOLVE.split(), "--constraints=pins.in", *words
        failures = []
        for python in pythons:
            try:
                answer = self.run(
                    specs, [*options, f"--python-version={python}"], required, variables
                )
            except _Unsolved as error:
                failures.append(error)
            else:
                return python, as_list(parse_toml(answer.encode(), "uv's answer").get("packages"))
        raise _Unsolved(failures[0].message, details=[each.details[0] for each in failures])

    def run(
        self,
        specs: Sequence[str],
        words: Sequence[str],
        required: Sequence[str] = (),
        variables: Mapping[str, str] = {},
    ) -> str:
        # This file also keeps uv from reading one in the folders above, where anyone may write.
        settings = f"[tool.uv]\nrequired-environments = {json.dumps(required)}\nworkspace = {{}}\n"
        (self.folder / "pyproject.toml").write_text(settings)
        # On the command line, this option would replace the user's `UV_FIND_LINKS`.
        wanted = "--find-links=stubs", *map(_requirement, specs)
        (self.folder / "requirements.in").write_text("\n".join(wanted), "utf-8")
        line = [self._program, *_COMPILE.split(), f"--python={sys.executable}", *words]
        done = run_resolver(line, self.folder, {**_find_links(), **variables})
        said = " ".join(re.sub(r"(?m)^\W*(error:|cause:)?", "", done.stderr).split())
        message = f"uv could not resolve it: {shorten(said, 300)}"
        if done.returncode == _NO_SOLUTION:
            raise _Unsolved(message, details=[said])
        if done.returncode:
            raise Unreachable(message)
        return done.stdout

    def add_stub(self, name: str, version: str, metadata: str) -> None:
        stem = f"{name.replace('-', '_')}-{version}"
        with zipfile.ZipFile(self.folder / "stubs" / f"{stem}-py3-none-any.whl", "w") as wheel:
            head = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
            wheel.writestr(f"{stem}.dist-info/METADATA", head + metadata)

    def url_of(self, file: Json) -> str:
        return str(file.get("url") or (self.folder / file["path"]).resolve().as_uri())


def _find_links() -> dict[str, str]:
    """Return the user's `UV_FIND_LINKS` with absolute paths, since uv runs in another folder."""
    places = filter(None, os.environ.get("UV_FIND_LINKS", "").split(","))
    absolute = [each if re.match(r"[\w+]{2,}:", each) else os.path.abspath(each) for each in places]
    return {"UV_FIND_LINKS": ",".join(absolute)} if absolute else {}


class _Resolution:
    """The search for one request's tree."""

    def __init__(
        self,
        index: "PythonIndex",
        uv: _Uv,
        request: PackageRequest,
        cutoff: float | None,
        commit: str,
    ) -> None:
        self._index, self._uv, self._request, self._commit = index, uv, request, commit
        self._words = [] if cutoff is None else [f"--exclude-newer={as_timestamp(cutoff)}"]
        self._specs, self._own, self._supported = list(request.specs), list[Distribution](), ""
        self._sources: dict[tuple[str, str], tuple[str, str]] = {}
        """The hash and build requirements of each source archive, by name and version."""
        self._constraints = []
        for name, range_ in request.constraints:
            # The others are meant for an npm server of the same plugin.
            with suppress(Invalid):
                self._constraints.append(_requirement(name + as_specifier(range_)))
        if git := request.git:
            project, (_, hashed) = index.from_git(git, commit)
            self._specs[:1] = project.requirements(re.findall(r"[\w.-]+", git["extras"] or ""))
            self._own = [Distribution(project.name, project.version, "", {"py3-none-any": hashed})]
            self._supported = project.python
        self._pythons = [request.runtime] if request.runtime else _supporting(self._supported)

    def newest(self) -> LockedPackage:
        """Return the tree that `uvx` would install now, on as many platforms as it can."""
        # One quick question, which spares a long wait if the index is down.
        seconds = str(math.ceil(first_answer_seconds()))
        quick = dict.fromkeys(("UV_HTTP_TIMEOUT", "UV_HTTP_CONNECT_TIMEOUT"), seconds)
        named = self._solve(self._pythons, (), "--no-deps", UV_HTTP_RETRIES="0", **quick)
        try:
            # Unpinned, uv would go back to an old release to avoid a dependency with no wheel.
            tree = self._solve(named.pythons[:1], self._launched(named))
        except _Unsolved:
            tree = self._solve(self._pythons, ())
        # Older dependencies that have wheels come first, then builds, then an older server.
        platforms: list[Platform] = []
        tree = self._widened(tree, platforms, self._launched(tree), lambda each: each)
        return self._widened(self._with_sources(tree), platforms, (), self._with_sources)

    def again(self, locked: LockedPackage) -> LockedPackage:
        """Return what the index has for the versions of a locked tree."""
        for each in (each for each in locked.distributions if SOURCE in each.wheels):
            self._add_source(each.name, f"=={each.version}", is_stub=len(each.wheels) == 1)
        return self._solve(self._pythons, _pins(locked.distributions[len(self._own) :]))

    def _launched(self, tree: LockedPackage) -> list[str]:
        return _pins(each for each in tree.distributions if each.name in self._request.wanted)

    def _widened(
        self,
        tree: LockedPackage,
        platforms: list[Platform],
        pins: Sequence[str],
        complete: Callable[[LockedPackage], LockedPackage],
    ) -> LockedPackage:
        """Ask for wheels for each platform that lacks some, and add it to `platforms`."""
        for platform in tree.gaps():
            if not tree.lacking_on(platform):
                continue
            with suppress(Invalid):
                wider = complete(self._tree(tree.pythons[:1], pins, [*platforms, platform]))
                is_kept = self._named(tree) <= self._named(wider)
                if is_kept and wider.gaps().keys() < tree.gaps().keys():
                    tree = wider
                    platforms.append(platform)
        return tree

    def _named(self, tree: LockedPackage) -> set[tuple[str, str]]:
        return {each for each in tree.versions if each[0] in self._request.wanted}

    def _with_sources(self, tree: LockedPackage) -> LockedPackage:
        """Add the source archives that `uvx` would build on the platforms with no wheel."""
        for platform in COMMON_PLATFORMS:
            with suppress(Invalid):
                for each in tree.lacking_on(platform):
                    self._add_source(each.name, f"=={each.version}", is_stub=False)
        return self._locked(tree.distributions, tree.python)

    def _solve(
        self, pythons: Sequence[str], pins: Sequence[str], *words: str, **variables: str
    ) -> LockedPackage:
        """Resolve, adding a stub for each package that uv can find no wheel of."""
        while True:
            try:
                return self._tree(pythons, pins, (), *words, **variables)
            except _Unsolved as error:
                known, said = len(self._sources), " ".join(error.details)
                for name in set(re.findall(r"Wheels are required for `(.+?)`", said)):
                    named = re.findall(rf" {re.escape(name)}([<>=!]\S+) has no usable", said)
                    older = ",".join(f"!={v}" for each, v in self._sources if each == name)
                    with suppress(_Unsolved):
                        self._add_source(name, ",".join(filter(None, [*named[:1], older])))
                if not known < len(self._sources) <= _MOST_SOURCES:
                    raise _Unsolved(error.message) from None

    def _tree(
        self,
        pythons: Sequence[str],
        pins: Sequence[str],
        platforms: Sequence[Platform],
        *words: str,
        **variables: str,
    ) -> LockedPackage:
        python, packages = self._uv.solve(
            self._specs,
            pythons or self._pythons,
            *self._words,
            *words,
            pins=[*self._constraints, *pins],
            platforms=platforms,
            variables=variables,
        )
        first = next(iter(self._request.wanted), None)
        found = sorted(map(_distribution, packages), key=lambda each: each.name != first)
        bound = f"=={python}.*" if self._request.runtime else f">={python}"
        return self._locked([*self._own, *found], ",".join(filter(None, (bound, self._supported))))

    def _locked(self, found: Sequence[Distribution], python: str) -> LockedPackage:
        rows, builds = [], set()
        for each in found:
            if source := self._sources.get(each[:2]):
                each = each._replace(wheels=each.wheels | {SOURCE: source[0]})
                builds.add(InstallScript(each.name, "build", source[1]))
            rows += each.rows
        scripts = tuple(sorted(builds))
        return LockedPackage(self._request, tuple(rows), python, self._commit, scripts=scripts)

    def _add_source(self, name: str, range_: str, *, is_stub: bool = True) -> None:
        """Fetch the newest source archive in a range, and note what it declares."""
        if (name, range_.removeprefix("==")) in self._sources:
            return
        # With `--no-deps` uv needs no metadata, so it builds nothing.
        words = "--no-deps", f"--no-binary={name}", *self._words
        packages = self._uv.solve([name + range_], self._pythons, *words, pins=self._constraints)[1]
        for package in packages:
            version, hashed = package["version"], _hash(package.get("sdist", {}))
            if hashed is None:
                raise Invalid(f"the index gives no SHA-256 hash for {name} {version}")
            artifact = Artifact("pypi", name, version, hashed)
            archive = self._index.download(artifact, partial(self._uv.url_of, package["sdist"]))
            if is_stub:
                self._uv.add_stub(name, version, _metadata(_source_files(archive)))
            self._sources[name, version] = hashed, build_requirements(archive)


class PythonIndex:
    """The indexes in uv's configuration."""

    def __init__(self, options: FetchOptions, git: GitBackend) -> None:
        self._options = options
        self._git = git
        self._memo = Memo()

    def resolve(self, request: PackageRequest, like: LockedPackage | None = None) -> LockedPackage:
        """Return a request's tree. With `like`, at the versions and commit locked there."""
        with self._uv() as uv:
            if request.launcher == "pipx run":
                self._require_indexes_of_pip()
            commit = like.commit if like else self._commit(request.git) if request.git else ""
            resolution = _Resolution(self, uv, request, self._options.cutoff, commit)
            return resolution.again(like) if like else resolution.newest()

    def contradictions(self, request: PackageRequest, locked: LockedPackage) -> Iterator[str]:
        """Yield why a tree is not what the request leads to. An index may have gained wheels."""
        true = self.resolve(request, locked)
        listed = {each[:2]: each.wheels for each in true.distributions}
        for name, version, _, wheels in locked.distributions:
            if (name, version) not in listed:
                yield f"nothing depends on {name}@{version}"
            elif not wheels.items() <= listed[name, version].items():
                yield f"{name}@{version} has a wheel with a hash that its source does not give"
        for name, version in sorted(listed.keys() - set(locked.versions)):
            yield f"it lacks {name}@{version}"
        for script in sorted({*locked.scripts} - {*true.scripts}):
            yield f"the lock misstates the build of `{script.package}`"

    def wheel(self, wheel: Artifact) -> Path:
        """Return a locked wheel or source archive, checked against its hash."""
        return self.download(wheel, partial(self._locate, wheel))

    def download(self, wheel: Artifact, locate: Callable[[], str]) -> Path:
        assert wheel.integrity
        cache = self._cache(wheel.name, wheel.version)
        if path := cache.find(wheel.integrity):
            return path
        if git := re.fullmatch(GIT, wheel.url or ""):
            path, found = self.from_git(git, git["ref"])[1]
        elif (url := locate()).startswith("file:"):
            path, found = cache.put(partial(shutil.copyfile, url2pathname(urlsplit(url).path)))
        else:
            label = f"the Python package `{wheel}` from {urls.origin_of(url)}"
            check = check_gzip if urlsplit(url).path.endswith("gz") else check_zip
            request = HttpRequest(url, self._credentials(url), label=label, check=check)
            web = self._memo("web", partial(HttpClient, self._options))
            return cache.exact(wheel.integrity, lambda: (web, request))
        if found != wheel.integrity:
            raise Changed(f"`{wheel}` has the wrong checksum: {found}, not {wheel.integrity}")
        return path

    def from_git(self, git: re.Match[str], commit: str) -> tuple["PythonProject", Body]:
        """Return the project at a commit, and the wheel that is made from it."""
        root = self._git.root(GitSource(urls.check_git_url(git["url"])), Revision(commit), True)
        tree = extract(root, git["folder"] or "")[0]
        prefetch(tree.values())
        project = read_project(tree)
        return project, self._cache(project.name, project.version).put(partial(write_wheel, tree))

    def _cache(self, name: str, version: str) -> HttpCache:
        return HttpCache(self._options, f"pypi {name} {version}")

    def _locate(self, wheel: Artifact) -> str:
        specs = [f"{wheel.name}=={wheel.version}"]
        with self._uv() as uv:
            for words in ([], [f"--no-binary={wheel.name}"]):
                with suppress(_Unsolved):
                    # Old Pythons too, since a server may ask for one.
                    for package in uv.solve(specs, PYTHONS, "--no-deps", *words)[1]:
                        for each in (*package.get("wheels", ()), package.get("sdist", {})):
                            if _hash(each) == wheel.integrity:
                                return uv.url_of(each)
        raise Changed(f"the index has no file of `{wheel}` with the checksum {wheel.integrity}")

    def _credentials(self, url: str) -> dict[str, str]:
        """Return the login in the URL of an index with this origin, since uv leaves it out."""
        for index in self._indexes():
            if (parts := urlsplit(index)).username and urls.origin_of(index) == urls.origin_of(url):
                return {"Authorization": basic(parts.username, parts.password or "", quoted=True)}
        return {}

    def _indexes(self) -> list[str]:
        def ask() -> list[str]:
            with self._uv() as uv:
                return re.findall(r"(?:https?|file)://\S+", uv.run([], ["--emit-index-url"]))

        return self._memo("indexes", ask)

    def _require_indexes_of_pip(self) -> None:
        """Raise if uv lacks one, since a public package could then stand in for a private one."""
        if set(map(_without_login, pip_indexes())) - set(map(_without_login, self._indexes())):
            raise PlugmanError(
                "`pipx` would ask an index that pip is configured with, and uv is not",
                "give uv the same, with `UV_DEFAULT_INDEX` and `UV_INDEX` or in `uv.toml`",
            )

    def _commit(self, git: re.Match[str]) -> str:
        ref, url = git["ref"], urls.check_git_url(git["url"])
        is_commit = re.fullmatch(r"[0-9a-f]{40}", ref or "")
        source = (
            GitSource(url, sha=ref) if is_commit else GitSource(url, ref and urls.check_ref(ref))
        )
        return str(self._git.latest(source, True).commit)

    @contextmanager
    def _uv(self) -> Iterator[_Uv]:
        with tempfile.TemporaryDirectory(prefix="plugman-", ignore_cleanup_errors=True) as folder:
            yield _Uv(self._options, Path(folder))


def build_requirements(archive: Path) -> str:
    """Return what a build of a source archive fetches."""
    system = as_object(_pyproject(_source_files(archive)).get("build-system"))
    return ", ".join(map(str, as_list(system.get("requires", ["setuptools"]))))


def _source_files(archive: Path) -> Tree:
    root = read_zip(archive) if is_zip(archive) else read_tar(archive)
    return dict(walk(unwrapped(root)))


def is_zip(archive: Path) -> bool:
    return next(read_chunks(archive), b"").startswith(b"PK")


def _metadata(files: Tree) -> str:
    """Return the fields of a source archive's metadata that resolving needs."""

    class Archive(importlib.metadata.Distribution):
        def read_text(self, filename: str) -> str | None:
            name = re.escape(filename)
            paths = (p for p in files if re.fullmatch(rf"((src/)?[^/]+\.egg-info/)?{name}", p))
            path = min(paths, key=len, default=None)
            return files[path].read().decode(errors="replace") if path else ""

        def locate_file(self, path: object) -> NoReturn:
            raise NotImplementedError

    declared, archive = as_object(_pyproject(files).get("project")), Archive()
    requires = archive.requires or as_list(declared.get("dependencies"))
    lines = [f"Requires-Dist: {_requirement(str(each))}" for each in requires]
    for key in ("Requires-Python", "Provides-Extra"):
        lines += (f"{key}: {each}" for each in archive.metadata.get_all(key, []))
    return "".join(f"{each}\n" for each in lines)


def _pyproject(files: Tree) -> Json:
    file = files.get("pyproject.toml")
    return parse_toml(file.read(), "pyproject.toml") if file else {}


class PythonProject(NamedTuple):
    """What a git repository's `pyproject.toml` declares."""

    name: str
    version: str
    declared: Json
    """The `project` table."""

    def requirements(self, extras: list[str]) -> list[str]:
        optional = as_object(self.declared.get("optional-dependencies"))
        lists = self.declared.get("dependencies"), *map(optional.get, extras)
        return [str(each) for listed in lists for each in as_list(listed)]

    @property
    def python(self) -> str:
        return str(self.declared.get("requires-python", "")).replace(" ", "")


def read_project(tree: Tree) -> PythonProject:
    document = _pyproject(tree)
    declared = as_object(document.get("project"))
    backend = str(as_object(document.get("build-system")).get("build-backend"))
    is_dynamic = not _READ.isdisjoint(map(str, as_list(declared.get("dynamic"))))
    if "name" not in declared or is_dynamic or backend.startswith(_COMPILED):
        raise Invalid("it has to be built from source")
    name = re.sub(r"[^a-z0-9]+", "-", str(declared["name"]).lower())
    return PythonProject(name, str(declared.get("version", "0")), declared)


def write_wheel(tree: Tree, target: Path) -> None:
    """Make a wheel from a git commit without building it, for `uvx --from git+URL`.

    It holds the project's files as they are, a `.pth` file that leads to them, and what
    `pyproject.toml` declares. One commit always gives the same bytes, so it is locked by its hash.
    """
    measure(tree)
    name, version, declared = read_project(tree)
    stem = name.replace("-", "_")
    source, info = f"{stem}.source", f"{stem}-{version}.dist-info"
    is_in_src = any(path.startswith("src/") and path.endswith(".py") for path in tree)
    scripts = "".join(f"{k} = {v}\n" for k, v in as_object(declared.get("scripts")).items())
    texts = {
        f"{stem}.pth": f"{source}/src\n" if is_in_src else f"{source}\n",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{info}/entry_points.txt": f"[console_scripts]\n{scripts}",
    }
    files = {f"{source}/{path}": file for path, file in tree.items() if file.kind != "link"}
    files |= {path: File.of(text.encode()) for path, text in texts.items()}
    # Not compressed, because another zlib would give other bytes.
    with zipfile.ZipFile(target, "w") as wheel:
        for path, file in sorted(files.items()):
            member = zipfile.ZipInfo(path)
            member.create_system = 3
            member.external_attr = (0o100755 if file.kind == "exec" else 0o100644) << 16
            wheel.writestr(member, b"".join(file.chunks()))


def pip_indexes() -> list[str]:
    """Return the indexes in pip's configuration. pipx brings its own pip, so none can be asked."""
    files = configparser.ConfigParser(interpolation=None, strict=False)
    for path in _pip_files():
        with suppress(configparser.Error, UnicodeError):
            files.read(path, "utf-8-sig")
    sections = (files[name] for name in ("global", "install") if name in files)
    settings = {key.replace("_", "-"): value for each in sections for key, value in each.items()}
    return [
        url
        for variable, key in (("INDEX_URL", "index-url"), ("EXTRA_INDEX_URL", "extra-index-url"))
        for url in (os.environ.get(f"PIP_{variable}") or settings.get(key, "")).split()
    ]


def _pip_files() -> Iterator[Path]:
    """Yield pip's configuration files, the one that counts most last."""
    named = os.environ.get("PIP_CONFIG_FILE")
    if named == os.devnull:
        return
    name, legacy = ("pip.ini", "pip") if os.name == "nt" else ("pip.conf", ".pip")
    folders: list[str | Path] = [
        *platformdirs.site_config_dir("pip", appauthor=False, multipath=True).split(os.pathsep),
        *([] if os.name == "nt" else ["/etc"]),
        Path.home() / legacy,
        Path.home() / ".config/pip",
        platformdirs.user_config_dir("pip", appauthor=False, roaming=True),
    ]
    yield from (Path(folder, name) for folder in folders)
    yield from [Path(named)] if named else []


def _pins(distributions: Iterable[Distribution]) -> list[str]:
    return [
        f"{d.name}=={d.version}" + (f" ; {d.marker}" if d.marker else "") for d in distributions
    ]


def _without_login(url: str) -> str:
    return re.sub(r"//[^/]*@", "//", url).rstrip("/")


def _requirement(text: str) -> str:
    """Return a requirement spelled afresh, so that no line can be one of uv's options."""
    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        raise Invalid(f"`{text}` is not a Python requirement") from None
    if requirement.url:
        raise Invalid(f"its dependency `{requirement.name}` comes from git, a URL or a file")
    return str(requirement)


def _supporting(specifier: str) -> list[str]:
    try:
        found = [each for each in _PYTHONS if SpecifierSet(specifier).contains(f"{each}.99")]
    except InvalidSpecifier:
        found = []
    if not found:
        raise Invalid(f"it needs Python {specifier}")
    return found


def _distribution(package: Json) -> Distribution:
    wheels = {}
    for wheel in as_list(package.get("wheels")):
        place = wheel.get("name") or wheel.get("path") or unquote(urlsplit(wheel["url"]).path)
        if Path(wheel.get("path") or place).parent.name == "stubs":
            continue
        if (hashed := _hash(wheel)) is None:
            raise Invalid(f"the index gives no SHA-256 hash for `{os.path.basename(place)}`")
        wheels["-".join(place.removesuffix(".whl").split("-")[-3:])] = hashed
    if not package.get("wheels"):
        raise Invalid(f"`{package.get('name')}` has no wheel")
    marker = package.get("marker", "").replace("'", '"')
    return Distribution(package["name"], package["version"], marker, wheels)


def _hash(wheel: Json) -> str | None:
    digits = as_object(wheel.get("hashes")).get("sha256")
    return from_hex(digits, "sha256") if digits else None
