"""A project's patch files."""

from pathlib import Path

from plugman.model.errors import Invalid
from plugman.model.plugin.patch import PATCH_BYTES, Patch
from plugman.store.project import Project


def patch_file(project: Project, path: str) -> Path:
    """`path` comes from the manifest. The user's own may well be linked from their dotfiles."""
    file = project.root / path
    if not project.is_global and file.resolve() != file:
        raise Invalid(f"the patch `{path}` is behind a link", "replace it with the file itself")
    return file


def read_patch(project: Project, path: str) -> Patch:
    file = patch_file(project, path)
    if not file.is_file():
        raise Invalid(
            f"the patch `{path}` does not exist",
            "restore it, or remove the `patch` key from `plugman.toml`",
        )
    with file.open("rb") as stream:
        return Patch.parse(stream.read(PATCH_BYTES + 1), path)
