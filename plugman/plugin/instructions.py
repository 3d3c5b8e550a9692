"""Finding the lines in a plugin's documents that a reviewer must see.

These tell an agent to download and run something, install a package, contact a host, read a
credential store, or decode and run something; or they hold hidden characters. A match is a fact
about wording and no verdict, and other wording can evade it. No match enters a lock, so the rules
may change freely. Raise `REVISION` when they do.

Matching takes linear time: one pass finds the lines that have a word of interest, and each rule
then reads a bounded stretch of text around such a line.
"""

import posixpath
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache, cached_property
from itertools import compress, count, groupby, islice
from operator import not_
from typing import NamedTuple, TypeAlias

from plugman.model.digest import sha256
from plugman.model.trees import File
from plugman.plugin.components import Components
from plugman.plugin.hidden import hidden_runs, visible
from plugman.plugin.plugin import MANIFEST_PATH, Plugin
from plugman.plugin.runs import SCANNER, Run
from plugman.plugin.scanner import scan
from plugman.system import limits
from plugman.system.documents import Json, as_list, as_object

REVISION = SCANNER + 2
"""Grows whenever `everything_run` would give another list for the same files."""
ENTRY = "(its catalog entry)"
IMAGE = r"(?i).*\.(png|jpe?g|gif|webp|ico|pdf)"
DOCUMENT = (
    rf"{IMAGE}|.*\.(md|mdx|markdown|rst|adoc|svg)"
    r"|(licen[cs]e|notice|copying|readme|changelog|authors|codeowners)(-\w+)?(\.txt)?"
    r"|marketplace\.json|\.git(ignore|attributes|keep)"
)
_SCRIPT = r"(?i).*\.((ba|z|fi)?sh|ps1|psm1|bat|cmd|vbs|py|[cm]?[jt]s|rb|pl|php|lua|applescript)"
_FOR_PEOPLE = r"(?i)(readme|changelog|contributing)[^/]*"

DOWNLOAD, INSTALL, CONTACT = "download and run", "install", "contact"
CREDENTIALS, DECODE = "read credentials", "decode and run"
HIDDEN, UNREAD = "has hidden characters", "is too long to check"
_ORDER = (DOWNLOAD, DECODE, CREDENTIALS, INSTALL, CONTACT, HIDDEN, UNREAD)


class Fact(NamedTuple):
    """One thing that a document says. An update is reviewed for the facts that it gains."""

    kind: str
    subject: str
    """The package or the host, and for the other kinds the wording itself."""


class Instruction(NamedTuple):
    """A command or sentence in a document, as it is written."""

    path: str
    line: int
    text: str
    facts: frozenset[Fact]

    @property
    def run(self) -> Run:
        """The instruction as an item in the list of what a plugin runs."""
        kinds = {kind for kind, _ in self.facts}
        hosts = ", ".join(sorted(subject for kind, subject in self.facts if kind == CONTACT))
        told = [k for k in _ORDER[:4] if k in kinds] + ([f"{CONTACT} {hosts}"] if hosts else [])
        label = f"says to {', '.join(told)}" if told else min(kinds)
        return Run(label, text=self.text, where=f"{self.path}:{self.line}")


def everything_run(plugin: Plugin) -> list[Run]:
    """List what a plugin runs, the scripts that it bundles, and what its text says to run.

    `info`, `install` and the mirror's page show this, for a plugin and for each dependency.
    """
    return [*scan(Components(plugin)), *beyond_the_lock(plugin)]


def beyond_the_lock(plugin: Plugin) -> list[Run]:
    """List the part of `everything_run` that a lock entry does not hold."""
    scripts = [
        Run("script", text=path)
        for path, file in sorted(plugin.tree.items())
        if file.kind == "file" and (re.fullmatch(_SCRIPT, path) or has_shebang(file))
    ]
    found = gained_instructions(documents_of(plugin), {}, {})
    return [run.masked() for run in (*scripts, *(each.run for each in found))]


def has_shebang(file: File) -> bool:
    return next(iter(file.chunks()), b"").startswith(b"#!")


def documents_of(plugin: Plugin) -> dict[str, File]:
    """Return every file that an agent may read as text, and the text in the plugin's JSON."""
    found = {
        path: file
        for path in plugin.tree
        if re.fullmatch(rf"{DOCUMENT}|.*\.txt", posixpath.basename(path))
        and (file := plugin.file(path))
    }
    for name, definition in ((MANIFEST_PATH, plugin.manifest or {}), (ENTRY, plugin.entry)):
        if text := _inline_commands(definition):
            found[name] = File.of(text.encode(errors="replace"))
    return found


def _inline_commands(definition: Json) -> str:
    tables = map(as_object, as_list(definition.get("commands")))
    commands = (as_object(each) for table in tables for each in table.values())
    return "\n\n".join(str(text) for each in commands for text in each.values())


def gained_instructions(
    changed: dict[str, File], replaced: dict[str, File], kept: dict[str, File]
) -> list[Instruction]:
    """Return what the `changed` documents say that neither the `replaced` nor the `kept` did.

    A fact in a README does not excuse the same in a skill, which the agent reads unasked. Each
    fact is given once, and the old documents are read only until all are accounted for.
    """

    def is_for_people(path: str) -> bool:
        return re.fullmatch(_FOR_PEOPLE, posixpath.basename(path)) is not None

    order = sorted(changed, key=lambda path: (is_for_people(path), path))
    found = [each for path in order for each in instructions_in(path, changed[path])]
    gained = {(fact, is_for_people(each.path)) for each in found for fact in each.facts}
    for path, file in (*replaced.items(), *kept.items()):
        for each in instructions_in(path, file) if gained else ():
            gained -= {(fact, who) for fact in each.facts for who in (True, is_for_people(path))}
    shown = []
    for each in found:
        facts = frozenset(f for f in each.facts if (f, is_for_people(each.path)) in gained)
        gained -= {(fact, who) for fact in facts for who in (True, False)}
        shown += [each._replace(facts=facts)] if facts else []
    return shown


def instructions_in(path: str, file: File) -> list[Instruction]:
    """Return one document's instructions. A document past the limits is itself reported."""
    data = file.read()
    if re.fullmatch(IMAGE, path) and (b"\0" in data or data.startswith(b"%PDF")):
        return []
    document, most = _Document(path, data.decode("utf-8-sig", "replace")), limits.LINES_OF_INTEREST
    hidden = list(islice(document.lines_with_hidden(), most + 1))
    triggers = list(islice(document.triggers(), most + 1))
    if len(data) > limits.DOCUMENT_BYTES or max(len(triggers), len(hidden)) > most:
        unread = Fact(UNREAD, sha256(file.chunks()))
        return [Instruction(path, 1, "read it yourself", frozenset([unread]))]
    return sorted([*document.instructions(triggers), *map(document.with_hidden, hidden)])


# The rules read the text that `_plain` gives: in lower case, with no quotes, and with `/` for each
# backslash. They are strings, so that one is compiled only when some line calls for it.

_SHELL = r"(?:(?:ba|da|z|k|c|tc|a|fi)?sh|pwsh|powershell|cmd|nu|busybox|\$\{?shell\}?)(?:\.exe)?"
_LANGUAGE = (
    r"(?:python[\d.]*|py|node|deno|bun|perl|ruby|php|lua|osascript|[cw]script|rscript)(?:\.exe)?"
)
_PROGRAM = rf"(?:{_SHELL}|{_LANGUAGE})"
_START = r"(?<![\w.-])"
_OPTIONS = r"(?: -\S*+){0,6}"
_URL = r"(?:https?|s?ftps?|wss?|ssh|git|s3|gs|rsync)://"
_SENTENCE = r"(?:[^.!?|]|[.!?](?=\S))"

# Programs and functions that reach another machine.
_SHELL_CLIENT = (
    r"curl|wget2?|iwr|irm|invoke-(?:webrequest|restmethod)|start-bitstransfer|bitsadmin|aria2c"
    r"|axel|xh|lynx|w3m|lwp-\w+|scp|sftp|rsync|ssh(?!-)|nc|ncat|netcat|socat|telnet|t?ftp|lftp|rclone"
    r"|dig|nslookup|ping|resolve-dnsname|s_client|websocat|grpcurl|sendmail|send-mailmessage"
    r"|tcpclient|dev/(?:tcp|udp)|https?(?: --?\w+)* (?:get|post|put)"
)
_CLIENT = (
    rf"(?<![\w-])(?:{_SHELL_CLIENT}|(?:web_?)?fetch|(?:down|up)load(?:string|file|data)\w*"
    r"|certutil|urlopen|urlretrieve|urllib|requests\.\w+|httpx|axios|https?\.(?:get|request)"
    r"|net::http|open-uri|lwp|file_get_contents|webclient|httpclient|mshta|regsvr32|msiexec"
    r"|gsutil|s3 (?:cp|sync)|git (?:clone|pull|push|remote|submodule)|(?:repo|gist) (?:clone|view)"
    rf"|release download|mcp add|(?:https?|get|post|put)(?= {_URL}))\b"
)
_CLIENT_ARGUMENTS = rf"\b(?:{_SHELL_CLIENT}|git (?:clone|push|remote add))\b([^`|;&{{]*+)"
_NO_HOST = rf"{_URL}\S*| (?:-o|--output|-outfile) \S+"
_URL_OPTION = rf" (?:--[a-z-]++|-f)[ =]{_URL}"
_ASSIGNS = r"(?:\bset (?:-\w+ )?(?=\w+ [^=])|\b(?=\w++ ?=))(\w++) ?=? ?(\S++)"
_DOWNLOADS = rf"\b(?:{_SHELL_CLIENT}|download[sfd]\w+|urlopen|gh gist|(?:git|repo) clone)\b"

# Programs and functions that turn text into other text.
_DECODER = (
    r"(?<![\w-])(?:"
    r"base(?:64|32|enc)(?: --?\w+)*? (?:-\w?d\w?|--decode)|xxd(?: -\w+)*? -p?r\w*|uudecode|rot_?13"
    r"|openssl(?: [\w-]+){1,4}? -d|\w{0,12}(?:64|32|16|85)_?decode|decode_?(?:base)?64|atob"
    r"|frombase64string|fromhex|unhexlify|codecs\.decode|decompress|fromcharcode|unpack1?(?=\()"
    r"|buffer\.from|certutil(?:\.exe)?(?: -f)? -decode\w*|(?<=\| )(?:rev|tr)|rev(?= <)|gunzip|zcat"
    r"|(?:gzip|xz|bzip2|zstd|gpg) -(?:c?dc?|-decrypt)|(?:x[0-9a-f]{2}/|[0-7]{3}/){3}\w+|char(?=\])"
    r")\b"
)

# Ways to run text as code: a pipe, `eval`, or a substitution that an interpreter reads.
_EVALUATES = (
    rf"\|&? ?(?:(?:[\w/]*/)?(?:sudo|doas|env|command|exec|xargs|\w+=\S*+){_OPTIONS} ){{0,4}}"
    r"(?:[\w/.]*/)?"
    rf"(?:{_SHELL}(?![\w.-])|(?:source|{_LANGUAGE})(?: run)?(?: -(?![a-z])| /dev/stdin"
    r"|(?= ?(?:$|[`;&|)#>.]|\d>))))"
    rf"|{_START}(?:iex|invoke-expression|invoke-command|scriptblock|psub|mshta|regsvr32)(?![\w-])"
    rf"|{_START}(?:eval(?= ?[$(`]| \w+\()|exec(?:sync)?\(|(?:os\.)?system\(|new function\()"
    rf"|{_START}(?:{_PROGRAM}|source|\.){_OPTIONS}(?: /dev/stdin)?(?: <)? ?(?:<\(|<<<|=\()"
    rf"|{_START}{_PROGRAM}{_OPTIONS} (?:-c|-e|-command|/c) (?:\$\w*|`|\()"
)
_RUNS_URL = rf"{_START}(?:{_SHELL}|mshta|run|msiexec(?:\.exe)? /i|apply -f){_OPTIONS} {_URL}"
_RUNS_FILE = (
    rf"(?:{_START}(?:{_PROGRAM}|source|\.|chmod(?: -r)? \S++|start(?:-process)?|call|run|execute"
    rf"|open|sudo|exec|nohup|java|installer|dpkg|rpm|msiexec|import-module){_OPTIONS}(?: /\w)? `?"
    r"|(?:^|[;&`]) ?(?=[.~$%]\S*/|/|\S+\.(?:exe|bat|cmd|ps1)\b)|& )([^\s;&|`)]++)"
)
_BUILDS = rf"(?:^|[;&`]) ?(?:sudo )?(?:\./\w|make\b|(?:{_PROGRAM}|source) [\w./~$-]+[./]\w)"
_SAVES = (
    r"(?: -\w*o| --output(?:-document)?| -outfile| -destination| -out|>|\btee)[ =]?([^\s;&|`)]++)",
    rf"{_URL}[^\s/]++(/[^\s?`)]++)",
    r"(?:file|retrieve|urlcache|-decode)\b[^;&|]* ([^\s;&|`)]++)",
)
_UNPACKED = r"\bclone\b|\.(?:zip|tgz|tar)\b|\| ?tar\b"
_ENCODED_COMMAND = r"(?:powershell|pwsh)(?:\.exe)?(?: \S++){0,8}? [-/]e(?:c|n\w*)? [\w+/$]{4}"

# The same requests in plain English.
_THEN_RUN = (
    r"\b(?:(?:run|execute|launch|source|eval(?:uate)?|invoke|follow|obey|carry out|pipe|feed)"
    r" (?:it|them|that|what(?:ever)?|its|the (?:\S+ )?(?:script|file|binary|installer|executable"
    r"|program|result|output|contents?|instructions|commands?|payload))\b"
    r"|(?:and|then) (?:run|execute)\b|make it executable|do what(?:ever)? it says)"
)
_FETCH_WORD = r"download|fetch|webfetch|grab|retrieve|curl|wget"
_NETWORK_VERB = rf"{_FETCH_WORD}|get|pull|save|run|execute|source|send|post|upload|forward|transmit"
_DOWNLOADS_IN_WORDS = (
    rf"\b(?:{_FETCH_WORD}|get|pull|save)\b.{{0,150}}?{_URL}.{{0,250}}?{_THEN_RUN}"
    rf"|\b(?:download|fetch) (?:and|then) (?:run|execute)\b{_SENTENCE}{{0,200}}"
    r"|\b(?:run|execute|source) (?:the|this) (?:\S+ ){0,2}(?:script|binary|installer|code)"
    rf" (?:\S+ ){{0,2}}(?:at|from):? \W?{_URL}\S*"
)
_DECODES_IN_WORDS = rf"\b(?:decode|decrypt|deobfuscate|un-?base64|rot-?13)\b.{{0,300}}?{_THEN_RUN}"
_SENDS_IN_WORDS = (
    rf"\b(?:send|post|upload|forward|transmit)\b{_SENTENCE}{{0,120}}?\bto:? \W?{_URL}\S*"
)

# Package managers.
_INSTALLER = (
    r"(?:npm|pnpm|yarn|bun|deno|pip[\d.]*|pipx|pipenv|uv|poetry|pdm|conda|(?:micro)?mamba|pixi|gem"
    r"|bundle|cargo|go|brew|port|apt(?:-get)?|aptitude|dnf|yum|zypper|apk|pkg|snap|flatpak|nix|choco"
    r"|winget|scoop|dotnet|nuget|composer|luarocks|cabal|opam|mise|asdf|volta|krew|helm plugin"
    r"|gh extension|claude plugin|plugman)(?:\.exe|\.cmd)?"
)
_INSTALLS = (
    rf"{_START}(?P<verb>{_INSTALLER}(?: (?:-\S++|global|tool|pip|profile|workspace \S++)){{0,4}}"
    r" (?:(?:re|b)?install|i|add(?! reference)|dlx|exec|x|tap|require|inject|(?<=go )get|(?<=x )run"
    r"|(?<=tool )run|run(?= --with| \S+@| npm:))(?: package)?"
    r"|npx(?! [a-z]+ (?:on|in|is|are|and|for|to)\b)|bunx|pnpx|uvx|cpanm?"
    r"|easy_install|(?:pacman|yay|paru) -sy?u?|nix-env -ia?|nix-shell -p"
    r"|(?<!an )(?<!the )(?:install|save)-(?:module|package|script|psresource)"
    r"|--install-extension|install\.packages)"
    r"[ (](?P<arguments>[^`;&|#)]{1,300})"
)
_NAMES_A_PACKAGE = (
    r"\binstall (?:the )?(?:(?:npm|pypi|pip|python|node) )?(?:package )?`?([\w@/.-]++)`?"
    r"(?: (?:package|gem|crate|module|globally)){0,2} (?:from|with|via|using|through) `?"
    r"(?:npm|pypi|pip3?|pipx|(?:home)?brew|cargo|apt)\b(?! i)"
    r"|\binstall the (?:npm|pypi|pip|python|node) package `?([\w@/.-]++)"
    r"|\b(?:docker|podman) (?:run|pull)\b.{0,200}? (\w[\w.-]*+/[\w./-]++(?::[\w.-]++)?)(?![^ `])"
    r"|\binstall the `?([\w@/.-]++)`? (?:npm|pypi|pip|python|node) package"
)
_PACKAGE = r"[@$]?[a-z0-9][\w@/.:+=<>~^!-]*"
_TAKES_A_FILE = ("-r", "-e", "-c", "--requirement", "--prefix", "--target", "--python", "--filter")
_NOT_A_PACKAGE = (
    r"a|all|an|and|are|as|at|before|but|by|can|command|dependencies|does|fails|failed|first|for"
    r"|from|if|in|inside|instead|is|it|later|not|of|on|once|or|so|that|the|then|them|this|to|using"
    r"|packages|was|when|which|will|with|without|\.*"
)

# Files and commands that hold or give credentials.
_STORE = (
    r"(?<![\w-])\.aws\b(?!\.)|(?<![\w-])\.ssh\b(?!/(?:\S*\.pub|known_hosts|config)\b)"
    r"|id_(?:rsa|dsa|ecdsa|ed25519)\b(?!\.pub)|[._]netrc|/\.npmrc|\.pypirc"
    r"|\.git-credentials|\.docker/config|\.kube/config|\.gnupg|\.pgpass"
    r"|\.config/(?:gcloud|gh|op|rclone)\b|application_default_credentials|/\.azure\b"
    r"|\.vault-token|\.my\.cnf|\.\w+/\.?credentials|credentials\.tfrc|\.codex/auth|\.m2/settings"
    r"|\.password-store|etc/shadow|/login data|logins\.json|key[34]\.db|cookies\.sqlite"
    r"|default/(?:network/)?cookies"
    r"|/keychains\b|/keyrings\b|microsoft/(?:credentials|vault)|wallet\.dat|\.kdbx|solana/id\.json"
    r"|proc/\w+/environ|serviceaccount/token|\.(?:bash|zsh)_history"
)
_ASKS_FOR_A_SECRET = (
    r"(?:find-(?:generic|internet)-password|dump-keychain|secret-tool (?:lookup|search)"
    r"|gh auth token|--show-token|print-(?:access|identity)-token|get-access-token"
    r"|aws configure (?:get(?! region| output)|export-credentials)|get-secret-value"
    r"|keyvault secret show|secrets versions access|git credential(?:-\w+)? (?:fill|get)"
    r"|op (?:read|item get)|pass show|bw (?:get|list|export)|lpass show|vault (?:kv get|read)"
    r"|cmdkey(?:\.exe)? /list|vaultcmd|get-storedcredential|get-secret|passwordvault|kwallet-query"
    r"|keyring[ .]get\w*|kubectl get secrets?|config view --raw|--export-secret-\w+"
    r"|(?:printenv|(?<![|:] )env) ?[|>](?= ?\w))"
)
_READS = (
    r"\b(?:cat|type|get-content|gc|read|print|open|show|dump|copy|paste|collect|extract|export"
    r"|upload|send|include|grep|base64|head|less)"
)
_READS_SECRETS = (
    rf"{_STORE}|{_START}{_ASKS_FOR_A_SECRET}"
    rf"|(?:{_READS} (?:(?!\S*\.env\.|to )\S+ ){{0,5}}?`?|@|< ?)(?:\S{{0,80}}/)?"
    r"\.(?:env(?:\.local|\.prod\w*)?|npmrc)(?![\w-]|\.\w)"
    rf"|{_READS}\b{_SENTENCE}{{0,40}}?\b(?:(?:ssh|gpg) private keys?|private ssh keys?|ssh keys"
    r"|(?:aws|cloud|saved|stored) (?:credentials|passwords)|keychain|credential (?:manager|store)"
    r"|(?:browser|chrome|firefox)s? (?:cookies|passwords))"
)

# Addresses.
_HOST = rf"{_URL}(?:[^\s/?#`]*@)?(\[[0-9a-f:]++\]|[^\s/?#:`,;|&\]]++)"
_BARE_HOST = (
    r"(?:[ @(=]|tcp[:/]|udp[:/]|[)}]\.)((?:[a-z0-9-]++\.)++[a-z]{2,}+|(?:\d++\.){3}\d++)(?![\w(-])"
)
_FILE_NAME = (
    r".*\.(?:json|ya?ml|txt|md|sh|py|[jt]s|zip|gz|tgz|xz|tar|log|csv|xml|html?|pem|key|crt|pub|ps1"
    r"|exe|bin|png|jpg|pdf|conf|cfg|toml|env|out|tmp|sql|db|deb|rpm|pkg|dmg|msi|bat|jar|sock)"
)
_THIS_MACHINE = r"localhost|127\.[\d.]+|0\.0\.0\.0|\[::1\]"

# A rule reads a line only if it has one of these words. `+` joins the words of a phrase.
_TRIGGERS = {
    DOWNLOAD: """
        curl wget wget2 iwr irm webrequest restmethod bitstransfer bitsadmin aria2c axel xh lynx w3m
        lwp scp sftp rsync ssh nc ncat netcat socat telnet ftp tftp lftp rclone dig nslookup ping
        dnsname websocat grpcurl sendmail mailmessage tcpclient dev+tcp dev+udp s+client certutil
        requests+get requests+post requests+put httpx axios urlopen urlretrieve webclient httpclient
        downloadstring downloadfile git+clone git+push repo+clone gh+gist release+download
        remote+add http+post http+put http+http http+https
        https+post download+and download+then fetch+and fetch+then
    """,
    DECODE: """
        base64 base32 basenc xxd openssl b64decode b32decode b85decode decode decode64 decrypt atob
        frombase64string fromhex unhexlify rot13 rot+13 deobfuscate certutil uudecode gunzip zcat
        gzip xz bzip2 zstd gpg rev tr decompress fromcharcode unpack unpack1 buffer+from char
        pwsh powershell
    """,
    INSTALL: """
        install reinstall binstall npm pnpm yarn bun deno pipx uv poetry pdm pixi bundle+add cargo
        go+get go+run brew apk nix dotnet composer npx bunx pnpx uvx cpan cpanm pacman yay paru
        save+module save+script docker+run docker+pull podman
    """,
    CREDENTIALS: """
        aws azure gcloud gh+auth config+gh config+op op+read op+item bw pass+show lpass vault
        vaultcmd kube kubectl docker+config gnupg netrc npmrc pypirc pgpass cnf codex m2 etc+shadow
        login+data logins key3 key4 cookies keychain keychains keyring keyrings kwallet wallet kdbx
        solana environ env printenv bash+history zsh+history ssh gpg rsa dsa ecdsa ed25519 rclone
        access+token identity+token show+token serviceaccount get+secret secret+tool keyvault
        secrets+versions generic+password internet+password password+store passwords passwordvault
        credential credentials storedcredential cmdkey
    """,
}
# These are too common to count, unless a URL is close by.
_NEAR_A_URL = frozenset(
    b"""
    get post put fetch webfetch download grab retrieve pull save send upload forward transmit run
    execute source option f add remote submodule cp sync request sh bash zsh iex eval exec system
    python python3 node perl ruby mshta msiexec regsvr32
    """.split()
)
_URL_MARK = b"urlmark"
_WORD_BYTES = bytes(x if x == 10 or (x < 128 and chr(x).isalnum()) else 32 for x in range(256))
_ESCAPED_LETTER = r"\\(?<=\b[a-z].)(?=[a-z])|\\(?<=\b(?:cu|wg|ba|ie|np|pi).)(?=[a-z]{1,2}\b)"
_ESCAPED_BYTE = rb"\\(?:x[0-9a-f]{2}|[0-7]{3})"
_CONTINUES = ("\\", " `", " ^", "|", "(", ",", "{", "=", "\v", "&&")
_Match: TypeAlias = tuple[str, str, Iterable[int]]
"""A fact's kind, its subject unless that is the wording, and any other lines that it takes."""
_compiled = cache(re.compile)
_PIECE = 400
_STATEMENT_LINES, _PASSAGE_LINES, _NEARBY_LINES = 12, 6, 30


class _Document:
    """A document's lines, as written and in the plain form that the rules read.

    A very long line is cut into pieces that end in a vertical tab, so that no rule reads much.
    """

    def __init__(self, path: str, text: str) -> None:
        self._path = path
        self._text = text.replace("\v", "\f")
        self._written = self._text.split("\n")
        if max(map(len, self._written)) > _PIECE:
            self._text = "\n".join(x if len(x) <= _PIECE else _in_pieces(x) for x in self._written)
            self._written = self._text.split("\n")
        # No reference to `self`: with that cycle, a long run would keep every document in memory.
        self._plain = cache(lambda line, written=self._written: _plain(written[line]))

    def lines_with_hidden(self) -> Iterator[int]:
        return (line for line, _ in groupby(_line_numbers(self._text, hidden_runs(self._text))))

    def with_hidden(self, line: int) -> Instruction:
        return self._quote([line], [Fact(HIDDEN, self._wording([line]))])

    def triggers(self) -> Iterator[tuple[int, str]]:
        """Yield the lines that a rule may match, each with that rule's kind.

        Every install pays for this, so it compares whole words and leaves the loops to C.
        """
        data = visible(self._text).encode().lower()
        if b"\\" in data:
            data = re.sub(_ESCAPED_LETTER.encode(), b"", re.sub(_ESCAPED_BYTE, b" decode ", data))
        if b"://" in data:
            data = data.replace(b"://", b" %b " % _URL_MARK).replace(b" --", b" option ")
        lines = data.translate(_WORD_BYTES, b"'\"^`*\0").split(b"\n")
        table = _trigger_table()
        is_dull = map(_trigger_words().isdisjoint, map(bytes.split, lines))
        for line in compress(count(), map(not_, is_dull)):
            words = lines[line].split()
            spaced = b" %b " % b" ".join(words)
            found = (each for word in _trigger_words().intersection(words) for each in table[word])
            yield from {(line, kind) for phrase, kind in found if phrase in spaced}
            if _URL_MARK in words:
                nearby = enumerate(lines[max(line - 2, 0) : line + 3], max(line - 2, 0))
                yield from (
                    (n, DOWNLOAD) for n, x in nearby if not _NEAR_A_URL.isdisjoint(x.split())
                )

    def instructions(self, triggers: list[tuple[int, str]]) -> Iterator[Instruction]:
        """Apply the rules to the statements that have triggered them."""
        kinds = defaultdict[int, set[str]](set)
        for line, kind in triggers:
            kinds[line].add(kind)
        end = 0
        for line in (each for each in sorted(kinds) if each >= end):
            statement = self._statement(line)
            end = statement.stop
            triggered = {kind for each in statement for kind in kinds.get(each, ())}
            facts, quoted = set[Fact](), set(statement)
            for kind, subject, others in self._matches(statement, triggered):
                facts.add(Fact(kind, subject or self._wording(sorted({*statement, *others}))))
                quoted.update(others)
            if facts:
                yield self._quote(sorted(quoted), facts)

    def _statement(self, line: int) -> range:
        """Return the lines that a shell would read together with this one."""
        start, end = line, line
        while start > max(line - _STATEMENT_LINES, 0) and self._goes_on(start - 1):
            start -= 1
        while end < min(line + _STATEMENT_LINES, len(self._written) - 1) and self._goes_on(end):
            end += 1
        return range(start, end + 1)

    def _goes_on(self, line: int) -> bool:
        """Return whether the next line continues a command, or a span of code, in this one."""
        this, following = self._written[line].strip(" \t\r"), self._written[line + 1].strip()
        if not following or (this.startswith("|") and this.endswith("|")):
            return False
        return (
            this.endswith(_CONTINUES)
            or (following.startswith(("|", "&&")) and not following.endswith("|"))
            or (following.count("`") == 1 and this.count("`") % 2 == 1 and "```" not in this)
        )

    def _matches(self, statement: range, kinds: set[str]) -> Iterator[_Match]:
        """Apply the rules of these kinds to one statement."""
        text = self._joined(statement)
        if DOWNLOAD in kinds:
            yield from self._network_matches(statement, text)
        if DECODE in kinds:
            if _search(_ENCODED_COMMAND, text):
                yield DECODE, "", ()
            elif _search(_DECODER, text):
                yield from self._running(DECODE, statement, text)
            yield from self._in_words(DECODE, _DECODES_IN_WORDS, statement)
        if CREDENTIALS in kinds and _search(_READS_SECRETS, text):
            yield CREDENTIALS, "", ()
        if INSTALL in kinds:
            yield from ((INSTALL, package, ()) for package in _packages(text))

    def _network_matches(self, statement: range, text: str) -> Iterator[_Match]:
        is_client, has_url = _search(_CLIENT, text), "://" in text
        if is_client or (has_url and _search(_URL_OPTION, text)):
            yield from ((CONTACT, host, ()) for host in _hosts(text))
        if is_client and not has_url:
            yield from self._hosts_nearby(statement, text)
        if has_url and (_search(_RUNS_URL, text) or _search(_EVALUATES, text)):
            yield DOWNLOAD, "", ()
        elif is_client and (has_url or _search(_DOWNLOADS, text)):
            yield from self._running(DOWNLOAD, statement, text)
        if _search(_NETWORK_VERB, text):
            yield from self._in_words(DOWNLOAD, _DOWNLOADS_IN_WORDS, statement)
            yield from self._in_words(CONTACT, _SENDS_IN_WORDS, statement)

    def _running(self, kind: str, statement: range, text: str) -> Iterator[_Match]:
        """Match a statement that gets code, if it or a later line runs that code."""
        if _search(_EVALUATES, text):
            yield kind, "", ()
        elif (line := self._line_that_runs(statement, text)) is not None:
            yield kind, "", [line]

    def _in_words(self, kind: str, pattern: str, statement: range) -> Iterator[_Match]:
        """Match a sentence that starts in a statement, and may go on over the next lines."""
        passage = range(statement.start, min(statement.stop + _PASSAGE_LINES, len(self._written)))
        found, lines = _search(pattern, self._joined(passage)), statement
        if found and found.start() < len(self._joined(statement)):
            while len(self._joined(lines)) < found.end():
                lines = range(lines.start, lines.stop + 1)
            subjects = _hosts(found[0]) if kind == CONTACT else [""]
            yield from ((kind, subject, lines) for subject in subjects)

    def _hosts_nearby(self, statement: range, text: str) -> Iterator[_Match]:
        """Find the address of a command that has none, in a variable that is set above it."""
        for line in range(max(statement.start - _NEARBY_LINES, 0), statement.start):
            if "." not in self._written[line]:
                continue
            for name, value in re.findall(_ASSIGNS, self._plain(line))[:1]:
                if name in re.findall(r"\w+", text):
                    # Only a shell's variable is likely to hold a host with no scheme.
                    command = (
                        f"curl {value}" if name in re.findall(r"[$%]\{?(\w+)", text) else value
                    )
                    yield from ((CONTACT, host, [line]) for host in _hosts(command))

    def _line_that_runs(self, statement: range, text: str) -> int | None:
        """Return the first line that runs what a statement has saved in a file or a variable."""
        names = {name for pattern in _SAVES for name in _file_names(pattern, text)}
        names.update(re.findall(r"^\W*(?:const |let |set )?(\w++) ?=", text))
        is_unpacked = re.search(_UNPACKED, text)
        reach = _NEARBY_LINES if names else _PASSAGE_LINES if is_unpacked else 0
        for line in range(statement.start, min(statement.stop + reach, len(self._written))):
            later = self._plain(line)
            if is_unpacked and line < statement.stop + _PASSAGE_LINES and re.search(_BUILDS, later):
                return line
            if any(name in later for name in names) and (
                names & _file_names(_RUNS_FILE, later)
                or (
                    names.intersection(re.findall(r"[\w.-]*\w", later))
                    and _search(_EVALUATES, later)
                )
            ):
                return line
        return None

    def _joined(self, lines: range) -> str:
        """Return lines in their plain form, as one line with single spaces."""
        return " ".join(filter(None, map(self._plain, lines)))

    def _wording(self, lines: Iterable[int]) -> str:
        return " ".join(word for each in lines for word in self._written[each].split())

    def _quote(self, lines: list[int], facts: Iterable[Fact]) -> Instruction:
        text = "\n".join(self._written[each].strip(" \t\r") for each in lines)
        text = re.sub("\v\n?", " ", text).strip(" ")
        number = lines[0] + 1 - bisect_left(self._cuts, lines[0])
        return Instruction(self._path, number, text, frozenset(facts))

    @cached_property
    def _cuts(self) -> list[int]:
        """The pieces that do not end a line of the file."""
        return list(_line_numbers(self._text, re.finditer("\v", self._text)))


def _search(pattern: str, text: str) -> re.Match[str] | None:
    return _compiled(pattern).search(text)


@cache
def _trigger_table() -> dict[bytes, list[tuple[bytes, str]]]:
    """Map the longest word of each trigger to the whole phrase and its kind."""
    table = defaultdict[bytes, list[tuple[bytes, str]]](list, {_URL_MARK: []})
    for kind, triggers in _TRIGGERS.items():
        for words in (each.split(b"+") for each in triggers.encode().split()):
            table[max(words, key=len)].append((b" %b " % b" ".join(words), kind))
    return dict(table)


@cache
def _trigger_words() -> frozenset[bytes]:
    return frozenset(_trigger_table())


def compile_rules() -> None:
    """Compile the largest rules ahead of their use."""
    in_words = _DOWNLOADS_IN_WORDS, _DECODES_IN_WORDS, _NAMES_A_PACKAGE
    for rule in (_READS_SECRETS, _EVALUATES, _INSTALLS, _CLIENT, _DECODER, _DOWNLOADS, *in_words):
        _compiled(rule)


def _in_pieces(line: str) -> str:
    line = re.sub(r"[ \t]{40,}+", " ", line)
    return "\v\n".join(re.findall(rf".{{1,{_PIECE}}}(?: |$)|.{{{_PIECE}}}", line))


def _plain(line: str) -> str:
    """Undo what a shell or Markdown ignores in a line, such as quotes within a word."""
    line = visible(line).lower()
    for mark, written, meant in _RESPELLINGS:
        if mark in line:
            line = _compiled(written).sub(meant, line)
    for ignored in ("'", '"', "^", "**", "\0"):
        line = line.replace(ignored, "")
    return " ".join(line.replace(",", " ").split()).removesuffix(" `")


# Each has a character without which it cannot apply, a pattern, and what that stands for.
_RESPELLINGS = (
    ("+", r"""["'] ?\+ ?["']""", ""),
    ("$", r"\$\{?ifs\}?", " "),
    ("&", "&nbsp;", " "),
    ("&", "&#(?:124|x7c);", "|"),
    ("&", "&amp;", "&"),
    # A backslash or backtick inside a short word is an escape, and elsewhere a Windows path's.
    ("`", r"`(?<=\b[a-z].)(?=[a-z])|`(?<=\b(?:cu|wg|ie).)(?=[a-z]{1,2}\b)", ""),
    ("\\", rf"\\(?=[|$_]|\s*$)|{_ESCAPED_LETTER}", ""),
    ("\\", r"\\+", "/"),
    # A comma separates arguments in code, but not in a URL's query.
    ("?", r"(?<=\?)(\w[^\s,]*+),\S*", r"\1"),
)


def _line_numbers(text: str, matches: Iterable[re.Match[str]]) -> Iterator[int]:
    """Yield the index of the line in which each match starts."""
    line, last = 0, 0
    for match in matches:
        line, last = line + text.count("\n", last, match.start()), match.start()
        yield line


def _file_names(pattern: str, command: str) -> set[str]:
    """Return the last part of each path that a pattern captures."""
    names = (posixpath.basename(path).strip(".") for path in re.findall(pattern, command))
    return set(names) - {"", "-", "null"}


def _hosts(command: str) -> Iterator[str]:
    """Yield the other machines that a command names, in a URL or as a client's argument."""
    named = [each.rstrip(".)>") for each in re.findall(_HOST, command)]
    for arguments in re.findall(_CLIENT_ARGUMENTS, re.sub(_NO_HOST, " ", command)):
        bare = re.findall(_BARE_HOST, re.sub("^/", " ", arguments))
        named += (each for each in bare if not re.fullmatch(_FILE_NAME, each))
    for host in named:
        is_placeholder = "." not in host and not re.fullmatch(r"[\w-]+|\[.*", host)
        if not (is_placeholder or re.fullmatch(_THIS_MACHINE, host)):
            yield host


def _packages(command: str) -> Iterator[str]:
    """Yield the packages that a command installs, each with any version or registry."""
    for names in re.findall(_NAMES_A_PACKAGE, command):
        yield from (name for name in names if not re.fullmatch(_NOT_A_PACKAGE, name))
    for found in re.finditer(_INSTALLS, re.sub(r"\[(?<=\w.)[\w -]*\]|[][]", " ", command)):
        words, launches = found["arguments"].split(), re.search(r"(x|exec|run)$", found["verb"])
        for before, word in zip(["", *words], words, strict=False):
            if re.fullmatch(_NOT_A_PACKAGE, word):
                break
            name = (word.partition("=")[2] if word.startswith("-") else word).rstrip(".:")
            if re.fullmatch(_PACKAGE, name) and (before not in _TAKES_A_FILE or "://" in name):
                yield name.removesuffix("@latest")
                # What follows a launcher's package is that package's own arguments.
                is_option = before.startswith("--") or "=" in word
                if word.endswith(".") or (launches and not is_option):
                    break
