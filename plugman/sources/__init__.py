"""Catalogs and file trees, from wherever they are published.

Operations ask a `PluginIndex`. `Upstream` is the one that goes to the publishers themselves,
through one `Backend` for each kind of source. `Mirror` is the one that reads a mirror.
"""
