"""Finding the documents that a plugin's code may run, by following its references to files.

Declared commands start unasked, and so does each program that they lead to. A document counts as
code if one of these refers to it and may run what it names, or does so in a line that runs, copies
or lists something. Any other script starts only with the user's permission, so there a document
counts only if the script hands it to an interpreter, or names it and runs some text. That narrower
rule holds for skills, commands, agents and READMEs in every script.

Code and paths are both reduced to references, and they match where they share one:

    notes.md        a file's name
    lib/notes.md    the same, where the code also gives a folder that has such a file
    *.md, notes*    a wildcard
    docs/*          everything below a folder that the code uses as a path
    docs/           the same, where the folder's name is only a word, and may be a coincidence
    *               any file
    start notes     a module or a build file, by a word that loads it
    in hooks        the programs in and below a folder
"""

import posixpath
import re
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator

from plugman.model.trees import ancestry
from plugman.plugin.runs import Run

_Index = dict[str, list[str]]

WORD = re.compile(r"[\w.@+-]+")

_ROOT = r"""plugin_root\}?+"?+"""
# A shell or interpreter that is handed text can get it from any file, under a computed name.
_RUNS_ANY_FILE = (
    r"""(?m)\beval[ \t]++["'$`]|(?:\||-exec|xargs)[ \t]*+(?:ba|da|z)?sh\b|sh -c ["']?(?:\$\(|`)"""
    r"|(?:\||xargs)[ \t]*+(?:python[\d.]*+|node|perl|ruby)(?: -)?[ \t]*+(?:$|[;)|&>])"
    rf"""|{_ROOT}/"?(?:\*(?!\.)|\$\(|`|\$\{{?\w++\}}?+"?+(?![./]))"""
    rf"""|\b(?:ls|find|run-parts)(?: -\w++){{,9}}+ "?\$\{{?claude_{_ROOT}/?+"?+(?![\w./-])"""
)
_LISTS = (
    r"(?m)(?:^|[(`;|&]|\bthen|\bdo)[ \t]*+(?:ls|find|run-parts)(?![\w(.-])|get-childitem"
    r"|(?:listdir|scandir|iterdir|read_?dir|opendir|glob|walk)(?:sync)?\("
)
# `source` is also an ordinary word, so it counts only where a command starts.
_SOURCES = r"(?:^|[;&|({]|\bthen|\belse|\bdo)[ \t]*+(?:\.|source)"
_EVALUATES = (
    r"""(?m)(?<![\w."-])(?:exec|eval)\(|\brun_path\("""
    rf"""|(?:(?:^|[\s;])(?:ba|da|z)?sh|{_SOURCES}) ["']?\$"""
)
# A variable before a suffix stands for any name, as `*` does.
_WILDCARD = r"""(?<![\w.-])(\w[\w.-]*+)"?(/?)(?=\*)|(?:[*?\]]|(?:\}|\$\w++)"?)(\.\w+)"""
# These are there for the model or for people.
_FOR_READING = r"(?i)(.*/)?(skill|readme)(\.\w+)?|(agents|commands)/.*"
_COMMON_NAMES = ("skill.md", "readme.md")
_SEGMENT = rf"""(?P<before>[/"']?)(?P<word>{WORD.pattern})(?=(?P<after>[/"']?))"""


# What only looks like running any file: the text cannot be that of one of the plugin's files.
_DOWNLOAD = (
    r"(?:curl(?: +(?:-[fsSLk]++|--(?:fail|silent|show-error|location|tlsv1\.[23])"
    r"""|--proto '?=https'?))*+|wget(?: +-q)? +-q?O ?-)"""
    r""" +(["']?)https://[\w.~/:%+=@-]++\1(?: +-[fsSL]++)*+"""
)
_COMMAND_START = r"""(?:(?<!\\\n)^|(?<!\\);|&&|\|\||(?<=[ (=])["'](?=\w))[ \t]*+"""
_HARMLESS = [
    # A download from a literal URL, piped to a shell or evaluated.
    re.compile(rf"{_COMMAND_START}{_DOWNLOAD} *+\|(?= *+\w)", re.MULTILINE),
    re.compile(rf"""(?:\beval|sh -c) "\$\({_DOWNLOAD}\)"(?=[ \t]*+(?:$|[;&|]))""", re.MULTILINE),
    # The pattern of a shell's `[[ TEXT =~ PATTERN ]]`.
    re.compile(r"""(?<=\[\[ )"?\$\w++"? =~ (?:[^\s`$<>;&]|\$(?!\())++(?= \]\])"""),
    # The patterns of a shell's `case`.
    re.compile(r"^[ \t]*+[\w.*-]++(?: ?\| ?[\w.*-]++)++\)", re.MULTILINE),
    # A regular expression that lists shells.
    re.compile(r"\((?:(?:ba|da|z)?sh[|)]){2,}+"),
    # The shell's `eval` is in lower case, and `(?:` opens a regular expression's alternatives.
    re.compile(r"\bEval(?= )|\(\?:[^\s()`]++\)"),
]
# A script whose file name is written out, in the command or in the one value of a variable.
_NAMED_SCRIPT = r"""(?:"\$(?:\w++|\{\w++\})(?:/[\w.-]++)++")(?=$|[\s;&|)])"""
_RUNS_NAMED_SCRIPT = re.compile(rf"(?<=[\s;])(?:(?:ba|da|z)?sh|source|\.) (?={_NAMED_SCRIPT})")
_SCRIPT_VARIABLE = re.compile(rf"^(\w++)={_NAMED_SCRIPT}", re.MULTILINE)
_RUNS_VARIABLE = re.compile(r"""(?<=[\s;])(?:(?:ba|da|z)?sh|source|\.) (?="\$(\w++)"(?!\S))""")


def word_of(name: str) -> str:
    """Return the last word of a name. Code may quote or escape a space, so only that is sought."""
    return "".join(WORD.findall(name.lower())[-1:])


def tail_of(path: str) -> str:
    """Return the words of a path's last folder and of its name, as in `lib/notes.md`."""
    return "/".join(map(word_of, path.split("/")[-2:]))


def references_to(path: str) -> Iterator[str]:
    """Yield every reference that would match this path."""
    *folders, name = path.lower().split("/")
    stem, suffix = posixpath.splitext(name)
    yield from ("*", f"*{suffix}", f"{stem}*", word_of(name), tail_of(path))
    yield from (f"{word_of(folder)}/*" for folder in folders)
    # A command often shares a word with the path of such a file.
    if not re.fullmatch(_FOR_READING, path):
        yield from (f"{word_of(folder)}/" for folder in folders)


def runs_any_file(code: str) -> str | None:
    """Return the part of the code by which it may run a file under a computed name, if any."""
    if _first_evaluation(code) is None:
        return None
    for pattern in _HARMLESS:
        code = pattern.sub(" ", code)
    # Any other use of the bare name, as by `read` or `for`, may give it another value.
    uses = Counter(re.findall(r"(?<![\w$])\w++", code))
    fixed = {name for name in _SCRIPT_VARIABLE.findall(code) if uses[name] == 1}
    code = _RUNS_VARIABLE.sub(lambda found: "" if found[1] in fixed else found[0], f"\n{code}")
    return _first_evaluation(_RUNS_NAMED_SCRIPT.sub("", code))


def _first_evaluation(code: str) -> str | None:
    lower = code.lower()
    found = re.search(_RUNS_ANY_FILE, lower) or (
        re.search(_LISTS, lower) and re.search(_EVALUATES, lower)
    )
    if not found:
        return None
    # A few letters are longer in lower case.
    code = code if len(code) == len(lower) else lower
    before, after = code[: found.start() + 1][-40:], code[found.start() + 1 :][:60]
    return (before.rpartition("\n")[2] + after.partition("\n")[0]).strip()


def references_in(code: str, names: Collection[str], *, is_command: bool = False) -> Iterator[str]:
    """Yield the references in code. `names` has the words and the `tail_of` of each path."""
    if runs_any_file(code) is not None:
        yield "*"
    code = code.lower()
    lists = bool(re.search(_LISTS, code))
    for match in re.finditer(_WILDCARD, code):
        yield f"*{match[3]}" if match[3] else f"{match[1].rstrip('.')}{match[2]}*"
    folder = ""
    for match in re.finditer(_SEGMENT, code):
        before, word, after = match.groups()
        yield f"{folder}/{word}" if f"{folder}/{word}" in names else word
        goes_on = before == after == "/" and WORD.match(code, match.end() + 1)
        folder = word if goes_on else ""
        below = WORD.match(code, match.end() + 1) if after == "/" else None
        # A path that goes on to a real name refers only to that.
        if not (below and below[0] in names):
            yield f"{word}/"
            if is_command or (lists and (before == "/" or after == "/" or (before and after))):
                yield f"{word}/*"


# These name a README in order to publish it, but they can also name what to run.
PACKAGING = ("package.json", "pyproject.toml", "Cargo.toml")
# A word in one of these is no argument, so it does not hand a folder to a program.
_NOT_COMMANDS, _PERMISSIONS = ("allowed-tools", "unreadable"), ("setting", "permissions")

# These match a file's suffix, or the interpreter in its first line.
_PYTHON_OR_JAVASCRIPT = r".*(?:\.py|\.[cm]?[jt]s|[/ ]python[\d.]*|[/ ]node)"
_SHELL = r".*[./ ](?:ba|z)?sh"
_DATA_OR_TEST = r".*\.(jsonl?|ya?ml|toml|xml|csv|html|css|mdc|dot|lock)|(.*/)?(test|eval)s?/.*"
_OWN_FOLDER = r"(?i)plugin_root|skill_dir"
_WHOLE_PLUGIN = rf"{_ROOT}/?+(?![\w./:-])"
# How a shell, and how Python or JavaScript, starts a program or evaluates text.
_SHELL_RUNS = (
    r"(?m)(?<![\w.-])(?:(?:ba|da|z)?sh|python[\d.]*+|node|perl|ruby|eval|exec|xargs|chmod|source)"
    r"(?![\w./=-])|(?:^|;|&&|\| |\$\(|\bthen|\bdo)[ \t]*+"
    r"""(?:\. |(?:\./|"?\$)[\w{}@/.-]++"?(?:[ ;)]|$))|\b(?:awk|sed|make) -f"""
)
_CALL_RUNS = (
    r"subprocess|child_process|importlib|runpy|shelljs|\b(?:vm|zx|Bun|Deno)\b"
    r"|(?<![\w.])(?:exec|eval|Function)\(|(?:system|popen|spawn\w{0,9}|exec[alvSF]\w{0,9})\("
    r"""|\b(?:require|import)\((?!["'][\w@:./-]++.\))"""
)
_ACTS = (
    rf"{_SHELL_RUNS}|{_CALL_RUNS}|\b(?:run\w*+|require|import|listdir|copy\w*+)\("
    r"""|\b(?:cp|mv|ln|tee|rsync|import) |from ["']|>>|> ?"?(?:~|\$HOME)"""
)
_INTERPRETER = (
    r"(?:(?:ba|da|z)?sh|python[\d.]*+|node|perl|ruby|pwsh|\$\(?(?:SHELL|PYTHON)\)?|sys\.executable)"
)
# Each of these runs text that comes from a variable, a pipe or another command.
_RUNS_TEXT = (
    rf"""(?m)(?:(?<![\w.-])(?:{_INTERPRETER}|eval)|{_SOURCES})(?: -\w++){{,9}}+ ++"""
    r"""(?:"?\$(?:\(|\{?\w++\}?+"?+(?!/))|<)"""
    rf"|\|\s*+{_INTERPRETER}(?![\w.-])|(?i:\b(?:doctest|iex|invoke-expression|shell ?[=:] ?true)\b)"
    r"""|(?<![\w."])(?:exec|eval|import|(?:\w++\.)?(?:run_path|system|execSync))\(\w"""
)
_INTERPRETS = (
    rf"""{_RUNS_TEXT}|(?<![\w.-]){_INTERPRETER}["']?,? |\b(?:exec|eval|run_path|system)\w*+\("""
    rf"|{_SOURCES} |> ?\S{{,200}}\.(?:sh|py|js)\b"
)
_SETS = r"(?<![\w$-])(\w++)(?: ?:?=| in )(.{,200})"
_READ_BY = {
    "package.json": "npm npx pnpm yarn bun",
    "pyproject.toml": "uv uvx pip pipx poetry",
    "Cargo.toml": "cargo",
    "Makefile": "make",
    "justfile": "just",
}


class DocumentSearch:
    """Follows references from a plugin's code, and notes in `documents` why each one is code."""

    def __init__(
        self,
        documents: dict[str, str | None],
        code: dict[str, str],
        runners: set[str],
        names: Collection[str],
        links: dict[str, str],
    ) -> None:
        self._documents, self._code, self._runners, self._names = documents, code, runners, names
        self.prose = documents.keys() - code.keys()
        self.mentioned = set[str]()
        """Every reference in the code that starts unasked, which may print what it does not run."""
        self._unasked, self._unread = deque[str](), deque(sorted(code))
        for_reading = {path for path in self.prose if re.fullmatch(_FOR_READING, path)}
        self._for_reading = _index(for_reading, links, references_to)
        self._other_prose = _index(self.prose - for_reading, links, references_to)
        self._programs = _index(code, links, _started_by)

    def read_declared(self, run: Run, text: str, *, runs: bool) -> None:
        """Follow one string of a declaration. Unless it `runs`, it only prints files."""
        is_command = run.kind not in _NOT_COMMANDS and (run.kind, run.name) != _PERMISSIONS
        # These start in the user's project, so a bare word is none of the plugin's folders.
        if run.kind in ("hook", "shell") and not re.search(_OWN_FOLDER, text):
            is_command = False
        found = list(references_in(text, self._names, is_command=is_command))
        self.mentioned.update(found)
        if not runs:
            return
        where = f"`{str(run).partition(': ')[0]}`"
        named = [each for each in found if is_command or not each.endswith("/")]
        self._unread += self._count(where, text, named)
        # As in `node ROOT`. An inline command more often tests or prints the variable.
        is_handed_over = run.kind != "shell" or re.search(_INTERPRETS, text)
        whole_plugin = ["*"] if is_handed_over and re.search(_WHOLE_PLUGIN, text.lower()) else []
        self._start([*found, *_starts(text), *whole_plugin], runs=True)

    def read_files(self, code_in: Callable[[str], str]) -> None:
        """Follow the programs that the declarations lead to, then what any file interprets."""
        reached = set[str]()
        while self.prose and self._unasked:
            if (path := self._unasked.popleft()) not in reached:
                reached.add(path)
                self._read_unasked(path)
        while self.prose and self._unread:
            path = self._unread.popleft()
            if path not in reached and re.fullmatch(_DATA_OR_TEST, path):
                continue
            text = self._code.get(path) or code_in(path)
            self._unread += self._count(self._where(path), text, _interpreted(text, self._names))
            # A script that runs text may have read it from any file that it names.
            if path not in self._documents and re.search(_RUNS_TEXT, text):
                named = filter(_is_name, references_in(text, self._names))
                own = [each for each in named if path in reached or each not in _COMMON_NAMES]
                self._count(self._where(path), text, own)

    def _read_unasked(self, path: str) -> None:
        text, runs = self._code[path], path in self._runners
        active, found = _active_lines(text), list(references_in(text, self._names))
        self.mentioned.update(found)
        is_program = path.endswith(PACKAGING) or not (
            path in self._documents or re.fullmatch(_DATA_OR_TEST, path)
        )
        # A program can load those beside and below it in many ways.
        nearby = [f"in {posixpath.dirname(path)}"] if is_program else []
        # A shell starts a program by its path alone, where these languages need a call.
        may_start = runs or not re.fullmatch(_PYTHON_OR_JAVASCRIPT, path)
        named = [each for each in found if may_start and not each.endswith("/")]
        self._start([*named, *_starts(active), *nearby], runs=runs)
        if not runs:
            text, found = active, list(references_in(active, self._names))
        # Scripts often name skills in order to list or print them.
        self._unread += self._count(self._where(path), text, found, spare_skills=True)

    def _count(
        self, where: str, text: str, references: list[str], *, spare_skills: bool = False
    ) -> list[str]:
        """Count the documents that `text` refers to as code, and return them."""
        counted = []
        for reference in references:
            paths = self._other_prose.pop(reference, [])
            if reference == "*" or not spare_skills:
                paths += self._for_reading.pop(reference, [])
            if new := sorted(self.prose.intersection(paths)):
                self.prose.difference_update(new)
                self._documents.update(dict.fromkeys(new, _reason(where, reference, text)))
                counted += new
        return counted

    def _start(self, references: list[str], *, runs: bool) -> None:
        """Queue the programs that these references match, as starting unasked."""
        for reference in references:
            self._unasked += (paths := self._programs.pop(reference, ()))
            # Data that a runner names in full may tell it what to run.
            if runs and _is_name(reference):
                self._runners.update(filter(re.compile(_DATA_OR_TEST).fullmatch, paths))

    def _where(self, path: str) -> str:
        return f"`{path}`, itself code," if path in self._documents else f"`{path}`"


def _index(
    paths: Collection[str], links: dict[str, str], references: Callable[[str], Iterable[str]]
) -> _Index:
    """Map each reference to the files that it matches, by their own paths or through a link."""
    index = defaultdict[str, list[str]](list)
    for path, real in sorted([*((each, each) for each in paths), *links.items()]):
        for reference in references(path) if real in paths else ():
            index[reference].append(real)
    return index


def _is_name(reference: str) -> bool:
    """Return whether a reference gives a file's whole name."""
    return not re.search(r"[* ]|/$", reference)


def runners_in(code: dict[str, str]) -> set[str]:
    """Return the files that may run whatever they name, as one in an unknown language may."""
    scripts = {path: text for path, text in code.items() if not re.fullmatch(_DATA_OR_TEST, path)}
    stems = {path: _stem(path) for path in scripts}
    known, imported = set(stems.values()), set[str]()
    found = {path for path in code if path.endswith(PACKAGING)}
    for path, text in scripts.items():
        # A name can pass either way between a script and another that it imports.
        imports = known.intersection(re.findall(r"[\w-]+", _active_lines(text))) - {stems[path]}
        imported |= imports
        language, _, body = (text if text.startswith("#!") else f"{path}\n{text}").partition("\n")
        runs = _CALL_RUNS if re.fullmatch(_PYTHON_OR_JAVASCRIPT, language) else _SHELL_RUNS
        is_known = runs is _CALL_RUNS or re.fullmatch(_SHELL, language)
        if imports or not is_known or re.search(runs, body):
            found.add(path)
    return found | {path for path in scripts if stems[path] in imported}


def _stem(path: str) -> str:
    """Return a file's name without any suffix, as an import gives it."""
    return posixpath.basename(path).partition(".")[0]


def _starts(code: str) -> list[str]:
    """Return a reference for each word by which code may start a file that it does not name."""
    return [f"start {word}" for word in re.findall(r"[\w-]+", code)]


def _started_by(path: str) -> Iterator[str]:
    """Yield the references that lead to a program: its path, its folders and its `_starts`."""
    folder, name = posixpath.split(path)
    yield from references_to(path)
    yield from (f"in {each}" for each in {"", *ancestry(folder)})
    if re.fullmatch(_PYTHON_OR_JAVASCRIPT, name):
        is_package = _stem(name) in ("__init__", "__main__", "index")
        yield f"start {posixpath.basename(folder) if is_package else _stem(name)}"
    yield from _starts(_READ_BY.get(name, ""))


def _interpreted(code: str, names: Collection[str]) -> list[str]:
    """Return the references in the lines that call an interpreter, and in their variables."""
    lines = "\n".join(filter(re.compile(_INTERPRETS).search, code.split("\n")))
    words = set(re.findall(r"\w+", lines))
    values = (value for name, value in re.findall(_SETS, code) if name in words)
    text = "\n".join([lines, *values])
    # A bare word is no folder here, and evaluated text is no file's unless files are listed.
    found = [each for each in references_in(text, names) if not each.endswith("/")]
    runs_listed = re.search(_LISTS, text) and re.search(_RUNS_TEXT, text)
    return found if runs_listed else [each for each in found if each != "*"]


def _active_lines(code: str) -> str:
    """Return the lines that run, copy or list something."""
    return "\n".join(filter(re.compile(_ACTS).search, code.split("\n")))


def _reason(where: str, reference: str, code: str) -> str:
    if reference == "*":
        # The excerpt may begin or end inside a URL's credentials.
        line = re.sub(r"\S*(?:://|@)\S*", "…", runs_any_file(code) or "")
        return f"{where} may run any file, with `{line}`"
    if reference.endswith(("/", "/*")):
        return f"{where} names the folder `{reference.partition('/')[0]}`"
    return f"{where} {'has the wildcard' if '*' in reference else 'names'} `{reference}`"
