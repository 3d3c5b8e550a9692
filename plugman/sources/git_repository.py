"""A remote git repository: its local bare copy, which all projects share, and fetching into it.

Commits arrive shallow and, unless all of one is wanted, without blobs. Blobs follow in batches.
History is fetched only when asked for; from then on the copy is kept deep.
"""

import copy
import json
import os
import re
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple, NoReturn

from plugman.model import urls
from plugman.model.digest import fingerprint
from plugman.model.sources import GitSource
from plugman.sources.base import RETRY_DELAYS, TIMEOUT_HINT, FetchOptions, StallDetector, TooSlow
from plugman.store.home import OWN_AUTHORITY, extra_bundle, file_lock, hold_shared_lock
from plugman.system import git, limits
from plugman.system.checkout import Checkout
from plugman.system.errors import Gone, Invalid, Offline, PlugmanError, StartOver, Unreachable
from plugman.system.files import (
    STAGING,
    discard,
    publish,
    read_if_present,
    remove,
    rename,
    staging,
    write_file,
)
from plugman.system.git import Corrupt, Objects
from plugman.system.text import shell_quote, without_logins

# Progress is how a slow fetch is told from a stalled one.
_FETCH = ("fetch", "--progress", "--no-tags", "--no-write-fetch-head", "--recurse-submodules=no")
_NO_BLOBS = "--filter=blob:none"
_PARTIAL = (
    "-c",
    "remote.plugman.promisor=true",
    "-c",
    "remote.plugman.partialclonefilter=blob:none",
)
# Git would otherwise hold a whole large file, and map a whole pack, in memory.
_CONFIG = b"""[core]
repositoryformatversion = 0
bare = true
bigFileThreshold = 8m
packedGitWindowSize = 8m
packedGitLimit = 32m
"""
_SHA256_CONFIG = _CONFIG.replace(b"version = 0", b"version = 1") + (
    b"[extensions]\nobjectFormat = sha256\n"
)
_ALL_REFS = ("+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*")
_SINGLE_FETCHES = 8
_SETTINGS = (
    "fetch.unpackLimit=1",
    "fetch.writeCommitGraph=false",
    "maintenance.auto=false",
    "gc.auto=0",
    "protocol.ext.allow=never",
)
_NOT_THERE = r"(?i)couldn't find remote ref|not our ref|unadvertised object|no such remote ref"
_AUTH_FAILED = (
    r"could not read (Username|Password)|Authentication failed|Permission denied \(|Host key verif"
)
# What GitHub tells an account that may not see a private repository.
_HIDDEN = r"Repository not found|returned error: 403"
_OTHER_FORMAT = r"mismatched algorithms|support this repository's object format"
_UNSAFE_OWNER = r"git config --global --add safe\.directory .+"
_FORBIDDEN_TRANSPORT = r"transport '(\w+)' not allowed"
_SSH_PROBE_SECONDS = 10
_RETRYABLE = (
    r"returned error: (408|429|50[0234])|RPC failed; (curl|HTTP (408|429|50[0234]))|early EOF"
    r"|unexpected disconnect|Connection reset|Empty reply|transfer closed|non-properly terminated"
)
_OUR_COPY_IS_DAMAGED = (
    r"(?m)^(error|fatal): (not a git repository|bad (object|config|shallow)|.* is corrupt|inflate:"
    r"|packfile |index file |.*(not point to a valid object|reference broken)|non-monotonic index"
    r"|unable to (read|parse) \w*\s?[0-9a-f]{40}|wrong index|invalid shallow)"
)
# Windows explains its codes in the user's language.
_UNTRUSTED = r"(?i) certificate\s|SSL peer|_UNTRUSTED_ROOT"
# Git redraws this every second, however little arrives.
_OWN_METER = rb"Receiving objects:[^\r\n]*.?"
# So that fetches which start together share one `git config`.
_asking_git = threading.Lock()


class Tag(NamedTuple):
    """A tag's name, its commit, and its time if that was asked for."""

    name: str
    commit: str
    time: int | None = None


class Commit(NamedTuple):
    """A commit's time and its parents' ids."""

    time: int
    parents: list[str]


class Repository:
    """The local copy of one repository, which fetches what it is asked for and lacks."""

    def __init__(self, url: str, options: FetchOptions, settings: Sequence[str] = ()) -> None:
        """Open or create the copy. `settings` are passed to git, each as `key=value`."""
        self.url = url
        self._options = options
        label = re.sub(
            r"[^A-Za-z0-9-]", "", url.rstrip("/").rpartition("/")[2].removesuffix(".git")
        )
        self.folder = options.home.repositories / f"{label[:32]}-{fingerprint(url)}"
        self.objects = Objects(self.folder, self.discard)
        self._remote = Remote(url, self.folder, options, settings)
        self._lock = threading.RLock()
        self._tips: dict[str | None, str] = {}
        self._tags: list[Tag] | None = None
        self._commits: dict[str, tuple[str, str]] = {}
        """For each id that was looked up, its commit and that commit's tree."""
        self._deepened = False
        self._misses = 0
        self._present: set[str] = set()
        self._is_empty = self._is_whole = self._is_new = not (self.folder / "HEAD").exists()
        self._create()
        self._config = read_if_present(self.folder / "config")

    def tip(self, ref: str | None, whole: bool) -> str:
        """Return the commit that a branch or tag names upstream. None is the default branch."""
        if ref and urls.COMMIT.fullmatch(ref):
            return self.ensure(ref, whole)
        local = f"refs/plugman/{fingerprint(ref or 'HEAD')}"
        with self._lock:
            if ref not in self._tips:
                if not self._offline:
                    self._fetch_ref(ref or "HEAD", local, whole)
                found = self.objects.get(f"{local}^{{commit}}")
                if found is None and self._offline:
                    raise self._needs_network()
                if found is None:
                    raise Gone(f"`{ref}` is not a commit")
                self._tips[ref] = found.oid
            return self._tips[ref]

    def ensure(self, commit: str, whole: bool) -> str:
        """Fetch a commit if it is missing, and return its id. A tag's id gives its commit's."""
        with self._lock:
            if self._tags and not whole and not self.peel(commit):
                self._misses += 1
                if self._misses == _SINGLE_FETCHES:
                    self._fetch_tagged(self._tags)
            if self._is_empty or not self.peel(commit):
                try:
                    self._fetch_commit(f"{commit}:refs/kept/{commit}", whole)
                except Gone:
                    # Some servers hand out only what a branch or tag names.
                    self._deepen()
            if peeled := self.peel(commit):
                return peeled
            raise Gone(f"{self.url} has no commit {commit}")

    @contextmanager
    def without_prompts(self) -> Iterator[None]:
        """Have a fetch that needs a login fail, instead of asking the user."""
        with self._lock:
            self._remote.may_prompt = False
            try:
                yield
            finally:
                self._remote.may_prompt = git.is_attended()

    def peel(self, oid: str) -> str | None:
        """Return the commit that a commit's or a tag's id stands for, if the copy has it."""
        if oid not in self._commits and (found := self.objects.get(f"{oid}^{{commit}}")):
            with found.content as content:
                self._commits[oid] = found.oid, content.readline().split()[1].decode()
        return self._commits[oid][0] if oid in self._commits else None

    def tree_of(self, commit: str, whole: bool) -> str:
        self.ensure(commit, whole)
        return self._commits[commit][1]

    def fetch_blobs(self, oids: Iterable[str]) -> None:
        with self._lock:
            missing = self._missing(wanted := set(oids) - self._present)
            try:
                if missing:
                    self._fetch([self._filter, "--stdin", "plugman"], missing)
            except Gone:
                # Some servers take a filter, but then hand out nothing by its id.
                self._deepen()
                self._refetch()
            self._present |= wanted

    def tags(self) -> list[Tag]:
        """List upstream's tags in order of name, without fetching any."""
        with self._lock:
            if self._tags is None:
                self._tags = sorted(Tag(*pair) for pair in self._list_tags().items())
            return self._tags

    def dated_tags(self) -> list[Tag]:
        """List the tags with their times: an annotated tag's own, or else its commit's."""
        self._deepen()
        fields = "--format=%(refname:strip=2) %(creatordate:unix)"
        rows = [line.split() for line in self._read("for-each-ref", fields, "refs/tags")]
        # Not `%(*objectname)`, which before git 2.45 stops at the inner tag of a tag.
        commits = _peeled(self._read("show-ref", "--tags", "--dereference") if rows else [])
        return [Tag(row[0], commits[row[0]], int(row[1])) for row in rows if row[1:]]

    def ancestry(self, tip: str) -> dict[str, Commit]:
        """Return every commit that can be reached from `tip`."""
        self._deepen()
        rows = [line.split() for line in self._read("rev-list", "--timestamp", "--parents", tip)]
        commits = {row[1]: Commit(int(row[0]), row[2:]) for row in rows}
        cut = (read_if_present(self.folder / "shallow") or b"").decode().split()
        if self._offline and not commits.keys().isdisjoint(cut):
            raise self._needs_network()
        return commits

    def discard(self) -> NoReturn:
        """Delete a damaged copy, and start the command over."""
        # Windows moves no folder that a process is in.
        self.objects.restart()
        discard(self.folder, self.folder.parent / STAGING, self._options.home.path)
        raise StartOver(f"the local copy of {self.url}")

    @property
    def _offline(self) -> bool:
        return self._options.offline and not urls.is_local(self.url)

    @property
    def _is_deep(self) -> bool:
        return (self.folder / "deep").exists()

    @property
    def _filter(self) -> str:
        return "--no-filter" if (self.folder / "unfiltered").exists() else _NO_BLOBS

    def _missing(self, oids: set[str]) -> list[str]:
        # A new copy has every blob or none, so one answers for all.
        if not oids or (self._is_new and not self.objects.get(min(oids))):
            return sorted(oids)
        return [] if self._is_whole else self.objects.missing(oids)

    def _fetch_ref(self, ref: str, local: str, whole: bool) -> None:
        """Fetch a ref. A branch outranks a tag of its name, as in `git clone`."""
        if ref != "HEAD" and not ref.startswith("refs/"):
            with suppress(Gone):
                return self._fetch_commit(f"+refs/heads/{ref}:{local}", whole)
        return self._fetch_commit(f"+{ref}:{local}", whole)

    def _fetch_commit(self, refspec: str, whole: bool) -> None:
        if not self._is_deep:
            with suppress(Dumb):
                blobs = "--no-filter" if whole else self._filter
                return self._fetch(["--depth=1", blobs, "plugman", refspec])
            (self.folder / "unfiltered").touch()
            (self.folder / "deep").touch()
        return self._fetch([self._filter, "plugman", refspec])

    def _fetch_tagged(self, tags: Iterable[Tag]) -> None:
        """Fetch every tag's commit, once many releases have been asked for one by one."""
        refspecs = sorted({f"{tag.commit}:refs/kept/{tag.commit}" for tag in tags})
        depth = [] if self._is_deep else ["--depth=1"]
        with suppress(Gone, Dumb):
            self._fetch([*depth, self._filter, "--stdin", "plugman"], refspecs)

    def _deepen(self) -> None:
        """Fetch the history of every branch and tag, once in a command."""
        with self._lock:
            if self._deepened or (self._offline and self._is_deep):
                return
            # From here on no process makes the copy shallower.
            if not self._offline:
                (self.folder / "deep").touch()
            unshallow = ["--unshallow"] if (self.folder / "shallow").exists() else []
            self._fetch([*unshallow, self._filter, "--prune", "plugman", *_ALL_REFS])
            self._deepened = True

    def _refetch(self) -> None:
        """Fetch all of it again, with blobs. `git fetch --refetch` would need git 2.36."""
        with self._exclusive(), staging(self.folder.parent / STAGING) as empty:
            _initialise(empty, (self.folder / "config").read_bytes())
            self._remote.fetching_into(empty).run([*_FETCH, "plugman", *_ALL_REFS])
            # Git finds a pack by its index, which therefore goes last.
            for file in (*empty.glob("objects/pack/*.pack"), *empty.glob("objects/pack/*.idx")):
                if not (target := self.folder / file.relative_to(empty)).exists():
                    rename(file, target)
            (self.folder / "unfiltered").touch()

    def _list_tags(self) -> dict[str, str]:
        saved = self.folder / "tags.json"
        if self._offline and saved.exists():
            return dict(json.loads(saved.read_bytes()))
        listed = self._contact(["ls-remote", "--tags", "plugman"])
        tags = _peeled(line.decode(errors="replace") for line in listed.splitlines())
        write_file(saved, json.dumps(tags).encode())
        return tags

    def _fetch(self, arguments: Sequence[str], oids: Sequence[str] = ()) -> None:
        """Run `git fetch` under the copy's file lock, with `oids` on its input."""
        settings = ["-c", "fetch.negotiationAlgorithm=noop"] if oids else []
        settings += _PARTIAL if self._filter == _NO_BLOBS else ()
        line, stdin = [*settings, *_FETCH, *arguments], "\n".join([*oids, ""]).encode()
        self._is_empty = False
        self._is_whole &= "--no-filter" in arguments
        with self._exclusive():
            self._clear_leftovers()
            try:
                try:
                    self._contact(line, stdin)
                except OtherObjectFormat:
                    self._switch_object_format()
                    self._contact(line, stdin)
            except PlugmanError:
                self._clear_leftovers()
                raise
            finally:
                # Another process may have switched it, too.
                if (config := read_if_present(self.folder / "config")) != self._config:
                    self._config = config
                    self.objects.restart()

    def _switch_object_format(self) -> None:
        """Switch between SHA-1 and SHA-256. Only a first fetch shows which is used."""
        if any(self.folder.glob("objects/*/*")):
            self.discard()
        is_sha1 = read_if_present(self.folder / "config") != _SHA256_CONFIG
        write_file(self.folder / "config", _SHA256_CONFIG if is_sha1 else _CONFIG)

    def _clear_leftovers(self) -> None:
        """Delete the lock files and partial packs of a git that was stopped."""
        for pattern in ("*.lock", "refs/**/*.lock", "objects/*/tmp_*"):
            for stale in self.folder.glob(pattern):
                remove(stale)

    def _contact(self, arguments: Sequence[str], stdin: bytes = b"") -> bytes:
        if self._offline:
            raise self._needs_network()
        try:
            return self._remote.run(arguments, stdin)
        except Corrupt:
            self.discard()

    def _read(self, *arguments: str) -> list[str]:
        ok, output, _ = git.run([f"--git-dir={self.folder}", *arguments], self.folder)
        if not ok:
            self.discard()
        return output.decode(errors="replace").splitlines()

    def _create(self) -> None:
        hold_shared_lock(self._options.home, self._options.reporter)
        if (self.folder / "HEAD").exists():
            return
        with self._exclusive(), staging(self.folder.parent / STAGING) as staged:
            if not (self.folder / "HEAD").exists():
                _initialise(staged, _CONFIG)
                publish(staged, self.folder)

    def _exclusive(self) -> AbstractContextManager[object]:
        return file_lock(self._options.home, self.folder.name, self.url, self._options.reporter)

    def _needs_network(self) -> Offline:
        return Offline(f"{self.url} has to be fetched, and plugman is offline", "go online once")


def _initialise(folder: Path, config: bytes) -> None:
    """Create a bare repository. `git init` would take its formats from the user's settings."""
    for name in ("objects", "refs"):
        (folder / name).mkdir()
    (folder / "HEAD").write_bytes(b"ref: refs/heads/main\n")
    (folder / "config").write_bytes(config)


def _peeled(lines: Iterable[str]) -> dict[str, str]:
    """Return each tag's commit. Git lists an annotated tag again, with its commit."""
    rows = (line.split(maxsplit=1) for line in lines)
    return {ref.removeprefix("refs/tags/").removesuffix("^{}"): oid for oid, ref in rows}


class History:
    """All that the repository's branches and tags lead to, fetched without any file."""

    def __init__(self, url: str, options: FetchOptions) -> None:
        self._repository = Repository(url, options)
        self.tags = {tag.name: tag.commit for tag in self._repository.dated_tags()}
        folder = self._repository.folder
        listed = git.output([f"--git-dir={folder}", "rev-list", "--branches", "--tags"], folder)
        self.commits = frozenset(listed.decode().split())

    def peel(self, oid: str) -> str:
        """Return the commit that an id stands for. A lock may hold an annotated tag's id."""
        return self._repository.peel(oid) or oid

    def leads_to(self, ref: str, commit: str) -> bool:
        try:
            return commit in self._repository.ancestry(self._repository.tip(ref, whole=False))
        except Gone:
            return False


class Dumb(Unreachable):
    """The server only hands out files, so it cannot leave out history."""


class OtherObjectFormat(Unreachable):
    """One side names objects by SHA-1, and the other by SHA-256."""


class Remote:
    """Talks to one server through the user's own git, with their credentials and rewrites.

    The first try can never prompt, and is stopped if it stalls or grows past the limit. A dropped
    connection is tried again, but a server that has stalled is not. If GitHub wants a login, SSH is
    tried. Only when credentials are still needed, and there is a terminal, may git ask.
    """

    def __init__(
        self, url: str, folder: Path, options: FetchOptions, settings: Sequence[str]
    ) -> None:
        self._url = url
        self._folder = folder
        self._options = options
        self._variables: dict[str, str] = {}
        self._stall: Unreachable | None = None
        self._settings = (*_SETTINGS, *settings)
        self._ssh_url: str | None = None
        """Set once SSH has turned out to be the way in."""
        self._has_tried_ssh = False
        self.may_prompt = git.is_attended()

    def fetching_into(self, folder: Path) -> "Remote":
        """Return a remote that reaches this server in the same way, for another local copy."""
        other = copy.copy(self)
        other._folder = folder
        return other

    def run(self, arguments: Sequence[str], stdin: bytes = b"") -> bytes:
        """Run a git command against the server, with retries, and return its output."""
        if self._stall:
            raise self._stall
        reporter = self._options.reporter
        with reporter.activity(f"Fetching {self._url}"):
            outcome = self._try(arguments, stdin)
            is_untrusted = not outcome.ok and re.search(_UNTRUSTED, outcome.complaint)
            if is_untrusted and (bundle := extra_bundle(self._options.home)):
                # Git would use the bundle instead of the system's, so it gets it only now.
                self._variables["GIT_SSL_CAINFO"] = str(bundle)
                # Git for Windows ignores the variable if it uses the system's TLS.
                self._settings += ("http.schannelUseSSLCAInfo=true",)
                outcome = self._try(arguments, stdin)
            if not outcome.ok and self._switch_to_ssh(outcome.complaint):
                outcome = self._try(arguments, stdin)
            for pause in RETRY_DELAYS:
                said = outcome.complaint
                if outcome.ok or not re.search(_RETRYABLE, said) or re.search(_NOT_THERE, said):
                    break
                reporter.detail(f"{self._failure(outcome).message}; trying again")
                time.sleep(pause)
                outcome = self._try(arguments, stdin)
            if not outcome.ok and re.search(_AUTH_FAILED, outcome.complaint) and self.may_prompt:
                with reporter.attention():
                    outcome = self._try(arguments, stdin, prompts=True)
        if not outcome.ok and re.search(_OUR_COPY_IS_DAMAGED, outcome.complaint):
            raise Corrupt
        if not outcome.ok:
            raise self._failure(outcome)
        return outcome.output

    def _switch_to_ssh(self, complaint: str) -> bool:
        """Try SSH if GitHub wants a login, as Claude Code does. Returns whether it works."""
        repo = GitSource(self._url).repo
        wants_login = re.search(_AUTH_FAILED, complaint) or re.search(_HIDDEN, complaint)
        if not repo or not wants_login or self._has_tried_ssh:
            return False
        self._has_tried_ssh = True
        url, deadline = f"git@github.com:{repo}.git", time.monotonic() + _SSH_PROBE_SECONDS

        # A firewall often drops SSH without an answer.
        def watch(output: bytes, complaint: bytes) -> None:
            if time.monotonic() > deadline:
                raise TooSlow

        with suppress(TooSlow):
            if self._git(url, ["ls-remote", "plugman", "HEAD"], b"", watch).ok:
                self._options.reporter.detail(f"{self._url} wants a login; using {url}")
                self._ssh_url = url
        return self._ssh_url is not None

    def _try(self, arguments: Sequence[str], stdin: bytes, prompts: bool = False) -> git.GitResult:
        url = self._ssh_url or self._options.credentials.restored(self._url)
        return self._git(url, arguments, stdin, None if prompts else self._watchdog())

    def _git(
        self, url: str, arguments: Sequence[str], stdin: bytes, watch: git.Watch | None
    ) -> git.GitResult:
        """Run git once, with the URL in its environment so that no credentials show."""
        includes = _conditional_includes(self._options.project, self._folder)
        settings = (*(f"include.path={file}" for file in includes), *self._settings)
        options = [part for setting in settings for part in ("-c", setting)]
        # Again, so that no included file overrides them.
        options += git.NO_PROGRAMS if includes else ()
        remote = "--config-env=remote.plugman.url=PLUGMAN_GIT_URL"
        variables = self._variables | {"PLUGMAN_GIT_URL": url}
        # A static server refuses a depth at once. Asked otherwise, it would have git start a
        # further git for each object that is missing, without end.
        if "--depth=1" not in arguments:
            variables["GIT_NO_LAZY_FETCH"] = "1"
        return git.run(
            [f"--git-dir={self._folder}", remote, *options, *arguments],
            self._folder,
            stdin,
            variables=variables,
            watch=watch,
        )

    def _watchdog(self) -> git.Watch:
        """Return a check that stops a fetch which stalls, or grows past the limit."""
        detector, last, since = StallDetector(), 0, time.monotonic()

        def check(output: bytes, complaint: bytes) -> None:
            nonlocal last, since
            received = 0
            with suppress(FileNotFoundError):
                received = sum(p.stat().st_size for p in self._folder.glob("objects/*/tmp_*"))
            if received > limits.GIT_FETCH_BYTES:
                limit = limits.GIT_FETCH_BYTES // limits.MIB
                raise Invalid(f"{self._url} sends more than the limit of {limit:,} MiB")
            total = received + len(output) + len(re.sub(_OWN_METER, b"", complaint))
            try:
                detector.note(abs(total - last), time.monotonic() - since)
            except TooSlow as slow:
                self._stall = Unreachable(f"could not fetch {self._url}: {slow}", TIMEOUT_HINT)
                raise self._stall from None
            last, since = total, time.monotonic()

        return check

    def _failure(self, outcome: git.GitResult) -> Unreachable:
        """Turn git's complaint into an error with a hint."""
        reason = without_logins(
            outcome.reason.replace(self._options.credentials.restored(self._url), self._url)
        )
        message = f"could not fetch {self._url}: {reason}"
        check = f"check the URL and your access with `git ls-remote {shell_quote(self._url)}`"
        if re.search(_NOT_THERE, outcome.complaint):
            return Gone(message, "check the `ref` or `sha`")
        if "dumb http" in outcome.complaint:
            return Dumb(message)
        if re.search(_OTHER_FORMAT, outcome.complaint):
            return OtherObjectFormat(message)
        if (allow := re.search(_UNSAFE_OWNER, outcome.complaint)) and urls.is_local(self._url):
            return Unreachable(
                f"git will not read `{self._url}`, because another user owns it",
                f"if you trust them, run `{allow[0].strip()}`",
            )
        if transport := re.search(_FORBIDDEN_TRANSPORT, outcome.complaint):
            setting = f"`protocol.{transport[1]}.allow`"
            return Unreachable(message, f"see git's {setting} and `GIT_ALLOW_PROTOCOL`")
        if re.search(_AUTH_FAILED, outcome.complaint):
            is_web = self._url.startswith("http") and "Host key" not in outcome.complaint
            need = "set up a git credential helper" if is_web else "set up ssh for this host"
            if is_web and self._has_tried_ssh:
                need += ", or an ssh key: SSH was tried too"
            return Unreachable(message, need, check)
        if re.search(_UNTRUSTED, outcome.complaint) and not urls.is_local(self._url):
            return Unreachable(message, OWN_AUTHORITY, check)
        return Unreachable(message, check)


def _conditional_includes(project: Path, repository: Path) -> list[str]:
    """List the files that `includeIf` adds in the project, and not in `repository`.

    plugman fetches into a repository of its own, for which a condition such as `gitdir:~/work/` is
    false. The project's own `.git/config` never counts.
    """
    checkout = Checkout.around(project)
    with _asking_git:
        wanted = _included(checkout.git_dir) if checkout else []
    return [file for file in wanted if file not in _included(repository)]


@cache
def _included(git_dir: Path) -> list[str]:
    """List the files that `includeIf` adds to the user's git configuration in a repository."""
    query = [f"--git-dir={git_dir}", "config", "--list", "--show-scope", "--show-origin", "-z"]
    fields = os.fsdecode(git.run(query, git_dir).output).split("\0")
    rows = [
        (origin.removeprefix("file:"), *setting.partition("\n")[::2])
        for scope, origin, setting in zip(fields[::3], fields[1::3], fields[2::3], strict=False)
        if scope in ("system", "global")
    ]
    # Git lists every condition, but shows a file's settings only if its condition holds.
    read = {os.path.realpath(file) for file, _, _ in rows}
    named = (
        os.path.realpath(Path(file).parent / os.path.expanduser(value))
        for file, key, value in rows
        if key.startswith("includeif.") and key.endswith(".path")
    )
    return [file for file in dict.fromkeys(named) if file in read]
