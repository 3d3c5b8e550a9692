"""A mirror's files, each checked against its hash. No message says where the mirror is."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from plugman.model import limits
from plugman.model.catalog import Catalog
from plugman.model.checksummed_json import TooNew
from plugman.model.errors import Gone, Invalid, PlugmanError, Unreachable
from plugman.model.tree.archives import read_packed
from plugman.model.tree.digest import plugin_digest
from plugman.model.tree.files import Tree
from plugman.model.tree.integrity import algorithm_of, from_hex, integrity_of
from plugman.sources.base import FetchOptions
from plugman.sources.http.cache import Changed, HttpCache
from plugman.sources.http.client import HttpClient, HttpRefused, HttpRequest
from plugman.sources.mirror import records
from plugman.sources.mirror.records import INDEX, Copy, MirrorIndex, MirrorRecord
from plugman.system.folders import measure, read_chunks

_R = TypeVar("_R", bound=MirrorRecord)
_CHECK = "ask whoever maintains the mirror to run `plugman mirror verify`"


class Damaged(Unreachable):
    """Not `Invalid`, for which the resolver would quietly choose another version."""


class MissingFile(Damaged):
    """The mirror lists a file that it does not have."""


class Site(ABC):
    def index(self) -> MirrorIndex:
        with _reading(INDEX):
            return MirrorIndex.parse(self._index().read_bytes())

    def record(self, kind: type[_R], hashed: str) -> _R:
        with _reading(path := kind.path(hashed)):
            return kind.parse(self._exact(path, from_hex(hashed, "sha256")).read_bytes())

    def catalog(self, hashed: str) -> Catalog:
        with _reading(path := records.catalog_path(hashed)):
            return Catalog.parse(self._exact(path, from_hex(hashed, "sha256")).read_bytes(), path)

    def tree(self, digest: str, copy: Copy) -> Tree:
        with _reading(path := records.archive_path(digest)):
            return unpacked(self._exact(path, from_hex(copy.archive, "sha256")), digest, copy.entry)

    def artifact(self, kind: str, integrity: str) -> Path:
        with _reading(path := records.artifact_path(kind, integrity)):
            return self._exact(path, integrity)

    @abstractmethod
    def _index(self) -> Path: ...

    @abstractmethod
    def _exact(self, path: str, integrity: str) -> Path:
        """Raises `Changed` if the file has another hash."""


class FolderSite(Site):
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def check_unlisted(self, path: str) -> None:
        """With no record to say more, a file can only be checked against its own name."""
        algorithm, _, hashed = Path(path).name.partition(".")[0].rpartition("-")
        with _reading(path):
            if path.endswith(".tar.gz"):
                read_packed(self._folder / path)
            else:
                self._exact(path, from_hex(hashed, algorithm or "sha256"))

    def _index(self) -> Path:
        return self._folder / INDEX

    def _exact(self, path: str, integrity: str) -> Path:
        file = self._folder / path
        if integrity_of(read_chunks(file), algorithm_of(integrity)) != integrity:
            raise Changed(path)
        return file


class WebSite(Site):
    """What it downloads is cached, and serves offline."""

    def __init__(self, options: FetchOptions, url: str) -> None:
        self._url = url
        self._web = HttpClient(options)
        self._indexes = HttpCache(options, f"mirror index {url}")
        self._files = HttpCache(options, "mirror files")

    def _index(self) -> Path:
        request = self._request(INDEX, limits.DOCUMENT_BYTES)._replace(check=_check_index)
        return self._indexes.latest(self._web, request).path

    def _exact(self, path: str, integrity: str) -> Path:
        limit = limits.DOCUMENT_BYTES if path.endswith(".json") else limits.PLUGIN_BYTES
        return self._files.exact(integrity, lambda: (self._web, self._request(path, limit)))

    def _request(self, path: str, limit: int) -> HttpRequest:
        base, mark, query = self._url.partition("?")
        url = f"{base.rstrip('/')}/{path}{mark}{query}"
        token = os.environ.get("PLUGMAN_MIRROR_TOKEN")
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return HttpRequest(url, headers, limit, label=f"the mirror's `{path}`")


def _check_index(body: Path) -> None:
    with _reading(INDEX):
        MirrorIndex.parse(body.read_bytes())


def open_site(options: FetchOptions, location: Path | str) -> Site:
    return FolderSite(location) if isinstance(location, Path) else WebSite(options, location)


def unpacked(archive: Path, digest: str, entry: str) -> Tree:
    tree = read_packed(archive)
    if plugin_digest(measure(tree), entry) != digest:
        raise Invalid("its files have another digest")
    return tree


@contextmanager
def _reading(path: str) -> Iterator[None]:
    name = f"the mirror's `{path}`"
    setting = "check `PLUGMAN_MIRROR`, or `mirror` in your `config.toml`"
    try:
        yield
    except Changed:
        raise Damaged(f"{name} is damaged: it has the wrong checksum", _CHECK) from None
    except (Gone, FileNotFoundError, NotADirectoryError):
        raise MissingFile(f"{name} is missing", setting if path == INDEX else _CHECK) from None
    except HttpRefused as error:
        hint = "put credentials in `~/.netrc` or in its URL, or set `PLUGMAN_MIRROR_TOKEN`"
        raise Unreachable(error.message, hint) from None
    except Unreachable:
        raise
    except TooNew as error:
        raise Unreachable(f"the mirror's {error.message}", *error.hints) from None
    except PlugmanError as error:
        if name in error.message:
            raise Unreachable(error.message, setting) from None
        raise Damaged(f"{name} is damaged: {error.message}", _CHECK) from None
    except OSError as error:
        raise Unreachable(f"cannot read {name}: {error.strerror}", setting) from None
