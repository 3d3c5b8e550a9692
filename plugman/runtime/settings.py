"""Claude Code's settings for a folder. A file that does not parse is left out, with a warning."""

import os
from functools import cached_property
from pathlib import Path

from plugman.policy.violations import ProjectPolicy
from plugman.store.claude_files import LOCAL_SETTINGS, SHARED_SETTINGS, ClaudeFiles
from plugman.system.checkout import Checkout
from plugman.system.documents import Json, as_list, as_object
from plugman.system.errors import Invalid
from plugman.system.json_edit import read_json

_ADDED_FOLDERS = "additionalDirectories"


class ClaudeSettings:
    """What Claude Code's files say for a start in `folder`, of the project at `root`."""

    def __init__(self, folder: Path, root: Path) -> None:
        self.folder = folder
        self.root = root
        self.policy = ProjectPolicy(root)
        """Unlike the other settings, a policy that cannot be read is an error."""
        self.files = ClaudeFiles.locate()
        self.warnings: list[str] = []

    def read(self, path: Path) -> Json:
        """Return a JSON file's object, or an empty one and a warning if it cannot be read."""
        try:
            return read_json(path) if path.is_file() else {}
        except (Invalid, OSError) as error:
            self.warnings.append(f"left out `{path}`: {error}")
            return {}

    @property
    def managed(self) -> list[Json]:
        """An administrator's settings, the machine's own first."""
        return [each.values for each in self.policy.documents.managed]

    @cached_property
    def checkout(self) -> Checkout | None:
        return Checkout.around(self.folder)

    @cached_property
    def project_folders(self) -> list[Path]:
        """The folders from this one up to the top of the project."""
        top = self.checkout.root if self.checkout else self.root
        return [each for each in (self.folder, *self.folder.parents) if each.is_relative_to(top)]

    @cached_property
    def state(self) -> Json:
        """`.claude.json`, which holds the user's own servers."""
        moved = os.environ.get("CLAUDE_CONFIG_DIR")
        return self.read((self.files.config if moved else Path.home()) / ".claude.json")

    @cached_property
    def project_state(self) -> Json:
        """The project's part of `state`. Claude Code files a repository under its main checkout."""
        checkout = self.checkout
        key = (checkout.registered_main_root() or checkout.root) if checkout else self.root
        return as_object(as_object(self.state.get("projects")).get(key.as_posix()))

    @cached_property
    def _layers(self) -> list[tuple[Path | None, Json]]:
        """The settings in force, the weakest first. Those of the project come with their file."""
        top = self.checkout.root if self.checkout else self.root
        paths = [self.folder / SHARED_SETTINGS, self.folder / LOCAL_SETTINGS, top / LOCAL_SETTINGS]
        return [
            (None, self.read(self.files.user_settings)),
            *((path, self.read(path)) for path in dict.fromkeys(paths)),
            *((None, each) for each in reversed(self.managed)),
        ]

    @cached_property
    def skill_overrides(self) -> Json:
        """The `skillOverrides` of every layer, merged."""
        tables = (as_object(settings.get("skillOverrides")) for _, settings in self._layers)
        return {name: value for table in tables for name, value in table.items()}

    @cached_property
    def roots(self) -> list[Path]:
        """The folders that MCP servers are told to work in. A clone cannot add any."""
        added = (
            Path(os.path.normpath(self.folder / os.path.expanduser(written)))
            for path, settings in self._layers
            for written in as_list(as_object(settings.get("permissions")).get(_ADDED_FOLDERS))
            if isinstance(written, str) and (path is None or self._is_trusted(path))
        )
        outside = {each for each in added if not each.is_relative_to(self.folder)}
        return [self.folder, *sorted(filter(os.path.isdir, outside))]

    def approval(self, server: str) -> bool | None:
        """Return whether the user lets a server from `.mcp.json` run, or None if undecided."""
        own = [*self.managed, self.read(self.files.user_settings), self.project_state]
        names = (SHARED_SETTINGS, LOCAL_SETTINGS)
        paths = [folder / name for folder in self.project_folders for name in names]
        of_project = {path: self.read(path) for path in paths}
        every = [*own, *of_project.values()]
        if any(server in as_list(each.get("disabledMcpjsonServers")) for each in every):
            return False
        if any(_approves(s, server) for s in own) or any(
            _approves(s, server) and self._is_trusted(path) for path, s in of_project.items()
        ):
            return True
        return None

    def _is_trusted(self, settings: Path) -> bool:
        """Return whether a project's settings file speaks for the user, and not for a clone."""
        if self.project_state.get("hasTrustDialogAccepted") is True:
            return True
        if self.checkout is None or not settings.match(LOCAL_SETTINGS):
            return False
        # A link or a submodule would bring the file along without git tracking it by this path.
        return not any(map(self.checkout.tracks, (settings, settings.parent)))


def _approves(settings: Json, server: str) -> bool:
    every = settings.get("enableAllProjectMcpServers") is True
    return every or server in as_list(settings.get("enabledMcpjsonServers"))
