"""How two versions of a plugin differ in what they can run."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from plugman.model.documents import Json, canonical_json
from plugman.model.errors import Invalid
from plugman.model.ids import PluginId
from plugman.model.lock.entry import LockedPlugin
from plugman.model.packages.locked import tree_changes
from plugman.model.packages.request import requests_in
from plugman.model.plugin.code import RunnableCode
from plugman.model.plugin.patch import Patch
from plugman.model.plugin.plugin import MANIFEST_PATH, Plugin
from plugman.model.plugin.transform import edited_records
from plugman.model.tree.digest import Difference, Records, differences, short
from plugman.model.tree.files import Tree

# A declaration's line already shows these.
_SHOWN_KEYS = frozenset({"type", "command", "args", "url", "name", "server", "description", "text"})


class RunChange(NamedTuple):
    sign: Literal["+", "-", "~", "?"]
    """`?` marks what could not be compared."""
    text: str


class Version(NamedTuple):
    """A lock entry with its effective files: patched and filtered."""

    locked: LockedPlugin
    tree: Tree
    records: Records
    unavailable: str | None = None
    """Why its files are unavailable, if they are."""
    entry: str = "{}"
    """What its catalog entry declares after the transform, whatever the lock claims."""

    @classmethod
    def of(cls, locked: LockedPlugin, published: Tree, records: Records) -> "Version":
        try:
            plugin, edits = locked.transform.apply(
                Plugin(locked.id, published, locked.resolved.entry)
            )
        except Invalid as error:
            return cls(locked, {}, {}, f"its patch or filter does not apply: {error.message}")
        return cls(
            locked, plugin.tree, edited_records(records, edits), None, canonical_json(plugin.entry)
        )

    @property
    def plugin(self) -> Plugin:
        return Plugin(self.locked.id, self.tree, self.entry)

    @property
    def runnable(self) -> RunnableCode:
        return RunnableCode(self.plugin, self.records)


class Review(NamedTuple):
    id: PluginId
    old: LockedPlugin | None
    new: LockedPlugin | None
    changes: Sequence[RunChange] = ()
    files: Sequence[Difference] = ()
    """All that differ, prose too."""
    trees: tuple[Tree, Tree] = ({}, {})
    entries: tuple[str, str] = ("{}", "{}")
    """What the catalog entry declares for each of `trees`."""
    reasons: Mapping[str, str] = {}
    """Why each changed document that counts as code does."""
    only_narrows: bool = False
    """Whether the one change is a filter that takes components away, or a lock on packages."""

    @property
    def needs_approval(self) -> bool:
        """A plugin that is new to the lock was asked for, by the user or by an approved change."""
        return bool(self.old and self.new and self.changes) and not self.only_narrows

    @property
    def title(self) -> str:
        old, new = self.old, self.new
        if old is None or new is None:
            return f"{old} (removed)" if old else f"{new} (new)"
        if old.digest == new.digest and old.derivation != new.derivation:
            return str(new)
        ends = [each.version or "" for each in (old, new)]
        if ends[0] == ends[1] or not all(ends):
            marks = (each.resolved.revision.commit or short(each.digest) for each in (old, new))
            ends = [f"{end} ({mark[:7]})".lstrip() for end, mark in zip(ends, marks, strict=True)]
        renamed = f"{new.id} " if new.id != old.id else ""
        return f"{old.id} {ends[0]} -> {renamed}{ends[1]}"


def review(old: Version | None, new: Version, former_ids: Mapping[PluginId, PluginId]) -> Review:
    """Two versions with one digest and transform need no files."""
    done = _review_files(old, new, former_ids)
    packages = list(_package_changes(done.old, new.locked))
    if not packages:
        return done
    is_harmless = not done.needs_approval and not any(is_new for _, is_new in packages)
    changes = [*done.changes, *(change for change, _ in packages)]
    return done._replace(changes=changes, only_narrows=is_harmless)


def _package_changes(
    old: LockedPlugin | None, new: LockedPlugin
) -> Iterator[tuple[RunChange, bool]]:
    """Each with whether it lets other code run. Locking what ran unlocked does not."""
    before = list(old.packages if old else ())
    for now in new.packages:
        same = [each for each in before if each.request == now.request]
        if was := next(iter(same or [b for b in before if b.first.name == now.first.name]), None):
            for sign, text in tree_changes(was, now):
                yield RunChange(sign, f"package: {text}"), True
        else:
            yield RunChange("+", f"package: {now.summary}"), False
    unlocked = requests_in(new.runs).keys() - {each.request for each in new.packages}
    for was in (each for each in before if each.request in unlocked):
        yield RunChange("-", f"package: {was.summary}, which will be downloaded unlocked"), True


def _review_files(
    old: Version | None, new: Version, former_ids: Mapping[PluginId, PluginId]
) -> Review:
    before = old.locked if old else None
    had = {id for id, _ in before.dependencies} if before else set()
    gained = sorted({id for id, _ in new.locked.dependencies if not had & {id, former_ids.get(id)}})
    changes = [RunChange("+", f"dependency: {id}") for id in gained]
    done = Review(new.locked.id, before, new.locked, changes)
    if before and before.has_same_files(new.locked):
        return done
    if new.unavailable or (old and old.unavailable):
        return done._replace(changes=[*_without_files(old, new), *changes])
    was, now = old.runnable if old else None, new.runnable
    declared = was.declarations if was else {}
    changes = [*_declaration_changes(declared, now.declarations), *changes]
    files = differences(old.records if old else {}, new.records)
    reasons = {}
    if was:
        changes += _code_changes(was, now)
        reasons = {p: why for _, p in files if (why := now.why_code(p) or was.why_code(p))}
    return done._replace(
        changes=changes,
        files=files,
        trees=(old.tree if old else {}, new.tree),
        entries=(old.entry if old else "{}", new.entry),
        reasons=reasons,
        only_narrows=old is not None and _only_leaves_out(old, new),
    )


def _only_leaves_out(old: Version, new: Version) -> bool:
    if len({(each.locked.digest, each.locked.transform.step(Patch)) for each in (old, new)}) > 1:
        return False
    from plugman.model.plugin.parts import component_names

    was, now = (set(component_names(each.plugin)) for each in (old, new))
    # A plugin in another agent's layout gains a plugin.json.
    return now <= was and new.records.keys() - {MANIFEST_PATH} <= old.records.keys()


def _without_files(old: Version | None, new: Version) -> Iterator[RunChange]:
    """Whatever it runs may have changed, and a lock entry does not show how."""
    before = set(map(str, old.locked.runs) if old else ())
    now = set(map(str, new.locked.runs) if new.unavailable else new.runnable.declarations)
    if new.unavailable:
        yield RunChange(
            "?", f"its new files cannot be had, so the lock is taken at its word: {new.unavailable}"
        )
    elif old and (before or now or new.runnable.has_code):
        yield RunChange(
            "?", f"its old files cannot be had, so all that it runs is listed: {old.unavailable}"
        )
    yield from (RunChange("-", line) for line in sorted(before - now))
    yield from (RunChange("?" if line in before else "+", line) for line in sorted(now))


def _declaration_changes(
    old: Mapping[str, list[Json]], new: Mapping[str, list[Json]]
) -> Iterator[RunChange]:
    for line in sorted(old.keys() | new.keys(), key=lambda x: (x.partition(": ")[0], x in new, x)):
        was, now = (
            {canonical_json(each): each for each in side.get(line, ())} for side in (old, new)
        )
        removed = [each for key, each in was.items() if key not in now]
        added = [each for key, each in now.items() if key not in was]
        if len(removed) == len(added) == 1:
            if edits := _edits(removed[0], added[0]):
                yield RunChange("~", f"{line} ({'; '.join(edits)})")
        else:
            yield from (RunChange("-", _in_full(line, each)) for each in removed)
            yield from (RunChange("+", _in_full(line, each)) for each in added)


def _edits(old: Json, new: Json) -> list[str]:
    def shown(declaration: Json, key: str) -> str:
        return canonical_json(declaration[key]) if key in declaration else "unset"

    keys = sorted((old.keys() | new.keys()) - {"description"})
    return [f"{k}: {shown(old, k)} -> {shown(new, k)}" for k in keys if old.get(k) != new.get(k)]


def _in_full(line: str, declaration: Json) -> str:
    rest = [
        f"{k}: {canonical_json(declaration[k])}" for k in sorted(declaration.keys() - _SHOWN_KEYS)
    ]
    return f"{line} ({'; '.join(rest)})" if rest else line


def _code_changes(was: RunnableCode, now: RunnableCode) -> Iterator[RunChange]:
    old, new = was.contents, now.contents
    for path in sorted(old.keys() | new.keys()):
        if old.get(path) != new.get(path) and not (was.is_prose(path) and now.is_prose(path)):
            yield RunChange(
                "+" if path not in old else "~" if path in new else "-", f"code: {path}"
            )
