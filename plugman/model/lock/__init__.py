"""The lockfile: its entries, its format, and what follows from it and the manifest."""
