"""The secrets that came with this command's sources. They are held in memory alone."""

from contextlib import suppress

from plugman.model import urls
from plugman.model.catalog import Catalog
from plugman.model.documents import as_object
from plugman.model.errors import Invalid
from plugman.model.sources import Headers, MarketplaceSource
from plugman.model.text import without_secrets


class Credentials:
    def __init__(self) -> None:
        self._written: dict[str, str] = {}
        self._headers: dict[str, Headers] = {}

    def learn_marketplace(self, source: MarketplaceSource) -> None:
        self.learn(source.written)
        if source.headers and (url := source.location):
            self._headers[url] = source.headers
            self._headers.setdefault(urls.origin_of(url), source.headers)

    def learn_catalog(self, catalog: Catalog) -> None:
        """A lock holds no credentials, so an entry's are taken from its catalog each time."""
        for fields in catalog.entries.values():
            source = fields.get("source")
            self.learn(as_object(source).get("url") or as_object(source).get("registry") or source)

    def restored(self, url: str) -> str:
        """The URL as it was written."""
        return self._written.get(url.rstrip("/"), url)

    def headers(self, url: str) -> Headers:
        """A catalog's headers serve for all of its origin."""
        return self._headers.get(url) or self._headers.get(urls.origin_of(url), ())

    def learn(self, written: object) -> None:
        if isinstance(written, str) and (url := without_secrets(written)) != written:
            # An entry that nobody installs must not redirect the fetch of another.
            with suppress(Invalid):
                self._written.setdefault(url.rstrip("/"), urls.check_credentials(written))
