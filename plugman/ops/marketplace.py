"""Declaring the marketplaces that a project uses."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from plugman.context import Context
from plugman.installer.transaction import changing, save
from plugman.locking.marketplaces import rooted
from plugman.model.errors import Invalid, PlugmanError, did_you_mean
from plugman.model.ids import check_name
from plugman.model.lock.file import parse_lock
from plugman.model.manifest import Manifest
from plugman.model.manifest_editor import ManifestEditor
from plugman.model.sources import MarketplaceSource
from plugman.model.text import without_secrets
from plugman.sources.parse import read_source

_MOST_WARNINGS = 10


class Added(NamedTuple):
    name: str
    source: MarketplaceSource
    plugins: int
    is_new: bool


def add(
    context: Context,
    text: str,
    name: str | None = None,
    kind: str | None = None,
    headers: Sequence[str] = (),
) -> Added:
    source = rooted(read_source(text, kind, headers), Path.cwd(), context.project.root)
    with changing(context) as files:
        manifest = Manifest.parse(files.manifest or b"")
        catalog = context.supplier(manifest).marketplace(name or "", source).catalog
        try:
            name = check_name(name or catalog.name, "marketplace")
        except Invalid as error:
            raise Invalid(error.message, *error.hints, "choose another with `--name`") from None
        bound = manifest.marketplaces.get(name)
        if bound not in (None, source):
            raise PlugmanError(
                f"the name `{name}` is already bound to another source",
                "add this one under another name with `--name`",
                f"or run `plugman marketplace remove {name}` first, or edit `plugman.toml`",
                details=[f"declared: {bound}", f"given:    {source}"],
            )
        bad = catalog.bad_entries()
        for plugin, fault in list(bad.items())[:_MOST_WARNINGS]:
            context.reporter.warn(f"`{plugin}` cannot be installed: {fault.message}", *fault.hints)
        if len(bad) > _MOST_WARNINGS:
            context.reporter.warn(f"{len(bad) - _MOST_WARNINGS} more entries cannot be installed")
        if without_secrets(text) != text:
            context.reporter.warn(
                "the login in that address was used once, and is not saved",
                "for later commands, store it in a git credential helper or `~/.netrc`",
            )
        if bound is None or headers:
            editor = ManifestEditor(files.manifest)
            editor.add_marketplace(name, source)
            save(context, files, files._replace(manifest=editor.to_bytes()))
        return Added(name, source, len(catalog.entries) - len(bad), bound is None)


def declared(context: Context) -> dict[str, MarketplaceSource]:
    manifest = Manifest.parse(context.project.read().manifest or b"")
    return dict(sorted(manifest.marketplaces.items()))


def remove(context: Context, name: str) -> None:
    with changing(context) as files:
        manifest = context.manifest(files)
        if name not in manifest.marketplaces:
            raise Invalid(
                f"the marketplace `{name}` is not declared",
                *did_you_mean(name, manifest.marketplaces) or ("run `plugman marketplace list`",),
            )
        ids = manifest.plugins.keys() | (parse_lock(files.lock) if files.lock else {}).keys()
        if used := sorted(str(id) for id in ids if id.marketplace == name):
            raise PlugmanError(
                f"the marketplace `{name}` is still in use",
                f"first run `plugman remove {' '.join(used)}`",
            )
        editor = ManifestEditor(files.manifest)
        editor.remove_marketplace(name)
        save(context, files, files._replace(manifest=editor.to_bytes()))
