"""A marketplace's source as it is typed on the command line."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from plugman.model import urls
from plugman.model.errors import Invalid, UsageError
from plugman.model.sources import VARIABLE, LocalSource, MarketplaceSource, parse_marketplace_source

KINDS = ("github", "git", "npm", "url", "directory", "file")


def read_source(
    text: str, kind: str | None = None, headers: Sequence[str] = ()
) -> MarketplaceSource:
    """A relative path in the result starts at the current folder."""
    urls.check_credentials(text)
    kind = kind or _guess_kind(text)
    if headers and kind != "url":
        raise UsageError("`--header` is only for the URL of a catalog", "pass `--type url`")
    match kind:
        case "npm":
            return parse_marketplace_source({"source": "npm", "package": text.removeprefix("npm:")})
        case "url":
            fields = {"source": "url", "url": text, "headers": dict(map(_header, headers))}
            return parse_marketplace_source(fields)
        case "directory":
            return LocalSource("directory", text)
        case "file":
            return LocalSource("file", text)
        case "github":
            repo, _, ref = text.replace("#", "@").partition("@")
            return parse_marketplace_source({"source": "github", "repo": repo, "ref": ref})
        case _:
            url, _, ref = text.partition("#")
            url = str(Path(url).resolve()) if _exists(url) else url
            return parse_marketplace_source({"source": "git", "url": url, "ref": ref})


def _guess_kind(text: str) -> str:
    if _exists(text):
        path = Path(text).expanduser()
        if (path / "HEAD").is_file() and (path / "objects").is_dir():
            return "git"
        return "directory" if path.is_dir() else "file"
    if text.startswith("npm:"):
        return "npm"
    if re.match(r"https?://[^#?]*\.json($|\?)", text) and "/_git/" not in text:
        return "url"
    if urls.is_repo(text.replace("#", "@").partition("@")[0]):
        return "github"
    if ":" in text or _exists(text.partition("#")[0]):
        return "git"
    raise Invalid(
        f"`{text}` is not a folder or file here, nor `owner/repo` or a URL", "check the spelling"
    )


def _header(text: str) -> tuple[str, str]:
    name, _, value = text.partition(":")
    if not VARIABLE.search(value):
        raise UsageError(
            "a header is saved in the manifest, so its value has to come from a variable",
            "write it in single quotes: `--header 'Authorization: Bearer ${TOKEN}'`",
        )
    return name.strip(), value.strip()


def _exists(text: str) -> bool:
    return text.isprintable() and os.path.exists(os.path.expanduser(text))
