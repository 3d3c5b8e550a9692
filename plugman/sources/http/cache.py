"""The download cache, which makes requests conditional and serves offline.

downloads/<name>/<hash>        each body that the name has had; hashed again at every use
downloads/<name>/latest.json   which of them came last, with its validators
"""

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from plugman.model.errors import Gone, Invalid
from plugman.model.tree.digest import fingerprint
from plugman.model.tree.integrity import algorithm_of, integrity_of
from plugman.sources.base import FetchOptions
from plugman.sources.http.client import HttpClient, HttpRequest, Validators, WrongAnswer
from plugman.store.file_locks import hold_shared_lock
from plugman.system.atomic import STAGING, rename, staging, write_file
from plugman.system.folders import read_chunks


class Changed(Gone):
    """A URL serves other bytes than were asked for."""


class Body(NamedTuple):
    path: Path
    integrity: str


class HttpCache:
    """All that was downloaded under one name. Only a hash of the name is stored."""

    def __init__(self, options: FetchOptions, name: str) -> None:
        self._options = options
        self._area = options.home.downloads
        hold_shared_lock(options.home, options.reporter)
        self._folder = self._area / fingerprint(name, 32)
        self._record = self._folder / "latest.json"

    def latest(self, web: HttpClient, request: HttpRequest) -> Body:
        """What the server has now. Offline, what it had last."""
        last, known = None, None
        with suppress(OSError, ValueError, TypeError):
            integrity, *validators = json.loads(self._record.read_bytes())
            if path := self.find(str(integrity)):
                last, known = Body(path, integrity), Validators(*validators)
        if last and self._options.offline:
            return last
        with staging(self._area / STAGING) as staged:
            fresh = web.download(request, staged / "body", known)
            if fresh is None:
                assert last
                return last
            _check_kind(request, staged / "body")
            integrity = integrity_of(read_chunks(staged / "body"), "sha256")
            body = Body(self._store(staged / "body", integrity), integrity)
        write_file(self._record, json.dumps([integrity, *fresh]).encode())
        return body

    def exact(self, integrity: str, locate: Callable[[], tuple[HttpClient, HttpRequest]]) -> Path:
        """The bytes with this hash. `locate` is called only if they have to be downloaded."""
        if path := self.find(integrity):
            return path
        web, request = locate()
        with staging(self._area / STAGING) as staged:
            web.download(request, staged / "body")
            found = integrity_of(read_chunks(staged / "body"), algorithm_of(integrity))
            if found != integrity:
                _check_kind(request, staged / "body")
                raise Changed(f"{request} has the wrong checksum: {found}, not {integrity}")
            return self._store(staged / "body", integrity)

    def put(self, write: Callable[[Path], None]) -> Body:
        """Keep a file that is made on this machine."""
        with staging(self._area / STAGING) as staged:
            write(staged / "body")
            integrity = integrity_of(read_chunks(staged / "body"), "sha256")
            return Body(self._store(staged / "body", integrity), integrity)

    def find(self, integrity: str) -> Path | None:
        path = self._path(integrity)
        if path.is_file() and integrity_of(read_chunks(path), algorithm_of(integrity)) == integrity:
            return path
        return None

    def keep_only(self, body: Body) -> None:
        """For a large file whose earlier bodies no lock can name."""
        for path in set(self._folder.glob("[0-9a-f]*")) - {body.path}:
            with suppress(OSError):
                path.unlink()

    def _store(self, staged: Path, integrity: str) -> Path:
        self._folder.mkdir(parents=True, exist_ok=True)
        rename(staged, self._path(integrity))
        return self._path(integrity)

    def _path(self, integrity: str) -> Path:
        return self._folder / fingerprint(integrity, 32)


def _check_kind(request: HttpRequest, body: Path) -> None:
    """A sign-in or error page must neither replace what is cached nor count as a changed file."""
    try:
        request.check(body)
    except Invalid as error:
        raise WrongAnswer.of(f"could not fetch {request}: {error.message}") from None
