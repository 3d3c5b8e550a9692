"""What ordinary use leaves in a plugin's folder, and nobody would miss. docs/ci.md lists these."""

import re

# Whole paths, not folders: a host would load `skills/__pycache__/SKILL.md` like any other skill.
_CODE = re.compile(r"(.*/)?__pycache__/[^/]+\.pyc|\.mcpb-cache/.+")
_MARKER = re.compile(r"(.*/)?\.DS_Store|\.in_use/[0-9]+|\.orphaned_at")


def is_by_product(path: str) -> bool:
    return is_cached_code(path) or _MARKER.fullmatch(path) is not None


def is_cached_code(path: str) -> bool:
    """Whether Python or the host may run it in place of a locked file."""
    return _CODE.fullmatch(path) is not None
