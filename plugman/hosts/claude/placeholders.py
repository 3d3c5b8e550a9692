"""Empty plugins that Claude Code loads in place of a seed's aliases, in one project of one home.

The switch of an alias is in the checkout, where other images rely on it. An install record is this
home's own, and outranks the seed.
"""

from collections.abc import Collection
from pathlib import Path

from plugman.hosts.base import Target, is_seed_alias, placeholder_version, split_id
from plugman.hosts.claude.registry import new_record, read_list
from plugman.model.documents import Json, as_list, as_object, pretty_json
from plugman.model.plugin.plugin import MANIFEST_PATH
from plugman.store.claude_files import ClaudeFiles
from plugman.system.atomic import write_file
from plugman.system.json_edit import edit_json

_DESCRIPTION = "Empty. It keeps the seed's copy from loading beside the one that plugman installed."


class Placeholders:
    def __init__(self, target: Target, files: ClaudeFiles) -> None:
        self._root = target.project.root
        self._files = files
        self._version = placeholder_version(target.environment.name)

    def aliases(self) -> set[str]:
        """Those that have a whole placeholder."""
        return {alias for alias in self._recorded() if self._manifest(alias).is_file()}

    def paths(self) -> list[Path]:
        return [*map(self._manifest, self._recorded())]

    def are_exactly(self, aliases: Collection[str]) -> bool:
        return self._recorded() == set(aliases) == self.aliases()

    def add(self, aliases: Collection[str]) -> None:
        self.update({*self._recorded(), *aliases})

    def update(self, aliases: Collection[str]) -> None:
        """The host deletes a folder in its cache once no record names it."""
        if self.are_exactly(aliases):
            return
        for alias in aliases:
            manifest = {"name": f"{split_id(alias).name}-placeholder", "description": _DESCRIPTION}
            write_file(self._manifest(alias), pretty_json(manifest))

        def change(document: Json) -> None:
            records = as_object(document.get("plugins"))
            for alias in sorted({*self._recorded(), *aliases}):
                others = [e for e in as_list(records.get(alias)) if not self._is_ours(e)]
                # The first record that applies wins.
                records[alias] = [self._record(alias), *others] if alias in aliases else others
                if not records[alias]:
                    del records[alias]
            if document.setdefault("version", 2) == 2:
                document["plugins"] = records

        edit_json(self._files.install_records, change)

    def _recorded(self) -> set[str]:
        records = as_object(read_list(self._files.install_records).get("plugins"))
        aliases = filter(is_seed_alias, records)
        return {alias for alias in aliases if any(map(self._is_ours, as_list(records[alias])))}

    def _is_ours(self, record: object) -> bool:
        """The host copies a record for each subfolder and worktree in which it starts."""
        return as_object(record).get("version") == self._version

    def _record(self, alias: str) -> Json:
        record = new_record(self._root, self._folder(alias), self._version)
        # Without this, the hooks and servers that the seed's catalog declares would load.
        return record | {"entryDeclarations": {"strict": True, "sourceIsExternal": True}}

    def _folder(self, alias: str) -> Path:
        name, marketplace = split_id(alias)
        return self._files.cache / marketplace / name / self._version

    def _manifest(self, alias: str) -> Path:
        return self._folder(alias) / MANIFEST_PATH
