"""`list --all-projects`."""

import json
import shutil

from support.files import remove_tree


def test_it_says_who_has_what_and_one_bad_project_costs_only_itself(world, market, project):
    market.release("a", "1.0.0")
    pulled, broken, gone = (world.project(market) for _ in range(3))
    for each in (pulled, broken, gone):
        each.ok("install", "a")
    market.release("a", "2.0.0")
    project.ok("install", "a")
    shutil.copy(project.lock, pulled.lock)
    broken.lock.write_text("[")
    remove_tree(gone.path)
    ban = {"id": "a@m", "versions": "1", "reason": "leaks"}
    (policy := world.folder / "policy.json").write_text(json.dumps({"blockedPlugins": [ban]}))
    world.machine.environment["PLUGMAN_POLICY"] = str(policy)

    listed = {e["path"]: e for e in broken.ok("list", "--all-projects", "--json").json["projects"]}

    def facts(each):
        plugins = listed[str(each.path)]["plugins"]
        return [(p["version"], p["locked"], p["loading"], bool(p["ban"])) for p in plugins]

    assert facts(project) == [("2.0.0", True, True, False)]
    assert facts(pulled) == [("2.0.0", True, False, False), ("1.0.0", False, True, True)]
    assert facts(broken) == facts(gone) == [("1.0.0", False, True, True)]
    assert [path for path, each in listed.items() if each["errors"]] == [str(broken.path)]
    assert [path for path, each in listed.items() if not each["exists"]] == [str(gone.path)]
    (plugin,) = listed[str(project.path)]["plugins"]
    assert plugin["digest"] == project.lock_entries()["a@m"]["digest"]
    assert plugin["marketplace"] == market.source
    text = project.ok("list", "--all-projects").out
    assert "banned: leaks" in text
    assert "4 projects; a banned plugin still loads in 3" in text


def test_it_lists_what_claude_code_installed_itself(market, project):
    market.publish("a")
    project.install_natively(market.repo, scope="project")
    assert project.ok("list", "--all-projects", env={"COLUMNS": 300}).out.splitlines() == [
        "Installed by Claude Code",
        f"  a@m  1.0.0  {project.path}",
        "0 projects",
    ]
