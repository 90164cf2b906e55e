"""One cell from model file to outputs. It judges nothing: the host compares."""

from __future__ import annotations

import contextlib
import json
import os
import sys
import tempfile
import traceback
from pathlib import Path
from typing import Any

import torch

from . import cuda, findings, protocol, shipping
from .arrays import save_samples
from .backends.hooks import Backend
from .backends.interface import Runner, Task
from .backends.torch_runtime import torch_runner
from .eager_side import EagerSide, arrays_of
from .events import Events
from .graphs import read_model
from .messages import Ending, Facts, Job, Ran, Shipped, Stop, decode
from .models.loading import LoadedModel
from .models.saved import jit
from .models.state import Snapshot
from .probing.probe import Probing
from .reads import watching
from .stages import Stopped, Unavailable, describe, stage
from .timing import calls_in_turns, checked_calls, edge_calls, steady_calls, timed_call


class CellRun:
    def __init__(self, backend: Backend, folder: Path, events: Events) -> None:
        self.backend = backend
        self.folder = folder
        self.events = events
        self.job: Job = decode((folder / protocol.JOB).read_text(encoding="utf-8"))
        self.source = self.job.model
        self.name = self.job.backend
        self.probing = Probing(self.job.probe, self.job, events, folder) if self.job.probe else None
        self.eager = EagerSide(backend, self.job, folder, events, self.probing)

    def run(self) -> Ending:
        with self.probing.reading_the_failure() if self.probing else contextlib.nullcontext():
            return self._run()

    def _run(self) -> Ending:
        os.environ["TMPDIR"] = tempfile.tempdir = tempfile.mkdtemp(dir=self.folder)
        torch.set_num_threads(self.job.threads)
        found = findings.Findings(self.events, enabled=protocol.FINDINGS not in self.job.skipped_steps)
        form = self.source.kind if self.source.kind in ("torchscript", "exported") else "module"
        task = Task(self.folder, self.job.options, self.job.threads, found, form, target=self.job.target)
        if self.probing:
            task.note = self.probing.note
        self.eager.choose_route(task)
        scratch = [self.folder, *([Path(self.job.shared).parent] if self.job.shared else [])]
        with watching(self.events, scratch, [*self.source.first_paths, *self.source.last_paths]) as watcher:
            model = self.eager.load(task)
            if self.job.tie_search:
                return self.eager.search_ties(model, self.job.tie_search)
            self.eager.compute_reference(model, task)
            watcher.libraries_too = False  # the model's hooks still run, among converters with caches of their own
            obstacle = self.job.obstacle or self._take_gpu(model, task)
            if obstacle and self.name == "eager":
                raise Stopped(obstacle.status, "run", obstacle.message)
            if self.eager.stateful:
                task.reset_state = Snapshot(model.module).restore
            if task.device == "cpu":
                task.shared.allow_exports(model.module, self.job.versions, self.events, watcher.modules)
            ready = torch_runner(model.module, task) if self.name == "eager" else self._prepare(model, task, obstacle)
        return ready if isinstance(ready, (Ran, Shipped)) else self._measure(ready, model, task)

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

    def _prepare(self, model: LoadedModel, task: Task, obstacle: Stop | None) -> Runner | Ran | Shipped:
        """Something to time here, or else how the cell ends."""
        if "bfloat16" in task.boundary_dtypes and not self.backend.runs_on_torch:
            message = "The model takes or returns bfloat16, which NumPy arrays cannot carry to this back end."
            raise Stopped("unavailable", "export", message)
        task.findings.look(lambda: read_model(model, task.findings))
        ours = set(self.folder.iterdir())
        with stage("export", self.events):
            device = task.device if self.backend.runs_on_torch else "cpu"
            artifact = self.backend.export(model.module, tuple(t.clone().to(device) for t in model.samples[0]), task)
        if obstacle:
            task.findings.look(lambda: self.backend.check_ops(artifact, task))
            checked = " and its ops were checked" if task.kept.get("ops_checked") else ""
            raise Stopped(obstacle.status, "convert", f"{obstacle.message}\nThe model was exported{checked}.")
        converts_there = task.target.elsewhere and self.backend.needs_gpu
        if self.backend.converts and not converts_there:
            exported = artifact
            with stage("convert", self.events):
                artifact = self.backend.convert(exported, task)
            if isinstance(exported, Path) and exported != artifact:
                ours.add(exported)
        if task.target.elsewhere:
            made = {path for path in self.folder.iterdir() if not path.name.startswith("turn-")} - ours
            convert = converts_there and self.backend.converts
            samples, edge_inputs = arrays_of(model), self.eager.edge_inputs
            return shipping.pack(artifact, made, task, self.job, samples, model.sizes, edge_inputs, convert)
        reason = self.backend.cannot_run()
        if reason:
            return self._evaluate(artifact, model, task, reason)
        with stage("run", self.events):
            runner = self.backend.load(artifact, task)
        task.reset_state()  # for a back end that runs the model's own objects
        return runner

    def _evaluate(self, artifact: Any, model: LoadedModel, task: Task, reason: str) -> Ran:
        """Outside any stage: what goes wrong here is ours, and leaves the cell converted."""
        if not self.backend.evaluates:
            raise Stopped("converted", None, reason)
        if protocol.EVALUATION in self.job.skipped_steps:
            why = "that ran out of time or memory, or crashed."
            raise Stopped("converted", None, f"{reason} Not evaluated: {why}", transient=True)
        with self.events.extra_step(protocol.EVALUATION):
            try:
                evaluator = self.backend.evaluate(artifact, task)
                outputs = list(map(evaluator, arrays_of(model)))
            except Exception as error:
                traceback.print_exc()
                why = str(error) if isinstance(error, Unavailable) else describe(error)
                transient = not isinstance(error, Unavailable) or error.__cause__ is not None  # maybe a lack of memory
                raise Stopped("converted", None, f"{reason} Not evaluated: {why}", transient=transient) from None
        save_samples(self.folder / protocol.OUTPUTS, [*outputs, outputs[0]])
        if self.eager.edge_inputs:
            edge_calls(evaluator, self.eager.edge_inputs, self.folder, self.events)
        self.events.send(Facts(execution="evaluated"))
        return Ran(task.precision, not_run=reason)

    def _measure(self, runner: Runner, model: LoadedModel, task: Task) -> Ran:
        samples = arrays_of(model)
        self.events.take_turn(alone=True)
        self.events.send(Facts(execution="native"))
        calls = checked_calls(runner, samples, model.sizes, self.events)
        last_ms = calls[len(model.usual_samples) - 1][1]
        with stage("run", self.events), self.events.extra_step("timing"):
            # Checked too: a JIT swaps in optimised code after its first calls.
            if self.job.has_partner:
                warm_outputs, times = calls_in_turns(
                    runner, samples[0], self.job.latency_seconds, self.job.threads, self.events
                )
            else:
                warm_outputs, times = steady_calls(runner, samples[0], self.job.latency_seconds, last_ms)
        save_samples(self.folder / protocol.OUTPUTS, [outputs for outputs, _ in calls] + [warm_outputs])
        eager_times = times if self.name == "eager" else self._eager_times(model, task)
        if self.eager.edge_inputs:
            self.events.take_turn(alone=False)
            edge_calls(runner, self.eager.edge_inputs, self.folder, self.events)
        return Ran(task.precision, self.eager.first_call_ms or calls[0][1], times, eager_times)

    def _eager_times(self, model: LoadedModel, task: Task) -> list[float]:
        """On the same device. Only the CPU has been shown to run the eager model."""
        if protocol.EAGER_TIMING in self.job.skipped_steps:
            return []
        path = self.folder / f"eager-times-{task.device}-{sys.implementation.cache_tag}.json"

        def measure() -> None:
            eager = torch_runner(model.module.to(task.device) if task.device != "cpu" else model.module, task)
            times = steady_calls(eager, task.inputs, self.job.latency_seconds / 2, timed_call(eager, task.inputs)[1])[1]
            path.write_text(json.dumps(times))

        optional = contextlib.suppress(Stopped) if task.device != "cpu" else contextlib.nullcontext()
        with optional, stage("reference", self.events), self.events.extra_step("timing"):
            task.shared.file(path, measure)
            return list(json.loads(path.read_text()))
        return []
