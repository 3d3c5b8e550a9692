"""The record of plugman's edits to a host's settings, which it needs in order to undo them."""

from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from plugman.model.documents import pretty_json
from plugman.model.tree.digest import fingerprint
from plugman.store.claude_files import ClaudeFiles
from plugman.store.environment import GLOBAL_NAME, Environment
from plugman.store.records import read_record
from plugman.system.atomic import write_file

_FORMAT = 1


@dataclass(eq=False, repr=False)
class HostState:
    """Of one host, in one environment."""

    path: Path
    masked: dict[str, Any] = field(default_factory=dict)
    """Each id that plugman set to false, with its earlier value; None if it had none."""
    publishers: dict[str, str] = field(default_factory=dict)
    """Each plugin's marketplace, in an environment that has no `Owners` yet."""
    copies: dict[str, dict[str, str]] = field(default_factory=dict)
    """For a host that copies plugins: each copy's place, origin and hash."""
    made_file: bool = False
    made_table: bool = False
    profile: str | None = None
    """Whose user settings these edits are in. Only for the global environment in Claude Code."""
    unknown: dict[str, Any] = field(default_factory=dict)
    """The keys that a later plugman added, which are kept."""

    @classmethod
    def load(cls, environment: Environment, host: str = "claude") -> "HostState":
        state = cls._read(environment.folder / f"{host}.json")
        if (host, environment.name) == ("claude", GLOBAL_NAME):
            profile = ClaudeFiles.locate().profile
            if state.profile not in (None, profile):
                state = cls._read(environment.folder / f"{host}-{fingerprint(profile, 12)}.json")
            state.profile = profile
        return state

    def other_profiles(self) -> list[str]:
        """Those that load the same environment."""
        states = map(self._read, sorted(self.path.parent.glob("claude*.json")))
        return [each.profile for each in states if each.profile and each.profile != self.profile]

    @classmethod
    def _read(cls, path: Path) -> "HostState":
        record = read_record(path, _FORMAT)
        names = {each.name for each in fields(cls)} - {"path", "unknown"}
        known = {name: record.pop(name) for name in names & record.keys()}
        return cls(path, **known, unknown=record)

    def save(self) -> None:
        record = asdict(self)
        del record["path"]
        write_file(self.path, pretty_json({"format": _FORMAT, **record.pop("unknown"), **record}))
