"""What works after Claude Code's own installer, and needs the user's help after plugman."""

import json
import re
import shlex
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path, PurePath

from plugman.context import ProjectState
from plugman.hosts.base import Caveat
from plugman.hosts.claude.registry import version_folder
from plugman.model.diagnostics import Diagnostic
from plugman.model.ids import folder_name
from plugman.project.lock import PluginEntry
from plugman.store.claude_files import ClaudeFiles, read_settings
from plugman.store.environment import Environment
from plugman.system.documents import as_object

_ROOT = re.compile(r"\$\{?CLAUDE_PLUGIN_ROOT\}?")
_MOD_GUARD = "cc-plugin-sec-default@builtin"
_FILE_RULE = re.compile(r"(Read|Edit|Write)\(")
# plugman switches plugins and carries their options over itself.
_HANDLED = ("enabledPlugins", "pluginConfigs", "extraKnownMarketplaces")


def unquoted_roots(environment: Environment, plugins: list[PluginEntry]) -> Iterator[Caveat]:
    for plugin in plugins:
        commands = (run.text for run in plugin.runs if run.kind in ("hook", "monitor"))
        if " " in str(environment.place_of(plugin)) and any(map(_splits_the_root, commands)):
            yield Caveat(
                f"{plugin.id} leaves `${{CLAUDE_PLUGIN_ROOT}}` unquoted in a command, which will "
                f"fail on the space in `{environment.home.path}`",
                "set `PLUGMAN_HOME` to a path with no space, and run `plugman sync`",
            )


def _splits_the_root(command: str) -> bool:
    try:
        spaced, plain = (shlex.split(_ROOT.sub(root, command)) for root in ("a b", "a"))
    except ValueError:
        return False
    return len(spaced) != len(plain)


def forbidden_code(state: ProjectState, plugins: list[PluginEntry]) -> Iterator[Diagnostic]:
    """Yield the hooks and mods that managed settings keep from running under plugman's ids."""
    managed, rules = state.policy.documents.managed, {}
    for origin, values in managed[::-1]:
        guard = as_object(as_object(values.get("pluginConfigs")).get(_MOD_GUARD))
        if as_object(guard.get("options")).get("allowManagedModsOnly") is True:
            rules["mod"] = f"`{origin}` sets `allowManagedModsOnly`"
        if values.get("allowManagedHooksOnly") is True:
            rules["hook"] = rules["mod"] = f"`{origin}` sets `allowManagedHooksOnly`"
    for plugin in plugins:
        key = state.environment.host_id(plugin.id.name)
        is_forced = any(as_object(e.values.get("enabledPlugins")).get(key) for e in managed)
        for kind in sorted(rules.keys() & {run.kind for run in plugin.runs}):
            if kind == "mod":
                fix = f"ask your administrator to install {plugin.id} through managed settings"
            elif is_forced:
                continue
            else:
                fix = f'ask your administrator to add `"{key}": true` to `enabledPlugins` there'
            message = f"the {kind}s of {plugin.id} will not run: {rules[kind]}"
            yield Diagnostic("code-blocked", message, plugin.id, fix=fix)


def other_copies(environment: Environment, plugins: list[PluginEntry]) -> Iterator[Caveat]:
    copies = defaultdict[str, list[Path]](list)
    for folder in sorted(ClaudeFiles.locate().cache.glob("*/*/*/")):
        if folder.parts[-3] != environment.name:
            copies[folder.parts[-2]].append(folder)
    for plugin in plugins:
        found = copies[folder_name(plugin.id.name)]
        others = [each for each in found if each.name != version_folder(plugin)]
        if not others or not environment.folder_of(plugin).is_dir():
            continue
        from plugman.project.lint import searches_the_cache

        if searches_the_cache(plugin.id, environment.read(plugin).tree):
            yield Caveat(
                f"{plugin.id} looks for itself in Claude Code's cache, and may find another "
                f"version there: `{others[-1]}`",
                "uninstall that copy and delete its folder, or bring both to one version",
            )


def outdated_settings(state: ProjectState, plugins: list[PluginEntry]) -> Iterator[Caveat]:
    """Yield the settings that name a plugin's id or folder as the host's installer has them."""
    files = ClaudeFiles.locate()
    found = {
        (key, text): path
        for path in (files.user_settings, *state.project.claude_settings)
        for name, value in read_settings(path).items()
        if name not in _HANDLED
        for key, text in _strings(name, value)
    }
    for (key, text), path in found.items():
        new = _translate(text, state.environment, files, plugins)
        if new != text and (key, new) not in found:
            yield Caveat(
                f"`{text}` in `{path}` does not apply to the plugins that plugman installs",
                f"add `{json.dumps(new, ensure_ascii=False)}` to `{key}`",
            )


def _strings(key: str, value: object) -> Iterator[tuple[str, str]]:
    """Each string in a list, and each key, with the dotted name of what holds it."""
    if isinstance(value, list):
        yield from ((key, each) for each in value if isinstance(each, str))
    for name, inner in as_object(value).items():
        yield key, name
        yield from _strings(f"{key}.{name}", inner)


def _translate(
    text: str, environment: Environment, files: ClaudeFiles, plugins: list[PluginEntry]
) -> str:
    if "@" not in text and "claude" not in text and "plugins" not in text:
        return text
    envs = environment.folder.parent
    folder = in_file_rule(envs) if _FILE_RULE.match(text) else envs.as_posix()
    cache = f"(?:{_spellings(files.cache)})"
    for plugin in plugins:
        name, marketplace = map(re.escape, plugin.id)
        text = re.sub(
            rf"(?<![\w-])({name})@{marketplace}(?![\w.-])", rf"\1@{environment.name}", text
        )
        name, marketplace = map(folder_name, plugin.id)
        own = rf"{cache}/(?:{marketplace}|\*)/{name}(?:/(?!\*\*)[^/)\s]+)?(?=/)"
        text = f"{folder}/*/plugins/{plugin.id.name}/*".join(re.split(own, text))
    wide = "|".join(map(_spellings, (files.cache, files.plugins, files.config)))
    return folder.join(re.split(rf"(?:{wide})(?=/\*\*?(?:/\*)?\)$)", text))


def in_file_rule(folder: PurePath) -> str:
    """There one slash is the project's root, and Windows's `C:` is `/c`."""
    return "/" + re.sub(r"^(\w):", lambda drive: f"/{drive[1].lower()}", folder.as_posix())


def _spellings(folder: Path) -> str:
    """A pattern for the folder as a permission rule would write it."""
    absolute = f"{re.escape(in_file_rule(folder))}|{re.escape(folder.as_posix())}"
    if not folder.is_relative_to(Path.home()):
        return absolute
    return f"{absolute}|~/{re.escape(folder.relative_to(Path.home()).as_posix())}"
