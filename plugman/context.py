"""Everything that one command works with."""

import time
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from plugman.hosts.base import Host, Target
from plugman.hosts.factory import hosts_of
from plugman.model.errors import PlugmanError
from plugman.model.ids import PluginId
from plugman.model.lock.entry import Lockfile
from plugman.model.lock.file import LOCK_NAME, parse_lock
from plugman.model.manifest import MANIFEST_NAME, Manifest
from plugman.model.reporter import Reporter
from plugman.store.cache import Cache
from plugman.store.environment import Environment
from plugman.store.home import Home
from plugman.store.journal import Journal
from plugman.store.project import Project, ProjectFiles

if TYPE_CHECKING:
    from plugman.sources.base import PluginIndex


class Loaded(NamedTuple):
    manifest: Manifest
    lock: Lockfile


@dataclass
class Context:
    home: Home
    project: Project
    reporter: Reporter = field(default_factory=Reporter)
    offline: bool = False
    as_of: float | None = None
    """Resolve as at this moment, whatever the manifest's `minimum-age`."""
    _suppliers: dict[int | None, "PluginIndex"] = field(default_factory=dict, init=False)

    @cached_property
    def environment(self) -> Environment:
        return Environment.of(self.home, self.project.root)

    @cached_property
    def journal(self) -> Journal:
        return Journal(self.environment)

    @cached_property
    def cache(self) -> Cache:
        return Cache(self.home, self.reporter)

    @property
    def hosts(self) -> dict[str, Host]:
        """By the manifest as it is on disk at this moment."""
        chosen = Manifest.parse(self.project.read().manifest or b"").hosts
        return hosts_of(Target(self.project, self.environment, self.reporter), chosen)

    @property
    def has_consulted_sources(self) -> bool:
        return bool(self._suppliers)

    def own_plugins(self) -> list[PluginId]:
        """The user's global plugins, unless they are this project."""
        if self.project.is_global:
            return []
        return list(Environment.of(self.home, self.home.global_project).active())

    def cutoff(self, manifest: Manifest) -> float | None:
        if self.as_of is None and manifest.minimum_age:
            return time.time() - manifest.minimum_age
        return self.as_of

    def supplier(self, manifest: Manifest) -> "PluginIndex":
        # Imported here, so that a command with nothing to fetch does not pay for it.
        from plugman.installer.policy_index import supplier_for
        from plugman.sources.base import FetchOptions

        if manifest.minimum_age not in self._suppliers:
            cutoff = self.cutoff(manifest)
            options = FetchOptions(
                self.home, self.project.root, self.reporter, self.offline, cutoff
            )
            self._suppliers[manifest.minimum_age] = supplier_for(options)
        return self._suppliers[manifest.minimum_age]

    def manifest(self, files: ProjectFiles) -> Manifest:
        if files.manifest is None:
            raise PlugmanError(
                f"there is no `{MANIFEST_NAME}` in `{self.project.root}`",
                *(["for your own plugins, add `--global`"] if self.own_plugins() else []),
                "start one with `plugman install NAME@MARKETPLACE`",
            )
        return Manifest.parse(files.manifest)

    def load(self, files: ProjectFiles | None = None) -> Loaded:
        """The manifest and the lock, both of which must exist."""
        files = files or self.project.read()
        manifest = self.manifest(files)
        if files.lock is None:
            raise PlugmanError(f"`{LOCK_NAME}` is missing", "run `plugman install` to create it")
        return Loaded(manifest, parse_lock(files.lock))
