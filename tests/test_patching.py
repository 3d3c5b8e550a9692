"""`plugman patch`: a project's own edits, kept across updates."""

import shutil
from pathlib import Path

import pytest

from plugman.plugin.transform import Patch
from support.files import Executable, Link, hooks, read, skill, write
from support.world import edit

PATCH = "plugman-patches/a@m.patch"
NOTES = "".join(f"line {n}\n" for n in range(20))
FILES = {"notes.md": NOTES, "skills/old/SKILL.md": skill(), "docs": Link("skills")}


def save(project, files, *options):
    write(project.ok("patch", "a").out.strip(), files)
    return project.ok("patch", "a", "--save", *options)


def notes(project):
    return (project.folder_of("a@m") / "notes.md").read_text()


def teammate(world, project):
    clone = world.teammate(project)
    shutil.copytree(project.path / "plugman-patches", clone.path / "plugman-patches")
    return clone


@pytest.fixture
def patched(market, project):
    market.publish("a", files=FILES)
    project.ok("install", "a@m")
    edits = {"skills/old/SKILL.md": None, "skills/mine/SKILL.md": skill()}
    save(project, edits | {"notes.md": NOTES.replace("line 9", "mine")})
    return project


def test_a_patch_outlives_an_update_and_loads_on_a_second_home(world, market, patched):
    market.publish("a", "2.0.0", files=FILES | {"notes.md": f"new\n{NOTES}"})
    patched.ok("update")
    clone = teammate(world, patched)
    clone.ok("sync")

    assert clone.claude().skills == ["a:mine", "a:v2-0-0"]
    assert notes(clone) == "new\n" + NOTES.replace("line 9", "mine")
    clone.ok("verify", "--upstream")


def test_a_patch_that_no_longer_applies_stops_the_update(market, patched):
    market.release("a", "2.0.0", files=FILES | {"notes.md": NOTES.replace("line 9", "theirs")})
    error = patched.fails("update").err
    assert f"`{PATCH}` does not apply: hunk 1 of `notes.md` (`@@ -7,7 +7,7 @@`)" in error

    edit(patched.path / PATCH, "-line 9", "-theirs")
    patched.ok("update")
    assert patched.versions() == {"a@m": "2.0.0"}


def test_a_patch_that_adds_a_hook_is_reviewed(patched):
    patched.commit()
    before = (patched.path / PATCH).read_bytes()
    write(patched.ok("patch", "a").out.strip(), {"hooks/hooks.json": hooks("echo mine")})

    assert "echo mine" in patched.fails("patch", "a", "--save").err
    assert (patched.path / PATCH).read_bytes() == before
    patched.ok("patch", "a", "--save", "--yes")
    shown = patched.ok("diff", "HEAD", "--patch").out
    assert "~ patch: sha256:" in shown
    assert "+++ b/a@m/hooks/hooks.json" in shown

    patched.ok("rollback")
    assert (patched.path / PATCH).read_bytes() == before
    patched.ok("verify")
    patched.ok("patch", "a")
    assert len(list(patched.machine.plugman_home.glob("envs/*/aside/a/*/hooks/hooks.json"))) == 1


def test_sync_notices_a_changed_patch_but_not_its_line_endings(patched):
    file, lock = patched.path / PATCH, patched.lock.read_bytes()
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    patched.lock.unlink()
    patched.ok("lock")
    assert patched.lock.read_bytes() == lock
    for _ in range(3):
        patched.ok("sync")

    edit(file, "+mine", "+ours")
    assert "is not the patch that a@m is locked with" in patched.fails("sync").err
    patched.fails("verify")
    patched.ok("install")
    assert "ours" in notes(patched)
    file.unlink()
    assert "does not exist" in patched.fails("sync").err


def test_undoing_every_edit_removes_the_patch(patched):
    save(patched, FILES | {"skills/mine/SKILL.md": None})

    assert "patch" not in patched.manifest.read_text() + patched.lock.read_text()
    assert not (patched.path / PATCH).exists()
    assert "no edits" in patched.fails("patch", "a", "--save").err


def test_unsaved_edits_are_kept(market, patched):
    folder = Path(patched.ok("patch", "a").out.strip())
    write(folder, {"draft.md": "draft"})
    patched.ok("patch", "a")
    assert (folder / "draft.md").exists()

    market.publish("a", "2.0.0", files=FILES)
    patched.ok("update")
    assert "has changed since" in patched.fails("patch", "a", "--save").err
    patched.ok("patch", "a")
    assert len(list(patched.machine.plugman_home.glob("envs/*/aside/a/*/draft.md"))) == 1


def test_sync_says_how_to_keep_an_edit_of_the_working_copy(patched):
    write(patched.folder_of("a@m"), {"notes.md": "edited"})
    assert "`plugman patch a@m --save`" in patched.ok("sync").err


def test_a_seed_holds_the_result_and_the_published_files(world, market, patched):
    save(patched, {"go.sh": Executable()}, "--yes")
    patched.ok("install", "a@m", "--exclude", "skills/v1-0-0")
    patched.ok("seed", "build", seed := world.folder / "seed")
    market.go_down()
    clone = teammate(world, patched)

    clone.ok("sync", "--offline", env={"PLUGMAN_SEED_DIR": seed})

    (seeded,) = seed.glob("cache/m/a/*")
    assert read(seeded) == read(clone.folder_of("a@m")) == read(patched.folder_of("a@m"))
    clone.ok("seed", "verify", seed)


def test_a_mirror_needs_only_the_published_files(world, market, patched):
    patched.ok("mirror", "build", mirror := world.folder / "mirror", "--lock", ".")
    market.go_down()
    clone = teammate(world, patched)
    clone.ok("sync", env={"PLUGMAN_MIRROR": mirror})
    assert "mine" in notes(clone)


def test_a_merge_keeps_one_side_s_update_and_the_other_s_patch(market, patched):
    patched.commit()
    patched.git("checkout", "--quiet", "-b", "other")
    save(patched, {"go.sh": Executable()}, "--yes")
    patched.commit()
    patched.git("checkout", "--quiet", "main")
    market.publish("a", "2.0.0", files=FILES | {"theirs.sh": Executable()})
    patched.ok("update", "--yes")
    patched.commit()
    patched.git("merge", "other", check=False)
    assert "<<<<<<<" in patched.lock.read_text()

    patched.ok("lock", "--yes")
    patched.ok("sync")

    assert patched.versions() == {"a@m": "2.0.0"}
    assert {"go.sh", "theirs.sh"} < read(patched.folder_of("a@m")).keys()
    patched.ok("verify", "--upstream")


def test_a_patched_plugin_is_outdated_only_when_upstream_moves(market, patched):
    def status():
        return [each["status"] for each in patched.run("outdated", "--json").json["plugins"]]

    save(patched, {".claude-plugin/plugin.json": {"name": "mine", "version": "1.0.0"}}, "--yes")
    patched.ok("install", "a@m", "--exclude", "hooks")
    assert status() == ["current"]
    market.publish("a", files=FILES | {"more.md": "More"})
    assert status() == ["outdated"]


def test_a_personal_patch_stays_out_of_git(market, patched):
    market.publish("b", files=FILES)
    patched.commit()
    patched.ok("install", "b@m", "--local")
    assert "add `--local`" in patched.fails("patch", "b").err
    assert "the team's plugin" in patched.fails("patch", "a", "--local").err

    write(patched.ok("patch", "b", "--local").out.strip(), {"notes.md": "mine"})
    patched.ok("patch", "b", "--save", "--local")

    assert (patched.folder_of("b@m") / "notes.md").read_text() == "mine"
    assert patched.git("status", "--porcelain") == ""
    patched.ok("verify", "--strict")
    patched.ok("rollback")
    assert (patched.folder_of("b@m") / "notes.md").read_text() == NOTES


def test_saving_does_not_replace_a_patch_that_two_plugins_share(market, patched):
    market.publish("b", files=FILES)
    patched.want(f'"b@m" = {{ patch = "{PATCH}" }}')
    patched.ok("install")
    write(patched.ok("patch", "a").out.strip(), {"more.md": "More"})
    assert "the patch of b@m too" in patched.fails("patch", "a", "--save").err


def adding(path, mode="100644"):
    names = f"--- /dev/null\n+++ b/{path}\n"
    return f"diff --git a/{path} b/{path}\nnew file mode {mode}\n{names}@@ -0,0 +1 @@\n+x\n"


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (adding("../out"), "would leave its folder"),
        (adding(".git/config"), "git repository"),
        (adding("docs/x.md"), "both a file and a folder"),
        (adding("link", "120000"), "only plain files"),
        (adding("x", "644"), "`644`, the mode of `x`"),
        (adding("notes.md"), "has already"),
        (adding("x") + "+y\n", "does not have the lines that it counts"),
        (adding("package-lock.json") + adding("package.json"), "lockfile of Node packages"),
        ("hello\n", "not a unified diff"),
    ],
    ids=lambda value: value[-24:],
)
def test_a_bad_patch_is_refused(market, project, text, reason):
    market.publish("a", files=FILES)
    write(project.path, {"a.patch": text})
    project.want('"a@m" = { patch = "a.patch" }')
    assert reason in project.fails("install").err


@pytest.mark.parametrize(
    ("path", "reason"),
    [("../a.patch", "would leave"), ("README.md", "`.patch` or `.diff`"), ("out/a.patch", "link")],
)
def test_the_patch_file_must_be_in_the_project(world, market, project, path, reason):
    market.publish("a")
    write(world.folder, {"a.patch": adding("x")})
    write(project.path, {"out": Link("..")})
    project.want(f'"a@m" = {{ patch = "{path}" }}')
    assert reason in project.fails("install").err


def test_an_added_file_is_saved_or_named(world, patched):
    kept = {"node_modules/x/index.js": "1\n", "template.orig": "2\n", "a/b.rej": "3\n", "c~": "4\n"}
    kept["ui/package.json"] = "{}\n"
    named = ["notes.md.orig", "notes.md~", ".notes.md.swp", "ui/node_modules/y/index.js"]
    noise = [".DS_Store", "__pycache__/a.pyc", ".git/HEAD"]

    said = save(patched, kept | dict.fromkeys(named + noise, "x"), "--yes").err

    assert [path for path in named + noise if f"`{path}`" in said] == named
    clone = teammate(world, patched)
    clone.ok("sync")
    assert read(clone.folder_of("a@m")).keys() & {*kept, *named, *noise} == kept.keys()


@pytest.mark.parametrize("epoch", ["1970-01-01 00:00:00.000000000 +0000", "1969-12-31 19:00:00"])
def test_a_plain_diff_changes_adds_empties_and_deletes_files(market, project, epoch):
    market.publish("a", files=dict.fromkeys(["changed.md", "emptied.md", "deleted.md"], "old\n"))
    today = "2026-03-01 12:00:00.000000000 +0000"
    parts = [
        ("changed.md", epoch, today, "-1 +1 @@\n-old\n+new"),
        ("added.md", epoch, today, "-0,0 +1 @@\n+new"),
        ("emptied.md", today, today, "-1 +0,0 @@\n-old"),
        ("deleted.md", today, epoch, "-1 +0,0 @@\n-old"),
    ]
    form = "diff -ruN a/{0} b/{0}\n--- a/{0}\t{1}\n+++ b/{0}\t{2}\n@@ {3}\n"
    write(project.path, {"a.patch": "".join(form.format(*each) for each in parts)})
    project.want('"a@m" = { patch = "a.patch" }')

    project.ok("install")

    files = read(project.folder_of("a@m"))
    assert [files.get(path) for path, *_ in parts] == [b"new\n", b"new\n", b"", None]


def test_a_plain_diff_keeps_the_meaning_that_0_2_locked_until_it_is_locked_again(market, project):
    market.publish("a", files={"x.sh": Executable("old\n")})
    text = "--- a/x.sh\t2026-03-01\n+++ b/x.sh\t{}\n@@ -1 +0,0 @@\n-old\n"
    emptying, deleting = Patch(text.format("2026-03-02")), Patch(text.format("1970-01-01"))
    write(project.path, {"a.patch": emptying.text})
    project.want('"a@m" = { patch = "a.patch" }')
    project.ok("lock")
    write(project.path, {"a.patch": deleting.text})
    edit(project.lock, "2026-03-02", "1970-01-01")
    edit(project.lock, emptying.digest, deleting.digest)

    project.ok("sync")
    assert read(project.folder_of("a@m"))["x.sh"] == Executable("")
    project.ok("verify")

    project.ok("install", "--yes")
    assert "x.sh" not in read(project.folder_of("a@m"))


def test_an_edit_of_text_that_is_not_utf_8_is_saved(market, project):
    market.publish("a", files={"menu.md": b"caf\xe9\n"})
    project.ok("install", "a@m")
    save(project, {"menu.md": b"th\xe9\n"}, "--yes")
    assert (project.folder_of("a@m") / "menu.md").read_bytes() == b"th\xe9\n"


def test_a_new_patch_spares_the_file_of_one_that_was_dropped(patched):
    dropped = (patched.path / PATCH).read_text()
    edit(patched.manifest, f', patch = "{PATCH}"', "")
    patched.ok("install")
    write(patched.ok("patch", "a", "--json").json["path"], {"notes.md": "other\n"})
    assert "saved `plugman-patches/a@m-2.patch`" in patched.ok("patch", "a", "--save").err
    assert ((patched.path / PATCH).read_text(), notes(patched)) == (dropped, "other\n")
