"""Warnings about an intact plugin: unpinned packages and hidden Unicode."""

from collections.abc import Iterator

from plugman.model.diagnostics import Diagnostic
from plugman.model.lock.entry import PluginEntry
from plugman.model.plugin.runs import servers_in
from plugman.model.tree.files import Tree

_INSTRUCTIONS = (".md", ".mdx", ".markdown", ".txt", "plugin.json", "hooks.json")


def findings(locked: PluginEntry, tree: Tree) -> list[Diagnostic]:
    """With an empty tree, those that the lock entry alone shows."""
    return [*unpinned_packages(locked), *_hidden_unicode(locked, tree)]


def unpinned_packages(locked: PluginEntry) -> Iterator[Diagnostic]:
    from plugman.model.plugin.launchers import floating_packages

    for kind in ("mcp", "lsp"):
        for server in servers_in(locked.namespace, locked.runs, kind):
            for package in floating_packages(server.command):
                message = (
                    f"the {kind.upper()} server `{server.name}` launches the unpinned "
                    f"package `{package}`, which is outside the lock and needs the network"
                )
                yield Diagnostic.of(locked.id, "unpinned-package", message)


def _hidden_unicode(locked: PluginEntry, tree: Tree) -> Iterator[Diagnostic]:
    from plugman.model.plugin.hidden_unicode import hidden_runs, name_of

    for path, file in sorted(tree.items()):
        if not path.lower().endswith(_INSTRUCTIONS) or "node_modules" in path.split("/"):
            continue
        text = file.read().decode(errors="replace")
        runs = hidden_runs(text)
        if first := next(runs, None):
            line = text.count("\n", 0, first.start()) + 1
            others = len(first[0]) - 1 + sum(len(run[0]) for run in runs)
            message = (
                f"`{path}` holds invisible or direction-changing Unicode: "
                f"{name_of(first[0][0])} at line {line}{f', and {others:,} more' if others else ''}"
            )
            yield Diagnostic.of(locked.id, "hidden-unicode", message, path)
