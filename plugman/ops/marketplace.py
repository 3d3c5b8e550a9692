"""Declaring the marketplaces that a project uses."""

from collections.abc import Sequence
from typing import NamedTuple

from plugman.context import ProjectState
from plugman.installer.fetch import Fetcher
from plugman.installer.transaction import changing, save
from plugman.locking.addresses import marketplace_at
from plugman.model.errors import Invalid, PlugmanError, did_you_mean
from plugman.model.manifest_editor import ManifestEditor
from plugman.model.official import check_new_marketplace_name
from plugman.model.sources import MarketplaceSource

_MOST_WARNINGS = 10


class Added(NamedTuple):
    name: str
    source: MarketplaceSource
    plugins: int
    is_new: bool


def add(
    state: ProjectState,
    text: str,
    name: str | None = None,
    kind: str | None = None,
    headers: Sequence[str] = (),
) -> Added:
    with changing(state) as state:
        manifest = state.manifest
        _, source, _, catalog = marketplace_at(Fetcher.of(state), text, name, kind, headers)
        try:
            name = check_new_marketplace_name(name or catalog.name)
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
        for plugin, problem in list(bad.items())[:_MOST_WARNINGS]:
            state.reporter.warn(
                f"`{plugin}` cannot be installed: {problem.message}", *problem.hints
            )
        if len(bad) > _MOST_WARNINGS:
            state.reporter.warn(f"{len(bad) - _MOST_WARNINGS} more entries cannot be installed")
        if bound is None or headers:
            editor = ManifestEditor(state.files.manifest)
            editor.add_marketplace(name, source)
            _save(state, editor)
        return Added(name, source, len(catalog.entries) - len(bad), bound is None)


def declared(state: ProjectState) -> dict[str, MarketplaceSource]:
    """Without the direct sources, which are plugins to the user."""
    sources = sorted(state.merged.manifest.marketplaces.items())
    return {name: source for name, source in sources if not source.plugin}


def remove(state: ProjectState, name: str) -> None:
    with changing(state) as state:
        manifest = state.require_manifest()
        if name not in (state.personal.additions if state.is_personal else manifest).marketplaces:
            raise Invalid(
                f"the marketplace `{name}` is not declared",
                *did_you_mean(name, manifest.marketplaces) or ("run `plugman marketplace list`",),
            )
        ids = manifest.plugins.keys() | (state.lock if state.files.lock else {}).keys()
        if used := sorted(str(id) for id in ids if id.marketplace == name):
            raise PlugmanError(
                f"the marketplace `{name}` is still in use",
                f"first run `plugman remove {' '.join(used)}`",
            )
        editor = ManifestEditor(state.files.manifest)
        editor.remove_marketplace(name)
        _save(state, editor)


def _save(state: ProjectState, editor: ManifestEditor) -> None:
    save(state, state.with_files(state.files._replace(manifest=editor.to_bytes())))
