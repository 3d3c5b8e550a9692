"""Where OSV records come from: a database of files, or the service."""
