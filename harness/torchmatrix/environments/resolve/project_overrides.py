"""A uv project's overrides and exclusions. They hold for its own packages, and not for those that we add."""

from collections.abc import Collection
from dataclasses import dataclass

from torchmatrix.core.packages import package_name
from torchmatrix.environments.uv_request import EXCLUSIONS, OVERRIDES, excluded
from torchmatrix.modelfiles.locks.project_lock import EXTRA_BUILD_NEEDS, Table


@dataclass(frozen=True)
class ProjectOverrides:
    written: Table  # uv's settings, as the project has them
    locked: Collection[str]
    installed: Collection[str]  # those among the locked packages that are required outright
    pinned: Collection[str]
    local: Collection[str]  # imported in place, so that no package may ask an index for them

    @property
    def settings(self) -> Table:
        """uv cannot limit an override to some dependents without adding it to each. It can limit an exclusion."""
        names = sorted({*map(package_name, self._replaced), *self._general(EXCLUSIONS)})
        return {key: value for key, value in self.written.items() if key != EXTRA_BUILD_NEEDS} | {
            OVERRIDES: self._scoped(OVERRIDES),
            EXCLUSIONS: [*self._scoped(EXCLUSIONS), *excluded(names, self.locked), *sorted(self.local)],
        }

    @property
    def limits(self) -> list[str]:
        return [text for text in self._replaced if package_name(text) not in self.pinned]

    @property
    def last_resort(self) -> list[str]:
        """Those on a package of another extra, which nothing would install if its dependents excluded it."""
        rest = (text for text in self._general(OVERRIDES) if text not in self._replaced)
        return [text for text in rest if package_name(text) not in self.pinned]

    @property
    def _replaced(self) -> list[str]:
        optional = {*self.locked} - {*self.installed}
        return [text for text in self._general(OVERRIDES) if package_name(text) not in optional]

    def _general(self, key: str) -> list[str]:
        return [one for one in self.written.get(key, []) if isinstance(one, str)]

    def _scoped(self, key: str) -> list[Table]:
        return [one for one in self.written.get(key, []) if not isinstance(one, str)]
