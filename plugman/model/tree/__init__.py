"""File trees: their paths, links, digests, archives and patches."""
