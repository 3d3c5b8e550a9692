"""`rollback`, `pin` and `unpin`: going back on a change, and holding a plugin where it is."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, pairwise

from plugman.cli.app import approval_options, examples, local_option, plugin_ids, project_command
from plugman.cli.summary import (
    changes_json,
    fail_if_banned,
    show_changes,
    show_result,
    show_version,
)
from plugman.cli.terminal import Styled, Terminal
from plugman.context import ProjectState
from plugman.model.ids import ANY, PluginId, is_version, precedence, satisfies
from plugman.plugin.transform import Patch
from plugman.project.lock import LOCK_NAME, BuiltinPlugin, LockedPlugin
from plugman.project.manifest import MANIFEST_NAME, PluginSpec
from plugman.project.selection import editables_in, locked_in, reachable, select, withheld_in
from plugman.resolve.approval import ApprovalOptions, seek_approval
from plugman.resolve.candidates import Candidates
from plugman.resolve.locking import Plan
from plugman.resolve.provider import MarketplaceProvider
from plugman.sources.fetch import Fetcher
from plugman.store.cache import find_builtin
from plugman.store.project import NO_FILES, PERSONAL_NAMES, patch_contents, replace_patches
from plugman.sync.advice import with_advice
from plugman.sync.apply import activate, changing
from plugman.sync.changes import Changes, entries_of
from plugman.sync.sync import sync
from plugman.sync.wanted import (
    enforce,
    require_loadable,
    warn_of_bans,
    with_editables,
    withheld_entries,
)
from plugman.system.checkout import Checkout
from plugman.system.documents import Json
from plugman.system.errors import Invalid, PlugmanError, UsageError

_MOST_COMMITS = 50
"""How many of the lock's commits are searched for a plugin's previous release."""
_Pinning = tuple[Changes, list[PluginId]]
"""What changed, and which plugins were pinned or unpinned."""


def pin(state: ProjectState, names: Sequence[str]) -> _Pinning:
    """Hold plugins at the copies that are locked."""
    with changing(state) as state:
        plan = Plan(state)
        ids = _pinnable(state, plan, names)
        for id in ids:
            _hold(plan, plan.old_lock[id])
        plan.resolve(look_again=False)
        _refuse_banned(state, plan, ids)
        return plan.install(), ids


def unpin(state: ProjectState, names: Sequence[str], approval: ApprovalOptions) -> _Pinning:
    """Let plugins move again. Only one that is off its catalog's approved commit moves now."""
    with changing(state) as state:
        plan, ids = Plan(state, approval=approval), []
        for id in _pinnable(state, plan, names):
            entry, others = plan.editor.entry(id), plan.manifest.plugins.keys() - {id}
            if "commit" not in entry and not is_version(entry.get("version")):
                held = plan.manifest.held.get(id)
                why = f"is held by the baseline `{held.address}`" if held else "is not pinned"
                state.reporter.note(f"{id} {why}")
                continue
            ids.append(id)
            is_only_a_pin = entry.keys() <= {"commit", *_conditions(plan, id)}
            if is_only_a_pin and id in reachable(plan.lock, others):
                plan.editor.remove_plugin(id)
                continue
            plan.editor.set_key(id, "commit", None)
            plan.editor.require(id, ANY if is_version(entry.get("version")) else None)
        plan.resolve(look_again=False)
        return plan.install(), ids


def roll_back_plugins(
    state: ProjectState, names: Sequence[str], approval: ApprovalOptions
) -> _Pinning:
    """Take plugins back to their previous releases, and pin them there."""
    with changing(state) as state:
        plan = Plan(state, approval=approval._replace(yes=True))
        ids, had = _pinnable(state, plan, names), list[LockedPlugin]()
        for id in ids:
            if earlier := _state_before(state, plan.old_lock[id]):
                previous = earlier.lock[id]
                range_ = earlier.manifest.plugins.get(id, PluginSpec()).range
                needed = {each: earlier.lock[each] for each in reachable(earlier.lock, [id])}
                plan.prefer(needed)
                had += needed.values()
            else:
                previous, range_ = _release_below(plan, plan.old_lock[id]), ANY
            plan.prefer({id: previous}, over_lock=True)
            if not satisfies(previous.version, plan.manifest.plugins.get(id, PluginSpec()).range):
                plan.editor.require(id, range_)
            _hold(plan, previous)
        plan.resolve(look_again=False)
        _refuse_banned(state, plan, ids)
        # What this project has had before needs no second yes.
        known = {(each.id, each.digest) for each in had}
        reviews = plan.changes().reviews
        unseen = [each for each in reviews if each.new and (each.id, each.new.digest) not in known]
        seek_approval(state.reporter, unseen, approval)
        return plan.install(), ids


def _pinnable(state: ProjectState, plan: Plan, names: Sequence[str]) -> list[PluginId]:
    """Find the named plugins, refusing any whose version is not this manifest's to choose."""
    state.require_locked()
    ids = sorted({plan.identify(name) for name in names})
    for id in ids:
        if id in state.pins:
            raise PlugmanError(f"{id} is the team's plugin", "leave out `--local`")
        if id not in plan.old_lock:
            raise PlugmanError(f"{id} is not locked", "`plugman list` shows the plugins that are")
        if plan.old_lock[id].resolved.is_live:
            raise PlugmanError(
                f"{id} is read from a local folder or file, so it is always as it stands there",
                "check out the files that you want there, then run `plugman install`",
            )
    return ids


def _hold(plan: Plan, locked: LockedPlugin) -> None:
    """Pin a copy in the manifest. A dependency goes on loading only where it is needed."""
    plan.editor.pin(locked)
    if locked.id not in plan.manifest.plugins:
        for key, value in _conditions(plan, locked.id).items():
            plan.editor.set_key(locked.id, key, value)


def _conditions(plan: Plan, id: PluginId) -> Json:
    """Return the keys with which a dependency's own entry would load it as its dependents do."""
    lock, specs = plan.old_lock, plan.manifest.plugins
    users = {r: spec for r, spec in specs.items() if r != id and id in reachable(lock, [r])}
    keys: Json = {}
    if not any(
        lock[r].default_enabled if s.enabled is None else s.enabled for r, s in users.items()
    ):
        keys["enabled"] = False
    if all(spec.groups for spec in users.values()):
        keys["groups"] = sorted({name for spec in users.values() for name in spec.groups})
    if all(spec.markers for spec in users.values()):
        keys["markers"] = " or ".join(sorted({f"({spec.markers})" for spec in users.values()}))
    return keys if users else {}


def _refuse_banned(state: ProjectState, plan: Plan, ids: Sequence[PluginId]) -> None:
    for id, each in withheld_entries(state, plan.lock).items():
        if id in ids and each.culprit == id:
            raise PlugmanError(each.why, f"`plugman info {id}` shows the releases that are allowed")


def _state_before(state: ProjectState, locked: LockedPlugin) -> ProjectState | None:
    """Return the project as it was before an update brought it this copy of a plugin.

    A change that went back to the copy does not count, so that a second rollback goes further.
    """
    id = locked.id
    for before, after in _past_changes(state):
        with suppress(Invalid):
            old, new = before.lock.get(id), after.lock.get(id)
            if not (old and new and old.digest != new.digest == locked.digest):
                continue
            is_pinned = after.manifest.plugins.get(id, PluginSpec()).commit
            went_back = is_pinned or precedence(new.version) < precedence(old.version)
            if not went_back and old.resolved.marketplace == locked.resolved.marketplace:
                return before
    return None


def _past_changes(state: ProjectState) -> Iterator[tuple[ProjectState, ProjectState]]:
    """Yield the project before and after each change here, then each commit, newest first."""
    for change in reversed(state.journal.history()):
        before, after = (state.with_pairs(each.files, each.personal) for each in change)
        yield before, after
    file = state.project.lock_file
    if not state.is_personal and (checkout := Checkout.around(file.parent)):
        commits = checkout.commits_to(file, _MOST_COMMITS)
        states = (state.with_files(state.project.read_committed(each)) for each in commits)
        yield from ((before, after) for after, before in pairwise(chain([state], states)))


def _release_below(plan: Plan, locked: LockedPlugin) -> LockedPlugin:
    """Find upstream's newest release of a plugin that is older than the locked one."""
    id, older = locked.id, f"<{locked.version}"
    provider = MarketplaceProvider(plan.marketplaces, {id: PluginSpec(older)}, {}, ())
    found = Candidates(provider).matching(id, [older]) if is_version(locked.version) else iter(())
    if (release := next(found, None)) is None:
        raise PlugmanError(
            f"no earlier release of {locked} is known",
            f"to choose a commit yourself, run `plugman install {id}@COMMIT`",
        )
    return provider.examined(release).locked


def rollback(state: ProjectState) -> Changes:
    """Undo the last change from the cache alone, or restore its files if they were deleted."""
    state = replace(state, offline=True)
    if restored := _restore_deleted(state):
        return replace(sync(state.reload()), restored=restored, is_edit=True)
    with changing(state) as state:
        history = state.journal.history()
        if not history:
            raise PlugmanError("there is no earlier state of this project to go back to")
        before, after = history[-1]
        selection = state.environment.recorded(before.active) if before.active else {}
        is_edited = (state.team_files, state.personal_files) != (after.files, after.personal)
        if is_edited or selection is None:
            raise PlugmanError(
                "cannot roll back: the manifest or lock has changed since plugman last wrote it"
                if is_edited
                else "cannot roll back: the record of the earlier set is gone",
                "restore both files from git, then run `plugman sync`",
            )
        if patch_contents(state.project, after.patches) != after.patches:
            raise PlugmanError(
                f"cannot roll back: `{min(after.patches)}` has changed since plugman wrote it",
                "run `plugman install` to use it as it is",
            )
        # A patch file that was new stays, since it is somebody's work.
        patches = {path: data for path, data in before.patches.items() if data is not None}
        earlier = state.with_pairs(before.files, before.personal).with_patches(patches).merged
        try:
            manifest, whole_lock, fetcher = earlier.manifest, earlier.lock, Fetcher.of(earlier)
        except Invalid:
            raise PlugmanError(
                "cannot roll back: before the last change, the manifest or lock could not be read",
                "if that was a merge, undo it with git; or name a plugin: `plugman rollback ID`",
            ) from None
        editables = editables_in(selection)
        if editables and (before.files.lock or before.personal.lock):
            # A folder may have gone since, and then the plugin that it stood in for comes back.
            selection = select(manifest, whole_lock, find_builtin)
        locked = locked_in(selection)
        selection = {id: selection[id] for id in locked}
        lock = {id: each for id, each in locked.items() if not isinstance(each, BuiltinPlugin)}
        enforce(earlier, fetcher, lock)
        selection = with_editables(earlier, selection, editables)
        active = entries_of(state.environment.active())
        for id, each in withheld_in(selection).items():
            if each.culprit == id and active.get(id) != each.locked:
                raise PlugmanError(
                    f"cannot roll back: {each.why}", "to choose a release, run `plugman install`"
                )
        require_loadable(state.home, selection)
        done = activate(state, earlier, fetcher, lock, selection, is_rollback=True)
        warn_of_bans(state.reporter, selection)
        return with_advice(earlier, replace(done, is_edit=True))


def _restore_deleted(state: ProjectState) -> list[str]:
    """Write back the pairs and patches that are gone, as after `git clean`, and name each file."""
    with changing(state) as state:
        if not (history := state.journal.history()):
            return []
        last, team, personal = history[-1].after, state.team_files, state.personal_files
        whole = state.with_pairs(
            last.files if team == NO_FILES else team,
            last.personal if personal == NO_FILES else personal,
        )
        patches: dict[str, bytes] = {}
        with suppress(PlugmanError):
            # A lock holds the text of each patch, however long ago that was saved.
            for layer in (whole, whole.for_personal_files()):
                for id, spec in layer.manifest.plugins.items():
                    patch = layer.lock[id].transform.step(Patch) if id in layer.lock else None
                    if patch and spec.patch and not spec.inherited_patch:
                        patches[spec.patch] = last.patches.get(spec.patch) or patch.text.encode()
        before = _contents(state, patches)
        replace_patches(state.project, dict.fromkeys(patches), patches)
        state.project.replace(team, whole.team_files)
        state.project.replace_personal(personal, whole.personal_files)
        after = _contents(state.reload(), patches)
        return [
            f"`{name}`, which had been deleted" for name in after if after[name] != before[name]
        ]


def _contents(state: ProjectState, patches: Iterable[str]) -> dict[str, bytes | None]:
    """Return the manifests, the locks and these patches, by name."""
    names = MANIFEST_NAME, LOCK_NAME, *PERSONAL_NAMES
    files = zip(names, state.team_files + state.personal_files, strict=True)
    return dict(files) | patch_contents(state.project, patches)


@project_command("rollback")
@plugin_ids(required=False)
@local_option
@approval_options
@examples("plugman update && plugman rollback", "plugman rollback deploy-kit")
def command(
    state: ProjectState, terminal: Terminal, ids: tuple[str, ...], approval: ApprovalOptions
) -> None:
    """Undo the last change, or one plugin's last update.

    With an ID, that plugin goes back to its previous release, and is pinned there. Without one, the
    whole last change is undone, with no network. Run either again to go further back.
    """
    if ids:
        _show(terminal, roll_back_plugins(state, ids, approval), "pinned")
    elif state.is_personal:
        raise UsageError("`--local` needs an ID", "a plain rollback undoes your own changes too")
    else:
        show_result(terminal, rollback(state))


@project_command("pin")
@plugin_ids()
@local_option
@examples("plugman pin deploy-kit")
def pin_command(state: ProjectState, terminal: Terminal, ids: tuple[str, ...]) -> None:
    """Hold plugins where they are, so that updates skip them."""
    _show(terminal, pin(state, ids), "pinned")


@project_command("unpin")
@plugin_ids()
@local_option
@approval_options
@examples("plugman unpin deploy-kit && plugman update deploy-kit")
def unpin_command(
    state: ProjectState, terminal: Terminal, ids: tuple[str, ...], approval: ApprovalOptions
) -> None:
    """Let pinned plugins move again."""
    _show(terminal, unpin(state, ids, approval), "unpinned")


def _show(terminal: Terminal, result: _Pinning, verb: str) -> None:
    """Print what moved, and which plugins are now `pinned` or `unpinned`."""
    changes, ids = result
    if terminal.wants_json:
        terminal.json(changes_json(changes) | {verb: list(map(str, ids))})
    else:
        show_changes(terminal, changes)
        for id in ids:
            version = show_version(changes.lock[id])
            terminal.summary(Styled(f"{verb.title()} {id} at {version}", "bold"))
    if names := " ".join(id.name for id in ids):
        held = f"nothing newer is taken until you run `plugman unpin {names}`"
        terminal.note(held if verb == "pinned" else f"to update now, run `plugman update {names}`")
    fail_if_banned(changes)
