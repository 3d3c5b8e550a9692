"""The platforms and Pythons that a mirror holds wheels for."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from packaging import tags
from packaging.markers import Marker
from packaging.specifiers import SpecifierSet

from plugman.model.artifact import Artifact
from plugman.model.errors import Invalid
from plugman.model.packages.locked import LockedPackage

_PYTHONS = tuple(f"3.{minor}" for minor in range(9, 16))
_THIS_PLATFORM = "this_platform"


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
        """It also takes Python's own names for systems and processors."""
        system, cpu, *libc = text.split("-")
        system = {"darwin": "macos", "win32": "windows"}.get(system, system)
        return cls(system, {"amd64": "x86_64", "arm64": "aarch64"}.get(cpu, cpu), *libc)

    def loads(self, tag: str) -> bool:
        """Of the last of a wheel's tags."""
        cpu = re.escape(self._machine.lower())
        pattern = {
            "macos": rf"macosx_[0-9_]+({cpu}|universal2)",
            "windows": f"win_{cpu}",
        }.get(self.system, rf"({'musl' if self.libc else 'many'})?linux[0-9_]+{cpu}")
        return re.fullmatch(pattern, tag) is not None

    def markers(self, python: str, micro: int) -> dict[str, str]:
        names = {"macos": ("darwin", "Darwin"), "windows": ("win32", "Windows")}
        platform, system = names.get(self.system, (self.system, self.system.title()))
        return {
            "implementation_name": "cpython",
            "implementation_version": f"{python}.{micro}",
            "os_name": "nt" if self.system == "windows" else "posix",
            "platform_machine": self._machine,
            "platform_python_implementation": "CPython",
            "platform_release": f"{micro}.0",
            "platform_system": system,
            "platform_version": "",
            "python_full_version": f"{python}.{micro}",
            "python_version": python,
            "sys_platform": platform,
        }

    @property
    def _machine(self) -> str:
        names = {
            ("macos", "aarch64"): "arm64",
            ("windows", "aarch64"): "ARM64",
            ("windows", "x86_64"): "AMD64",
        }
        return names.get((self.system, self.cpu), self.cpu)


class WheelTargets(NamedTuple):
    platforms: Sequence[Platform]
    pythons: Sequence[str]
    """Empty for whichever a tree has wheels for."""

    def wheels(self, tree: LockedPackage) -> tuple[set[Artifact], list[str]]:
        """All that a machine among these may choose, and why some cannot run the tree."""
        allowed = SpecifierSet(tree.python)
        supported = [p for p in self.pythons or _PYTHONS if allowed.contains(f"{p}.99")]
        wheels, gaps = set[Artifact](), []
        if unsupported := [each for each in self.pythons if each not in supported]:
            gaps.append(f"it needs Python {tree.python}, not {' or '.join(unsupported)}")
        for platform in self.platforms:
            lacking = []
            for python in supported:
                try:
                    wheels.update(list(_wheels(tree, platform, python)))
                except Invalid as error:
                    lacking.append(error.message)
            gaps += lacking if self.pythons else lacking[:1] * (len(lacking) == len(supported))
        return wheels, gaps


def _wheels(tree: LockedPackage, platform: Platform, python: str) -> Iterator[Artifact]:
    """Which of several a machine takes depends on its glibc or macOS, so all that fit are given."""
    version, abi = tuple(map(int, python.split("."))), f"cp{python.replace('.', '')}"
    loadable = {
        *tags.cpython_tags(version, [abi], [_THIS_PLATFORM]),
        *tags.compatible_tags(version, abi, [_THIS_PLATFORM]),
    }

    def fits(tag: tags.Tag) -> bool:
        machine = _THIS_PLATFORM if platform.loads(tag.platform) else tag.platform
        return tags.Tag(tag.interpreter, tag.abi, machine) in loadable

    # The first and last patch releases, since a marker may tell them apart.
    machines = [platform.markers(python, micro) for micro in (0, 99)]
    for number, (name, release, marker, wheels) in enumerate(tree.distributions):
        try:
            if marker and not any(map(Marker(marker).evaluate, machines)):
                continue
            fitting = [h for text, h in wheels.items() if any(map(fits, tags.parse_tag(text)))]
        except (ValueError, KeyError):
            raise Invalid(f"the entry of {name} {release} is malformed") from None
        if not fitting:
            raise Invalid(f"{name} {release} has no wheel for Python {python} on {platform}")
        url = None if number else tree.git_url
        yield from (Artifact("pypi", name, release, hashed, url) for hashed in fitting)
