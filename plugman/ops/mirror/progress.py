"""Progress and failures of a build. A plugin that fails costs only itself."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from plugman.model.diagnostics import Diagnostic
from plugman.model.errors import Invalid, PlugmanError
from plugman.model.ids import PluginId
from plugman.model.reporter import Reporter
from plugman.policy.policy import PolicyViolation

_REPORT_SECONDS = 2


class BuildProgress:
    """How a build is going. Called from any thread."""

    def __init__(self, reporter: Reporter) -> None:
        self.failures: dict[str, Diagnostic] = {}
        self.refused: set[str] = set()
        self._reporter = reporter
        self._expected = self._done = 0
        self._reported = time.monotonic()

    def expect(self, number: int) -> None:
        self._expected += number

    def advance(self, number: int = 1) -> None:
        self._done += number
        if time.monotonic() - self._reported > _REPORT_SECONDS:
            self._reported = time.monotonic()
            self._reporter.note(f"mirrored {self._done:,} of {self._expected:,} plugins")

    @contextmanager
    def attempt(
        self, label: str, id: PluginId | None = None, *, is_locked: bool = False
    ) -> Iterator[None]:
        """Policy is a filter, but where it forbids what a lockfile needs, that is a failure."""
        try:
            with self._reporter.activity(f"Mirroring {label}"):
                yield
        except PlugmanError as error:
            if isinstance(error, PolicyViolation) and not is_locked:
                self.refused.add(label)
                self._reporter.note(f"left out {label}: {' '.join(error.details) or error.message}")
            else:
                self.fail(label, id, error)

    def fail(self, label: str, id: PluginId | None, error: PlugmanError) -> None:
        kinds = {PolicyViolation: "policy", Invalid: "invalid", PlugmanError: "unreachable"}
        code = next(code for kind, code in kinds.items() if isinstance(error, kind))
        self.failures[label] = Diagnostic(code, f"cannot mirror {label}: {error.message}", id)
