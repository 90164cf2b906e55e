"""Hands tasks to a Dask scheduler, which places them and runs again those of a worker that dies."""

import contextlib
import logging
import pickle
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from distributed import Client, Future, KilledWorker

from torchmatrix.core.credentials import without_credentials
from torchmatrix.core.errors import HarnessError, UsageError
from torchmatrix.core.muted_warnings import muted_warnings
from torchmatrix.core.processes import pause
from torchmatrix.environments.platforms import this_platform
from torchmatrix.execution.dask.orders import Order, Reply
from torchmatrix.execution.dask.task import Project, code_here, describe_worker, run_order
from torchmatrix.plan.cells import Cell

GPU, MACOS = "GPU", "macOS"
CONNECT_SECONDS = 15
PATIENCE_SECONDS = 60  # without a worker that could take a task
POLL_SECONDS = 0.2
logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Task:
    order: Order
    resource: str | None
    worker: str | None = None  # the address of the one to use, if it is still there


def connect(address: str, project: Project, held: contextlib.ExitStack) -> "Cluster":
    """The cluster at that address, until `held` is closed."""
    dask_logger = logging.getLogger("distributed")
    held.callback(dask_logger.setLevel, dask_logger.level)
    dask_logger.setLevel(logging.CRITICAL)  # its tracebacks become our messages
    logger.info("Waiting for the Dask scheduler at %s", without_credentials(address))
    try:
        client = Client(address.strip() or "?://", timeout=CONNECT_SECONDS, set_as_default=False)
    except (ValueError, TypeError):
        raise UsageError(f"--scheduler cannot be {address!r}. Write an address like tcp://HOST:8786.") from None
    except OSError:
        raise HarnessError(
            f"No Dask scheduler answers at {without_credentials(address)}. Start one: dask scheduler"
        ) from None

    @held.callback
    def disconnect() -> None:
        with contextlib.suppress(OSError):
            client.close(timeout=CONNECT_SECONDS)

    return Cluster(client, project)


class Cluster:
    def __init__(self, client: Client, project: Project) -> None:
        self._client = client
        workers = self._await_workers()
        try:
            facts: dict[str, tuple[str, str]] = client.run(describe_worker, workers=list(workers))
        except ImportError:
            raise HarnessError("A worker lacks torchmatrix. Install it in the environment of each one.") from None
        if others := {code for _, code in facts.values()} - {code_here()}:
            raise HarnessError(f"A worker has torchmatrix {min(others)}, and this is {code_here()}. Install the same.")
        self._offered = {name for worker in workers.values() for name in worker["resources"]}
        platforms = {address: platform for address, (platform, _) in facts.items()}
        default = _default_platform(list(platforms.values()))
        self._platforms: dict[str | None, str] = {None: default}
        for address, platform in platforms.items():
            self._platforms |= dict.fromkeys(workers[address]["resources"], platform)
        # A cell must meet the same platform each night. By host, since a restarted worker has a new address.
        hosts = {workers[address]["host"] for address, platform in platforms.items() if platform == default}
        self._default_hosts = sorted(hosts) if len(set(platforms.values())) > 1 else None
        # As a task and not as scattered data, so that it outlives any worker.
        with muted_warnings():  # about the size, which is that of the user's models
            self._project = client.submit(pickle.loads, pickle.dumps(project), pure=False)

    def resource_for(self, cell: Cell) -> str | None:
        """The resource that the cell needs. Where no worker has it, the cell runs anyway and says what it lacks."""
        needs_gpu = cell.target.is_local_gpu or (cell.backend.needs_gpu and not cell.target.elsewhere)
        if needs_gpu:
            return GPU if GPU in self._offered else None
        needs_a_mac = "mac" in cell.backend.targets and cell.target.is_local_cpu
        return MACOS if needs_a_mac and MACOS in self._offered else None

    def platform_for(self, resource: str | None) -> str:
        return self._platforms[resource]

    def run(self, tasks: Sequence[Task]) -> Iterator[tuple[Task, Reply | HarnessError]]:
        """Yields each task as it ends, with its reply or why there is none."""
        logger.info("Waiting for the cluster to do %d tasks", len(tasks))
        alive = self._workers()
        pinned = {task for task in tasks if task.worker in alive}
        waiting = {self._submit(task, pin=task in pinned): task for task in tasks}
        last_had_a_worker = dict.fromkeys(tasks, time.monotonic())
        while waiting:
            pause(POLL_SECONDS)
            workers = self._workers()
            for future, task in list(waiting.items()):
                if any(self._suits(worker, task) for worker in workers.values()):
                    last_had_a_worker[task] = time.monotonic()
                if task in pinned and task.worker not in workers and not future.done():
                    future.cancel()  # it would wait for ever for the worker that died
                    del waiting[future]
                    waiting[self._submit(task, pin=False)] = task
                    last_had_a_worker[task] = time.monotonic()
                    pinned.discard(task)
                elif future.done():
                    yield waiting.pop(future), _result(future)
                elif time.monotonic() - last_had_a_worker[task] > PATIENCE_SECONDS:
                    del waiting[future]
                    yield task, HarnessError(f"For {PATIENCE_SECONDS} s, the cluster had no worker for it.")

    def _submit(self, task: Task, *, pin: bool) -> "Future[tuple[str, bytes]]":
        where: dict[str, Any] = {"resources": {task.resource: 1}} if task.resource else {"workers": self._default_hosts}
        if pin:
            where["workers"] = [task.worker]
        return self._client.submit(run_order, self._project, task.order.model_dump_json(), pure=False, **where)

    def _suits(self, worker: dict[str, Any], task: Task) -> bool:
        if task.resource:
            return task.resource in worker["resources"]
        return not self._default_hosts or worker["host"] in self._default_hosts

    def _workers(self) -> dict[str, dict[str, Any]]:
        with contextlib.suppress(Exception):  # a scheduler that is gone has none
            if self._client.status == "running":
                return dict(self._client.scheduler_info(n_workers=-1)["workers"])
        return {}

    def _await_workers(self) -> dict[str, dict[str, Any]]:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not (workers := self._workers()):
            if time.monotonic() > deadline:
                raise HarnessError("The scheduler has no worker. Start one: dask worker ADDRESS --nthreads 1")
            pause(POLL_SECONDS)
        return workers


def _default_platform(platforms: list[str]) -> str:
    return this_platform() if this_platform() in platforms else Counter(sorted(platforms)).most_common(1)[0][0]


def _result(future: "Future[tuple[str, bytes]]") -> Reply | HarnessError:
    try:
        worker, reply = future.result(timeout=PATIENCE_SECONDS)
    except HarnessError as error:
        return error
    except KilledWorker:
        return HarnessError("Every worker that took it died.")
    except Exception as error:
        return HarnessError(f"The cluster lost it ({type(error).__name__}: {error}).")
    return Reply.model_validate_json(reply).model_copy(update={"worker": worker})
