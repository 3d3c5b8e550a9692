"""`--verbose` shows git commands, requests and timings, and no secret."""

import re

import pytest

from support.sites import Site

SECONDS = r"\d+\.\d\ds"


@pytest.fixture
def site(world):
    served = Site(repositories=world.served)
    yield served
    served.stop()


def test_git_commands_and_stages_are_shown_with_their_times(world, market, project):
    market.publish("a")
    teammate = world.project(market, machine=world.new_machine())

    quiet, verbose = teammate.ok("install", "a@m"), project.ok("install", "a@m", "--verbose")

    assert re.search(rf"^git .* fetch .*\(status 0, {SECONDS}\)$", verbose.err, re.M)
    assert re.search(rf"^Fetching https://github.com/acme/m.git \({SECONDS}\)$", verbose.err, re.M)
    assert "(status" not in verbose.out + quiet.text


def test_a_failed_git_command_shows_its_status(world):
    result = world.project().fails("marketplace", "add", "acme/absent", "--verbose")
    assert re.search(rf"^git .*\(status 128, {SECONDS}\)$", result.err, re.M)


def test_credentials_in_a_git_url_are_not_shown(world, market, site):
    market.publish("a")
    site.demand_login("planted-user", "planted-password")
    project, url = world.project(), site.url.replace("//", "//planted-user:planted-password@")
    project.manifest.write_text(
        f'[marketplaces]\nm = {{ source = "git", url = "{url}/acme/m.git" }}'
    )

    text = project.ok("install", "a@m", "--verbose").text

    assert "(status 0, " in text
    assert "planted" not in text


def test_credentials_in_a_query_are_not_shown(world, site):
    url = f"{site.url}/marketplace.json?token=planted-token"

    text = world.project().fails("marketplace", "add", url, "--verbose").text

    assert re.search(rf"GET .*/marketplace.json.*404.*{SECONDS}", text)
    assert "planted" not in text


def test_the_mirror_is_not_named(market, project, site):
    mirror = site.url.replace("//", "//planted-user:planted-password@") + "/planted-path"

    text = project.fails("install", "a@m", "--verbose", env={"PLUGMAN_MIRROR": mirror}).text

    assert site.seen
    assert re.search(rf"GET .*{SECONDS}", text)
    assert "planted" not in text
    assert "127.0.0.1" not in text
