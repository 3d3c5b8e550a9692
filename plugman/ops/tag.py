"""Validates a plugin and creates its release tag."""

from pathlib import Path
from typing import NamedTuple

from plugman.context import ProjectState
from plugman.installer.fetch import Fetcher
from plugman.installer.local_plugin import AuthorFolder, Subject
from plugman.model.diagnostics import Report
from plugman.model.errors import Invalid, PlugmanError
from plugman.model.plugin.plugin import Plugin
from plugman.model.resolved_source import Revision, release_tag
from plugman.model.tree.digest import differences
from plugman.model.versions import is_version
from plugman.ops.validate import check_plugin
from plugman.system.folders import measure


class Tagged(NamedTuple):
    tag: str
    commit: str


def tag(
    state: ProjectState, path: Path, name: str | None, *, strict: bool, dry_run: bool
) -> Tagged:
    folder = AuthorFolder(state.home, state.reporter, path)
    subject, checkout = _subject(folder, name), folder.checkout
    if checkout is None:
        raise Invalid(f"`{path}` is not in a git repository", "commit the plugin first")
    diagnostics = check_plugin(state, Fetcher.bare(state), folder, subject)
    if Report(diagnostics, strict=strict).errors:
        details = [each.message for each in diagnostics]
        raise PlugmanError(f"`{subject.name}` is not ready", "fix that first", details=details)
    for each in diagnostics:
        state.reporter.warn(each.message)
    plugin = folder.plugin(subject)[0]
    if plugin.version is None or not is_version(plugin.version):
        raise Invalid(
            f"`{subject.name}` has no semantic version", "set `version` in its plugin.json"
        )
    release = release_tag(subject.name, plugin.version)
    if plugin.version in folder.releases(subject.name):
        raise Invalid(f"`{release}` exists already", "raise the version for a new release")
    commit = checkout.commit("HEAD")
    if commit is None or not _is_committed(folder, subject, plugin, commit):
        raise Invalid(f"`{subject.name}` has changes that are not committed", "commit them first")
    if not dry_run:
        checkout.tag(release, f"{subject.name} {plugin.version}")
    return Tagged(release, commit)


def _subject(folder: AuthorFolder, name: str | None) -> Subject:
    subjects = [each for each in folder.subjects() if name in (None, each.name)]
    if len(subjects) != 1:
        raise Invalid(
            "several plugins are here" if subjects else "no such plugin is here",
            "give one plugin's folder, or name it with `--plugin`",
        )
    return subjects[0]


def _is_committed(folder: AuthorFolder, subject: Subject, plugin: Plugin, commit: str) -> bool:
    try:
        committed = folder.plugin(subject, Revision(commit))[0]
    except Invalid:
        return False
    same_files = not differences(measure(committed.tree), measure(plugin.tree))
    return same_files and committed.entry == plugin.entry
