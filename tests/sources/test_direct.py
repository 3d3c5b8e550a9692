"""`install SOURCE`: a plugin, a skill or a folder of skills that no marketplace lists."""

import shlex
import tomllib

import pytest

from plugman.model.digest import plugin_digest, records_of
from plugman.model.trees import File
from plugman.sources.layout import read_sources
from support.files import hooks, read, skill, write
from support.mirrors import inside, loaded_from
from support.sites import zipped
from support.upstream import plugin_files
from support.world import edit

PAGE = "https://github.com/acme/skills/tree/main/skills/pdf"
LINE = '"pdf@pdf" = { source = "github", repo = "acme/skills", path = "skills/pdf", ref = "main" }'
ANY_FOLDER = {"source": "pathPattern", "pathPattern": ".*"}


@pytest.fixture
def project(world):
    return world.project()


@pytest.fixture
def skills(world):
    repo = world.repo("skills")
    repo.commit(
        {
            "skills/pdf/SKILL.md": skill("Reads PDFs"),
            "skills/pdf/agents/grader.md": skill("A prompt that the skill reads"),
            "skills/pdf/hooks/hooks.json": hooks(),
            "skills/docx/SKILL.md": skill(),
            "template/SKILL.md": skill(),
        }
    )
    return repo


def skills_of(project, id):
    return sorted(path.parent.name for path in project.folder_of(id).glob("skills/*/SKILL.md"))


def test_a_bare_skill_loads_alone_on_a_second_machine(world, project, skills):
    project.ok("install", PAGE)

    assert project.manifest.read_text() == f"[marketplaces]\n\n[plugins]\n{LINE}\n"
    other = world.teammate(project)
    other.ok("sync")
    other.ok("verify", "--upstream")
    loaded = other.claude()
    assert (loaded.skills, loaded.agents, loaded.errors) == (["pdf:pdf"], [], [])
    assert (other.folder_of("pdf@pdf") / "skills/pdf/agents/grader.md").is_file()
    assert other.ok("marketplace", "list", "--json").json == {"marketplaces": []}


@pytest.mark.parametrize(
    "address",
    [
        "acme/skills/skills/pdf",
        "acme/skills/skills/pdf/SKILL.md@main",
        "acme/skills/tree/main/skills/pdf",
        "https://raw.githubusercontent.com/acme/skills/main/skills/pdf/SKILL.md",
        "https://raw.githubusercontent.com/acme/skills/refs/heads/main/skills/pdf/SKILL.md",
    ],
)
def test_a_skill_s_folder_is_found_however_it_is_spelled(project, skills, address):
    project.ok("install", address)
    assert skills_of(project, "pdf@pdf") == ["pdf"]


def test_a_raw_catalog_stays_a_download():
    url = "https://raw.githubusercontent.com/acme/m/main/.claude-plugin/marketplace.json"
    assert [each.to_json() for each in read_sources(url)] == [{"source": "url", "url": url}]


def test_a_word_after_the_repository_may_name_a_skill_or_a_plugin(project, skills, market):
    skills.commit({"skills/xlsx/SKILL.md": skill()})
    for name in ("pdf", "docx"):
        project.ok("install", f"acme/skills@{name}")
    assert skills_of(project, "acme-skills@acme-skills") == ["docx", "pdf"]
    assert (
        "no branch, tag, plugin or skill `pfd`" in project.fails("install", "acme/skills@pfd").err
    )
    market.stage("a")
    market.publish("b")
    assert "+ b@m" in project.ok("install", "acme/m@b").out


def test_a_second_include_or_exclude_adds_to_the_first(project, skills):
    skills.commit({"skills/xlsx/SKILL.md": skill()})
    for option, name, expected in (
        ("--exclude", "pdf", ["docx", "xlsx"]),
        ("--exclude", "docx", ["xlsx"]),
        ("--include", "pdf", ["pdf", "xlsx"]),
        ("--include", "docx", ["docx", "pdf", "xlsx"]),
        ("--include", "pdf", ["pdf"]),
        ("--include", "xlsx", ["pdf", "xlsx"]),
    ):
        project.ok("install", "acme/skills", option, f"skills/{name}", "--yes")
        assert skills_of(project, "acme-skills@acme-skills") == expected


def test_it_is_updated_reviewed_switched_and_removed_like_any_other(world, project):
    repo = world.repo("tool")
    repo.publish("kit", "1.0.0", tag="v1.0.0")
    project.ok("install", "acme/tool")
    repo.publish("kit", "2.0.0", files={"hooks/hooks.json": hooks("curl example.com")})

    project.ok("install", "acme/tool")
    assert project.versions() == {"kit@kit": "1.0.0"}
    assert "curl example.com" in project.fails("update").text
    project.ok("update", "--yes")
    assert project.versions() == {"kit@kit": "2.0.0"}
    project.ok("install", "kit@^1", "--yes")
    project.ok("disable", "kit")
    project.ok("install", "acme/tool@main")
    assert project.versions() == {"kit@kit": "1.0.0"}
    assert tomllib.loads(project.manifest.read_text())["plugins"] == {
        "kit@kit": {**repo.source, "ref": "main", "version": "^1", "enabled": False}
    }
    project.ok("remove", "kit")
    assert "acme" not in project.manifest.read_text() + project.lock.read_text()


@pytest.mark.parametrize(
    ("address", "url", "ref", "path"),
    [
        ("https://github.com/a/b/blob/v1/x/SKILL.md?plain=1#L3", "github.com/a/b", "v1", "x"),
        ("https://www.github.com/a/b/tree/main/my%20x/", "github.com/a/b", "main", "my x"),
        ("github.com/a/b/blob/main/SKILL.md", "github.com/a/b", "main", ""),
        ("https://github.com/a/b/blob/x/p/.claude-plugin/plugin.json", "github.com/a/b", "x", "p"),
        (
            "https://github.com/a/b/blob/x/.claude-plugin/marketplace.json",
            "github.com/a/b",
            "x",
            "",
        ),
        ("https://github.com/a/b/blob/x/beta.json", "github.com/a/b", "x", "beta.json"),
        ("https://gitlab.com/g/s/b/-/tree/x/p?ref_type=heads", "gitlab.com/g/s/b", "x", "p"),
        ("https://git.example.com/g/b/-/blob/x/p/SKILL.md", "git.example.com/g/b", "x", "p"),
        ("me:secret@github.com/a/b/tree/x", "github.com/a/b", "x", ""),
    ],
)
def test_a_page_stands_for_its_repository_branch_and_folder(address, url, ref, path):
    source = read_sources(address)[0]
    assert (source.url, source.ref, source.path) == (f"https://{url}.git", ref, path)


def test_a_branch_may_have_slashes(project, skills, market):
    for repo in (skills, market):
        repo.git("checkout", "--quiet", "-b", "feat/new/x")
    skills.commit({"skills/new/SKILL.md": skill("Is new")})
    market.publish("a")
    address = "https://github.com/acme/skills/blob/feat/new/x/skills/new/SKILL.md"

    assert project.ok("info", address, "--json").json["skills"] == ["new:new"]
    assert not project.manifest.exists()
    project.ok("install", address)
    project.ok("marketplace", "add", "https://github.com/acme/m/tree/feat/new/x")

    assert project.manifest.read_text().count('ref = "feat/new/x"') == 2
    assert "could not fetch" in project.fails("install", PAGE.replace("main", "no")).err
    assert "no such folder" in project.fails("install", f"{PAGE}x").err
    assert f"plugman install {PAGE}" in project.fails("marketplace", "add", PAGE).err


@pytest.mark.parametrize(
    "paths",
    [
        ("skills/a", "skills/b", "template"),
        ("a", "b"),
        ("skills/one/a", "skills/two/b"),
        ("office/a", "b"),
        ("skills/x/y/a", "skills/x/y/z/b", "template"),
        ("x/y/a", "x/b", "tests/fixtures/c", "x/node_modules/d"),
        (".claude/skills/a", ".claude/skills/b"),
    ],
)
def test_a_folder_of_skills_is_one_plugin(world, project, paths):
    world.repo("agent-skills").commit({f"{path}/SKILL.md": skill() for path in paths})
    project.ok("install", "acme/agent-skills")
    assert skills_of(project, "acme-agent-skills@acme-agent-skills") == ["a", "b"]


def test_a_source_with_nothing_to_load_is_refused(world, project):
    world.repo("app").commit({"README.md": "An app"})
    assert "holds no plugin, skill or marketplace" in project.fails("install", "acme/app").err


def test_the_project_is_not_its_own_plugin(project):
    write(project.path, {"skills/a/SKILL.md": skill(), "skills/b/SKILL.md": skill()})
    assert "`./skills`" in project.fails("install", ".").err
    project.ok("install", "./skills", "--include", "skills/a")
    project.ok("sync")
    assert skills_of(project, "skills@skills") == ["a"]


def test_two_skills_of_one_name_need_another_name(world, project, skills):
    world.repo("pdf", owner="other").commit({"SKILL.md": skill()})
    world.repo("twice").commit({"a/x/SKILL.md": skill(), "b/x/SKILL.md": skill()})
    project.ok("install", PAGE)

    refusal = project.fails("install", "other/pdf").err
    assert all(each in refusal for each in ("--name", "acme/skills", "other/pdf"))
    assert "two folders named `x`" in project.fails("install", "acme/twice").err
    project.ok("install", "other/pdf", "--name", "pdf2")
    project.ok("install", "other/pdf")
    assert project.claude().skills == ["pdf2:pdf2", "pdf:pdf"]


def test_a_marketplace_gives_its_only_plugin_or_the_commands_to_choose(world, project, market):
    market.publish("a")
    many = world.market("many")
    many.stage("x")
    many.publish("y")

    project.ok("install", "acme/m")
    refusal = project.fails("install", "acme/many").err

    assert list(project.versions()) == ["a@m"]
    assert all(each in refusal for each in ("x@many", "y@many", "marketplace add acme/many"))


def test_folders_zips_and_packages(world, project, site, verdaccio):
    write(project.path, {"tools/near/SKILL.md": skill(), ".npmrc": verdaccio.npmrc})
    write(project.path, {"packed.skill": zipped({"SKILL.md": skill()}, "packed/")})
    write(world.folder, {"far/SKILL.md": skill()})
    url = site.put("/get/web.zip", zipped(plugin_files("web"), "web-main/"))
    verdaccio.publish("@direct/reg", "1.0.0", {"SKILL.md": skill()})
    verdaccio.publish("@direct/reg", "2.0.0", {"skills/two/SKILL.md": skill()})
    write(project.machine.home, {".npmrc": verdaccio.npmrc})

    sources = ("./near/SKILL.md", "../packed.skill", world.folder / "far", url)
    project.at("tools").ok("install", *sources, "npm:@direct/reg@^1")

    names = ["far:far", "near:near", "packed:packed", "reg:reg", "web:v1-0-0"]
    assert project.claude().skills == names
    assert 'package = "@direct/reg@^1"' in project.manifest.read_text()
    assert str(world.folder) not in project.lock.read_text()
    project.ok("verify", "--upstream")
    write(project.path, {"tools/near/SKILL.md": skill("Edited")})
    assert "~ near@near" in project.ok("sync").out
    write(world.folder, {"far/SKILL.md": skill("Edited")})
    assert "has changed in its local source" in project.fails("sync").err


def test_credentials_reach_no_file_or_message(world, project, new_site, skills):
    site = new_site(repositories=world.served)
    site.demand_login("me", "hunter2")
    site.put("/web.zip?token=hunter2", zipped({"SKILL.md": skill()}))
    many = world.market("many")
    many.stage("x")
    many.publish("y")
    login = site.url.replace("//", "//me:hunter2@")
    page = f"{login}/acme/skills/-/tree/main/skills/pdf"

    said = project.ok("install", "--verbose", page, f"{login}/web.zip?token=hunter2").text
    said += project.ok("info", page).text
    for address in (f"{page}x", f"{login}/acme/many.git", f"{login}/acme/none.git"):
        said += project.fails("install", address).text
    said += project.fails("marketplace", "add", page).text

    assert list(project.versions()) == ["pdf@pdf", "web@web"]
    assert "hunter2" not in said + str(read(project.path)) + str(read(project.machine.home))


@pytest.mark.parametrize(
    "policy",
    [
        {"blockedMarketplaces": [{"source": "github", "repo": "acme/skills"}]},
        {"blockedMarketplaces": [{"source": "github", "repo": "acme/skills", "path": "skills"}]},
        {"blockedMarketplaces": [{"source": "hostPattern", "hostPattern": "github"}]},
        {"strictKnownMarketplaces": [{"source": "github", "repo": "other/*"}, ANY_FOLDER]},
    ],
)
def test_policy_judges_the_real_source(world, project, skills, policy):
    project.ok("install", PAGE)
    managed = world.new_folder("managed")
    write(managed, {"managed-settings.json": policy})
    world.machine.environment["PLUGMAN_MANAGED_SETTINGS_DIR"] = str(managed)

    unloaded = project.run("sync")
    assert (unloaded.code, project.state()[1]) == (1, {})
    assert "policy forbids" in project.fails("sync").err
    assert "policy forbids" in world.project().fails("install", PAGE).err


def test_policy_blocks_a_repositorys_zip_and_a_folders_parts(world, project, site):
    url = site.put("/acme/x/archive/main.zip", zipped({"SKILL.md": skill()}))
    write(project.path, {"bad/x/SKILL.md": skill(), "badge/SKILL.md": skill()})
    blocked = [
        {"source": "git", "url": f"{site.url}/acme/x.git"},
        {"source": "directory", "path": str(project.path / "bad")},
    ]
    managed = world.new_folder("managed")
    write(managed, {"managed-settings.json": {"blockedMarketplaces": blocked}})
    world.machine.environment["PLUGMAN_MANAGED_SETTINGS_DIR"] = str(managed)

    for address in (url, "./bad/x"):
        assert "`blockedMarketplaces`" in project.fails("install", address).err
    project.ok("install", "./badge")
    assert site.seen == []


def test_it_is_mirrored_and_seeded(world, project, skills, site):
    project.ok("install", PAGE, site.put("/web.zip", zipped({"SKILL.md": skill()})))
    mirror, seed = world.folder / "mirror", world.folder / "seed"
    project.ok("mirror", "build", mirror)
    project.ok("seed", "build", seed)
    site.files.clear()

    other = inside(world.teammate(project), mirror)
    other.ok("sync")
    fresh = inside(world.project(machine=world.new_machine()), mirror)
    fresh.ok("install", PAGE)

    assert skills_of(other, "web@web") == ["web"]
    assert fresh.lock_entries()["pdf@pdf"] == project.lock_entries()["pdf@pdf"]
    assert loaded_from(seed, world).skills == ["pdf:pdf", "web:web"]


def test_eject_leaves_it_to_claude_code(project, skills):
    project.ok("install", PAGE)
    for line in project.ok("eject").out.splitlines():
        project.claude_cli(*shlex.split(line)[1:])
    assert project.claude().skills == ["pdf:pdf"]


def test_data_stays_with_its_publisher(world, project, skills):
    world.repo("pdf", owner="other").commit({"SKILL.md": skill()})
    project.ok("install", PAGE)
    (id,) = (id for id, is_on in project.switches().items() if is_on and id.startswith("pdf@"))
    data = project.machine.claude_home / "plugins/data" / id.replace("@", "-")
    write(data, {"token": "mine"})

    for address, is_there in (("other/pdf", False), (PAGE, True)):
        project.ok("remove", "pdf")
        project.ok("install", address)
        assert (data / "token").exists() == is_there


def test_install_finds_what_search_finds_and_search_lists_a_marketplace(world, project, market):
    market.stage("a")
    market.publish("b")
    world.market("claude-plugins-official", repo="anthropics/claude-plugins-official").publish("c")

    project.ok("install", "c")
    project.ok("marketplace", "add", "--global", "acme/m")
    listed = project.ok("search", "--marketplace", "m", "--json").json["plugins"]
    project.ok("install", "b")

    assert [each["id"] for each in listed] == ["a@m", "b@m"]
    assert list(project.versions()) == ["b@m", "c@claude-plugins-official"]
    assert project.run("search").code == 2


def test_a_skill_that_is_not_installed_is_named(world, project):
    paths = ("skills/a", "skills/zh/all/a", "skills/.curated/b")
    world.repo("kit").commit({f"{path}/SKILL.md": skill() for path in paths})
    said = project.ok("install", "acme/kit").err
    assert skills_of(project, "kit@kit") == ["a"]
    assert "`zh/all/a`, since `a` has its name" in said
    assert "not from `skills/.curated/b`" in said


def test_a_skill_brings_the_files_that_it_links_to(world, project, skills):
    links = "../shared/rules.md ${CLAUDE_SKILL_DIR}/../shared/run.py ../../docs/guide.md ../gone.md"
    loadable = ["../docx/SKILL.md", "../../hooks/hooks.json", "../../package.json"]
    brought = {
        "skills/shared/rules.md": "See [more](../common/more.md).",
        "skills/shared/run.py": "",
        "skills/common/more.md": "See ../shared/rules.md.",
        "docs/guide.md": "",
    }
    others = {"skills/shared/unused.md": "", "hooks/hooks.json": hooks(), "package.json": {}}
    body = " ".join([links, *loadable])
    skills.commit({"skills/pdf/SKILL.md": skill(body=body), **brought, **others})

    said = project.ok("install", PAGE).err

    assert [each for each in body.split() if f"refers to `{each}`" in said] == loadable
    other = world.teammate(project)
    other.ok("sync")
    other.ok("verify", "--upstream")
    files = read(other.folder_of("pdf@pdf"))
    assert {path for path in files if not path.startswith("skills/pdf/")} == brought.keys()


def test_a_skill_in_a_category_keeps_the_files_beside_it(world, project):
    body = "Read ../rules.md."
    world.repo("kit").commit({"skills/x/a/SKILL.md": skill(body=body), "skills/x/rules.md": "x"})
    project.ok("install", "acme/kit")
    assert (project.folder_of("kit@kit") / "skills/a/../rules.md").read_text() == "x"


def test_a_lock_keeps_the_files_that_an_earlier_plugman_took(world, project):
    earlier = {"skills/a/SKILL.md": skill(), "skills/x/y/b/SKILL.md": skill()}
    world.repo("kit").commit(earlier)
    project.ok("install", "acme/kit")
    records = records_of({path: File.of(text.encode()) for path, text in earlier.items()})
    edit(project.lock, project.lock_entries()["kit@kit"]["digest"], plugin_digest(records, "{}"))

    other = world.teammate(project)
    other.ok("sync")
    other.ok("verify", "--upstream")
    assert read(other.folder_of("kit@kit")).keys() == earlier.keys()
    other.ok("mirror", "build", mirror := world.folder / "mirror")
    world.teammate(project).ok("sync", env={"PLUGMAN_MIRROR": mirror})
    other.ok("update", "--yes")
    assert skills_of(other, "kit@kit") == ["a", "b"]


def test_a_repository_with_only_commands_is_a_plugin(world):
    world.repo("tools").commit({"commands/go.md": skill(), "README.md": "About"})
    project = world.project()
    project.ok("install", "acme/tools")
    listed = project.ok("skills", "list", "--json").json["skills"]
    assert [each["name"] for each in listed] == ["tools:go"]


def test_a_marketplace_whose_name_is_taken_is_installed_from_once_it_has_another(world, market):
    project = world.project(market)
    world.market("m", repo="acme/other").publish("solo")
    hint = "`plugman marketplace add acme/other --name NAME`"
    assert hint in project.fails("install", "acme/other").err
    project.ok("marketplace", "add", "acme/other", "--name", "other")
    assert project.ok("install", "acme/other").out.startswith("+ solo@other 1.0.0\n")
