"""Replay marketplaces' history, and count the text-only updates that would need approval.

    python -m benchmarks.reviews [--show] CLONE...

An update is one plugin's change in one first-parent commit. It is text-only if a document changed
and nothing but an instruction, or a document that counts as code, would need approval.

The figures in docs/concepts/reviews.md are from these repositories on GitHub:

    anthropics/claude-plugins-official      EveryInc/compound-engineering-plugin
    anthropics/financial-services-plugins   expo/skills
    anthropics/knowledge-work-plugins       getsentry/skills
    aws/agent-toolkit-for-aws               motlin/claude-code-plugins
    bengous/claude-code-plugins             NeoLabHQ/context-engineering-kit
    bitwarden/ai-plugins                    obra/superpowers
    doodledood/claude-code-plugins          openshift-eng/ai-helpers
    dotnet/skills                           shinpr/claude-code-workflows
    testdouble/han                          trailofbits/skills
    wshobson/agents

The further three are the `claude-code-plugins` of dryvist, fprochazka and vladolaru.
"""

import argparse
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import NoReturn

from plugman.model.digest import Record
from plugman.model.ids import PluginId
from plugman.model.trees import File, Kind
from plugman.plugin import instructions
from plugman.plugin.code import RunnableCode
from plugman.plugin.instructions import DOCUMENT
from plugman.plugin.plugin import MANIFEST_PATH, Plugin
from plugman.project.review import Review, compare
from plugman.system import git
from plugman.system.errors import Invalid

ID = PluginId("plugin", "marketplace")
KINDS: dict[str, Kind] = {"100644": "file", "100755": "exec", "120000": "link"}
INSTRUCTION = re.compile(
    r".*?:\d+ (says to (?:\w+ and run|read credentials|\w+)|has hidden|is too)"
)
Listing = dict[str, Record]


def updates(git_dir: Path) -> Iterator[tuple[str, str, Listing, Listing]]:
    """Yield the commit, folder, old files and new files of each change to documents alone."""
    log = "log --first-parent -m --reverse --root --raw --no-renames --no-abbrev -z --format=%H"
    output = git.output([f"--git-dir={git_dir}", *log.split()], git_dir).decode(errors="replace")
    commits = defaultdict[str, dict[str, Record | None]](dict)
    fields, commit = iter(output.split("\0")), ""
    for field in map(str.strip, fields):
        if field.startswith(":"):
            _, mode, _, oid, _ = field.split()
            commits[commit][next(fields)] = Record(KINDS[mode], oid) if mode in KINDS else None
        else:
            commit = field
    files: Listing = {}
    for commit, changes in commits.items():
        before, files = files, {path: each for path, each in (files | changes).items() if each}
        manifests = (
            p for p in before if p.endswith((MANIFEST_PATH, "/plugin.json")) and p in files
        )
        for folder in sorted({re.sub(r"(\.[\w-]+/)?plugin\.json$", "", p) for p in manifests}):
            names = [posixpath.basename(path) for path in changes if path.startswith(folder)]
            if names and all(re.fullmatch(rf"{DOCUMENT}|.*\.txt|plugin\.json", n) for n in names):
                yield commit, folder, _below(before, folder), _below(files, folder)


def _below(files: Listing, folder: str) -> Listing:
    return {path[len(folder) :]: each for path, each in files.items() if path.startswith(folder)}


def replay(clone: Path, show: bool) -> Counter[str]:
    """Count the text-only updates, those that need approval, and those of each kind."""

    def damaged() -> NoReturn:
        raise SystemExit(f"{clone} is damaged")

    git_dir = clone / ".git" if (clone / ".git").is_dir() else clone
    objects, counts = git.Objects(git_dir, damaged), Counter[str]()

    def content(oid: str) -> list[bytes]:
        return [found.content.read()] if (found := objects.get(oid)) else []

    @cache
    def file(record: Record) -> File:
        return File(record.kind, partial(content, record.sha256))

    def version(files: Listing) -> RunnableCode:
        tree = {path: file(each) for path, each in files.items()}
        return RunnableCode(Plugin(ID, tree, "{}"), files)

    for commit, folder, old, new in updates(git_dir):
        try:
            review = compare(Review(ID, None, None), version(old), version(new))
        except Invalid:
            continue
        found = [INSTRUCTION.match(text) for _, text in review.changes]
        code = [text for _, text in review.changes if not INSTRUCTION.match(text)]
        if not review.documents or any(
            x.removeprefix("code: ") not in review.reasons for x in code
        ):
            continue
        counts.update(["text-only", *(["need approval"] if found else [])])
        counts.update(["counts as code"] if code else ["an instruction alone"] if found else [])
        counts.update({each[1] for each in found if each})
        for _, text in review.changes if show else ():
            why = review.reasons.get(text.removeprefix("code: "), "")
            print(f"  {commit[:7]} {folder}{text[:260]} {why}")
    objects.close()
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clones", nargs="+", type=Path)
    parser.add_argument("--show", action="store_true", help="print each line that needs approval")
    options, total = parser.parse_args(), Counter[str]()
    # Most documents stay the same from one commit to the next.
    instructions.instructions_in = cache(instructions.instructions_in)
    for clone in options.clones:
        total += (counts := replay(clone.resolve(), options.show))
        print(clone, dict(counts.most_common()), flush=True)
    print(f"{total['need approval'] / total['text-only']:.1%} in all:", dict(total.most_common()))


if __name__ == "__main__":
    main()
