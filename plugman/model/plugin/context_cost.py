"""A plugin's context cost: the names and descriptions that the model is always shown."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from plugman.model.plugin.markdown_components import MarkdownComponents

# The host cuts a skill's text at this length.
_LONGEST_DESCRIPTION = 1536
_CHARACTERS_PER_TOKEN = 4


def standing_characters(parts: "MarkdownComponents") -> int:
    """Counts skills and commands that the model may pick by itself."""
    total = 0
    for part in (*parts.skills, *parts.commands):
        markdown = part.markdown
        if not markdown.flag("disable-model-invocation", default=False):
            text = " ".join(filter(None, (markdown.description, markdown.text("when_to_use"))))
            total += len(f"- {part.name}: {text[:_LONGEST_DESCRIPTION]}\n")
    return total


def cost_json(characters: int) -> dict[str, int]:
    return {"characters": characters, "tokens": -(-characters // _CHARACTERS_PER_TOKEN)}


def show_cost(characters: int) -> str:
    return "about {tokens:,} tokens ({characters:,} characters)".format(**cost_json(characters))
