"""A registry on loopback that hands a package manager the tarballs of one lockfile.

The manager asks only for those that this platform needs. It is also the manager's proxy, and
refuses as one, so that nothing else can be reached.
"""

import json
import secrets
import shutil
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from plugman.model import limits
from plugman.model.artifact import Artifact
from plugman.model.documents import Json, parse_json_object
from plugman.model.errors import Invalid, PlugmanError
from plugman.model.tree.archives import measure_tar, read_tar, sole_folder
from plugman.model.tree.links import find_file


class LocalRegistry(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, tarball: Callable[[Artifact], Path]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        # Other users of this machine cannot guess it.
        self.registry = f"{self.origin}/{secrets.token_hex(16)}/"
        self.failures: list[PlugmanError | OSError] = []
        self.packages: dict[str, Artifact] = {}
        self.looked_up: set[str] = set()
        """The packages whose versions were asked for, and that the lockfile does not name."""
        self._tarball = tarball
        self._sizes: dict[Artifact, tuple[int, int]] = {}

    def __enter__(self) -> "LocalRegistry":
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, *_: Any) -> None:
        """A manager that gives up drops its connections, and says why itself."""

    def add(self, package: Artifact) -> str:
        """Serve it, at the URL that is returned."""
        name, version = package.name, package.version
        url = f"{self.registry}{name}/-/{name.rpartition('/')[2]}-{version}.tgz"
        self.packages.setdefault(url, package)
        return url

    def checked(self, package: Artifact) -> Path:
        path = self._tarball(package)
        try:
            self._sizes[package] = measure_tar(path)
        except Invalid as error:
            raise error.within(f"in `{package}`") from None
        files, size = map(sum, zip(*self._sizes.copy().values(), strict=True))
        if files > limits.NODE_FILES or size > limits.NODE_BYTES:
            raise Invalid(
                f"they are over the limit of {limits.NODE_FILES:,} files "
                f"or {limits.NODE_BYTES // limits.MIB:,} MiB"
            )
        return path

    def packument(self, url: str) -> Json | None:
        """npm asks for these to fill in a lockfile of its first format."""
        versions = {}
        for tarball, package in self.packages.items():
            if url == f"{self.registry}{package.name}":
                file = find_file(sole_folder(read_tar(self.checked(package))) or {}, "package.json")
                declared = parse_json_object(file.read(), "package.json") if file else {}
                versions[package.version] = declared | {"dist": {"tarball": tarball}}
        name = url.removeprefix(self.registry)
        if not versions and name != url:
            self.looked_up.add(name)
        return {"name": name, "versions": versions} if versions else None


class _Handler(BaseHTTPRequestHandler):
    server: LocalRegistry

    def do_GET(self) -> None:
        local = self.server
        url = local.origin + unquote(self.path).removeprefix(local.origin)
        try:
            package = None if local.failures else local.packages.get(url)
            path = package and local.checked(package)
            document = None if path or local.failures else local.packument(url)
        except (PlugmanError, OSError) as error:
            local.failures.append(error)
            path = document = None
        if path:
            self._begin(path.stat().st_size)
            with path.open("rb") as file:
                shutil.copyfileobj(file, self.wfile)
        elif document:
            self._begin(len(body := json.dumps(document).encode()))
            self.wfile.write(body)
        else:
            self.send_error(404)

    def log_message(self, *_: Any) -> None:
        pass

    def _begin(self, length: int) -> None:
        self.send_response(200)
        self.send_header("Content-Length", str(length))
        self.end_headers()
