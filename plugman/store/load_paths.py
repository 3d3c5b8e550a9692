"""Listing what a host would load from a folder. The fast path uses this, so it imports little."""

import os
import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress


def component_files(
    folder: str | os.PathLike[str], patterns: Sequence[str], entered: list[str] | None = None
) -> list[str]:
    """`patterns` are from model/plugin/load_paths.py. The folders read are added to `entered`."""
    loads, leads_on = (re.compile(each, re.IGNORECASE | re.DOTALL).fullmatch for each in patterns)
    found, pending = [], [""]
    while pending:
        prefix = pending.pop()
        if entered is not None:
            entered.append(os.path.join(folder, prefix))
        # A running plugin may remove a folder of its own meanwhile, or keep others out of it.
        with (
            suppress(FileNotFoundError, NotADirectoryError, PermissionError),
            os.scandir(os.path.join(folder, prefix)) as children,
        ):
            for child in children:
                normal = unicodedata.normalize("NFC", path := prefix + child.name)
                if child.is_dir(follow_symlinks=False):
                    pending += [f"{path}/"] if leads_on(normal) else []
                elif loads(normal) or (child.is_symlink() and leads_on(normal)):
                    found.append(path)
    return sorted(found)
