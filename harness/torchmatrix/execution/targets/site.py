"""What emulated and remote targets have in common."""

import abc
import contextlib
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from torchmatrix.environments.interpreters import minor_of
from torchmatrix.environments.platforms import Platform
from torchmatrix.environments.stack import Lock
from torchmatrix.environments.toolbox import Toolbox
from torchmatrix.environments.variables import FIXED_VARIABLES, compute_variables
from torchmatrix.errors import HarnessError, Unavailable
from torchmatrix.execution.quiet import TakeTurn
from torchmatrix.execution.targets.link import Link
from torchmatrix.execution.targets.programs import cross_compiler_package, missing
from torchmatrix.plan.backends import Backend
from torchmatrix.plan.cells import Cell
from torchmatrix.plan.targets import Target
from torchmatrix.worker.protocol import LINKERS, Hardware

Answer = TypeVar("Answer")


class Site(abc.ABC):
    """One for each target, shared by the lanes. It raises Unavailable for what is missing, or HarnessError."""

    def __init__(self, target: Target, tools: Toolbox, scratch: Path) -> None:
        self.target = target
        self._tools = tools
        self._scratch = scratch

    @abc.abstractmethod
    def platform(self) -> Platform: ...

    @abc.abstractmethod
    def describe(self) -> dict[str, str]: ...

    @abc.abstractmethod
    def start(self, cell: Cell, threads: int, folder: Path, held: contextlib.ExitStack) -> Link:
        """Starts the station for this cell's runtime. `held` keeps what it needs."""

    def persistently(self, attempt: Callable[[], Answer]) -> Answer:
        return attempt()

    def to_ourselves(self, take_turn: TakeTurn) -> contextlib.AbstractContextManager[object]:
        """Waits until a cell can be timed there."""
        return contextlib.nullcontext()

    def hardware(self, backend: Backend) -> Hardware:
        target, platform = self.target, self.platform()
        if target.kind not in backend.targets and platform.system != "Darwin":
            raise Unavailable(f"{backend.title} runs only on macOS, and {target.name} is {platform}.")
        return Hardware(
            device=target.device,
            elsewhere=True,
            emulated=bool(target.qemu),
            triple=target.triple or platform.triple,
            cpu=target.mcpu or (target.cpu or "").partition(",")[0].lower(),
            cpu_is_a_guess=not target.mcpu and bool(target.qemu),
            features=target.features,
            linker=self._linker() if backend.links else [],
        )

    def runtimes(self, cell: Cell) -> Iterator[Lock]:
        assert cell.lock
        own = minor_of(cell.lock.python)
        pythons = [own] * ("python" in cell.choices) + [*self._pythons(own)]
        return self._tools.runtimes.locks(cell.lock, cell.backend.runtime, self.platform(), pythons)

    def _provide(self, cell: Cell, held: contextlib.ExitStack, obtain: Callable[[str], Answer]) -> tuple[Path, Answer]:
        """The runtime's packages, for the first Python that can be obtained, and that Python."""
        failures = []
        for lock in self.runtimes(cell):
            try:
                python = obtain(lock.python)
            except HarnessError as failure:
                failures.append(failure)
            else:
                return held.enter_context(self._tools.store.use_runtime(lock)), python
        raise failures[0]

    def _pythons(self, own: str) -> Sequence[str]:
        return [own, *self._tools.interpreters.known]

    def _variables(self, cell: Cell, threads: int) -> dict[str, str]:
        return FIXED_VARIABLES | compute_variables(threads, self.target.device) | cell.backend.environment

    def _linker(self) -> list[str]:
        target, platform = self.target, self.platform()
        flags = [f"--sysroot={target.sysroot}"] * bool(target.sysroot and (target.sysroot / "usr" / "lib").is_dir())
        if target.compiler and not shutil.which(target.compiler):
            raise Unavailable(f"There is no program {target.compiler}. Correct the `compiler` of {target.name}.")
        usual = [f"{triple}-g++" for triple in (target.triple, platform.triple) if triple]
        names = [target.compiler] if target.compiler else [*usual, *LINKERS * platform.is_like_this_machine]
        if found := next(filter(None, map(shutil.which, names)), None):
            return [found, *flags]
        if platform.system == "Darwin":
            raise Unavailable(f"{target.name} has no compiler to link with. To install one: xcode-select --install")
        package = "g++" if platform.is_like_this_machine else cross_compiler_package(platform.machine)
        raise missing(f"There is no compiler to link a library for {platform.triple} with", package)
