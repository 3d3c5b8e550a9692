"""A wheel made from a git commit without building it, for `uvx --from git+URL`.

It holds the project's files as they are, a `.pth` file that leads to them, and what
`pyproject.toml` declares. One commit always gives the same bytes, so it is locked like any wheel.
"""

import re
import zipfile
from pathlib import Path
from typing import NamedTuple

from plugman.model.documents import Json, as_list, as_object, parse_toml
from plugman.model.errors import Invalid
from plugman.model.tree.files import File, Tree
from plugman.system.folders import measure

_COMPILED = ("maturin", "scikit_build", "mesonpy")
_READ = {"dependencies", "optional-dependencies", "scripts"}


class PythonProject(NamedTuple):
    name: str
    version: str
    declared: Json
    """The `project` table."""

    def requirements(self, extras: list[str]) -> list[str]:
        optional = as_object(self.declared.get("optional-dependencies"))
        lists = self.declared.get("dependencies"), *map(optional.get, extras)
        return [str(each) for listed in lists for each in as_list(listed)]

    @property
    def python(self) -> str:
        return str(self.declared.get("requires-python", "")).replace(" ", "")


def read_project(tree: Tree) -> PythonProject:
    file = tree.get("pyproject.toml")
    document = parse_toml(file.read(), "pyproject.toml") if file else {}
    declared = as_object(document.get("project"))
    backend = str(as_object(document.get("build-system")).get("build-backend"))
    is_dynamic = not _READ.isdisjoint(map(str, as_list(declared.get("dynamic"))))
    if "name" not in declared or is_dynamic or backend.startswith(_COMPILED):
        raise Invalid("it has to be built from source")
    name = re.sub(r"[^a-z0-9]+", "-", str(declared["name"]).lower())
    return PythonProject(name, str(declared.get("version", "0")), declared)


def write_wheel(tree: Tree, target: Path) -> None:
    measure(tree)
    name, version, declared = read_project(tree)
    stem = name.replace("-", "_")
    source, info = f"{stem}.source", f"{stem}-{version}.dist-info"
    is_in_src = any(path.startswith("src/") and path.endswith(".py") for path in tree)
    scripts = "".join(f"{k} = {v}\n" for k, v in as_object(declared.get("scripts")).items())
    texts = {
        f"{stem}.pth": f"{source}/src\n" if is_in_src else f"{source}\n",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{info}/entry_points.txt": f"[console_scripts]\n{scripts}",
    }
    files = {f"{source}/{path}": file for path, file in tree.items() if file.kind != "link"}
    files |= {path: File.of(text.encode()) for path, text in texts.items()}
    # Not compressed, because another zlib would give other bytes.
    with zipfile.ZipFile(target, "w") as wheel:
        for path, file in sorted(files.items()):
            member = zipfile.ZipInfo(path)
            member.create_system = 3
            member.external_attr = (0o100755 if file.kind == "exec" else 0o100644) << 16
            wheel.writestr(member, b"".join(file.chunks()))
