"""Scanning a mirror's copies for its page. Each is scanned once, and the result is kept."""

from collections import defaultdict

from plugman.model.errors import Invalid
from plugman.model.packages.request import parse_launch
from plugman.model.plugin import scanner
from plugman.model.plugin.components import Components
from plugman.model.plugin.context_cost import cost_json, standing_characters
from plugman.model.plugin.launchers import floating_packages
from plugman.model.plugin.lint import file_findings, unpinned_package
from plugman.model.plugin.markdown_components import MarkdownComponents
from plugman.model.plugin.parts import component_names
from plugman.model.plugin.plugin import Plugin
from plugman.model.plugin.runs import SCANNER, SERVER_KINDS
from plugman.model.reporter import Reporter
from plugman.model.text import printable
from plugman.sources.mirror.page.render import about
from plugman.sources.mirror.records import Summary
from plugman.sources.mirror.site import Damaged
from plugman.sources.mirror.writer import Writer

# They start unasked, so they lead the list.
_FIRST = ("hook", "mod", "monitor", "bundle", *SERVER_KINDS)


def add_summaries(writer: Writer, reporter: Reporter) -> None:
    with reporter.activity("Describing the plugins"):
        for listing in writer.listings():
            for digest, copy in listing.versions.copies.items():
                if writer.summary(copy).scanner >= SCANNER:
                    continue
                try:
                    plugin = Plugin(listing.id, writer.site.tree(digest, copy), copy.entry)
                    copy.summary = writer.add_summary(_summary(plugin, copy.warnings))
                except (Damaged, Invalid) as error:
                    reporter.warn(f"the page has no details of {listing.id}: {error.message}")


def _summary(plugin: Plugin, warnings: list[str]) -> Summary:
    components = defaultdict[str, list[str]](list)
    for kind, _, name in (each.partition("/") for each in component_names(plugin)):
        components[kind].append(printable(name))
    runs = scanner.scan(Components(plugin))
    unpinned = (
        unpinned_package(plugin.id, run.kind, run.name, package)
        for run in runs
        # An install locks the packages of an MCP server whose launcher it knows.
        if run.kind == "lsp" or (run.kind == "mcp" and not parse_launch(run.command))
        for package in floating_packages(run.command)
    )
    found = (each.detail or "" for each in (*unpinned, *file_findings(plugin.id, plugin.tree)))
    return Summary(
        scanner=SCANNER,
        about=about(plugin.manifest or {}),
        components=components,
        runs=[str(run) for run in sorted(runs, key=lambda run: run.kind not in _FIRST)],
        findings=list(map(printable, (*found, *warnings))),
        tokens=cost_json(standing_characters(MarkdownComponents(plugin)))["tokens"],
    )
