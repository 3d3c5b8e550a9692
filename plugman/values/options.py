"""The options that a plugin declares in `userConfig`, what each accepts, and its saved value."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from plugman.context import ProjectState
from plugman.plugin.components import Bundle, Components, read_bundles
from plugman.project.lock import PluginEntry
from plugman.system.documents import Json, as_list, as_object, canonical_json, parse_json
from plugman.system.errors import Invalid, PlugmanError
from plugman.system.text import parse_boolean, shell_quote
from plugman.values.merge import Merge
from plugman.values.saved import ValueGroup, value_key

KEYRING_SERVICE = "plugman"


class Option(NamedTuple):
    """One option, as a plugin, a channel or a bundle declares it."""

    key: str
    declared: Json
    server: str | None = None
    """The channel's or bundle's server that it belongs to. None if it is the whole plugin's."""

    @property
    def name(self) -> str:
        return f"{self.server}.{self.key}" if self.server else self.key

    @property
    def value_key(self) -> str:
        return value_key(self.key, self.server, is_secret=self.is_sensitive)

    @property
    def type(self) -> str:
        return str(self.declared.get("type", "string"))

    @property
    def is_sensitive(self) -> bool:
        return self.declared.get("sensitive") is True

    @property
    def is_required(self) -> bool:
        return self.declared.get("required") is True

    @property
    def is_multiple(self) -> bool:
        return self.declared.get("multiple") is True

    def parse(self, texts: Sequence[str]) -> Any:
        """Return the value that these words stand for. An error never repeats them."""
        if not texts or not all(texts):
            raise Invalid(f"`{self.name}` cannot be empty", "`plugman config unset` clears it")
        if self.is_multiple:
            return [self._parse_one(text) for text in texts]
        if len(texts) > 1:
            raise Invalid(f"`{self.name}` takes one value", "put quotes around one with spaces")
        return self._parse_one(texts[0])

    def _parse_one(self, text: str) -> Any:
        if self.type == "number":
            return self._number(text)
        if self.type == "boolean":
            if (value := parse_boolean(text)) is None:
                raise Invalid(f"`{self.name}` must be `true` or `false`")
            return value
        if self.type in ("directory", "file"):
            path = Path(text).expanduser().absolute()
            if not (path.is_dir() if self.type == "directory" else path.is_file()):
                raise Invalid(f"`{self.name}` must be a {self.type} that exists")
            return str(path)
        choices = as_list(self.declared.get("options"))
        if choices and text not in choices:
            raise Invalid(f"`{self.name}` must be one of {', '.join(map(str, choices))}")
        return text

    def _number(self, text: str) -> float:
        try:
            number = float(text)
        except ValueError:
            number = math.nan
        if not math.isfinite(number):
            raise Invalid(f"`{self.name}` must be a number")
        least, most = self.declared.get("min"), self.declared.get("max")
        if isinstance(least, int | float) and number < least:
            raise Invalid(f"`{self.name}` must be at least {least}")
        if isinstance(most, int | float) and number > most:
            raise Invalid(f"`{self.name}` must be at most {most}")
        return int(number) if number.is_integer() else number


def options_in(table: Any, server: str | None = None) -> list[Option]:
    """Return the options of one `userConfig` table."""
    return [Option(key, as_object(each), server) for key, each in as_object(table).items()]


def options_of(components: Components, bundles: Iterable[Bundle]) -> list[Option]:
    """Return all of a plugin's options: its own, its channels' and its bundles'."""
    options = options_in(components.plugin.definition.get("userConfig"))
    for channel in components.channels:
        options += options_in(channel.get("userConfig"), str(channel.get("server")))
    for bundle in bundles:
        options += options_in(bundle.manifest.get("user_config"), bundle.name)
    return options


class OptionStore:
    """The saved options of one plugin in one environment."""

    def __init__(
        self, merge: Merge, environment: str, name: str, group: ValueGroup | None = None
    ) -> None:
        self.id = f"{name}@{environment}"
        """The id that they are filed under."""
        self._merge, self._group = merge, group
        self._member = group.members[environment] if group else None
        if self._member and self._member.state == "parked":
            self.id = self._member.own_id

    @classmethod
    def of(cls, merge: Merge, environment: str, locked: PluginEntry) -> "OptionStore":
        record, name = merge.record, locked.id.name
        group = record.of_version(environment, locked) or record.current(environment, name)
        return cls(merge, environment, name, group)

    def get(self, option: Option) -> Any:
        """Return an option's saved value, or None.

        Claude Code's copy comes before the keyring's, since it can be changed there.
        """
        found = self._merge.saved.read(self.id) | self._merge.managed.get(self.id, {})
        if (value := found.get(option.value_key)) is not None or not option.is_sensitive:
            return value
        for account in self._accounts(option):
            if (text := use_keyring("get_password", account, option)[1]) is not None:
                return parse_json(text, "the keyring")
        return None

    def value(self, option: Option) -> Any:
        """Return an option's saved value, or else its default, or else None."""
        saved = self.get(option)
        return option.declared.get("default") if saved is None else saved

    def lacks(self, option: Option) -> bool:
        return option.is_required and self.value(option) in (None, "", [])

    def is_local(self, option: Option) -> bool:
        """Return whether the project has a value of its own."""
        group, member = self._group, self._member
        return bool(group and member and group.owner_of(member, option.value_key))

    def _accounts(self, option: Option) -> list[str]:
        """Return the starts of the keyring accounts that may hold a secret, the nearest first."""
        group, member = self._group, self._member
        if not (group and member and group.has_hidden_secrets):
            return []
        if not member.reads_keyring:
            return [member.keyring]
        owner = group.owner_of(member, option.value_key)
        return list(dict.fromkeys([member.keyring, owner.keyring if owner else group.id]))


def save_in_keyring(account: str, option: Option, value: Any) -> bool:
    """Save a secret, or delete it if it is None, and return whether a keyring did so."""
    if value is None:
        return use_keyring("delete_password", account, option)[0]
    return use_keyring("set_password", account, option, canonical_json(value))[0]


def use_keyring(action: str, account: str, option: Option, *value: str) -> tuple[bool, str | None]:
    """Call one of `keyring`'s functions, and return whether it worked, and its result."""
    try:
        import keyring.errors
    except ImportError:
        return False, None
    try:
        return True, getattr(keyring, action)(KEYRING_SERVICE, f"{account}/{option.name}", *value)
    except keyring.errors.KeyringError:
        return False, None


def warn_of_unset_options(state: ProjectState, plugins: Iterable[PluginEntry]) -> None:
    """Warn of each required option that these installed plugins lack."""
    merge, environment = Merge(state), state.environment
    for locked in plugins:
        # The change has been made, so nothing here may fail the command.
        with suppress(PlugmanError, OSError):
            components = Components(environment.read(locked))
            store = OptionStore.of(merge, environment.name, locked)
            for option in filter(store.lacks, options_of(components, read_bundles(components))):
                state.reporter.warn(
                    f"{locked.id} requires the option `{option.name}`, which is not set",
                    f"run `plugman config set {locked.id} {shell_quote(option.name)}`",
                )
