"""Deriving a working copy from a plugin's published files. The same input gives the same bytes.

A `Transform`'s own steps come first, and give the effective plugin: the one that is scanned,
reviewed and counted. Then every plugin is adapted for the host:

- plugin.json loses `dependencies`. plugman has resolved them, and the host would look for them
  under ids that do not exist in an environment, or that a project has masked.
- A bundle's URL becomes the path of the locked file, so that the host downloads nothing.
- Where an entry at its marketplace's root lists skills, the others lose their `SKILL.md`. The
  host applies that rule only at the root, and a working copy is not there.
- A plugin in another agent's layout gains a plugin.json that says the same. Its `.mcp.json` is
  rewritten to match, and hooks in that agent's own format are left out.
- A server that launches a locked package starts through a shim.
"""

import re
from fnmatch import fnmatchcase
from typing import Any, NamedTuple, Protocol, TypeVar

from plugman.model import frozen
from plugman.model.digest import Records, digest_of, fingerprint, records_of
from plugman.model.trees import inner_path
from plugman.plugin.components import lockfile_of, remote_bundles, with_local_bundles
from plugman.plugin.plugin import KINDS, Edits, Plugin, layout_edits
from plugman.plugin.runs import Run
from plugman.system import limits
from plugman.system.documents import Json, canonical_json, decode
from plugman.system.errors import Invalid, did_you_mean

# `diff -N` shows an absent file as an empty one, dated at the epoch in local time.
_AT_EPOCH = r"[^\t\n]*+\t(?:1969-12-31|1970-01-01).*+"
_ABSENT_FILE = (
    rf"(?m)(?<=^--- ){_AT_EPOCH}(?=\n\+\+\+ .*+\n@@ -0,0 )"
    rf"|(?<=^\+\+\+ ){_AT_EPOCH}(?=\n@@ \S++ \+0,0 )"
)
_NOT_FOR_THE_HOST = ("dependencies", "defaultEnabled", "engines", "source", "version")


class TransformStep(Protocol):
    """A change that a project asks for in one plugin. It must be hashable, and compare by value."""

    @property
    def inputs(self) -> Json:
        """All that its edits depend on, besides the plugin."""

    def apply(self, plugin: Plugin) -> tuple[Edits, Json]:
        """Return the edits to the plugin's files, and its catalog entry afterwards."""


_S = TypeVar("_S", bound=TransformStep)


class Transform(NamedTuple):
    """The steps that a project applies to a plugin, in order."""

    steps: tuple[TransformStep, ...] = ()
    entry: str | None = None
    """The catalog entry that the steps leave, if they change it. A host needs it with no files."""

    @property
    def key(self) -> str:
        """Tells apart the working copies of one digest. Empty if there is no step."""
        inputs = [step.inputs for step in self.steps]
        return fingerprint(canonical_json(inputs)) if inputs else ""

    def step(self, kind: type[_S]) -> _S | None:
        """Return the step of this class, if there is one."""
        return next((each for each in self.steps if isinstance(each, kind)), None)

    def apply(self, published: Plugin) -> tuple[Plugin, Edits]:
        """Return the effective plugin, and how its files differ from the published ones."""
        plugin, edits = published, Edits()
        for step in self.steps:
            changes, entry = step.apply(plugin)
            edits |= changes
            plugin = published.edited(edits, entry)
        return plugin, edits

    def derive(self, published: Plugin, shims: TransformStep | None = None) -> tuple[Plugin, Edits]:
        """Return the effective plugin, and how a working copy differs from the published files."""
        plugin, edits = self.apply(published)
        edits |= layout_edits(plugin, host_manifest)
        if shims:
            edits |= shims.apply(published.edited(edits, plugin.entry))[0]
        return plugin, edits


@frozen
class Filter:
    """The step that leaves components out, by the manifest's `include` and `exclude`."""

    include: tuple[str, ...] = ()
    """Empty for everything."""
    exclude: tuple[str, ...] = ()

    @classmethod
    def parse(cls, include: Any, exclude: Any) -> "Filter | None":
        """Parse the two keys' values, each None if absent. Returns None if they filter nothing."""
        if include == []:
            raise Invalid("`include` is empty", "name a component, or remove the key")
        parsed = cls(_patterns(include, "include"), _patterns(exclude, "exclude"))
        return parsed if parsed.include or parsed.exclude else None

    @property
    def inputs(self) -> Json:
        return {"include": list(self.include), "exclude": list(self.exclude)}

    def excludes(self, name: str) -> bool:
        return any(matches(pattern, name) for pattern in self.exclude)

    def keeps(self, name: str) -> bool:
        is_included = not self.include or any(matches(each, name) for each in self.include)
        return is_included and not self.excludes(name)

    def excludes_run(self, run: Run) -> bool:
        """Return whether a run is a hook that `exclude` names."""
        return run.kind == "hook" and self.excludes(f"hooks/{run.name}")

    def narrows(self, kind: str) -> bool:
        """Return whether the filter may leave out a component of this kind."""
        kinds = (each.partition("/")[0] for each in self.exclude)
        return any(matches(each, f"{kind}/") for each in kinds) or not self.keeps(f"{kind}/")

    def apply(self, plugin: Plugin) -> tuple[Edits, Json]:
        from plugman.plugin.parts import leave_out

        return leave_out(plugin, self)


def matches(pattern: str, name: str) -> bool:
    """Return whether `KIND` or `KIND/NAME` covers a component. Only `*` is special."""
    glob = pattern.replace("[", "[[]").replace("?", "[?]")
    return fnmatchcase(name, glob if "/" in glob else f"{glob}/*")


def _patterns(values: Any, key: str) -> tuple[str, ...]:
    if values is None:
        return ()
    if not isinstance(values, list) or not all(isinstance(each, str) for each in values):
        raise Invalid(f'`{key}` must be a list, such as `["skills/review", "hooks"]`')
    patterns = sorted({each.removesuffix("/") for each in values})
    for pattern in patterns:
        kind = pattern.partition("/")[0]
        if not any(matches(kind, f"{each}/") for each in KINDS):
            raise Invalid(
                f"`{pattern}` in `{key}` does not start with a kind of component",
                *did_you_mean(kind, KINDS),
                f"write `KIND` or `KIND/NAME`; the kinds are {', '.join(KINDS)}",
            )
    return tuple(patterns)


@frozen
class Patch:
    """The step that applies a project's own edits."""

    text: str
    """A unified diff, with LF line endings."""

    @classmethod
    def parse(cls, data: bytes, where: str) -> "Patch":
        """Read a patch file, and name each absent file in it `/dev/null`, as git does."""
        if len(data) > limits.PATCH_BYTES:
            raise limits.too_large(limits.PATCH_BYTES, f"`{where}`")
        text = re.sub(_ABSENT_FILE, "/dev/null", decode(data, where).replace("\r\n", "\n"))
        return cls(text if text.endswith("\n") else f"{text}\n")

    @property
    def digest(self) -> str:
        return digest_of(self.text.encode())

    @property
    def inputs(self) -> Json:
        return {"patch": self.digest}

    def apply(self, plugin: Plugin) -> tuple[Edits, Json]:
        from plugman.model.patches import apply_patch

        edits = apply_patch(self.text, plugin.tree)
        patched = plugin.edited(edits)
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
    """Check a `patch` key. Its suffix keeps `patch --save` from overwriting any other file."""
    if not isinstance(value, str) or not value.endswith((".patch", ".diff")):
        raise Invalid("`patch` must be the path of a `.patch` or `.diff` file in the project")
    return inner_path(value)


def edited_records(records: Records, edits: Edits) -> Records:
    """Return a tree's records after these edits, hashing only the new content."""
    kept = {path: record for path, record in records.items() if path not in edits}
    return {**kept, **records_of({path: file for path, file in edits.items() if file})}


def host_manifest(manifest: Json) -> Json:
    """Return plugin.json as the host is given it: no dependencies, and no bundle URLs."""
    return with_local_bundles({k: v for k, v in manifest.items() if k != "dependencies"})


def host_entry(entry: Json) -> Json:
    """Return the part of an entry's declarations that the host is given."""
    return with_local_bundles({k: v for k, v in entry.items() if k not in _NOT_FOR_THE_HOST})
