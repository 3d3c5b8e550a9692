"""Shims: the scripts that start a server from its locked package, in place of `npx` or `uvx`."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from plugman.model.trees import File, find, inner_path
from plugman.plugin.components import Components, is_bundle
from plugman.plugin.launchers import (
    Launch,
    launch_of,
)
from plugman.plugin.plugin import MANIFEST_PATH, SERVERS_PATH, Plugin
from plugman.project.launched import LockedPackage
from plugman.system.documents import Json, as_list, as_object, pretty_json
from plugman.system.errors import Invalid
from plugman.system.text import Expander

_Change = Callable[[Json], Json]

SHIMS = ".plugman-shims"
OWN_PATH = "PLUGMAN_SERVER_PATH"
"""The variable that carries a server's `PATH` past its shim."""

_ROOT = "${CLAUDE_PLUGIN_ROOT}"

# A plugin's folder is four levels into a seed, and five into `PLUGMAN_HOME`.
_SH = """\
#!/bin/sh
# Written by plugman. It starts the locked package, and downloads nothing.
PATH=${own_path}
unset {own_path}
top=${{0%/*}}/../../../../../..
[ -f "$top/plugman-seed.json" ] || top=$top/..
if [ ! -f "$top/packages/{key}/start" ]; then
  echo 'plugman: {package} is not installed; run `plugman sync`' >&2
  exit 127
fi
shift {count}
exec "$top/packages/{key}/start" "$@"
"""
# `shift` does not change `%*`, so `start.cmd` is told how many arguments to drop.
_CMD = """\
@echo off
rem Written by plugman. It starts the locked package, and downloads nothing.
set "PATH=%{own_path}%"
set "{own_path}="
set "PLUGMAN_TOP=%~dp0..\\..\\..\\..\\..\\.."
if not exist "%PLUGMAN_TOP%\\plugman-seed.json" set "PLUGMAN_TOP=%PLUGMAN_TOP%\\.."
if not exist "%PLUGMAN_TOP%\\packages\\{key}\\start.cmd" (
  echo plugman: {package} is not installed; run `plugman sync` 1>&2
  exit /b 127
)
set "PLUGMAN_SKIP={count}"
set "PLUGMAN_TOP=" & "%PLUGMAN_TOP%\\packages\\{key}\\start.cmd" %*
""".replace("\n", "\r\n")


class Shims(NamedTuple):
    """The step of a transform that adds scripts to stand in for `npx` or `uvx`.

    A server keeps its name, command and arguments, which administrators' lists match. Only its
    `PATH` changes, to a folder that holds the shim alone, so that a missing shim starts nothing.
    The shim restores `PATH`, drops the launcher's arguments and runs `packages/<key>/start`, in
    `PLUGMAN_HOME` or in the seed. This step comes last, and is neither scanned nor reviewed.
    """

    packages: tuple[LockedPackage, ...]

    @property
    def inputs(self) -> Json:
        return {"shims": _SH + _CMD, "packages": {str(p.request): p.key for p in self.packages}}

    def apply(self, plugin: Plugin) -> tuple[dict[str, File | None], Json]:
        edits = _server_edits(plugin, self._server)
        for server in Components(plugin).mcp_servers.values():
            if found := self._locked(server):
                edits |= _scripts(*found)
        return {**edits}, self.declare(plugin.entry)

    def declare(self, entry: Json) -> Json:
        """A catalog entry whose servers start through their shims."""
        return _in_definition(entry, self._server)

    def _server(self, server: Json) -> Json:
        if (found := self._locked(server)) is None:
            return server
        env, folder = as_object(server.get("env")), f"{_ROOT}/{_folder(*found)}"
        return server | {"env": env | {"PATH": folder, OWN_PATH: env.get("PATH", "${PATH}")}}

    def _locked(self, server: Json) -> tuple[Launch, LockedPackage] | None:
        if (launch := launch_of(server)) is None:
            return None
        return next(((launch, p) for p in self.packages if p.request == launch.request), None)


def expanded(working_copy: Plugin, root: str, path: str) -> dict[str, File]:
    """The files to replace for a host that expands no variable in a server's `env`."""

    def change(server: Json) -> Json:
        if OWN_PATH not in (env := as_object(server.get("env"))):
            return server
        expand = Expander({"CLAUDE_PLUGIN_ROOT": root, "PATH": path})
        return server | {"env": env | expand({key: env.get(key) for key in ("PATH", OWN_PATH)})}

    return _server_edits(working_copy, change)


def _folder(launch: Launch, package: LockedPackage) -> str:
    return f"{SHIMS}/{package.key[:12]}-{launch.own_arguments}"


def _scripts(launch: Launch, package: LockedPackage) -> dict[str, File]:
    path = f"{_folder(launch, package)}/{launch.launcher}"
    facts = {"key": package.key, "package": package, "count": launch.own_arguments}
    return {
        path: File.of(_SH.format(own_path=OWN_PATH, **facts).encode(), "exec"),
        f"{path}.cmd": File.of(_CMD.format(own_path=OWN_PATH, **facts).encode()),
    }


def _server_edits(plugin: Plugin, change: _Change) -> dict[str, File]:
    edits = {}
    for path, written in _server_files(plugin):
        changed = (_in_definition if path == MANIFEST_PATH else _in_table)(written, change)
        if changed != written and (target := find(plugin.root, path)):
            edits["/".join(target.parts)] = File.of(pretty_json(changed))
    return edits


def _in_definition(definition: Json, change: _Change) -> Json:
    return {k: _in_table(v, change) if k == "mcpServers" else v for k, v in definition.items()}


def _in_table(value: Any, change: _Change) -> Any:
    if isinstance(value, list):
        return [_in_table(each, change) for each in value]
    if not isinstance(value, dict):
        return value
    if "mcpServers" in value:
        return _in_definition(value, change)
    return {name: change(each) if isinstance(each, dict) else each for name, each in value.items()}


def _server_files(plugin: Plugin) -> Iterator[tuple[str, Any]]:
    """Each JSON file that can declare a server, and its value."""
    declared = as_list(plugin.definition.get("mcpServers"))
    for written in (MANIFEST_PATH, SERVERS_PATH, *declared):
        try:
            if isinstance(written, str) and not is_bundle(written):
                path = inner_path(written)
                if (value := plugin.json(path)) is not None:
                    yield path, value
        except Invalid:
            # The host passes over it too.
            continue
