"""Giving each plugin the options, secrets and data of its publisher, and of no other.

`prepare` parks another publisher's before the swap, and `finish` brings the right ones back after
it, so that neither the old set nor the new one sees the other's if the command is killed.
"""

import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from plugman.hosts.base import Target, is_project_id, split_id
from plugman.installer.fetch import Fetcher
from plugman.installer.values.owners import (
    claim_by_marketplace,
    drop_copies,
    is_same_project,
    owners_of,
)
from plugman.installer.values.publishers import (
    full_source,
    is_authentic,
    is_in_project,
    publisher_of,
)
from plugman.model.catalog import CATALOG_PATH, Catalog
from plugman.model.documents import as_object
from plugman.model.errors import Invalid
from plugman.model.lock.entry import PluginEntry
from plugman.model.lock.selection import Selection
from plugman.model.resolved_source import ResolvedSource
from plugman.model.sources import InlineSource
from plugman.store.claude_files import LOCAL_SETTINGS, ClaudeFiles, enabled_plugins
from plugman.store.environment import GLOBAL_NAME, Environment
from plugman.store.file_locks import host_files_lock
from plugman.store.owners import Owner, Owners, has_values, values_of
from plugman.store.saved_values import SavedValues, is_secret
from plugman.system.json_edit import read_json


class _Plugin(NamedTuple):
    locked: PluginEntry
    resolved: ResolvedSource
    publisher: str

    @property
    def name(self) -> str:
        return self.locked.id.name

    @property
    def claimant(self) -> str:
        """Its publisher for as long as these files only claim to be the true one's."""
        return f"{self.publisher}, unconfirmed as {self.locked.identity}"


class _Donor(NamedTuple):
    """Values of the same publisher, which a plugin starts with."""

    values: SavedValues
    owners: Owners | None = None
    owner: Owner | None = None


class Carryover:
    def __init__(self, target: Target) -> None:
        self._project = target.project
        self._environment = target.environment
        self._home = target.environment.home
        self._reporter = target.reporter
        self._files = ClaudeFiles.locate()

    def prepare(self, selection: Selection, fetcher: Fetcher) -> None:
        plugins = [self._plugin(each.locked, fetcher) for each in selection.values()]
        with self._exclusive():
            owners, others = self._load(plugins)
            doubted = [each for each in plugins if self._gains_values(owners, others, each)]
        if any(owners.current(each.name) is None for each in plugins):
            self._warn_if_unreadable()
        verdicts = {each.name: is_authentic(fetcher, each.resolved) for each in doubted}
        with self._exclusive():
            # Other commands may have run while the sources were asked.
            owners, others = self._load(plugins)
            for each in plugins:
                owner = self._choose(owners, each, verdicts.get(each.name, True))
                if parked := self._make_way(owners, owner):
                    self._warn_of_parking(parked, is_explained=owner.publisher != each.publisher)
                if not owner.is_installed and owner.publisher == each.publisher:
                    self._inherit(owners, others, owner, each)
            owners.save()

    def finish(self, selection: Selection) -> None:
        """Make the values right for the active set, whatever state they are in."""
        with self._exclusive():
            owners = owners_of(self._environment)
            active = _active(owners, selection)
            for owner in active:
                self._make_way(owners, owner)
                self._bring_back(owners, owner)
            for owner in owners.all:
                if owner not in active and owner.copies:
                    drop_copies(owner, self._home)
                if owner not in active and owner.is_installed:
                    self._note_secrets_kept(owners, owner)
                owner.is_installed = owner in active
            owners.save()

    def is_up_to_date(self, selection: Selection) -> bool:
        active = _active(Owners(self._environment), selection)
        return all(owner.is_installed and not owner.is_unchecked for owner in active)

    def forget(self) -> None:
        """The project is gone."""
        with self._exclusive():
            owners = owners_of(self._environment)
            for owner in owners.all:
                drop_copies(owner, self._home)
                owner.is_installed = False
            owners.save()

    def native_publisher(self, resolved: ResolvedSource) -> str | None:
        """Whose plugin Claude Code's own installer knows by this id. None if nobody's."""
        known = self._files.known_source(resolved.id.marketplace)
        if known is None:
            return None
        record = as_object(read_json(self._files.known_marketplaces).get(resolved.id.marketplace))
        entry = None
        with suppress(Invalid, OSError):
            if isinstance(known, InlineSource):
                data = known.as_written.encode()
            else:
                path = Path(record.get("installLocation") or self._files.plugins / "marketplaces")
                data = (path if path.is_file() else path / CATALOG_PATH).read_bytes()
            entry = Catalog.parse(data, CATALOG_PATH).entry(resolved.id.name)
        if entry:
            resolved = replace(resolved, source=entry.source, entry=entry.declarations())
        elif isinstance(known, InlineSource):
            return f"a catalog without {resolved.id.name}"
        native = replace(resolved, marketplace=known)
        return publisher_of(native, self._project, self._home, is_native=True)

    def _exclusive(self) -> AbstractContextManager[None]:
        return host_files_lock(self._home, self._reporter)

    def _plugin(self, locked: PluginEntry, fetcher: Fetcher) -> _Plugin:
        resolved = full_source(locked, fetcher.marketplaces)
        return _Plugin(locked, resolved, publisher_of(resolved, self._project, self._home))

    def _load(self, plugins: list[_Plugin]) -> tuple[Owners, list[Owners]]:
        """This project's owners; and those that it had at earlier paths, then the user's."""
        owners, home = owners_of(self._environment), self._home
        for each in plugins:
            claim_by_marketplace(owners, each.resolved, each.publisher, self._project)
        if self._project.is_global:
            return owners, []
        switched = enabled_plugins(self._project.root / LOCAL_SETTINGS)
        names = {split_id(id).marketplace for id in switched if is_project_id(id)}
        former = [
            owners_of(old, self._project)
            for old in (Environment(home, name) for name in sorted(names))
            if old.project and not old.project.exists()
        ]
        return owners, [*former, owners_of(Environment(home, GLOBAL_NAME))]

    def _gains_values(self, owners: Owners, others: list[Owners], plugin: _Plugin) -> bool:
        """Whether these files are about to get values that other files had last."""
        name, digest = plugin.name, plugin.locked.identity
        owner, claimant = owners.find(name, plugin.publisher), owners.find(name, plugin.claimant)
        if claimant and owners.of_version(name, digest) is claimant:
            return True
        if owner and digest not in owner.digests[-1:] and has_values(owner):
            return True
        return not (owner and owner.is_installed) and any(
            donor is None or (digest not in donor.digests[-1:] and has_values(donor))
            for _, _, donor in self._donors(owners, others, plugin)
        )

    def _choose(self, owners: Owners, plugin: _Plugin, authentic: bool | None) -> Owner:
        name, is_first = plugin.name, all(each.name != plugin.name for each in owners.all)
        owner, claimant = owners.find(name, plugin.publisher), owners.find(name, plugin.claimant)
        if authentic is None and owner and owner.is_installed and not claimant:
            # With its source out of reach, a project keeps what it has, but gains nothing.
            authentic = is_same_project(self._environment, self._project, name) or None
        if authentic:
            owner = owner or owners.add(name, plugin.publisher)
        else:
            owner = claimant or owners.add(name, plugin.claimant)
            owner.is_unchecked = authentic is None and (not claimant or claimant.is_unchecked)
            self._warn_of_doubt(plugin.locked, is_unchecked=owner.is_unchecked)
        digest = plugin.locked.identity
        owner.digests = [*(each for each in owner.digests if each != digest), digest]
        owners.all.remove(owner)
        owners.all.append(owner)
        # Values may outlive plugman's home, and with it the record of whose they are.
        is_found = is_first and SavedValues(self._files, owners.host_id(name)).hashes()
        if is_found and is_same_project(self._environment, self._project, name):
            owner.id = owners.host_id(name)
        return owner

    def _make_way(self, owners: Owners, owner: Owner) -> Owner | None:
        """Park the other publisher, if one has the id that `owner` is going to need."""
        here = SavedValues(self._files, owners.host_id(owner.name))
        other = owners.current(owner.name)
        if other is None and here.hashes():
            other = owners.add(owner.name, f"an unknown publisher ({time.time_ns()})")
        if other is None or other is owner:
            return None
        parked = SavedValues(self._files, owners.parked_id(other.name, other.publisher))
        here.read(strict=True)  # What cannot be read would stay, for the newcomer to find.
        here.move_to(parked)
        other.id = parked.id
        owners.save()
        return other

    def _bring_back(self, owners: Owners, owner: Owner) -> None:
        id = owners.host_id(owner.name)
        ids = {owner.id, owners.parked_id(owner.name, owner.publisher)} - {id}
        owner.id = id
        for parked in (SavedValues(self._files, each) for each in ids):
            if parked.hashes():
                # Noted first, so that after a kill none of them is taken for a stranger's.
                owners.save()
                parked.move_to(values_of(owner))

    def _inherit(self, owners: Owners, others: list[Owners], owner: Owner, plugin: _Plugin) -> None:
        """Nothing that the plugin already has is overwritten."""
        mine, donors = values_of(owner), list(self._donors(owners, others, plugin))
        if claimant := owners.find(plugin.name, plugin.claimant):
            donors.insert(0, _Donor(values_of(claimant), owners, claimant))
        for values, their_owners, donor in donors:
            theirs = values.hashes()
            keys = sorted(theirs.keys() - mine.hashes().keys())
            if donor and their_owners and their_owners.environment.name != GLOBAL_NAME:
                # The values have a new home, so what stays behind is the copy.
                owner.copies |= {key: donor.copies[key] for key in keys if key in donor.copies}
                values.copy_to(mine, keys)
                donor.copies |= {key: [owners.host_id(owner.name), theirs[key]] for key in keys}
                if donor.in_keyring and not owner.in_keyring:
                    owner.keyring, owner.in_keyring = donor.keyring, True
                their_owners.save()
            elif keys:
                origin = their_owners.host_id(owner.name) if their_owners else values.id
                owner.copies |= {key: [origin, theirs[key]] for key in keys}
                owner.native = owner.native if donor else origin
                owners.save()
                values.copy_to(mine, keys)

    def _donors(self, owners: Owners, others: list[Owners], plugin: _Plugin) -> Iterator[_Donor]:
        for each in others:
            if owner := each.find(plugin.name, plugin.publisher):
                yield _Donor(values_of(owner), each, owner)
        native = SavedValues(self._files, str(plugin.locked.id))
        if native.hashes() and self.native_publisher(plugin.resolved) == plugin.publisher:
            # Claude Code knows a folder by its path alone, where another project may have been.
            rivals = {o.publisher for o in owners.all if o.name == plugin.name} - {plugin.publisher}
            if not (rivals and is_in_project(plugin.resolved.marketplace, self._project)):
                yield _Donor(native)

    def _warn_if_unreadable(self) -> None:
        try:
            SavedValues(self._files, "").read(strict=True)
        except Invalid as error:
            self._reporter.warn(f"could not look for saved options: {error.message}")

    def _warn_of_doubt(self, locked: PluginEntry, *, is_unchecked: bool) -> None:
        why, hint = "no branch or tag leads to its commit", f"run `plugman update {locked.id}`"
        if is_unchecked:
            why, hint = "its source has not confirmed it", "run `plugman sync` when you are online"
        message = f"{locked} does not get your options, secrets and data: {why}"
        self._reporter.warn(message, hint)

    def _warn_of_parking(self, parked: Owner, *, is_explained: bool) -> None:
        if has_values(parked) and not is_explained:
            self._reporter.warn(
                f"`{parked.name}` now has another publisher, so it does not get the options, "
                f"secrets and data saved for {parked.publisher.strip()}",
                "they come back if that one is installed again",
            )
        if sys.platform == "darwin":
            self._reporter.warn(
                f"any secret of `{parked.name}` in Claude Code's Keychain item is still there",
                "clear it in `/plugin` before you use the new one",
            )

    def _note_secrets_kept(self, owners: Owners, owner: Owner) -> None:
        if owners.current(owner.name) is owner and any(map(is_secret, values_of(owner).read())):
            scope = " --global" if self._project.is_global else ""
            self._reporter.note(
                f"the secrets of `{owner.name}` exist nowhere else, and are kept; "
                f"`plugman config unset{scope} {owner.name} KEY` deletes one"
            )


def _active(owners: Owners, selection: Selection) -> list[Owner]:
    found = (owners.of_version(id.name, each.locked.identity) for id, each in selection.items())
    return [owner for owner in found if owner]
