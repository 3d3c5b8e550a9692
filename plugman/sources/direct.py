"""A direct source: a plugin, a skill or a folder of skills that no marketplace lists.

It is read as a marketplace that lists itself, so whatever locks, mirrors or judges a marketplace
does the same for it.
"""

import re
from collections.abc import Iterator
from typing import cast

from plugman.model import limits, urls
from plugman.model.documents import Json, pretty_json
from plugman.model.errors import Invalid
from plugman.model.plugin.foreign_formats import HOOKS_PATH, other_manifest
from plugman.model.plugin.frontmatter import parse_markdown
from plugman.model.plugin.markdown_components import SKILL_FILE
from plugman.model.plugin.plugin import read_manifest
from plugman.model.sources import MarketplaceSource
from plugman.model.tree.files import File, Folder
from plugman.model.tree.links import find_file, find_folder

_SKILL_FOLDERS = ("skills", "", ".claude/skills", ".agents/skills")
# So many publishers use these that they tell no two sources apart.
_COMMON_NAME = re.compile(r"((agent|claude|claude-code)-)?(skills?|plugins?)|\..*|", re.IGNORECASE)


def plugin_root(source: MarketplaceSource, folder: Folder) -> Folder:
    """The folder as a plugin. Bare skills go under `skills/`, so none of their files is a hook."""
    if _manifest(folder) is not None:
        return folder
    if find_file(folder, SKILL_FILE):
        return {"skills": {str(source.plugin): folder}}
    for path in _SKILL_FOLDERS:
        if path == "" and _has_other_components(folder):
            return folder
        if skills := _skills(source, find_folder(folder, path) or {}):
            return {**folder, "skills": skills} if path == "skills" else {"skills": skills}
    raise Invalid(
        f"{source} holds no plugin, skill or marketplace",
        "give the address of a folder that has `.claude-plugin` or `SKILL.md`",
    )


def catalog_of(source: MarketplaceSource, folder: Folder) -> File:
    """It lists the one plugin, and bears the name that the files give it."""

    def content() -> Iterator[bytes]:
        about = _manifest(folder) or {}
        if not about and (skill := find_file(folder, SKILL_FILE)):
            markdown = parse_markdown(skill.read())
            about = {"name": markdown.text("name"), "description": markdown.description}
        own = about.get("name")
        entry = {"name": source.plugin, "source": "./", "description": about.get("description")}
        name = (isinstance(own, str) and _as_name(own)) or name_in_address(source)
        yield pretty_json({"name": name, "plugins": [entry]})

    return File("file", content, ("listing", source.plugin))


def name_in_address(source: MarketplaceSource) -> str:
    """Its last word, such as `pdf`. A common one gets the word before it: `acme-skills`."""
    location = source.location and urls.repository_of(source.location.partition("?")[0])
    where = location or source.local_path or source.to_json()["package"]
    *before, last = re.sub(r"\.(zip|skill)$", "", f"{where}/{source.folder}".strip("/")).split("/")
    if _COMMON_NAME.fullmatch(last):
        owner = next((word for word in reversed(before) if not _COMMON_NAME.fullmatch(word)), "")
        last = f"{owner}-{last}"
    return _as_name(last) or "plugin"


def _as_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9._]+", "-", text).strip("-._")[: limits.NAME_LENGTH]


def _manifest(folder: Folder) -> Json | None:
    own = read_manifest(folder)
    return other_manifest(folder) if own is None else own


def _has_other_components(folder: Folder) -> bool:
    names = (name for kind in ("commands", "agents") for name in find_folder(folder, kind) or ())
    return any(name.endswith(".md") for name in names) or bool(find_file(folder, HOOKS_PATH))


def _skills(source: MarketplaceSource, folder: Folder) -> Folder | None:
    """None if it has no skill. The skills in a category's folder move up, to where hosts look."""
    children = dict[str, File | Folder]()
    for name, node in folder.items():
        is_plain = not (isinstance(node, File) or name.startswith(".") or SKILL_FILE in node)
        inner = cast(Folder, node) if is_plain else {}
        skills = {each: inner[each] for each in inner if _is_skill(inner, each)}
        for taken in sorted(children.keys() & (skills or {name})):
            raise Invalid(
                f"{source} has two folders named `{taken}`",
                "install its folders one by one, each by its own address",
            )
        children |= skills or {name: node}
    return children if any(_is_skill(children, name) for name in children) else None


def _is_skill(folder: Folder, name: str) -> bool:
    return find_file(folder, f"{name}/{SKILL_FILE}") is not None
