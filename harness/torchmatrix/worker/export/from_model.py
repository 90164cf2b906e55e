"""One cell from model file to outputs. It judges nothing: the host compares."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path
from typing import Any, Callable

import torch

from .. import cuda, protocol
from ..backends.hooks import Backend
from ..backends.interface import Arrays, Task
from ..backends.torch_runtime import torch_runner
from ..dependencies.contacts import CONTACTS
from ..dependencies.reads import Watcher, watching
from ..findings.collecting import Findings
from ..findings.graphs import read_model
from ..models.loading import LoadedModel
from ..models.saved import jit
from ..models.state import Snapshot
from ..probing.probe import Probing
from ..protocol.events import Events
from ..protocol.messages import Ending, Job, Optimized, Ran, Stop
from ..protocol.stages import Stopped, Unavailable, stage
from ..reference.data_and_steps import BeyondSamples
from ..reference.eager_side import EagerSide, arrays_of, no_bytecode
from ..reference.own_metric import score_outputs
from ..run import shipping
from ..run.calls import Calls, announce_artifact, measure, run_here
from .own_export import calls_for_artifact, describe_for_matching, own_artifact


class CellRun:
    def __init__(self, backend: Backend, job: Job, folder: Path, events: Events) -> None:
        self.backend = backend
        self.folder = folder
        self.events = events
        self.job = job
        self.source = self.job.model
        self.name = self.job.backend
        self.probing = Probing(self.job.probe, self.job, events, folder) if self.job.probe else None
        self.eager = EagerSide(backend, self.job, folder, events, self.probing)
        self._eager_times_on_cpu: list[float] = []

    def run(self) -> Ending:
        with self.probing.reading_the_failure() if self.probing else contextlib.nullcontext():
            return self._run()

    def _run(self) -> Ending:
        torch.set_num_threads(self.job.threads)
        found = Findings(self.events, enabled=protocol.FINDINGS not in self.job.skipped_steps)
        form = self.source.kind if self.source.kind in ("torchscript", "exported") else "module"
        task = Task(self.folder, self.job.options, self.job.threads, found, form, target=self.job.target)
        if self.probing:
            task.note = self.probing.note
        task.try_optimizing = self._try_optimizing
        self.eager.choose_route(task)
        scratch = [self.folder, *([Path(self.job.shared).parent] if self.job.shared else [])]
        scratch += [Path(self.job.data.stream)] if self.job.data else []
        scratch.append(Path(os.environ[protocol.SCRATCH_VARIABLE]))
        import_paths = self.source.import_paths
        with CONTACTS.native_connections(), watching(self.events, scratch, import_paths) as watcher:
            model = self.eager.load(task)
            if self.job.tie_search:
                return self.eager.search_ties(model, task, self.job.tie_search)
            if self.job.scores_outputs:
                with self.events.extra_step(protocol.DATA_SET), no_bytecode():
                    return score_outputs(model, task, Path(self.job.scores_outputs), self.events)
            if self.name != "eager" or not self.job.has_partner:  # an export needs to know the outputs
                self.eager.compute_reference(model, task)
            beyond = BeyondSamples(model, self.job, task, self.events)
            with no_bytecode():
                beyond.run_eager(self.eager.stateful, watcher.modules)
            obstacle = self.job.obstacle or self._take_gpu(model, task)
            if obstacle and self.name == "eager":
                raise Stopped(obstacle.status, "run", obstacle.message)
            # Now, since an export may fuse or quantize the model in place, and leaves the heap in another state.
            if task.device == "cpu" and not obstacle and self._wants_eager_times():
                self._eager_times_on_cpu = self.eager.steady_times(model, task)
            if self.eager.stateful:
                task.reset_state = Snapshot(model.module).restore
            calls = Calls(arrays_of(model), model.sizes, self.eager.edge_inputs)
            if self.name != "eager":
                artifact, made = self._make_artifact(model, task, obstacle, watcher)
            for_artifact = None
            if task.route in protocol.FOREIGN_ROUTES:
                for_artifact = describe_for_matching(model, self.eager.output_names, self.job, task)
                calls = calls_for_artifact(calls, for_artifact)
            beyond.add_to(calls, for_artifact)
        if self.name == "eager":
            return self._run_eager(model, calls, task)
        convert = self._converts_there(task) and self.backend.converts and task.route not in protocol.FOREIGN_ROUTES
        announce_artifact(artifact, calls, self.job, task, self.events, is_final=not convert)
        if self.job.ships:
            return shipping.pack(artifact, made, task, self.job, calls, convert)
        shipping.pack_for_measuring(artifact, made, task, self.job, calls, self.events)
        return run_here(
            self.backend, artifact, calls, self.job, task, self.events, lambda: self._eager_times(model, task)
        )

    def _try_optimizing(self) -> bool:
        if protocol.OPTIMIZING in self.job.skipped_steps:
            return False
        self.events.send(Optimized())
        return True

    def _run_eager(self, model: LoadedModel, calls: Calls, task: Task) -> Ran:
        runner = torch_runner(model.module, task)
        ran = measure(runner, calls, self.job, task, self.events, known_times=self._eager_times_on_cpu)
        ran.first_call_ms, ran.eager_times_ms = self.eager.first_call_ms or ran.first_call_ms, ran.times_ms
        return ran

    def _take_gpu(self, model: LoadedModel, task: Task) -> Stop | None:
        """Why there is none, if one is wanted. The reference stays the CPU's."""
        if task.target.elsewhere or not (task.target.device == "cuda" or self.backend.needs_gpu):
            return None
        try:
            cuda.start(self.events)
        except Unavailable as missing:
            return Stop("unavailable", None, str(missing))
        task.device = "cuda"
        if self.backend.runs_on_torch:  # before export, since a trace keeps the device that it saw
            if model.form == "exported":
                raise Unavailable("An exported program is tied to the device that made it. Give the model's source.")
            with stage("run" if self.name == "eager" else "export", self.events):
                if self.source.kind == "torchscript":  # to() would leave its constants, and our copy's devices
                    model.module.model = jit(task.options, "load")(self.source.file, map_location="cuda").eval()
                model.module.to(task.device)
        return None

    def _make_artifact(
        self, model: LoadedModel, task: Task, obstacle: Stop | None, watcher: Watcher
    ) -> tuple[Any, set[Path]]:
        """The artifact, and the files and folders that it may need."""
        with no_bytecode():
            own = own_artifact(self.backend, model, self.job, task, self.events)
        watcher.libraries_too = False  # the model's hooks still run, among converters with caches of their own
        if "bfloat16" in task.boundary_dtypes and (own or not self.backend.runs_on_torch):
            message = "The model takes or returns bfloat16, which NumPy arrays cannot carry to this back end."
            raise Stopped("unavailable", "export", message)
        if own and obstacle:
            raise Stopped(obstacle.status, "convert", f"{obstacle.message}\nThe model was exported.")
        if own:
            return own, {own.parent}
        precision = task.options.get("precision")
        if precision in self.backend.declared_precisions:
            raise Unavailable(
                f"torchmatrix does not export {precision} for {self.name}. That precision is for what export_for() "
                "makes, or for an artifact."
            )
        if task.is_lossy:
            task.calibration = _watched(task.calibration, watcher)
        if task.device == "cpu" and not model.has_hooks:
            task.shared.allow_exports(model.module, self.job.versions, self.events, watcher.modules)
        return self._export_and_convert(model, task, obstacle)

    def _export_and_convert(self, model: LoadedModel, task: Task, obstacle: Stop | None) -> tuple[Any, set[Path]]:
        task.findings.look(lambda: read_model(model, task.findings))
        ours = set(self.folder.iterdir())
        with stage("export", self.events):
            device = task.device if self.backend.runs_on_torch else "cpu"
            artifact = self.backend.export(model.module, tuple(t.clone().to(device) for t in model.samples[0]), task)
        if obstacle and self.backend.links and (obstacle.status, obstacle.stage) == ("unavailable", "run"):
            with stage("convert", self.events):  # an SDK may compile for a board whose runtime only the board has
                artifact = self.backend.convert(artifact, task)
            announce_artifact(artifact, Calls(arrays_of(model), model.sizes), self.job, task, self.events)
            raise Stopped(
                "converted", None, f"Compiled for {task.target.triple}, not run. {obstacle.message}", transient=True
            )
        if obstacle:
            task.findings.look(lambda: self.backend.check_ops(artifact, task))
            checked = " and its ops were checked" if task.kept.get("ops_checked") else ""
            raise Stopped(obstacle.status, "convert", f"{obstacle.message}\nThe model was exported{checked}.")
        if self.backend.converts and not self._converts_there(task):
            exported = artifact
            with stage("convert", self.events):
                artifact = self.backend.convert(exported, task)
            if isinstance(exported, Path) and exported != artifact:
                ours.add(exported)
        return artifact, {path for path in self.folder.iterdir() if not path.name.startswith("turn-")} - ours

    def _converts_there(self, task: Task) -> bool:
        return task.target.elsewhere and self.backend.needs_gpu

    def _wants_eager_times(self) -> bool:
        is_timed_here = self.job.latency_seconds > 0 and not self.job.ships and not self.backend.cannot_run()
        return is_timed_here and protocol.EAGER_TIMING not in self.job.skipped_steps

    def _eager_times(self, model: LoadedModel, task: Task) -> list[float]:
        """On the same device. Only the CPU has been shown to run the eager model."""
        may_be_altered = model.export_for and self.backend.loads
        if task.device != "cpu" and not may_be_altered and self._wants_eager_times():
            with contextlib.suppress(Stopped):
                return self.eager.steady_times(model, task)
        return self._eager_times_on_cpu


def _watched(calibration: Callable[[], list[Arrays]], watcher: Watcher) -> Callable[[], list[Arrays]]:
    """Whatever a library reads while the inputs are gathered is read for the model."""

    def gather() -> list[Arrays]:
        watcher.libraries_too = True
        with no_bytecode():
            inputs = calibration()
        watcher.libraries_too = False
        return inputs

    return gather
