"""The checked files of locked plugins: from the cache, which is filled first if need be."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import NamedTuple, TypeVar

from plugman.context import Context
from plugman.installer.missing import Missing
from plugman.installer.node_packages import node_modules
from plugman.installer.provenance import UPSTREAM, CheckedOrigins, check_listed, stand_in
from plugman.model.builtin import BUILTINS
from plugman.model.errors import Gone, Invalid, NotMirrored, PlugmanError, Unreachable
from plugman.model.ids import PluginId
from plugman.model.lock.consistency import resolved_source_of
from plugman.model.lock.entry import LockedPlugin
from plugman.model.manifest import Manifest
from plugman.model.resolved_source import ResolvedSource
from plugman.sources.base import Catalogs, Content, Mirrored, Pinned, PluginIndex
from plugman.sources.factory import mirror_address
from plugman.store.cache import VerifiedTree, WrongDigest
from plugman.store.seeds import Seed, configured_seeds
from plugman.system.atomic import Batch

_T = TypeVar("_T")


class Provided(NamedTuple):
    files: VerifiedTree
    modules: VerifiedTree | None
    """None if npm or bun is missing."""


def fetch(
    context: Context, manifest: Manifest, blocks: Sequence[LockedPlugin]
) -> dict[PluginId, VerifiedTree]:
    with Missing() as absences:
        return _obtain(context, manifest, blocks, absences)


def check_origins(context: Context, manifest: Manifest, blocks: Iterable[LockedPlugin]) -> None:
    """For blocks whose files are not needed: refuse what fetching them would refuse."""
    origins = CheckedOrigins(context, manifest)
    fetch(context, manifest, [b for b in blocks if not b.editable and not origins.holds(b)])


def from_cache(context: Context, manifest: Manifest, locked: LockedPlugin) -> VerifiedTree | None:
    """Its files, if they need neither a fetch nor a check of their origin."""
    return context.cache.get(locked) if CheckedOrigins(context, manifest).holds(locked) else None


def fetch_with_node_packages(
    context: Context, manifest: Manifest, blocks: Sequence[LockedPlugin]
) -> dict[PluginId, Provided]:
    provided = {}
    with Missing() as absences:
        found = _obtain(context, manifest, blocks, absences)
        for locked in (each for each in blocks if each.id in found):
            with absences.noting(f"the Node packages of {locked}"):
                modules = node_modules(context, manifest, locked, found[locked.id].tree)
                provided[locked.id] = Provided(found[locked.id], modules)
    return provided


def _obtain(
    context: Context, manifest: Manifest, blocks: Sequence[LockedPlugin], absences: Missing
) -> dict[PluginId, VerifiedTree]:
    found, origins = {}, CheckedOrigins(context, manifest)
    for locked in blocks:
        if origins.holds(locked) and (cached := context.cache.get(locked)):
            context.reporter.detail(f"{locked}: from the cache")
            found[locked.id] = cached
    if missing := [locked for locked in blocks if locked.id not in found]:
        found |= fetch_into_cache(context, manifest, missing, origins, absences)
    return found


class _Fetched(NamedTuple):
    files: VerifiedTree
    confirmed_by: str | None
    """Who confirmed the block's origin, if anybody did just now."""


def fetch_into_cache(
    context: Context,
    manifest: Manifest,
    blocks: Sequence[LockedPlugin],
    origins: CheckedOrigins,
    absences: Missing,
) -> dict[PluginId, VerifiedTree]:
    found: dict[PluginId, _Fetched] = {}
    with context.cache.batch() as batch:
        for locked in blocks:
            if locked.id in BUILTINS:
                files = context.cache.put(locked, BUILTINS[locked.id].tree(), batch)
                found[locked.id] = _Fetched(files, None)
        for seed in configured_seeds(context.reporter):
            for locked in blocks:
                if locked.id not in found and (hit := _from_seed(context, seed, locked, batch)):
                    found[locked.id] = _Fetched(hit, stand_in(seed.folder))
        if missing := [locked for locked in blocks if locked.id not in found]:
            found |= _fetch(context, manifest, missing, batch, origins, absences)
    for locked in blocks:
        if locked.id in found and (source := found[locked.id].confirmed_by):
            origins.record(locked, source)
    return {id: each.files for id, each in found.items()}


def pinned(locked: LockedPlugin, manifest: Manifest) -> Pinned:
    return Pinned.of(resolved_source_of(locked, manifest), locked.digest)


def check_provenance(
    context: Context, supplier: Catalogs, locked: LockedPlugin, resolved: ResolvedSource
) -> None:
    if doubt := check_listed(supplier, resolved, locked.trusts):
        context.reporter.warn(f"the origin of {locked} is unverifiable: {doubt}")


def download(supplier: PluginIndex, resolved: ResolvedSource, keep: Callable[[Content], _T]) -> _T:
    """`keep` raises `WrongDigest` if the files are not the locked ones."""
    remedy = f"run `plugman update {resolved.id}` to lock what upstream has now"
    try:
        return keep(supplier.content(resolved))
    except WrongDigest as error:
        raise Invalid(
            f"what upstream sent is not what was locked: {error.message}", remedy
        ) from None
    except Gone as error:
        # After a force-push the same bytes are often still there, under another commit.
        with suppress(PlugmanError):
            marketplace = supplier.marketplace(resolved.id.marketplace, resolved.marketplace)
            if entry := marketplace.catalog.entry(resolved.id.name):
                return keep(supplier.content(supplier.current(marketplace, entry)))
        if isinstance(error, NotMirrored):
            raise
        raise Gone(error.message, remedy) from None


def _from_seed(
    context: Context, seed: Seed, locked: LockedPlugin, batch: Batch
) -> VerifiedTree | None:
    try:
        for hit in seed.hits(locked):
            for tree in hit.readings:
                with suppress(Invalid):
                    checked = context.cache.put(locked, tree, batch)
                    context.reporter.detail(f"{locked}: from the seed `{seed.folder}`")
                    return checked
            if hit.claims_to_match:
                context.reporter.warn(
                    f"passed over {locked} in `{hit.folder}`: "
                    "it is damaged or differs from the lock"
                )
    except PermissionError as error:
        context.reporter.warn(f"passed over {locked} in `{seed.folder}`: {error}")
    return None


def _fetch(
    context: Context,
    manifest: Manifest,
    blocks: list[LockedPlugin],
    batch: Batch,
    origins: CheckedOrigins,
    absences: Missing,
) -> dict[PluginId, _Fetched]:
    supplier, mirror = context.supplier(manifest), mirror_address(context.home)
    fetched: dict[PluginId, _Fetched] = {}
    resolved_sources = {locked.id: pinned(locked, manifest) for locked in blocks}

    @contextmanager
    def attempt(locked: LockedPlugin) -> Iterator[None]:
        is_unchecked = context.cache.folder(locked).exists() and not origins.once_held(locked)
        remark = " (its files are cached, but not from the origin that the lock names)"
        with absences.noting(f"{locked}{remark}" if is_unchecked else locked):
            try:
                yield
            except PlugmanError as error:
                # The word of a seed or mirror that has gone stands until another can be had.
                may_stand = _is_no_answer(error) and origins.once_held(locked)
                if not may_stand or not (cached := context.cache.get(locked)):
                    raise error.within(f"cannot install {locked}") from None
                fetched[locked.id] = _Fetched(cached, None)

    def keep(locked: LockedPlugin, content: Content) -> _Fetched:
        checked = context.cache.put(locked, content.tree, batch)
        origin = (
            "the mirror" if isinstance(content, Mirrored) else resolved_sources[locked.id].origin
        )
        context.reporter.detail(f"{locked}: from {origin}")
        return _Fetched(checked, stand_in(mirror) if mirror else UPSTREAM)

    # Nothing is fetched from an address before the marketplace has vouched for it.
    vouched = []
    for locked in blocks:
        with attempt(locked):
            check_provenance(context, supplier, locked, resolved_sources[locked.id])
            vouched.append(locked)
    supplier.prefetch(resolved_sources[locked.id] for locked in vouched)
    for locked in vouched:
        with attempt(locked):
            fetched[locked.id] = download(
                supplier, resolved_sources[locked.id], partial(keep, locked)
            )
    return fetched


def _is_no_answer(error: PlugmanError) -> bool:
    is_denial = isinstance(error, Gone) and not isinstance(error, NotMirrored)
    return isinstance(error, Unreachable) and not is_denial
