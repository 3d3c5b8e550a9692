"""What a command works with: the project's state, and the policy that applies to it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from plugman.hosts.base import Host, Target
from plugman.hosts.factory import hosts_of
from plugman.model.errors import PlugmanError
from plugman.model.ids import PluginId
from plugman.model.lock.entry import Lockfile
from plugman.model.lock.file import LOCK_NAME, parse_lock
from plugman.model.manifest import MANIFEST_NAME, Manifest
from plugman.model.reporter import Reporter
from plugman.store.environment import Environment
from plugman.store.home import Home
from plugman.store.journal import Journal
from plugman.store.project import Project, ProjectFiles

if TYPE_CHECKING:
    from plugman.model.policy_documents import PolicyDocuments
    from plugman.policy.policy import Policy


@dataclass(frozen=True)
class ProjectPolicy:
    """The policy in force in a folder. It is read once, on first use."""

    root: Path

    @cached_property
    def documents(self) -> "PolicyDocuments":
        from plugman.store.managed_settings import policy_documents

        return policy_documents(self.root)

    @cached_property
    def rules(self) -> "Policy":
        from plugman.policy.policy import Policy

        return Policy.of(self.documents)


@dataclass(frozen=True)
class ProjectState:
    """A project's manifest and lockfile at one moment, with the options of the command.

    The files are read once, on first use, and parsed on demand, so that a command fails only on
    a file that it needs. Another moment is another state: see `reload` and `with_files`.
    """

    home: Home
    project: Project
    policy: ProjectPolicy
    reporter: Reporter
    offline: bool = False
    as_of: float | None = None
    """Resolve as at this moment, whatever the manifest's `minimum-age`."""
    _files: ProjectFiles | None = None
    patches: Mapping[str, bytes | None] = field(default_factory=dict)
    """Patch files that a transaction to this state writes, by path. None deletes one."""

    def reload(self) -> "ProjectState":
        return self.with_files(self.project.read())

    def with_files(self, files: ProjectFiles) -> "ProjectState":
        return replace(self, _files=files)

    def with_patches(self, patches: Mapping[str, bytes | None]) -> "ProjectState":
        return replace(self.with_files(self.files), patches=patches)

    def for_project(self, project: Project) -> "ProjectState":
        if project == self.project:
            return self
        return replace(self, project=project, policy=ProjectPolicy(project.root), _files=None)

    @cached_property
    def files(self) -> ProjectFiles:
        return self._files or self.project.read()

    @cached_property
    def manifest(self) -> Manifest:
        """Empty if there is none."""
        return Manifest.parse(self.files.manifest or b"")

    @cached_property
    def lock(self) -> Lockfile:
        """Empty if there is none."""
        return {} if self.files.lock is None else parse_lock(self.files.lock)

    def require_manifest(self) -> Manifest:
        if self.files.manifest is None:
            raise PlugmanError(
                f"there is no `{MANIFEST_NAME}` in `{self.project.root}`",
                *(["for your own plugins, add `--global`"] if self.global_plugins() else []),
                "start one with `plugman install NAME@MARKETPLACE`",
            )
        return self.manifest

    def require_locked(self) -> tuple[Manifest, Lockfile]:
        """The manifest and the lockfile, both of which must exist."""
        manifest = self.require_manifest()
        if self.files.lock is None:
            raise PlugmanError(f"`{LOCK_NAME}` is missing", "run `plugman install` to create it")
        return manifest, self.lock

    @cached_property
    def environment(self) -> Environment:
        return Environment.of(self.home, self.project.root)

    @property
    def journal(self) -> Journal:
        return Journal(self.environment)

    @property
    def target(self) -> Target:
        return Target(self.project, self.environment, self.reporter)

    @property
    def hosts(self) -> dict[str, Host]:
        return hosts_of(self.target, self.manifest.hosts)

    def global_plugins(self) -> list[PluginId]:
        """The user's global plugins, unless they are this project."""
        if self.project.is_global:
            return []
        return list(Environment.of(self.home, self.home.global_project).active())
