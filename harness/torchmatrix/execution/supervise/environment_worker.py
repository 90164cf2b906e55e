"""A warm worker, and the lease on the environment that it runs in."""

import contextlib
import tempfile
from collections.abc import Callable
from pathlib import Path

from torchmatrix.core.errors import HarnessError
from torchmatrix.environments.toolbox import Toolbox
from torchmatrix.execution.supervise.worker import Worker
from torchmatrix.plan.spec import Environment


class EnvironmentWorker:
    """Builds the environment if need be, and waits for the worker's imports."""

    def __init__(
        self, env: Environment, threads: int, tools: Toolbox, scratch: Path, on_stage: Callable[[str], None]
    ) -> None:
        assert env.lock
        self.lock = env.lock
        self._store = tools.store
        with contextlib.ExitStack() as held:
            on_stage("install")
            if env.existing:
                python = env.existing.path
            else:
                interpreter = tools.interpreters.obtain(env.lock.python)
                python = held.enter_context(tools.store.use(env.lock, interpreter, trial=env.for_trial))
            self._built_at = None if env.existing else tools.store.built_at(env.lock)
            on_stage("import")
            log = Path(tempfile.mkdtemp(dir=scratch), "imports.log")
            self.worker = held.enter_context(contextlib.closing(Worker(python, env, threads, log)))
            if self.worker.was_killed_importing():  # the system may have run out of memory
                self.worker = held.enter_context(contextlib.closing(Worker(python, env, threads, log)))
                if self.worker.was_killed_importing():
                    raise HarnessError("The system killed the worker twice while it was importing. Lower --jobs.")
            self._held = held.pop_all()

    def close(self) -> None:
        self._held.close()

    def was_disturbed(self) -> bool:
        return not self.lock.existing and self._store.was_disturbed(self.lock, self._built_at)
