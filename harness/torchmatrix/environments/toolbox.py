"""Wires the parts of this package together for one command."""

import copy
from collections.abc import Callable, Sequence

from torchmatrix.core.errors import UsageError
from torchmatrix.environments.index.cache import IndexCache
from torchmatrix.environments.index.releases import Index
from torchmatrix.environments.index.settings import IndexUrl, read_index_settings
from torchmatrix.environments.platforms import Platform
from torchmatrix.environments.pythons.interpreters import Interpreters
from torchmatrix.environments.resolve.locking import Locker
from torchmatrix.environments.resolve.resolutions import Resolutions
from torchmatrix.environments.resolve.runtimes import Runtimes
from torchmatrix.environments.store.store import Store, store_cap, store_root
from torchmatrix.environments.uv import Uv
from torchmatrix.modelfiles.locks.project_lock import ProjectLock


class Toolbox:
    def __init__(
        self, announce: Callable[[str], None], indexes: Sequence[IndexUrl] = (), *, platform: Platform | None = None
    ) -> None:
        # With a `platform`, locks are for that one, and must not be installed.
        root, settings = store_root(), read_index_settings().with_indexes(indexes)
        try:
            root.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(
                f"Cannot keep environments in {root}: {error.strerror}. "
                "Point TORCHMATRIX_CACHE at a folder that you can write to."
            ) from None
        self.uv = uv = Uv(settings, root / "downloads")
        self.index_cache = IndexCache(root / "answers", announce)
        self.index = Index(settings, self.index_cache, platform)
        resolutions = Resolutions(self.index, uv, self.index_cache)
        self.locker = Locker(self.index, resolutions, platform)
        self.interpreters = Interpreters(root / "pythons", uv, self.index_cache, announce)
        self.runtimes = Runtimes(root / "pythons" / ".for-targets", uv, resolutions, announce)
        self.store = Store(root, store_cap(), uv, self.index, announce)

    def for_project(self, lock: ProjectLock | None) -> "Toolbox":
        """A toolbox that finds each package of that lock only at its own source."""
        tools = copy.copy(self)
        tools.index, tools.locker = self.index.for_project(lock), self.locker.for_project(lock)
        return tools
