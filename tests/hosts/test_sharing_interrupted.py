"""A command that is killed while it shares options, secrets and data loses none of them."""

import random
import signal

import pytest

from support.faults import Snapshot, sabotaged, thorough
from support.values import ALL, OPTIONS, host_id, manifest, save, use, values

ROTATED = ("rotated", "blue", "later")


@pytest.mark.parametrize("moment", ["a second project arrives", "one project has new values"])
def test_the_next_sync_finishes_the_job(world, market, moment):
    market.publish("a", userConfig=OPTIONS)
    one, two = use(world.project(), market.source), world.project()
    save(one, host_id(one))
    if moment == "a second project arrives":
        two.manifest.write_text(manifest(market.source))
        two.ok("lock")
        expected = ALL
    else:
        use(two, market.source)
        save(one, host_id(one), *(expected := ROTATED))
    snapshot = Snapshot(world, world.machine.home, two.path)
    count = int(sabotaged(two, "count", 0, "sync").err.rpartition("steps: ")[2])
    assert values(one) == values(two) == expected

    for step in range(count) if thorough() else random.Random(1).sample(range(count), 4):
        snapshot.restore()
        assert sabotaged(two, "kill", step, "sync").code == -signal.SIGKILL
        two.ok("sync")
        assert values(one) == values(two) == expected, step
