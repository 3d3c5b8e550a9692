"""The secrets that Claude Code keeps in the macOS Keychain, which plugman cannot see or move."""

from plugman.installer.values.owners import may_have_secrets
from plugman.model.documents import as_object
from plugman.model.errors import PlugmanError
from plugman.model.lock.entry import PluginEntry
from plugman.model.reporter import Reporter
from plugman.store.claude_files import ClaudeFiles
from plugman.store.environment import Environment
from plugman.store.owners import Owner
from plugman.store.saved_values import HAS_KEYCHAIN
from plugman.system.json_edit import read_json


def uses_keychain(environment: Environment, locked: PluginEntry) -> bool:
    return HAS_KEYCHAIN and may_have_secrets(environment, locked)


def warn_of_entering_again(
    reporter: Reporter, files: ClaudeFiles, locked: PluginEntry, *, has_peers: bool
) -> None:
    if has_peers or str(locked.id) in as_object(read_json(files.install_records).get("plugins")):
        reporter.warn(
            f"the secrets of {locked.id} have to be entered again: Claude Code has them in the "
            "Keychain under another id",
            f"`plugman config get {locked.id}` lists its options; set them there or in `/plugin`",
        )


def require_cleared(reporter: Reporter, former: Owner, newcomer: PluginEntry) -> None:
    """The secrets stay under the id that `newcomer` is about to get, so only the user can say."""
    if not (HAS_KEYCHAIN and (former.in_keychain or former.in_keyring)):
        return
    risk = (
        f"{newcomer} would get any secret that Claude Code's Keychain item holds for "
        f"`{former.name}` from {former.publisher.strip()}"
    )
    answer = reporter.ask("Have you cleared them in `/plugin`, or may it have them? [y/N]", [risk])
    if answer not in ("y", "yes"):
        raise PlugmanError(
            risk, "clear them in `/plugin`, then run this command in a terminal to confirm that"
        )
