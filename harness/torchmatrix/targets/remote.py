"""What emulated and remote targets have in common."""

import abc
import contextlib
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import ClassVar, Generic, TypeVar

from torchmatrix.config.backends import Backend
from torchmatrix.config.targets import Target
from torchmatrix.core.errors import HarnessError, Unavailable
from torchmatrix.core.timing_lock import SetHold
from torchmatrix.environments.platforms import Platform
from torchmatrix.environments.pythons.interpreters import FIXED_VARIABLES, compute_variables, minor_of
from torchmatrix.environments.stack import Lock
from torchmatrix.environments.toolbox import Toolbox
from torchmatrix.plan.cells import Cell
from torchmatrix.targets.connection import Connection
from torchmatrix.targets.local import cross_compiler_package, missing
from torchmatrix.targets.remote_target import RemoteTarget
from torchmatrix.worker.protocol import LINKERS
from torchmatrix.worker.protocol.requests import Hardware

Answer = TypeVar("Answer")
TargetType = TypeVar("TargetType", bound=RemoteTarget)


class RemoteTransport(abc.ABC, Generic[TargetType]):
    """A Transport that installs a back end's runtime for the target, and carries artifacts to it."""

    TARGET: ClassVar[type[Target]]

    def __init__(self, target: TargetType, tools: Toolbox, scratch: Path) -> None:
        self.target = target
        self._tools = tools
        self._scratch = scratch

    @abc.abstractmethod
    def platform(self) -> Platform: ...

    @abc.abstractmethod
    def describe(self) -> dict[str, str]: ...

    @abc.abstractmethod
    def start(self, cell: Cell, threads: int, folder: Path, held: contextlib.ExitStack) -> Connection:
        """Starts worker/remote_server.py there, with this cell's runtime. `held` is closed when that has ended."""

    def with_retries(self, attempt: Callable[[], Answer]) -> Answer:
        return attempt()

    def reserve(self, set_hold: SetHold) -> contextlib.AbstractContextManager[object]:
        """Waits until a cell can be timed there."""
        return contextlib.nullcontext()

    def own_failure(self, log: str) -> str | None:
        """What went wrong, if the log of a crash shows that the transport is to blame."""
        return None

    def check(self, cell: Cell) -> str:
        self.hardware(cell.backend)
        if self.target.python:
            return f"has all that it needs, if {self.target.python} has its runtime"
        next(self._runtime_locks(cell))
        return "has all that it needs"

    def hardware(self, backend: Backend) -> Hardware:
        target, platform = self.target, self.platform()
        if target.kind not in backend.targets and platform.system != "Darwin":
            raise Unavailable(f"{backend.title} runs only on macOS, and {target.name} is {platform}.")
        return Hardware(
            device=target.device,
            elsewhere=True,
            emulated=target.emulated,
            triple=target.triple or platform.triple,
            cpu=target.mcpu or (target.cpu or "").partition(",")[0].lower(),
            cpu_is_a_guess=not target.mcpu and target.emulated,
            features=target.features,
            linker=self._linker() if backend.links else [],
        )

    def _runtime_locks(self, cell: Cell) -> Iterator[Lock]:
        env = cell.runtime_env or cell.export_env
        assert env.lock
        own = minor_of(env.lock.python)
        pythons = [own, *self._pythons(own)] if "python" in env.choices else list(self._pythons(own))
        return self._tools.runtimes.locks(env.lock, cell.backend.runtime, self.platform(), pythons)

    def provide_runtime(
        self, cell: Cell, held: contextlib.ExitStack, obtain: Callable[[str], Answer]
    ) -> tuple[Path, Answer]:
        """The runtime's packages, for the first Python that can be obtained, and that Python."""
        failures = []
        for lock in self._runtime_locks(cell):
            try:
                python = obtain(lock.python)
            except HarnessError as failure:
                failures.append(failure)
            else:
                return held.enter_context(self._tools.store.use_runtime(lock)), python
        raise failures[0]

    def _pythons(self, own: str) -> Sequence[str]:
        return [own, *self._tools.interpreters.known]

    def runtime_variables(self, cell: Cell, threads: int) -> dict[str, str]:
        return FIXED_VARIABLES | compute_variables(threads, self.target.device) | cell.backend.environment

    def _linker(self) -> list[str]:
        target, platform = self.target, self.platform()
        is_a_full_sysroot = target.sysroot and (target.sysroot / "usr" / "lib").is_dir()
        flags = [f"--sysroot={target.sysroot}"] if is_a_full_sysroot else []
        if target.compiler and not shutil.which(target.compiler):
            raise Unavailable(f"There is no program {target.compiler}. Correct the `compiler` of {target.name}.")
        usual = [f"{triple}-g++" for triple in (target.triple, platform.triple) if triple]
        if platform.is_like_this_machine:
            usual += LINKERS
        names = [target.compiler] if target.compiler else usual
        if found := next(filter(None, map(shutil.which, names)), None):
            return [found, *flags]
        if platform.system == "Darwin":
            raise Unavailable(f"{target.name} has no compiler to link with. To install one: xcode-select --install")
        package = "g++" if platform.is_like_this_machine else cross_compiler_package(platform.machine)
        raise missing(f"There is no compiler to link a library for {platform.triple} with", package)
