"""The origin for each kind of source. One is imported only when a source of its kind is met."""

from functools import partial
from typing import TYPE_CHECKING, Any

from plugman.model.sources import GitSource, InlineSource, LocalSource, NpmSource, Source
from plugman.sources.base import Access, Origin
from plugman.sources.git.backend import GitOrigin
from plugman.sources.inline import InlineOrigin
from plugman.system.memo import Once

if TYPE_CHECKING:
    from plugman.sources.npm.registry import Registries


class Origins:
    def __init__(self, access: Access) -> None:
        self._access = access
        self._git = GitOrigin(access)
        self._once = Once()

    def of(self, source: Source) -> Origin[Any]:
        return self._once(type(source).__name__, partial(self._open, source))

    @property
    def registries(self) -> "Registries":
        from plugman.sources.npm.registry import Registries

        return self._once("registries", partial(Registries, self._access))

    def _open(self, source: Source) -> Origin[Any]:
        match source:
            case GitSource():
                return self._git
            case InlineSource():
                return InlineOrigin()
            case LocalSource():
                from plugman.sources.local import LocalOrigin

                return LocalOrigin(self._access, self._git)
            case NpmSource():
                from plugman.sources.npm.backend import NpmOrigin

                return NpmOrigin(self._access, self.registries)
            case _:
                from plugman.sources.http.backend import WebOrigin

                return WebOrigin(self._access)
