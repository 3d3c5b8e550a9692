"""The names under which the gateway offers each server's things. They end in the original name.

A prefix has no `__` in it and depends on no server's state, so a name means one thing, always.
"""

import re
from collections import Counter
from collections.abc import Iterable

from plugman.model.tree.digest import fingerprint

_SCHEME = "plugman://"
# Model APIs refuse a longer tool name.
_LONGEST_NAME = 64


class Names:
    def __init__(self, servers: Iterable[str]) -> None:
        plain = {
            server: "_".join(re.findall(r"[A-Za-z0-9-]+", server.removeprefix("plugin:")))
            for server in servers
        }
        uses = Counter(plain.values())
        self._prefixes = {
            server: prefix if uses[prefix] == 1 and prefix else f"{prefix or 's'}_{_tag(server)}"
            for server, prefix in plain.items()
        }
        self._servers = {prefix: server for server, prefix in self._prefixes.items()}
        self._servers |= {_tag(server): server for server in plain}

    def name(self, server: str, original: str) -> str:
        name = f"{self._prefixes[server]}__{original}"
        return name if len(name) <= _LONGEST_NAME else f"{_tag(server)}__{original}"

    def uri(self, server: str, original: str) -> str:
        return f"{_SCHEME}{self._prefixes[server]}/{original}"

    def of_name(self, name: str) -> tuple[str | None, str]:
        """The server, and the original name."""
        prefix, _, original = name.partition("__")
        return self._servers.get(prefix), original

    def of_uri(self, uri: str) -> tuple[str | None, str]:
        prefix, _, original = uri.removeprefix(_SCHEME).partition("/")
        return self._servers.get(prefix), original


def _tag(server: str) -> str:
    return fingerprint(server, 8)
