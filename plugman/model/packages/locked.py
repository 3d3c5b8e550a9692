"""A launched package as the lock holds it: its whole tree, for every platform, with hashes.

A tree may have a thousand rows, and most commands only compare it, so rows are parsed on demand.
lockfile-spec.md specifies them.
"""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Literal, NamedTuple

from plugman.model import limits
from plugman.model.artifact import Artifact
from plugman.model.documents import Json, as_object
from plugman.model.errors import Invalid
from plugman.model.frozen import frozen
from plugman.model.packages.request import PackageRequest, parse_launch
from plugman.model.text import count
from plugman.model.tree.digest import fingerprint
from plugman.model.versions import is_range, parse_range, satisfies

_NPM_NAME = r"(?:@[\w-][\w.-]*/)?[\w-][\w.-]*"
_VERSION = r"[0-9][\w.+!-]*"
_HASH = r"sha(?:1|256|384|512)-[A-Za-z0-9+/]{27,86}={0,2}"
_ROWS = {
    "npm": rf"{_NPM_NAME}(?:>{_NPM_NAME})* {_VERSION} {_HASH}"
    rf"(?: name={_NPM_NAME}| (?:os|cpu|libc)=[\w!,-]+| script| build)*",
    "pypi": rf"""[a-z0-9][a-z0-9-]* {_VERSION}(?: ; [\w "<>=!~*().+-]+)?|  [\w.-]+ {_HASH}""",
}
_PLATFORM_KEYS: tuple[str, ...] = ("os", "cpu", "libc")
_FIELDS = {"chosen": dict, "python": str, "commit": str, "tree": list}

Choices = tuple[tuple[str, str], ...]
"""Package names, each with the version that the manifest asks for."""


class NodePackage(NamedTuple):
    place: tuple[str, ...]
    """The packages in whose `node_modules` it lies, outermost first, and then its own name."""
    artifact: Artifact
    platforms: Mapping[str, Sequence[str]]
    """Its `os`, `cpu` and `libc`, if it is optional."""
    has_script: bool = False
    needs_build: bool = False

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
        return " ".join(words + ["script"] * self.has_script + ["build"] * self.needs_build)

    @classmethod
    def parse(cls, row: str) -> "NodePackage":
        path, version, integrity, *words = row.split(" ")
        place, facts = tuple(path.split(">")), dict(word.partition("=")[::2] for word in words)
        artifact = Artifact("npm", facts.get("name", place[-1]), version, integrity)
        platforms = {k: v.split(",") for k, v in facts.items() if k in _PLATFORM_KEYS}
        return cls(place, artifact, platforms, "script" in facts, "build" in facts)


class Distribution(NamedTuple):
    """One version of a Python package."""

    name: str
    version: str
    marker: str
    wheels: dict[str, str]
    """The hash of each, by its tags, such as `py3-none-any`."""

    @property
    def rows(self) -> list[str]:
        head = f"{self.name} {self.version}" + (f" ; {self.marker}" if self.marker else "")
        return [head, *(f"  {tags} {hashed}" for tags, hashed in sorted(self.wheels.items()))]


class PythonTarget(NamedTuple):
    """A Python on a platform."""

    markers: dict[str, str]
    tags: Sequence[str]
    """Those of the wheels that it can load, the best first."""


@frozen
class LockedPackage:
    request: PackageRequest
    """As the server's command has it."""
    rows: tuple[str, ...]
    python: str = ""
    """The versions of Python that it was resolved for."""
    commit: str = ""
    """If the first package comes from a git repository."""
    chosen: Choices = ()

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

    def __str__(self) -> str:
        return str(self.first)

    @property
    def summary(self) -> str:
        others = len(self.versions) - 1
        text = f"{self.first.name} {self.first.version}"
        return f"{text}, with {count(others, 'other package')}" if others else text

    @property
    def is_in_range(self) -> bool:
        """Whether the launched package has a version that the command or the manifest allows."""
        wanted = self.request.with_versions(self.chosen).wanted.get(self.first.name)
        # The usual cases, for which `sync` need not load a parser of ranges.
        if not wanted or wanted.removeprefix("==") in ("latest", self.first.version):
            return True
        if self.request.kind == "npm":
            return not is_range(wanted) or satisfies(self.first.version, parse_range(wanted))
        from packaging.specifiers import SpecifierSet

        try:
            return SpecifierSet(wanted).contains(self.first.version, prereleases=True)
        except ValueError:
            return False

    @cached_property
    def key(self) -> str:
        """Names its installed files. Two plugins that launch the same tree share them."""
        start = self.program, self.request.runtime, self.python, " ".join(self.request.wanted)
        return fingerprint("\n".join([*start, *self.rows]), 32)

    @property
    def first(self) -> Artifact:
        """The package that is launched, which is the first row."""
        name, version, *_ = self.rows[0].split(" ")
        return Artifact(self.request.kind, name, version, None)

    @property
    def program(self) -> str:
        """Empty where an npm package's own `bin` decides."""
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
    def versions(self) -> list[tuple[str, str]]:
        """The name and version of every package in the tree."""
        found = {each.artifact[1:3] for each in self.node_packages}
        return sorted(found | {each[:2] for each in self.distributions})

    def node_packages_on(self, platform: Mapping[str, str]) -> list[NodePackage]:
        left_out = [each.place for each in self.node_packages if not each.runs_on(platform)]
        return [
            each
            for each in self.node_packages
            if not any(each.place[: len(place)] == place for place in left_out)
        ]

    def wheels_for(self, target: PythonTarget) -> list[Artifact]:
        """Raises `Invalid` if the tree cannot be installed there."""
        from packaging.markers import Marker
        from packaging.specifiers import SpecifierSet
        from packaging.tags import parse_tag

        python = target.markers["python_version"]
        rank, wheels = {tag: n for n, tag in reversed(list(enumerate(target.tags)))}, []
        try:
            if not SpecifierSet(self.python).contains(target.markers["python_full_version"], True):
                raise Invalid(f"it needs Python {self.python}, not {python}")
            for each in self.distributions:
                if each.marker and not Marker(each.marker).evaluate(target.markers):
                    continue
                fitting = [
                    (rank[str(tag)], hashed)
                    for tags, hashed in each.wheels.items()
                    for tag in parse_tag(tags)
                    if str(tag) in rank
                ]
                if not fitting:
                    raise Invalid(
                        f"{each.name} {each.version} has no wheel for Python {python} on "
                        f"{target.markers['sys_platform']} {target.markers['platform_machine']}"
                    )
                url = self.git_url if each is self.distributions[0] else None
                wheels.append(Artifact("pypi", each.name, each.version, min(fitting)[1], url))
        except (ValueError, KeyError) as error:
            raise Invalid(f"its tree is malformed: {str(error).splitlines()[0]}") from None
        return wheels

    @property
    def git_url(self) -> str | None:
        if (git := self.request.git) is None:
            return None
        folder = f"#subdirectory={git['folder']}" if git["folder"] else ""
        return f"git+{git['url']}@{self.commit}{folder}"

    def to_json(self) -> Json:
        fields = {"chosen": dict(self.chosen), "python": self.python, "commit": self.commit}
        return {key: value for key, value in fields.items() if value} | {"tree": list(self.rows)}

    @classmethod
    def from_json(cls, command: str, table: Any, *, skip_unknown: bool = False) -> "LockedPackage":
        fields = as_object(table)
        try:
            request = _request_of(command)
            for key, value in fields.items():
                if key not in _FIELDS and not skip_unknown:
                    raise Invalid(f"the key `{key}` is unknown")
                if not isinstance(value, _FIELDS.get(key, object)):
                    raise Invalid(f"`{key}` has the wrong type")
            rows = tuple(map(str, fields.get("tree", ())))
            chosen = tuple(sorted((k, str(v)) for k, v in fields.get("chosen", {}).items()))
            locked = cls(request, rows, fields.get("python", ""), fields.get("commit", ""), chosen)
            locked.check_first()
        except Invalid as error:
            raise error.within(f"in its package `{command}`") from None
        return locked

    def check_first(self) -> None:
        """A lock cannot have a server start another package than its command names."""
        if self.request.git:
            return
        self.request.with_versions(self.chosen)
        name = next(iter(self.request.wanted))
        if self.first.name != name or " name=" in self.rows[0]:
            raise Invalid(f"its `tree` does not start with `{name}`")


def _request_of(command: str) -> PackageRequest:
    try:
        launch = parse_launch(shlex.split(command))
    except ValueError:
        launch = None
    if launch is None or str(launch.request) != command:
        raise Invalid("that is not a launcher's command")
    return launch.request


def choices_for(request: PackageRequest, choices: Choices) -> Choices:
    return tuple(each for each in choices if request.normal(each[0]) in request.wanted)


def tree_changes(
    old: LockedPackage, new: LockedPackage
) -> Iterator[tuple[Literal["+", "-", "~"], str]]:
    """A sign and a line for each package that differs, the launched one first."""
    was, now = _by_name(old), _by_name(new)
    for name in sorted(was.keys() | now.keys(), key=lambda name: (name != new.first.name, name)):
        before, after = (", ".join(sorted(side.get(name, ()))) for side in (was, now))
        if not before or not after:
            yield "+" if after else "-", f"{name} {before or after}"
        elif before != after:
            yield "~", f"{name} {before} -> {after}"
        elif was[name] != now[name]:
            yield "~", f"{name} {after} (other files, or in another place)"


def _by_name(tree: LockedPackage) -> dict[str, dict[str, set[str]]]:
    """The rows of each version of each package."""
    found: dict[str, dict[str, set[str]]] = {}
    items = [(each.artifact[1:3], [each.row]) for each in tree.node_packages]
    items += [(each[:2], each.rows) for each in tree.distributions]
    for number, ((name, version), rows) in enumerate(items):
        label = f"{version} ({tree.commit[:7]})" if tree.commit and not number else version
        found.setdefault(name, {}).setdefault(label, set()).update(rows)
    return found
