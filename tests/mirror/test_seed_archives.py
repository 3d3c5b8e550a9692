"""`seed verify` on an archive, which it reads without unpacking."""

import subprocess

import pytest

from support.daemons import packed
from support.files import Link, read
from support.mirrors import flip


def test_a_seed_that_tar_packed_verifies(company, world):
    archive = world.folder / "seed.tgz"
    subprocess.run(["tar", "-czf", archive, "-C", company.seed, "."], check=True)
    project = world.project()
    assert project.ok("seed", "verify", archive).out == "Verified 4 plugins\n"
    flip(archive, at=-6)
    assert "CRC check failed" in project.fails("seed", "verify", archive).err


@pytest.mark.parametrize(
    ("extra", "fault"),
    [
        ({"__MACOSX/a": ""}, "__MACOSX/a"),
        ({"cache/.git/config": ""}, "cache/.git/config"),
        ({"../a": ""}, "would leave its folder"),
        ({"a": Link("/"), "a/b": ""}, "not a folder"),
    ],
)
def test_nothing_added_to_an_archive_goes_unseen(company, world, extra, fault):
    (archive := world.folder / "seed.tgz").write_bytes(packed(read(company.seed) | extra, top=""))
    assert fault in world.project().fails("seed", "verify", archive).text
