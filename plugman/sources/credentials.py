"""The secrets that came with this command's sources. They are held in memory alone."""

import re
from contextlib import suppress

from plugman.model import urls
from plugman.model.catalog import Catalog
from plugman.model.documents import as_object
from plugman.model.errors import Invalid
from plugman.model.sources import Headers, MarketplaceSource
from plugman.model.text import without_secrets

# Claude Code drops these from a catalog entry too: they route a request, or say who sent it.
_NOT_FOR_AN_ENTRY = (
    r"(?i)host|cookie2?|forwarded|via|connection|upgrade|te|content-length|transfer-encoding"
    r"|(proxy|x-forwarded|x-original|x-rewrite|x-http-method|x-method)(-.*)?|.*-(real|client)-ip"
)


class Credentials:
    def __init__(self) -> None:
        self._written: dict[str, str] = {}
        self._headers: dict[str, Headers] = {}
        self._entry_headers: dict[str, dict[str, str]] = {}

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
            if as_object(source).get("source") == "archive" and "headers" in fields:
                self._learn_entry_headers(str(as_object(source).get("url")), fields["headers"])

    def entry_headers(self, url: str) -> dict[str, str]:
        """Those of the catalog entry that lists this archive. They are text, never templates."""
        return self._entry_headers.get(url, {})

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

    def _learn_entry_headers(self, written: str, headers: object) -> None:
        allowed = {
            name: value
            for name, value in as_object(headers).items()
            if isinstance(value, str)
            and not re.fullmatch(_NOT_FOR_AN_ENTRY, name.replace("_", "-"))
        }
        self._entry_headers.setdefault(without_secrets(written), allowed)
