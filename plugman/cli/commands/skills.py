import dataclasses

import click

from plugman.cli.layout import show_description, show_text
from plugman.cli.options import common_options, examples, in_project
from plugman.cli.terminal import Styled, Terminal
from plugman.context import ProjectState
from plugman.model.documents import Json
from plugman.model.text import count
from plugman.ops import runtime
from plugman.runtime import Skill
from plugman.runtime.skills import BUDGET


@click.group("skills")
@common_options
def command() -> None:
    """See the skills and commands that apply here."""


@command.command("list")
@click.option("--connect", is_flag=True, help="Start the MCP servers, to add their prompts.")
@click.option(
    "--budget",
    type=click.IntRange(min=0),
    metavar="CHARACTERS",
    help=f"Print the listing that a model is given, fitted to this size ({BUDGET} by default).",
    is_flag=False,
    flag_value=BUDGET,
)
@examples("plugman skills list --json")
@in_project
def list_(state: ProjectState, terminal: Terminal, connect: bool, budget: int | None) -> None:
    """List skills and commands, named as Claude Code names them."""
    skills = runtime.list_skills(state, connect=connect)
    listing = skills.listing(BUDGET if budget is None else budget)
    if terminal.wants_json:
        terminal.json({"skills": list(map(_as_json, skills)), "listing": listing._asdict()})
    elif budget is not None:
        show_text(terminal, listing.text)
        if listing.shortened or listing.omitted:
            cut, left = count(len(listing.shortened), "description"), len(listing.omitted)
            terminal.note(f"to fit, it shortens {cut} and leaves out {count(left, 'skill')}")
    elif skills:
        for skill in skills:
            terminal.line(Styled(skill.name, "bold"), Styled(f" ({skill.source})", "dim"))
            show_description(terminal, skill.description, lines=1)
    else:
        terminal.note("no skills; add some with `plugman install NAME@MARKETPLACE`")


@command.command("show", context_settings={"ignore_unknown_options": True})
@click.argument("name")
@click.argument("arguments", nargs=-1, metavar="[ARGS]...")
@examples("plugman skills show deploy-kit:deploy staging")
@in_project
def show(state: ProjectState, terminal: Terminal, name: str, arguments: tuple[str, ...]) -> None:
    """Print a skill's prompt, with its arguments filled in. Nothing in it is run."""
    rendered = runtime.render_skill(state, name, arguments)
    if terminal.wants_json:
        terminal.json({"name": name, **dataclasses.asdict(rendered)})
    else:
        show_text(terminal, rendered.prompt)


def _as_json(skill: Skill) -> Json:
    facts = ("name", "description", "source", "kind", "argument_hint")
    return {
        **{fact: getattr(skill, fact) for fact in (*facts, "user_invocable", "model_invocable")},
        "path": skill.path and str(skill.path),
    }
