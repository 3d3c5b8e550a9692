"""Whose an environment's values are, and which of them are copies.

An environment with no `owners.json` names only each plugin's marketplace, by its `place`. The rest
is worked out here.
"""

from dataclasses import replace

from plugman.hosts.base import split_id
from plugman.hosts.state import HostState
from plugman.installer.values.publishers import full_source, publisher_of
from plugman.model.lock.entry import LockedPlugin, PluginEntry
from plugman.model.plugin.plugin import MANIFEST_PATH
from plugman.model.resolved_source import ResolvedSource
from plugman.model.sources import InlineSource, LocalSource, RelativeSource
from plugman.model.tree.digest import fingerprint
from plugman.store.checkout import Checkout
from plugman.store.claude_files import LOCAL_SETTINGS, ClaudeFiles, enabled_plugins
from plugman.store.environment import GLOBAL_NAME, Environment
from plugman.store.home import Home
from plugman.store.owners import Owner, Owners, marketplace_keyring, values_of
from plugman.store.project import Project
from plugman.store.saved_values import DATA, HostValues, SavedValues
from plugman.system.atomic import read_if_present


def owners_of(environment: Environment, project: Project | None = None) -> Owners:
    """`project` is where it lies now, if it has moved."""
    owners = Owners(environment)
    if not owners.exists and (root := environment.project):
        _migrate(owners, project or Project.at(root, environment.home))
    return owners


def is_same_project(environment: Environment, project: Project, name: str) -> bool:
    """Whether this project had the plugin, and is no clone made where that one was."""
    settings = project.root / LOCAL_SETTINGS
    if project.is_global or environment.host_id(name) not in enabled_plugins(settings):
        return project.is_global
    checkout = Checkout.around(project.root)
    return not (checkout and any(map(checkout.tracks, (settings, settings.parent))))


def claim_by_marketplace(
    owners: Owners, resolved: ResolvedSource, publisher: str, project: Project, host: HostValues
) -> None:
    """Recognise the values of a plugin that was not installed when its owner was worked out."""
    name, home = resolved.id.name, owners.environment.home
    if owners.find(name, publisher) or isinstance(resolved.marketplace, InlineSource):
        return
    place = publisher_of(replace(resolved, source=RelativeSource("")), project, home)
    parked = SavedValues(host.files, f"{owners.host_id(name)}-{fingerprint(place, 8)}")
    if (owner := owners.find(name, place)) and not owner.digests:
        owner.publisher = publisher
    elif host.may_have(parked.id) and parked.hashes():
        owner = owners.add(name, publisher)
        owner.id, owner.keyring = parked.id, marketplace_keyring(owners.host_id(name), place)


def _migrate(owners: Owners, project: Project) -> None:
    environment = owners.environment
    places = HostState.load(environment).publishers
    active = {id.name: each.locked for id, each in environment.active().items()}
    for name in sorted({*places, *active}):
        locked, place = active.get(name), places.get(name, "")
        publisher = _publisher(environment, project, locked, place) if locked else place
        owner = owners.add(name, publisher)
        owner.id = owners.host_id(name)
        if locked:
            place, owner.native = locked.resolved.marketplace.place, str(locked.id)
            owner.digests, owner.is_installed = [locked.identity], True
        owner.keyring = marketplace_keyring(owner.id, place)
        owner.in_keyring = locked is None or may_have_secrets(environment, locked)
        mine = values_of(owner).hashes()
        for id in (owner.native, f"{name}@{GLOBAL_NAME}"):
            if mine and id not in ("", owner.id):
                theirs = SavedValues(ClaudeFiles.locate(), id).hashes()
                owner.copies |= {
                    key: [id, was] for key, was in mine.items() if theirs.get(key) == was
                }
        if not project.is_global:
            owner.from_before_sharing = sorted(mine.keys() - {DATA, *owner.copies})


def _publisher(environment: Environment, project: Project, locked: PluginEntry, place: str) -> str:
    resolved, home = full_source(locked, {}), environment.home
    if isinstance(resolved.marketplace, LocalSource) and place and isinstance(locked, LockedPlugin):
        resolved = replace(
            resolved, marketplace=replace(resolved.marketplace, path=place.partition(" ")[2])
        )
    checkout = Checkout.around(project.root)
    # A linked worktree has no switches to tell by, nor has a project that serves only other hosts.
    is_known = (
        is_same_project(environment, project, locked.id.name)
        or (checkout and checkout.excludes(f"**/{LOCAL_SETTINGS}"))
        or not (environment.folder / "hosts/claude").exists()
    ) and project.root.exists()
    return publisher_of(resolved, project if is_known else Project.of_user(home), home)


def may_have_secrets(environment: Environment, locked: PluginEntry) -> bool:
    folder = environment.folder_of(locked)
    declared = (read_if_present(folder / MANIFEST_PATH) or b"") + locked.resolved.entry.encode()
    return any(word in declared for word in (b"sensitive", b".mcpb", b".dxt"))


def drop_copies(owner: Owner, home: Home) -> None:
    """One that has been changed, or whose original has gone, is the only one, and stays."""
    mine = values_of(owner)
    mine.unlink()
    now = mine.hashes()
    held = {id: _held_by(id, owner, home) for id in {id for id, _ in owner.copies.values()}}
    spare = [
        key for key, (id, was) in owner.copies.items() if now.get(key) == was and key in held[id]
    ]
    mine.delete(spare)
    owner.copies = {key: of for key, of in owner.copies.items() if key in now and key not in spare}


def _held_by(id: str, copy: Owner, home: Home) -> set[str]:
    ids = [id]
    if split_id(id).marketplace == GLOBAL_NAME:
        user = owners_of(Environment(home, GLOBAL_NAME)).find(copy.name, copy.publisher)
        # The global plugin may itself have had a copy, and dropped it.
        ids = list(filter(None, (user.id, user.native))) if user else []
    return {key for each in ids for key in SavedValues(ClaudeFiles.locate(), each).hashes()}
