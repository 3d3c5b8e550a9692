"""Allow and deny rules, written as Claude Code's managed settings are. No I/O.

`store.managed_settings` reads the documents, and docs/policy.md describes the rules.
"""
