"""Which publisher an environment's options, secrets and data belong to, and which are copies.

Claude Code files them by id, and in an environment every plugin of one name has the same id. So
only one publisher's are under that id at a time, and any other's are parked under another.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field, fields

from plugman.model.tree.digest import fingerprint
from plugman.store.claude_files import ClaudeFiles
from plugman.store.environment import Environment, is_environment_name
from plugman.store.home import Home
from plugman.store.records import read_record
from plugman.store.saved_values import SavedValues, shared_id
from plugman.system.atomic import write_file

_FORMAT = 1


@dataclass(eq=False, repr=False)
class Owner:
    """One plugin of one publisher, in one environment."""

    name: str
    publisher: str
    id: str
    """What its values are filed under now."""
    keyring: str
    """The start of its accounts in the system keyring."""
    digests: list[str] = field(default_factory=list)
    """The versions that have had the values, the latest last."""
    copies: dict[str, list[str]] = field(default_factory=dict)
    """For each value that was copied, the id that it came from and its hash at the time."""
    native: str = ""
    """The id of the same plugin from Claude Code's own installer, if it inherited from that."""
    in_keyring: bool = False
    """Whether the keyring, which cannot be listed, may hold any of its secrets."""
    in_keychain: bool = False
    """Whether Claude Code may have put a secret of it in the macOS Keychain."""
    is_installed: bool = False
    is_unchecked: bool = False
    """Whether its source is still to be asked about the latest version."""
    confirmed: list[str] = field(default_factory=list)
    """The versions that are known to be the publisher's."""
    shared: dict[str, str] = field(default_factory=dict)
    """For each value that it shares with other projects, its hash when they last agreed."""
    own: list[str] = field(default_factory=list)
    """The values that are this project's alone."""
    from_before_sharing: list[str] = field(default_factory=list)
    """Values that were entered for one project. Others may have them, but not replace them."""
    reads_shared_keyring: bool = False

    @property
    def shared_id(self) -> str:
        """What the values that projects share are filed under, in the keyring too."""
        return shared_id(self.name, self.publisher)


class Owners:
    def __init__(self, environment: Environment) -> None:
        self.environment = environment
        self._path = environment.folder / "owners.json"
        self.exists = self._path.exists()
        known = {each.name for each in fields(Owner)}
        rows = read_record(self._path, _FORMAT).get("owners", [])
        self.all = [Owner(**{k: v for k, v in row.items() if k in known}) for row in rows]
        """The one that was chosen last comes last."""

    def host_id(self, name: str) -> str:
        return self.environment.host_id(name)

    def parked_id(self, name: str, publisher: str) -> str:
        return f"{self.host_id(name)}-{fingerprint(publisher, 32)}"

    def add(self, name: str, publisher: str) -> Owner:
        keyring = f"{self.host_id(name)}/{fingerprint(publisher, 32)}"
        self.all.append(Owner(name, publisher, self.parked_id(name, publisher), keyring))
        return self.all[-1]

    def find(self, name: str, publisher: str) -> Owner | None:
        return next((o for o in self.all if (o.name, o.publisher) == (name, publisher)), None)

    def of_version(self, name: str, digest: str) -> Owner | None:
        return next((o for o in self.all[::-1] if o.name == name and digest in o.digests), None)

    def current(self, name: str) -> Owner | None:
        """The one whose values a plugin of this name gets."""
        id = self.host_id(name)
        return next((each for each in self.all if each.id == id), None)

    def save(self) -> None:
        record = {"format": _FORMAT, "owners": [vars(each) for each in self.all]}
        write_file(self._path, json.dumps(record).encode(), private=True)
        self.exists = True


def marketplace_keyring(id: str, place: str) -> str:
    """`Owner.keyring` in an environment that has no owners yet."""
    return f"{id}/{fingerprint(place, 8)}"


def values_of(owner: Owner) -> SavedValues:
    return SavedValues(ClaudeFiles.locate(), owner.id)


def has_values(owner: Owner) -> bool:
    return owner.in_keyring or bool(values_of(owner).hashes())


def environments(home: Home) -> Iterator[Environment]:
    names = sorted(folder.name for folder in home.environments.glob("*"))
    return (Environment(home, name) for name in names if is_environment_name(name))
