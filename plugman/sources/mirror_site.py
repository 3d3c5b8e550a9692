"""A mirror's files, each checked against its hash. No message says where the mirror is."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import TypeVar

from plugman.model.archives import read_packed
from plugman.model.catalog import Catalog
from plugman.model.digest import TooNew, algorithm_of, from_hex, integrity_of, plugin_digest
from plugman.model.folders import measure, read_chunks
from plugman.model.trees import Tree
from plugman.policy.bans import save_revocations
from plugman.sources import mirror_records as records
from plugman.sources.base import FetchOptions
from plugman.sources.http import Changed, HttpCache, HttpClient, HttpRefused, HttpRequest
from plugman.sources.mirror_records import INDEX, TIMESTAMP, TUF, Copy, MirrorIndex, MirrorRecord
from plugman.store.home import MirrorChoice, MirrorState, file_lock
from plugman.system import limits
from plugman.system.errors import Gone, Invalid, PlugmanError, Reporter, Unreachable, Untrusted
from plugman.system.files import STAGING, read_if_present, staging, write_file

_R = TypeVar("_R", bound=MirrorRecord)
_CHECK = "ask whoever maintains the mirror to run `plugman mirror verify`"
_SIGN_AGAIN = "check your clock, then ask whoever maintains it to run `plugman mirror sign`"


class Damaged(Unreachable):
    """A mirror's file is wrong. This is not `Invalid`, which the resolver would work around."""


class MissingFile(Damaged):
    """The mirror lists a file that it does not have."""


class Site(ABC):
    """Reads a mirror's files. It checks no signature: `ClientSite` does that."""

    def index(self) -> MirrorIndex:
        with _reading(INDEX):
            return MirrorIndex.parse(self._index().read_bytes())

    @abstractmethod
    def read(self, path: str, limit: int) -> bytes:
        """Return a file as it is now, unchecked, or raise `Gone` if there is none."""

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
        """Return the path of a file with this hash, or raise `Changed`."""


class FolderSite(Site):
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def is_signed(self) -> bool:
        return (self._folder / TIMESTAMP).exists()

    def read(self, path: str, limit: int) -> bytes:
        try:
            with (self._folder / path).open("rb") as file:
                return file.read(limit)
        except (FileNotFoundError, NotADirectoryError):
            raise Gone(f"the mirror's `{path}` is missing") from None

    def check_unlisted(self, path: str) -> None:
        """Check a file that no record lists against the hash in its own name."""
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
    """A mirror on a web server. What is downloaded is cached, and serves offline."""

    def __init__(self, options: FetchOptions, url: str) -> None:
        self._url = url
        self._web = HttpClient(options)
        self._indexes = HttpCache(options, f"mirror index {url}")
        self._files = HttpCache(options, "mirror files")
        self._staging = options.home.downloads / STAGING

    def read(self, path: str, limit: int) -> bytes:
        with staging(self._staging) as staged:
            self._web.download(self._request(path, limit), staged / "body")
            return (staged / "body").read_bytes()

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


class ClientSite:
    """The mirror that is in use. Reading its index checks any signature, and stores revocations."""

    def __init__(self, options: FetchOptions, choice: MirrorChoice) -> None:
        location = choice.location
        self._options = options
        self._choice = choice
        self.files = (
            FolderSite(location) if isinstance(location, Path) else WebSite(options, location)
        )
        self._state = MirrorState(options.home, location)
        self._is_live = not (options.offline and self._state.is_remote)
        self._expired: datetime | None = None

    def index(self) -> MirrorIndex:
        home, state = self._options.home, self._state
        with file_lock(home, f"mirror-{state.name}", "the mirror", self._options.reporter):
            if not self._is_live:
                return self._trusted_index()
            state.touch(state.asked)
            index = self._trusted_index()
            save_revocations(home, state.name, index.revoked)
            state.touch(state.answered)
        return index

    def require_fresh(self) -> None:
        """Raise if the index that was read has expired, since it may be hiding an update."""
        if self._expired:
            raise Unreachable(expiry_message(self._expired), _SIGN_AGAIN)

    def warn_if_expired(self, reporter: Reporter) -> None:
        if self._expired:
            reporter.warn(expiry_message(self._expired), _SIGN_AGAIN)

    def _trusted_index(self) -> MirrorIndex:
        state, given = self._state, self._choice.trust
        root = read_if_present(state.trusted_root)
        if not (given or root or (plain := self.files.index()).signed):
            return plain
        from plugman.sources import mirror_trust as trust

        if given:
            root = trust.read_root(given)
        elif not root:
            with _reading(path := f"{TUF}/1.root.json"):
                root = self.files.read(path, limits.DOCUMENT_BYTES)
        read = self.files.read if self._is_live else trust.remembered(state.metadata)
        try:
            with _reading(INDEX):
                verified = trust.verified_index(root, state.metadata, read)
                index = MirrorIndex.parse(verified.data)
        except Untrusted as error:
            if isinstance(error, trust.Unsigned):
                # A mirror that is not there at all is merely unreachable.
                self.files.index()
            setting = (
                "`trust` in `pluginMirror`"
                if self._choice.required_by
                else "`PLUGMAN_MIRROR_TRUST`"
            )
            hint = f"if they confirm a change, set {setting} to their new `root.json`"
            raise Untrusted(error.message, *error.hints, hint) from None
        if not given and not state.trusted_root.exists():
            self._options.reporter.note(
                "the mirror is signed: only its keys are trusted from now on"
            )
        write_file(state.trusted_root, root)
        self._expired = verified.expires if verified.is_expired else None
        return index


def expiry_message(moment: datetime) -> str:
    return (
        f"the mirror's signature expired on {moment:%Y-%m-%d}, "
        "so it serves only what is locked, and may lack revocations"
    )


def _check_index(body: Path) -> None:
    with _reading(INDEX):
        MirrorIndex.parse(body.read_bytes())


def unpacked(archive: Path, digest: str, entry: str) -> Tree:
    tree = read_packed(archive)
    if plugin_digest(measure(tree), entry) != digest:
        raise Invalid("its files have another digest")
    return tree


@contextmanager
def _reading(path: str) -> Iterator[None]:
    name = f"the mirror's `{path}`"
    setting = "check `PLUGMAN_MIRROR`, `mirror` in your `config.toml`, or a policy's `pluginMirror`"
    try:
        yield
    except Changed:
        raise Damaged(f"{name} is damaged: it has the wrong checksum", _CHECK) from None
    except (Gone, FileNotFoundError, NotADirectoryError):
        raise MissingFile(f"{name} is missing", setting if path == INDEX else _CHECK) from None
    except HttpRefused as error:
        hint = "put credentials in `~/.netrc` or in its URL, or set `PLUGMAN_MIRROR_TOKEN`"
        raise Unreachable(error.message, hint) from None
    except (Unreachable, Untrusted):
        raise
    except TooNew as error:
        raise Unreachable(f"the mirror's {error.message}", *error.hints) from None
    except PlugmanError as error:
        if name in error.message:
            raise Unreachable(error.message, setting) from None
        raise Damaged(f"{name} is damaged: {error.message}", _CHECK) from None
    except OSError as error:
        raise Unreachable(f"cannot read {name}: {error.strerror}", setting) from None
