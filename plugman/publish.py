"""Checking a plugin or marketplace for its author, and tagging a release.

Errors are what would stop a user's install. Warnings are mistakes that a plugin loads with. They
include what `claude plugin validate --strict` finds, and a test compares the two.
"""

import difflib
import posixpath
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from plugman.context import ProjectState
from plugman.model.catalog import (
    CATALOG_PATH,
    RESERVED,
    Catalog,
    Revision,
    check_new_marketplace_name,
    release_tag,
)
from plugman.model.diagnostics import Code, Diagnostic, Report
from plugman.model.digest import differences
from plugman.model.folders import measure
from plugman.model.ids import Requirement, check_name, is_version
from plugman.model.trees import File, find, find_file, inner_path, name_some
from plugman.plugin import schema
from plugman.plugin.components import HOOK_EVENTS, Components, hooks_in
from plugman.plugin.markdown import MarkdownComponents, Part
from plugman.plugin.plugin import MANIFEST_PATH, Plugin
from plugman.plugin.validation import check_loadable
from plugman.policy.rules import name_fault
from plugman.resolve.marketplaces import Marketplaces
from plugman.resolve.provider import MarketplaceProvider
from plugman.resolve.solver import Chosen, solve
from plugman.sources.fetch import Fetcher
from plugman.sources.local import STANDALONE, AuthorFolder, Subject
from plugman.system.checkout import Checkout
from plugman.system.documents import Json, as_list, as_object, canonical_json, parse_json_object
from plugman.system.errors import Invalid, PlugmanError, Unreachable
from plugman.system.files import read_if_present

AUTHOR_CODES = {
    "unreadable": Code("The catalog or the manifest cannot be read"),
    "catalog": Code("The catalog has a mistake"),
    "entry": Code("A catalog entry has a mistake"),
    "renames": Code("A rename leads to no plugin"),
    "unlisted": Code("The catalog lacks a plugin's folder"),
    "not-loadable": Code("Claude Code would not load the plugin"),
    "empty": Code("The plugin has no manifest and no components"),
    "part-skipped": Code("Claude Code would skip a part of the plugin"),
    "manifest": Code("The plugin's manifest has a mistake"),
    "layout": Code("A file is missing, or lies where it is not read"),
    "link": Code("A link leads nowhere, or out of the marketplace"),
    "hook": Code("A hook has a mistake"),
    "server": Code("A server or monitor has a mistake"),
    "front-matter": Code("A skill's, command's or agent's front matter has a mistake"),
    "version": Code("The version is not semantic, or differs from the entry's"),
    "unreleased-change": Code("A released version has changed", "raise the version"),
    "dependency": Code("The dependencies cannot be resolved, or were not checked"),
    "untrusted": Code("A dependency crosses marketplaces without permission"),
}
_OF_THE_CATALOG = ("catalog", "entry", "renames", "untrusted")

# The ending that a file needs in order to be read. No file will do for `skills`.
_ENDINGS = {
    "skills": "/",
    "commands": ".md",
    "agents": ".md",
    "outputStyles": ".md",
    "workflows": ".js",
    "themes": ".json",
    "types": ".d.ts",
}
_AT_THE_ROOT = ("skills", "commands", "agents", "hooks", "output-styles", ".mcp.json", ".lsp.json")
_ROOT = r"\$(?:\{CLAUDE_PLUGIN_ROOT\}|CLAUDE_PLUGIN_ROOT\b)"
_OWN_FILE = re.compile(rf"""{_ROOT}"?/([\w./-]+)(?=["'\s;]|$)""")
_INTERPRETER = re.compile(r"""(?:(?:ba|z)?sh|node|bun|python3?|ruby|perl) +["']?""")
_QUOTED = re.compile(r"""\\.|"(?:\\.|[^"\\])*"|'[^']*'""")
_SECURE_URL = re.compile(
    r"(https|wss)://[^\s/]|(http|ws)://(localhost|127\.[\d.]+|\[::1\])([:/]|$)"
)
_SECRET_HEADER = re.compile("auth|token|key|secret|password|cookie", re.IGNORECASE)
_Locate = Callable[[Diagnostic], tuple[str, int]]


def validate(state: ProjectState, path: Path, *, strict: bool) -> tuple[Report, _Locate]:
    """Check the plugin or marketplace at `path`, as its users' installs would read it.

    Returns the report, and a function that gives each problem's file and line.
    """
    try:
        folder = AuthorFolder(state.home, state.reporter, path)
        subjects = folder.subjects()
    except Invalid as error:
        place = path.resolve()
        files = [place, place / CATALOG_PATH, place / MANIFEST_PATH]
        file = _from_the_top(next(filter(Path.is_file, files), place), Checkout.around(place))
        return Report([_error("unreadable", error.message)]), lambda _: (file, 1)
    report, fetcher = Report([], len(subjects), strict), Fetcher.bare(state)
    if folder.catalog and folder.is_marketplace:
        report.diagnostics += _of_catalog(folder.catalog, folder)
        report.diagnostics += _unlisted(folder.catalog, folder, subjects)
    for subject in subjects:
        report.diagnostics += check_plugin(state, fetcher, folder, subject)
    if folder.checkout and (folder.checkout.common_dir / "shallow").exists():
        report.unchecked.append(
            "changes since each release's tag, because this clone is shallow; "
            "run `git fetch --unshallow --tags`"
        )
    return report, _locator(folder, subjects)


def _locator(folder: AuthorFolder, subjects: Iterable[Subject]) -> _Locate:
    """Return a function that gives the file and line that an author should edit for a problem."""
    roots = {each.name: folder.root / each.path for each in subjects}
    lines = (read_if_present(folder.root / CATALOG_PATH) or b"").split(b"\n")
    entries = {
        name.decode(errors="replace"): number
        for number, line in enumerate(lines, 1)
        for name in re.findall(rb'"name"\s*:\s*"([^"]*)"', line)
    }

    def locate(problem: Diagnostic) -> tuple[str, int]:
        """Return the problem's own file, or else its plugin's manifest, or else its entry."""
        name = problem.subject or ""
        file = roots.get(name, folder.root) / (problem.path or MANIFEST_PATH)
        if folder.catalog and (problem.code in _OF_THE_CATALOG or not file.is_file()):
            return _from_the_top(folder.root / CATALOG_PATH, folder.checkout), entries.get(name, 1)
        return _from_the_top(file, folder.checkout), 1

    return locate


def _from_the_top(file: Path, checkout: Checkout | None) -> str:
    """Return a file's path from the root of its repository, or else its whole path."""
    return (file.relative_to(checkout.root) if checkout else file).as_posix()


def _unlisted(
    catalog: Catalog, folder: AuthorFolder, listed: list[Subject]
) -> Iterator[Diagnostic]:
    """Warn of each plugin that the catalog lacks, in `plugins/` or beside one that it lists."""
    paths, files = {each.path for each in listed}, folder.files()
    for parent in sorted({"plugins", *map(posixpath.dirname, paths - {""})}):
        for manifest in sorted((folder.root / parent).glob(f"*/{MANIFEST_PATH}")):
            path = posixpath.join(parent, name := manifest.parents[1].name)
            # An entry of that name may fetch it by URL. Git may ignore it, or lack its submodule.
            with suppress(Invalid):
                is_listed = path in paths or name in catalog.entries
                if not is_listed and find_file(files, inner := f"{path}/{MANIFEST_PATH}"):
                    yield _not_listed(path)._replace(path=inner)


def _not_listed(path: str) -> Diagnostic:
    return _warning("unlisted", f"the catalog has no entry for `{path}`, so nobody can install it")


def tag(state: ProjectState, path: Path, name: str | None, strict: bool, dry_run: bool) -> Json:
    """Validate a plugin, then tag the current commit as its release, and return both names."""
    folder = AuthorFolder(state.home, state.reporter, path)
    subjects = [each for each in folder.subjects() if name in (None, each.name)]
    if len(subjects) != 1:
        raise Invalid(
            "several plugins are here" if subjects else "no such plugin is here",
            "give one plugin's folder, or name it with `--plugin`",
        )
    subject, checkout = subjects[0], folder.checkout
    if checkout is None:
        raise Invalid(f"`{path}` is not in a git repository", "commit the plugin first")
    diagnostics = check_plugin(state, Fetcher.bare(state), folder, subject)
    if Report(diagnostics, strict=strict).errors:
        details = [each.message for each in diagnostics]
        raise PlugmanError(f"`{subject.name}` is not ready", "fix that first", details=details)
    for each in diagnostics:
        state.reporter.warn(each.message)
    plugin = folder.plugin(subject)[0]
    if plugin.version is None or not is_version(plugin.version):
        raise Invalid(
            f"`{subject.name}` has no semantic version", "set `version` in its plugin.json"
        )
    release = release_tag(subject.name, plugin.version)
    if plugin.version in folder.releases(subject.name):
        raise Invalid(f"`{release}` exists already", "raise the version for a new release")
    commit, committed = checkout.commit("HEAD"), None
    with suppress(Invalid):
        committed = folder.plugin(subject, Revision(commit))[0] if commit else None
    if committed is None or _changes(committed, plugin):
        raise Invalid(f"`{subject.name}` has changes that are not committed", "commit them first")
    if not dry_run:
        checkout.tag(release, f"{subject.name} {plugin.version}")
    return {"tag": release, "commit": commit, "created": not dry_run}


def check_plugin(
    state: ProjectState, fetcher: Fetcher, folder: AuthorFolder, subject: Subject
) -> list[Diagnostic]:
    """Return every problem of one plugin in an author's folder."""
    diagnostics = []
    try:
        check_name(subject.name)
        plugin, links = folder.plugin(subject)
        diagnostics += [_warning("link", each) for each in links]
        diagnostics += _of_files(plugin)
        if folder.catalog and (listed := folder.catalog.entries.get(subject.name)):
            diagnostics += check_entry(listed)
        elif folder.catalog:
            diagnostics.append(_not_listed(subject.path))
        diagnostics += _of_release(folder, subject, plugin)
        diagnostics += _of_dependencies(state, fetcher, folder, plugin)
    except Invalid as error:
        diagnostics.append(_error("not-loadable", error.message))
    return [each._replace(subject=subject.name) for each in diagnostics]


def _of_catalog(catalog: Catalog, folder: AuthorFolder) -> Iterator[Diagnostic]:
    """Yield the problems of a marketplace's catalog and of its entries."""
    document = parse_json_object((folder.root / CATALOG_PATH).read_bytes(), CATALOG_PATH)
    try:
        check_new_marketplace_name(catalog.name)
    except Invalid as error:
        yield _error("catalog", error.message)
    # Only where it is published can tell whether a reserved name is its own.
    if catalog.name not in RESERVED and name_fault(catalog.name, folder.source):
        yield _warning("catalog", f"the name `{catalog.name}` imitates an official marketplace")
    yield from _warnings("catalog", _of_catalog_fields(document))
    if not isinstance(as_object(document.get("owner")).get("name"), str):
        yield _error("catalog", "Claude Code refuses a catalog that has no `owner.name`")
    names = [as_object(each).get("name") for each in document["plugins"]]
    if not all(isinstance(name, str) for name in names):
        yield _error("entry", "an entry has no `name`")
    for name, times in Counter(map(str, filter(None, names))).items():
        if times > 1:
            yield _error("entry", "it is listed twice, and only the first counts", name)
    for name, invalid in catalog.bad_entries().items():
        yield _error("entry", invalid.message, name)
    local = {subject.name for subject in folder.subjects()}
    for name, fields in catalog.entries.items():
        if name not in local:
            yield from (each._replace(subject=name) for each in check_entry(fields))
        if not isinstance(fields.get("author", {}), dict):
            yield _error("entry", "Claude Code's installer needs `author` to be an object", name)
    for name in catalog.renames:
        try:
            if (now := catalog.current_name(name)) is not None and now not in catalog.entries:
                raise Invalid(f"it is renamed to `{now}`, which is not listed")
        except Invalid as error:
            yield _error("renames", error.message, name)


def _of_files(plugin: Plugin) -> Iterator[Diagnostic]:
    """Yield the problems of a plugin's own files."""
    measure(plugin.tree)
    components, parts = Components(plugin), MarkdownComponents(plugin)
    skipped = check_loadable(components)
    skipped += [each.message for each in parts.skipped_parts if each.reason != "missing"]
    yield from (_warning("part-skipped", why) for why in skipped)
    yield from _warnings("manifest", _of_manifest(plugin))
    yield from _warnings("layout", _of_layout(plugin))
    for path, value in components.hook_documents:
        yield from _warnings("hook", _of_hooks(plugin, path, value), path)
    yield from _of_servers(components)
    for part in (described := [*parts.skills, *parts.commands, *parts.agents]):
        yield from _warnings("front-matter", _of_part(part), part.path)
    for part in (found := [*described, *parts.output_styles]):
        for line, message in part.markdown.flaws:
            yield _warning("front-matter", f"`{part.path}`, line {line}: {message}", part.path)
    runs_anything = components.hooks or components.mcp_servers or components.lsp_servers
    if plugin.manifest is None and not (plugin.entry or found or runs_anything):
        yield _error("empty", "it has no `.claude-plugin/plugin.json` and no components")
    version, listed = plugin.version, plugin.entry.get("version")
    if version is not None and not is_version(version):
        yield _warning("version", f"`{version}` is not a semantic version: no range matches it")
    if listed not in (None, version):
        yield _warning("version", f"its entry says {listed}, but its plugin.json {version}")


def _of_release(folder: AuthorFolder, subject: Subject, plugin: Plugin) -> Iterator[Diagnostic]:
    """Yield an error if the plugin has changed since the tag of its version."""
    revision = folder.releases(subject.name).get(plugin.version)
    if revision and (what := _changes(folder.plugin(subject, revision)[0], plugin)):
        message = f"{what} changed since `{revision.tag}`, but the version did not"
        yield _error("unreleased-change", message)


def _changes(old: Plugin, new: Plugin) -> str | None:
    """Name what differs between two copies of a plugin: files, or else its entry."""
    if paths := [path for _, path in differences(measure(old.tree), measure(new.tree))]:
        return name_some(paths, 1)
    return "its entry" if old.entry != new.entry else None


def _of_dependencies(
    state: ProjectState, fetcher: Fetcher, folder: AuthorFolder, plugin: Plugin
) -> Iterator[Diagnostic]:
    """Resolve a plugin's dependencies as an install would, and yield what goes wrong."""
    needs = plugin.dependencies
    if folder.catalog is None:
        for id, _ in (each for each in needs if each.id.marketplace == STANDALONE):
            state.reporter.note(f"`{id.name}` was not checked: validate the marketplace for that")
        needs = tuple(each for each in needs if each.id.marketplace != STANDALONE)
    if not needs:
        return
    sources = {**state.manifest.marketplaces, plugin.id.marketplace: folder.source}
    marketplaces = Marketplaces(fetcher.with_marketplaces(sources))
    provider = MarketplaceProvider(marketplaces, {}, {}, ())
    chosen: Chosen = {}
    try:
        for name in {id.marketplace for id, _ in needs}:
            try:
                marketplaces.source(name)
            except Invalid as error:
                raise Unreachable(error.message) from None
        roots = [Requirement(provider.actual_id(id) or id, range_) for id, range_ in needs]
        chosen = solve(roots, provider).chosen
    except Unreachable as error:
        yield _warning("dependency", f"its dependencies were not checked: {error.message}")
    except PlugmanError as error:
        yield _error("dependency", "; ".join([error.message, *map(str.strip, error.details[-1:])]))
    if folder.catalog:
        reached = {id.marketplace for id in (*chosen, *(each.id for each in needs))}
        for name in sorted(reached - folder.catalog.trusts - {plugin.id.marketplace}):
            message = f"it needs `{name}` in `allowCrossMarketplaceDependenciesOn`"
            yield _error("untrusted", message)


def _of_catalog_fields(document: Json) -> Iterator[str]:
    where = "the catalog"
    yield from _against(schema.CatalogDescriptions, document, where)
    yield from _unknown_keys(document, schema.keys_of(schema.CatalogDescriptions), where)
    if not (document.get("description") or as_object(document.get("metadata")).get("description")):
        yield f"{where} has no `description`"
    if not document["plugins"]:
        yield f"{where} lists no plugins"


def check_entry(fields: Json) -> Iterator[Diagnostic]:
    """Yield warnings about a catalog entry's fields."""
    where = "its catalog entry"
    found = [*_against(schema.EntryDescriptions, fields, where)]
    found += _against(schema.Entry, fields, where)
    known = schema.keys_of(schema.Entry, schema.EntryDescriptions)
    found += _of_fields(fields, known, where)
    if isinstance(fields.get("hooks"), str | list):
        found.append(f"in {where}, `hooks` is read only if it is an object")
    if {"headers", "headersHelper"} & fields.keys():
        source = as_object(fields.get("source"))
        if source.get("source") != "archive":
            found.append(f"in {where}, headers apply only to an `archive` source")
        elif "headersHelper" in fields and "sha256" not in source:
            found.append(f"in {where}, an archive with a `headersHelper` has no `sha256`")
    return _warnings("entry", found)


def _warnings(code: str, messages: Iterable[str], path: str | None = None) -> Iterator[Diagnostic]:
    return (_warning(code, each, path) for each in dict.fromkeys(messages))


def _against(model: Any, value: Any, where: str) -> Iterator[str]:
    """Yield the first way in which the value does not fit the schema, if there is one."""
    if problem := schema.first_error(model, value):
        yield f"in {where}, {problem}"


def _unknown_keys(document: Json, known: Iterable[str], where: str) -> Iterator[str]:
    for key in sorted(document.keys() - known):
        close = "".join(f"; did you mean `{k}`?" for k in difflib.get_close_matches(key, known, 1))
        yield f"in {where}, Claude Code ignores `{key}`{close}"


def _of_fields(document: Json, known: set[str], where: str) -> Iterator[str]:
    """Yield the unknown keys and malformed dependencies of a manifest or an entry."""
    yield from _unknown_keys(document, known | {"dependencies"}, where)
    experimental = as_object(document.get("experimental"))
    yield from _unknown_keys(experimental, schema.keys_of(schema.Experimental), "`experimental`")
    for needed in map(as_object, as_list(document.get("dependencies"))):
        yield from _unknown_keys(needed, ("name", "marketplace", "version"), "`dependencies`")
        if not all(isinstance(each, str) and each for each in needed.values()):
            yield f"in {where}, each field of a dependency must be text"


def _of_manifest(plugin: Plugin) -> Iterator[str]:
    manifest, where = plugin.manifest, f"`{MANIFEST_PATH}`"
    if manifest is None or plugin.other_manifest is not None:
        return
    yield from _against(schema.Descriptions, manifest, where)
    known = schema.keys_of(schema.PluginManifest, schema.Descriptions) - {"strict"} | {"icon"}
    yield from _of_fields(manifest, known, where)
    for key in ("version", "description", "author"):
        if not manifest.get(key):
            yield f"{where} has no `{key}`"
    if not re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", manifest["name"]):
        yield f"the name `{manifest['name']}` is not in kebab-case"
    for key in ("themes", "monitors"):
        if key in manifest:
            yield f"in {where}, `{key}` belongs under `experimental`"


def _of_layout(plugin: Plugin) -> Iterator[str]:
    """Yield the files that lie where Claude Code will not read them, or are missing."""
    for name in _AT_THE_ROOT:
        path = f".claude-plugin/{name}"
        if find(plugin.root, path) and path not in canonical_json(plugin.definition):
            yield f"`{path}` is not read there: move it to the plugin's root"
    if plugin.file("CLAUDE.md"):
        yield "a plugin's `CLAUDE.md` is not loaded: put its instructions in a skill"
    experimental = as_object(plugin.definition.get("experimental"))
    for key, ending in _ENDINGS.items():
        for item in plugin.declared(key) + as_list(experimental.get(key)):
            paths = [as_object(each).get("source") for each in as_object(item).values()] or [item]
            for path in (each for each in paths if isinstance(each, str)):
                yield from _of_path(plugin, key, path, ending)


def _of_path(plugin: Plugin, key: str, path: str, ending: str) -> Iterator[str]:
    try:
        found = find(plugin.root, inner_path(path))
    except Invalid:
        found = None
    if ".." in path:
        yield f"`{path}`, named in `{key}`, holds `..`"
    elif found is None:
        yield f"`{path}`, named in `{key}`, does not exist"
    elif isinstance(found.node, File) and not path.endswith(ending):
        wanted = "a folder" if ending == "/" else f"a folder or a `{ending}` file"
        yield f"`{path}`, named in `{key}`, must be {wanted}"


def _of_hooks(plugin: Plugin, path: str | None, value: Any) -> Iterator[str]:
    """Yield the problems of one hooks file, or of inline hooks if there is no path."""
    where = f"`{path or 'hooks'}`"
    if path:
        yield from _against(schema.HookFile, value, where)
    events = as_object(as_object(value).get("hooks") if path else value)
    yield from _unknown_keys(events, HOOK_EVENTS, where)
    for event in (each for each in events if each in HOOK_EVENTS):
        for group in events[event] if isinstance(events[event], list) else [None]:
            yield from _against(schema.HookGroup, group, f"a {event} hook of {where}")
    for event, _, action in hooks_in(as_object(value).get("hooks", events)):
        if isinstance(command := action.get("command"), str):
            yield from _of_script(plugin, command, f"a {event} hook")
            if "args" not in action and re.search(_ROOT, _QUOTED.sub("", command)):
                yield f"a {event} hook has `${{CLAUDE_PLUGIN_ROOT}}` unquoted, so a space breaks it"


def _of_script(plugin: Plugin, command: str, what: str) -> Iterator[str]:
    """Yield a problem if the script that starts a command is missing or not executable.

    Any other path in the command may be one that it writes.
    """
    if script := _OWN_FILE.search(command):
        before, found = command[: script.start()], find(plugin.root, script[1])
        is_program = before in ("", '"', "'")
        if found is None and (is_program or _INTERPRETER.fullmatch(before)):
            yield f"{what} runs `{script[1]}`, which does not exist"
        elif found and is_program and isinstance(found.node, File) and found.node.kind == "file":
            yield f"{what} runs `{script[1]}`, which is not executable"


def _of_servers(components: Components) -> Iterator[Diagnostic]:
    """Yield warnings about a plugin's MCP servers, LSP servers and monitors."""
    plugin, of_lsp_servers = components.plugin, list[str]()
    for name, server in components.lsp_servers.items():
        of_lsp_servers += _against(schema.LspServer, server, f"the LSP server `{name}`")
    for path, key, messages in (
        (".mcp.json", "mcpServers", list(_of_mcp_servers(components))),
        (".lsp.json", "lspServers", of_lsp_servers),
    ):
        is_there = plugin.file(path) is not None
        if is_there and path not in components.skipped_paths("unreadable"):
            servers = as_object(document := plugin.json(path)).get(key, document)
            messages += _against(dict[str, dict[str, Any]], servers, f"`{path}`")
        yield from _warnings("server", messages, path if is_there else None)
    yield from _warnings("server", _against(schema.Monitors, components.monitors, "its monitors"))


def _of_mcp_servers(components: Components) -> Iterator[str]:
    options = {*as_object(components.plugin.definition.get("userConfig"))}
    for name, server in components.mcp_servers.items():
        where = f"the MCP server `{name}`"
        yield from _against(schema.McpServer, server, where)
        channels = (each for each in components.channels if each.get("server") == name)
        declared = options.union(*(as_object(each.get("userConfig")) for each in channels))
        for key in re.findall(r"\$\{user_config\.([^}]+)\}", canonical_json(server)):
            if key not in declared:
                yield f"{where} uses the option `{key}`, which `userConfig` lacks"
        if server.get("type") in ("sdk", "sse-ide", "ws-ide", "claudeai-proxy"):
            yield f"{where} has the type `{server['type']}`, which is not for plugins"
        url = server.get("url")
        if isinstance(url, str) and not url.startswith("${") and not _SECURE_URL.match(url):
            yield f"the `url` of {where} must start with `https://` or `wss://`"
        for header, value in as_object(server.get("headers")).items():
            if _SECRET_HEADER.search(header) and "${" not in str(value):
                yield f"the header `{header}` of {where} looks like a credential"


def _of_part(part: Part) -> Iterator[str]:
    fields, where = part.markdown.fields, f"`{part.path}`"
    if part.path == MANIFEST_PATH:
        return
    if "description" not in fields:
        yield f"{where} has no {'`description`' if fields else 'front matter'}"
    for key in ("name", "description", "shell"):
        if not isinstance(fields.get(key, ""), str):
            yield f"in {where}, `{key}` must be text"
    if (part.markdown.text("shell") or "bash").lower() not in ("bash", "powershell"):
        yield f"in {where}, `shell` must be `bash` or `powershell`"
    if not all(isinstance(each, str) for each in as_list(fields.get("allowed-tools"))):
        yield f"in {where}, `allowed-tools` must be text, or a list of texts"
    if not isinstance(fields.get("metadata") or {}, dict):
        yield f"in {where}, `metadata` must be a mapping"


def _error(code: str, message: str, name: str | None = None) -> Diagnostic:
    return Diagnostic(code, message, subject=name, severity="error")


def _warning(code: str, message: str, path: str | None = None) -> Diagnostic:
    return Diagnostic(code, message, path=path, severity="warning")
