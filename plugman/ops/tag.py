"""Releasing a plugin with the tag that resolvers look for."""

from pathlib import Path
from typing import NamedTuple

from plugman.context import Context
from plugman.installer.local_plugin import AuthorFolder, Subject
from plugman.model.errors import Invalid, PlugmanError
from plugman.model.plugin.plugin import Plugin
from plugman.model.resolved_source import Revision, release_tag
from plugman.model.tree.digest import differences
from plugman.model.versions import is_version
from plugman.ops.validate import Validation, check_plugin
from plugman.store.checkout import Checkout
from plugman.system import git
from plugman.system.folders import measure


class Tagged(NamedTuple):
    tag: str
    commit: str


def tag(context: Context, path: Path, name: str | None, *, strict: bool, dry_run: bool) -> Tagged:
    workshop = AuthorFolder(context, path)
    subject, checkout = _subject(workshop, name), workshop.checkout
    if checkout is None:
        raise Invalid(f"`{path}` is not in a git repository", "commit the plugin first")
    remarks = check_plugin(context, workshop, subject)
    if not Validation(1, remarks).passes(strict=strict):
        details = [each.message for each in remarks]
        raise PlugmanError(f"`{subject.name}` is not ready", "mend that first", details=details)
    for remark in remarks:
        context.reporter.warn(remark.message)
    plugin = workshop.plugin(subject)[0]
    if plugin.version is None or not is_version(plugin.version):
        raise Invalid(
            f"`{subject.name}` has no semantic version", "set `version` in its plugin.json"
        )
    release = release_tag(subject.name, plugin.version)
    if plugin.version in workshop.releases(subject.name):
        raise Invalid(f"`{release}` exists already", "raise the version for a new release")
    commit = _git(checkout, "rev-parse", "HEAD")
    if not _is_committed(workshop, subject, plugin, commit):
        raise Invalid(f"`{subject.name}` has changes that are not committed", "commit them first")
    if not dry_run:
        _git(checkout, "tag", "--annotate", f"--message={subject.name} {plugin.version}", release)
    return Tagged(release, commit)


def _subject(workshop: AuthorFolder, name: str | None) -> Subject:
    subjects = [each for each in workshop.subjects() if name in (None, each.name)]
    if len(subjects) != 1:
        raise Invalid(
            "several plugins are here" if subjects else "no such plugin is here",
            "give one plugin's folder, or name it with `--plugin`",
        )
    return subjects[0]


def _is_committed(workshop: AuthorFolder, subject: Subject, plugin: Plugin, commit: str) -> bool:
    try:
        committed = workshop.plugin(subject, Revision(commit))[0]
    except Invalid:
        return False
    same_files = not differences(measure(committed.tree), measure(plugin.tree))
    return same_files and committed.entry == plugin.entry


def _git(checkout: Checkout, *arguments: str) -> str:
    return git.output([*checkout.arguments, *arguments], checkout.root).decode().strip()
