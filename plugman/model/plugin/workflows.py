"""Workflow scripts, which Claude Code lists among the commands. Only their `meta` is read."""

import re

from plugman.model.plugin.frontmatter import Markdown

UNNAMED = "has no `meta` with a one-word `name` and a `description`"

_META = re.compile(r"^export\s+const\s+meta\s*=\s*\{", re.MULTILINE)
_TOKEN = re.compile(
    r"""//.*|/\*(?s:.*?)(?:\*/|\Z)|(?P<quote>['"`])(?P<text>(?s:\\.|[^\\])*?)(?:(?P=quote)|\Z)"""
    r"|[\w$]+|\S"
)
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|.)", re.DOTALL)


def parse_workflow(data: bytes, path: str) -> Markdown | None:
    """As a command that asks for the script at `path` to be run. None if it is `UNNAMED`."""
    meta = _meta(data.decode("utf-8-sig", errors="replace"))
    if not (re.fullmatch(r"\S+", meta.get("name", "")) and meta.get("description")):
        return None
    fields = {key: meta[key] for key in ("name", "description")}
    # Only Claude Code has the tool, so a model is not offered it.
    fields["disable-model-invocation"] = "true"
    return Markdown(fields, f"Run the script `{path}` with Claude Code's Workflow tool.")


def _meta(script: str) -> dict[str, str]:
    """The object's own keys whose values are strings."""
    meta: dict[str, str] = {}
    start = _META.search(script)
    depth, key, last = 1, "", ""
    for token in _TOKEN.finditer(script, start.end()) if start else ():
        if token[0].startswith(("//", "/*")):
            continue
        depth += (token[0] in ("{", "[")) - (token[0] in ("}", "]"))
        if depth == 0:
            break
        if depth == 1 and token["quote"] and last == ":":
            meta[key] = _ESCAPE.sub(_unescaped, token["text"])
        key, last = last.strip("'\""), token[0]
    return meta


def _unescaped(escape: re.Match[str]) -> str:
    if len(escape[1]) > 1:
        return chr(int(escape[1][1:], 16)).encode(errors="replace").decode()
    return {"n": "\n", "t": "\t", "\n": ""}.get(escape[1], escape[1])
