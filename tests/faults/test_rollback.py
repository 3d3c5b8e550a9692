"""A `rollback` that is killed and recovered uses up its rollback point, and no other."""

from support.faults import Snapshot, sabotaged, thorough


def test_the_next_rollback_goes_further_back(world, market, project):
    market.publish("a", "1.0.0")
    project.ok("install", "a@m")
    for version in ("2.0.0", "3.0.0"):
        market.publish("a", version)
        project.ok("update")
    snapshot = Snapshot(world, project.path, project.machine.home)
    steps = int(sabotaged(project, "count", 0, "rollback").err.split()[-1])
    finished = 0
    for step in reversed(range(steps)):
        snapshot.restore()
        sabotaged(project, "kill", step, "rollback")
        finished += "finishing a change" in project.ok("sync").err
        before = project.versions()["a@m"]
        project.ok("rollback")
        assert project.versions()["a@m"] == {"3.0.0": "2.0.0", "2.0.0": "1.0.0"}[before]
        if finished == 2 and not thorough():
            break
    assert finished >= 2
