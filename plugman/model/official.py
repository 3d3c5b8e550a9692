"""Anthropic's marketplaces, which can be used without being added, and the names that are kept."""

from plugman.model.errors import Invalid
from plugman.model.ids import check_name
from plugman.model.source_parsers import parse_marketplace_source

WELL_KNOWN = {
    name: parse_marketplace_source({"source": "github", "repo": f"anthropics/{repo}"})
    for name, repo in {
        "anthropic-agent-skills": "skills",
        "claude-code-plugins": "claude-code",
        "claude-community": "claude-plugins-community",
        "claude-plugins-official": "claude-plugins-official",
        "knowledge-work-plugins": "knowledge-work-plugins",
        "life-sciences": "life-sciences",
    }.items()
}

RESERVED = frozenset(
    [
        *WELL_KNOWN,
        "agent-skills",
        "anthropic-marketplace",
        "anthropic-plugin-directory",
        "anthropic-plugins",
        "claude-code-marketplace",
        "claude-for-financial-services",
        "claude-for-legal",
        "claude-plugin-directory",
        "claude-plugins-community",
        "claude-tag-plugins",
        "financial-services-plugins",
        "first-party-plugins",
        "healthcare",
    ]
)
"""The names that Claude Code keeps for Anthropic's own marketplaces."""

# Claude Code's names for plugins that come from no marketplace.
_NOT_MARKETPLACES = ("builtin", "claude-plugin-test", "inline", "skills-dir", "synced")


def check_new_marketplace_name(name: str) -> str:
    """Refuses the names that Claude Code allows no marketplace, whatever its source."""
    lowered = check_name(name, "marketplace").lower()
    if lowered in _NOT_MARKETPLACES or lowered.startswith("claudeai-"):
        raise Invalid(f"Claude Code keeps the marketplace name `{name}` for its own use")
    return name
