"""Hands tasks to a Dask scheduler, which places them and runs again those of a worker that dies."""

import contextlib
import logging
import pickle
import time
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from distributed import Client, Future, KilledWorker

from torchmatrix.cluster.task import Shipment, code_here, describe_worker, run_cells
from torchmatrix.credentials import without_credentials
from torchmatrix.environments.platforms import this_platform
from torchmatrix.errors import HarnessError, UsageError, interrupted
from torchmatrix.plan.cells import Cell
from torchmatrix.processes import check_interrupted

GPU, MACOS = "GPU", "macOS"
CONNECT_SECONDS = 15
PATIENCE_SECONDS = 60  # without a worker that could take a task
POLL_SECONDS = 0.2


@dataclass(frozen=True, eq=False)
class Task:
    cells: list[Cell]
    resource: str | None


@contextlib.contextmanager
def connected(address: str) -> Iterator["Cluster"]:
    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # its tracebacks become our messages
    try:
        client = Client(address.strip() or "?://", timeout=CONNECT_SECONDS, set_as_default=False)
    except (ValueError, TypeError):
        raise UsageError(f"--scheduler cannot be {address!r}. Write an address like tcp://HOST:8786.") from None
    except OSError:
        raise HarnessError(
            f"No Dask scheduler answers at {without_credentials(address)}. Start one: dask scheduler"
        ) from None
    try:
        yield Cluster(client)
    finally:
        with contextlib.suppress(OSError):
            client.close(timeout=CONNECT_SECONDS)


class Cluster:
    def __init__(self, client: Client) -> None:
        self._client = client
        workers = self._await_workers()
        try:
            facts: dict[str, tuple[str, str]] = client.run(describe_worker, workers=list(workers))
        except ImportError:
            raise HarnessError("A worker lacks torchmatrix. Install it in the environment of each one.") from None
        if others := {code for _, code in facts.values()} - {code_here()}:
            raise HarnessError(f"A worker has torchmatrix {min(others)}, and this is {code_here()}. Install the same.")
        self._offered = {name for worker in workers.values() for name in worker["resources"]}
        self._platforms: dict[str | None, str] = {None: _usual([platform for platform, _ in facts.values()])}
        for address, (platform, _) in facts.items():
            self._platforms |= dict.fromkeys(workers[address]["resources"], platform)
        # A cell must meet the same platform each night. By host, since a restarted worker has a new address.
        hosts = {
            workers[address]["host"] for address, (platform, _) in facts.items() if platform == self._platforms[None]
        }
        self._usual_hosts = sorted(hosts) if len({platform for platform, _ in facts.values()}) > 1 else None

    def resource_for(self, cell: Cell) -> str | None:
        """Where no worker has it, the cell runs like any other and says what it lacks."""
        needs_gpu = cell.target.kind == "cuda" or (cell.backend.needs_gpu and not cell.target.elsewhere)
        wanted = GPU if needs_gpu else MACOS if "mac" in cell.backend.targets and cell.target.kind == "cpu" else None
        return wanted if wanted in self._offered else None

    def platform_for(self, task: Task) -> str:
        return self._platforms[task.resource]

    def run(self, shipment: Shipment, tasks: Sequence[Task]) -> Iterator[tuple[Task, bytes | HarnessError]]:
        """As they end. Each gives its packed folder, or why there is none."""
        # As a task and not as scattered data, so that it outlives any worker.
        with warnings.catch_warnings(action="ignore"):  # about the size, which is that of the user's models
            shared = self._client.submit(pickle.loads, pickle.dumps(shipment), pure=False)
        waiting = {self._submit(shared, task): task for task in tasks}
        last_possible = dict.fromkeys(waiting, time.monotonic())
        while waiting:
            interrupted.wait(POLL_SECONDS)
            check_interrupted()
            workers = self._workers()
            for future, task in list(waiting.items()):
                if any(self._suits(worker, task) for worker in workers.values()):
                    last_possible[future] = time.monotonic()
                if future.done():
                    yield waiting.pop(future), _result(future)
                elif time.monotonic() - last_possible[future] > PATIENCE_SECONDS:
                    yield (
                        waiting.pop(future),
                        HarnessError(f"For {PATIENCE_SECONDS} s, the cluster had no worker for it."),
                    )

    def _submit(self, shared: "Future[Shipment]", task: Task) -> "Future[bytes]":
        where: dict[str, Any] = {"resources": {task.resource: 1}} if task.resource else {"workers": self._usual_hosts}
        return self._client.submit(run_cells, shared, [cell.id for cell in task.cells], pure=False, **where)

    def _suits(self, worker: dict[str, Any], task: Task) -> bool:
        if task.resource:
            return task.resource in worker["resources"]
        return not self._usual_hosts or worker["host"] in self._usual_hosts

    def _workers(self) -> dict[str, dict[str, Any]]:
        with contextlib.suppress(Exception):  # a scheduler that is gone has none
            return (
                dict(self._client.scheduler_info(n_workers=-1)["workers"]) if self._client.status == "running" else {}
            )
        return {}

    def _await_workers(self) -> dict[str, dict[str, Any]]:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not (workers := self._workers()):
            if time.monotonic() > deadline:
                raise HarnessError("The scheduler has no worker. Start one: dask worker ADDRESS --nthreads 1")
            interrupted.wait(POLL_SECONDS)
            check_interrupted()
        return workers


def _usual(platforms: list[str]) -> str:
    return this_platform() if this_platform() in platforms else Counter(sorted(platforms)).most_common(1)[0][0]


def _result(future: "Future[bytes]") -> bytes | HarnessError:
    try:
        packed: bytes = future.result(timeout=PATIENCE_SECONDS)
    except HarnessError as error:
        return error
    except KilledWorker:
        return HarnessError("Every worker that took it died.")
    except Exception as error:
        return HarnessError(f"The cluster lost it ({type(error).__name__}: {error}).")
    return packed
