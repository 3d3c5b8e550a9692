"""`include` and `exclude`: the step of a transform that leaves components out."""

from fnmatch import fnmatchcase
from typing import Any

from plugman.model.documents import Json
from plugman.model.errors import Invalid, did_you_mean
from plugman.model.frozen import frozen
from plugman.model.plugin.plugin import Plugin
from plugman.model.plugin.transform import Edits

KINDS = (
    *("skills", "commands", "agents", "hooks", "mcp", "lsp"),
    *("output-styles", "workflows", "themes", "monitors", "settings", "bin"),
)


@frozen
class Filter:
    include: tuple[str, ...] = ()
    """Empty for everything."""
    exclude: tuple[str, ...] = ()

    @classmethod
    def parse(cls, include: Any, exclude: Any) -> "Filter | None":
        """From the values of the two keys, which are None where they are absent."""
        if include == []:
            raise Invalid("`include` is empty", "name a component, or remove the key")
        parsed = cls(_patterns(include, "include"), _patterns(exclude, "exclude"))
        return parsed if parsed.include or parsed.exclude else None

    @property
    def inputs(self) -> Json:
        return {"include": list(self.include), "exclude": list(self.exclude)}

    def excludes(self, name: str) -> bool:
        return any(matches(pattern, name) for pattern in self.exclude)

    def keeps(self, name: str) -> bool:
        is_included = not self.include or any(matches(each, name) for each in self.include)
        return is_included and not self.excludes(name)

    def narrows(self, kind: str) -> bool:
        """Whether it may leave out a component of this kind."""
        kinds = (each.partition("/")[0] for each in self.exclude)
        return any(matches(each, f"{kind}/") for each in kinds) or not self.keeps(f"{kind}/")

    def apply(self, plugin: Plugin) -> tuple[Edits, Json]:
        from plugman.model.plugin.parts import leave_out

        return leave_out(plugin, self)


def matches(pattern: str, name: str) -> bool:
    """Whether `KIND` or `KIND/NAME` covers a component. Only `*` is special."""
    glob = pattern.replace("[", "[[]").replace("?", "[?]")
    return fnmatchcase(name, glob if "/" in glob else f"{glob}/*")


def _patterns(values: Any, key: str) -> tuple[str, ...]:
    if values is None:
        return ()
    if not isinstance(values, list) or not all(isinstance(each, str) for each in values):
        raise Invalid(f'`{key}` must be a list, such as `["skills/review", "hooks"]`')
    patterns = sorted({each.removesuffix("/") for each in values})
    for pattern in patterns:
        kind = pattern.partition("/")[0]
        if not any(matches(kind, f"{each}/") for each in KINDS):
            raise Invalid(
                f"`{pattern}` in `{key}` does not start with a kind of component",
                *did_you_mean(kind, KINDS),
                f"write `KIND` or `KIND/NAME`; the kinds are {', '.join(KINDS)}",
            )
    return tuple(patterns)
