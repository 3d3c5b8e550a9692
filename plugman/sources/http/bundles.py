"""A bundle that a plugin names by URL becomes one of its files, so that the digest pins it."""

from collections.abc import Iterator
from functools import partial

from plugman.model.errors import Invalid
from plugman.model.plugin.bundles import remote_bundles
from plugman.model.plugin.plugin import Plugin
from plugman.model.resolved_source import Offer
from plugman.model.tree.files import File, Tree
from plugman.sources.base import Access
from plugman.system.folders import read_chunks
from plugman.system.memo import Once


class Bundles:
    def __init__(self, access: Access) -> None:
        self._access = access
        self._once = Once()

    def added_to(self, tree: Tree, offer: Offer) -> Tree:
        """Each is downloaded when it is first read."""
        try:
            urls = remote_bundles(Plugin(offer.id, tree, offer.entry))
        except Invalid:
            # Whoever reads the plugin next says what is wrong with it.
            return tree
        files = {path: File("file", partial(self._chunks, url)) for path, url in urls.items()}
        return {**tree, **files} if files else tree

    def _chunks(self, url: str) -> Iterator[bytes]:
        from plugman.sources.http.cache import Kept
        from plugman.sources.http.client import Request, Web, check_zip

        web = self._once("web", partial(Web, self._access))
        download = partial(Kept(self._access, url).latest, web, Request(url, check=check_zip))
        yield from read_chunks(self._once(url, download).path)
