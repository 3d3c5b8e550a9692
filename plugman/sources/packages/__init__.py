"""Resolving the packages that servers launch, with npm and uv, and fetching wheels."""
