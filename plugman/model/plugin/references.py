"""Which of a plugin's files a piece of code may refer to.

Code and paths are both reduced to references, and they match where they share one:

    notes.md        a file's name
    *.md, notes*    a wildcard
    docs/*          everything below a folder that the code uses as a path
    docs/           the same, where the folder's name is only a word, and may be a coincidence
    *               any file
"""

import posixpath
import re
from collections import Counter
from collections.abc import Collection, Iterator

WORD = re.compile(r"[\w.@+-]+")

_ROOT = r"""plugin_root\}?"?"""
# A shell or interpreter that is handed text can get it from any file, under a computed name.
_RUNS_ANY_FILE = (
    r"""(?m)\beval[ \t]++["'$`]|(?:\||-exec|xargs)[ \t]*+(?:ba|da|z)?sh\b|sh -c ["']?(?:\$\(|`)"""
    r"|(?:\||xargs)[ \t]*+(?:python[\d.]*+|node|perl|ruby)(?: -)?[ \t]*+(?:$|[;)|&>])"
    rf"""|{_ROOT}/"?(?:\*(?!\.)|\$\(|`|\$\{{?\w++\}}?+"?+(?![./]))"""
    rf"""|\b(?:ls|find|run-parts)(?: -\w++)*+ "?\$\{{?claude_{_ROOT}+/?+"?+(?![\w./-])"""
)
_LISTS = (
    r"(?m)(?:^|[(`;|&]|\bthen|\bdo)[ \t]*+(?:ls|find|run-parts)(?![\w(.-])|get-childitem"
    r"|(?:listdir|scandir|iterdir|read_?dir|opendir|glob|walk)(?:sync)?\("
)
_EVALUATES = (
    r"""(?<![\w.])(?:exec|eval)\(|\brun_path\(|(?:^|[\s;])(?:(?:ba|da|z)?sh|source|\.) ["']?\$"""
)
# A variable before a suffix stands for any name, as `*` does.
_WILDCARD = r"""(?<![\w.-])(\w[\w.-]*+)"?(/?)(?=\*)|(?:[*?\]]|(?:\}|\$\w++)"?)(\.\w+)"""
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
    # The shell's `eval` is in lower case.
    re.compile(r"\bEval(?= )"),
]
# A script whose file name is written out, in the command or in the one value of a variable.
_NAMED_SCRIPT = r"""(?:"\$(?:\w++|\{\w++\})(?:/[\w.-]++)++")(?=$|[\s;&|)])"""
_RUNS_NAMED_SCRIPT = re.compile(rf"(?<=[\s;])(?:(?:ba|da|z)?sh|source|\.) (?={_NAMED_SCRIPT})")
_SCRIPT_VARIABLE = re.compile(rf"^(\w++)={_NAMED_SCRIPT}", re.MULTILINE)
_RUNS_VARIABLE = re.compile(r"""(?<=[\s;])(?:(?:ba|da|z)?sh|source|\.) (?="\$(\w++)"(?!\S))""")


def word_of(name: str) -> str:
    """What stands for a file's or folder's name in code, where a space may be quoted or escaped."""
    return "".join(WORD.findall(name.lower())[-1:])


def references_to(path: str) -> Iterator[str]:
    *folders, name = path.lower().split("/")
    stem, suffix = posixpath.splitext(name)
    yield from ("*", f"*{suffix}", f"{stem}*", word_of(name))
    yield from (f"{word_of(folder)}/*" for folder in folders)
    # These are there for the model or for people, and a script often shares a word with their path.
    if stem not in ("skill", "readme") and folders[:1] not in (["agents"], ["commands"]):
        yield from (f"{word_of(folder)}/" for folder in folders)


def runs_any_file(code: str) -> str | None:
    """The part of the code by which it may run a file under a computed name."""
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
    """`names` has the `word_of` each of the plugin's files and folders."""
    if runs_any_file(code) is not None:
        yield "*"
    code = code.lower()
    lists = bool(re.search(_LISTS, code))
    for match in re.finditer(_WILDCARD, code):
        yield f"*{match[3]}" if match[3] else f"{match[1].rstrip('.')}{match[2]}*"
    for match in re.finditer(_SEGMENT, code):
        before, word, after = match.groups()
        yield word
        below = WORD.match(code, match.end() + 1) if after == "/" else None
        # A path that goes on to a real name refers only to that.
        if not (below and below[0] in names):
            yield f"{word}/"
            if is_command or (lists and (before == "/" or after == "/" or (before and after))):
                yield f"{word}/*"
