"""Whether a locked commit is its publisher's own, before it is given the publisher's secrets."""

from plugman.model.errors import PlugmanError
from plugman.model.manifest import Manifest
from plugman.model.offer import Offer
from plugman.model.sources import GitSource, NpmSource, RelativeSource, UrlSource, is_local
from plugman.ops.context import Context
from plugman.ops.provenance import check_listed
from plugman.ops.publishers import proposal_ref
from plugman.sources.base import Access
from plugman.sources.choice import allows_fallback, mirror_address
from plugman.sources.git.reachability import History
from plugman.sources.git.repository import Repository
from plugman.sources.npm.registry import Registries


def is_authentic(context: Context, manifest: Manifest, offer: Offer) -> bool | None:
    """False if only a fork or a pull request holds it. None if that cannot be told now."""
    catalog, source = offer.marketplace, offer.source
    is_inside = isinstance(source, RelativeSource)
    commits = []
    if isinstance(catalog, GitSource):
        commits.append((catalog, offer.revision.commit if is_inside else offer.catalog))
    # A catalog in git vouches for the commit that it names, and is itself checked.
    if isinstance(source, GitSource) and not (commits and source.sha == offer.revision.commit):
        commits.append((source, offer.revision.commit))
    is_mirrored = mirror_address(context.home) and not allows_fallback(context.home)
    if is_mirrored:
        # The mirror stands in for upstream, which may not be asked.
        commits = [each for each in commits if is_local(each[0])]
    access = Access(context.home, context.project.root, context.events, context.offline)
    access.logins.learn_marketplace(catalog)
    try:
        if not all(_is_own(repository, commit, access) for repository, commit in commits):
            return False
        origin, (*_, release, integrity) = offer.origin, offer.revision
        if isinstance(origin, NpmSource) and release and not is_mirrored:
            published = Registries(access).published(origin.package, release, origin.registry)
            if published.integrity != integrity:
                return None
        # A catalog at a URL has no past, so a lock could claim any entry of it.
        if isinstance(catalog, UrlSource) and check_listed(context.supplier(manifest), offer, ()):
            return None
    except PlugmanError:
        return None
    return True


def _is_own(source: GitSource, commit: str | None, access: Access) -> bool:
    # Most are at the tip, which saves fetching the history.
    if commit == Repository(source.url, access).tip(proposal_ref(source), whole=False):
        return True
    history = History(source.url, access)
    ref = proposal_ref(source)
    return commit in history.commits or bool(ref and commit and history.leads_to(ref, commit))
