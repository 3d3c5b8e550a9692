"""Editing plugman.toml and merging its conflicts, while keeping comments, layout and line ends."""

import codecs
import heapq
import re
from collections import ChainMap, defaultdict, deque
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import takewhile
from typing import Any

import tomlkit
from tomlkit.container import Container, OutOfOrderTableProxy
from tomlkit.items import Comment, InlineTable, Item, Table, Whitespace

from plugman.model.ids import ANY, PluginId
from plugman.model.sources import MarketplaceSource
from plugman.project.lock import LockedPlugin, conflict_sides, inline_toml
from plugman.project.manifest import MANIFEST_NAME, SOURCE_KEYS, Baseline, declarable
from plugman.system.documents import Json, as_object, decode, parse_toml
from plugman.system.errors import Invalid

_EMPTY = "[marketplaces]\n\n[plugins]\n"
_UNSET = {"enabled": True, "patch": False, "include": ["*"], "exclude": [], "groups": []}
"""The values that undo a baseline's keys."""
_CONFLICT = r"(?ms)^<{7}[^\n]*\n(.*?)(?:^\|{7}.*?)?^={7}\r?\n(.*?)^>{7}[^\n]*\n?"


class ManifestEditor:
    """Edits the text of a manifest that parses, or starts a new one if given None.

    `baselines` are those that it extends: an entry for one of their plugins holds only overrides.
    """

    def __init__(self, data: bytes | None, baselines: Sequence[Baseline] = ()) -> None:
        self._baselines = baselines
        self._data = data or b""
        self._text = decode(self._data, MANIFEST_NAME).replace("\r\n", "\n")
        self._document = tomlkit.parse(self._text or _EMPTY)
        # Outside parsing, tomlkit searches a whole table at each append.
        self._added = defaultdict[str, Container](partial(Container, parsed=True))
        self._holders: dict[str, tuple[dict[str, list[Any]], Any]] = {}

    def to_bytes(self) -> bytes:
        """Return the edited file, with new keys sorted in so that two branches seldom clash."""
        added = {name: keys for name, keys in self._added.items() if keys}
        for name, keys in added.items():
            _sort_in(keys, min(self._parts(name), key=Table.is_super_table))
        text = self._document.as_string()
        if added:
            # tomlkit's index of keys does not follow a move.
            self._document = tomlkit.parse(text)
            self._added.clear()
            self._holders.clear()
        if text == self._text:
            return self._data
        if b"\r\n" in self._data:
            text = text.replace("\n", "\r\n")
        return text.encode("utf-8-sig" if self._data.startswith(codecs.BOM_UTF8) else "utf-8")

    def add_marketplace(self, name: str, source: MarketplaceSource) -> None:
        """Declare a marketplace's source. A direct source goes into its plugin's own entry."""
        id, fields = PluginId(source.plugin or "", declarable(name)), source.to_json()
        entry = self._item(id) if source.plugin else None
        if entry is None or (
            "marketplaces" in self._document and name in self._table("marketplaces", name)
        ):
            self._put("marketplaces", name, _inline(fields))
            return
        # In a plugin's entry, `version` is the plugin's range.
        if version := fields.pop("version", None):
            fields["package"] += f"@{version}"
        for key in SOURCE_KEYS:
            self.set_key(id, key, fields.get(key))
        if entry == ANY:
            self.set_key(id, "version", None)

    def set_hosts(self, hosts: Sequence[str]) -> None:
        self._document["hosts"] = list(hosts)

    def remove_marketplace(self, name: str) -> None:
        self._remove("marketplaces", name)

    def require(self, id: PluginId, range_: str | None = None) -> None:
        """Add the plugin, or change its range if one is given."""
        current = self._item(id)
        if self._inherited(id) and range_ is None:
            return
        if current is None or (range_ and not isinstance(current, dict) and current != range_):
            self._put("plugins", str(id), tomlkit.item(range_ or ANY))
        elif range_ and isinstance(current, dict) and current.get("version", ANY) != range_:
            current["version"] = range_

    def set_enabled(self, id: PluginId, enabled: bool | None) -> None:
        """Switch a plugin on or off. None leaves the choice to the plugin's default."""
        self.set_key(id, "enabled", enabled)

    def set_switch(self, id: PluginId, enabled: bool) -> None:
        """Write a personal entry that adds nothing, and only turns a plugin on or off."""
        self._put("plugins", str(id), _inline({"enabled": enabled}))

    def set_key(self, id: PluginId, key: str, value: Any) -> None:
        """Set one key of a plugin's entry. None removes it, or undoes a baseline's value."""
        inherited = [entry.get(key) for entry in self._inherited(id)]
        if key in _UNSET and any(each is not None for each in inherited):
            value = _UNSET[key] if value is None else value
            # Where baselines disagree, this key is what settles it.
            value = None if all(each == value for each in inherited) else value
        current, fields = self._item(id), self.entry(id)
        if fields.get(key) == value:
            return
        if isinstance(current, dict) and not isinstance(current, InlineTable):
            current.pop(key) if value is None else current.update({key: value})
            if _is_dotted(current) and not current:
                self._put("plugins", str(id), tomlkit.item(ANY))  # Or else it would vanish.
            return
        fields = {k: v for k, v in (fields | {key: value}).items() if v is not None}
        if inherited and fields in ({}, {"version": ANY}):
            self._remove("plugins", str(id))
            return
        if inherited and fields.get("version") == ANY:
            del fields["version"]
        plain = fields.keys() <= {"version"}
        item = tomlkit.item(fields.get("version", ANY)) if plain else _inline(fields)
        self._put("plugins", str(id), item)

    def entry(self, id: PluginId) -> Json:
        """Return the keys of a plugin's entry, as edited so far."""
        current = self._item(id)
        return (
            {"version": str(current or ANY)}
            if isinstance(current, str | None)
            else current.unwrap()
        )

    def value(self, id: PluginId, key: str) -> Any:
        """Return a key of a plugin's entry, or else of its entry in a baseline, or else None."""
        return ChainMap(self.entry(id), *self._inherited(id)).get(key)

    def pin(self, locked: LockedPlugin) -> None:
        """Hold a plugin at this copy: by its version if that is npm's, and otherwise by commit.

        Any other version can get new files. A dependency's new entry has no `version`, by which
        `unpin` knows that nobody asked for the plugin itself.
        """
        if locked.resolved.source.is_package:
            self.require(locked.id, locked.version)
        elif self._item(locked.id) is not None:
            self.set_key(locked.id, "commit", locked.pin[:12])
        else:
            self._put("plugins", str(locked.id), _inline({"commit": locked.pin[:12]}))

    def extend_filter(self, id: PluginId, include: Sequence[str], exclude: Sequence[str]) -> None:
        """Add to a plugin's `include` and `exclude`. Including what was excluded brings it back."""
        included, excluded = (self.value(id, key) or [] for key in ("include", "exclude"))
        # With no `include` everything is taken, so undoing an exclusion must not start one.
        added = [each for each in include if included or each not in excluded]
        excluded = [each for each in excluded if each not in include]
        self.set_key(id, "include", list(dict.fromkeys([*included, *added])) or None)
        self.set_key(id, "exclude", list(dict.fromkeys([*excluded, *exclude])) or None)

    def set_group(self, name: str, key: str, value: Any) -> None:
        """Set one key of a group's table. None removes it, and then any table that is empty."""
        groups = self._document.setdefault("groups", tomlkit.table(is_super_table=True))
        table = groups.setdefault(
            name, tomlkit.inline_table() if isinstance(groups, InlineTable) else tomlkit.table()
        )
        table.pop(key, None) if value is None else table.update({key: value})
        if not table:
            del groups[name]
        if not groups:
            del self._document["groups"]

    def remove_plugin(self, id: PluginId) -> None:
        if self._item(id) is None:
            *_, giver = (each for each in self._baselines if str(id) in each.tables["plugins"])
            raise Invalid(
                f"{id} comes from the baseline `{giver.address}`",
                f"to stop loading it, run `plugman disable {id}`",
            )
        self._remove("plugins", str(id))

    def rename_plugin(self, old: PluginId, new: PluginId) -> None:
        """Move a plugin's entry to a new id, unless that id has an entry already."""
        value = self._item(old)
        if _is_dotted(value):
            # Under another name, tomlkit would give dotted keys a header that takes the next lines.
            value = _inline(self.entry(old))
            parts = (
                item for p in self._parts("plugins") for k, item in p.value.body if k == str(old)
            )
            comments = (line.trivia.comment for part in parts for _, line in part.value.body)
            if comment := " ".join(filter(None, comments)):
                value.comment(comment)
        self.remove_plugin(old)
        if self._item(new) is None:
            self._put("plugins", str(new), value)

    def _inherited(self, id: PluginId) -> list[Json]:
        """Return a plugin's entry in each baseline that has one."""
        tables = (each.tables["plugins"] for each in self._baselines)
        return [table[str(id)] for table in tables if str(id) in table]

    def _parts(self, name: str) -> list[Any]:
        """Return a top-level table, in parts if other tables or dotted keys divide it."""
        parts = [part for key, part in self._document.body if key and key.key == name]
        return parts or [self._document.setdefault(name, tomlkit.table())]

    def _table(self, name: str, key: str) -> ChainMap[Any, Any]:
        """Return where a top-level table may hold a key: its new keys, then some of its parts."""
        if name not in self._holders:
            # With dotted keys, every line is a part of its own.
            *earlier, last = self._parts(name)
            by_key = defaultdict[str, list[Any]](list)
            for part in earlier:
                for each in part:
                    by_key[each].append(part)
            self._holders[name] = by_key, last
        holders, last = self._holders[name]
        return ChainMap(self._added[name], *holders.get(key, ()), last)

    def _item(self, id: PluginId) -> Any:
        """Return a plugin's entry as tomlkit holds it, or None."""
        table = self._table("plugins", str(id))
        is_divided = sum(str(id) in part for part in table.maps) > 1
        return (self._document["plugins"] if is_divided else table).get(str(id))

    def _put(self, table_name: str, key: str, value: Item) -> None:
        """Set a key of a top-level table. A new line waits for `to_bytes` to sort it in."""
        table = self._table(table_name, key)
        if isinstance(old := table.get(key), dict) and not isinstance(old, InlineTable):
            self._remove(table_name, key)
        added, *parts = table.maps
        is_line = not (isinstance(parts[0], InlineTable) or isinstance(value, Table))
        next((part for part in parts if key in part), added if is_line else parts[-1])[key] = value

    def _remove(self, table_name: str, key: str) -> None:
        parts: list[Any] = self._table(table_name, key).maps
        for part in parts:
            if isinstance(old := part.get(key), Table):
                # To tomlkit, the comments above the next header are the end of this table.
                ending = takewhile(lambda line: not line[0], reversed(old.value.body))
                text = "".join(item.as_string() for _, item in [*ending][::-1])
                place = part.value._map[key]  # A search for it would make many removals quadratic.
                del part[key]
                part.value.body[place] = None, Whitespace(text.lstrip("\n"), fixed=True)
            else:
                part.pop(key, None)


def _is_dotted(entry: object) -> bool:
    """Return whether an entry is written as dotted keys, such as `"a@m".version`."""
    is_divided = isinstance(entry, OutOfOrderTableProxy)
    return is_divided or (isinstance(entry, Table) and entry.is_super_table())


def _sort_in(added: Container, table: Table) -> None:
    """Put each added key above the table's first later key, and above that key's comments."""
    new = deque(sorted(((k, v) for k, v in added.body if k), key=lambda line: line[0].key))
    for _, item in new:
        item.trivia.trail = "\n"
    # tomlkit knows where the table's own keys end, and ends the line before.
    table.append(*new[-1])
    body = table.value.body
    merged, comments = body[:0], body[:0]
    end = [key for key, _ in body].index(new[-1][0])
    for key, item in body[:end]:
        while key and new and new[0][0].key < key.key:
            merged.append(new.popleft())
        comments.append((key, item))
        if not isinstance(item, Comment):
            merged += comments
            comments.clear()
    body[: end + 1] = [*merged, *comments, *new]


def _inline(fields: Json) -> Item:
    return tomlkit.value(inline_toml(fields))


def merge_manifest(conflicted: bytes, base: bytes) -> bytes | None:
    """Resolve git's conflict markers by taking the edits that each side made to `base`.

    Whole lines are kept, with their comments. The result is None unless it says exactly what
    merging the keys gives, as when both sides changed one plugin.
    """
    try:
        sides = (base, *conflict_sides(conflicted))
        expected = _merge_values(*(parse_toml(each, MANIFEST_NAME) for each in sides))
    except Invalid:
        return None
    for old in (decode(base, MANIFEST_NAME).splitlines(), []):
        merged = re.sub(_CONFLICT, partial(_merge_lines, old), conflicted.decode())
        with suppress(Invalid):
            if parse_toml(merged.encode(), MANIFEST_NAME) == expected:
                return merged.encode()
    return None


def _merge_values(base: Any, ours: Any, theirs: Any) -> Any:
    """Merge three versions of a TOML value, where None means absent. A clash raises `Invalid`."""
    if theirs in (base, ours):
        return ours
    if ours == base:
        return theirs
    if not (isinstance(ours, dict) and isinstance(theirs, dict)):
        raise Invalid("both sides changed it")
    sides = as_object(base), ours, theirs
    merged = {key: _merge_values(*(each.get(key) for each in sides)) for key in ours | theirs}
    return {key: value for key, value in merged.items() if value is not None}


def _merge_lines(base: Sequence[str], conflict: re.Match[str]) -> str:
    """Replace a conflict with the lines that both sides have, or that either added to `base`."""
    ours, theirs = (side.splitlines(keepends=True) for side in conflict.groups())
    kept = [line for line in ours if line in theirs or line.rstrip("\r\n") not in base]
    added = [line for line in theirs if line not in ours and line.rstrip("\r\n") not in base]
    are_plugins = all(line.startswith('"') for line in (*kept, *added))
    return "".join(heapq.merge(kept, added) if are_plugins else (*kept, *added))
