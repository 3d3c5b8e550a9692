"""Which version a registry gives, and which registry gets which token."""

import base64
import json
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import pytest

from plugman.model.sources import NpmSource
from plugman.sources.npm import NpmBackend, Npmrc, Registries
from plugman.system.errors import Gone, Invalid, Unreachable
from support.daemons import integrity, packed
from support.files import write
from support.tools import PATH, require
from support.upstream import plugin_files

YEARS = {"1.0.0": 2020, "1.1.0": 2021, "1.2.0": 2022, "2.0.0": 2023, "3.0.0": 2024}


def serve(site, prefix="", tarballs=None):
    """The package `a`, whose 1.2.0 is deprecated and whose `latest` is not its highest."""
    versions = {}
    for version in YEARS:
        data = packed(plugin_files("a", version))
        url = (tarballs or site).put(f"{prefix}/a/-/{version}.tgz", data)
        versions[version] = {"dist": {"tarball": url, "integrity": integrity(data)}}
    versions["1.2.0"]["deprecated"] = "broken"
    times = {version: f"{year}-01-01T00:00:00.000Z" for version, year in YEARS.items()}
    tags = {"latest": "2.0.0", "next": "3.0.0"}
    site.put(f"{prefix}/a", {"versions": versions, "dist-tags": tags, "time": times})
    return site.url + prefix


def fetched(access, source):
    origin = NpmBackend(access, Registries(access))
    revision = origin.latest(source, whole=True)
    (skill,) = origin.root(source, revision, whole=True)["skills"]
    assert skill == f"v{revision.release.replace('.', '-')}"
    return revision.release


@pytest.mark.parametrize(
    ("wanted", "as_of", "chosen"),
    [
        (None, None, "2.0.0"),
        (">=1", None, "2.0.0"),
        ("next", None, "3.0.0"),
        ("^1", None, "1.1.0"),
        ("1.2.0", None, "1.2.0"),
        (None, 2021, "1.1.0"),
        ("next", 2023, "2.0.0"),
        ("^2", 2022, None),
        ("^4", None, None),
        ("no-such-tag", None, None),
    ],
)
def test_the_version_is_the_one_that_npm_picks(access, site, wanted, as_of, chosen):
    access = replace(access, cutoff=as_of and datetime(as_of, 6, 1).timestamp())
    source = NpmSource("a", wanted, serve(site))
    if chosen:
        assert fetched(access, source) == chosen
    else:
        with pytest.raises(Invalid, match="matches no version"):
            fetched(access, source)


def test_as_of_and_minimum_age_hold_versions_back(market, project, site):
    source = {"source": "npm", "package": "a", "registry": serve(site)}
    market.list("a", source, date="2019-01-01T00:00:00Z")
    project.ok("install", "a@m@>=1", "--as-of", "2020-06-01")
    assert project.versions() == {"a@m": "1.0.0"}
    days = (datetime.now() - datetime(2023, 6, 1)).days
    project.manifest.write_text(f'minimum-age = "{days}d"\n{project.manifest.read_text()}')
    project.ok("update", "--yes")
    assert project.versions() == {"a@m": "2.0.0"}


def test_a_tarball_must_have_the_hash_that_its_registry_gives(access, site):
    source = NpmSource("a", None, serve(site))
    site.put("/a/-/2.0.0.tgz", packed(plugin_files("other", "2.0.0")))
    with pytest.raises(Gone, match="wrong checksum"):
        fetched(access, source)


def test_a_token_stays_with_its_registry(access, new_site):
    registry, store = new_site(), new_site()
    url = serve(registry, "/npm/team", tarballs=store)
    registry.demands = {"Authorization": "Bearer secret"}
    with pytest.raises(Unreachable, match="wants credentials") as raised:
        fetched(access, NpmSource("a", None, url))
    assert "npm login" in raised.value.hints[0]
    write(Path.home(), {".npmrc": f"registry={url}\n{url[5:]}/:_authToken=secret"})
    assert fetched(access, NpmSource("a")) == "2.0.0"
    sent = [each.headers.get("Authorization") for each in registry.seen + store.seen]
    assert sent == [None, "Bearer secret", None]


@pytest.mark.parametrize(
    ("url", "login"),
    [
        ("https://host.test/a", "Bearer wide"),
        ("https://host.test:443/npm/team/a/-/a.tgz", "Bearer narrow"),
        ("https://HOST.test/npm/team/a", "Bearer narrow"),
        ("https://host.test/npm/team-b/a", "Bearer wide"),
        ("https://host.test:8443/a", None),
        ("https://host.test.other.test/a", None),
        ("https://port.test/a", "Bearer from variable"),
        ("https://auth.test/a", "Basic dTpw"),
        ("https://user.test/a", "Basic dTpw"),
    ],
)
def test_the_longest_prefix_gives_the_login(access, monkeypatch, url, login):
    monkeypatch.setenv("TOKEN", "from variable")
    lines = [
        "\ufeff//host.test/:_authToken=wide ; a comment",
        '//host.test/npm/team/:_authToken = "narrow"',
        "//port.test:443/:_authToken=${TOKEN}",
        "//auth.test/:_auth=dTpw",
        "//user.test/:username=u",
        f"//user.test/:_password={base64.b64encode(b'p').decode()}",
    ]
    write(Path.home(), {".npmrc": "\r\n".join(lines)})
    assert Npmrc(access).auth_headers(url, None).get("Authorization") == login


def test_the_nearest_configuration_names_the_registry(access, monkeypatch, tmp_path):
    require("npm")
    monkeypatch.setenv("PATH", PATH)
    assert Npmrc(access).registry("a").startswith("https://")
    for file in (tmp_path / "npmrc", Path.home() / ".npmrc", access.project / ".npmrc"):
        file.write_text(f"registry=https://host.test{file}\n")
        assert Npmrc(access).registry("@team/a") == f"https://host.test{file}"
    monkeypatch.setenv("NPM_CONFIG_REGISTRY", "https://variable.test")
    write(Path.home(), {".npmrc": "@team:registry=https://team.test"})
    npmrc = Npmrc(access)
    assert npmrc.registry("a") == "https://variable.test"
    assert npmrc.registry("@team/a") == "https://team.test"


@pytest.mark.parametrize(
    "text",
    [
        "registry={url}\n{bare}/:_authToken=${{SECRET}}",
        "registry={url}\n{bare}/:_auth=${{SECRET}}",
        "registry={url}/${{SECRET}}",
    ],
)
def test_a_projects_npmrc_sends_variables_only_where_allowed(access, site, monkeypatch, text):
    monkeypatch.setenv("SECRET", "hunter2")
    serve(site), serve(site, "/hunter2")
    write(access.project, {".npmrc": text.format(url=site.url, bare=site.url[5:])})
    with pytest.raises(Invalid, match="would send one of your environment variables") as raised:
        fetched(access, NpmSource("a"))
    assert "hunter2" not in raised.value.message
    assert site.seen == []
    monkeypatch.setenv("PLUGMAN_TRUSTED_ORIGINS", site.url)
    fetched(access, NpmSource("a"))
    assert "hunter2" in str(site.seen)


def test_a_package_may_be_a_tarball_s_url(world, market, project, site):
    url = site.put("/a-1.tgz", packed(plugin_files("a", "1.2.0")))
    site.demands = {"Authorization": "Bearer hunter2"}
    npmrc = {".npmrc": f"{site.url.removeprefix('http:')}/:_authToken=hunter2\n"}
    write(project.machine.home, npmrc)
    market.list("a", {"source": "npm", "package": url})
    project.ok("install", "a@m")
    assert project.versions() == {"a@m": "1.2.0"}
    assert project.lock_entries()["a@m"]["source"] == {"source": "npm", "package": url}
    project.ok("verify", "--upstream", "--strict")
    clone = world.teammate(project)
    write(clone.machine.home, npmrc)
    site.put("/a-1.tgz", packed(plugin_files("a", "6.6.6")))
    assert "wrong checksum" in clone.fails("sync").err


@pytest.mark.parametrize("line", ["ca={text}", "ca[]={text}", "cafile='{file}'"])
def test_the_user_s_npmrc_may_name_an_authority(access, authority, new_site, line):
    source = NpmSource("a", None, serve(new_site(authority)))
    text = json.dumps(f"# Főtanúsítvány\n{authority.bundle.read_text()}")
    write(Path.home(), {".npmrc": line.format(text=text, file=authority.bundle)})
    assert fetched(access, source) == "2.0.0"
