"""`PLUGMAN_HOME`: its layout, the user's configuration, and the locks between plugman processes.

Nothing in it depends on where it is, so it can be moved or mounted elsewhere. `mirrors/` and
`revoked/` are not caches: without them, an old or revoked release would pass.

cache/<marketplace>/<plugin>/<version>-<digest>/   checked plugins, never changed
envs/<name>/                                       one for each project
node/                                              plugins' installed Node packages
packages/<key>/                                    what servers launch
git/<repository>/                                  bare repositories
downloads/                                         what came over HTTP
catalogs/                                          each catalog's last good copy
settled/                                           the fast path's notes
mirrors/                                           each mirror's trusted root and newest signature
revoked/                                           what mirrors have revoked
results/, oauth/                                   the runtime's saved results and tokens
config.toml                                        the user's settings
global/                                            the user's own manifest and lock
locks/                                             file locks
format.json                                        the layout's version, if later than 1

Every process that writes holds the home's shared lock until it ends; `cache prune` takes the
exclusive one. filelock's locks are all exclusive, so each reader holds a file of its own, and a
writer holds the gate, which keeps new readers out, while it waits for each of those files.
"""

import itertools
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from plugman.model.digest import fingerprint
from plugman.system.documents import Json, parse_json_object, parse_toml
from plugman.system.errors import Invalid, Reporter, did_you_mean
from plugman.system.files import STAGED_FILES, STAGING, read_if_present, remove
from plugman.system.text import FALSE_WORDS, TRUE_WORDS, parse_boolean, without_logins

if TYPE_CHECKING:
    from filelock import BaseFileLock

FORMAT = 1
"""Of the cache and the environments. plugman writes nothing in a home with a later one."""
_SEED_VARIABLES = ("PLUGMAN_SEED_DIR", "CLAUDE_CODE_PLUGIN_SEED_DIR")
OWN_AUTHORITY = "if your company has its own authority, set `PLUGMAN_CA_BUNDLE` to its certificate"
_KINDS = {str: "a string", bool: "`true` or `false`", tuple: "a list of strings"}

# Every version of plugman that shares a home must use the same file names.
_GATE, _READER = "door.lock", "seat-{}.lock"
_SILENT_SECONDS = 0.5
_POLL_SECONDS = 0.01
_shared: dict["Home", "BaseFileLock"] = {}
_acquiring = threading.Lock()


def default_folder() -> Path:
    """Return the usual home. macOS gets Linux's, since many hooks break on a space."""
    if sys.platform == "win32":
        from platformdirs.windows import Windows as Folders
    else:
        from platformdirs.unix import Unix as Folders
    return Folders("plugman", appauthor=False).user_data_path


def former_folder() -> Path:
    """Return where plugman 0.1.0 kept its home on macOS, from which migrate.py moves it."""
    return Path.home() / "Library/Application Support/plugman"


class Home:
    """The paths of the folder that holds everything that plugman stores."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.cache = path / "cache"
        self.environments = path / "envs"
        self.repositories = path / "git"
        self.modules = path / "node"
        self.packages = path / "packages"
        self.downloads = path / "downloads"
        self.catalogs = path / "catalogs"
        self.global_project = path / "global"
        self.sync_records = path / "settled"
        self.format_file = path / "format.json"
        self.locks = path / "locks"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Home) and self.path == other.path

    def __hash__(self) -> int:
        return hash(self.path)

    @classmethod
    def locate(cls) -> "Home":
        """Return the home that `PLUGMAN_HOME` names, or else the usual one."""
        if chosen := os.environ.get("PLUGMAN_HOME"):
            return cls(Path(chosen).expanduser().resolve())
        folder, former = default_folder(), former_folder()
        is_unmoved = os.path.isdir(former) and not any(folder.glob("*"))
        return cls((former if is_unmoved else folder).resolve())

    def leftovers(self) -> list[Path]:
        """List the files that killed processes left, provided that no other is running."""
        areas = self.cache, self.modules, self.packages, self.repositories, self.downloads
        staged = (each for area in areas for each in area.glob(f"{STAGING}/*"))
        return [*staged, *self.catalogs.glob(STAGED_FILES), *self.sync_records.glob(STAGED_FILES)]


class Config(NamedTuple):
    """The user's settings in `config.toml`. No project can change them."""

    mirror: str = ""
    mirror_fallback: bool = False
    mirror_trust: str = ""
    ca_bundle: str = ""
    trusted_origins: tuple[str, ...] = ()
    auto_sync: bool = True
    protect_files: bool = True

    @classmethod
    def load(cls, home: Home) -> "Config":
        path = home.path / "config.toml"
        fields = {name.replace("_", "-"): name for name in cls._fields}
        values = {}
        for key, value in parse_toml(read_if_present(path) or b"", str(path)).items():
            if key not in fields:
                hints = did_you_mean(key, fields)
                raise Invalid(f"in `{path}`: the key `{key}` is unknown", *hints)
            if isinstance(value, list) and all(isinstance(each, str) for each in value):
                value = tuple(value)
            kind = type(cls._field_defaults[fields[key]])
            if not isinstance(value, kind):
                raise Invalid(f"in `{path}`: `{key}` must be {_KINDS[kind]}")
            values[fields[key]] = value
        return cls(**values)


def boolean_variable(name: str) -> bool | None:
    """Read an on-or-off environment variable. Returns None if it is unset or empty."""
    text = os.environ.get(name, "").strip()
    value = parse_boolean(text, initials=True)
    if text and value is None:
        raise Invalid(
            f"`{name}` must be on or off, not `{text}`",
            f"write one of {', '.join(TRUE_WORDS)}, or one of {', '.join(FALSE_WORDS)}",
        )
    return value


def syncs_automatically(home: Home) -> bool:
    chosen = boolean_variable("PLUGMAN_AUTO_SYNC")
    return Config.load(home).auto_sync if chosen is None else chosen


def extra_bundle(home: Home) -> Path | None:
    """Return the file of certificates to trust on top of the system's."""
    return _chosen_file(home, "ca_bundle")


def mirror_trust(home: Home) -> Path | None:
    """Return the `root.json` by which the user's mirror must be signed."""
    return _chosen_file(home, "mirror_trust")


def _chosen_file(home: Home, key: str) -> Path | None:
    """Return the file that a variable names, or else that key of the configuration."""
    if named := os.environ.get(f"PLUGMAN_{key.upper()}"):
        return Path(named).expanduser().absolute()
    named = getattr(Config.load(home), key)
    return home.path / Path(named).expanduser() if named else None


def seed_folders() -> list[Path]:
    """Return the seeds that the environment names, in the order in which they are searched."""
    written = (
        text for name in _SEED_VARIABLES for text in os.environ.get(name, "").split(os.pathsep)
    )
    return list(dict.fromkeys(Path(text).expanduser().absolute() for text in written if text))


def read_record(path: Path, known_format: int) -> Json:
    """Read a JSON record that nothing else could rebuild, refusing one of a later format.

    A missing file gives an empty record. One that names no `format` has the first.
    """
    try:
        record = parse_json_object(read_if_present(path) or b"{}", str(path))
    except Invalid as error:
        raise Invalid(error.message, "fix that file, or delete it to start afresh") from None
    if record.pop("format", 1) not in range(1, known_format + 1):
        raise Invalid(f"`{path}` was written by a newer plugman", "upgrade plugman")
    return record


class MirrorState:
    """What this machine remembers of a mirror, whatever credentials its URL holds.

    It is no cache: without it, an older or unsigned index would pass.
    """

    def __init__(self, home: Home, location: Path | str) -> None:
        if isinstance(location, Path):
            place = str(location.resolve())
        else:
            place = without_logins(location).partition("?")[0].rstrip("/")
        self.is_remote = not isinstance(location, Path)
        self.name = fingerprint(place, 32)
        self.folder = home.path / "mirrors" / self.name
        self.trusted_root = self.folder / "trusted.json"
        """The root that was given, or seen first."""
        self.metadata = self.folder / "tuf"
        """The newest metadata that was verified, and its index."""
        self.asked = self.folder / "asked"
        """Touched at each attempt to read the index."""
        self.answered = self.folder / "answered"
        """Touched at each success."""
        self.warning = self.folder / "warning"
        """What a check in the background has to tell the next `sync`."""

    def touch(self, *stamps: Path) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        for stamp in stamps:
            stamp.touch()


class MirrorChoice(NamedTuple):
    """The mirror that a command fetches from. `ProjectPolicy.mirror` gives the one in force."""

    location: Path | str
    """A folder or a URL."""
    trust: Path | None = None
    """The `root.json` by which it must be signed."""
    fallback: bool = False
    """Whether upstream is asked for what the mirror lacks."""
    required_by: str | None = None
    """The policy document that chose it, if the user did not."""
    is_approved: bool = False
    """Whether what it offers needs no approval."""


def users_mirror(home: Home) -> MirrorChoice | None:
    """Return the mirror that the user chose. A variable, even if empty, outranks `config.toml`."""
    text, start = os.environ.get("PLUGMAN_MIRROR"), Path.cwd()
    if text is None:
        text, start = Config.load(home).mirror, home.path
    if not text:
        return None
    said = boolean_variable("PLUGMAN_MIRROR_FALLBACK")
    fallback = Config.load(home).mirror_fallback if said is None else said
    return MirrorChoice(folder_or_url(text, start), mirror_trust(home), fallback)


def folder_or_url(text: str, start: Path) -> Path | str:
    """Read a mirror's address. A relative path begins at `start`."""
    if text.startswith("file://"):
        from urllib.request import url2pathname

        return Path(url2pathname(text.removeprefix("file://").removeprefix("localhost")))
    return text if "://" in text else start / Path(text).expanduser()


@contextmanager
def file_lock(home: Home, name: str, guards: str, reporter: Reporter) -> Iterator[None]:
    """Hold a named mutex. Against deadlock, take a project's first and others one at a time."""
    hold_shared_lock(home, reporter)
    with holding(home.locks / f"{name}.lock", guards, reporter):
        yield


def host_files_lock(home: Home, reporter: Reporter) -> AbstractContextManager[None]:
    """Hold the one lock for the hosts' settings and git's exclude file."""
    return file_lock(home, "hosts", "the hosts' files", reporter)


def hold_shared_lock(home: Home, reporter: Reporter) -> None:
    """Keep `cache prune` waiting. The only reader also clears what killed processes left."""
    with _acquiring:
        if home in _shared:
            return
        with holding(home.locks / _GATE, "the cache", reporter):
            others, leftovers = _join_readers(home), home.leftovers()
            if leftovers and all(map(_is_free, others)):
                for each in leftovers:
                    remove(each)


@contextmanager
def exclusive_lock(home: Home, reporter: Reporter) -> Iterator[None]:
    """Keep other processes from writing in this home. Do not call it with the shared lock."""
    with holding(home.locks / _GATE, "the cache", reporter):
        others = _join_readers(home)
        try:
            for path in others:
                with holding(path, "the cache", reporter):
                    pass
            yield
        finally:
            _shared.pop(home).release()


def _join_readers(home: Home) -> list[Path]:
    """Lock the first free reader's file, and return the others. The caller holds the gate."""
    read_record(home.format_file, FORMAT)
    paths = (home.locks / _READER.format(n) for n in itertools.count())
    _shared[home] = own = next(filter(None, map(_try, paths)))
    return [path for path in home.locks.glob(_READER.format("*")) if path != Path(own.lock_file)]


@contextmanager
def holding(path: Path, guards: str, reporter: Reporter) -> Iterator[None]:
    """Hold a lock file. If that means waiting, say that another process is using `guards`."""
    while (lock := _try(path, _SILENT_SECONDS)) is None:
        reporter.note(f"waiting for another plugman process that is using {guards}")
        reporter = Reporter()
    try:
        yield
    finally:
        lock.release()


def _try(path: Path, seconds: float = 0) -> "BaseFileLock | None":
    from filelock import FileLock, Timeout

    with suppress(Timeout):
        lock = FileLock(path, thread_local=False)
        lock.acquire(seconds, _POLL_SECONDS)
        return lock
    return None


def _is_free(path: Path) -> bool:
    if lock := _try(path):
        lock.release()
    return lock is not None
