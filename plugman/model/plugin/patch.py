"""`patch`: the step of a transform that applies a project's own edits."""

from plugman.model import limits
from plugman.model.documents import Json, canonical_json, decode
from plugman.model.errors import Invalid
from plugman.model.frozen import frozen
from plugman.model.plugin.bundles import remote_bundles
from plugman.model.plugin.node_lock import lockfile_of
from plugman.model.plugin.plugin import Plugin
from plugman.model.plugin.transform import Edits, edited
from plugman.model.tree.digest import digest_of
from plugman.model.tree.paths import inner_path

PATCH_BYTES = 4 * limits.MIB


@frozen
class Patch:
    text: str
    """A unified diff, with LF line endings."""

    @classmethod
    def parse(cls, data: bytes, where: str) -> "Patch":
        if len(data) > PATCH_BYTES:
            raise Invalid(f"`{where}` is over the limit of {PATCH_BYTES // limits.MIB} MiB")
        text = decode(data, where).replace("\r\n", "\n")
        return cls(text if text.endswith("\n") else f"{text}\n")

    @property
    def digest(self) -> str:
        return digest_of(self.text.encode())

    @property
    def inputs(self) -> Json:
        return {"patch": self.digest}

    def apply(self, plugin: Plugin) -> tuple[Edits, Json]:
        from plugman.model.tree.unified_diff import apply_patch

        edits = apply_patch(self.text, plugin.tree)
        patched = Plugin(plugin.id, edited(plugin.tree, edits), canonical_json(plugin.entry))
        # These decide what is resolved and fetched, which a mirror has to know without the patch.
        lockfiles = {lockfile_of(each.root) for each in (plugin, patched)}
        for what, is_changed in (
            ("version", patched.version != plugin.version),
            ("dependencies", patched.dependencies != plugin.dependencies),
            ("lockfile of Node packages", not lockfiles.isdisjoint(edits)),
            ("bundle URLs", remote_bundles(patched).keys() - remote_bundles(plugin).keys()),
        ):
            if is_changed:
                raise Invalid(f"a patch cannot change a plugin's {what}")
        return edits, plugin.entry


def patch_path(value: object) -> str:
    """The suffix keeps a cloned manifest from having `patch --save` overwrite another file."""
    if not isinstance(value, str) or not value.endswith((".patch", ".diff")):
        raise Invalid("`patch` must be the path of a `.patch` or `.diff` file in the project")
    return inner_path(value)
