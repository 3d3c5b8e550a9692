"""The hand-off to Claude Code, which loads the environment in place as a marketplace."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from os.path import normpath
from pathlib import Path

from plugman import LAUNCHED
from plugman.context import ProjectState
from plugman.hosts.base import Caveat, Host
from plugman.hosts.claude.loading import Loading, starting_folder
from plugman.hosts.claude.registry import read_list, registration
from plugman.hosts.claude.settings import SettingsFiles
from plugman.hosts.claude.start_hook import (
    LOCAL_SCRIPT,
    HookKind,
    launcher,
    script_content,
    with_hook,
    without_hook,
)
from plugman.model.diagnostics import Diagnostic
from plugman.model.digest import fingerprint
from plugman.model.ids import PluginId, is_version, lies_within
from plugman.model.sources import LocalSource
from plugman.plugin.plugin import KINDS
from plugman.project.lock import LOCK_NAME, PluginEntry
from plugman.project.manifest import MANIFEST_NAME, PERSONAL_LOCK_NAME, PERSONAL_MANIFEST_NAME
from plugman.project.selection import Selection, with_groups
from plugman.steps import Content, Key, Step
from plugman.store.claude_files import LOCAL_SETTINGS, ClaudeFiles, enabled_plugins, read_settings
from plugman.store.environment import Environment, is_project_id
from plugman.store.home import Config, syncs_automatically
from plugman.store.project import PATCHES, PERSONAL_PATCHES
from plugman.system.checkout import Checkout
from plugman.system.documents import as_list, as_object, parse_json_object
from plugman.system.errors import PlugmanError
from plugman.system.files import write_file
from plugman.system.json_edit import read_json
from plugman.system.programs import find_program, invocation, require_program, run_captured
from plugman.system.snapshot import watch, watch_program

_FIT_HINT = "run `claude update`, or choose another version of the plugin; then run `plugman sync`"

# `//**/` is any folder, so one list serves worktrees, nested projects, the global set and any home.
_ASK_RULES = [
    f"Edit(//**/{name})"
    for name in (
        *(MANIFEST_NAME, LOCK_NAME, f"{PATCHES}/**"),
        *(PERSONAL_MANIFEST_NAME, PERSONAL_LOCK_NAME, f"{PERSONAL_PATCHES}/**"),
    )
]
# A rule for a project's own plugin has its first letter in brackets, to tell it from a user's.
_OWN_PLUGIN = r"Edit\(//\*\*/\[.\]"


class ClaudeCode(Host):
    program = "claude"
    has_sessions = True

    def __init__(self, state: ProjectState) -> None:
        super().__init__(state)
        self._files = ClaudeFiles.locate()
        self._settings = SettingsFiles(state)
        self._start = starting_folder(state)

    def needs(self, selection: Selection) -> Iterator[Step]:
        # A project keeps its start-up hook with no plugins, since the next pull may bring some.
        return self._needs(selection, is_leaving=self._project.is_global and not selection)

    def needs_to_leave(self) -> Iterator[Step]:
        return self._needs({}, is_leaving=True)

    def needs_to_forget(self) -> Iterator[Step]:
        return registration(self._state, {})

    def _needs(self, selection: Selection, *, is_leaving: bool) -> Iterator[Step]:
        settings, selection = self._settings, _runnable(selection)
        yield from self._ignoring(LOCAL_SETTINGS, before_swap=True)
        yield from registration(self._state, selection)
        is_outranked = settings.outranked_by(selection) is not None
        if settings.guest_file and selection and not is_outranked:
            yield Content(settings.guest_file, b"", before_swap=True)
        if selection:
            yield from self._start_up_check()
        yield from self._protection(selection, is_wanted=not is_leaving)
        hooks = read_json(settings.own).get("hooks")
        if drops_hook := is_leaving and without_hook(hooks) != hooks:
            yield Key(settings.own, ["hooks"], without_hook(hooks))
            yield Content(self._project.root / LOCAL_SCRIPT, None)
        forbidden = dict.fromkeys(settings.forbidden, False)
        wanted = forbidden if is_outranked or is_leaving else settings.switches(selection)
        yield from settings.table.needs(selection, wanted, may_delete=drops_hook)
        yield from settings.folder_steps(selection)

    def _protection(self, selection: Selection, *, is_wanted: bool) -> Iterator[Step]:
        """Describe the rules by which Claude Code asks before an agent edits what plugman installs.

        The hooks install what those files say, so an agent could otherwise grant itself a plugin.
        """
        own = self._settings.own
        rules = as_list(as_object(read_json(own).get("permissions")).get("ask"))
        is_wanted = is_wanted and Config.load(self._environment.home).protect_files
        ours = [*_ASK_RULES, *_own_plugin_rules(self._project.root, selection)] if is_wanted else []
        stale = {*_ASK_RULES, *(r for r in map(str, rules) if re.match(_OWN_PLUGIN, r))} - {*ours}
        kept = [rule for rule in rules if str(rule) not in stale]
        if (wanted := [*kept, *(rule for rule in ours if rule not in rules)]) != rules:
            yield Key(own, ["permissions", "ask"], wanted or None)

    def _start_up_check(self) -> Iterator[Step]:
        """Describe the hook that syncs when a session starts, and the scripts that it runs."""
        yield Content(*launcher(self._files.config), executable=True)
        own, main_root = self._settings.own, self._settings.main_root
        # The main checkout's hook runs in its worktrees and subfolders too.
        inherited = read_settings(main_root / LOCAL_SETTINGS).get("hooks") if main_root else None
        if without_hook(inherited) != inherited or not syncs_automatically(self._environment.home):
            return
        yield from self._ignoring(LOCAL_SCRIPT)
        if not self._project.is_global:
            yield Content(self._project.root / LOCAL_SCRIPT, script_content(), executable=True)
        kind: HookKind = "user" if self._project.is_global else "project"
        yield Key(own, ["hooks"], with_hook(read_json(own).get("hooks"), kind, own))

    def command(self, selection: Selection, arguments: list[str]) -> list[str]:
        """Start Claude Code with `--settings`, which outranks every file but the managed one."""
        environment, selection = self._environment, _runnable(selection)
        listed = _offered(environment.active())
        unlisted = (e.locked for e in selection.values() if e.enabled and e.locked not in listed)
        added = [f"--plugin-dir={environment.for_one_session(each)}" for each in unlisted]
        checkout = Checkout.around(Path.cwd())
        roots = filter(None, [Path.cwd(), checkout.main_root if checkout else None])
        switched = [id for root in roots for id in enabled_plugins(root / LOCAL_SETTINGS)]
        others = {id: False for id in switched if is_project_id(id)}
        ours = others | self._settings.switches(selection)
        # Only the last `--settings` counts, so the user's own has to be merged with ours.
        given, rest = _take_option(arguments, "--settings")
        given = given or "{}"
        from_file = not given.lstrip().startswith("{")
        settings = parse_json_object(_read(given) if from_file else given, "--settings")
        settings["enabledPlugins"] = as_object(settings.get("enabledPlugins")) | ours
        settings["env"] = as_object(settings.get("env")) | {LAUNCHED: environment.name}
        text = json.dumps(settings)
        if from_file:
            # It may hold secrets, which a command line would show to every user.
            merged = environment.launch_settings / f"{fingerprint(text)}.json"
            write_file(merged, text.encode(), private=True)
            text = str(merged)
        return ["claude", "--settings", text, *added, *rest]

    def enter_worktree(self, arguments: list[str]) -> tuple[Path, list[str]] | None:
        """Have Claude Code make the worktree and exit, since it alone knows the commit to use."""
        name, rest = _take_option(arguments, "--worktree", "-w")
        if name is None or self._checkout is None:
            return None
        hint = "make the worktree first, then run `plugman run claude` in it"
        hooks = (as_object(read_settings(each).get("hooks")) for each in self._settings.merged())
        if any("WorktreeCreate" in each for each in hooks):
            raise PlugmanError(
                "a `WorktreeCreate` hook hides the worktree's lock until too late", hint
            )
        import subprocess

        before = self._checkout.worktrees()
        only_make = ["--init-only", "--settings", '{"disableAllHooks": true}', "--worktree"]
        line, variables = invocation([require_program("claude"), *only_make, *filter(None, [name])])
        done = subprocess.run(line, env=variables, stdin=subprocess.DEVNULL, capture_output=True)
        now = self._checkout.worktrees()
        found = now - before or {
            e for e in now if e.as_posix().endswith(f"/.claude/worktrees/{name}")
        }
        if done.returncode or len(found) != 1:
            said = done.stderr.decode(errors="replace").splitlines()
            raise PlugmanError("Claude Code did not make that worktree", hint, details=said)
        worktree = found.pop()
        root = worktree / self._project.root.relative_to(self._checkout.root)
        return root, ["--worktree", name or worktree.name, *rest]

    def warnings(self, selection: Selection) -> Iterator[Caveat]:
        if obstacle := self._obstacle(selection):
            yield obstacle[0]
        for id, reason in _unfit(selection).items():
            yield Caveat(f"{id} is not loaded: {reason}", _FIT_HINT)

    def conflicts(self, selection: Selection) -> Iterator[Diagnostic]:
        settings, now, policy = self._settings, Loading(self._state), self._state.policy.rules
        scope = "--global" if self._project.is_global else "--local"
        for each in (each for each in settings.unmasked.outside if each.key in settings.forbidden):
            state = "still loads" if each.key in {e.key for e in now.outside} else "is switched off"
            message = f"{each.key}, which plugman did not install, {state} here: it is banned: "
            fix = f"uninstall it in Claude Code, or delete `{each.folder}`"
            yield Diagnostic("banned-copy", f"{message}{settings.forbidden[each.key]}", fix=fix)
        masks, own = settings.table.state.masked, self._environment.host_id("")
        others = (k for k, (_, on) in now.switches.items() if on and not k.endswith(own))
        may_drop = masks and (any(others) or now.outside)
        loaded = {each.key for each in now.loaded} if may_drop else set()
        for each in settings.unmasked.loaded if may_drop else ():
            missing = [str(id) for id, _ in each.needs if str(id) not in loaded]
            if missing and each.origin != "project" and each.key not in {*loaded, *masks}:
                yield Diagnostic(
                    "dependent-dropped",
                    f"Claude Code no longer loads {each.id} here: it needs {missing[0]}, which "
                    "plugman has switched off",
                    fix=f"to have both, run `plugman install {scope} {each.id}`; "
                    f"to do without it, run `plugman disable --local {each.id}`",
                )
        replacing = {each.name: each for each in now.outside if each.origin == "session"}
        for id, (locked, enabled, *_) in selection.items():
            if enabled and (reason := policy.managed.disabling_refusal(id)):
                message = f"Claude Code may load its own copy of {id} beside the locked one"
                yield Diagnostic("other-copy", f"{message}: {reason}", id)
            if enabled and (other := replacing.get(locked.namespace)):
                message = f"Claude Code loads `{other.folder}` in place of {id}"
                yield Diagnostic("other-copy", message, id, fix="unset `CLAUDE_CODE_PLUGIN_DIRS`")
        if self._state.policy.documents.managed:
            from plugman.hosts.claude.caveats import forbidden_code

            yield from forbidden_code(self._state, _offered(selection))

    def caveats(self, selection: Selection) -> Iterator[Caveat]:
        if plugins := _offered(selection):
            from plugman.hosts.claude.caveats import other_copies, outdated_settings, unquoted_roots

            yield from unquoted_roots(self._environment, plugins)
            yield from other_copies(self._environment, plugins)
            yield from outdated_settings(self._state, plugins)

    def not_loaded(self, selection: Selection) -> Iterator[Diagnostic]:
        for id, reason in _unfit(selection).items():
            yield Diagnostic("not-enabled", reason, id, fix=_FIT_HINT)
        if obstacle := self._obstacle(selection):
            (message, fix), there = obstacle
            here = with_groups(selection, self._state.groups_here)
            for id, (locked, enabled, *_) in here.items():
                if enabled and (id.name, locked.identity) not in there:
                    yield Diagnostic("not-enabled", message, id, fix=fix)
            return
        for id in self._settings.switched_off(selection):
            message = "you have switched it off in Claude Code"
            yield Diagnostic("disabled", message, id, fix=self._how_to_enable(id))
        now = Loading(self._state, self._start)
        loaded = {each.key for each in now.loaded}
        for each in (e for e in now.switched_on if e.origin == "project" and e.key not in loaded):
            cause, fix = "another copy replaces it", "run `plugman list` to see what loads"
            if missing := [id.name for id, _ in each.needs if str(id) not in loaded]:
                cause = f"it needs `{missing[0]}`, which is off"
            yield Diagnostic("not-enabled", cause, each.id, fix=fix)

    def announce(self, selection: Selection) -> None:
        active, reporter = self._environment.active(), self._state.reporter
        before = {(each.id.name, each.identity) for each in _offered(active)}
        new = {id: e for id, e in selection.items() if (id.name, e.locked.identity) not in before}
        for id in self._settings.switched_off(new):
            undo = self._how_to_enable(id)
            reporter.note(f"{id} stays off, as you have it in Claude Code; to undo that, {undo}")
        for caveat in self.caveats(new):
            reporter.warn(*caveat)
        if _loaded(active) != _loaded(selection):
            for profile in self._settings.table.state.other_profiles():
                reporter.warn(
                    f"this also changes the plugins of Claude Code's profile `{profile}`",
                    "run `plugman sync --global` in that profile too",
                    "to keep profiles apart, give each a `PLUGMAN_HOME` of its own",
                )

    def check_files(self) -> str:
        for path in (self._files.known_marketplaces, self._files.install_records):
            read_list(path)
        if self._checkout and self._checkout.tracks(self._project.root / LOCAL_SETTINGS):
            raise PlugmanError(
                f"git tracks `{LOCAL_SETTINGS}`, whose plugin ids are of this machine alone",
                f"run `git rm --cached {LOCAL_SETTINGS}`",
            )
        return "readable"

    def _obstacle(self, selection: Selection) -> tuple[Caveat, set[tuple[str, str]]] | None:
        """Return why a plain start in the current folder gets another set, and what is in it."""
        root, start = self._project.root, self._start
        fix = "run `plugman run claude` to start it with this folder's set"
        if other := self._settings.outranked_by(selection):
            loaded = _loaded(Environment.of(self._environment.home, other).active())
            is_main = other == self._settings.main_root
            whose = "the main checkout" if is_main else "a checkout that shares these settings"
            message = f"plain `claude` here loads the plugins of {whose}, `{other}`"
            if loaded != _loaded(selection):
                return Caveat(message, fix), loaded
        folders = [root / each for each in self._settings.group_folders(selection)]
        if start in folders:
            return None
        is_read = bool(other) or self._settings.is_read_from(start)
        for name in self._groups_off_here(selection)[:1]:
            message = f"plain `claude` does not load the group `{name}` in `{start}`"
            above = next((each for each in start.parents if each in folders), None)
            hint = f"start it in `{above}`, or {fix}" if above else fix
            return Caveat(message, hint), _loaded(selection) if is_read else set()
        if _loaded(selection) and not is_read:
            message = f"plain `claude` does not read the project's settings in `{start}`"
            return Caveat(message, f"start it in `{root}`, or {fix}"), set()
        return None

    def _how_to_enable(self, id: PluginId) -> str:
        return f"run `plugman enable {'' if self._project.is_global else '--local '}{id}`"


def _own_plugin_rules(root: Path, selection: Selection) -> Iterator[str]:
    """Yield the `ask` rules for the plugins in the project's own folders, and their catalogs."""
    paths = set[Path]()
    for resolved in (each.locked.resolved for each in selection.values()):
        source = resolved.marketplace.as_locked()
        if resolved.is_live and isinstance(source, LocalSource) and source.path:
            from plugman.sources.layout import local_folder

            top = local_folder(source, root)
            paths.add(root / source.path if source.kind == "file" else top / "**/marketplace.json")
            folder = top / resolved.source.folder
            # A plugin that is the whole project must not make every edit ask.
            parts = (".claude-plugin", *(kind.path.partition("/")[0] for kind in KINDS.values()))
            paths.update(folder / each for each in (parts if root.is_relative_to(folder) else [""]))
    for path in sorted(paths):
        # `?` stands for a character that a rule would misread, and `//**/` for any drive.
        pattern = re.sub(r"[][()\\]", "?", "/".join(Path(normpath(path)).parts[1:]))
        yield f"Edit(//**/[{pattern[0]}]{pattern[1:]})"


def _unfit(selection: Selection) -> dict[PluginId, str]:
    """Say why each plugin that Claude Code's own installer would refuse here is kept off."""
    on = {id: each.locked for id, each in selection.items() if each.is_offered}
    ranges = {id: locked.engine for id, locked in on.items() if locked.engine}
    if not ranges or (version := _version()) is None:
        return {}
    unfit = {
        id: f"it needs Claude Code {range_}, and this is {version}"
        for id, range_ in ranges.items()
        if not lies_within(version, range_)
    }
    for cause in (pending := list(unfit)):
        for id, locked in on.items():
            if id not in unfit and any(need == cause for need, _ in locked.required):
                unfit[id] = f"it needs {cause}, which does not load in this Claude Code"
                pending.append(id)
    return unfit


def _runnable(selection: Selection) -> Selection:
    """Return the set with the unfit plugins disabled."""
    off = {id: selection[id]._replace(enabled=False, groups=()) for id in _unfit(selection)}
    return {**selection, **off}


def _version() -> str | None:
    """Return the version of the Claude Code on `PATH`, if there is one and it answers."""
    watch_program("claude")
    if (program := find_program("claude")) is None:
        return None
    watch(program)
    return _ask_version(program)


@cache
def _ask_version(program: str) -> str | None:
    with suppress(PlugmanError, OSError):
        said = run_captured([program, "--version"], None, 10).stdout.split()
        return next(filter(is_version, said), None)
    return None


def _offered(selection: Selection) -> list[PluginEntry]:
    return [each.locked for each in selection.values() if each.is_offered]


def _loaded(selection: Selection) -> set[tuple[str, str]]:
    return {(id.name, each.locked.identity) for id, each in selection.items() if each.enabled}


def _read(path: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise PlugmanError(
            f"cannot read the settings file `{path}`: {error.strerror}",
            "give `--settings` the path of a JSON file, or the JSON itself",
        ) from None


def _take_option(arguments: list[str], *names: str) -> tuple[str | None, list[str]]:
    """Return an option's last value, which may be empty, and the other arguments."""
    value, rest, remaining = None, [], list(arguments)
    while remaining and remaining[0] != "--":
        name, equals, given = (argument := remaining.pop(0)).partition("=")
        if name not in names:
            rest.append(argument)
        elif not equals and remaining and not remaining[0].startswith("-"):
            value = remaining.pop(0)
        else:
            value = given
    return value, rest + remaining
