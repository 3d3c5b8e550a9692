"""`patch`: the step of a transform that applies a project's own edits."""

from dataclasses import dataclass

from plugman.model import limits
from plugman.model.documents import Json, decode
from plugman.model.errors import Invalid
from plugman.model.plugin.plugin import Plugin
from plugman.model.plugin.transform import Edits
from plugman.model.tree.digest import digest_of
from plugman.model.tree.paths import inner_path

PATCH_BYTES = 4 * limits.MIB


@dataclass(frozen=True, slots=True)
class Patch:
    text: str
    """A unified diff, with LF line endings."""

    @classmethod
    def parse(cls, data: bytes, where: str) -> "Patch":
        if len(data) > PATCH_BYTES:
            raise Invalid(f"`{where}` is over the limit of {PATCH_BYTES // limits.MIB} MiB")
        text = decode(data, where).replace("\r\n", "\n")
        return cls(text if text.endswith("\n") else f"{text}\n")

    @property
    def digest(self) -> str:
        return digest_of(self.text.encode())

    @property
    def inputs(self) -> Json:
        return {"patch": self.digest}

    def apply(self, plugin: Plugin) -> tuple[Edits, Json]:
        raise Invalid("`patch` cannot be applied yet")


def patch_path(value: object) -> str:
    """The suffix keeps a cloned manifest from having `patch --save` overwrite another file."""
    if not isinstance(value, str) or not value.endswith((".patch", ".diff")):
        raise Invalid("`patch` must be the path of a `.patch` or `.diff` file in the project")
    return inner_path(value)
