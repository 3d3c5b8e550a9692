"""Where a plugin counts on Claude Code's own folders, or on the id that it has there."""

import re
from collections.abc import Iterable, Iterator

from plugman.model.diagnostics import Diagnostic
from plugman.model.ids import PluginId, folder_name
from plugman.model.tree.files import Tree

_CODE = (".sh", ".bash", ".ps1", ".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".json")
_PROMPTS = ("skills", "commands", "agents")
_NEVER_RUN = {"node_modules", "test", "tests", "__tests__", "docs", "marketplace.json"}
# `.claude/plugins/cache`, `"$CLAUDE_DIR"/plugins/cache` and `join(home, ".claude", "plugins", …`.
_GAP = r"""["'}]{0,3}(?:/|\\{1,2}|, ?| / )["']?"""
_INNER = rf"plugins{_GAP}(cache|marketplaces|data|installed_plugins\.json)\b"
_FOLDER = rf"(?:\.claude|(?i:claude\w{{0,8}}dir)){_GAP}{_INNER}([^\s`]{{0,200}})"
_COMMAND = r"\b(?:(?:un)?install|update|enable|disable|add) +$"


def host_path_findings(id: PluginId, tree: Tree) -> Iterator[Diagnostic]:
    """The first use only. A search for itself in the cache is none: plugman links it there."""
    own_id = rf"(?<![\w-]){re.escape(str(id))}(?![\w-])"
    for path, text in _texts(tree, b"plugins", str(id).encode()):
        folders = (m for m in _host_folders(text) if not _is_own_search(id, m))
        named = re.finditer(own_id, text) if str(id) in text else ()
        ids = (m for m in named if not _is_in_command(text, m.start()))
        if folder := next(folders, None):
            use = f"Claude Code's `plugins/{folder[1]}`, where plugman does not install it"
        elif next(ids, None):
            use = f"the id `{id}`, which under plugman is `{id.name}@plugman-…`"
        else:
            continue
        yield Diagnostic.of(id, "host-path", f"`{path}` refers to {use}", path)
        return


def searches_the_cache(id: PluginId, tree: Tree) -> bool:
    texts = (text for _, text in _texts(tree, b"plugins"))
    return any(_is_own_search(id, m) for text in texts for m in _host_folders(text))


def _host_folders(text: str) -> Iterable[re.Match[str]]:
    # A pattern that starts with a plain word is searched for many times faster.
    return re.finditer(_FOLDER, text) if re.search(_INNER, text) else ()


def _is_own_search(id: PluginId, match: re.Match[str]) -> bool:
    folder = folder_name(id.name)
    return match[1] == "cache" and match[2].replace('"', "").startswith(f"/*/{folder}/")


def _is_in_command(text: str, start: int) -> bool:
    """Such as the advice to run `/plugin install ID`."""
    return re.search(_COMMAND, text[max(0, start - 20) : start]) is not None


def _texts(tree: Tree, *words: bytes) -> Iterator[tuple[str, str]]:
    """The code and the prompts that hold one of these words."""
    for path, file in sorted(tree.items()):
        parts = path.split("/")
        is_prompt = parts[0] in _PROMPTS and path.endswith(".md")
        is_code = path.endswith(_CODE) or parts[0] in ("bin", "hooks", "scripts")
        if (is_prompt or is_code) and parts[-1] != "README.md" and _NEVER_RUN.isdisjoint(parts):
            data = file.read()
            if any(word in data for word in words):
                yield path, data.decode(errors="replace")
