"""Asking npm registries for a package's versions and tarballs, as npm's configuration says."""

import base64
import json
import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import cached_property, partial
from math import ceil
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from plugman.model import urls
from plugman.model.archives import read_tar, unwrapped
from plugman.model.catalog import Revision
from plugman.model.digest import Artifact, from_hex, strongest
from plugman.model.ids import (
    Precedence,
    SearchDepth,
    is_prerelease,
    is_range,
    is_version,
    precedence,
    satisfies,
)
from plugman.model.sources import HttpSource, NpmSource
from plugman.model.trees import Folder
from plugman.sources.base import FetchOptions, Revisions, require_trust, timeout_seconds
from plugman.sources.http import (
    Changed,
    HttpBackend,
    HttpCache,
    HttpClient,
    HttpRefused,
    HttpRequest,
    WrongAnswer,
    basic,
    check_gzip,
)
from plugman.system import limits
from plugman.system.documents import Json, as_object, decode, parse_json_object
from plugman.system.errors import Gone, Invalid, NoProgram, Offline, Unreachable
from plugman.system.programs import find_program, run_captured
from plugman.system.text import without_logins
from plugman.system.threads import Memo

_VARIABLE = re.compile(r"(?<!\\)\$\{([^${}?]+)(\?)?\}")
_PREFIX = "npm_config_"
_SCOPE_KEY = re.compile(r"(@[\w.-]+):registry", re.ASCII)
_BRIEF = "application/vnd.npm.install-v1+json; q=1.0, application/json; q=0.8"


class Published(NamedTuple):
    integrity: str
    tarball: str
    time: float | None
    is_deprecated: bool


class Packument(NamedTuple):
    versions: dict[str, Published]
    tags: Json


class Registries:
    """A client of npm registries. A `registry` of None is the one in npm's configuration."""

    def __init__(self, options: FetchOptions) -> None:
        self._options = options
        self._npmrc = Npmrc(options)
        self._memo = Memo()

    def packument(self, name: str, registry: str | None) -> Packument:
        def read() -> Packument:
            base = self._base(name, registry)
            # Only the full document has dates.
            accept = _BRIEF if self._options.cutoff is None else "application/json"
            web, request = self.request(f"{base}/{name.replace('/', '%2f')}", base, name)
            request = request._replace(
                limit=limits.DOCUMENT_BYTES, accept=accept, check=_check_packument
            )
            with _login_hint():
                body = HttpCache(self._options, f"{request.url} {accept}").latest(web, request)
            return _packument(parse_json_object(body.path.read_bytes(), name))

        return self._memo((name, registry), read)

    def published(self, name: str, version: str, registry: str | None) -> Published:
        found = self.packument(name, registry).versions.get(version)
        if found is None:
            raise Gone(f"the registry has no version {version} of the npm package `{name}`")
        return found

    def tarball(self, name: str, version: str, integrity: str | None, registry: str | None) -> Path:
        """Return a plugin's tarball, cached by registry so that none speaks for another."""
        base = without_logins(self._base(name, registry))
        cache = HttpCache(self._options, f"npm {name} {version} {base}")
        is_offline = self._options.offline
        if is_offline and integrity and (path := self._cache(name, version).find(integrity)):
            with suppress(Offline):
                if self.published(name, version, registry).integrity == integrity:
                    return path
        return self._tarball(name, version, integrity, registry, cache)

    def _tarball(
        self, name: str, version: str, integrity: str | None, registry: str | None, cache: HttpCache
    ) -> Path:
        integrity = integrity or self.published(name, version, registry).integrity
        if path := cache.find(integrity):
            return path
        url, base = self.published(name, version, registry).tarball, self._base(name, registry)

        def fetch(url: str) -> Path:
            with _login_hint():
                return cache.exact(integrity, lambda: self.request(url, base, f"{name}@{version}"))

        # A proxy may pass on the public registry's URLs, though it serves those files itself.
        origin, usual = urls.origin_of(url), _usual_path(name, version)
        if origin != urls.origin_of(base) and url == f"{origin}/{usual}":
            with suppress(Gone):
                return fetch(f"{base}/{usual}")
        return fetch(url)

    def dependency(self, package: Artifact) -> Path:
        """Return a tarball from the user's registry, or from the lockfile's if that has none."""
        _, name, version, integrity, locked_url = package
        cache = self._cache(name, version)
        if integrity is None:
            return self._tarball(name, version, None, None, cache)

        def fetch(url: str | None) -> Path:
            def locate() -> tuple[HttpClient, HttpRequest]:
                base = self._base(name, None)
                usual = f"{base}/{_usual_path(name, version)}"
                return self.request(url or usual, base, str(package))

            with _login_hint():
                return cache.exact(integrity, locate)

        # Most registries keep a tarball at the usual URL, which saves asking where it is.
        with suppress(Gone, WrongAnswer, HttpRefused):
            return fetch(None)
        try:
            return self._tarball(name, version, integrity, None, cache)
        except Gone as error:
            if locked_url is None or isinstance(error, Changed):
                raise
        return fetch(locked_url)

    def _cache(self, name: str, version: str) -> HttpCache:
        return HttpCache(self._options, f"npm {name} {version}")

    def _base(self, name: str, registry: str | None) -> str:
        if registry:
            return self._options.credentials.restored(registry).rstrip("/")
        scope = name.partition("/")[0] if name.startswith("@") else None
        return self._memo(scope, partial(self._npmrc.registry, name)).rstrip("/")

    def request(
        self, url: str, registry: str | None, package: str
    ) -> tuple[HttpClient, HttpRequest]:
        """Return a client and a request with npm's certificates, proxies and credentials."""
        npmrc = self._npmrc
        web = self._memo(
            HttpClient, lambda: HttpClient(self._options, npmrc.bundles, npmrc.proxies)
        )
        label = f"the npm package `{package}` from {urls.origin_of(url)}"
        headers = npmrc.auth_headers(url, registry)
        return web, HttpRequest(url, headers, label=label, check=check_gzip)


def _usual_path(name: str, version: str) -> str:
    return f"{name}/-/{name.rpartition('/')[2]}-{version}.tgz"


@contextmanager
def _login_hint() -> Iterator[None]:
    try:
        yield
    except HttpRefused as error:
        hint = "run `npm login`, or put its token in `~/.npmrc`"
        raise HttpRefused(error.message, hint) from None


def _check_packument(body: Path) -> None:
    if parse_json_object(body.read_bytes(), "the answer").keys().isdisjoint(("name", "versions")):
        raise Invalid("the answer does not describe a package")


def _packument(document: Json) -> Packument:
    versions, times = {}, as_object(document.get("time"))
    for version, value in as_object(document.get("versions")).items():
        fields = as_object(value)
        dist, time = as_object(fields.get("dist")), None
        with suppress(ValueError):
            time = datetime.fromisoformat(str(times.get(version))).timestamp()
        with suppress(Invalid):
            listed = dist.get("integrity") or from_hex(str(dist.get("shasum")), "sha1")
            if is_version(version):
                facts = str(dist.get("tarball")), time, bool(fields.get("deprecated"))
                versions[version] = Published(strongest(str(listed)), *facts)
    return Packument(versions, as_object(document.get("dist-tags")))


class NpmBackend:
    """The backend for npm sources. A tarball is only unpacked, so no script of it runs."""

    def __init__(self, options: FetchOptions, registries: Registries) -> None:
        self._options = options
        self._registries = registries

    def latest(self, source: NpmSource, whole: bool) -> Revision:
        """Pick as npm does: the tagged version if it fits, else the highest not deprecated."""
        packument = self._registries.packument(source.package, source.registry)
        tag = "latest" if _range(source) else source.version or "latest"
        tagged, fitting = str(packument.tags.get(tag)), self._eligible(source)
        if not _range(source) and (source.version or tagged in packument.versions):
            # Before the tagged version was old enough, the tag was on an earlier one.
            fitting = {v: p for v, p in fitting.items() if precedence(v) <= precedence(tagged)}
        if not fitting:
            age = "" if self._options.cutoff is None else " that is known to be old enough"
            known = sorted(packument.versions, key=precedence)[-5:] + sorted(packument.tags)[:5]
            raise Invalid(f"{source} matches no version{age}", f"it has {', '.join(known)}")

        def rank(version: str) -> tuple[bool, bool, bool, Precedence]:
            is_supported = not fitting[version].is_deprecated
            is_tagged = version == tagged and (is_supported or not _range(source))
            return is_tagged, is_supported, not is_prerelease(version), precedence(version)

        best = max(fitting, key=rank)
        return Revision(release=best, integrity=fitting[best].integrity)

    def root(self, source: NpmSource, revision: Revision, whole: bool) -> Folder:
        assert revision.release
        tarball = self._registries.tarball(
            source.package, revision.release, revision.integrity, source.registry
        )
        return unwrapped(read_tar(tarball))

    def revisions(self, source: NpmSource, name: str, depth: SearchDepth) -> Revisions:
        found = self._eligible(source) if depth is SearchDepth.RELEASES else {}
        return [
            (version, Revision(release=version, integrity=found[version].integrity))
            for version in sorted(found, key=precedence, reverse=True)
        ]

    def _eligible(self, source: NpmSource) -> dict[str, Published]:
        cutoff, range_ = self._options.cutoff, _range(source)
        versions = self._registries.packument(source.package, source.registry).versions
        return {
            version: each
            for version, each in versions.items()
            if (cutoff is None or (each.time is not None and each.time <= cutoff))
            and (range_ is None or satisfies(version, range_))
        }


class TarballBackend(HttpBackend):
    """The backend for an npm source whose `package` is a URL. It sends npm's token for that URL."""

    def __init__(self, options: FetchOptions, registries: Registries) -> None:
        super().__init__(options)
        self._registries = registries

    def root(self, source: HttpSource, revision: Revision, whole: bool) -> Folder:
        assert revision.integrity
        cache = HttpCache(self._options, source.url)
        return unwrapped(read_tar(cache.exact(revision.integrity, partial(self._request, source))))

    def _request(self, source: HttpSource) -> tuple[HttpClient, HttpRequest]:
        url = self._options.credentials.restored(source.url)
        return self._registries.request(url, None, source.url.rpartition("/")[2])


def _range(source: NpmSource) -> str | None:
    return source.version if source.version and is_range(source.version) else None


class _Setting(NamedTuple):
    value: str
    needs_trust: bool = False
    """Whether the project's file took it from the environment."""


class Npmrc:
    """npm's configuration: the environment, then the project's, the user's and the global `.npmrc`.

    The project's file came with a clone. It may name registries and hold tokens of its own, but its
    `${VAR}` is expanded only for an origin that the user trusts, and it cannot name a proxy or a
    certificate.
    """

    def __init__(self, options: FetchOptions) -> None:
        self._options = options

    def registry(self, package: str) -> str:
        scope = package.partition("/")[0] if package.startswith("@") else None
        found = self._all.get(f"{scope}:registry") or self._all.get("registry")
        if found is None:
            return self._default_registry
        if found.needs_trust:
            self._require_trust(found.value, shown="the registry that it names")
        return found.value

    def for_npm(self, packages: Iterable[str]) -> str:
        """Return a `.npmrc` that gives npm this project's registries and minimum age elsewhere."""
        needed, settings = {each.partition("/")[0] for each in ("", *packages)}, {}
        # npm reads the user's own for itself, so they are not copied without need.
        adds_logins = any(k[:2] == "//" and v != self._own.get(k) for k, v in self._all.items())
        for scope in ("", *(found[1] for found in map(_SCOPE_KEY.fullmatch, self._all) if found)):
            try:
                url = self.registry(f"{scope}/")
                kind, _, secret = (self._authorization(f"{url.rstrip('/')}/") or "").partition(" ")
            except Invalid:
                if scope in needed:
                    raise
                continue
            settings[f"{scope}:registry".lstrip(":")] = url
            if secret and adds_logins:
                name = "_authToken" if kind == "Bearer" else "_auth"
                settings[f"{_bare(url).rstrip('/')}/:{name}"] = secret
        lines = list(settings.items())
        for key in ("before", "min-release-age", "min-release-age-exclude"):
            if (found := self._all.get(key)) and not found.needs_trust:
                values = found.value.split("\n")
                lines += ((f"{key}[]" if values[1:] else key, each) for each in values if each)
        return "".join(f"{json.dumps(k)}={json.dumps(v)}\n" for k, v in lines)

    @property
    def minimum_age(self) -> float:
        """Its `min-release-age`, in seconds."""
        days = self._all.get("min-release-age", _Setting("")).value
        return float(days) * 86400 if re.fullmatch(r"[0-9]{1,4}(\.[0-9]+)?", days) else 0

    def has_own_registry(self, package: str) -> bool:
        """Return whether a package's scope has a registry of its own, as a company's does."""
        return f"{package.partition('/')[0]}:registry" in self._all

    def auth_headers(self, url: str, registry: str | None) -> dict[str, str]:
        """Return the credentials for a URL's longest prefix, else its registry's on one origin."""
        found = self._authorization(url)
        if not found and registry and urls.origin_of(registry) == urls.origin_of(url):
            found = self._authorization(f"{registry.rstrip('/')}/")
            if not found and (parts := urlsplit(registry)).username:
                found = basic(parts.username, parts.password or "", quoted=True)
        return {"Authorization": found} if found else {}

    @property
    def bundles(self) -> list[Path | str]:
        file, text = self._own.get("cafile"), self._own.get("ca")
        if file and (path := Path(file.value).expanduser()).is_file():
            return [path]
        return [text.value] if text and "BEGIN CERTIFICATE" in text.value else []

    @property
    def proxies(self) -> dict[str, str]:
        names = (("https", "proxy"), ("https", "https-proxy"), ("no_proxy", "noproxy"))
        return {key: self._own[name].value for key, name in names if name in self._own}

    def _authorization(self, url: str) -> str | None:
        prefix = _bare(url)
        while prefix != "//":
            token, auth, user, password = found = [
                self._all.get(f"{prefix}:{key}")
                for key in ("_authToken", "_auth", "username", "_password")
            ]
            if any(each and each.needs_trust for each in found):
                self._require_trust(url, shown=urls.origin_of(url))
            if token:
                return f"Bearer {token.value}"
            if auth:
                return f"Basic {auth.value}"
            if user and password:
                with suppress(ValueError):
                    return basic(user.value, base64.b64decode(password.value).decode())
            prefix = re.sub(r"([^/]+|/)$", "", prefix)
        return None

    def _require_trust(self, url: str, shown: str) -> None:
        # The user's own npm configuration makes the hosts that it names trusted.
        own = [
            k.rpartition(":")[0] if k.startswith("//") else s.value for k, s in self._own.items()
        ]
        if _bare(url).split("/")[2] not in {_bare(u).split("/")[2] for u in own if "//" in u}:
            require_trust(self._options, url, "the project's `.npmrc`", shown)

    @cached_property
    def _all(self) -> dict[str, _Setting]:
        path = self._options.project / ".npmrc"
        # A link could make the user's own file, or any other, speak for the project.
        is_separate = not path.is_symlink() and path.parent != Path.home()
        project = _read(path, is_project=True) if is_separate else {}
        return self._own | project | _from_environment()

    @cached_property
    def _own(self) -> dict[str, _Setting]:
        settings = _from_environment()
        user = settings.get("userconfig", _Setting("~/.npmrc")).value
        settings = _read(Path(user).expanduser()) | settings
        node = Path(find_program("node") or "/usr/bin/node").resolve()
        usual = os.environ.get("PREFIX") or str(node.parent if os.name == "nt" else node.parents[1])
        prefix = settings.get("prefix", _Setting(usual)).value
        shared = settings.get("globalconfig", _Setting(f"{prefix}/etc/npmrc")).value
        return _read(Path(shared).expanduser()) | settings

    @cached_property
    def _default_registry(self) -> str:
        if npm := find_program("npm"):
            # With `--global`, npm reads no project's file.
            line = [npm, "config", "get", "registry", "--global", "--no-update-notifier"]
            with suppress(OSError, Unreachable), tempfile.TemporaryDirectory() as folder:
                done = run_captured(line, folder, ceil(timeout_seconds()), too_slow=Unreachable)
                if not done.returncode:
                    return done.stdout.strip()
        raise NoProgram(
            "no npm registry is configured, and there is no `npm` to ask for its default",
            "install npm, or write `registry=URL` in `~/.npmrc`",
        )


def _bare(url: str) -> str:
    """Return a URL as `//host/path`, which is how the keys of credentials spell it."""
    url = f"https:{url}" if url.startswith("//") else url
    with suppress(Invalid):
        return f"//{urls.origin_of(url).partition('//')[2]}{urlsplit(url).path}"
    return "//"


def _from_environment() -> dict[str, _Setting]:
    settings = {}
    for name, value in sorted(os.environ.items()):
        if name.lower().startswith(_PREFIX) and value:
            key = name[len(_PREFIX) :]
            key = key if key.startswith("//") else re.sub(r"(?!^)_", "-", key).lower()
            settings[_key(key)] = _Setting(_expanded(value))
    return settings


def project_registries(project: Path) -> str:
    """Return the registries that a project's own file names, as text to compare."""
    settings = sorted(_read(project / ".npmrc", is_project=True).items())
    return "\n".join(f"{key}={each.value}" for key, each in settings if key.endswith("registry"))


def ignores_scripts(project: Path) -> bool:
    """Return whether a project's own file turns install scripts off."""
    return "ignore-scripts" in _read(project / ".npmrc", is_project=True)


def peer_flags(npmrc: bytes) -> list[str]:
    """Return the options in a plugin's `.npmrc` that `npm ci` needs to accept its lockfile."""
    settings = _parse(npmrc.decode("utf-8-sig", errors="replace"), is_project=True)
    return [f"--{key}" for key in ("legacy-peer-deps", "force") if key in settings]


def _read(path: Path, *, is_project: bool = False) -> dict[str, _Setting]:
    return _parse(decode(path.read_bytes(), str(path)), is_project) if path.is_file() else {}


def _parse(text: str, is_project: bool) -> dict[str, _Setting]:
    settings: dict[str, _Setting] = {}
    for line in text.splitlines():
        key, equals, value = (part.strip() for part in line.partition("="))
        if key.startswith("["):
            break
        if not equals or key.startswith(("#", ";")):
            continue
        key, value = _key(_expanded(_unquoted(key))), _unquoted(value)
        expanded = _expanded(value)
        needs_trust = is_project and expanded != value
        if key.endswith("[]"):
            earlier = settings.get(key := key[:-2], _Setting(""))
            expanded, needs_trust = f"{earlier.value}\n{expanded}", needs_trust or earlier[1]
        # A line whose variable is unset must not hide the credentials in the user's own file.
        # Nor may a project pass one on behind backslashes, where npm would expand it.
        is_open = "${" in expanded if is_project else _VARIABLE.search(expanded)
        if expanded not in ("", "null", "false") and not is_open:
            settings[key] = _Setting(expanded, needs_trust)
    return settings


def _key(key: str) -> str:
    prefix, _, name = key.rpartition(":")
    return f"{_bare(prefix)}:{name}" if key.startswith("//") else key


def _unquoted(text: str) -> str:
    if len(text) > 1 and text[0] == text[-1] and text[0] in "\"'":
        with suppress(ValueError):
            return str(json.loads(text))
        return text[1:-1]
    return re.sub(r"\\([;#\\])", r"\1", re.split(r"(?<!\\)[;#]", text)[0]).strip()


def _expanded(text: str) -> str:
    return _VARIABLE.sub(lambda m: os.environ.get(m[1], "" if m[2] else m[0]), text)
