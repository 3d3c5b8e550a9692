"""OSV records: getting them, and matching them to releases. See docs/reference/audit.md."""

import json
import os
import re
import tempfile
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any, NamedTuple
from urllib.parse import quote, unquote

from packaging.utils import canonicalize_name
from packaging.version import Version

from plugman.model import urls
from plugman.model.ids import is_version, precedence
from plugman.sources.base import FetchOptions
from plugman.sources.http import HttpCache, HttpClient, HttpRequest
from plugman.system import limits
from plugman.system.documents import Json, as_list, as_object, parse_json, parse_json_object
from plugman.system.errors import Invalid, Offline, PlugmanError
from plugman.system.text import without_secrets
from plugman.system.threads import in_parallel

ECOSYSTEMS = {"npm": "npm", "pypi": "PyPI"}
"""OSV's name for each kind of artifact."""

_EVENTS = ("introduced", "fixed", "last_affected", "limit")
_START = "0"
_PURL = re.compile(r"pkg:/*([^/]+)/(@?[^@?#]+)(?:@[^?#]*)?(?:\?[^#]*)?(?:#(.*))?", re.DOTALL)

AliasGroup = tuple[str, ...]
"""The sorted ids of one vulnerability. Aliases are symmetric and transitive."""
Order = Callable[[str], Any]
"""A version's sort key. Raises `ValueError` for text that is no version."""
Ancestors = Callable[[str], Collection[str]]
"""A commit of the subject's repository, and all that lead to it. Raises `PlugmanError`."""


class AuditSubject(NamedTuple):
    """One release of a plugin or package, as a record could name it."""

    names: frozenset[str]
    """From `package_name`, `purl_name` and `repository_name`."""
    version: str | None
    kind: str | None = None
    """A key of `ECOSYSTEMS`, if it comes from such a registry."""
    commit: str | None = None
    labels: frozenset[str] = frozenset()
    """What else `versions` may call it: its commit, tag or digest."""
    release: str | None = None
    """The version of a plugin's npm package, which a record about that package goes by."""

    def as_in(self, entry: "Affected") -> "AuditSubject":
        is_packaged = self.release and any(name.startswith("npm ") for name in entry.names)
        return self._replace(version=self.release) if is_packaged else self

    @property
    def order(self) -> Order:
        return Version if self.kind == "pypi" else _semver


class Range(NamedTuple):
    type: str
    repository: str | None
    events: Mapping[str, Sequence[str]]
    """The versions of each kind of event."""


class Affected(NamedTuple):
    """One entry of a record's `affected`."""

    names: frozenset[str]
    repositories: frozenset[str]
    """Those of its `GIT` ranges, unless it names one plugin and so spares the others there."""
    versions: Sequence[str]
    ranges: Sequence[Range]


class Advisory(NamedTuple):
    id: str
    modified: datetime
    is_withdrawn: bool
    aliases: Sequence[str]
    summary: str
    severity: str | None
    affected: Sequence[Affected]

    @classmethod
    def parse(cls, record: Any) -> "Advisory":
        """Parse a record, strictly in whatever decides a match, since a slip would hide one."""
        if not isinstance(record, dict) or not (id := _field(record, "id", str)):
            raise Invalid("it has no `id`")
        rating = as_object(record.get("database_specific")).get("severity")
        text = _field(record, "summary", str) or _field(record, "details", str)
        return cls(
            id,
            _time(record, "modified"),
            bool(record.get("withdrawn")) and _time(record, "withdrawn") <= datetime.now(UTC),
            _items(record, "aliases", str),
            " ".join(text[:400].split()),
            rating.lower() if isinstance(rating, str) else None,
            [_affected(each) for each in _items(record, "affected", dict)],
        )

    @property
    def names(self) -> set[str]:
        return {name for each in self.affected for name in each.names | each.repositories}

    def about(self, subject: AuditSubject) -> list[Affected]:
        return [each for each in self.affected if subject.names & (each.names | each.repositories)]


def names_in(record: Any) -> set[str]:
    """Return what a malformed record is about, or nothing if that is unclear too."""
    names = set[str]()
    try:
        for entry in _items(as_object(record), "affected", dict):
            repos = filter(None, (_field(r, "repo", str) for r in _items(entry, "ranges", dict)))
            own = {
                *_affected({"package": entry.get("package")}).names,
                *map(repository_name, repos),
            }
            if not own:
                return set()
            names |= own
    except Invalid:
        return set()
    return names


def package_name(kind: str, name: str) -> str:
    return f"{kind} {canonicalize_name(name) if kind == 'pypi' else name}"


def repository_name(url: str) -> str:
    return f"git {urls.repository_of(url)}"


def purl_name(purl: str) -> str:
    """Return one name for every spelling of a package URL, with or without a version."""
    if not (found := _PURL.fullmatch(purl)):
        return purl
    kind, name, folder = found[1].lower(), unquote(found[2]), unquote(found[3] or "").strip("/")
    if kind == "github":
        whole = repository_name(urls.GITHUB + name)
    else:
        whole = package_name(kind, name.lower() if kind == "generic" else name)
    return f"{whole}#{folder}" if folder else whole


def judge(advisory: Advisory, subject: AuditSubject, ancestors: Ancestors) -> bool | str:
    """Return whether a record covers a release, or else why that cannot be told."""
    verdicts = [_judge(each, subject.as_in(each), ancestors) for each in advisory.about(subject)]
    return True in verdicts or next(filter(None, verdicts), False)


def first_fix(
    advisories: Iterable[Advisory], subject: AuditSubject, ancestors: Ancestors
) -> str | None:
    """Return the lowest later version that no record covers, or else a commit with the fix."""
    entries = [entry for each in advisories for entry in each.about(subject)]
    ranges = [each for entry in entries for each in entry.ranges]
    subject, later = subject.as_in(entries[0]) if entries else subject, {}
    for version in (v for each in ranges if each.type != "GIT" for v in each.events["fixed"]):
        with suppress(ValueError):
            if (key := subject.order(version)) > subject.order(subject.version or ""):
                later[key] = version
    for key in sorted(later):
        fixed = AuditSubject(subject.names, later[key], subject.kind)
        if all(_judge(entry, fixed, ancestors) is not True for entry in entries):
            return later[key]
    commits = [v for each in ranges if each.type == "GIT" for v in each.events["fixed"]]
    if not (subject.commit and commits):
        return None
    with suppress(PlugmanError):
        commits = [each for each in commits if each not in ancestors(subject.commit)]
    return next(iter(commits), None)


def alias_groups(advisories: Iterable[Advisory]) -> dict[str, AliasGroup]:
    """Map each id to the group of all the ids of the same vulnerability."""
    groups: dict[str, set[str]] = {}
    for advisory in advisories:
        for id in (advisory.id, *advisory.aliases):
            pair = groups.setdefault(advisory.id, {advisory.id}), groups.setdefault(id, {id})
            # The smaller group moves, so that no id moves more than a logarithmic number of times.
            if pair[0] is not pair[1]:
                smaller, larger = sorted(pair, key=len)
                larger |= smaller
                groups |= dict.fromkeys(smaller, larger)
    found: dict[str, AliasGroup] = {}
    for id, group in groups.items():
        if id not in found:
            found |= dict.fromkeys(group, tuple(sorted(group)))
    return found


def _judge(entry: Affected, subject: AuditSubject, ancestors: Ancestors) -> bool | str:
    is_named = bool(entry.names & subject.names)
    if not subject.labels.isdisjoint(entry.versions):
        return True
    if is_named and any(_is_same(each, subject) for each in entry.versions):
        return True
    by_commit = [
        _by_commit(each, subject.commit, ancestors)
        for each in entry.ranges
        if each.type == "GIT" and subject.commit and (is_named or each.repository in subject.names)
    ]
    by_version = [_by_version(r, subject) for r in entry.ranges if r.type != "GIT" and is_named]
    if True in by_version or True in by_commit:
        return True
    if is_named and not (entry.versions or by_commit) and (None in by_version or not by_version):
        return "the record gives no versions that it can be compared with"
    return next(filter(None, by_commit), False)


def _is_same(listed: str, subject: AuditSubject) -> bool:
    with suppress(ValueError):
        return bool(subject.order(listed) == subject.order(subject.version or ""))
    return listed == subject.version


def _by_commit(range_: Range, commit: str, ancestors: Ancestors) -> bool | str:
    try:
        return _in_history(range_, commit, ancestors)
    except PlugmanError as error:
        return error.message


def _by_version(range_: Range, subject: AuditSubject) -> bool | None:
    """Return whether a range covers a version, or None if they cannot be compared."""
    for order in (_semver if range_.type == "SEMVER" else subject.order, subject.order):
        with suppress(ValueError):
            return _in_order(range_.events, subject.version or "", order)
    return None


def _in_order(events: Mapping[str, Sequence[str]], version: str, order: Order) -> bool:
    limits = events["limit"]
    if limits and not any("*" in each or order(version) < order(each) for each in limits):
        return False
    timeline = defaultdict[Any, set[str]](set)
    for kind in ("introduced", "fixed", "last_affected"):
        for each in events[kind]:
            if (kind, each) != ("introduced", _START):
                timeline[order(each)].add(kind)
    is_affected = _START in events["introduced"]
    for key in sorted(key for key in timeline if key <= order(version)):
        kinds = timeline[key] - ({"last_affected"} if key == order(version) else set())
        # A start and an end at one version join two spans, or make an empty one.
        if len(kinds) == 1:
            is_affected = "introduced" in kinds
    return is_affected


def _in_history(range_: Range, commit: str, ancestors: Ancestors) -> bool:
    starts, fixes, lasts, limits = (range_.events[kind] for kind in _EVENTS)
    limits = [] if any("*" in each for each in limits) else limits
    if not all(map(urls.COMMIT.fullmatch, {*starts, *fixes, *lasts, *limits} - {_START})):
        raise Invalid("the record does not give commits by their full ids")
    # These need no history, so they are decided offline too.
    if commit in fixes and commit not in starts:
        return False
    if not limits and commit not in fixes and commit in (*starts, *lasts):
        return True
    if _START in starts and not (fixes or lasts or limits):
        return True
    if limits and not any(commit != each and commit in ancestors(each) for each in limits):
        return False
    before = ancestors(commit)
    ends = [each for each in (*fixes, *({*lasts} - {commit})) if each in before]
    # An end that a start descends from belongs to an earlier span.
    return any(
        not ends if start == _START else all(end in ancestors(start) for end in ends)
        for start in starts
        if start == _START or start in before
    )


def _semver(text: str) -> Any:
    """Return a version's sort key. Records often write `2.1` for `2.1.0`."""
    for version in (text, f"{text}.0", f"{text}.0.0"):
        if is_version(version):
            return precedence(version)
    raise ValueError(text)


def _affected(entry: Json) -> Affected:
    package = _field(entry, "package", dict)
    ranges = [_range(each) for each in _items(entry, "ranges", dict)]
    versions = _items(entry, "versions", str)
    purl = purl_name(_field(package, "purl", str))
    if "#" in purl or (purl.startswith("generic ") and "/" in purl):
        return Affected(frozenset([purl]), frozenset(), versions, ranges)
    names = frozenset(filter(None, (purl, *_ecosystem_names(package))))
    return Affected(
        names, frozenset(filter(None, (r.repository for r in ranges))), versions, ranges
    )


def _ecosystem_names(package: Json) -> Iterator[str]:
    kind = _field(package, "ecosystem", str).partition(":")[0].lower()
    name = _field(package, "name", str)
    if kind in ECOSYSTEMS:
        yield package_name(kind, name)
    elif kind == "git":
        yield repository_name(name)


def _range(fields: Json) -> Range:
    type_, repository = _field(fields, "type", str), _field(fields, "repo", str)
    if type_ not in ("SEMVER", "ECOSYSTEM", "GIT"):
        raise Invalid("a range's `type` must be `SEMVER`, `ECOSYSTEM` or `GIT`")
    events: dict[str, list[str]] = {kind: [] for kind in _EVENTS}
    for event in _items(fields, "events", dict):
        for kind, version in event.items():
            if kind not in events or not isinstance(version, str):
                raise Invalid(f"an event must be one of {', '.join(_EVENTS)}, with a string")
            events[kind].append(version)
    if not events["introduced"]:
        raise Invalid("a range has no `introduced` event")
    if type_ != "GIT":
        return Range(type_, None, events)
    if not repository:
        raise Invalid("a `GIT` range has no `repo`")
    return Range(type_, repository_name(repository), events)


def _field(fields: Json, key: str, kind: type) -> Any:
    """Return a field of this type, which is empty if it is absent or null."""
    if (value := fields.get(key)) is None:
        return kind()
    if not isinstance(value, kind):
        raise Invalid(f"`{key}` has the wrong type")
    return value


def _items(fields: Json, key: str, kind: type) -> list[Any]:
    items: list[Any] = _field(fields, key, list)
    if not all(isinstance(each, kind) for each in items):
        raise Invalid(f"an item of `{key}` has the wrong type")
    return items


def _time(record: Json, key: str) -> datetime:
    try:
        moment = datetime.fromisoformat(_field(record, key, str))
    except ValueError:
        raise Invalid(f"`{key}` must be a time, such as `2026-03-01T12:00:00Z`") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OSError, ValueError)
_YAML = (".yaml", ".yml")


class Database:
    """OSV records from folders, zips and URLs. Only those about `names` stay in memory."""

    def __init__(self, options: FetchOptions, names: Iterable[str]) -> None:
        self._options = options
        self._names = frozenset(names)
        self._modified: dict[str, datetime] = {}
        self._records = 0
        self.advisories: dict[str, Advisory] = {}
        self.kinds: set[str] = set()
        """The keys of `ECOSYSTEMS` that any record is about."""
        self.unreadable: list[str] = []
        self.irrelevant: list[str] = []
        """The faults of records that are plainly about something else."""
        self.skipped: list[str] = []
        """Files that may have been meant as records."""

    def __len__(self) -> int:
        return len(self._modified)

    def read(self, location: str) -> None:
        shown = without_secrets(location) if "://" in location else location
        path = self._download(location) if "://" in location else Path(location)
        records = self._records
        try:
            with self._options.reporter.activity(f"Reading {shown}"):
                for name, data in _files(path, shown):
                    self._read_file(name, data)
            if self._records == records:
                raise Invalid(
                    "it holds no OSV record",
                    "`--db` takes a folder or a zip of `.json` records, or one such file",
                    details=[*self.unreadable, *self.irrelevant][:5],
                )
        except OSError as error:
            raise PlugmanError(
                f"cannot read `{error.filename or shown}`: {error.strerror}"
            ) from None
        except Invalid as error:
            raise error.within(f"cannot use the database `{shown}`") from None

    def _download(self, url: str) -> Path:
        request = HttpRequest(url, limit=limits.ADVISORY_BYTES, check=_check_kind)
        cache = HttpCache(self._options, f"advisories {without_secrets(url)}")
        body = cache.latest(HttpClient(self._options), request)
        cache.keep_only(body)
        if self._options.offline:
            self._options.reporter.warn(f"plugman is offline, so {request} is as last fetched")
        return body.path

    def _read_file(self, name: str, data: bytes | None) -> None:
        try:
            records = [] if data is None else as_list(parse_json(data, name))
        except Invalid as error:
            self.unreadable.append(error.message)
            return
        if not any(as_object(each).keys() & {"affected", "modified"} for each in records):
            self.skipped.append(name)
            return
        for record in records:
            try:
                self._add(Advisory.parse(record))
            except Invalid as error:
                is_irrelevant = (names := names_in(record)) and names.isdisjoint(self._names)
                faults = self.irrelevant if is_irrelevant else self.unreadable
                faults.append(f"`{name}` is not an OSV record: {error.message}")

    def _add(self, advisory: Advisory) -> None:
        self._records += 1
        names = advisory.names
        self.kinds |= {name.partition(" ")[0] for name in names} & ECOSYSTEMS.keys()
        # Of two records with one id, the later one holds, even if it clears the package.
        if advisory.modified < self._modified.get(advisory.id, advisory.modified):
            return
        self._modified[advisory.id] = advisory.modified
        if advisory.is_withdrawn or names.isdisjoint(self._names):
            self.advisories.pop(advisory.id, None)
        else:
            self.advisories[advisory.id] = advisory


def _files(path: Path, shown: str) -> Iterator[tuple[str, bytes | None]]:
    """Yield each file's name and content, which is None for YAML."""
    if not path.is_dir():
        with path.open("rb") as file:
            yield from _members(file, shown) if _is_zip(file) else [(shown, _content(file))]
        return

    def fail(error: OSError) -> None:
        raise error

    seen = set()
    for folder, folders, names in os.walk(path, onerror=fail, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(filter(_is_visible, folders))
        for name in sorted(filter(_is_visible, names)):
            inner = Path(folder, name)
            if name.lower().endswith(_YAML):
                yield str(inner), None
            elif name.lower().endswith((".json", ".zip")):
                yield from _files(inner, str(inner))


def _members(file: IO[bytes], shown: str) -> Iterator[tuple[str, bytes | None]]:
    try:
        with zipfile.ZipFile(file) as archive:
            members = archive.infolist()
            if sum(each.file_size for each in members) > limits.ADVISORY_BYTES:
                limit = f"{limits.ADVISORY_BYTES // limits.MIB:,} MiB"
                raise Invalid(f"`{shown}` unpacks to more than the limit of {limit}")
            for member in members:
                name = member.filename
                if not all(map(_is_visible, name.split("/"))):
                    continue
                if name.lower().endswith((*_YAML, ".zip")):
                    yield f"{shown}/{name}", None
                elif name.lower().endswith(".json"):
                    with archive.open(member) as content:
                        yield f"{shown}/{name}", _content(content)
    except _DAMAGE as error:
        raise Invalid(f"`{shown}` is a damaged zip file: {error}", "download it again") from None


def _content(file: IO[bytes]) -> bytes:
    """Read a file, stopping just past the size that the parser refuses."""
    return file.read(limits.DOCUMENT_BYTES + 1)


def _is_visible(name: str) -> bool:
    """Return whether a name is not hidden, as git's, an editor's or an archiver's files are."""
    return name == "." or not name.startswith(".")


def _is_zip(file: IO[bytes]) -> bool:
    start = file.read(2)
    file.seek(0)
    return start == b"PK"


def _check_kind(body: Path) -> None:
    with body.open("rb") as file:
        if not _is_zip(file):
            parse_json(_content(file), "the answer")


_PUBLIC = "https://api.osv.dev"
_BATCH = 1000
"""The most queries that the service takes at once."""
_PAGES = 100
_USE_A_COPY = "to check against a copy of its records, add `--db PATH_OR_URL`"


def package_query(kind: str, name: str, version: str) -> Json:
    return {"package": {"ecosystem": ECOSYSTEMS[kind], "name": name}, "version": version}


class Service:
    """OSV's service: `POST /v1/querybatch` finds ids, and `GET /v1/vulns` reads each."""

    def __init__(self, options: FetchOptions) -> None:
        self._options = options
        self._web = HttpClient(options)
        self._url = (os.environ.get("PLUGMAN_OSV_API") or _PUBLIC).rstrip("/")

    def query(self, queries: Sequence[Json]) -> list[list[Advisory]]:
        """Return the advisories in force that match each query."""
        if self._options.offline:
            raise Offline("OSV's service has to be asked, and plugman is offline", _USE_A_COPY)
        with PlugmanError.prefixed("OSV's service gave no verdict", _USE_A_COPY):
            batches = (queries[n : n + _BATCH] for n in range(0, len(queries), _BATCH))
            found = [ids for batch in batches for ids in self._ids(batch)]
            ids = sorted(set().union(*found))
            records = dict(zip(ids, in_parallel(self._record, ids), strict=True))
        return [[records[i] for i in sorted(ids) if not records[i].is_withdrawn] for ids in found]

    def _ids(self, queries: Sequence[Json]) -> list[set[str]]:
        """Return each query's ids, following its pages. A page may hold only its token."""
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
        with Invalid.prefixed(f"{id} is not an OSV record"):
            return Advisory.parse(record)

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
