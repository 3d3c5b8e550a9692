"""Somebody who keeps a mirror of one marketplace, and the laptops that use it."""

import os
import time

from support.mirrors import inside
from support.upstream import needs


class Publisher:
    """Its project has `app`, which needs `lib` 1.1.0, and `other`."""

    def __init__(self, world, *, signed):
        self.world, self.market = world, world.market("m")
        self.market.release("lib", "1.0.0")
        self.market.stage("other")
        self.market.stage("app", dependencies=[needs("lib", "^1")])
        self.market.release("lib", "1.1.0")
        self.project = world.project(self.market)
        self.project.ok("install", "app@m", "other@m")
        self.mirror, self.keys = world.folder / "mirror", world.folder / "keys"
        self.root = self.keys / "root.json"
        self.options = ("--keys", self.keys) if signed else ()
        if signed:
            self.project.ok("mirror", "keygen", self.keys)
        self.ok("build", "--all")

    def ok(self, command, *arguments):
        return self.project.ok("mirror", command, self.mirror, *arguments, *self.options)

    def fails(self, command, *arguments):
        return self.project.fails("mirror", command, self.mirror, *arguments, *self.options)

    def yank(self, release="lib@m@1.1.0"):
        return self.ok("yank", release, "--reason", "It leaks tokens")

    def laptop(self, **variables):
        return inside(self.world.teammate(self.project), self.mirror, **variables)


def hours_pass(project, hours=1):
    """As far as its machine's record of asking the mirror goes."""
    then = time.time() - hours * 3600 - 1
    for name in ("asked", "answered"):
        for stamp in project.machine.plugman_home.glob(f"mirrors/*/{name}"):
            os.utime(stamp, (then, then))
