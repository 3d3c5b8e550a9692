"""The layout version of `PLUGMAN_HOME`, and the locks in it."""

import json
import shutil

import pytest

from support.faults import sabotaged


def test_a_home_with_a_later_layout_is_not_written_to(market, project):
    market.publish("a")
    home = project.machine.plugman_home
    home.mkdir(parents=True, exist_ok=True)
    (home / "format.json").write_text('{"format": 2}')
    for command in (["install", "a@m"], ["cache", "prune"]):
        result = project.run(*command)
        assert result.code != 0
        assert "was written by a newer plugman" in result.err
    assert not list(home.glob("cache/*/*"))


@pytest.mark.needs("change times")
def test_a_sync_with_nothing_to_do_takes_no_lock(market, project):
    market.publish("a")
    project.ok("install", "a@m")
    project.ok("sync")
    locks = project.machine.plugman_home / "locks"
    shutil.rmtree(locks)
    shutil.rmtree(locks.with_name("settled"), ignore_errors=True)
    result = sabotaged(project, "trace", 0, "sync")
    assert result.code == 0
    assert "filelock" not in json.loads(result.err.splitlines()[-1])["modules"]
    assert not locks.exists()
