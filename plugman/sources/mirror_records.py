"""What a mirror's JSON files hold. All but the index are named for their hash, and never change."""

import base64
from typing import Annotated, Any, ClassVar, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    Field,
    PlainSerializer,
    PlainValidator,
    StringConstraints,
    ValidationError,
)

from plugman.model import urls
from plugman.model.catalog import Catalog, ResolvedSource, Revision
from plugman.model.digest import (
    DIGEST,
    SUFFIXES,
    dump_checksummed,
    fingerprint,
    load_checksummed,
    strongest,
)
from plugman.model.ids import Ban
from plugman.model.sources import Source
from plugman.policy.bans import ORIGIN
from plugman.project.launched import LockedPackage
from plugman.system.documents import Json, canonical_json
from plugman.system.errors import Invalid
from plugman.system.text import without_secrets

FORMAT_VERSION = 1
INDEX = "index.json"
PAGE = "index.html"
TUF = "tuf"
TIMESTAMP = f"{TUF}/timestamp.json"
FOLDERS = ("archives", "catalogs", "launches", "marketplaces", "summaries", "versions", *SUFFIXES)


def _checked(revision: Revision) -> Revision:
    """It goes into a lock, and with fallback to git."""
    if revision.commit is not None:
        urls.check_commit(revision.commit)
    if revision.tag is not None:
        urls.check_ref(revision.tag)
    return revision


_Hash = Annotated[str, StringConstraints(pattern="^[0-9a-f]{64}$")]
_Digest = Annotated[str, StringConstraints(pattern=f"^{DIGEST.pattern}$")]
_Integrity = Annotated[str, AfterValidator(strongest)]
_Revocation = Annotated[
    Ban, PlainValidator(lambda entry: Ban.parse(entry, ORIGIN)), PlainSerializer(Ban.to_json)
]
_Revision = Annotated[
    Revision,
    AfterValidator(_checked),
    PlainSerializer(lambda revision: {k: v for k, v in revision._asdict().items() if v}),
]


class Pointer(BaseModel):
    """What upstream had at one revision. With neither `digest` nor `fault`, nobody has looked."""

    revision: _Revision | None = None
    source: str | None = None
    """The plugin's folder then, if it lies inside its marketplace."""
    digest: _Digest | None = None
    version: str | None = None
    """What a current copy declares, so that a range can rule it out without its files.

    Empty if it declares none, and None if that is unknown.
    """
    fault: str | None = None
    """Why the plugin is invalid there."""
    ban: str | None = None
    """Why the builder's policy left it out."""

    @classmethod
    def to(cls, resolved: ResolvedSource) -> "Pointer":
        return cls(revision=resolved.revision, source=_folder_of(resolved))

    def is_of(self, resolved: ResolvedSource) -> bool:
        return (self.revision, self.source) == (resolved.revision, _folder_of(resolved))


class StartUp(BaseModel):
    """What a plugin, as published, would download when it starts."""

    launches: list[str] = Field(default_factory=list)
    """The launchers' commands whose packages a lock can hold."""
    downloads: list[str] = Field(default_factory=list)
    """A description of each of the others."""


class Copy(BaseModel):
    """One digest that the mirror holds."""

    archive: _Hash
    entry: str
    version: str | None = None
    dependencies: list[str] = Field(default_factory=list)
    warnings: list[str] = Field(default_factory=list)
    packages: list[_Integrity] = Field(default_factory=list)
    unbundled: _Digest | None = None
    """Its digest without its downloaded bundles, if it has any. They change with no revision."""
    start_up: StartUp | None = None
    """None if an earlier plugman wrote it."""
    summary: _Hash | None = None
    revision: _Revision | None = None
    """Where it was first found. None for a tagged release, or if an earlier plugman wrote it."""
    listed_at: _Revision | None = None
    """The revision of the catalog that listed it then."""
    serial: int = 0
    """Higher for a copy that was added later."""

    def is_rebundled(self, other: "Copy") -> bool:
        return self.unbundled is not None and self.unbundled == other.unbundled


class MirrorRecord(BaseModel):
    folder: ClassVar[str]

    @property
    def is_empty(self) -> bool:
        """Whether it has nothing but its name."""
        return not any(v for v in self.__dict__.values() if isinstance(v, dict | list))

    def to_bytes(self) -> bytes:
        return canonical_json(self.model_dump(exclude_defaults=True)).encode()

    @classmethod
    def parse(cls, data: bytes) -> Self:
        try:
            return cls.model_validate_json(data)
        except ValidationError as error:
            raise Invalid(f"it is malformed: {error.errors()[0]['msg']}") from None

    @classmethod
    def path(cls, hashed: str) -> str:
        return f"{cls.folder}/{hashed}.json"


class MarketplaceRecord(MirrorRecord):
    folder = "marketplaces"

    source: str
    """For people."""
    latest: _Revision | None = None
    is_whole: bool = False
    """Whether `latest` was mirrored for its own sake, and not just for some locks."""
    catalogs: dict[str, _Hash] = Field(default_factory=dict)
    """By the label of their revision."""
    current: dict[str, Pointer] = Field(default_factory=dict)
    """The plugins inside it, as they are at `latest`."""


class VersionList(MirrorRecord):
    """One plugin of one publisher. `current` and `releases` go by the key of a source."""

    folder = "versions"

    name: str
    copies: dict[_Digest, Copy] = Field(default_factory=dict)
    current: dict[str, Pointer] = Field(default_factory=dict)
    """Only for a plugin outside its marketplace."""
    releases: dict[str, dict[str, Pointer]] = Field(default_factory=dict)
    packages: list[_Integrity] = Field(default_factory=list)
    """The tarballs of a plugin that is not held itself, because it lies inside a project."""


class LaunchRecord(MirrorRecord):
    """The packages of one launcher's command."""

    folder = "launches"

    command: str
    tree: Json | None = None
    """What an install locks, as in a lockfile."""
    fault: str | None = None
    """Why upstream has no tree for it."""
    hints: list[str] = Field(default_factory=list)
    tarballs: list[_Integrity] = Field(default_factory=list)
    wheels: list[_Integrity] = Field(default_factory=list)
    """Like `tarballs`, those of every tree that was ever added."""

    @property
    def is_empty(self) -> bool:
        return super().is_empty and not self.fault

    def offered(self) -> LockedPackage | None:
        return LockedPackage.from_json(self.command, self.tree) if self.tree else None

    def offer(self, tree: LockedPackage) -> None:
        self.tree = {key: value for key, value in tree.to_json().items() if key != "chosen"}
        self.fault, self.hints = None, []


class Summary(MirrorRecord):
    """What the page says of one copy. Clients never read it."""

    folder = "summaries"

    scanner: int = 0
    """The revision of the scanner that made it."""
    about: dict[str, str] = Field(default_factory=dict)
    components: dict[str, list[str]] = Field(default_factory=dict)
    runs: list[str] = Field(default_factory=list)
    findings: list[str] = Field(default_factory=list)
    launches: dict[str, str] = Field(default_factory=dict)
    """By launcher's command, the finding that applies while the mirror offers no tree for it."""
    tokens: int = 0


class MirrorIndex(MirrorRecord):
    marketplaces: dict[str, _Hash] = Field(default_factory=dict)
    plugins: dict[str, _Hash] = Field(default_factory=dict)
    packages: dict[str, _Integrity] = Field(default_factory=dict)
    """The hash of each `name@version` that some lockfile names without one."""
    launches: dict[str, _Hash] = Field(default_factory=dict)
    """By the launcher's command, with the versions that a manifest chose."""
    revoked: list[_Revocation] = Field(default_factory=list)
    page: _Hash | None = None
    """None if the folder has somebody else's `index.html`, or an earlier plugman wrote it."""
    signed: bool = False
    """Tells a client that trusts no root yet to fetch one."""

    def to_bytes(self) -> bytes:
        body = {
            key: dict(sorted(value.items())) if isinstance(value, dict) else value
            for key, value in self.model_dump().items()
            if value or key in ("marketplaces", "plugins", "packages")
        }
        return dump_checksummed(body, FORMAT_VERSION)

    @classmethod
    def parse(cls, data: bytes) -> Self:
        return super().parse(canonical_json(load_checksummed(data, FORMAT_VERSION, INDEX)).encode())


def source_key(source: Source) -> str:
    return fingerprint(canonical_json(source.identity), 32)


def plugin_key(origin: Source, name: str) -> str:
    return f"{name}@{fingerprint(origin.place, 32)}"


def catalog_path(hashed: str) -> str:
    return f"catalogs/{hashed}.json"


def archive_path(digest: str) -> str:
    return f"archives/{digest.removeprefix('sha256:')}.tar.gz"


def package_path(integrity: str) -> str:
    """Of one of a record's `packages`."""
    return artifact_path("npm", integrity)


def artifact_path(kind: str, integrity: str) -> str:
    algorithm, _, hashed = strongest(integrity).partition("-")
    return f"{kind}/{algorithm}-{base64.b64decode(hashed).hex()}{SUFFIXES[kind]}"


def catalog_bytes(catalog: Catalog) -> bytes:
    """All that plugman reads of a catalog, less any credentials in its entries."""
    document = {
        "name": catalog.name,
        "metadata": {"pluginRoot": catalog.plugin_root},
        "allowCrossMarketplaceDependenciesOn": sorted(catalog.trusts),
        "renames": catalog.renames,
        "plugins": [_without_credentials(fields) for fields in catalog.entries.values()],
    }
    return canonical_json(document).encode()


def _folder_of(resolved: ResolvedSource) -> str | None:
    return str(resolved.source) if resolved.source.is_relative else None


def _without_credentials(fields: Json) -> Json:
    def cleaned(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: cleaned(each) for key, each in value.items() if key != "headers"}
        return without_secrets(value) if isinstance(value, str) and "://" in value else value

    kept = {key: value for key, value in fields.items() if key != "headers"}
    return kept | {"source": cleaned(fields.get("source"))}
