"""How a working copy differs from the plugin as published. The same input gives the same bytes.

- plugin.json loses `dependencies`. plugman has resolved them, and the host would look for them
  under ids that do not exist in an environment, or that a project has masked.
- A bundle's URL becomes the path of the locked file, so that the host downloads nothing.
- Where an entry at its marketplace's root lists skills, the others lose their `SKILL.md`. The
  host applies that rule only at the root, and a working copy is not there.
- A plugin in another agent's layout gains a plugin.json that says the same. Its `.mcp.json` is
  respelled to match, and hooks in that agent's own format are left out.
- Node packages are added too, by store/workcopy.py.
"""

from plugman.model.documents import Json, as_list, pretty_json
from plugman.model.plugin.bundles import with_local_bundles
from plugman.model.plugin.foreign_formats import HOOKS_PATH, SERVERS_PATH, has_other_hooks
from plugman.model.plugin.plugin import MANIFEST_PATH, Plugin
from plugman.model.tree.files import File
from plugman.model.tree.links import find

_NOT_FOR_THE_HOST = ("dependencies", "defaultEnabled", "source", "version")


def derive(plugin: Plugin) -> dict[str, File | None]:
    """The paths that differ: each one's new content, or None where it is left out."""
    if plugin.other_manifest is not None:
        return _from_other_layout(plugin)
    unlisted = _unlisted_skills(plugin)
    changes = dict[str, File | None].fromkeys(unlisted or ())
    dropped = {"dependencies"} if unlisted is None else {"dependencies", "skills"}
    manifest, found = plugin.manifest, find(plugin.root, MANIFEST_PATH)
    kept = with_local_bundles({k: v for k, v in (manifest or {}).items() if k not in dropped})
    if found and kept != manifest:
        changes["/".join(found.parts)] = File.of(pretty_json(kept))
    return changes


def host_entry(entry: Json) -> Json:
    """The part of an entry's declarations that the host is given."""
    return with_local_bundles({k: v for k, v in entry.items() if k not in _NOT_FOR_THE_HOST})


def _from_other_layout(plugin: Plugin) -> dict[str, File | None]:
    manifest = plugin.definition
    changes: dict[str, File | None] = {MANIFEST_PATH: File.of(pretty_json(manifest))}
    if SERVERS_PATH in plugin.tree:
        changes[SERVERS_PATH] = File.of(pretty_json({"mcpServers": manifest.get("mcpServers", {})}))
    if has_other_hooks(plugin.root) and (hooks := find(plugin.root, HOOKS_PATH)):
        changes["/".join(hooks.parts)] = None
    return changes


def _unlisted_skills(plugin: Plugin) -> list[str] | None:
    """The files that would make the host find skills beyond the entry's list, if that binds."""
    if plugin.entry.get("source") != "./":
        return None
    paths = (path for path in as_list(plugin.entry.get("skills")) if isinstance(path, str))
    listed = {found.parts for path in paths if (found := find(plugin.root, path))}
    if not listed or listed & {(), ("skills",)}:
        return None
    unlisted = []
    for path, file in plugin.tree.items():
        parts = tuple(path.split("/"))
        if parts[0] == "skills" and (
            parts[2:] == ("SKILL.md",) or (len(parts) == 2 and file.kind == "link")
        ):
            skill = find(plugin.root, "/".join(parts[:2]))
            if skill and skill.parts not in listed:
                unlisted.append(path)
    return unlisted
