"""From a manifest to a reviewed lockfile."""
