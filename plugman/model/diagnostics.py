"""One thing that a check found wrong."""

from typing import NamedTuple

from plugman.model.ids import PluginId


class Diagnostic(NamedTuple):
    code: str
    """Stable, for programs to match on. One of `CODES`."""
    message: str
    plugin: PluginId | None = None
    path: str | None = None
    """Within the plugin."""


class Code(NamedTuple):
    meaning: str
    remedy: str


RELOCK = "run `plugman install` to bring the lock up to date"
_RESTORE = "find out who edited `plugman.lock`; restore it from git, or run `plugman update ID`"
SYNC = "run `plugman sync` to repair it"
_REINSTALL = "`plugman sync --reinstall` moves aside every file that is not locked"
_ASK = "remove the plugin, or ask whoever keeps the policy"
_AUTHOR = "ask the plugin's author to mend it"

CODES = {
    "manifest-invalid": Code("The manifest is missing or malformed", "mend `plugman.toml`"),
    "lock-missing": Code("There is no lock", "run `plugman install`, and commit `plugman.lock`"),
    "lock-invalid": Code("The lock is malformed", "restore `plugman.lock` from git"),
    "not-locked": Code("A required plugin is not in the lock", RELOCK),
    "unsatisfied": Code("A locked version is outside a required range", RELOCK),
    "stray": Code("Nothing requires a locked plugin", RELOCK),
    "source": Code("A block's source disagrees with the manifest", RELOCK),
    "untrusted": Code("A dependency crosses marketplaces without permission", RELOCK),
    "name-clash": Code("Two plugins would share a name in the host", "remove one of them"),
    "local-change": Code("A local source has changed since it was locked", RELOCK),
    "misstated": Code("A block says something that the plugin contradicts", _RESTORE),
    "unloadable": Code("Claude Code would not load the plugin", _AUTHOR),
    "not-installed": Code("There is no working copy with the locked digest", SYNC),
    "modified": Code("An installed file has other content", SYNC),
    "missing": Code("An installed file is gone", SYNC),
    "added": Code("A component was added to a working copy", SYNC),
    "mode": Code("An installed file's executable bit has changed", SYNC),
    "link": Code("A link has changed, or has replaced a file", SYNC),
    "cache-damaged": Code("The cache's copy differs from the lock", SYNC),
    "not-active": Code("The environment does not list the locked set", SYNC),
    "unlocked": Code("An editable plugin loads", "run `plugman remove ID` when you have finished"),
    "interrupted": Code("A change was cut short", SYNC),
    "host": Code("The host is not set to load exactly the locked set", SYNC),
    "not-listed": Code("The marketplace did not list what the block says", _RESTORE),
    "foreign-commit": Code("No branch or tag of the repository leads to the commit", _RESTORE),
    "wrong-digest": Code("Upstream's files do not have the locked digest", _RESTORE),
    "unreachable": Code("Upstream did not answer", "check the network and your access"),
    "policy-unreadable": Code("A policy cannot be read", "mend it, or ask whoever keeps it"),
    "policy-marketplace": Code("Policy forbids the marketplace", _ASK),
    "policy-plugin": Code("Policy forbids the plugin, or disabling it", _ASK),
    "policy-server": Code("Policy forbids one of the plugin's servers", _ASK),
    "policy-host": Code(
        "Managed settings stop Claude Code from loading plugman's marketplace",
        "pass that entry on to your administrator",
    ),
    "reserved-name": Code(
        "A marketplace has an official name, or an imitation of one",
        "if you trust it, add it under another name: `plugman marketplace add SOURCE --name NAME`",
    ),
    "unpinned-package": Code("A server launches a package that the lock does not pin", _AUTHOR),
    "hidden-unicode": Code("Instructions hold invisible or direction-changing text", _AUTHOR),
    "unverifiable": Code(
        "Upstream can no longer prove a block",
        "run `plugman update ID` to lock what upstream has now",
    ),
    "packages-missing": Code(
        "A plugin's Node packages are not installed", "run `plugman sync` while online"
    ),
    "state": Code("A working copy holds files of the plugin's own", _REINSTALL),
    "unhashed-code": Code("A working copy holds compiled or unpacked code", _REINSTALL),
    "by-product": Code("Ordinary use left files in a working copy", _REINSTALL),
}
