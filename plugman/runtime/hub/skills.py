"""Skills over MCP: prompts for the user, and one tool for the model."""

from collections.abc import Mapping
from typing import Any

from mcp import types

from plugman.model.errors import PlugmanError
from plugman.model.text import shorten
from plugman.runtime.hub.listing import LONGEST_DESCRIPTION
from plugman.runtime.skill import Skill
from plugman.runtime.skills import Skills

TOOL = "skill"

_ABOUT = (
    "Load a skill: instructions for one kind of task, which you should then follow. "
    "Call this first whenever a skill fits the task. With no name, it lists the skills more fully."
    "\n\n"
)
_INPUT = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "description": "The skill's name"},
        "arguments": {"type": "string", "description": "What the user would type after it"},
    },
}


def tools(skills: Skills) -> list[types.Tool]:
    # Clients cut a longer description, which would hide the last skills altogether.
    listing = skills.listing(LONGEST_DESCRIPTION - len(_ABOUT)).text
    hints = types.ToolAnnotations(read_only_hint=True)
    tool = types.Tool(
        name=TOOL, description=_ABOUT + listing, input_schema=_INPUT, annotations=hints
    )
    return [tool] if listing else []


def call(skills: Skills, arguments: Mapping[str, Any]) -> types.CallToolResult:
    if not arguments.get("name"):
        listing = skills.listing()
        text = "\n".join([listing.text, *(f"- {name}" for name in listing.omitted)])
    elif (skill := skills[str(arguments["name"])]).model_invocable:
        text = skill.render(str(arguments.get("arguments") or "")).prompt
    else:
        raise PlugmanError(f"only the user may start `{skill.name}`")
    return types.CallToolResult(content=[types.TextContent(text=text)])


def prompts(skills: Skills) -> list[types.Prompt]:
    return [
        types.Prompt(
            name=skill.name,
            description=shorten(skill.description, LONGEST_DESCRIPTION),
            arguments=[types.PromptArgument(name="arguments", description=skill.argument_hint)],
        )
        for skill in skills
        if skill.user_invocable
    ]


def prompt(skill: Skill, arguments: Mapping[str, str]) -> types.GetPromptResult:
    content = types.TextContent(text=skill.render(arguments.get("arguments", "")).prompt)
    return types.GetPromptResult(messages=[types.PromptMessage(role="user", content=content)])
