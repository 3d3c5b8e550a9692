"""Finding all that cannot be had, offline or from a mirror, before saying so."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

from plugman.model.errors import NotMirrored, Offline, PlugmanError
from plugman.model.ids import Requirement


class Missing:
    """Leaving it raises one error that lists everything that was missed inside."""

    def __init__(self) -> None:
        self._offline: list[str] = []
        self._not_mirrored: list[NotMirrored] = []

    @contextmanager
    def noting(self, what: object) -> Iterator[None]:
        try:
            yield
        except Offline:
            self._offline.append(str(what))
        except NotMirrored as error:
            self._not_mirrored.append(error)

    def __enter__(self) -> "Missing":
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure is not None:
            return
        refusals = [error.message for error in self._not_mirrored]
        if self._offline:
            raise Offline(
                "plugman is offline, and these are neither in the cache nor in a seed",
                "run this once while online, or set `PLUGMAN_SEED_DIR`",
                details=[*sorted(self._offline), *refusals],
            )
        if len(refusals) > 1:
            hints = self._not_mirrored[0].hints
            raise NotMirrored("the mirror lacks several things", *hints, details=refusals)
        for error in self._not_mirrored:
            raise error


def raise_all_offline(roots: Iterable[Requirement], solve: Callable[[Requirement], object]) -> None:
    """The resolver stops at the first thing that it lacks, so each root is tried by itself."""
    lacking = []
    for root in roots:
        with suppress(PlugmanError):
            try:
                solve(root)
            except Offline as error:
                lacking.append(f"{root.id}: {error.message}")
    if len(lacking) > 1:
        raise Offline("several plugins need the network", "go online once", details=lacking)
