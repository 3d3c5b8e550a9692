"""The client of OSV's service: `POST /v1/querybatch` finds ids, and `GET /v1/vulns` reads each."""

import json
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

from plugman.model import limits
from plugman.model.advisories import ECOSYSTEMS, Advisory
from plugman.model.documents import Json, parse_json_object
from plugman.model.errors import Invalid, Offline, PlugmanError
from plugman.sources.base import FetchOptions
from plugman.sources.http.client import HttpClient, HttpRequest
from plugman.system.parallel import in_parallel

_PUBLIC = "https://api.osv.dev"
_BATCH = 1000
"""The most queries that the service takes at once."""
_PAGES = 100
_USE_A_COPY = "to check against a copy of its records, add `--db PATH_OR_URL`"


def package_query(kind: str, name: str, version: str) -> Json:
    return {"package": {"ecosystem": ECOSYSTEMS[kind], "name": name}, "version": version}


def commit_query(commit: str) -> Json:
    return {"commit": commit}


class Service:
    def __init__(self, options: FetchOptions) -> None:
        self._options = options
        self._web = HttpClient(options)
        self._url = (os.environ.get("PLUGMAN_OSV_API") or _PUBLIC).rstrip("/")

    def query(self, queries: Sequence[Json]) -> list[list[Advisory]]:
        """The advisories in force that match each query."""
        if self._options.offline:
            raise Offline("OSV's service has to be asked, and plugman is offline", _USE_A_COPY)
        try:
            batches = (queries[n : n + _BATCH] for n in range(0, len(queries), _BATCH))
            found = [ids for batch in batches for ids in self._ids(batch)]
            ids = sorted(set().union(*found))
            records = dict(zip(ids, in_parallel(self._record, ids), strict=True))
        except PlugmanError as error:
            raise error.within("OSV's service gave no verdict", _USE_A_COPY) from None
        return [[records[i] for i in sorted(ids) if not records[i].is_withdrawn] for ids in found]

    def _ids(self, queries: Sequence[Json]) -> list[set[str]]:
        """Each query has pages of its own, and a page may be empty but for its token."""
        found: list[set[str]] = [set() for _ in queries]
        pending = dict(enumerate(queries))
        for _ in range(_PAGES):
            answer = self._ask("querybatch", {"queries": list(pending.values())})
            try:
                results = dict(zip(pending, answer["results"], strict=True))
                for number, result in results.items():
                    found[number].update(str(each["id"]) for each in result.get("vulns") or ())
            except (AttributeError, KeyError, TypeError, ValueError):
                raise Invalid("its answer does not have a result for each query") from None
            pending = {
                number: queries[number] | {"page_token": token}
                for number, result in results.items()
                if (token := result.get("next_page_token"))
            }
            if not pending:
                return found
        raise Invalid(f"its answer has more than {_PAGES} pages")

    def _record(self, id: str) -> Advisory:
        record = self._ask(f"vulns/{quote(id, safe='')}")
        try:
            return Advisory.parse(record)
        except Invalid as error:
            raise error.within(f"{id} is not an OSV record") from None

    def _ask(self, path: str, question: Json | None = None) -> Json:
        request = HttpRequest(
            f"{self._url}/v1/{path}",
            limit=limits.DOCUMENT_BYTES,
            accept="application/json",
            json=json.dumps(question).encode() if question else None,
        )
        with tempfile.TemporaryDirectory() as folder:
            self._web.download(request, body := Path(folder, "body"))
            return parse_json_object(body.read_bytes(), str(request))
