"""A launched package as the lock holds it.

The lock holds a package's whole tree, for every platform, with hashes. A tree may have a thousand
rows, and most commands only compare it, so rows are parsed on demand. lockfile-spec.md has the
format.
"""

import json
import re
import shlex
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from plugman.model import frozen
from plugman.model.digest import Artifact, fingerprint
from plugman.model.ids import is_range, parse_range, satisfies
from plugman.plugin.launchers import (
    Choices,
    PackageRequest,
    as_specifier,
    parse_launch,
)
from plugman.system import limits
from plugman.system.documents import Json, as_object
from plugman.system.errors import Invalid
from plugman.system.text import count

if TYPE_CHECKING:
    from packaging.tags import Tag

_NPM_NAME = r"(?:@[\w-][\w.-]*/)?[\w-][\w.-]*"
_PLACE = rf"{_NPM_NAME}(?:>{_NPM_NAME})*"
_VERSION = r"[0-9][\w.+!-]*"
_HASH = r"sha(?:1|256|384|512)-[A-Za-z0-9+/]{27,86}={0,2}"
_ROWS = {
    "npm": rf"{_PLACE} {_VERSION} {_HASH}"
    rf"(?: name={_NPM_NAME}| (?:os|cpu|libc)=[\w!,-]+| script| build)*",
    "pypi": rf"""[a-z0-9][a-z0-9-]* {_VERSION}(?: ; [\w "<>=!~*().+-]+)?|  [\w.-]+ {_HASH}""",
}
PLATFORM_KEYS: tuple[str, ...] = ("os", "cpu", "libc")
_FIELDS = {
    **dict.fromkeys(["chosen", "constraints"], dict),
    **dict.fromkeys(["python", "commit"], str),
    **dict.fromkeys(["scripts", "bundled", "required", "tree"], list),
}
FIRST_START = ".first-start"
"""The folder of a tree in which first_start.py works."""
SOURCE = "sdist"
"""Stands in place of a wheel's tags for a source archive."""
PYTHONS = tuple(f"3.{minor}" for minor in range(9, 16))


class Unservable(Invalid):
    """A machine cannot run a locked package, though nothing is wrong with the lock."""


class InstallScript(NamedTuple):
    """Code that runs when a server first starts: an npm install script, or a Python build."""

    package: str
    """An npm package's place, or a Python package's name."""
    event: str
    """`preinstall`, `install`, `postinstall` or `build`."""
    text: str
    """The command. For a build, the requirements that it fetches."""
    optional: bool = False
    """Whether a failure only removes the package."""

    def __str__(self) -> str:
        if self.event == "build":
            return (
                f"{self.package} builds where it has no wheel, with unlocked {self.text or 'tools'}"
            )
        return f"{self.package} {self.event}: {self.text}"


class NodePackage(NamedTuple):
    """One npm package in one place of a tree."""

    place: tuple[str, ...]
    """The packages in whose `node_modules` it lies, outermost first, and then its own name."""
    artifact: Artifact
    platforms: Mapping[str, Sequence[str]]
    """Its `os`, `cpu` and `libc`."""
    has_script: bool = False

    @property
    def folder(self) -> str:
        return "/".join(f"node_modules/{name}" for name in self.place)

    def runs_on(self, platform: Mapping[str, str]) -> bool:
        return all(
            f"!{platform[key]}" not in listed
            and ({platform[key], "any"} & set(listed) or all(x.startswith("!") for x in listed))
            for key, listed in self.platforms.items()
        )

    @property
    def row(self) -> str:
        _, name, version, integrity, _ = self.artifact
        words = [">".join(self.place), version, str(integrity)]
        words += [f"name={name}"] * (name != self.place[-1])
        words += (f"{key}={','.join(listed)}" for key, listed in self.platforms.items())
        return " ".join(words + ["script"] * self.has_script)

    @classmethod
    def parse(cls, row: str) -> "NodePackage":
        path, version, integrity, *words = row.split(" ")
        place, facts = tuple(path.split(">")), dict(word.partition("=")[::2] for word in words)
        artifact = Artifact("npm", facts.get("name", place[-1]), version, integrity)
        platforms = {k: v.split(",") for k, v in facts.items() if k in PLATFORM_KEYS}
        return cls(place, artifact, platforms, "script" in facts)


class Distribution(NamedTuple):
    """One version of a Python package."""

    name: str
    version: str
    marker: str
    wheels: dict[str, str]
    """The hash of each, by its tags, such as `py3-none-any`, and that of any `SOURCE`."""

    @property
    def rows(self) -> list[str]:
        head = f"{self.name} {self.version}" + (f" ; {self.marker}" if self.marker else "")
        return [head, *(f"  {tags} {hashed}" for tags, hashed in sorted(self.wheels.items()))]


class PythonTarget(NamedTuple):
    """One Python on one platform."""

    platform: str
    markers: dict[str, str]
    rank: Callable[["Tag"], int | None]
    """Lower for a wheel's tag that suits it better. None for one that it cannot load."""


class Platform(NamedTuple):
    """Every version of one system on one kind of processor."""

    system: str
    """`linux`, `macos` or `windows`."""
    cpu: str
    libc: str = ""
    """`musl`, or empty."""

    def __str__(self) -> str:
        return "-".join(filter(None, self))

    @classmethod
    def parse(cls, text: str) -> "Platform":
        """Read `str`'s spelling, or Python's own names for systems and processors."""
        system, cpu, *libc = text.split("-")
        system = {"darwin": "macos", "win32": "windows"}.get(system, system)
        return cls(system, {"amd64": "x86_64", "arm64": "aarch64"}.get(cpu, cpu), *libc)

    @property
    def in_npm(self) -> dict[str, str]:
        """Its `os`, `cpu` and `libc` as npm names them."""
        cpus = {"x86_64": "x64", "aarch64": "arm64", "i686": "ia32", "armv7l": "arm"}
        system = {"macos": "darwin", "windows": "win32"}.get(self.system, self.system)
        return {"os": system, "cpu": cpus.get(self.cpu, self.cpu), "libc": self.libc or "glibc"}

    @property
    def machine(self) -> str:
        """Its `platform_machine` marker."""
        names = {"macos-aarch64": "arm64", "windows-aarch64": "ARM64", "windows-x86_64": "AMD64"}
        return names.get(str(self), self.cpu)

    def target(self, python: str, micro: int = 99) -> PythonTarget:
        """Return CPython on this platform. It loads the wheels of any glibc or macOS alike."""
        from packaging import tags

        version, abi = tuple(map(int, python.split("."))), f"cp{python.replace('.', '')}"
        loadable = {
            *tags.cpython_tags(version, [abi], ["here"]),
            *tags.compatible_tags(version, abi, ["here"]),
        }
        cpu = re.escape(self.machine.lower())
        patterns = {"macos": rf"macosx_[0-9_]+({cpu}|universal2)", "windows": f"win_{cpu}"}
        here = patterns.get(self.system, rf"({'musl' if self.libc else 'many'})?linux[0-9_]+{cpu}")

        def rank(tag: "Tag") -> int | None:
            platform = "here" if re.fullmatch(here, tag.platform) else tag.platform
            return 0 if tags.Tag(tag.interpreter, tag.abi, platform) in loadable else None

        markers = {
            "implementation_name": "cpython",
            "implementation_version": f"{python}.{micro}",
            "os_name": "nt" if self.system == "windows" else "posix",
            "platform_machine": self.machine,
            "platform_python_implementation": "CPython",
            "platform_release": f"{micro}.0",
            "platform_system": "Darwin" if self.system == "macos" else self.system.title(),
            "platform_version": "",
            "python_full_version": f"{python}.{micro}",
            "python_version": python,
            "sys_platform": self.in_npm["os"],
        }
        return PythonTarget(str(self), markers, rank)


COMMON_PLATFORMS = [
    Platform(system, cpu)
    for system in ("linux", "macos", "windows")
    for cpu in ("x86_64", "aarch64")
]
"""The platforms that a lock suits wherever its packages allow."""


@frozen
class LockedPackage:
    """A launched package, with all that it depends on."""

    request: PackageRequest
    """As the server's command has it."""
    rows: tuple[str, ...]
    python: str = ""
    """The versions of Python that it was resolved for."""
    commit: str = ""
    """If the first package comes from a git repository."""
    chosen: Choices = ()
    """The manifest's versions, for the launched packages and for their dependencies."""
    scripts: tuple[InstallScript, ...] = ()
    """No script runs, and no source is built, unless it is listed here."""
    bundled: tuple[str, ...] = ()
    """The place and version of each npm package that comes inside another's tarball."""
    required: tuple[str, ...] = ()
    """The places of the npm packages that only some platforms can run, and are not optional."""

    def __post_init__(self) -> None:
        if len(self.rows) > limits.TREE_ROWS:
            raise Invalid(f"its tree is over the limit of {limits.TREE_ROWS:,} packages and wheels")
        is_row = re.compile(_ROWS[self.request.kind], re.ASCII).fullmatch
        for row in (each for each in self.rows if not is_row(each)):
            raise Invalid(f"`{row[:200]}` does not describe a package")
        if not self.rows or self.rows[0].startswith(" "):
            raise Invalid("its `tree` does not start with a package")
        if not re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}" if self.request.git else "", self.commit):
            raise Invalid("it must have a `commit` if, and only if, it comes from git")
        if not re.fullmatch(r"([<>=!~]{1,2}[0-9][0-9.*]*(,|$))*", self.python):
            raise Invalid("`python` must be a range of versions, such as `>=3.11`")
        for row in (x for x in self.bundled if not re.fullmatch(rf"{_PLACE} {_VERSION}", x)):
            raise Invalid(f"`{row[:200]}` does not describe a bundled package")

    def __str__(self) -> str:
        return str(self.first)

    @property
    def summary(self) -> str:
        """The launched package with each of its locked versions, and the size of its tree."""
        own = [version for name, version in self.versions if name == self.first.name]
        others = len(self.versions) - len(own)
        text = f"{self.first.name} {' or '.join(own)}"
        return f"{text}, with {count(others, 'other package')}" if others else text

    @property
    def is_in_range(self) -> bool:
        """Whether its versions are those that the command and the manifest allow."""
        request, first = self.request.with_versions(self.chosen), self.first
        ranges = dict(request.constraints)
        listed = self.versions if ranges else []
        return self._fits(first.version, request.wanted.get(first.name)) and all(
            self._fits(version, ranges.get(name)) for name, version in listed
        )

    def _fits(self, version: str, wanted: str | None) -> bool:
        # The usual cases, for which `sync` need not load a parser of ranges.
        if not wanted or wanted.removeprefix("==") in ("latest", version):
            return True
        if self.request.kind == "npm":
            return not is_range(wanted) or satisfies(version, parse_range(wanted))
        from packaging.specifiers import SpecifierSet

        try:
            return SpecifierSet(as_specifier(wanted)).contains(version, prereleases=True)
        except ValueError:
            return False

    @cached_property
    def key(self) -> str:
        """Names its installed files. Two plugins that launch the same tree share them."""
        start = self.program, self.request.runtime, self.python, " ".join(self.request.wanted)
        scripts = (json.dumps(each) for each in self.scripts)
        return fingerprint("\n".join([*start, *self.rows, *scripts, *self.required]), 32)

    @property
    def first(self) -> Artifact:
        """The package that is launched, which is the first row."""
        name, version, *_ = self.rows[0].split(" ")
        return Artifact(self.request.kind, name, version, None)

    @property
    def program(self) -> str:
        """The program to start. Empty where an npm package's own `bin` decides."""
        if self.request.program or self.request.kind == "npm":
            return self.request.program
        return re.split(r"[^\w.-]", self.request.specs[0])[0]

    @cached_property
    def node_packages(self) -> list[NodePackage]:
        return list(map(NodePackage.parse, self.rows)) if self.request.kind == "npm" else []

    @cached_property
    def distributions(self) -> list[Distribution]:
        found: list[Distribution] = []
        for row in self.rows if self.request.kind == "pypi" else ():
            if row.startswith(" "):
                tags, hashed = row.split()
                found[-1].wheels[tags] = hashed
            else:
                head, _, marker = row.partition(" ; ")
                name, version = head.split(" ")
                found.append(Distribution(name, version, marker, {}))
        return found

    @property
    def bundled_packages(self) -> list[NodePackage]:
        rows = (row.split(" ") for row in self.bundled)
        return [
            NodePackage(tuple(p.split(">")), Artifact("npm", p.split(">")[-1], version, None), {})
            for p, version in rows
        ]

    @cached_property
    def versions(self) -> list[tuple[str, str]]:
        """The name and version of every package in the tree."""
        found = {each.artifact[1:3] for each in (*self.node_packages, *self.bundled_packages)}
        return sorted(found | {each[:2] for each in self.distributions})

    @property
    def unlisted_scripts(self) -> list[str]:
        """The names of the npm packages whose install scripts never run, as none is listed."""
        scripted = () if self.scripts else self.node_packages
        return sorted({each.artifact.name for each in scripted if each.has_script})

    @property
    def pythons(self) -> list[str]:
        """The minor versions of Python that the tree is for."""
        return [each for each in PYTHONS if self.supports(each)]

    def supports(self, python: str) -> bool:
        return self._fits(f"{python}.99", self.python)

    def is_source(self, artifact: Artifact) -> bool:
        return any(each.wheels.get(SOURCE) == artifact.integrity for each in self.distributions)

    def node_packages_on(self, platform: Mapping[str, str]) -> list[NodePackage]:
        """Return the npm packages to install on a platform. Raises `Unservable`."""
        left_out = [each for each in self.node_packages if not each.runs_on(platform)]
        for each in (each for each in left_out if ">".join(each.place) in self.required):
            raise Unservable(f"{each.artifact} does not run on {platform['os']} {platform['cpu']}")
        return [
            each
            for each in self.node_packages
            if not any(each.place[: len(other.place)] == other.place for other in left_out)
        ]

    def files_for(self, target: PythonTarget) -> list[list[Artifact]]:
        """Return the files that suit each needed package, best first. Raises `Unservable`."""
        python = target.markers["python_version"]
        if not self._fits(target.markers["python_full_version"].rstrip("+"), self.python):
            raise Unservable(f"it needs Python {self.python}, not {python}")
        found = list(self._suiting(target))
        for (name, version, *_), _ in (each for each in found if not each[1]):
            place = f"Python {python} on {target.platform}"
            raise Unservable(f"{name} {version} has no wheel for {place}")
        return [files for _, files in found]

    def lacking_on(self, platform: Platform) -> list[Distribution]:
        """Return the Python packages with no file for a platform, with its best Python."""
        attempts = []
        for python in self.pythons:
            attempts.append([d for d, files in self._suiting(platform.target(python)) if not files])
            if not attempts[-1]:
                break
        return min(attempts, key=len, default=[])

    def gaps(self) -> dict[Platform, str]:
        """Return the common platforms that cannot run it, each with the package to blame."""
        found: dict[Platform, str] = {}
        for platform in COMMON_PLATFORMS:
            blamed = [
                f"{each.name} {each.version} has no wheel" for each in self.lacking_on(platform)
            ]
            blamed += (
                f"{each.artifact} is for other platforms"
                for each in self.node_packages
                if ">".join(each.place) in self.required and not each.runs_on(platform.in_npm)
            )
            found |= {platform: blamed[0]} if blamed else {}
        return found

    def _suiting(self, target: PythonTarget) -> Iterator[tuple[Distribution, list[Artifact]]]:
        from packaging.markers import Marker
        from packaging.tags import parse_tag

        builds = {each.package for each in self.scripts}
        for number, each in enumerate(self.distributions):
            try:
                if each.marker and not Marker(each.marker).evaluate(target.markers):
                    continue
                ranked = [
                    (rank, hashed)
                    for tags, hashed in each.wheels.items()
                    for tag in (parse_tag(tags) if tags != SOURCE else ())
                    if (rank := target.rank(tag)) is not None
                ]
            except (ValueError, KeyError) as error:
                raise Invalid(f"its tree is malformed: {str(error).splitlines()[0]}") from None
            hashes = [hashed for _, hashed in sorted(ranked)]
            if not hashes and SOURCE in each.wheels and each.name in builds:
                hashes = [each.wheels[SOURCE]]
            url = None if number else self.git_url
            yield each, [Artifact("pypi", each.name, each.version, x, url) for x in hashes]

    @property
    def git_url(self) -> str | None:
        if (git := self.request.git) is None:
            return None
        folder = f"#subdirectory={git['folder']}" if git["folder"] else ""
        return f"git+{git['url']}@{self.commit}{folder}"

    def to_json(self) -> Json:
        own = dict(choices_for(self.request, self.chosen))
        fields = {
            "chosen": own,
            "constraints": {name: range_ for name, range_ in self.chosen if name not in own},
            "python": self.python,
            "commit": self.commit,
            "scripts": [
                {key: value for key, value in each._asdict().items() if value is not False}
                for each in self.scripts
            ],
            "bundled": list(self.bundled),
            "required": list(self.required),
        }
        return {key: value for key, value in fields.items() if value} | {"tree": list(self.rows)}

    @classmethod
    def from_json(cls, command: str, table: Any, *, skip_unknown: bool = False) -> "LockedPackage":
        fields = as_object(table)
        with Invalid.prefixed(f"in its package `{command}`"):
            request = _request_of(command)
            for key, value in fields.items():
                if key not in _FIELDS and not skip_unknown:
                    raise Invalid(f"the key `{key}` is unknown")
                if not isinstance(value, _FIELDS.get(key, object)):
                    raise Invalid(f"`{key}` has the wrong type")
            chosen = fields.get("chosen", {}) | fields.get("constraints", {})
            locked = cls(
                request,
                tuple(map(str, fields.get("tree", ()))),
                fields.get("python", ""),
                fields.get("commit", ""),
                tuple(sorted((name, str(version)) for name, version in chosen.items())),
                tuple(_script_of(each, request.kind) for each in fields.get("scripts", ())),
                tuple(map(str, fields.get("bundled", ()))),
                tuple(map(str, fields.get("required", ()))),
            )
            locked.check_first()
        return locked

    def check_first(self) -> None:
        """Raise unless the tree starts with the package that the command names."""
        self.request.with_versions(self.chosen)
        if self.request.git:
            return
        name = next(iter(self.request.wanted))
        if self.first.name != name or " name=" in self.rows[0]:
            raise Invalid(f"its `tree` does not start with `{name}`")


def _request_of(command: str) -> PackageRequest:
    # A mirror files a tree under its command and constraints.
    command = command.partition(" # ")[0]
    try:
        launch = parse_launch(shlex.split(command))
    except ValueError:
        launch = None
    if launch is None or str(launch.request) != command:
        raise Invalid("that is not a launcher's command")
    return launch.request


def _script_of(table: Any, kind: str) -> InstallScript:
    with suppress(TypeError):
        script = InstallScript(**table)
        events = "(pre|post)?install" if kind == "npm" else "build"
        is_typed = list(map(type, script)) == [str, str, str, bool]
        if is_typed and re.fullmatch(_PLACE, script.package) and re.fullmatch(events, script.event):
            return script
    raise Invalid("each of its `scripts` must have a `package`, an `event` and a `text`")


def choices_for(
    request: PackageRequest, choices: Choices, launched: Collection[PackageRequest] = ()
) -> Choices:
    """Return the choices that name a request's own packages.

    Given all that its plugin has `launched`, also return those that name none of them, since
    they constrain every tree's dependencies.
    """
    return tuple(
        (name, version)
        for name, version in choices
        if request.normal(name) in request.wanted
        or (launched and not any(each.normal(name) in each.wanted for each in launched))
    )


def tree_changes(
    old: LockedPackage, new: LockedPackage
) -> Iterator[tuple[Literal["+", "-", "~"], str]]:
    """Yield a sign and a line for each package and script that differs, the launched one first."""
    was, now = _by_name(old), _by_name(new)
    for name in sorted(was.keys() | now.keys(), key=lambda name: (name != new.first.name, name)):
        before, after = (", ".join(sorted(side.get(name, ()))) for side in (was, now))
        if not before or not after:
            yield "+" if after else "-", f"{name} {before or after}"
        elif before != after:
            yield "~", f"{name} {before} -> {after}"
        elif was[name] != now[name]:
            yield "~", f"{name} {after} (other files, or in another place)"
    yield from (("-", f"script: {each}") for each in old.scripts if each not in new.scripts)
    yield from (("+", f"script: {each}") for each in new.scripts if each not in old.scripts)


def _by_name(tree: LockedPackage) -> dict[str, dict[str, set[str]]]:
    """The rows of each version of each package."""
    found: dict[str, dict[str, set[str]]] = {}
    items = [
        (each.artifact[1:3], [each._replace(has_script=False).row]) for each in tree.node_packages
    ]
    items += [(each[:2], each.rows) for each in tree.distributions]
    for number, ((name, version), rows) in enumerate(items):
        label = f"{version} ({tree.commit[:7]})" if tree.commit and not number else version
        found.setdefault(name, {}).setdefault(label, set()).update(rows)
    return found
