"""A project's plugins, for Python programs and MCP clients. See docs/reference/runtime.md.

    project = plugman.runtime.load()
    prompt = project.skills["deploy-kit:deploy"].render("staging").prompt
    async with project.connect() as hub:
        result = await hub["plugin:deploy-kit:db"].call_tool("query", {"sql": "select 1"})

The runtime reads the active set, and never fetches or resolves. Only `hub`, which `connect`
imports, needs the extra `plugman[runtime]`.
"""

import os
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, contextmanager
from functools import cached_property, partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from plugman.context import ProjectState
from plugman.migrate import migrate_values
from plugman.policy.bans import aliases_of
from plugman.policy.documents import as_judged
from plugman.project.lock import PluginEntry
from plugman.project.manifest import BUILTIN, Manifest
from plugman.project.selection import (
    Overlay,
    Selected,
    Selection,
    Withheld,
    editables_in,
    select,
    with_groups,
    withheld_in,
)
from plugman.runtime.plugins import LoadedPlugin
from plugman.runtime.servers import Server, State, Trouble, declared_servers, with_policy
from plugman.runtime.settings import ClaudeSettings
from plugman.runtime.skills import Listing, Rendered, Skill, Skills, choose, find_skills
from plugman.store.cache import BUILTINS, Builtin, find_builtin
from plugman.store.environment import Environment
from plugman.store.home import Home
from plugman.store.project import Project
from plugman.system.documents import Json
from plugman.system.errors import Invalid, PlugmanError, Reporter, did_you_mean
from plugman.values.merge import Merge
from plugman.values.options import OptionStore

if TYPE_CHECKING:
    from plugman.runtime.hub import Hub, Settings


__all__ = [
    "Builtin",
    "Listing",
    "LoadedPlugin",
    "PlugmanError",
    "Rendered",
    "Runtime",
    "Server",
    "Skill",
    "Skills",
    "State",
    "Trouble",
    "load",
]

_T = TypeVar("_T")


def load(
    folder: str | os.PathLike[str] = ".",
    *,
    servers: Mapping[str, Any] | None = None,
    builtins: Iterable[Builtin] = BUILTINS.values(),
) -> "Runtime":
    """Return the runtime of the project around `folder`, with the user's global plugins.

    Each of `servers` is a declaration as in `.mcp.json`, or an SDK server to run in-process.
    """
    home, start = Home.locate(), Path(folder).resolve()
    migrate_values(home)
    return Runtime(home, Project.around(start, home), start, servers=servers, builtins=builtins)


class Runtime:
    """The plugins, skills and servers that apply in a folder. Each is read on first use."""

    def __init__(
        self,
        home: Home,
        project: Project,
        folder: Path,
        *,
        servers: Mapping[str, Any] | None = None,
        builtins: Iterable[Builtin] = BUILTINS.values(),
    ) -> None:
        self.home = home
        self.root = folder if project.is_global else project.root
        self._host = ClaudeSettings(folder, self.root)
        self._states = [
            ProjectState(home, each, self._host.policy, Reporter())
            for each in dict.fromkeys([project, Project.of_user(home)])
        ]
        self._passed = servers or {}
        self._builtins = tuple(builtins)
        self._opened: list[LoadedPlugin] = []

    @cached_property
    def plugins(self) -> list[LoadedPlugin]:
        """The enabled plugins: the project's, then the user's, then the built-in ones."""
        found = [
            self._open(state.environment, selected)
            for state, selected in self._installed
            if selected.enabled and self._is_from_allowed_source(state.project, selected.locked)
        ]
        environment = self._states[0].environment
        for each in filter(self._is_on, self._builtins):
            options = OptionStore(self._values, environment.name, each.id.name)
            found.append(LoadedPlugin(each.id, each.folder, environment, self._host, options))
        return [plugin for plugin in found if plugin]

    @cached_property
    def skills(self) -> Skills:
        """Skills and commands. `Hub.skills` adds the prompts of connected servers."""
        skills = Skills(find_skills(self._host, self.plugins))
        self._host.warnings += skills.warnings
        return skills

    @cached_property
    def servers(self) -> list[Server]:
        """Every declared server, also those that will not be started, each with the reason."""
        servers = declared_servers(self._host, self.plugins, self._passed)
        servers = [with_policy(server, self._host.policy.rules) for server in servers]
        self._host.warnings += [
            f"`{name}` is not set, so `{server.name}` gets `${{{name}}}` as written"
            for server in servers
            for name in server.unset
            if server.state == "pending"
        ]
        return servers

    @property
    def warnings(self) -> list[str]:
        """Whatever was left out or read leniently, among the parts that have been asked for."""
        skipped = [f"{plugin.id}: {each}" for plugin in self._opened for each in plugin.skipped]
        return list(dict.fromkeys(self._host.warnings + skipped))

    def plugin(self, name: str) -> LoadedPlugin:
        """Return an installed plugin, enabled or not, by its id or its bare name."""
        for state, selected in self._installed:
            id = selected.locked.id
            if name in (str(id), id.name) and (plugin := self._open(state.environment, selected)):
                return plugin
        ids = (each.locked.id for _, each in self._installed)
        hints = did_you_mean(name, (str(id) for id in ids if name not in (str(id), id.name)))
        raise PlugmanError(f"`{name}` is not installed", *hints or ("run `plugman sync`",))

    def server(self, name: str) -> Server:
        """Return a server by its full name, or by a unique ending such as `db` or `kit:db`."""
        names = [each.name for each in self.servers]
        ending = [each for each in names if each.endswith(f":{name}")]
        whole = choose("server", name, names, ending, "see `plugman mcp list`")
        return self.servers[names.index(whole)]

    def agent_sdk_plugins(self) -> list[dict[str, str]]:
        """Return the value of the Claude Agent SDK's `plugins` option."""
        return [{"type": "local", "path": str(p.standalone_folder())} for p in self.plugins]

    def connect(
        self, *names: str, settings: "Settings | None" = None, wait: bool = True
    ) -> AbstractAsyncContextManager["Hub"]:
        """Start these servers, or all, in parallel. With `wait`, each has been tried on entry."""
        require_extra()
        from plugman.runtime.hub import Connection, Hub, Settings

        servers = list(map(self.server, names)) or self.servers
        settings, roots = settings or Settings(), self._host.roots
        connections = (Connection(s, self.home, self.root, settings, roots) for s in servers)
        return Hub(self.server, lambda: self.skills).open(connections, wait=wait)

    @cached_property
    def _installed(self) -> list[tuple[ProjectState, Selected]]:
        """The installed plugins. A project's, even disabled, hides a global one of its name."""
        found, masked = [], set[str]()
        _ = self._host.policy.rules  # A malformed ban is an error.
        for state in self._states:
            # A ban may have come since they were installed.
            aliases = partial(aliases_of, state.environment)
            active = state.policy.bans.withhold(state.environment.active(), aliases)
            self._check_synced(state, active)
            if state.project.root in self._host.folder.parents:
                inner = self._host.folder.relative_to(state.project.root).as_posix()
                active = with_groups(active, self._wanted[state.project].manifest.groups_in(inner))
            for id, selected in active.items():
                if isinstance(selected, Withheld):
                    self._host.warnings.append(f"left out {id}: {selected.why}")
                elif id.name not in masked and id.marketplace != BUILTIN:
                    found.append((state, selected))
            masked |= {name for id, s in active.items() for name in (id.name, s.locked.namespace)}
            masked |= {id.name for id in self._wanted[state.project].masked}
        return found

    def _open(self, environment: Environment, selected: Selected) -> LoadedPlugin | None:
        """Read a plugin's working copy. Warn and return None if it cannot be read."""
        locked = selected.locked
        folder = environment.folder_of(locked)
        try:
            if not folder.is_dir():
                raise Invalid("its files are gone")
            plugin = LoadedPlugin(
                locked.id,
                folder,
                environment,
                self._host,
                OptionStore.of(self._values, environment.name, locked),
                entry=locked.declarations,
            )
        except (Invalid, OSError) as error:
            self._host.warnings.append(f"left out {locked.id}: {error}; run `plugman sync`")
            return None
        self._opened.append(plugin)
        return plugin

    @cached_property
    def _values(self) -> Merge:
        """The saved options and secrets, as they are when first asked for."""
        values = Merge(self._states[0])
        self._host.warnings += [
            f"left out saved options: {e}" for e in values.saved.errors.values()
        ]
        return values

    def _is_on(self, builtin: Builtin) -> bool:
        """Return whether a built-in plugin is on: by the project, the user, or its default."""
        said = (each.manifest.builtins.get(builtin.id) for each in self._wanted.values())
        switches = (each.enabled is not False for each in said if each and each.applies_here)
        is_on = next(switches, builtin.default_enabled) and builtin.is_available()
        if is_on and (ban := self._host.policy.bans.judge_id(builtin.id)):
            self._host.warnings.append(f"left out {builtin.id}: {ban}")
            return False
        return is_on

    def _is_from_allowed_source(self, project: Project, locked: PluginEntry) -> bool:
        source = locked.resolved.marketplace
        # Only the manifest has a local folder's absolute path, or an inline catalog.
        declared = self._wanted[project].manifest.marketplaces.get(locked.id.marketplace)
        if declared and declared.as_locked() == source:
            source = declared
        if reason := self._host.policy.rules.marketplace_refusal(as_judged(source, project.root)):
            self._host.warnings.append(f"left out {locked.id}, for its marketplace: {reason}")
        return not reason

    @cached_property
    def _wanted(self) -> dict[Project, Overlay]:
        """Each project's team files with the user's personal ones, as far as they can be read."""
        found = {}
        for state in self._states:
            wanted = Overlay(Manifest(), {})
            try:
                wanted = wanted._replace(manifest=state.manifest)
                wanted = wanted._replace(lock=state.lock)
                wanted = state.overlay
            except PlugmanError as error:
                self._host.warnings.append(error.message)
            found[state.project] = wanted
        return found

    def _check_synced(self, state: ProjectState, active: Selection) -> None:
        """Warn if the installed set is not the one that the lock asks for."""
        manifest, lock, *_ = self._wanted[state.project]
        try:
            wanted = select(manifest, lock, find_builtin)
        except PlugmanError as error:
            self._host.warnings.append(error.message)
            return
        locked, installed = (
            {(s.locked.identity, s.enabled) for id, s in each.items() if id.marketplace != BUILTIN}
            for each in ({**wanted, **withheld_in(active)}, active)
        )
        is_ejected = state.environment.ejected_file.exists()
        if locked != installed and not (is_ejected or editables_in(active)):
            command = "plugman sync --global" if state.project.is_global else "plugman sync"
            self._host.warnings.append(f"the installed set is not the locked one; run `{command}`")


def require_extra() -> None:
    """Raise an error that says how to install the MCP SDK, if it is missing."""
    if find_spec("mcp") is None:
        raise PlugmanError(
            "connecting to MCP servers needs the extra `plugman[runtime]`",
            "in plugman's source folder, run `uv tool install --force '.[runtime]'` "
            "or `pipx install --force '.[runtime]'`",
        )


@contextmanager
def opened(state: ProjectState) -> Iterator[Runtime]:
    """Yield the runtime of a command's project, then warn of whatever it left out."""
    if state.policy.mirror:
        from plugman.sync.sync import refresh_revocations

        refresh_revocations(state)
    here, project = Path.cwd().resolve(), state.project
    is_inside = project.is_global or here.is_relative_to(project.root)
    runtime = Runtime(state.home, project, here if is_inside else project.root)
    try:
        yield runtime
    finally:
        for warning in runtime.warnings:
            state.reporter.warn(warning)


def while_connected(
    state: ProjectState, runtime: Runtime, work: Callable[["Hub"], Awaitable[_T]], *names: str
) -> _T:
    """Try these servers once, or all of them, and do the work while they are up."""
    require_extra()
    import anyio

    from plugman.runtime.hub import Settings

    async def run() -> _T:
        settings = Settings.from_variables(offline=state.offline, reconnects=0)
        async with runtime.connect(*names, settings=settings) as hub:
            return await work(hub)

    with state.reporter.activity("connecting"):
        return anyio.run(run)


def list_servers(state: ProjectState) -> list[Json]:
    """Try each server once, and return its state as JSON."""

    async def survey(hub: "Hub") -> list[Json]:
        return [connection.summary() for connection in hub]

    with opened(state) as runtime:
        return while_connected(state, runtime, survey)
