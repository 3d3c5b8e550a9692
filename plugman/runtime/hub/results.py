"""Saving the parts of a result that would swamp a model: anything binary, and very long text."""

import base64
import json
import mimetypes
import time
from contextlib import suppress
from pathlib import Path

from mcp import types

from plugman.model.errors import Invalid
from plugman.model.tree.digest import sha256
from plugman.store.home import Home
from plugman.system.atomic import write_file

_KEEP_SECONDS = 7 * 86400
_PREVIEW_CHARACTERS = 2000

_Contents = types.TextResourceContents | types.BlobResourceContents


class Results:
    def __init__(self, home: Home, characters: int | None) -> None:
        self._folder = home.path / "results"
        self._characters = characters

    def of_tool(self, result: types.CallToolResult) -> types.CallToolResult:
        if self._characters is None:
            return result
        content = list(map(self._of_block, result.content))
        texts = [text for block in content if (text := _text_of(block))]
        if sum(map(len, texts)) > self._characters:
            rest = [block for block in content if not _text_of(block)]
            content = [types.TextContent(text=self._of_text("\n".join(texts))), *rest]
        structured = result.structured_content
        if structured is not None and len(text := json.dumps(structured)) > self._characters:
            path, structured = self._save(text.encode(), "application/json"), None
            content.append(types.TextContent(text=f"Saved the structured result to {path}"))
        return result.model_copy(update={"content": content, "structured_content": structured})

    def of_resource(self, result: types.ReadResourceResult) -> types.ReadResourceResult:
        if self._characters is None:
            return result
        return result.model_copy(update={"contents": list(map(self._of_part, result.contents))})

    def _of_block(self, block: types.ContentBlock) -> types.ContentBlock:
        if isinstance(block, types.ImageContent | types.AudioContent):
            return types.TextContent(text=self._of_binary(block.data, block.mime_type))
        if isinstance(block, types.EmbeddedResource):
            return block.model_copy(update={"resource": self._of_part(block.resource)})
        return block

    def _of_part(self, part: _Contents) -> _Contents:
        if isinstance(part, types.BlobResourceContents):
            text = self._of_binary(part.blob, part.mime_type)
        elif (text := self._of_text(part.text)) == part.text:
            return part
        return types.TextResourceContents(uri=part.uri, mime_type="text/plain", text=text)

    def _of_text(self, text: str) -> str:
        if self._characters is None or len(text) <= self._characters:
            return text
        path = self._save(text.encode(errors="replace"), "text/plain")
        preview = text[: min(_PREVIEW_CHARACTERS, self._characters)]
        return f"Saved {len(text):,} characters to {path}\nIt begins:\n{preview}"

    def _of_binary(self, encoded: str, kind: str | None) -> str:
        try:
            data = base64.b64decode(encoded + "==")
        except ValueError:
            raise Invalid("the server's result has binary data that is not base64") from None
        return f"Saved {len(data):,} bytes of {kind or 'binary data'} to {self._save(data, kind)}"

    def _save(self, data: bytes, kind: str | None) -> Path:
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for old in self._folder.iterdir():
            with suppress(OSError):
                if old.stat().st_mtime < time.time() - _KEEP_SECONDS:
                    old.unlink()
        suffix = mimetypes.guess_extension((kind or "").partition(";")[0]) or ".bin"
        path = self._folder / f"{sha256([data])[:16]}{suffix}"
        write_file(path, data, private=True)
        path.touch()
        return path


def _text_of(block: object) -> str:
    return getattr(getattr(block, "resource", block), "text", "")
