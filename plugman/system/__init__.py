"""Plumbing that knows nothing of plugins: atomic files, folders, git, programs, threads."""
