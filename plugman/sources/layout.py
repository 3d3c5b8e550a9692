"""From an address to a catalog: reading what the user typed, and finding the catalog's place.

A direct source is a plugin, a skill or a folder of skills that no marketplace lists. It is read
as a marketplace that lists itself, so whatever locks, mirrors or judges a marketplace does the
same for it.
"""

import os
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from plugman.model import urls
from plugman.model.catalog import CATALOG_PATH, OTHER_CATALOG_PATHS
from plugman.model.sources import VARIABLE, LocalSource, MarketplaceSource, parse_marketplace_source
from plugman.model.trees import (
    File,
    Folder,
    Tree,
    ancestry,
    find_file,
    find_folder,
    fold_case,
    join,
    walk,
)
from plugman.plugin import plugin
from plugman.plugin.markdown import SKILL_FILE, parse_markdown
from plugman.plugin.plugin import (
    HOOKS_PATH,
    PORTABLE_MANIFEST,
    is_portable,
    other_manifest,
    read_manifest,
)
from plugman.system import limits
from plugman.system.documents import Json, parse_json_object, pretty_json
from plugman.system.errors import Invalid, UsageError

_NO_SCHEME = r"(?!git@)([^/@]*@)?(www\.)?(github|gitlab)\.com/"
_WWW = r"^(https://(?:[^/]*@)?)www\.(?=(github|gitlab)\.com/)"
# What GitHub adds to the address of a repository's front page.
_FRONT_PAGE = r"^(https://github\.com/[^/]+/[^/?#]+)/?(\?tab=.*|#readme)$"
# GitLab's pages, then GitHub's. Either may be on a company's own host.
_PAGES = (
    r"(https?://[^?#]+?)/-/(tree|blob)/([^?#]+).*",
    r"(https?://[^/]+/[^/?#]+/[^/?#]+)/(tree|blob)/([^?#]+)(?<!\.git)([?#].*)?",
)
# A raw file stands for its page, unless it is a catalog or a zip file, which can be downloaded.
_RAW_FILE = (
    r"^https://raw\.githubusercontent\.com/([^/]+/[^/]+)/(?:refs/(?:heads|tags)/)?"
    r"(?![^?]*((?<!/plugin)\.json|\.zip|\.skill)($|\?))"
)
_REPO_FOLDER = r"([A-Za-z0-9][\w-]*/[\w.-]+)/([^@#:]+?)/?(?:[@#](.+))?"
_PLUGIN_FILES = ("SKILL.md", "plugin.json")
_MANIFEST_FOLDER = r"(^|/)\.(\w+-plugin|plugin|github/plugin|agents/plugins)$"

_CATALOG_PATHS = (CATALOG_PATH, *OTHER_CATALOG_PATHS)
_SKILL_FOLDERS = ("skills", "", ".claude/skills", ".agents/skills")
# So many publishers use these that they tell no two sources apart.
_COMMON_NAME = re.compile(r"((agent|claude|claude-code)-)?(skills?|plugins?)|\..*|", re.IGNORECASE)
_NOT_CATEGORIES = ("examples", "fixtures", "node_modules", "test", "tests")
_UPWARD_PATH = r"(?:(?<=\}/)|(?<![\w./]))(?:\.\./)+[\w.@+/-]*\w"


def is_address(text: str) -> bool:
    """Return whether an argument is meant as a source, and not as a plugin's name or id."""
    if re.fullmatch(r"[\w.-]+@[^:]*", text) and not _exists(text):
        return False
    is_path = text in (".", "..") or (is_zip(text) and _exists(text))
    return is_path or any(mark in text for mark in "/:\\")


def read_sources(
    text: str, kind: str | None = None, headers: Sequence[str] = ()
) -> list[MarketplaceSource]:
    """List the sources that an address may mean. A relative path starts at the current folder."""
    if re.match(_NO_SCHEME, text) and not _exists(text):
        text = f"https://{text}"
    if kind is None and not headers and not _exists(text.partition("#")[0]):
        text = re.sub(_RAW_FILE, r"https://github.com/\1/blob/", text)
        if folder := re.fullmatch(_REPO_FOLDER, text):
            repo, path, ref = folder.groups()
            if not re.match(r"(tree|blob)/.", path):
                path = re.sub(
                    _MANIFEST_FOLDER, "", re.sub(r"(^|/)(SKILL.md|plugin.json)$", "", path)
                )
                fields = {"source": "github", "repo": repo, "ref": ref, "path": path}
                return [parse_marketplace_source(fields)]
            text = f"https://github.com/{text}"
    urls.check_credentials(text)
    if kind in (None, "git") and not headers:
        text = re.sub(_FRONT_PAGE, r"\1", re.sub(_WWW, r"\1", text))
        page = next(filter(None, (re.fullmatch(pattern, text) for pattern in _PAGES)), None)
        if page and (readings := _readings(*page.group(1, 2, 3))):
            return readings
    return [_read_source(text, kind or _guess_kind(text), headers)]


def _readings(repository: str, view: str, rest: str) -> list[MarketplaceSource]:
    """List the sources that a page may mean: one for each place where its branch could end."""
    url = f"{repository.removesuffix('.git')}.git"
    words = unquote(rest).strip("/").split("/")
    # The page of a file stands for its folder, unless the file is a catalog with a name of its own.
    is_catalog = words[-1].endswith(".json") and words[-1] not in (
        "marketplace.json",
        "plugin.json",
    )
    if (view == "blob" and not is_catalog) or words[-1] in _PLUGIN_FILES:
        words.pop()
    urls.check_git_url(url)
    readings, errors = [], []
    for end in range(1, len(words) + 1):
        ref, path = "/".join(words[:end]), re.sub(_MANIFEST_FOLDER, "", "/".join(words[end:]))
        fields = {"source": "git", "url": url, "ref": ref, "path": path}
        try:
            readings.append(parse_marketplace_source(fields))
        except Invalid as error:
            errors.append(error)
    if errors and not readings:
        raise errors[0]
    return readings


def _read_source(text: str, kind: str, headers: Sequence[str]) -> MarketplaceSource:
    """Parse an address as a source of this kind."""
    if headers and kind != "url":
        raise UsageError("`--header` is only for the URL of a catalog", "pass `--type url`")
    match kind:
        case "npm":
            return parse_marketplace_source({"source": "npm", "package": text.removeprefix("npm:")})
        case "archive":
            return parse_marketplace_source({"source": "archive", "url": text})
        case "url":
            fields = {"source": "url", "url": text, "headers": dict(map(_header, headers))}
            return parse_marketplace_source(fields)
        case "directory":
            return LocalSource("directory", text)
        case "file" if Path(text).name in _PLUGIN_FILES:
            return LocalSource(
                "directory", re.sub(_MANIFEST_FOLDER, "", posixpath.dirname(text)) or "."
            )
        case "file":
            return LocalSource("file", text)
        case "github":
            repo, _, ref = text.replace("#", "@").partition("@")
            return parse_marketplace_source({"source": "github", "repo": repo, "ref": ref})
        case _:
            url, _, ref = text.partition("#")
            url = str(Path(url).expanduser().resolve()) if _exists(url) else url
            return parse_marketplace_source({"source": "git", "url": url, "ref": ref})


def _guess_kind(text: str) -> str:
    """Tell the kind of source from an address, or from what lies at that path."""
    if _exists(text):
        path = Path(text).expanduser()
        if (path / "HEAD").is_file() and (path / "objects").is_dir():
            return "git"
        return "directory" if path.is_dir() else "file"
    if text.startswith("npm:"):
        return "npm"
    if re.match(r"https?://[^#?]*\.json($|\?)", text) and "/_git/" not in text:
        return "url"
    if re.match(r"https?://", text) and is_zip(text.partition("?")[0]):
        return "archive"
    if urls.is_repo(text.replace("#", "@").partition("@")[0]):
        return "github"
    if ":" in text or _exists(text.partition("#")[0]):
        return "git"
    raise Invalid(
        f"`{text}` is not a folder or file here, nor `owner/repo` or a URL", "check the spelling"
    )


def _header(text: str) -> tuple[str, str]:
    """Parse a `--header` option, whose value must come from a variable."""
    name, _, value = text.partition(":")
    if not VARIABLE.search(value):
        raise UsageError(
            "a header is saved in the manifest, so its value has to come from a variable",
            "write it in single quotes: `--header 'Authorization: Bearer ${TOKEN}'`",
        )
    return name.strip(), value.strip()


def _exists(text: str) -> bool:
    return text.isprintable() and os.path.exists(os.path.expanduser(text))


class NoCatalog(Invalid):
    """The source is there, but is no marketplace."""


class Layout(NamedTuple):
    """Where a marketplace's root and catalog lie within its source."""

    root: Folder
    """Relative sources start here, and links may not leave it."""
    catalog: File
    catalog_path: str


def find_layout(source: MarketplaceSource, everything: Folder) -> Layout:
    """Find the marketplace in a source's files, or raise `NoCatalog`."""
    if source.plugin:
        folder = find_folder(everything, source.folder)
        if folder is None:
            raise Invalid(f"{source} has no such folder", "check the path")
        return Layout(folder, _catalog_of(source, folder), CATALOG_PATH)
    # As in Claude Code, naming the catalog's file leaves the root at the repository's.
    named = source.folder if source.folder.endswith(".json") else None
    if isinstance(source, LocalSource) and source.kind == "file" and not is_zip(source.path):
        named = _split(source.path)[1]
    root = find_folder(everything, "" if named else source.folder) or {}
    for path in [named] if named else _CATALOG_PATHS:
        if catalog := find_file(root, path):
            return Layout(root, catalog, path)
    if not named and (catalog := _catalog_of_one(root)):
        return Layout(root, catalog, PORTABLE_MANIFEST)
    raise (Invalid if named else NoCatalog)(
        f"{source} is not a marketplace: it has no `{named or CATALOG_PATH}`",
        "check the source; a file that git ignores does not count",
    )


def usual_files(root: Folder, name: str) -> list[File]:
    """List the files of a plugin of this name, if one lies where most catalogs keep theirs."""
    # Following a link would need its content.
    for parent in (root.get("plugins"), root.get("external_plugins"), root):
        folder = parent.get(name) if isinstance(parent, Mapping) else None
        if isinstance(folder, Mapping) and ".claude-plugin" in folder:
            return [file for _, file in walk(folder)]
    return []


def is_zip(path: str) -> bool:
    """Return whether a path names a zip file. A `.skill` file is a zipped skill."""
    return path.lower().endswith((".zip", ".skill"))


def local_folder(source: LocalSource, project: Path) -> Path:
    """Return the root of a local marketplace on this disk."""
    folder = source.path if source.kind == "directory" else _split(source.path)[0]
    return (project / Path(folder).expanduser()).resolve()


def _split(path: str) -> tuple[str, str]:
    """Split the path of a catalog's file into its marketplace's root and the rest."""
    folder, name = posixpath.split(path)
    for usual in filter(None, map(posixpath.dirname, _CATALOG_PATHS)):
        if f"/{folder}".endswith(f"/{usual}"):
            return folder.removesuffix(usual), f"{usual}/{name}"
    return folder, name


def _catalog_of_one(root: Folder) -> File | None:
    """Return a catalog that lists just this Agent Plugins plugin, which has no catalogs."""
    file = find_file(root, PORTABLE_MANIFEST)
    manifest = parse_json_object(file.read(), PORTABLE_MANIFEST) if file else {}
    if file is None or not is_portable(manifest):
        return None
    name = manifest.get("name")
    listing = pretty_json({"name": name, "plugins": [{"name": name, "source": "./"}]})
    return File("file", lambda: (listing,), ("listing", str(name)))


class Arranged(NamedTuple):
    """A source's files, laid out as hosts expect a plugin's."""

    root: Folder
    moved: Mapping[str, str] = {}
    """Each bare skill's path in the source's folder, by its name under `skills/`."""
    warnings: Sequence[str] = ()


def direct_plugin(source: MarketplaceSource, folder: Folder, depth: int) -> Arranged:
    """Arrange a folder as a plugin, finding skills that are up to `depth` categories deep.

    Bare skills go under `skills/`, so that none of their files is a hook.
    """
    if _manifest(folder) is not None:
        return Arranged(folder)
    if find_file(folder, SKILL_FILE):
        return Arranged({"skills": {str(source.plugin): folder}}, {str(source.plugin): ""})
    for path in _SKILL_FOLDERS:
        if path == "" and _has_other_components(folder):
            return Arranged(folder)
        skills, moved, warnings = _flattened(source, find_folder(folder, path) or {}, depth)
        if moved:
            root = {**folder, "skills": skills} if path == "skills" else {"skills": skills}
            return Arranged(root, {n: join(path, at) for n, at in moved.items()}, warnings)
    raise Invalid(
        f"{source} holds no plugin, skill or marketplace",
        "give the address of a folder that has `.claude-plugin` or `SKILL.md`",
    )


def with_linked_files(
    tree: Tree, origins: Mapping[str, str], everything: Folder
) -> tuple[Tree, list[str]]:
    """Add the files that skills' Markdown names by `../`, and warn of any that cannot come.

    `origins` gives each skill's folder in `everything`, by its name under `skills/`.
    """
    files, left_out = dict(tree), set[str]()
    pending = [
        (path, join(origins[parts[1]], *parts[2:]))
        for path in sorted(tree)
        if (parts := path.split("/"))[0] == "skills" and parts[2:] and parts[1] in origins
    ]
    # The list grows as files are added, so that what they name comes too.
    for path, origin in pending:
        text = files[path].read().decode(errors="replace") if path.endswith(".md") else ""
        for written in sorted(set(re.findall(_UPWARD_PATH, text))):
            here, there = (posixpath.normpath(f"{each}/../{written}") for each in (path, origin))
            if here in files:
                continue
            file = find_file(everything, there)
            if file and _is_inert(here) and files.keys().isdisjoint(ancestry(here)):
                files[here] = file
                pending.append((here, there))
            elif file or (there.startswith("../") and there.endswith(".md")):
                left_out.add(f"`{path}` refers to `{written}`, which is not installed with it")
    return files, sorted(left_out)


def _is_inert(path: str) -> bool:
    """Return whether a path lies inside a plugin, where nothing is loaded or installed from it."""
    top, *rest = parts = fold_case(path).split("/")
    is_loaded = top != "skills" and any(
        top == each.path.split("/")[0] for each in plugin.KINDS.values()
    )
    if is_loaded or top.startswith(".") or parts[-1] == fold_case(SKILL_FILE):
        return False
    return bool(rest) or top.endswith(".md")


def _catalog_of(source: MarketplaceSource, folder: Folder) -> File:
    """Return a catalog that lists a direct source's plugin, named as its files name it."""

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
    """Return an address's last word. A common one gets the word before it: `acme-skills`."""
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


def _flattened(source: MarketplaceSource, folder: Folder, depth: int) -> Arranged:
    """Move the skills in a folder's categories up into it, which is where hosts look."""
    children, places, deeper = dict[str, File | Folder](), dict[str, str](), []
    for name, node in folder.items():
        for path, each in dict(_in_category(name, node, depth) or {name: node}).items():
            own = posixpath.basename(path)
            if path.count("/") > 1:
                deeper.append((own, path, each))
            elif own in children:
                raise Invalid(
                    f"{source} has two folders named `{own}`",
                    "install its folders one by one, each by its own address",
                )
            else:
                children[own], places[own] = each, path
    warnings = []
    for own, path, each in sorted(deeper, key=lambda row: (row[1].count("/"), row[1])):
        if own in children:
            warnings.append(f"left out the skill `{path}`, since `{places[own]}` has its name")
        else:
            children[own], places[own] = each, path
    moved = {name: path for name, path in places.items() if _is_skill(children, name)}
    return Arranged(children, moved, warnings)


def _in_category(path: str, node: File | Folder, depth: int) -> list[tuple[str, File | Folder]]:
    """List the skills below a folder, with their paths. A skill or a hidden folder has none."""
    name, found = posixpath.basename(path), list[tuple[str, File | Folder]]()
    if isinstance(node, File) or name.startswith(".") or SKILL_FILE in node:
        return []
    for child in node:
        if _is_skill(node, child):
            found.append((join(path, child), node[child]))
        elif depth > 1 and name not in _NOT_CATEGORIES and child not in _NOT_CATEGORIES:
            found += _in_category(join(path, child), node[child], depth - 1)
    return found


def _is_skill(folder: Folder, name: str) -> bool:
    return find_file(folder, f"{name}/{SKILL_FILE}") is not None
