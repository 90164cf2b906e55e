"""Replays a real run's steps through the real scheduler, on more cores than there are. See docs/figures.md."""

import contextlib
import itertools
import re
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from measuring import TINY_MODEL, planned, workplace
from torchmatrix.config.selection import Selection
from torchmatrix.core.files import GB
from torchmatrix.core.run_scope import run_scope
from torchmatrix.core.timing_lock import Hold, timing_lock
from torchmatrix.execution.conditions import Conditions
from torchmatrix.execution.executor import Setup
from torchmatrix.execution.local_executor import LocalExecutor
from torchmatrix.execution.pipeline.attempt import CellRun, OnStage
from torchmatrix.execution.pipeline.slot import SharedBySlots, WorkerSlot
from torchmatrix.execution.progress import Progress
from torchmatrix.execution.scratch import scratch_folder
from torchmatrix.execution.supervise.slot_workers import worker_key
from torchmatrix.history.run_folder import read_results
from torchmatrix.plan.cells import Cell
from torchmatrix.records.outcome import Outcome
from torchmatrix.targets.observation import Observation
from torchmatrix.targets.transports import read_matrix

BACKENDS = ["torchscript", "onnxruntime", "openvino", "coreml", "tvm"]
CELLS, CORES, BYTES_A_CORE = 5000, 64, 4 * GB
WORKER_START_SECONDS = 3
SPEED_UP = 2  # of the replay, so the host's own work counts that many times


@dataclass(frozen=True)
class Step:
    name: str
    seconds: float


Recording = dict[str, list[list[Step]]]  # by back end, the steps of each model


def read_recording(reports: Path) -> Recording:
    recording: Recording = {}
    for cell in read_results(reports).cells:
        if cell.log and not cell.context:
            marks = re.findall(r"\[torchmatrix ([\d.]+) s\] (.*)", (reports / cell.log).read_text())
            spans = itertools.pairwise([*marks, (cell.seconds, "")])
            steps = [Step(name, max(float(end) - float(start), 0)) for (start, name), (end, _) in spans]
            recording.setdefault(cell.backend, []).append(steps)
    return recording


class ReplayingSlot(WorkerSlot):
    """A slot that takes the real locks and reserves cores, but only lets each step's time pass."""

    def __init__(self, shared: SharedBySlots, recording: Recording, let_pass: Callable[[float], None]) -> None:
        super().__init__(shared)
        self._recording = recording
        self._let_pass = let_pass

    def run(self, cell: Cell, conditions: Conditions, on_stage: OnStage) -> CellRun:
        models = self._recording[cell.backend.name]
        steps = models[int(cell.model.name.removeprefix("net_")) % len(models)]
        with timing_lock(self._tools.store.root, reserve_cores=self._shared.cores_for(conditions, self)) as set_hold:
            if self.workers.key != worker_key(cell):
                self.workers.key = worker_key(cell)
                self._let_pass(WORKER_START_SECONDS)
            for step in steps:
                set_hold(Hold.TIMING if step.name == "timing" else Hold.SHARED)
                self._let_pass(step.seconds)
        return CellRun(
            Outcome(status="pass", seconds=sum(step.seconds for step in steps)), seen=Observation(peak_bytes=GB)
        )


def replay(recording: Recording, cores: int, let_pass: Callable[[float], None]) -> float:
    """Replays a recording, and returns the seconds taken. Like a first run, it does not know the cells' lengths."""

    class ReplayingExecutor(LocalExecutor):
        def new_slot(self) -> WorkerSlot:
            return ReplayingSlot(self._shared, recording, let_pass)

        def building_ahead(self, cells: Sequence[Cell]) -> contextlib.AbstractContextManager[None]:
            return contextlib.nullcontext()

    with workplace("downloads", "pythons", "answers"), run_scope():
        models = [f"net_{number}.py" for number in range(CELLS // (2 * len(BACKENDS)))]
        Path("project").mkdir()
        with contextlib.chdir("project"):
            for name in models:
                Path(name).write_text(TINY_MODEL)
            Path("matrix.yaml").write_text(f"{{torch: [1.11, 1.12], backends: {BACKENDS}, models: {models}}}")
            plan, tools = planned()
            with (
                run_scope(),
                mock.patch("os.sched_getaffinity", return_value=set(range(cores))),
                mock.patch("torchmatrix.execution.local_executor.free_memory_bytes", return_value=cores * BYTES_A_CORE),
                mock.patch("torchmatrix.execution.cache.results.ResultCache.put"),
                scratch_folder(tools.store.root) as scratch,
            ):
                selection = Selection(no_cache=True)
                setup, began = Setup(read_matrix(selection), selection, tools, Progress(), scratch), time.monotonic()
                with contextlib.closing(ReplayingExecutor(setup)) as executor:
                    assert [result.status for result in executor.run(plan.cells)] == ["pass"] * CELLS
                return time.monotonic() - began


def simulate(recording: Recording) -> None:
    """Prints the time on one core and on many. On one nothing overlaps, so the steps are just added up."""
    steps: list[float] = []
    replay(recording, 1, steps.append)
    on_many = SPEED_UP * replay(recording, CORES, lambda seconds: time.sleep(seconds / SPEED_UP))
    print(
        f"Simulated, {CELLS} cells: {sum(steps):.0f} s on one core, {on_many:.0f} s on {CORES}, "
        f"or {sum(steps) / on_many:.1f} times as fast"
    )


if __name__ == "__main__":
    simulate(read_recording(Path(sys.argv[1]).resolve()))
