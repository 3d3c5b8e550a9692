"""The commands `update`, `lock` and `diff`, and a review as text, JSON or Markdown."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import click

from plugman.cli.app import (
    approval_options,
    as_of_option,
    examples,
    local_option,
    locked_id,
    plugin_ids,
    policy_option,
    project_command,
)
from plugman.cli.summary import (
    changes_json,
    fail_if_banned,
    review_json,
    show_changes,
    show_result,
    show_version,
)
from plugman.cli.terminal import Styled, Terminal, Verbatim, defused, patch_line, plain, signed
from plugman.context import ProjectState
from plugman.model.catalog import Revision
from plugman.model.digest import differences
from plugman.plugin.scanner import PROJECT
from plugman.project.lock import LOCK_NAME, parse_lock, read_manifest
from plugman.project.manifest import MANIFEST_NAME
from plugman.project.review import (
    PROJECT_TITLE,
    Review,
    RunChange,
    change_lines,
    link_lines,
    note_lines,
    patch_lines,
    project_review,
    release_notes,
)
from plugman.resolve.approval import ApprovalOptions, Side, reviews_of, versions
from plugman.resolve.update import UpdateOptions, check_lock, lock, update
from plugman.sources.fetch import Fetcher
from plugman.sources.local import is_pinned_by_git, read_again
from plugman.store.project import Project
from plugman.sync.freshness import rescanned
from plugman.system.checkout import Checkout
from plugman.system.documents import Json
from plugman.system.errors import Invalid, PlugmanError, Unreachable, UsageError
from plugman.system.text import MASK, count, shorten, without_logins

_NOTHING = "No plugin has changed"
_HEADING = ["## Plugin changes", ""]
_CUT = "**This review is cut short.** `plugman diff` shows all of it."
# The most lines in each block of Markdown, tried in turn until the whole fits.
_BLOCK_LINES = (1000, 300, 100, 30, 10, 3)
_LINE_LENGTH = 1000


@project_command("update")
@plugin_ids(required=False)
@click.option("--dry-run", is_flag=True, help="Show the plan and change nothing.")
@click.option("--patch", is_flag=True, help="Show the changes to the files themselves too.")
@click.option("--latest", is_flag=True, help="Move past the manifest's ranges, and rewrite them.")
@click.option(
    "--exclude", metavar="ID", multiple=True, shell_complete=locked_id, help="Skip this plugin."
)
@click.option("--keep-going", is_flag=True, help="Leave a plugin that fails, and update the rest.")
@click.option("--no-install", is_flag=True, help="Write only the manifest and the lock.")
@local_option
@approval_options
@as_of_option
@examples("plugman update deploy-kit --dry-run --patch", "plugman update --latest --keep-going")
def command(
    state: ProjectState,
    terminal: Terminal,
    ids: tuple[str, ...],
    patch: bool,
    approval: ApprovalOptions,
    **flags: Any,
) -> None:
    """Update plugins, and show what changed.

    With no ID, it updates all unpinned plugins. A change in what a plugin can run is shown first,
    and requires approval. At that prompt you can read the changes, and approve plugins one by one.
    """
    options = UpdateOptions(**flags)
    if patch and not options.dry_run:
        raise UsageError("`--patch` needs `--dry-run`", "or answer `p` at the prompt")
    changes, declined, failed, pinned = update(state, ids, approval, options)
    if terminal.wants_json:
        rest = {
            "review": [_review_json(each, patch) for each in changes.reviews],
            "declined": list(map(str, declined)),
            "failed": [
                {"id": str(id), "error": without_logins(error.message, MASK)}
                for id, error in failed.items()
            ],
            "pinned": list(map(str, pinned)),
        }
        terminal.json(changes_json(changes) | rest)
        fail_if_banned(changes)
        return
    show_changes(terminal, changes)
    for id in sorted(set(pinned) - {move.id for move in changes.moves}):
        held = f"= {id} {show_version(changes.lock[id])} (pinned)"
        terminal.summary(Styled(held, "dim"))
        if ids:
            terminal.note(f"to let it move, run `plugman unpin {id.name}`")
    show_patches(terminal, changes.reviews if patch else ())
    fail_if_banned(changes)
    left = {"declined": len(declined), "could not be updated": len(failed)}
    remarks = [f"{count(number, 'plugin')} {why}" for why, number in left.items() if number]
    if changes.has_changes or not remarks:
        verb = "in the plan; this was a dry run" if options.dry_run else "locked"
        remarks.insert(0, changes.total(verb))
    terminal.summary(Styled("; ".join(remarks), "bold" if changes.has_changes else ""))


@project_command("lock")
@click.option("--check", is_flag=True, help="Write nothing; fail if the lock is out of date.")
@approval_options
@as_of_option
@examples("plugman lock --check")
def lock_command(
    state: ProjectState, terminal: Terminal, check: bool, approval: ApprovalOptions
) -> None:
    """Write the lock without installing.

    It also resolves merge conflicts in the manifest and the lock, by taking both sides. `--check`
    also fetches the plugins, and fails if their files contradict the lock.
    """
    show_result(terminal, check_lock(state) if check else lock(state, approval))


@project_command("diff")
@click.argument("revision", default="HEAD", metavar="[REV]")
@click.option(
    "--format",
    type=click.Choice(["text", "markdown", "json"]),
    default="text",
    help="The output format.",
)
@click.option("--patch", is_flag=True, help="Show the changes to the files themselves too.")
@click.option(
    "--max-bytes", type=click.IntRange(min=1000), metavar="N", help="Cut Markdown short to fit."
)
@policy_option
@examples("plugman diff origin/main --format markdown")
def diff_command(
    state: ProjectState,
    terminal: Terminal,
    revision: str,
    format: str,
    patch: bool,
    max_bytes: int | None,
) -> None:
    """Review what changed since the lock at a git revision.

    REV is HEAD unless given.
    """
    format = "json" if terminal.wants_json else format
    if max_bytes and format != "markdown":
        raise UsageError("`--max-bytes` needs `--format markdown`")
    reviews, own = diff(state, revision, with_removed_files=patch), _own_files(state, revision)
    if format == "markdown":
        show_markdown(terminal, [*own, *reviews], patch, max_bytes)
    elif format == "json":
        project = {"project": _review_json(own[0], patch)} if own else {}
        terminal.json({"review": [_review_json(each, patch) for each in reviews], **project})
    else:
        show_text(terminal, [*own, *reviews], patch)


def _own_files(state: ProjectState, revision: str) -> list[Review]:
    """Review the project's own agent files, if they differ from those at a git revision."""
    root = state.project.root
    checkout = None if state.project.is_global else Checkout.around(root)
    commit = checkout and checkout.commit(revision)
    review = project_review(checkout, commit, root) if checkout and commit else None
    return [review] if review else []


def diff(state: ProjectState, revision: str, *, with_removed_files: bool = False) -> list[Review]:
    """Review each plugin whose lock entry differs from the one at a git revision."""
    fetcher = Fetcher.of(state)
    new, old = Side(*state.require_locked()), _side_at(state.project, fetcher, revision)
    before = {id: old.lock.get(id) for id in new.lock if old.lock.get(id) != new.lock[id]}
    reviews = []
    for each in reviews_of(fetcher, old, new, before, {}):
        was, now = (entry and rescanned(state.environment, entry) for entry in (each.old, each.new))
        reviews.append(each._replace(old=was, new=now))
    removed = [locked for id, locked in old.lock.items() if id not in new.lock]
    had = versions(fetcher, old, removed if with_removed_files else ())
    for locked in (rescanned(state.environment, each) for each in removed):
        gone = Review(locked.id, locked, None, [RunChange("-", str(run)) for run in locked.runs])
        if version := had.get(locked.id):
            files = differences(version.records, {})
            gone = gone._replace(files=files, plugins=(version.plugin, gone.plugins[1]))
        reviews.append(gone)
    return sorted(reviews, key=lambda each: str(each.id))


def _side_at(project: Project, fetcher: Fetcher, revision: str) -> Side:
    """Read the manifest and lock that a git revision holds, with the plugins that git pins."""
    checkout = Checkout.around(project.lock_file.parent)
    if checkout is None:
        raise PlugmanError(
            f"`{project.root}` is not in a git repository, so it has no earlier lock",
            "to look ahead instead, run `plugman update --dry-run`",
        )
    if (commit := checkout.commit(revision)) is None:
        raise PlugmanError(
            f"`{revision}` is not a commit in this repository",
            "check the name; a shallow clone has to fetch it first",
        )
    manifest, lock = project.read_committed(commit)
    entries = {} if lock is None else dict(parse_lock(lock, f"{revision}:{LOCK_NAME}"))
    files = {}
    for id, each in entries.items():
        # One that cannot be read there is reviewed as if all of it were new.
        with suppress(Invalid, Unreachable):
            if is_pinned_by_git(project, each):
                then, files[id] = read_again(
                    fetcher.index, each, each.resolved.marketplace, Revision(commit)
                )
                live = replace(then.resolved, revision=Revision(), catalog=None)
                entries[id] = replace(then, resolved=live)
    return Side(read_manifest(manifest, lock, f"{revision}:{MANIFEST_NAME}"), entries, files)


def show_text(terminal: Terminal, reviews: Sequence[Review], with_patch: bool) -> None:
    """Print reviews for a terminal."""
    for review in reviews:
        notes = release_notes(review)
        terminal.line(Styled(review.title, "bold"))
        for line in _changes(review):
            terminal.line(*signed(f"  {line}"))
        if files := _files(review):
            terminal.line(Styled(f"  {files}", "dim"))
        for line in (*note_lines(notes), *link_lines(notes)):
            terminal.line(*signed(f"  {line}"))
        show_patches(terminal, [review] if with_patch else [])
    if not reviews:
        terminal.summary(_NOTHING)


def show_patches(terminal: Terminal, reviews: Iterable[Review]) -> None:
    for review in reviews:
        for line in patch_lines(review):
            terminal.line(patch_line(line))


def _review_json(review: Review, with_patch: bool) -> Json:
    if not with_patch:
        return review_json(review)
    return review_json(review) | {"patch": "".join(f"{line}\n" for line in patch_lines(review))}


def show_markdown(
    terminal: Terminal, reviews: Sequence[Review], with_patch: bool, max_bytes: int | None
) -> None:
    """Print reviews for a pull request. Text from a plugin stays inside code blocks."""
    sections = [_Section(each, with_patch) for each in reviews]
    lines = [*_HEADING, *(line for each in sections for line in each.lines())]
    if max_bytes and _size(lines) > max_bytes:
        lines = _cut_short(sections, max_bytes)
    for line in lines if reviews else [*_HEADING, f"{_NOTHING}."]:
        terminal.line(Verbatim(line))


class _Section:
    """One plugin's Markdown. Its text is escaped here, so that it can be measured."""

    def __init__(self, review: Review, with_patch: bool) -> None:
        notes = release_notes(review)
        self.review = review
        self.is_alert = review.needs_approval or (review.id == PROJECT and bool(review.changes))
        self._url = notes.compare_url
        self._changes = list(map(plain, [review.title, *_changes(review)]))
        self._notes = list(map(plain, note_lines(notes)))
        self._patch = [plain(patch_line(x)) for x in patch_lines(review)] if with_patch else []

    def lines(self, most: int | None = None) -> list[str]:
        """Return the Markdown, with at most `most` lines in each code block."""
        alert = ": changes what it can run" if self.is_alert else ""
        name = PROJECT_TITLE if self.review.id == PROJECT else f"`{self.review.id}`"
        lines = [f"### {name}{alert}", "", *_fenced(self._changes, most)]
        if files := _files(self.review):
            lines += [f"{files}.", ""]
        if self._notes:
            lines += _fenced(self._notes, most)
        if self._url:
            lines += [f"[Compare the commits]({self._url})", ""]
        if self._patch:
            lines += ["<details><summary>Files</summary>", ""]
            lines += [*_fenced(self._patch, most), "</details>", ""]
        return lines


def _cut_short(sections: Sequence[_Section], max_bytes: int) -> list[str]:
    """Shorten every block, then leave plugins out: last those that change what they can run."""
    start = [*_HEADING, _CUT, ""]
    for most in _BLOCK_LINES:
        lines = [*start, *(line for each in sections for line in each.lines(most))]
        if _size(lines) <= max_bytes:
            return lines

    def ending(left: int) -> str:
        return f"Not shown: {count(left, 'more plugin')}."

    lines, left = start, len(sections)
    room = max_bytes - _size([*start, ending(left)])
    for section in sorted(sections, key=lambda each: not each.is_alert):
        if (room := room - _size(shown := section.lines(_BLOCK_LINES[-1]))) < 0:
            break
        lines, left = lines + shown, left - 1
    return [*lines, ending(left)]


def _size(lines: Iterable[str]) -> int:
    """Return the most bytes that these lines take when printed."""
    return sum(len(defused(line).encode()) + len("\r\n") for line in lines)


def _changes(review: Review) -> list[str]:
    """List what changes in what a plugin runs, after its source if it is new."""
    source = [f"+ source: {review.new.resolved.origin}"] if review.new and not review.old else []
    return [*source, *change_lines(review)]


def _files(review: Review) -> str | None:
    """Say how many files an updated plugin has changed."""
    if not (review.old and review.new):
        return None
    files = f"{count(len(review.files), 'file')} changed" if review.files else None
    harmless = f"{files or 'Its lock entry changed'}, but not what it can run"
    return files if review.changes else harmless


def _fenced(lines: Sequence[str], most: int | None) -> list[str]:
    """Put at most `most` lines in a code block whose fence none of them can close."""
    if most is not None:
        rest = [f"… and {count(len(lines) - most, 'more line')}"] if len(lines) > most else []
        lines = [*(shorten(line, _LINE_LENGTH) for line in lines[:most]), *rest]
    runs = (run for line in lines for run in re.findall("`+", line))
    fence = "`" * (max(map(len, ["``", *runs])) + 1)
    return [f"{fence}diff", *lines, fence, ""]
