"""Adding and removing plugins."""

from collections.abc import Sequence
from pathlib import Path

from plugman.context import Context
from plugman.installer.changes import Outcome
from plugman.installer.editable import editable_block
from plugman.installer.transaction import changing
from plugman.locking.plan import Draft
from plugman.locking.review import CAUTIOUS, Terms
from plugman.model.builtin import BUILTINS
from plugman.model.builtin import MARKETPLACE as BUILTIN
from plugman.model.errors import PlugmanError
from plugman.model.ids import PluginId, Request
from plugman.model.lock.graph import chain_to, reach, show_chain


def install(
    context: Context,
    requests: Sequence[str],
    terms: Terms = CAUTIOUS,
    editables: Sequence[Path] = (),
) -> Outcome:
    with changing(context) as files:
        if not requests and not editables:
            context.manifest(files)
        draft = Draft(context, files, terms=terms)
        blocks = (editable_block(context, folder) for folder in editables)
        draft.editables |= {each.id: each for each in blocks}
        for text in requests:
            request = Request.parse(text, draft.manifest.marketplaces)
            draft.editor.require(_id_for(request, draft), request.range)
        draft.resolve()
        return draft.install()


def remove(context: Context, names: Sequence[str]) -> Outcome:
    with changing(context) as files:
        manifest = context.manifest(files)
        draft = Draft(context, files)
        live = {name: id for name in names if (id := draft.editable_named(name))}
        for id in set(live.values()):
            del draft.editables[id]
        ids = sorted({draft.identify(name) for name in names if name not in live})
        for id in manifest.wanted.keys() & ids:
            draft.editor.remove_plugin(id)
        draft.resolve(look_again=False)
        needed = reach(draft.lock, draft.manifest.plugins)
        for id in (id for id in ids if id in needed):
            chain = chain_to(id, needed)
            reason = f"{chain[0]} needs it ({show_chain(chain)})"
            if id not in manifest.plugins:
                raise PlugmanError(f"cannot remove {id}: {reason}", f"remove {chain[0]} instead")
            context.events.note(f"{id} stays installed, because {reason}")
        return draft.install()


def _id_for(request: Request, draft: Draft) -> PluginId:
    if request.marketplace == BUILTIN and PluginId(request.name, BUILTIN) not in BUILTINS:
        shipped = ", ".join(f"`{id}`" for id in BUILTINS)
        raise PlugmanError(f"there is no built-in plugin `{request.name}`", f"there is {shipped}")
    if request.marketplace:
        return PluginId(request.name, request.marketplace)
    chosen = [id for id in draft.manifest.wanted if id.name == request.name]
    return chosen[0] if len(chosen) == 1 else draft.directory.locate(request.name)
