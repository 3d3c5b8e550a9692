"""One plugin's option values: where Claude Code reads them, and each secret also in the keyring."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from plugman.model.documents import as_object, canonical_json, parse_json
from plugman.runtime.claude_settings import ClaudeSettings
from plugman.runtime.options import Option
from plugman.store.owners import Owner

KEYRING_SERVICE = "plugman"


class OptionStore:
    def __init__(self, host: ClaudeSettings, owner: Owner) -> None:
        self._host = host
        self._files = host.files
        self._id = owner.id
        self._owner = owner

    def get(self, option: Option) -> Any:
        """None if nothing is saved. Claude Code's copy comes first, as it can be changed there."""
        path, keys = self._location(option)
        if not option.is_sensitive:
            found = (_lookup(each, keys) for each in (*self._host.managed, self._host.read(path)))
            return next((each for each in found if each is not None), None)
        if (value := _lookup(self._host.read(path), keys)) is not None:
            return value
        saved = self._keyring("get_password", option, shared=False)[1]
        if saved is None and self._owner.reads_shared_keyring:
            saved = self._keyring("get_password", option, shared=True)[1]
        return None if saved is None else parse_json(saved, "the keyring")

    def save_in_keyring(self, option: Option, value: Any, *, shared: bool) -> bool:
        """None deletes it. False if this machine has no keyring that will do it."""
        if value is None:
            return self._keyring("delete_password", option, shared=shared)[0]
        return self._keyring("set_password", option, canonical_json(value), shared=shared)[0]

    def _location(self, option: Option) -> tuple[Path, list[str]]:
        if option.is_sensitive:
            owner = f"{self._id}/{option.server}" if option.server else self._id
            return self._files.credentials, ["pluginSecrets", owner, option.key]
        table = ["mcpServers", option.server] if option.server else ["options"]
        return self._files.user_settings, ["pluginConfigs", self._id, *table, option.key]

    def _keyring(
        self, action: str, option: Option, *value: str, shared: bool
    ) -> tuple[bool, str | None]:
        try:
            import keyring.errors
        except ImportError:
            return False, None
        account = f"{self._owner.shared_id if shared else self._owner.keyring}/{option.name}"
        try:
            return True, getattr(keyring, action)(KEYRING_SERVICE, account, *value)
        except keyring.errors.KeyringError:
            return False, None


def _lookup(value: Any, keys: Sequence[str]) -> Any:
    for key in keys:
        value = as_object(value).get(key)
    return value
