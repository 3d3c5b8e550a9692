"""Checks every file of a seed against the seed's own index."""

from bisect import bisect_left
from pathlib import Path

from plugman.model import limits
from plugman.model.checksummed_json import TooNew
from plugman.model.diagnostics import Diagnostic, Report
from plugman.model.errors import Invalid
from plugman.model.tree.archives import Limits, read_packed
from plugman.model.tree.digest import differences, plugin_digest, records_of
from plugman.model.tree.files import Tree
from plugman.store.seeds import INDEX, SeedIndex, files_of
from plugman.system.folders import read_tree


def verify(target: Path) -> Report:
    tree = _read(target)
    if INDEX not in tree:
        raise Invalid(
            f"`{target}` is not a seed that plugman built: it has no `{INDEX}`",
            "build one with `plugman seed build DIR`",
        )
    try:
        index = SeedIndex.parse(b"".join(tree[INDEX].chunks()))
    except TooNew:
        raise
    except Invalid as error:
        return Report([Diagnostic("modified", error.message, path=INDEX)])
    problems = []
    for code, path in differences(index.files, files_of(tree)):
        owner = index.owner_of(path)
        problems.append(Diagnostic(code, f"{owner or 'the seed'}: {code}: {path}", owner, path))
    paths, damaged = sorted(tree), {problem.plugin for problem in problems}

    def files_in(folder: str) -> Tree:
        # "0" is the character after "/".
        inside = paths[bisect_left(paths, f"{folder}/") : bisect_left(paths, f"{folder}0")]
        return {path.removeprefix(f"{folder}/"): tree[path] for path in inside}

    for id, seeded in index.plugins.items():
        if id not in damaged:
            records = records_of(seeded.published(files_in))
            if plugin_digest(records, seeded.entry) != seeded.digest:
                problems.append(Diagnostic("modified", f"{id} does not have its digest", id))
    return Report(problems, len(index.plugins))


def _read(target: Path) -> Tree:
    if not target.is_file():
        return read_tree(target.resolve())
    try:
        return read_packed(target, Limits(limits.SEED_FILES, limits.SEED_BYTES))
    except Invalid as error:
        hint = "copy it again or, if you trust it, unpack it and verify the folder"
        raise error.within(f"could not read `{target}` as a seed's archive", hint) from None
