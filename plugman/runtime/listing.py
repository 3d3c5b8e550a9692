"""The list of skills that a model is shown, fitted to a budget of characters."""

from bisect import bisect_left
from collections.abc import Iterable
from typing import NamedTuple

from plugman.model.text import shorten
from plugman.runtime.skill import Skill

BUDGET = 8000

_LONGEST_DESCRIPTION = 1536
_SHORTEST_USEFUL = 20


class Listing(NamedTuple):
    text: str
    shortened: tuple[str, ...]
    """The skills whose descriptions were cut or dropped."""
    omitted: tuple[str, ...]
    """The skills, lowest in priority, for whose names there was no room."""


def fit(skills: Iterable[Skill], budget: int = BUDGET) -> Listing:
    """The longest descriptions give way first, then all of them, and only then any name."""
    entries = [(skill.name, _about(skill)) for skill in skills if skill.model_invocable]

    def text(length: int, count: int = len(entries)) -> str:
        lines = [
            f"- {name}: {shorten(about, length)}" if about and length else f"- {name}"
            for name, about in entries[:count]
        ]
        return "\n".join(lines + [f"(and {len(entries) - count} more)"] * (count < len(entries)))

    lengths = [0, *range(_SHORTEST_USEFUL, _LONGEST_DESCRIPTION + 1)]
    fitting = bisect_left(lengths, True, key=lambda length: len(text(length)) > budget)
    length, count = lengths[max(fitting - 1, 0)], len(entries)
    if not fitting:
        count = max(bisect_left(range(count), True, key=lambda n: len(text(0, n)) > budget) - 1, 0)
    return Listing(
        text(length, count)[:budget],
        tuple(name for name, about in entries[:count] if len(about) > length),
        tuple(name for name, _ in entries[count:]),
    )


def _about(skill: Skill) -> str:
    return " ".join(f"{skill.description} {skill.markdown.text('when_to_use') or ''}".split())
