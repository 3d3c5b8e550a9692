"""Where a commit's submodules come from, and which of them a plugin cannot be using."""

import re
from collections import defaultdict
from itertools import chain
from typing import NamedTuple

from plugman.model import urls
from plugman.model.errors import Invalid
from plugman.model.plugin.plugin import MANIFEST_PATH
from plugman.model.tree.files import walk
from plugman.model.tree.links import find_file
from plugman.sources.git.trees import GitFolder, prefetch
from plugman.system import git

# All that Claude Code loads from a plugin whose manifest names no path.
_LOADED = (
    *(".claude-plugin", ".mcp.json", ".lsp.json", "settings.json", "SKILL.md", "skills"),
    *("commands", "agents", "hooks", "monitors", "output-styles", "themes", "workflows"),
)


class Submodule(NamedTuple):
    url: str
    """As written."""
    is_shallow: bool


def listed_submodules(root: GitFolder) -> dict[str, Submodule]:
    """By path. One that `git clone --recursive` would leave empty is absent."""
    file = find_file(root, ".gitmodules")
    if file is None:
        return {}
    query = ["config", "--no-includes", "--file=-", "--list", "-z"]
    outcome = git.run(query, root.repository.folder, file.read())
    if not outcome.ok:
        raise Invalid(f"`.gitmodules` cannot be read: {outcome.reason}")
    sections = defaultdict[str, dict[str, str]](dict)
    for row in outcome.output.decode(errors="surrogateescape").split("\0"):
        key, _, value = row.partition("\n")
        section, _, name = key.rpartition(".")
        sections[section][name] = value
    return {
        each["path"].strip("/"): Submodule(each["url"], each.get("shallow") == "true")
        for each in sections.values()
        if "path" in each and "url" in each and each.get("update") != "none"
    }


def unused_submodules(root: GitFolder, entry: str) -> list[str]:
    """Those that are marked `shallow`, and that nothing in the plugin at `root` can lead to.

    A plugin may share its repository with a program whose build needs something the size of a
    browser. Only the commit and the entry decide, so every machine leaves out the same ones.
    """
    large = [path for path, each in listed_submodules(root).items() if each.is_shallow]
    manifest = find_file(root, MANIFEST_PATH) if large and "bin" not in root else None
    if manifest is None or re.search(rb'"\.[/"]', manifest.read() + entry.encode()):
        return []
    files = [file for _, file in walk({name: root[name] for name in _LOADED if name in root})]
    if any(file.kind == "link" for file in files):
        return []
    prefetch(files)
    tops = {path.partition("/")[0] for path in large}.difference(_LOADED)
    for text in chain([entry], (file.read().decode(errors="surrogateescape") for file in files)):
        if "PLUGIN_ROOT" in text or "../" in text:
            return []
        tops = {top for top in tops if top not in text}
    return [path for path in large if path.partition("/")[0] in tops]


def checked_url(written: str, parent: str) -> str:
    """A submodule's URL, under the rules for any source. It may be relative to its parent's."""
    url = written
    if written.startswith(("./", "../")):
        url, separator = parent.rstrip("/"), "/"
        while written.startswith(("./", "../")):
            step, _, written = written.partition("/")
            if step == "..":
                above = re.fullmatch(r"(\w+://[^/]*.*|(?!\w+://).*)([/:])[^/:]+", url)
                if above is None or above[1].endswith(":/"):
                    raise Invalid("its relative URL leads above the host")
                url, separator = above[1], above[2]
        url = f"{url}{separator}{written}"
    url = urls.check_git_url(url)
    if urls.is_local(url) and not urls.is_local(parent):
        raise Invalid(f"a remote repository cannot point at `{url}`, which is on this machine")
    return url
