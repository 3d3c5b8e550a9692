"""For the fast path: what decides which files git sees in a folder, and how it stores them."""

import os
from pathlib import Path

from plugman.store.checkout import Checkout
from plugman.system import git
from plugman.system.inputs import Inputs

RULE_FILES = (".gitignore", ".gitattributes")
_NAMING_A_FILE = ("core.excludesfile", "core.attributesfile")
_VARIABLES = ("XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM")


def add_git_settings(inputs: Inputs, folder: Path, arguments: list[str]) -> None:
    """The index, the configuration, and the rules that come from outside the folder."""
    checkout = Checkout.around(folder)
    for each in (folder, *folder.parents):
        inputs.add_below(each, [".git", *RULE_FILES] if checkout else [".git"])
        if checkout and each == checkout.root:
            inputs.add_below(checkout.git_dir, ["HEAD", "index", "config.worktree"])
            inputs.add_below(checkout.common_dir, ["config", "info/exclude", "info/attributes"])
            break
    user = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "git"
    inputs.add_below(user, ["config", "ignore", "attributes"])
    inputs.add(os.environ.get("GIT_CONFIG_GLOBAL") or Path.home() / ".gitconfig")
    inputs.add(os.environ.get("GIT_CONFIG_SYSTEM") or "/etc/gitconfig", "/etc/gitattributes")
    inputs.variables.update(_VARIABLES, ["GIT_CONFIG_COUNT", "GIT_CONFIG_PARAMETERS"])
    listed = git.output([*arguments, "config", "--list", "--show-origin", "-z"], folder)
    fields = os.fsdecode(listed).split("\0")
    for origin, setting in zip(fields[::2], fields[1::2], strict=False):
        key, _, value = setting.partition("\n")
        file, named = folder / origin.removeprefix("file:"), os.path.expanduser(value)
        if origin.startswith("file:"):
            inputs.add(file)
        if key in _NAMING_A_FILE:
            inputs.add((checkout.root if checkout else folder) / named)
        elif key.startswith("include") and key.endswith(".path"):
            inputs.add(file.parent / named)


def add_unlisted(inputs: Inputs, paths: list[Path], root: Path, arguments: list[str]) -> None:
    """Git lists no folder that is empty or holds only ignored files, but one may gain a file."""
    while folders := [p for p in paths if p.name != ".git" and p.is_dir() and not p.is_symlink()]:
        asked = b"\0".join(os.fsencode(f"./{each.relative_to(root)}") for each in folders)
        found = git.run([*arguments, "check-ignore", "-z", "--stdin"], root, asked).output
        ignored, paths = {root / each for each in os.fsdecode(found).split("\0")}, []
        for folder in set(folders) - ignored:
            inputs.add_below(folder, ["", *RULE_FILES])
            paths += folder.iterdir()
