"""The `builtin` marketplace."""

from plugman import runtime
from plugman.runtime import Builtin
from support.files import skill, write

ID = "plugman@builtin"


def skills_of(project, **options):
    return [each.name for each in runtime.load(project.path, **options).skills]


def test_it_is_switched_like_any_other_and_stays_out_of_the_lock(world, install, project):
    install()
    lock = project.lock.read_bytes()
    assert skills_of(project) == ["kit:v1-0-0"]

    assert f"+ {ID}" in project.ok("enable", "plugman", "--offline").text
    assert project.plugins()[ID]["enabled"] is True
    assert skills_of(project) == project.claude().skills == ["kit:v1-0-0", "plugman:plugman"]
    assert project.lock.read_bytes() == lock
    project.ok("verify")
    project.ok("seed", "build", world.folder / "seed")
    project.ok("seed", "verify", world.folder / "seed")
    teammate = world.teammate(project)
    teammate.ok("sync")
    assert teammate.plugins()[ID]["installed"] is True

    assert f"{ID} disabled" in project.ok("disable", ID).text
    assert project.plugins()[ID]["enabled"] is False
    assert skills_of(project) == ["kit:v1-0-0"]
    project.ok("rollback")
    assert "plugman:plugman" in skills_of(project)
    project.ok("update")
    project.ok("remove", "plugman")
    assert list(project.plugins()) == ["kit@m"]
    assert "builtin" not in project.manifest.read_text()


def test_a_project_overrules_the_users_choice(project):
    project.ok("install", "--global", ID)
    assert skills_of(project) == ["plugman:plugman"]
    project.ok("install")
    project.ok("disable", ID)
    assert skills_of(project) == project.claude().skills == []


def test_a_programs_own_are_switched_by_the_manifest_while_available(world, project):
    folder = world.new_folder("own")
    write(folder, {"skills/s/SKILL.md": skill()})
    own = [
        Builtin("on", folder),
        Builtin("off", folder, default_enabled=False),
        Builtin("absent", folder, is_available=lambda: False),
    ]
    assert skills_of(project, builtins=own) == ["on:s"]
    project.want('"on@builtin" = { enabled = false }', '"off@builtin" = "*"')
    project.want('"absent@builtin" = "*"')
    assert skills_of(project, builtins=own) == ["off:s"]


def test_its_names_cannot_be_taken_or_made_up(install, market, project):
    install("plugman")
    assert "would share the name `plugman`" in project.fails("install", ID).err
    assert "no built-in plugin `other`" in project.fails("install", "other@builtin").err
    assert "takes no range" in project.fails("install", f"{ID}@^1").err
    refused = project.fails("marketplace", "add", market.repo, "--name", "builtin")
    assert "keeps the marketplace name `builtin`" in refused.err
    project.manifest.write_text('[marketplaces]\nbuiltin = { source = "github", repo = "a/b" }\n')
    assert "plugman's own plugins" in project.fails("install").err
