"""The copies that plugman has made of options, secrets and data, which follow their original."""

from typing import Any

from plugman.hosts.ids import split_id
from plugman.installer.values.owners import owners_of
from plugman.store.claude_files import ClaudeFiles
from plugman.store.environment import GLOBAL_NAME, Environment
from plugman.store.home import Home
from plugman.store.owners import Owner, Owners, environments, values_of
from plugman.store.saved_values import SavedValues


def save_value(owners: Owners, owner: Owner, key: str, value: Any) -> None:
    """Set a value, or with None delete it, and likewise each copy of it that is still one."""
    others = [e for e in environments(owners.environment.home) if e.name != owners.environment.name]
    peers = {
        each.host_id(owner.name): (each, peer)
        for each in map(owners_of, others)
        if (peer := each.find(owner.name, owner.publisher)) and key in peer.copies
    }
    origins = [owners.host_id(owner.name)]
    for origin in origins:
        for id, (theirs, peer) in peers.items():
            values = values_of(peer)
            if id not in origins and peer.copies.get(key) == [origin, values.hash_of(key)]:
                origins.append(id)
                values.write({key: value})
                peer.copies[key] = [origin, values.hash_of(key) or ""]
                if theirs.exists:
                    theirs.save()
    values_of(owner).write({key: value})
    # What a person has entered is no copy, even if it is the same.
    if key in owner.copies and owner.copies[key][1] == values_of(owner).hash_of(key):
        del owner.copies[key]
    owners.save()


def drop_copies(owner: Owner, home: Home) -> None:
    """One that has been changed, or whose original has gone, is the only one, and stays."""
    mine = values_of(owner)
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
