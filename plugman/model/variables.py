"""Expanding `${NAME}` and `${NAME:-default}`, in one pass: a value is never expanded itself."""

import re
from collections.abc import Mapping
from typing import Any

from plugman.model.documents import map_strings

OPTION_PREFIX = "user_config."
REFERENCE = re.compile(r"\$\{([^{}:]+)(?::-([^{}]*))?\}")


class Expander:
    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values = values
        self.missing: list[str] = []
        """The names that had no value. They are left as they were written."""
        self.used: dict[str, str] = {}

    def __call__(self, value: Any) -> Any:
        """Expand every string within a JSON value."""
        return map_strings(lambda text: REFERENCE.sub(self._replace, text), value)

    def _replace(self, reference: re.Match[str]) -> str:
        name, default = reference.groups()
        if name in self._values:
            return self.used.setdefault(name, as_text(self._values[name]))
        if default is None and name not in self.missing:
            self.missing.append(name)
        return reference[0] if default is None else str(default)


def as_text(value: Any) -> str:
    """As Claude Code spells a value."""
    if isinstance(value, list):
        return ",".join(map(as_text, value))
    return str(value).lower() if isinstance(value, bool) else str(value)
