"""A project's patch files."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from plugman.model.errors import Invalid
from plugman.model.plugin.patch import PATCH_BYTES, Patch
from plugman.store.project import Project
from plugman.system.atomic import clear_leftovers, read_if_present, write_file


def patch_file(project: Project, path: str) -> Path:
    """`path` comes from the manifest. The user's own may well be linked from their dotfiles."""
    file = project.root / path
    if not project.is_global and file.resolve() != file:
        raise Invalid(f"the patch `{path}` is behind a link", "replace it with the file itself")
    return file


def patch_contents(project: Project, paths: Iterable[str]) -> dict[str, bytes | None]:
    return {path: read_if_present(patch_file(project, path)) for path in paths}


def replace_patches(
    project: Project, old: Mapping[str, bytes | None], new: Mapping[str, bytes | None]
) -> None:
    """Like `Project.replace`, it leaves alone any file that was edited."""
    for path, now in patch_contents(project, new).items():
        clear_leftovers(file := patch_file(project, path).resolve())
        if now == old[path]:
            write_file(file, new[path])


def read_patch(project: Project, path: str) -> Patch:
    file = patch_file(project, path)
    if not file.is_file():
        raise Invalid(
            f"the patch `{path}` does not exist",
            "restore it, or remove the `patch` key from `plugman.toml`",
        )
    with file.open("rb") as stream:
        return Patch.parse(stream.read(PATCH_BYTES + 1), path)
