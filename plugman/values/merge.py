"""Planning: the steps that give each plugin its publisher's values, and nobody else's.

There is one merge. `collect` saves whatever has changed under an id that Claude Code loads, by
comparing it with its hash at the last merge. After that the id holds only a copy, which `hand_out`
may overwrite or clear. Claude Code's own install is compared with the group in the same way.

Values are always written before the record that mentions them, and a member counts as installed
only while its copy is whole. So after a kill, a missing value is never taken for a deleted one.
"""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial

from plugman.context import ProjectState
from plugman.model.diagnostics import Diagnostic
from plugman.model.digest import fingerprint
from plugman.model.trees import name_some
from plugman.project.lock import PluginEntry
from plugman.project.selection import Selection
from plugman.steps import Action, Content, Step, take
from plugman.store.claude_files import ClaudeFiles
from plugman.store.environment import GLOBAL_NAME, Environment
from plugman.store.project import Project
from plugman.system.documents import Json
from plugman.system.errors import PlugmanError
from plugman.system.snapshot import is_dir, once
from plugman.values.saved import (
    DATA,
    OPTIONS,
    Member,
    SavedValues,
    ValueGroup,
    ValueRecord,
    Verdict,
    is_secret,
    may_have_store,
    value_hash,
    values_in,
    version_of,
)


def value_steps(
    state: ProjectState, selection: Selection, verdicts: Mapping[str, Verdict] | None = None
) -> list[Step]:
    """Plan the values of a set, given what `confirm_publishers` found out.

    With no verdicts the record decides, and a step stands for the sources that must be asked.
    """
    merge, here = Merge(state), state.environment.name
    plugins = {id.name: each.locked for id, each in selection.items()}
    merge.read_stores(plugins.values())
    if verdicts is None:
        found = {name: merge.record.of_version(here, each) for name, each in plugins.items()}
        chosen = {name: group for name, group in found.items() if group}
    else:
        chosen = {name: merge.enrol(each, verdicts[name]) for name, each in plugins.items()}
    before = merge.prepare(plugins, chosen, verdicts or {})
    after = merge.finish(plugins, chosen)

    names = name_some(sorted(merge.saved.changed))
    what = (
        f"the options, secrets and data of {names}" if names else "the record of plugins' options"
    )

    def work(*stages: list[Step]) -> None:
        for stage in stages:
            take(stage)
            stage.clear()

    steps: list[Step] = []
    if before:
        steps.append(Action(f"save {what}", partial(work, before), before_swap=True))
        steps[0].problem = next(iter(merge.problems), None)
    if after:
        # The steps depend on each other, so this first retries any that failed before the swap.
        steps.append(Action(f"hand out {what}", partial(work, before, after)))
    if verdicts is None:
        asked = [str(p.id) for name, p in plugins.items() if merge.must_ask(p, chosen.get(name))]
        if asked:
            steps.append(Action(f"confirm the publisher of {name_some(asked)}", lambda: None))
    return steps


def forgetting_steps(states: Sequence[ProjectState]) -> list[Step]:
    """Plan the deletion of the copies that these projects, which are gone, had of shared values."""
    merge, gone = Merge(states[0]), {each.environment.name for each in states}
    groups = [group for group in merge.record.all_groups() if gone & group.members.keys()]
    for group in groups:
        merge.collect(group)
    merge.remove(group.members[name] for group in groups for name in gone & group.members.keys())
    for group in groups:
        merge.hand_out(group)
        # One member of each version stays, since which files had the values decides who may next.
        known = {m.latest for name, m in group.members.items() if name not in gone}
        for name in sorted(gone & group.members.keys()):
            member = group.members[name]
            is_empty = not (member.own or merge.saved.has_any(member.own_id))
            is_empty &= bool(merge.saved.link_of(member.id)) or not merge.saved.has_any(member.id)
            if is_empty and member.latest in known:
                del group.members[name]
            known.add(member.latest)
    merge.drop_native_copies(groups)
    return merge.steps()


def value_problems(state: ProjectState) -> Iterator[Diagnostic]:
    """Yield a failed check for each plugin whose data in this project is not the shared data."""
    merge, here = Merge(state), state.environment.name
    for group in merge.record.groups(here):
        merge.collect(group)
        if group.members[here].state == "installed" and DATA in group.members[here].own:
            message, fix = merge.data_apart(group, group.members[here])
            yield Diagnostic("check", message, subject="data", fix=fix)


class Merge:
    """The saved values and their record, changed in memory. `steps` returns what to write."""

    def __init__(self, state: ProjectState) -> None:
        self.record = ValueRecord(state.home)
        self._written = self.record.dumps()
        self.saved = SavedValues(ClaudeFiles.locate(), self.record.mods)
        self.problems: list[str] = []
        self._state, self._here = state, state.environment.name
        self._steps: list[Step] = []
        self._messages: list[Step] = []

    def steps(self) -> list[Step]:
        """Return the steps for every change since the last call."""
        self.save()
        steps, self._steps, self._messages = self._steps + self._messages, [], []
        return steps

    def save(self) -> None:
        """Have the changes so far written before any later one: the values, then the record."""
        self._steps += self.saved.steps()
        if (data := self.record.dumps()) != self._written:
            if self._steps and getattr(self._steps[-1], "path", None) == self.record.path:
                self._steps.pop()
            self._steps.append(Content(self.record.path, data, private=True))
            self._written = data

    def warn(self, message: str, *hints: str) -> None:
        """Have a warning shown once the steps have been taken."""
        self._messages.append(Action(message, partial(self._state.reporter.warn, message, *hints)))

    def note(self, message: str) -> None:
        """Have a note shown once the steps have been taken."""
        self._messages.append(Action(message, partial(self._state.reporter.note, message)))

    def read_stores(self, plugins: Iterable[PluginEntry]) -> None:
        """From now on, count the store of each plugin that may have one among its values."""
        self.saved.mods |= {each.id.name for each in plugins if may_have_store(each)}
        self.record.mods = sorted(self.saved.mods)

    def enrol(self, locked: PluginEntry, verdict: Verdict) -> ValueGroup:
        """Record a verdict, and return the group whose values these files get."""
        name, version = locked.id.name, version_of(locked)
        true = self.record.group(name, verdict.publisher)
        true.verdicts |= {
            each: is_so for each, is_so in verdict.answers.items() if is_so is not None
        }
        if verdict.is_unrecorded:
            # Values outlive plugman's home. Any that are not the shared ones stay in the project.
            member, shared = true.member(self._here), self.saved.read(true.id)
            member.state, member.reads_keyring = "removed", True
            if self._here != GLOBAL_NAME:
                values = self.saved.read(member.id).items()
                member.own = [key for key, value in values if value != shared.get(key)]
                member.tie_to_project(self._state.home)
        for other in self.record.groups(self._here, name):
            member = other.members[self._here]
            member.versions = [each for each in member.versions if each != version]
        group = self.record.group(name, verdict.chosen)
        group.has_hidden_secrets |= verdict.uses_keychain
        member = group.member(self._here)
        member.versions = [*member.versions[-1:], version]
        member.is_unchecked, member.managed_id = verdict.is_unchecked, verdict.managed_id
        if member.state != "installed":
            group.natives = {id: group.natives.get(id, {}) for id in verdict.natives}
        return group

    def must_ask(self, locked: PluginEntry, group: ValueGroup | None) -> bool:
        """Return whether only `confirm_publishers` can say which values these files get."""
        if group is None or (member := group.members[self._here]).is_unchecked:
            return True
        if member.managed_id is None and str(locked.id) in self.managed:
            return True
        is_refused = group.verdicts.get(version_of(locked)) is False
        return is_refused or (member not in group.trusted() and self.has_values(group))

    def has_values(self, group: ValueGroup) -> bool:
        """Return whether a group or any member may have an option, a secret or data."""
        ids = [group.id, *(each.own_id for each in group.members.values())]
        ids += (each.id for each in group.loaded())
        return group.has_hidden_secrets or any(map(self.saved.has_any, ids))

    def prepare(
        self,
        plugins: Mapping[str, PluginEntry],
        chosen: Mapping[str, ValueGroup],
        verdicts: Mapping[str, Verdict],
    ) -> list[Step]:
        """Plan what comes before the swap: save every change, and clear out other publishers."""
        here, displaced, donors = self._here, [], []
        for group in self.record.groups(here):
            group.members[here].main = self._main_environment
            self.collect(group)
            self.set_predecessor_aside(group)
        for name, group in chosen.items():
            member, version = group.members[here], version_of(plugins[name])
            member.versions.sort(key=version.__eq__)
            if member.state == "installed":
                continue
            for environment, publisher in verdicts[name].donors if verdicts else ():
                donor = self.record.group(name, publisher)
                self._inherit(group, donor, donor.members[environment])
                donors.append((donor, donor.members[environment]))
            for native in group.natives:
                self._take_from_native(group, native)
            if (current := self.record.current(here, name)) is None:
                self._set_unknown_aside(member.id)
                member.state = "removed"
            elif current is not group:
                self.saved.require_readable()  # What cannot be read would stay for the newcomer.
                displaced.append(current)
        self.remove([*(group.members[here] for group in displaced), *(m for _, m in donors)])
        for group in displaced:
            self._park(group, verdicts.get(group.name))
        for group, _ in donors:
            self.hand_out(group)
        return self.steps()

    def finish(
        self, plugins: Mapping[str, PluginEntry], chosen: Mapping[str, ValueGroup]
    ) -> list[Step]:
        """Plan what comes after the swap: fill the ids of the new set, and clear the others."""
        here, groups, saved = self._here, self.record.groups(self._here), self.saved
        left = [g for g in groups if g.name not in plugins and g.members[here].state == "installed"]
        members = [group.members[here] for group in chosen.values()]
        arriving = [each for each in members if each.state != "installed"]
        self.remove([*(group.members[here] for group in left), *arriving], even_parked=True)
        for member in arriving:
            if saved.has_data(member.own_id) and not saved.has_data(member.id):
                saved.move_data(member.own_id, member.id)
            member.state = "installed"
        for group in groups:
            self.hand_out(group)
        self.drop_native_copies(left)
        for group in left:
            self._note_secrets_kept(group)
        return self.steps()

    def remove(self, members: Iterable[Member], *, even_parked: bool = False) -> None:
        """Record that these members' copies are not whole, so that a gap counts as no deletion."""
        for member in members:
            if even_parked or member.state != "parked":
                member.state = "removed"
        self.save()

    def collect(self, group: ValueGroup) -> None:
        """Save each value that has changed in a project: for the group, or as the project's own.

        A change is shared if the shared value has not changed too, and no equal project disagrees.
        """
        self._restore(group)
        saved, shared = self.saved, self.saved.read(group.id)
        offers: dict[str, list[Member]] = defaultdict(list)
        own: list[tuple[Member, str]] = []
        for member in group.members.values():
            member.own += sorted(saved.read(member.own_id).keys() - {*member.own})
        for member in group.loaded():
            now, given = saved.read(member.id), None
            for key in filter(saved.can_read, sorted({*now, *member.base} - {DATA})):
                mine, was = value_hash(now.get(key)), member.base.get(key)
                if mine == was or (mine is None and not self._means_deletion(group, member)):
                    continue
                given = self.wanted(group, member) if given is None else given
                if mine != value_hash(given.get(key)):
                    is_shared = was == value_hash(shared.get(key)) == value_hash(given.get(key))
                    if is_shared and not group.owner_of(member, key):
                        offers[key].append(member)
                    else:
                        own.append((member, key))
                member.base = _with(member.base, key, mine)
        for key, members in offers.items():
            best = max(map(_rank, members))
            first, *rest = (saved.read(m.id).get(key) for m in members if _rank(m) == best)
            if all(value == first for value in rest):
                saved.write(group.id, key, first)
            value = saved.read(group.id).get(key)
            own += [(m, key) for m in members if saved.read(m.id).get(key) != value]
        for member, key in own:
            if (value := saved.read(member.id).get(key)) is not None or key in member.own:
                self.set_own(member, key, value)
        self._remember(group)
        self.share_data(group, is_collecting=True)

    def hand_out(self, group: ValueGroup) -> None:
        """Make each project's copy what it should be. `collect` must have saved its changes."""
        saved, trusted = self.saved, group.trusted()
        for member in group.loaded():
            now, is_installed = saved.read(member.id), member.state == "installed"
            wanted = self.wanted(group, member) if is_installed else {}
            if is_installed and member in trusted:
                member.reads_keyring = True
            elif is_installed:
                # Files that are in doubt keep what they have, and gain nothing.
                wanted = {k: now[k] for k in now if k in wanted} | saved.read(member.own_id)
            for key in (k for k in member.keeps if k in now and now[k] != wanted.get(k)):
                self.set_own(member, key, now[key])
                wanted = self.wanted(group, member) if is_installed else {}
            for key in filter(saved.can_read, sorted({*now, *wanted, *member.base} - {DATA})):
                saved.write(member.id, key, wanted.get(key))
                member.base = _with(member.base, key, value_hash(wanted.get(key)))
        self._remember(group)
        self.share_data(group)

    def wanted(self, group: ValueGroup, member: Member) -> Json:
        """Return a member's values: the group's, overlaid by the project's own and managed ones."""
        values = dict(self.saved.read(group.id))
        for each in reversed(group.owners(member)):
            values = {key: value for key, value in values.items() if key not in each.own}
            values |= self.saved.read(each.own_id)
        return values | self.managed.get(member.managed_id or "", {})

    def set_own(self, member: Member, key: str, value: object) -> None:
        """Give a project a value of its own."""
        member.own = sorted({*member.own, key})
        member.keeps = [each for each in member.keeps if each != key]
        member.tie_to_project(self._state.home)
        self.saved.write(member.own_id, key, value)

    @cached_property
    def managed(self) -> dict[str, Json]:
        """The options that an administrator has set, by id and key."""
        found: dict[str, Json] = {}
        # A policy that cannot be read stops every install, but no unloading.
        with suppress(PlugmanError):
            for document in self._state.policy.documents.managed:
                for id, values in values_in(document.values, OPTIONS).items():
                    found[id] = values | found.get(id, {})
        return found

    def share_data(
        self, group: ValueGroup, *, is_collecting: bool = False, force: bool = False
    ) -> None:
        """Make each project's data folder a link to the group's, once there is a second user.

        A link stays when its plugin is removed, because a virtual environment that was made
        through it names that path. While `is_collecting`, only folders that exist are looked at.
        """
        saved, mine = self.saved, group.members.get(self._here)
        if not (force or self._is_shared(group)) or not is_dir(saved.files.plugins):
            return  # With no such folder, this may be a machine without Claude Code.
        trusted, target = group.trusted(), saved.folder(group.id).name
        is_linked = mine is not None and DATA in mine.base and saved.link_of(mine.id) == target
        for member in sorted(group.members.values(), key=_rank, reverse=True):
            is_installed, is_parked = member.state == "installed", member.state == "parked"
            id = member.own_id if is_parked else member.id
            if group.verdicts.get(member.latest) is False:
                member.reads_keyring = False
                saved.unlink_data(id)
            elif is_linked and member is not mine and DATA in member.base:
                continue  # That project looks after its own link.
            elif saved.link_of(id) == target:
                member.base.setdefault(DATA, "")
                if is_installed and not saved.has_folder(group.id):
                    saved.make_folder(group.id)
            elif member not in trusted and (is_installed or member.is_unchecked):
                continue
            elif saved.has_folder(id) or (is_installed and not is_collecting):
                self._join_data(group, member, id)

    def data_apart(self, group: ValueGroup, member: Member) -> tuple[str, str]:
        """Return the warning that a project has other data than the rest, and its fix."""
        return (
            f"the data of `{group.name}` in this project differs from what other projects share",
            f"to share again, move `{self.saved.folder(member.id)}` away and run `plugman sync`",
        )

    def _take_from_native(self, group: ValueGroup, native: str) -> None:
        """Take each value that only Claude Code's own install has changed since the last merge.

        Those that the two sides have both changed stay as they are.
        """
        saved, base, has_conflict = self.saved, group.natives[native], False
        if saved.has_data(native):
            self.share_data(group, is_collecting=True, force=True)
        ours = saved.hashes(group.id)
        for key, theirs in saved.hashes(native).items():
            if theirs not in (ours.get(key), base.get(key)):
                if ours.get(key) not in (None, base.get(key)):
                    has_conflict = True
                    continue
                saved.copy(native, group.id, key)
            base[key] = theirs
        if has_conflict and not group.is_installed():
            self.warn(
                f"{native} and plugman's `{group.name}` have both changed their options or data, "
                "so each keeps its own",
            )

    def drop_native_copies(self, groups: Iterable[ValueGroup]) -> None:
        """Delete values that are mere copies of a native install's, where no project is left."""
        spare = []
        for group in (each for each in groups if not each.is_installed()):
            for native in group.natives.keys() - {*group.ejected_to}:
                ours, base = self.saved.hashes(group.id), group.natives[native]
                for key in self.saved.hashes(native).keys() & ours.keys() & base.keys():
                    if ours[key] == base[key]:
                        spare.append((group.id, key))
                        del base[key]
        # The hashes go first. With one, a missing value would be one that the user had unset.
        self.save()
        for id, key in spare:
            self.saved.delete_data(id) if key == DATA else self.saved.write(id, key, None)

    def _remember(self, group: ValueGroup) -> None:
        shared = self.saved.read(group.id)
        for key in filter(self.saved.can_read, sorted({*shared, *group.base})):
            group.base = _with(group.base, key, value_hash(shared.get(key)))

    def _restore(self, group: ValueGroup) -> None:
        """Put back, from a project's copy, each shared value that another program has dropped."""
        for key in sorted(group.base.keys() - self.saved.read(group.id).keys()):
            for value in (self.saved.read(each.id).get(key) for each in group.loaded()):
                if value_hash(value) == group.base[key]:
                    self.saved.write(group.id, key, value)

    def _is_shared(self, group: ValueGroup) -> bool:
        return len(group.members) > 1 or self.saved.has_folder(group.id)

    def _means_deletion(self, group: ValueGroup, member: Member) -> bool:
        """Return whether a value that a project lacks was deleted for everyone.

        `claude plugin uninstall` takes the data's link too, and speaks for no other project.
        """
        is_intact = not self._is_shared(group) or self.saved.link_of(member.id) is not None
        return member.state == "installed" and is_intact

    def _join_data(self, group: ValueGroup, member: Member, id: str) -> None:
        """Merge a data folder that is no link with the group's, unless both have been written."""
        saved, is_here = self.saved, member is group.members.get(self._here)
        if DATA in member.own and saved.has_folder(id):
            return
        mine, shared, was = saved.data_hash(id), saved.data_hash(group.id), saved.copied_hash(id)
        is_newer = mine not in ("", shared, was)
        is_remade = was is None and DATA in member.base and saved.has_folder(id)
        if is_remade and is_here and member.state == "installed":
            self.problems.append(f"the data folder of `{group.name}` is no longer the shared one")
        if is_newer and shared not in ("", was):
            if not (is_remade and saved.was_written_before(group.id, id)):
                member.own.append(DATA)
                if is_here and member.state == "installed":
                    self.warn(*self.data_apart(group, member))
                return
            # The plugin has deleted its data and begun again, but that removed only the link.
            saved.move_data(group.id, aside := f"{group.id}-before")
            note = f"`{group.name}` made its data afresh; the old is in `{saved.folder(aside)}`"
            self.note(note)
        member.own = [key for key in member.own if key != DATA]
        if member.state == "parked" or (member.state == "removed" and was is not None):
            if is_newer:
                saved.move_data(id, group.id)
            elif mine:
                saved.delete_data(id)
        elif was is None or is_newer or (is_here and (mine, shared) != (was, was)):
            member.base[DATA] = ""
            saved.link_data(id, group.id, is_newer=is_newer, may_copy=is_here or not mine)

    def _park(self, group: ValueGroup, newcomer: Verdict | None) -> None:
        """Clear an id of one publisher's values, before another publisher's plugin gets it."""
        saved, member = self.saved, group.members[self._here]
        self.hand_out(group)
        saved.unlink_data(member.id)
        saved.move(member.id, member.own_id)
        if saved.has_data(member.id):
            self._set_unknown_aside(member.id)
        member.state, member.base = "parked", {}
        # Files that are in doubt have had a warning of their own.
        is_trusted = newcomer and newcomer.chosen == newcomer.publisher
        is_donor = newcomer and (self._here, group.publisher) in newcomer.donors
        if is_trusted and not is_donor and self.has_values(group):
            self.warn(
                f"`{group.name}` now has another publisher, so it does not get the options, "
                f"secrets and data saved for {group.publisher.strip()}",
                "they come back if that one is installed again",
            )

    def former_environments(self) -> Iterator[str]:
        """Yield the environments in which this project set values of its own before it moved."""
        groups = self.record.all_groups()
        marked = {(at, m.project) for g in groups for at, m in g.members.items() if m.project}
        for name, mark in marked:
            if name != self._here and mark == once(self._state.project.mark):
                # A copy of a project has its mark too.
                root = Environment(self._state.home, name).project
                if not (root and root.exists() and Project(root).mark() == mark):
                    yield name

    def set_predecessor_aside(self, group: ValueGroup) -> None:
        """Set aside the values of an earlier project at this path, until it syncs elsewhere."""
        member = group.members[self._here]
        if not member.project or member.project == once(self._state.project.mark):
            return
        heir = group.member(f"plugman-{fingerprint(member.project, 12)}")
        heir.project, heir.versions, heir.keyring = member.project, member.versions, member.keyring
        heir.own = [key for key in member.own if key != DATA]
        for key in heir.own:
            self.saved.write(heir.own_id, key, self.saved.read(member.own_id).get(key))
            self.saved.write(member.own_id, key, None)
        member.project, member.keyring = None, f"{member.id}/{time.time_ns()}"
        member.own = [key for key in member.own if key == DATA]

    def _set_unknown_aside(self, id: str) -> None:
        """Clear an id of values whose publisher is not on record."""
        self.saved.unlink_data(id)
        if self.saved.has_any(id):
            self.saved.require_readable()
            self.saved.move(id, aside := f"{id}-before-{time.time_ns()}")
            self.warn(
                f"`{id}` had options, secrets or data of an unknown publisher, "
                f"which are now under the id `{aside}`",
            )

    def _inherit(self, group: ValueGroup, donor: ValueGroup, theirs: Member) -> None:
        """Take over what the project had at an earlier path, or before its files were confirmed."""
        saved, member = self.saved, group.members[self._here]
        self.collect(donor)
        if donor.has_hidden_secrets:
            group.has_hidden_secrets = True
            is_shared = donor is not group and theirs.reads_keyring and not theirs.own
            member.keyring = donor.id if is_shared else theirs.keyring
        if DATA in theirs.own and saved.has_data(theirs.id) and not saved.has_data(member.own_id):
            saved.move_data(theirs.id, member.own_id)
            member.own.append(DATA)
        for key in sorted({*theirs.own} - {*member.own, DATA}):
            self.set_own(member, key, saved.read(theirs.own_id).get(key))
            saved.write(theirs.own_id, key, None)
        member.keeps, theirs.keeps, theirs.own = member.keeps + theirs.keeps, [], []
        member.project, theirs.project = member.project or theirs.project, None
        if donor is group:
            return
        for key, value in saved.read(donor.id).items():
            if key not in saved.read(group.id):
                saved.write(group.id, key, value)
            elif key not in member.own and value != saved.read(group.id)[key]:
                self.set_own(member, key, value)
            if not donor.is_installed(besides=theirs):
                saved.write(donor.id, key, None)
        self.share_data(donor, is_collecting=True, force=True)
        if saved.has_data(donor.id):
            self.share_data(group, is_collecting=True, force=True)
            if not saved.has_data(group.id):
                saved.copy(donor.id, group.id, DATA)

    def _note_secrets_kept(self, group: ValueGroup) -> None:
        member = group.members[self._here]
        kept = [*self.saved.read(member.own_id)]
        if not group.is_installed() and not group.ejected_to:
            kept += self.saved.read(group.id)
        if any(map(is_secret, kept)):
            scope = " --global" if self._here == GLOBAL_NAME else ""
            self.note(
                f"the secrets of `{group.name}` exist nowhere else, and are kept; "
                f"`plugman config unset{scope} {group.name} KEY` deletes one",
            )

    @cached_property
    def _main_environment(self) -> str | None:
        """The environment of this project in the main checkout, if this is a linked worktree."""
        main = self._state.project.in_main_checkout
        return Environment.of(self._state.home, main.root).name if main else None


def _rank(member: Member) -> tuple[bool, bool]:
    """Return a member's weight. Where two disagree, the heavier one's value is shared."""
    return member.state == "installed", member.id.endswith(GLOBAL_NAME)


def _with(hashes: dict[str, str], key: str, hashed: str | None) -> dict[str, str]:
    return hashes | {key: hashed} if hashed else {k: v for k, v in hashes.items() if k != key}
