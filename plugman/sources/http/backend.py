"""Sources that are one file at a URL: a catalog, or a zip archive of a plugin."""

import os
from functools import partial
from pathlib import Path

from plugman.model import limits, urls
from plugman.model.catalog import CATALOG_PATH, Catalog
from plugman.model.errors import Invalid
from plugman.model.resolved_source import Revision
from plugman.model.sources import VARIABLE, HttpSource
from plugman.model.tree.archives import plugin_in_zip
from plugman.model.tree.files import File, Folder, nest
from plugman.sources.base import Backend, FetchOptions
from plugman.sources.http.cache import Changed, HttpCache
from plugman.sources.http.client import HttpClient, HttpRefused, HttpRequest, check_zip
from plugman.sources.network import require_trust
from plugman.system.folders import read_chunks


class HttpBackend(Backend[HttpSource]):
    def __init__(self, options: FetchOptions) -> None:
        self._options = options
        self._web = HttpClient(options)

    def latest(self, source: HttpSource, whole: bool) -> Revision:
        cache = HttpCache(self._options, source.url)
        try:
            if integrity := source.integrity:
                cache.exact(integrity, partial(self._request, source))
                return Revision(integrity=integrity)
            if self._options.cutoff is not None:
                self._options.reporter.warn(
                    f"{source} has no history, so `minimum-age` and `--as-of` cannot hold it back"
                )
            return Revision(integrity=cache.latest(*self._request(source)).integrity)
        except Changed:
            raise Invalid(
                f"{source} has the wrong checksum: it is not the `sha256` that its catalog gives",
                "tell the marketplace's maintainer",
            ) from None
        except HttpRefused as error:
            hint = "give its marketplace `headers`, or put credentials for its host in `~/.netrc`"
            raise HttpRefused(error.message, hint) from None

    def root(self, source: HttpSource, revision: Revision, whole: bool) -> Folder:
        assert revision.integrity
        try:
            cache = HttpCache(self._options, source.url)
            path = cache.exact(revision.integrity, partial(self._request, source))
        except Changed:
            raise Changed(f"{source} has changed: its checksum is not the locked one") from None
        if not source.has_files:
            return nest({CATALOG_PATH: File("file", partial(read_chunks, path))})
        return plugin_in_zip(path)

    def _request(self, source: HttpSource) -> tuple[HttpClient, HttpRequest]:
        credentials = self._options.credentials
        templates = () if self._options.offline else credentials.headers(source.url)
        # A catalog is somebody else's text, so no variable is expanded in its entry's headers.
        own = credentials.entry_headers(source.url) if source.has_files else {}
        headers = own | {
            name: self._expanded(value, name, source.url)
            for name, value in templates
            if name.lower() not in map(str.lower, own)
        }
        request = HttpRequest(credentials.restored(source.url), headers, check=check_zip)
        if not source.has_files:
            request = request._replace(limit=limits.DOCUMENT_BYTES, check=_check_catalog)
        return self._web, request

    def _expanded(self, template: str, header: str, url: str) -> str:
        for name in VARIABLE.findall(template):
            require_trust(self._options, url, f"the header `{header}`", urls.origin_of(url))
            if not os.environ.get(name):
                raise Invalid(f"the header `{header}` needs `{name}`, which is not set", "set it")
        return VARIABLE.sub(lambda match: os.environ[match[1]].strip(), template)


def _check_catalog(body: Path) -> None:
    Catalog.parse(body.read_bytes(), CATALOG_PATH)
