"""Verdaccio and OpenSSH's sshd on loopback."""

import base64
import getpass
import gzip
import hashlib
import io
import json
import os
import socket
import subprocess
import tarfile
import time
from contextlib import suppress
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

from support.platforms import SYSTEM_VARIABLES, home_variables, needs
from support.sites import as_member
from support.tools import PATH, require


class Daemon:
    def __init__(self):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]

    def start(self, line, folder):
        log = folder / "log"
        with log.open("w") as output:
            environment = {"PATH": PATH, **SYSTEM_VARIABLES, **home_variables(folder)}
            self.process = subprocess.Popen(
                line, cwd=folder, env=environment, stdout=output, stderr=output
            )
        deadline = time.monotonic() + 90
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
                return
            time.sleep(0.05)
        self.stop()
        raise AssertionError(f"{line[0]} did not start: {log.read_text()}")

    def stop(self):
        self.process.terminate()
        self.process.wait()


class Verdaccio(Daemon):
    """A registry with no uplink, which shows nothing without its token."""

    def __init__(self, folder):
        super().__init__()
        self.url = f"http://127.0.0.1:{self.port}"
        rights = dict.fromkeys(("access", "publish", "unpublish"), "$authenticated")
        config = {
            "storage": "./storage",
            "auth": {"htpasswd": {"file": "./htpasswd"}},
            "packages": {"**": rights},
            "web": {"enable": False},
            "security": {"api": {"jwt": {"sign": {"expiresIn": "1d"}}}},
            "log": {"type": "stdout", "level": "error"},
        }
        (folder / "config.yaml").write_text(json.dumps(config))
        self.start([require("verdaccio"), "-c", "config.yaml", "-l", self.url], folder)
        self.token = None
        user = {"name": "test", "password": "password"}
        self.token = self._send("PUT", "-/user/org.couchdb.user:test", user)["token"]

    @property
    def npmrc(self):
        return f"registry={self.url}/\n//127.0.0.1:{self.port}/:_authToken={self.token}\n"

    def publish(self, name, version, files=None, *, tag="latest", **fields):
        """Returns the tarball's integrity."""
        declared = {"name": name, "version": version, **fields}
        data = packed({"package.json": declared, **(files or {})})
        file = f"{name.rpartition('/')[2]}-{version}.tgz"
        dist = {
            "integrity": integrity(data),
            "shasum": hashlib.sha1(data).hexdigest(),
            "tarball": f"{self.url}/{name}/-/{file}",
        }
        document = {
            "name": name,
            "dist-tags": {tag: version},
            "versions": {version: declared | {"dist": dist}},
            "_attachments": {file: {"data": base64.b64encode(data).decode(), "length": len(data)}},
        }
        self._send("PUT", name.replace("/", "%2f"), document)
        return dist["integrity"]

    def unpublish(self, name):
        self._send("DELETE", f"{name.replace('/', '%2f')}/-rev/1", {})

    def _send(self, method, path, document):
        headers = {"Content-Type": "application/json"}
        headers |= {"Authorization": f"Bearer {self.token}"} if self.token else {}
        request = Request(
            f"{self.url}/{path}", json.dumps(document).encode(), headers, method=method
        )
        with build_opener(ProxyHandler({})).open(request) as answer:
            return json.load(answer)


class Sshd(Daemon):
    """Lets in this user with one key, to run git and nothing else."""

    def __init__(self, folder):
        super().__init__()
        needs("sh")
        self._folder = folder
        for key in ("host", "user"):
            line = [require("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", folder / key]
            subprocess.run(line, check=True)
        (folder / "known").write_text(
            f"[127.0.0.1]:{self.port} {(folder / 'host.pub').read_text()}"
        )
        (folder / "config").write_text(
            f"ListenAddress 127.0.0.1:{self.port}\nHostKey {folder}/host\nPidFile none\n"
            f"AuthorizedKeysFile {folder}/user.pub\nStrictModes no\nPasswordAuthentication no\n"
            "KbdInteractiveAuthentication no\nDisableForwarding yes\nAcceptEnv GIT_PROTOCOL\n"
            f'SetEnv HOME={folder}\nForceCommand git-shell -c "$SSH_ORIGINAL_COMMAND"\n'
        )
        if os.getuid() == 0:
            Path("/run/sshd").mkdir(exist_ok=True)
        self.start([require("sshd"), "-D", "-e", "-f", folder / "config"], folder)

    def url(self, repository):
        return f"ssh://{getpass.getuser()}@127.0.0.1:{self.port}{repository.path}"

    def client(self, known_hosts="known"):
        """A value for `GIT_SSH_COMMAND`."""
        return (
            f"ssh -F none -p {self.port} -i {self._folder}/user -o IdentitiesOnly=yes "
            f"-o KexAlgorithms=curve25519-sha256 -o UserKnownHostsFile={self._folder}/{known_hosts}"
        )


def packed(files, top="package/"):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(top + name)
            mode, data = as_member(content)
            member.mode, member.size = mode & 0o777, len(data)
            archive.addfile(member, io.BytesIO(data))
    return gzip.compress(buffer.getvalue(), mtime=0)


def integrity(data):
    return f"sha512-{base64.b64encode(hashlib.sha512(data).digest()).decode()}"
