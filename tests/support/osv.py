"""OSV records that fit the published schema, and a stand-in for the service."""

import json
from http.server import BaseHTTPRequestHandler

import jsonschema

from support.files import read_json
from support.sites import Site
from support.tools import ROOT

SCHEMA = jsonschema.Draft202012Validator(read_json(ROOT / "tests/data/schemas/osv.schema.json"))


def span(text, type="SEMVER", **fields):
    """From `introduced:0 fixed:1.0.2`."""
    return {"type": type, "events": [dict([each.split(":")]) for each in text.split()], **fields}


def package(name, ecosystem="npm", **fields):
    return {"ecosystem": ecosystem, "name": name, **fields}


def plugin(purl):
    return package("https://example.com/plugins", "GIT", purl=purl)


def record(id, package=None, *ranges, versions=(), **fields):
    affected = {"ranges": list(ranges), "versions": list(versions)}
    affected |= {"package": package} if package else {}
    made = {"id": id, "modified": "2026-01-01T00:00:00Z", "affected": [affected], **fields}
    SCHEMA.validate(made)
    return made


class Service(Site):
    """It gives one id a page, and an empty page first, as the real one may."""

    def __init__(self):
        super().__init__()
        self.RequestHandlerClass = _Handler
        self.matches = []
        """Pairs of a query and a record."""
        self.bodies = []

    def result(self, query):
        page = int(query.pop("page_token", 0))
        ids = [{"id": r["id"], "modified": r["modified"]} for q, r in self.matches if q == query]
        more = {"next_page_token": str(page + 1)} if page < len(ids) else {}
        return ({"vulns": [ids[page - 1]]} if page else {}) | more


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        self.server.bodies.append(body)
        queries = json.loads(body)["queries"]
        is_valid = self.path == "/v1/querybatch" and len(queries) <= 1000
        self._answer(is_valid and {"results": list(map(self.server.result, queries))})

    def do_GET(self):
        records = {f"/v1/vulns/{each['id']}": each for _, each in self.server.matches}
        self._answer(records.get(self.path))

    def _answer(self, value):
        self.send_response(200 if value else 400)
        self.end_headers()
        self.wfile.write(json.dumps(value).encode())

    def log_message(self, *_):
        pass
