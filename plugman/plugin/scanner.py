"""Finding everything that a plugin, or a project's own agent files, run or are allowed to.

Where Claude Code's reading of a file is in doubt, every reading is listed. What cannot be read at
all is listed as `unreadable`, and counts as code. Whenever the same files would give other runs,
raise `SCANNER` in runs.py.

markdown.py reads malformed front matter leniently. This module is strict: YAML parsers disagree, so
front matter outside a plain subset is listed whole, as `unreadable`.
"""

import posixpath
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeAlias

from plugman.model.digest import Artifact, sha256
from plugman.model.folders import read_chunks
from plugman.model.ids import PluginId, is_version
from plugman.model.trees import File, Tree, find, fold_case, join
from plugman.plugin.components import JSON_FILES, CapabilityPlugin, Components, hooks_in
from plugman.plugin.launchers import parse_launch
from plugman.plugin.markdown import SKILL_FILE, parse_markdown, plain_yaml, split_items
from plugman.plugin.plugin import HOOKS_PATH, SERVERS_PATH, Plugin
from plugman.plugin.runs import Run, describe_action
from plugman.system import limits
from plugman.system.documents import Json, as_list, as_object, canonical_json
from plugman.system.errors import Invalid

Declared: TypeAlias = tuple[Run, Json]
"""A run and its whole declaration, which is empty if the run says it all."""

_SETTINGS = ("mcpServers", "permissionMode", "shell")
_PRIVILEGED = ("hooks", "allowed-tools", *_SETTINGS)

_OPENING = re.compile(r"[\s\ufeff]*+---(?=[\s\ufeff])")
_CLOSING = re.compile(r"^---[ \t]*$", re.MULTILINE)
_KEY = re.compile(r"""(["']?)([\w.$-]++)\1[ \t]*+:""")
# Parsers disagree on which of these end a line or a document.
_ODD_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ufeff]")
# These let a line spell a key otherwise than as itself.
_ODD_START = re.compile(r"""[?:"'&*!\[{,%|>\s]|<<|\.\.\.""")
_INDENTED_KEY = re.compile(
    rf"""\s++(?:["']?(?:{"|".join(_PRIVILEGED)})["']?\s*+:|"[^"\\]*+\\[^"]*+"\s*+:|\?\s|<<\s*+:)"""
)
_SUSPECT_KEY = re.compile(
    r"hook|shell|^exec|^(pre|post|on)?.?(run|script|command)s?$|^allowed.?tools|mcp.?server"
    r"|permission|__proto__",
    re.IGNORECASE,
)
_NESTED_COMMAND = re.compile(r"""(?:^[ \t-]++|[{,][ \t]*+)["']?command["']?:""", re.MULTILINE)

# Arguments and variables are filled in first, and an empty one joins what stands around it.
_GAP = r"(?:\$\{[^{}`\s]*+\}|\$[\w-]++(?:\[\d+\])?)*+"
_INLINE_SHELL = re.compile(rf"!(?={_GAP}`([^`]++)`)")
_SHELL_BLOCK = re.compile(rf"`{_GAP}`{_GAP}`{_GAP}!((?:[^`]++|`(?!``))*+)")
_LOOK_BACK = 200
_SCRIPTS = (".js", ".mjs", ".cjs", ".ts", ".mts")

PROJECT = PluginId(".claude", "project")
"""What stands for a project's own agent files. No plugin can have this id."""
_PROJECT_SETTINGS = (".claude/settings.json", ".claude/settings.local.json")


def scan(components: Components) -> tuple[Run, ...]:
    """Return a plugin's runs as a lock lists them: sorted, distinct, with credentials masked."""
    return tuple(sorted({run.masked() for run, _ in declarations(components)}))


def declarations(components: Components) -> Iterator[Declared]:
    """Yield each run as written, with the whole declaration that it sums up."""
    files = _Files(components.plugin)
    yield from _configured(components)
    yield from _ambiguous(components, files)
    yield from _markdown(files)
    for path, _ in files.below("workflows"):
        if path.lower().endswith(_SCRIPTS):
            yield Run("workflow", text=path), {}


def project_plugin(tree: Tree) -> Plugin:
    """Describe a project's `.claude` and `.mcp.json` as a plugin, so that they can be scanned."""
    plugin = Plugin(PROJECT, tree, "{}")
    paths = [_Files(plugin).spelled(name) for name in _PROJECT_SETTINGS]
    settings: Json = {}
    for path, mark in zip(paths, ("", "(local) "), strict=True):
        # A file that cannot be parsed is listed as `unreadable`, since it is named for its hooks.
        with suppress(Invalid):
            settings |= {f"{mark}{key}": v for key, v in _settings(as_object(plugin.json(path)))}
    folders = {kind: f"./.claude/{kind}" for kind in ("skills", "commands", "agents")}
    entry = folders | {"hooks": [f"./{path}" for path in paths], "settings": settings}
    return Plugin(PROJECT, tree, canonical_json(entry))


def _settings(document: Json) -> Iterator[tuple[str, object]]:
    """Yield each setting but the hooks. Every permission rule and variable is one of its own."""
    for key, value in document.items():
        if key in ("permissions", "env", "enabledPlugins") and isinstance(value, dict):
            for name, inner in value.items():
                if isinstance(inner, list):
                    yield from ((f"{key}.{name} {rule}", True) for rule in inner)
                else:
                    yield f"{key}.{name}", inner
        elif key not in ("hooks", "$schema"):
            yield key, value


def project_servers(root: Path) -> list[Run]:
    """List the MCP servers in a project's `.mcp.json` and in its agents' front matter.

    Each one's `where` is its file. A file that cannot be read is listed as `unreadable`.
    """
    paths = [root / SERVERS_PATH, *sorted((root / ".claude/agents").rglob("*.md"))]
    found = []
    for path in (each for each in paths if each.is_file()):
        name, file = path.relative_to(root).as_posix(), File("file", partial(read_chunks, path))
        if name == SERVERS_PATH:
            runs = scan(Components(Plugin(PROJECT, {name: file}, "{}")))
        else:
            runs = tuple(_agents_servers(file.read().decode(errors="replace")))
        found += [run._replace(where=name).masked() for run in runs]
    return found


def _agents_servers(text: str) -> Iterator[Run]:
    """Yield the servers that an agent defines. One that it only names is defined elsewhere."""
    for item in as_list(parse_markdown(text).fields.get("mcpServers")):
        for name, config in as_object(item).items():
            if isinstance(config, dict):
                yield Run.server("mcp", name, config)


def exact_packages(server: Run) -> list[Artifact]:
    """Return the packages that a server's command launches at one exact version."""
    if (launch := parse_launch(server.command)) is None:
        return []
    wanted = ((name, spec.lstrip("=")) for name, spec in launch.request.wanted.items())
    is_exact = is_version if launch.request.kind == "npm" else re.compile(r"\d[\w.+!]*").fullmatch
    return [
        Artifact(launch.request.kind, name, spec, None) for name, spec in wanted if is_exact(spec)
    ]


def _configured(components: Components) -> Iterator[Declared]:
    yield from ((Run.hook(*hook), hook.action) for hook in components.hooks)
    yield from ((Run("mod", text=path), {}) for path in components.mods)
    for kind, servers in (("mcp", components.mcp_servers), ("lsp", components.lsp_servers)):
        yield from ((Run.server(kind, name, each), each) for name, each in servers.items())
    yield from ((Run("bundle", text=location), {}) for location in components.bundles)
    for each in components.monitors:
        yield Run("monitor", str(each.get("name")), describe_action(each)), each
    for each in components.channels:
        yield Run("channel", text=str(each.get("server"))), each
    for key, value in components.settings.items():
        yield Run("setting", key, canonical_json(value)), {}
    for path, file in components.plugin.tree.items():
        if file.kind == "exec":
            yield Run("executable", text=path), {}
    if declared := CapabilityPlugin.of(components.plugin):
        config = {"url": declared.server.get("server_url", "")}
        yield Run.server("capabilities", declared.id, config), declared.server
        texts = (p if isinstance(p, str) else canonical_json(p) for p in declared.permissions)
        yield from ((Run("permission", text=text), {}) for text in texts)


def _ambiguous(components: Components, files: "_Files") -> Iterator[Declared]:
    """Yield what else the JSON files hold, which Claude Code may read otherwise than we do."""
    for path, value in components.hook_documents:
        if path is None and "hooks" in as_object(value):
            yield from ((Run.hook(*h, "plugin.json"), h.action) for h in hooks_in(value))
    for hook in hooks_in(components.foreign_hooks.get("hooks")):
        yield Run.hook(*hook, HOOKS_PATH), hook.action
    for kind, path, name, config in components.ignored_servers:
        yield Run.server(kind, name, config, path or "plugin.json"), config
    for path in map(files.spelled, components.skipped_paths("unreadable")):
        if file := components.plugin.file(path):
            yield _unreadable(path, file, "it cannot be parsed")
    for path in (*JSON_FILES, *components.skipped_paths("missing")):
        spelled = files.spelled(path)
        if spelled != path and (file := components.plugin.file(spelled)):
            yield _unreadable(spelled, file, f"it is `{path}` on a disk that ignores case")


def _markdown(files: "_Files") -> Iterator[Declared]:
    for path, name in files.skills():
        yield from _markdown_file(files.plugin, path, f"skill {name}")
    for kind in ("command", "agent"):
        for path, name in files.below(f"{kind}s"):
            if path.lower().endswith(".md"):
                yield from _markdown_file(files.plugin, path, f"{kind} {name[:-3]}")
    for table in map(as_object, files.plugin.declared("commands")):
        for name, value in table.items():
            about, where = as_object(value), f"command {name}"
            if isinstance(content := about.get("content"), str):
                yield from scan_markdown(content, where)
            if isinstance(source := about.get("source"), str):
                yield from _markdown_file(files.plugin, files.spelled(source), where)
            if tools := as_list(about.get("allowedTools")):
                yield tool_grant(map(str, tools), where)


def _markdown_file(plugin: Plugin, path: str, where: str) -> Iterator[Declared]:
    if file := plugin.file(path):
        if len(data := file.read()) > limits.DOCUMENT_BYTES:
            yield _unreadable(path, file, "it is too large")
        else:
            yield from scan_markdown(data.decode(errors="replace"), where)


def _unreadable(path: str, file: File, reason: str) -> Declared:
    return Run("unreadable", path, reason), {"sha256": sha256(file.chunks())}


class _Files:
    """Every file that may load as a component, on any disk, even if another hides it by name."""

    def __init__(self, plugin: Plugin) -> None:
        self.plugin = plugin
        self._listings: dict[tuple[str, ...], dict[str, str]] = {}

    def spelled(self, written: str) -> str:
        """Return the path that this one opens on a disk that ignores case."""
        path = ""
        for name in posixpath.normpath(written.replace("\\", "/")).split("/")[: limits.PATH_DEPTH]:
            if name != ".":
                path = join(path, self._listing(path).get(fold_case(name), name))
        return path

    def skills(self) -> Iterator[tuple[str, str]]:
        """Yield each skill's path, and its folder's name."""
        folders = {""}
        for start in self._starts("skills"):
            folders |= {start, *(join(start, name) for name in self._listing(start).values())}
        for folder in folders:
            if file := self._listing(folder).get(fold_case(SKILL_FILE)):
                yield join(folder, file), posixpath.basename(folder) or self.plugin.namespace

    def below(self, key: str) -> Iterator[tuple[str, str]]:
        """Yield the path of each file of one kind, and a name such as `git:push.md`."""
        pending, entered = [(start, "") for start in self._starts(key)], set()
        while pending:
            path, name = pending.pop()
            found = find(self.plugin.root, path)
            if found and isinstance(found.node, File):
                yield path, name or posixpath.basename(path)
            elif found and found.parts not in entered:
                entered.add(found.parts)
                children = sorted(self._listing(path).values())
                pending += [(join(path, c), f"{name}:{c}" if name else c) for c in children]

    def _starts(self, key: str) -> list[str]:
        written = (each for each in (key, *self.plugin.declared(key)) if isinstance(each, str))
        return sorted(set(map(self.spelled, written)))

    def _listing(self, path: str) -> dict[str, str]:
        """Return the names in a folder, by their case-folded forms."""
        found = find(self.plugin.root, path)
        if found is None or isinstance(found.node, File):
            return {}
        if found.parts not in self._listings:
            self._listings[found.parts] = {fold_case(name): name for name in found.node}
        return self._listings[found.parts]


class _Unreadable(Exception):
    """Claude Code may read this front matter otherwise than we do."""


def scan_markdown(text: str, where: str) -> Iterator[Declared]:
    """Yield a document's inline shell commands, and its front matter's hooks and grants."""
    for command in _shell_commands(text):
        yield Run("shell", text=command.strip(), where=where), {}
    for block in _front_matter(text.replace("\r\n", "\n")):
        try:
            yield from [each for field in _fields(block) for each in _of_field(*field, where)]
        except _Unreadable:
            yield Run("unreadable", "front matter", block.strip("\n"), where), {}


def tool_grant(tools: Iterable[str], where: str) -> Declared:
    return Run("allowed-tools", text=", ".join(sorted(set(tools))), where=where), {}


def _shell_commands(text: str) -> Iterator[str]:
    if "!" not in text:
        return
    for match in _INLINE_SHELL.finditer(text):
        start = max(0, match.start() - _LOOK_BACK)
        word = f"{text[start : match.start()]}!".replace("\ufeff", " ").rsplit(None, 1)[-1][:-1]
        if not word or "$" in word or word.endswith("---") or len(word) == _LOOK_BACK:
            yield match[1]
    yield from _SHELL_BLOCK.findall(text)


def _front_matter(text: str) -> set[str]:
    """Return both readings of the front matter: to the first `---`, and to a whole such line."""
    opening = _OPENING.match(text)
    if opening is None:
        return set()
    start = opening.end()
    closing = _CLOSING.search(text, start)
    ends = (text.find("---", start), closing.start() if closing else -1)
    return {text[start:end] for end in ends if end >= 0}


def _fields(block: str) -> Iterator[tuple[str, str]]:
    """Yield each key of the front matter, and its value as written."""
    if _ODD_CHARACTER.search(block):
        raise _Unreadable
    fields: list[tuple[str, list[str]]] = []
    for line in block.split("\n"):
        if key := _KEY.match(line):
            fields.append((key[2], [line[key.end() :]]))
        elif not fields:
            if _ODD_START.match(line) and line.strip(" \t")[:1] not in ("", "#"):
                raise _Unreadable
        elif line.startswith((" ", "\t")):
            if fields[-1][0] != "hooks" and _INDENTED_KEY.match(line):
                raise _Unreadable
            fields[-1][1].append(line)
        elif _ODD_START.match(line):
            raise _Unreadable
        else:
            fields[-1][1].append(line)
    return ((key, "\n".join(lines)) for key, lines in fields)


def _of_field(key: str, written: str, where: str) -> Iterator[Declared]:
    """Yield what one key of the front matter runs or grants."""
    if key == "hooks":
        yield from _hooks(written, where)
    elif key == "allowed-tools":
        if tools := _tools(written):
            yield tool_grant(tools, where)
    elif key in _SETTINGS:
        if re.search(r"(?<![\w/.])\*\S", written):
            raise _Unreadable
        yield Run("setting", key, written.strip(), where), {}
    elif _SUSPECT_KEY.search(key) or (key != "description" and _NESTED_COMMAND.search(written)):
        yield Run("unreadable", key, written.strip(), where), {}


def _hooks(written: str, where: str) -> Iterator[Declared]:
    document = plain_yaml(f"hooks:{written}\n")
    if not isinstance(document, dict) or document.keys() != {"hooks"}:
        raise _Unreadable
    events = document["hooks"]
    hooks = list(hooks_in(events))
    yield from ((Run.hook(*hook, where), hook.action) for hook in hooks)
    groups = [group for each in as_object(events).values() for group in as_list(each)]
    if events and not (hooks and all("hooks" in as_object(group) for group in groups)):
        yield Run("unreadable", "hooks", written.strip(), where), {}


def _tools(written: str) -> list[str]:
    """Return the tools in `allowed-tools`. Comments count, as Claude Code may quote the line."""
    words = (word.strip("[]\"'") for word in split_items(" ".join(written.split())))
    tools = [word for word in words if word not in ("", "-", "|", "|-", ">", ">-")]
    is_quoted = '"' in written or "'" in written
    aliases = (tool for tool in tools if re.match(r"[&!{]|\*.", tool))
    if any(aliases) or (is_quoted and "\\" in written):
        raise _Unreadable
    return tools
