"""The `headers` of an archive's catalog entry. Claude Code takes no archive from loopback."""

from support.files import read, write
from support.sites import Reply, zipped
from support.upstream import plugin_files

LOGIN = {"Authorization": "Bearer hunter2"}


def archive(site, name="a"):
    return {"source": "archive", "url": site.put(f"/{name}.zip", zipped(plugin_files(name)))}


def test_those_that_route_a_request_are_dropped(world, market, project, new_site, authority):
    site = new_site(authority)
    world.machine.environment["NODE_EXTRA_CA_CERTS"] = str(authority.bundle)
    site.demands = LOGIN
    market.list("a", archive(site), headers=LOGIN | {"Cookie": "a", "X-Forwarded-For": "b"})
    project.ok("install", "a@m")
    assert not {"Cookie", "X-Forwarded-For"} & site.seen[0].headers.keys()


def test_they_serve_a_teammate_and_are_not_stored(world, market, project, site):
    site.demands = LOGIN
    market.list("a", archive(site), headers=LOGIN)
    project.ok("install", "a@m")
    world.teammate(project).ok("sync")
    for kind in ("mirror", "seed"):
        project.ok(kind, "build", world.folder / kind)
        assert "hunter2" not in str(read(world.folder / kind))
    assert "hunter2" not in project.lock.read_text()


def test_they_expand_no_variable_and_reach_no_other_download(market, project, site, new_site):
    far = new_site()
    moved = site.put("/a.zip", Reply(302, {"Location": archive(far)["url"]}))
    market.list("a", {"source": "archive", "url": moved}, headers={"X-Key": "${SECRET}"})
    market.list("b", archive(site, "b"))
    env = {"SECRET": "hunter2", "PLUGMAN_TRUSTED_ORIGINS": site.url}
    project.ok("install", "a@m", "b@m", env=env)
    sent = {each.path: each.headers.get("X-Key") for each in site.seen}
    assert sent == {"/a.zip": "${SECRET}", "/b.zip": None}
    assert "X-Key" not in far.seen[0].headers


def test_import_uses_those_of_an_inline_catalog_and_does_not_write_them(world, site):
    site.demands = LOGIN
    inline = {"source": "settings", "name": "m"}
    inline["plugins"] = [{"name": "a", "source": archive(site), "headers": LOGIN}]
    project = world.project()
    declared = {
        "extraKnownMarketplaces": {"m": {"source": inline}},
        "enabledPlugins": {"a@m": True},
    }
    write(project.path, {".claude/settings.json": declared})
    project.ok("import")
    assert "hunter2" not in project.manifest.read_text() + project.lock.read_text()


def test_they_outrank_those_of_the_marketplace(world, site):
    entry = {"name": "a", "source": archive(site), "headers": {"x-key": "entry"}}
    url = site.put("/m.json", {"name": "m", "plugins": [entry]})
    project = world.project()
    source = f'source = "url", url = "{url}", headers = {{ X-Key = "m", X-Team = "m" }}'
    project.manifest.write_text(f"[marketplaces]\nm = {{ {source} }}\n")
    project.ok("install", "a@m")
    sent = {name.lower(): value for name, value in site.seen[-1].headers.items()}
    assert (sent["x-key"], sent["x-team"]) == ("entry", "m")
