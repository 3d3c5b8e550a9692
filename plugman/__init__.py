"""plugman, a package manager for Claude Code plugins.

Imports run downward through these layers; docs/architecture.md explains them.

    cli        parse, call one operation, render; the only code that prints
    ops        what each command does; an operation returns a result
    locking    from a manifest to a reviewed lockfile
    installer  from a lockfile to the active set: fetch, check, build, activate
    context    the project's state and policy, for one command
    hosts      hand an environment to Claude Code and other agents
    runtime    hand an environment to Python programs and MCP clients
    resolver   requirements to a solution or an explanation; no I/O
    sources    catalogs and file trees from wherever they are published
    store      the cache, environments, file locks and other state on disk
    policy     pure allow and deny rules
    system     atomic files, folders, git, programs and threads
    model      ids, versions, trees and digests, catalog, plugin, manifest, lockfile
"""

__version__ = "0.2.2"
