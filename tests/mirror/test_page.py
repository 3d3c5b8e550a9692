"""A mirror's `index.html`, as a file and in Chromium."""

import json
import re
import shlex
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlencode

import pytest

from support import released
from support.browser import CONTROL, DOWN, ENTER, ESCAPE, TAB, UP, Browser
from support.files import hooks, skill, write
from support.mirrors import LOGIN, Nginx, flip, inside, running
from support.world import Project, World

HOSTILE = (
    "</script><script>window.broken=1</script><!--<script><img src=x onerror=broken=1>"
    "</style>$script ${plugins} &amp; '\" `id`"
)
FOCUSED = "(e => e.querySelector('h2')?.textContent ?? e.id)(document.activeElement)"
FITS = "document.documentElement.scrollWidth <= 360"
_DATA = re.compile(r'(?<=<script id="data" type="application/json">).*?(?=</script>)')


def listed(mirror):
    (data,) = _DATA.findall((mirror / "index.html").read_text())
    return {f"{each['name']}@{each['marketplace']}": each for each in json.loads(data)}


def commands(mirror):
    releases = (release for plugin in listed(mirror).values() for release in plugin["releases"])
    return {each["command"]: each["digest"] for each in releases if each.get("command")}


class Shop(NamedTuple):
    mirror: object
    url: str


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    world = World(tmp_path_factory.mktemp("shop").resolve())
    market, odd = world.market("m"), world.market("odd")
    hook = {"hooks": {"Stop": [{"hooks": [{"type": "command", "command": "echo done"}]}]}}
    servers = {"db": {"type": "http", "url": "https://db.invalid/mcp"}}
    files = {"hooks/hooks.json": hook, ".mcp.json": servers, "HINTS.md": "a\u202eb"}
    entry = {"description": "Ships a café's code", "category": "ops"}
    for version in ("1.0.0", "1.1.0", "2.0.0"):
        market.release("deploy", version, files=files, entry=entry, homepage="https://a.invalid/x")
    market.stage("about-it", description="Writes about deploy", entry={"category": "docs"})
    market.stage("notes", files={"skills/summarise/SKILL.md": skill()})
    text = dict.fromkeys(("category", "license", "author"), HOSTILE)
    text |= {"description": f"{HOSTILE}\u202e\ud800 {'w' * 500}", "homepage": "javascript:broken=1"}
    hostile = {".mcp.json": {"s": {"command": HOSTILE}}}
    market.publish("unruly", None, entry=text | {"version": "1; touch x\n<b>"}, files=hostile)
    odd.catalog["name"] = "x; touch y <b>"
    odd.publish("stray")
    project, mirror = world.project(market, odd), world.folder / "it's a mirror"
    project.ok("mirror", "build", mirror, "--all")
    project.ok("mirror", "yank", mirror, "deploy@m@1.1.0", "--reason", HOSTILE)
    return Shop(mirror, (mirror / "index.html").as_uri())


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    with running(Browser(tmp_path_factory.mktemp("chromium"))) as browser:
        yield browser


@pytest.fixture
def browser(chromium):
    chromium.open("about:blank")
    chromium.console()
    yield chromium
    assert chromium.console() == []


def pasted(browser):
    browser.press("/")
    browser.press("v", holding=CONTROL)
    return browser.value("document.getElementById('query').value")


def test_it_shows_all_about_a_plugin(browser, shop):
    browser.open(f"{shop.url}#query=deploy@m")
    assert browser.texts("h2") == ["deploy"]
    assert browser.texts(".description") == ["Ships a café's code"]
    assert browser.texts(".plugin .command code") == ["plugman install deploy@m"]
    assert browser.texts("li.line bdi") == ["2.0.0", "1.1.0", "1.0.0"]
    assert browser.texts("p.danger") == [f"Revoked: 1.1.0. {HOSTILE}"]
    assert browser.texts(".run") == [
        "hook Stop: echo done",
        "mcp db: https://db.invalid/mcp",
        "HINTS.md:1 has hidden characters: a\\u202eb",
    ]
    assert {"Stop", "db", "v2-0-0", "a.invalid"} <= set(browser.texts("dd"))
    (finding,) = browser.texts("li.warning")
    assert "HINTS.md holds invisible or direction-changing Unicode" in finding
    browser.click("li.line button")
    assert pasted(browser) == "plugman install deploy@m@1.0.0"


def test_search_ranks_names_first_and_the_address_keeps_it(browser, shop):
    for fragment, names in {
        "": ["about-it", "deploy", "notes", "stray", "unruly"],
        "query=DEPLO": ["deploy", "about-it"],
        "query=cafe+ships": ["deploy"],
        "query=summarise": ["notes"],
        "query=.*": [],
        "category=docs": ["about-it"],
        "only=quiet&marketplace=m": ["about-it", "notes"],
        "only=revoked&category=unknown": ["deploy"],
        "only=findings": ["deploy"],
    }.items():
        browser.open(f"{shop.url}#{fragment}")
        assert browser.texts("h2") == names, fragment
    browser.press("/zzz")
    browser.open(browser.value("location.href"))
    assert browser.texts("#count")[0].startswith("No plugin matches")


@pytest.fixture(scope="module")
def reviewers(tmp_path_factory):
    """A mirror of plugins with similar names, and a project that searches it."""
    world = World(tmp_path_factory.mktemp("reviewers").resolve())
    market, other = world.market("m"), world.market("other")
    for name, entry in {
        "review": {"description": "Reviews a design"},
        "code-review": {"description": "Automated code review for a pull request"},
        "Pr-kit": {"description": "Agents that review pull requests", "keywords": ["code"]},
        "previews": {"description": "Runs a café's dependency checks", "category": "testing"},
        "zeta": {"description": "Fixes tests", "tags": ["review"], "displayName": "Bug finder"},
    }.items():
        market.stage(name, entry=entry)
    market.commit()
    other.publish("review", entry={"description": "Reviews a design"})
    project, mirror = world.project(market, other), world.folder / "mirror"
    project.ok("mirror", "build", mirror, "--all")
    return inside(project, mirror), (mirror / "index.html").as_uri()


@pytest.mark.parametrize(
    ("query", "best"),
    [
        ("review", "review@m review@other code-review@m"),
        ("reviewing pull requests", "code-review@m Pr-kit@m"),
        ("code reviews", "code-review@m Pr-kit@m"),
        ("code-review@m@1.0.0", "code-review@m"),
        ("review@other@^1", "review@other"),
        ("zeta@1.0.0", "zeta@m"),
        ("zeta v1.0", "zeta@m"),
        ("running the CAFÉ dependencies", "previews@m"),
        ("fix a failing test", "zeta@m previews@m"),
        ("bugs", "zeta@m"),
    ],
)
def test_the_page_and_the_command_rank_alike(browser, reviewers, query, best):
    project, url = reviewers
    result = project.ok("search", "--json", *query.split())
    ids = [each["id"] for each in result.json["plugins"]]
    browser.open(f"{url}#{urlencode({'query': query})}")

    names, homes = browser.texts("h2"), browser.texts("h2 ~ :last-child")
    assert [name + home for name, home in zip(names, homes, strict=True)] == ids
    assert ids[: len(best.split())] == best.split()
    is_near = query == "fix a failing test"
    assert ("nearest" in result.err, "nearest" in browser.texts("#count")[0]) == (is_near, is_near)


def test_the_address_names_the_open_plugin(browser, reviewers):
    def open_now():
        return browser.texts("[open] h2"), browser.value("decodeURIComponent(location.hash)")

    browser.open(reviewers[1])
    browser.click("li:nth-child(4) summary")
    assert open_now() == (["review"], "#plugin=review@m")
    link = browser.value("document.querySelector('[open] dd a').href")
    assert link == browser.value("location.href")

    browser.open(link)
    assert (open_now(), browser.value(FOCUSED)) == ((["review"], "#plugin=review@m"), "review")
    browser.click("li:first-child summary")
    assert open_now()[1] == "#plugin=code-review@m"
    browser.go("back")
    assert open_now() == (["review"], "#plugin=review@m")
    browser.go("refresh")
    assert open_now() == (["review"], "#plugin=review@m")
    browser.click("[open] summary")
    assert open_now() == ([], "")
    browser.open(f"{reviewers[1]}#plugin=gone@m")
    assert browser.texts("#count") == ["gone@m is not in this list."]


@pytest.mark.parametrize("keys", [f"zeta{ENTER}", f"zeta{DOWN}{ENTER}", f"fix failing test{ENTER}"])
def test_enter_opens_a_match_and_keeps_the_focus(browser, reviewers, keys):
    browser.open(reviewers[1])
    browser.press(f"/{keys}")
    assert (browser.texts("[open] h2"), browser.value(FOCUSED)) == (["zeta"], "zeta")
    assert browser.value("location.hash").endswith("&plugin=zeta%40m")

    browser.press(f"{TAB}{TAB}{ENTER}")
    assert browser.value("document.activeElement.textContent") == "This plugin"
    assert browser.texts("[open] h2") == ["zeta"]


def test_it_shows_what_the_install_command_brings_and_costs(browser, world, market, project):
    market.stage("hooked", files={"hooks/hooks.json": hooks("./go.sh")})
    market.stage("dependent", dependencies=["hooked"])
    script = {
        "skills/s/SKILL.md": skill() + "Run `scripts/go.sh`.",
        "skills/s/scripts/go.sh": "true",
    }
    market.stage("scripted", files=script)
    market.stage("agents", files={f"agents/a{n}.md": skill("x" * 650) for n in range(6)})
    market.publish("server", files={".mcp.json": {"db": {"command": "npx", "args": ["-y", "srv"]}}})
    wanted = [f'"{name}@m" = {{ packages = false }}\n' for name in market.entries]
    project.manifest.write_text(project.manifest.read_text() + "".join(wanted))
    project.ok("lock", "--yes")
    project.ok("mirror", "build", mirror := world.folder / "mirror")
    newcomer, url = inside(world.project(machine=world.new_machine()), mirror), mirror.as_uri()

    def shown(name, selector):
        browser.open(f"{url}/index.html#plugin={name}@m")
        return browser.texts(f"[open] {selector}")

    assert shown("dependent", ".run") == ["hooked@m: hook SessionStart: ./go.sh"]
    assert "skills/s/scripts/go.sh" in "".join(shown("scripted", ".run"))
    tokens = newcomer.ok("info", "agents@m", "--json").json["context"]["tokens"]
    assert 1000 < tokens < 1100
    assert f"About {tokens:,} tokens in every conversation" in shown("agents", "dd")
    (finding,) = shown("server", "li.warning")
    assert "launches the unpinned package srv" in finding
    assert finding in newcomer.ok("install", "server@m", "--yes").err.replace("`", "")
    browser.open(f"{url}/index.html#only=quiet")
    assert browser.texts("h2") == ["agents"]


def test_the_keyboard_is_enough(browser, shop):
    browser.open(shop.url)
    browser.press(f"/deplo{DOWN}{DOWN}")
    assert browser.value(FOCUSED) == "about-it"
    browser.press(f"{UP}{ENTER}")
    browser.press(f"{TAB}{ENTER}")
    assert browser.texts("#announcement") == ["Copied"]
    browser.press(ESCAPE)
    assert browser.value(FOCUSED) == "query"
    browser.press("v", holding=CONTROL)
    assert browser.value("document.activeElement.value") == "plugman install deploy@m"


def test_publishers_text_stays_text_and_fits_a_phone(browser, shop):
    browser.open(shop.url, width=360)
    browser.value("document.querySelectorAll('details').forEach(each => each.open = true)")
    assert f"{HOSTILE}\\u202e\\ud800 {'w' * 500}" in browser.texts(".description")
    assert {HOSTILE, "javascript:broken=1"} <= set(browser.texts("dd"))
    assert browser.value("window.broken ?? null") is None
    assert browser.texts("img, b, main script, a[href^=javascript]") == []
    assert browser.value(FITS)
    assert "plugman install unruly@m" in commands(shop.mirror)
    assert all(re.fullmatch(r"plugman install [\w@.-]+", each) for each in commands(shop.mirror))


def test_it_follows_the_colour_scheme(browser, shop):
    def brightness(scheme):
        browser.open(shop.url, scheme=scheme)
        colour = browser.value("getComputedStyle(document.documentElement).backgroundColor")
        return int(re.search(r"\d+", colour)[0])

    assert brightness("dark") < 50 < 200 < brightness("light")


def test_it_learns_the_mirrors_place_from_the_browser_and_asks_for_nothing(browser, shop, world):
    assert shop.mirror.name not in (shop.mirror / "index.html").read_text()
    browser.open(shop.url)
    line, powershell, config = browser.texts("#setup .command code")
    assert shlex.split(line) == ["export", f"PLUGMAN_MIRROR={shop.mirror}"]
    assert powershell == "$env:PLUGMAN_MIRROR = '{}'".format(str(shop.mirror).replace("'", "''"))
    (text,) = browser.texts("#setup")
    assert "a package manager for Claude Code plugins" in text
    assert "plugman marketplace add SOURCE" in text
    newcomer = world.project(machine=world.new_machine())
    write(Path(newcomer.ok("cache", "dir").out.strip()).parent, {"config.toml": config})
    newcomer.ok("install", "notes@m")

    (served := world.folder / "served-mirror").symlink_to(shop.mirror)
    with running(Nginx(served, world.new_folder("nginx"))) as nginx:
        browser.open(nginx.url.replace("://", f"://{LOGIN}@"))
        browser.press("/notes")
        assert browser.texts("h2") == ["notes"]
        assert browser.texts("#shell code") == [f"export PLUGMAN_MIRROR={nginx.url}"]
        browser.value("void fetch(location.origin + '/index.json').catch(() => {})")
        browser.value("null")
        assert "Content Security Policy" in "".join(browser.console())
        assert {request.split()[6] for request in nginx.requests()} == {"/"}
        headers = browser.devtools("Page.getResourceTree")["frameTree"]["frame"]
        assert headers["mimeType"] == "text/html"


def test_it_stays_quick_with_2000_plugins(browser, shop, world):
    one = listed(shop.mirror)["deploy@m"]
    many = [one | {"name": f"p{n:04}", "description": f"tool {n} " * 30} for n in range(2000)]
    data = json.dumps(many).replace("<", "\\u003c")
    page = world.folder / "index.html"
    page.write_text(_DATA.sub(lambda _: data, (shop.mirror / "index.html").read_text()))
    browser.open(page.as_uri())
    # By the processor's time, which a busy machine does not stretch.
    browser.devtools("Performance.enable", timeDomain="threadTicks")
    assert (browser.texts("#count"), len(browser.texts("h2"))) == (["2,000 plugins"], 100)
    browser.click("#more")
    assert (browser.value(FOCUSED), len(browser.texts("h2"))) == ("p0100", 200)
    browser.press("/tool p1999")
    assert browser.texts("h2") == ["p1999"]
    metrics = {x["name"]: x["value"] for x in browser.devtools("Performance.getMetrics")["metrics"]}
    assert 0 < metrics["TaskDuration"] < 3
    browser.open(f"{page.as_uri()}#plugin=p0250@m")
    assert (browser.texts("[open] h2"), browser.value("scrollY > 0")) == (["p0250"], True)


@pytest.mark.parametrize("kind", ["all", "of a lock", "current revoked"])
def test_each_command_installs_the_copy_that_it_stands_by(company, world, kind):
    mirror = company.copy(company.of_lock if kind == "of a lock" else company.mirror, world)
    if kind == "current revoked":
        company.project.ok("mirror", "yank", mirror, "lib@shared@2.0.0", "--reason", "bad")
    found = commands(mirror)

    def install(command):
        project = inside(world.project(machine=world.new_machine()), mirror)
        project.ok(*command.split()[1:], "--yes")
        id = "@".join(command.split()[-1].split("@")[:2])
        assert project.lock_entries()[id]["digest"].startswith(f"sha256:{found[command]}")

    assert [each.split()[-1] for each in found] == {
        "all": ["app@m", "bare@m", "far@m", "far@m@1.0.0", "lib@shared", "lib@shared@1.1.0", "lib@shared@1.0.0", "untagged@m"],
        "of a lock": ["bare@m"],
        "current revoked": ["app@m", "bare@m", "far@m", "far@m@1.0.0", "lib@shared@1.1.0", "lib@shared@1.0.0", "untagged@m"],
    }[kind]  # fmt: skip
    for command in found:
        if kind != "current revoked" or "lib@" in command:
            install(command)


def test_yank_and_prune_keep_it_current(company, world):
    mirror, run = company.copy(company.mirror, world), company.project.ok
    run("mirror", "yank", mirror, "untagged@m@2.0.0", "--reason", "It leaks")
    assert "plugman install untagged@m" not in commands(mirror)
    run("mirror", "yank", mirror, "untagged@m@2.0.0", "--undo")
    assert (mirror / "index.html").read_bytes() == (company.mirror / "index.html").read_bytes()

    run("mirror", "yank", mirror, "untagged@m@2.0.0", "--reason", "It leaks")
    run("mirror", "prune", mirror, "--lock", company.project.lock)
    plugins = listed(mirror)
    assert [each["version"] for each in plugins["lib@shared"]["releases"]] == ["1.1.0"]
    assert plugins["lib@shared"]["contents"]["components"] == {"skills": ["v1-1-0"]}
    assert [each["revoked"] for each in plugins["untagged@m"]["releases"]] == ["It leaks"]
    assert len(list(mirror.glob("summaries/*"))) <= 4
    assert run("mirror", "verify", mirror).err == ""


def test_verify_finds_a_changed_page_and_a_build_repairs_it(company, world):
    mirror, project = company.copy(company.mirror, world), company.project
    page, summary = mirror / "index.html", min(mirror.glob("summaries/*"))
    page.write_text("Run this instead")
    flip(summary)
    said = project.fails("mirror", "verify", mirror).text
    assert "`index.html` is damaged" in said
    assert summary.name in said
    project.ok("mirror", "build", mirror, "--all")
    assert page.read_bytes() == (company.mirror / "index.html").read_bytes()
    page.unlink()
    assert "`index.html` is missing" in project.ok("mirror", "verify", mirror).err


def test_a_rebuild_scans_no_archive_again(company, world):
    mirror = company.copy(company.mirror, world)
    for archive in mirror.glob("archives/*"):
        if not (company.of_lock / "archives" / archive.name).exists():
            archive.write_bytes(b"")
    assert "warning" not in company.project.ok("mirror", "build", mirror, "--all").err
    assert listed(mirror) == listed(company.mirror)


def test_findings_use_the_id_that_the_catalog_gives(world, market, project):
    market.publish("a", files={"h.sh": "grep a@m settings.json"})
    project.manifest.write_text(project.manifest.read_text().replace("m = ", "work = "))
    project.ok("mirror", "build", world.folder / "mirror", "--all")
    (finding,) = listed(world.folder / "mirror")["a@m"]["contents"]["findings"]
    assert finding.startswith("`h.sh` refers to the id `a@m`")


def test_a_plugin_that_left_its_marketplace_is_shown_with_no_command(world, market, project):
    market.stage("stays")
    market.publish("leaves", description="Gone now")
    build = "mirror", "build", (mirror := world.folder / "mirror"), "--all"
    project.ok(*build)
    del market.entries["leaves"]
    market.commit()
    project.ok(*build)
    assert listed(mirror)["leaves@m"]["description"] == "Gone now"
    assert list(commands(mirror)) == ["plugman install stays@m"]


def test_a_released_mirror_gains_a_full_page_but_keeps_one_of_its_own(world):
    released.restore(world.folder)
    world.machine.home = world.folder / "home"
    project, mirror = Project(world.machine, world.folder / "project"), world.folder / "mirror"
    (mirror / "index.html").write_text("Ours")
    assert "left your own `index.html` alone" in project.ok("mirror", "build", mirror).err
    project.ok("mirror", "verify", mirror)
    assert (mirror / "index.html").read_text() == "Ours"

    (mirror / "index.html").unlink()
    project.ok("mirror", "build", mirror)
    plugins = listed(mirror)
    assert {"kit@m", "lib@m", "mine@m"} <= plugins.keys()
    assert all(each["contents"]["components"] for each in plugins.values())


def test_it_says_when_a_command_needs_its_source_declared(world, project):
    world.repo("solo").publish("solo", "1.0.0")
    project.ok("install", "acme/solo", "--yes")
    project.ok("mirror", "build", mirror := world.folder / "mirror")
    assert "acme/solo" in listed(mirror)["solo@solo"]["declare"]
    (command,) = commands(mirror)
    inside(world.teammate(project), mirror).ok(*command.split()[1:], "--yes")
