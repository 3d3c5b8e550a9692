"""A bundle that a plugin names by URL becomes one of its files, so that the digest pins it."""

from collections.abc import Iterator
from functools import partial

from plugman.model.errors import Invalid
from plugman.model.plugin.bundles import remote_bundles
from plugman.model.plugin.plugin import Plugin
from plugman.model.resolved_source import ResolvedSource
from plugman.model.tree.files import File, Tree
from plugman.sources.base import FetchOptions
from plugman.system.folders import read_chunks
from plugman.system.memo import Memo


class Bundles:
    def __init__(self, options: FetchOptions) -> None:
        self._options = options
        self._memo = Memo()

    def added_to(self, tree: Tree, resolved: ResolvedSource) -> Tree:
        """Each is downloaded when it is first read."""
        try:
            urls = remote_bundles(Plugin(resolved.id, tree, resolved.entry))
        except Invalid:
            # Whoever reads the plugin next says what is wrong with it.
            return tree
        files = {path: File("file", partial(self._chunks, url)) for path, url in urls.items()}
        return {**tree, **files} if files else tree

    def _chunks(self, url: str) -> Iterator[bytes]:
        from plugman.sources.http.cache import HttpCache
        from plugman.sources.http.client import HttpClient, HttpRequest, check_zip

        web = self._memo("web", partial(HttpClient, self._options))
        download = partial(
            HttpCache(self._options, url).latest, web, HttpRequest(url, check=check_zip)
        )
        yield from read_chunks(self._memo(url, download).path)
