"""Warnings about an intact plugin: unpinned packages, hidden Unicode and the host's paths."""

import re
import shlex
import sys
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from plugman.model.diagnostics import Diagnostic
from plugman.model.ids import PluginId, folder_name
from plugman.model.trees import Tree
from plugman.plugin.components import Components, read_bundles
from plugman.plugin.hidden import hidden_runs, may_hide
from plugman.plugin.launchers import LAUNCHERS, UV_PYTHON, PackageRequest, launch_of, parse_launch
from plugman.plugin.plugin import Plugin
from plugman.plugin.runs import servers_in
from plugman.project.lock import LockedPlugin, PluginEntry
from plugman.system.documents import as_list, as_object
from plugman.system.errors import Invalid

_CODE = (".sh", ".bash", ".ps1", ".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".json")
_INSTRUCTIONS = (".md", ".mdx", ".markdown", ".txt", "plugin.json", "hooks.json")
_PROMPTS = ("skills", "commands", "agents")
_NEVER_RUN = {"node_modules", "test", "tests", "__tests__", "docs", "marketplace.json"}
# `.claude/plugins/cache`, `"$CLAUDE_DIR"/plugins/cache` and `join(home, ".claude", "plugins", …`.
_GAP = r"""["'}]{0,3}(?:/|\\{1,2}|, ?| / )["']?"""
_INNER = rf"plugins{_GAP}(cache|marketplaces|data|installed_plugins\.json)\b"
_FOLDER = rf"(?:\.claude|(?i:claude\w{{0,8}}dir)){_GAP}{_INNER}([^\s`]{{0,200}})"
_COMMAND = r"\b(?:(?:un)?install|update|enable|disable|add) +$"


def _host_paths(id: PluginId, tree: Tree) -> Iterator[Diagnostic]:
    """Report a plugin's first use of Claude Code's own folders, or of the id that it has there."""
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
    """Return whether a plugin looks for itself in the host's cache, where plugman links it."""
    texts = (text for _, text in _texts(tree, b"plugins"))
    return any(_is_own_search(id, m) for text in texts for m in _host_folders(text))


def _host_folders(text: str) -> Iterable[re.Match[str]]:
    # A pattern that starts with a plain word is searched for many times faster.
    return re.finditer(_FOLDER, text) if re.search(_INNER, text) else ()


def _is_own_search(id: PluginId, match: re.Match[str]) -> bool:
    folder = folder_name(id.name)
    return match[1] == "cache" and match[2].replace('"', "").startswith(f"/*/{folder}/")


def _is_in_command(text: str, start: int) -> bool:
    """Return whether an id stands in advice such as `/plugin install ID`."""
    return re.search(_COMMAND, text[max(0, start - 20) : start]) is not None


def _texts(tree: Tree, *words: bytes) -> Iterator[tuple[str, str]]:
    """Yield the path and text of the code and the prompts that hold one of these words."""
    for path, file in sorted(tree.items()):
        parts = path.split("/")
        is_prompt = parts[0] in _PROMPTS and path.endswith(".md")
        is_code = path.endswith(_CODE) or parts[0] in ("bin", "hooks", "scripts")
        if (is_prompt or is_code) and parts[-1] != "README.md" and _NEVER_RUN.isdisjoint(parts):
            data = file.read()
            if any(word in data for word in words):
                yield path, data.decode(errors="replace")


def findings(locked: PluginEntry, tree: Tree) -> list[Diagnostic]:
    """Return a plugin's findings. With an empty tree, only those that its entry shows."""
    return [*unpinned_packages(locked), *file_findings(locked.id, tree)]


def file_findings(id: PluginId, tree: Tree) -> list[Diagnostic]:
    return [*_hidden_unicode(id, tree), *_host_paths(id, tree)]


def unpinned_packages(locked: PluginEntry) -> Iterator[Diagnostic]:
    """Report each package that a server launches with no exact version and no locked tree."""
    for kind in ("mcp", "lsp"):
        for server in servers_in(locked.namespace, locked.runs, kind):
            if is_locked(locked, kind, server.command):
                continue
            for package in floating_packages(server.command):
                yield unpinned_package(locked.id, kind, server.name, package)


def unpinned_package(id: PluginId, kind: str, server: str, package: str) -> Diagnostic:
    message = (
        f"the {kind.upper()} server `{server}` launches the unpinned "
        f"package `{package}`, which is outside the lock and needs the network"
    )
    return Diagnostic.of(id, "unpinned-package", message)


def _hidden_unicode(id: PluginId, tree: Tree) -> Iterator[Diagnostic]:
    for path, file in sorted(tree.items()):
        if not path.lower().endswith(_INSTRUCTIONS) or "node_modules" in path.split("/"):
            continue
        text = data.decode(errors="replace") if may_hide(data := file.read()) else ""
        runs = hidden_runs(text)
        if first := next(runs, None):
            line = text.count("\n", 0, first.start()) + 1
            others = len(first[0]) - 1 + sum(len(run[0]) for run in runs)
            character = first[0][0]
            name = f"U+{ord(character):04X} {unicodedata.name(character, '')}".rstrip()
            message = (
                f"`{path}` holds invisible or direction-changing Unicode: "
                f"{name} at line {line}{f', and {others:,} more' if others else ''}"
            )
            yield Diagnostic.of(id, "hidden-unicode", message, path)


# The arguments of those beyond `LAUNCHERS` are not parsed: each is known to need the network, but
# not whether it pins what it downloads.
_FETCHERS = (
    *LAUNCHERS,
    *("npm i", "npm ci", "npm install", "bun install", "pip install", "pip3 install"),
    *("go run", "deno run", "docker run", "podman run", "curl", "wget"),
)
_WRAPPERS = ("sh", "bash", "zsh", "dash", "cmd", "powershell", "pwsh", "env", "exec")
_NODE_VALUED = frozenset(
    ["--registry", "--cache", "--prefix", "--loglevel", "--userconfig", "--node-options", "-w"]
) | {"--workspace", "-c", "--call", "--shell"}
_PYTHON_VALUED = frozenset(
    ["-p", "--python", "-i", "--index", "--index-url", "--default-index", "--extra-index-url"]
) | {
    *("-f", "--find-links", "-c", "--constraints", "--overrides", "--with-requirements"),
    *("--with-editable", "--env-file", "--directory", "--project", "--cache-dir", "--pip-args"),
    *("--prerelease", "--resolution", "--index-strategy", "--exclude-newer", "--config-file"),
    *("--python-preference", "--refresh-package", "--link-mode", "--color"),
}
_LOCAL = re.compile(r"[./~]|file:|[A-Za-z]:[\\/]|\$\{?CLAUDE_(PLUGIN|PROJECT)_")
_AT_COMMIT = re.compile(r"[@#][0-9a-f]{40}\b")
_EXACT_NPM = re.compile(r".@[=v]?[0-9]+\.[0-9]+\.[0-9]+([-+][\w.+-]+)?$")
_LAUNCHER = re.compile(rf"""(?:^|[\s/\\;&|("'])({"|".join(_FETCHERS)})(?:\.cmd|\.exe)?(?:\s|$)""")
_NOT_LAUNCHERS = ("curl", "wget")
_OWN_FILE = re.compile(r"\$\{?CLAUDE_PLUGIN_ROOT\}?/([^\s\"';&|]+)")
_SHELL = re.compile(rb"#!.*\b(ba|da|z)?sh\b")
_SCRIPT_RUNNERS = ("npm", "bun", "pnpm", "yarn")


def is_locked(entry: PluginEntry, kind: str, command: Sequence[str]) -> bool:
    """Whether the lock holds the packages that this server of the plugin launches."""
    trees = entry.packages if isinstance(entry, LockedPlugin) and kind == "mcp" else ()
    launch = parse_launch(command) if trees else None
    return launch is not None and any(each.request == launch.request for each in trees)


def floating_packages(command: Sequence[str]) -> Iterator[str]:
    """Yield the packages that this command runs without pinning an exact version."""
    words = list(command)
    if words and _program(words[0]) in _WRAPPERS:
        words = [word for each in words for word in _split(each)]
        starts = range(1, len(words))
    else:
        starts = range(len(words[:1]))
    for start in starts:
        program = _program(words[start])
        for launcher, ecosystem in LAUNCHERS.items():
            if launcher.split()[0] != program:
                continue
            is_exact = _EXACT_NPM.search if ecosystem == "npm" else _is_exact_in_python
            for package in _packages(words, start, launcher):
                if not (_LOCAL.match(package) or _AT_COMMIT.search(package) or is_exact(package)):
                    yield package


def _program(word: str) -> str:
    return re.sub(r"\.(cmd|exe)$", "", re.split(r"[\\/]", word)[-1].lower())


def _split(script: str) -> list[str]:
    lexer = shlex.shlex(script, posix=True, punctuation_chars=";&|")
    lexer.whitespace_split, lexer.commenters = True, ""
    try:
        return list(lexer)
    except ValueError:
        return script.split()


def _packages(words: list[str], start: int, launcher: str) -> list[str]:
    """Return the packages that the launcher at `start` names, if it has its subcommand."""
    is_node, subcommand = LAUNCHERS[launcher] == "npm", launcher.split()[1:]
    naming = ("-p", "--package") if is_node else ("--from", "--spec")
    adding = () if is_node else ("--with", "-w")
    named: list[str] = []
    added: list[str] = []
    rest = (words[index] for index in range(start + 1, len(words)))
    for word in rest:
        if not word.startswith("-"):
            if not subcommand:
                # What `uv run` is given to run is the plugin's own.
                if launcher == "uv run":
                    return added
                is_python = launcher.startswith("uv") and re.fullmatch(UV_PYTHON, word)
                return (named if named or is_python else [word]) + added
            if word != subcommand.pop(0):
                return []
            continue
        option, equals, value = word.partition("=")
        if option in ("--no-install", "--no"):
            return []
        if option in (*naming, *adding, *(_NODE_VALUED if is_node else _PYTHON_VALUED)):
            value = value if equals else next(rest, "")
            named += [value] * (option in naming)
            added += [value] * (option in adding)
    return [] if subcommand else named + added


def _is_exact_in_python(package: str) -> bool:
    from packaging.requirements import InvalidRequirement, Requirement

    try:
        # uv spells an exact version `name@1.2`.
        specifiers = Requirement(re.sub(r"@(?=v?[0-9])", "==", package)).specifier
    except InvalidRequirement:
        return False
    return any(each.operator in ("==", "===") and "*" not in each.version for each in specifiers)


def start_up_downloads(locked: LockedPlugin, tree: Tree) -> Iterator[str]:
    """Describe the servers and hooks that download something that the lock does not hold."""
    return (text for text, _ in _downloads(locked, locked.plugin(tree)))


def lockable_launches(
    locked: LockedPlugin, components: Components
) -> tuple[set[PackageRequest], list[str]]:
    """Return what an unlocked plugin's servers ask for, and describe its other downloads."""
    launches = {
        (launch.request, launch_of(components.mcp_servers.get(each.name, {})) is not None)
        for each in servers_in(locked.namespace, locked.runs)
        if (launch := parse_launch(each.command))
    }
    requests = {request for request, _ in launches if (request, False) not in launches}
    others = [
        text
        for text, command in _downloads(locked, components.plugin)
        if not ((launch := parse_launch(command)) and launch.request in requests)
    ]
    return requests, others


def unlocked_downloads(locked: LockedPlugin, plugin: Plugin) -> Iterator[Diagnostic]:
    """Report the downloads that `unpinned-package` does not, less images named by digest."""
    for text, command in _downloads(locked, plugin):
        if not any(floating_packages(command)) and not any("@sha256:" in w for w in command):
            detail = f"{text}, and what that downloads is outside the lock"
            yield Diagnostic.of(locked.id, "unlocked-download", detail)
    for script in (each for tree in locked.packages for each in tree.scripts):
        if script.event == "build":
            yield Diagnostic.of(locked.id, "unlocked-download", f"its package {script}")


def _downloads(locked: LockedPlugin, plugin: Plugin) -> Iterator[tuple[str, list[str]]]:
    """Yield a description of each unlocked download, and its command if it is a server's."""
    for kind, name, words in _servers(locked, plugin):
        command = list(map(str, words))
        launcher = _LAUNCHER.search("\n".join(_lines_run(plugin, command)))
        if launcher and not is_locked(locked, kind, command):
            yield f"its {kind.upper()} server `{name}` starts with `{launcher[1]}`", command
    hooks = {
        f"its {run.name} hook runs `{launcher}`"
        for run in locked.runs
        if run.kind == "hook"
        for launcher in _LAUNCHER.findall("\n".join(_lines_run(plugin, [run.text])))
        if launcher not in _NOT_LAUNCHERS
    }
    yield from ((text, []) for text in sorted(hooks))


def _servers(locked: LockedPlugin, plugin: Plugin) -> Iterator[tuple[str, str, Sequence[object]]]:
    for kind in ("mcp", "lsp"):
        for server in servers_in(locked.namespace, locked.runs, kind):
            yield kind, server.name, server.command
    for bundle in read_bundles(Components(plugin)):
        launch = bundle.launch(sys.platform)
        yield "mcp", bundle.name, [launch.get("command"), *as_list(launch.get("args"))]


def _lines_run(plugin: Plugin, command: list[str]) -> Iterator[str]:
    """Yield a command, and the lines of the plugin's shell and package scripts that it names."""
    yield (line := " ".join(command))
    if command and command[0] in _SCRIPT_RUNNERS:
        with suppress(Invalid):
            scripts = as_object(as_object(plugin.json("package.json")).get("scripts"))
            yield from (str(scripts[word]) for word in command if word in scripts)
    for path in _OWN_FILE.findall(line):
        file = plugin.file(path)
        start = next(iter(file.chunks()), b"") if file else b""
        if path.endswith(".sh") or _SHELL.match(start):
            lines = start.decode(errors="replace").splitlines()
            yield from (each for each in lines if not each.lstrip().startswith(("#", "echo ")))
