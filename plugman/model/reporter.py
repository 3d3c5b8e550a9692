"""The interface through which lower layers report to the user without printing."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext


class Reporter:
    """Ignores everything; the CLI passes a subclass that renders. Called from any thread."""

    def warn(self, message: str, *hints: str) -> None:
        """Something that the user should act on."""

    def note(self, message: str) -> None:
        """Something that the user should know."""

    def detail(self, message: str) -> None:
        """Something for `--verbose`."""

    def ask(self, question: str, details: Sequence[str] = ()) -> str | None:
        """The user's answer, in lower case. None if there is nobody to ask."""
        return None

    def show_patch(self, lines: Iterable[str]) -> None:
        """A unified diff that the user has asked for at a prompt."""

    def activity(self, message: str) -> AbstractContextManager[None]:
        """Marks work that may take a while."""
        return nullcontext()

    def attention(self) -> AbstractContextManager[None]:
        """Marks a prompt: one at a time, with nothing drawn over it."""
        return nullcontext()
