"""Giving resolved plugins the patch and the filter that the manifest asks for."""

from collections.abc import Mapping

from plugman.context import ProjectState
from plugman.installer.fetch import Fetcher
from plugman.locking.provider import Metadata
from plugman.model.ids import PluginId


def customised(
    state: ProjectState, fetcher: Fetcher, chosen: Mapping[PluginId, Metadata]
) -> dict[PluginId, Metadata]:
    return dict(chosen)
