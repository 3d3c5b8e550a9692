"""`search` and `install` know what a policy and a mirror allow."""

import json


def test_search_puts_what_policy_allows_first(world, market, project):
    for name in ("kit", "kit-old", "other-kit"):
        market.publish(name, entry={"version": "1.0.0"})
    bans = [{"id": "kit@m", "reason": "leaks"}, {"id": "kit-old@m", "versions": "1"}]
    (policy := world.folder / "policy.json").write_text(json.dumps({"blockedPlugins": bans}))
    world.machine.environment["PLUGMAN_POLICY"] = str(policy)

    hits = project.ok("search", "kit", "--json").json["plugins"]

    assert [(each["id"], "refusal" in each, "caution" in each) for each in hits] == [
        ("kit-old@m", False, True),
        ("other-kit@m", False, False),
        ("kit@m", True, False),
    ]
    assert "cannot be installed: leaks" in project.ok("search", "kit").out


def test_a_mirror_s_marketplaces_need_no_declaring(world, market, project):
    market.publish("kit")
    market.publish("other-kit")
    project.ok("install", "other-kit")
    project.ok("mirror", "build", mirror := world.folder / "mirror")
    market.go_down()
    machine = world.new_machine()
    machine.environment["PLUGMAN_MIRROR"] = str(mirror)

    hits = world.project(machine=machine).ok("search", "kit", "--json").json["plugins"]

    assert [(each["id"], each.get("refusal")) for each in hits] == [
        ("other-kit@m", None),
        ("kit@m", "the mirror does not have it"),
    ]
    for spelling in ("other-kit", "other-kit@m"):
        client = world.project(machine=machine)
        client.ok("install", spelling)
        assert client.lock.read_text() == project.lock.read_text()
        assert str(mirror) not in client.manifest.read_text()
