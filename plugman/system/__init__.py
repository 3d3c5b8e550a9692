"""Operating-system helpers: atomic files, folders, git, programs, threads."""
