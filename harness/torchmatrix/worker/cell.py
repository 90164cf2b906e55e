"""One cell from model file to outputs. It judges nothing: the host compares."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import sys
import tempfile
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch

from . import findings, protocol
from .backends.interface import Arrays, Runner, Task
from .backends.torch_runtime import to_array, torch_runner
from .graphs import read_model
from .models.loading import LoadedModel, load_model
from .probing.probe import Probing
from .protocol import Events, Job, ModelSource, Probe
from .reads import watching
from .reference import compute_reference, in_float64
from .stages import Stopped, describe, stage
from .timing import steady_calls, timed_call


def run_cell(backend: ModuleType, folder: Path) -> None:
    events = Events(folder)
    process = os.getpid()
    try:
        outcome = _Cell(backend, folder, events).run()
    except Stopped as stopped:
        outcome = stopped.outcome
    except BaseException as error:
        traceback.print_exc()
        outcome = {"status": "error", "stage": None, "message": f"The worker failed: {describe(error)}"}
    if os.getpid() == process:  # a model that forks returns here twice
        events.send(outcome=outcome)


class _Cell:
    def __init__(self, backend: ModuleType, folder: Path, events: Events) -> None:
        self.backend = backend
        self.folder = folder
        self.events = events
        self.job = Job(**json.loads((folder / protocol.JOB).read_text(encoding="utf-8")))
        self.source = ModelSource(**self.job.model)
        self.name = self.job.backend
        self.first_call_ms: float | None = None
        self.probing = Probing(Probe(**self.job.probe), self.job, events, folder) if self.job.probe else None

    def run(self) -> dict[str, Any]:
        with self.probing.reading_the_failure() if self.probing else contextlib.nullcontext():
            return self._run()

    def _run(self) -> dict[str, Any]:
        os.environ["TMPDIR"] = tempfile.tempdir = tempfile.mkdtemp(dir=self.folder)
        torch.set_num_threads(self.job.threads)
        found = findings.Findings(self.events, enabled=findings.ERRAND not in self.job.skipped_errands)
        form = self.source.kind if self.source.kind in ("torchscript", "exported") else "module"
        task = Task(self.folder, self.job.options, self.job.threads, found, form)
        if self.probing:
            task.note = self.probing.note
        self._choose_route(task)
        with watching(self.events, self.folder, [*self.source.first_paths, *self.source.last_paths]) as watcher:
            model = self._load_and_reference(task)
            watcher.libraries_too = False  # the model's hooks still run, among converters with caches of their own
            runner = torch_runner(model.module, task) if self.name == "eager" else self._prepare(model, task)
        return self._measure(runner, model, task)

    def _choose_route(self, task: Task) -> None:
        task.route = self.backend.route(task) if hasattr(self.backend, "route") else self.name
        self.events.send(route=task.route)

    def _prepare(self, model: LoadedModel, task: Task) -> Runner:
        if "bfloat16" in task.boundary_dtypes and not self.backend.BACKEND.get("runs_on_torch"):
            message = "The model takes or returns bfloat16, which NumPy arrays cannot carry to this back end."
            raise Stopped("unavailable", "export", message)
        task.findings.look(lambda: read_model(model, task.findings))
        with stage("export", self.events):
            artifact = self.backend.export(model.module, tuple(t.clone() for t in model.samples[0]), task)
        if hasattr(self.backend, "convert"):
            with stage("convert", self.events):
                artifact = self.backend.convert(artifact, task)
        reason = self.backend.cannot_run() if hasattr(self.backend, "cannot_run") else None
        if reason:
            raise Stopped("converted", None, reason)
        with stage("run", self.events):
            runner: Runner = self.backend.load(artifact, task)
        return runner

    def _load_and_reference(self, task: Task) -> LoadedModel:
        wrote_no_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True  # none in the user's folders
        with stage("load", self.events):
            load = functools.partial(load_model, self.source, self.job, self.folder)
            model = self.probing.load(load) if self.probing else load()
            if hasattr(self.backend, "adapt_inputs"):
                self.backend.adapt_inputs(model.samples, task)
        if self.probing:
            model = self.probing.prepare(model)
        task.form, task.convert_options, task.dynamic = model.form, model.convert_options, model.dynamic
        task.inputs = [to_array(tensor) for tensor in model.samples[0]]
        task.larger_inputs = [to_array(tensor) for tensor in model.samples[-1 if model.second_size else 0]]
        task.input_dtypes = [tensor.dtype for tensor in model.samples[0]]
        task.input_names = [f"input_{index}" for index in range(len(task.inputs))]
        self._choose_route(task)
        if self.name == "eager":
            self._time_first_eager_call(model, task)
        with stage("reference", self.events, self._doubt_about(task)):
            reference = compute_reference(model)
        sys.dont_write_bytecode = wrote_no_bytecode
        self._save(protocol.EAGER, reference.outputs)
        self._save(protocol.EAGER_AGAIN, [reference.again])
        with self.events.off_the_clock("float64"):
            self._save(protocol.EAGER_FLOAT64, [] if "float64" in self.job.skipped_errands else in_float64(model))
        facts = self.probing.reference(reference.facts) if self.probing else reference.facts
        self.events.send(reference=facts)
        task.outputs = reference.outputs[0]
        task.boundary_dtypes = reference.facts["boundary_dtypes"]
        return model

    def _doubt_about(self, task: Task) -> str:
        """Eager torch's complaint does not say that the shapes were typed by hand."""
        if not self.source.shapes and not self.source.samples:
            return ""
        given = ", ".join(f"{array.dtype} {array.shape}" for array in task.inputs)
        return f"The inputs were {given}. If no version takes them, check the input shapes."

    def _time_first_eager_call(self, model: LoadedModel, task: Task) -> None:
        """After the reference, no call of the eager model would be a first one."""
        self.events.take_turn(alone=True)
        with stage("reference", self.events, self._doubt_about(task)):
            _, self.first_call_ms = timed_call(torch_runner(model.module, task), task.inputs)
        self.events.take_turn(alone=False)

    def _measure(self, runner: Runner, model: LoadedModel, task: Task) -> dict[str, Any]:
        samples = [[to_array(tensor) for tensor in sample] for sample in model.samples]
        seconds = self.job.latency_seconds
        self.events.take_turn(alone=True)
        self.events.send(execution="native")
        with stage("run", self.events):
            calls = [timed_call(runner, sample) for sample in (samples[:-1] if model.second_size else samples)]
        last_ms = calls[-1][1]
        if model.second_size:
            with stage("run", self.events, f"It ran at the example's size, but not at {model.second_size}."):
                calls.append(timed_call(runner, samples[-1]))
        with stage("run", self.events), self.events.off_the_clock("timing"):
            # Checked too: a JIT swaps in optimised code after its first calls.
            warm_outputs, times = steady_calls(runner, samples[0], seconds, last_ms)
        eager_times = times
        if self.name != "eager":
            with stage("reference", self.events), self.events.off_the_clock("timing"):
                eager = torch_runner(model.module, task)
                _, eager_times = steady_calls(eager, samples[0], seconds / 2, timed_call(eager, samples[0])[1])
        self._save(protocol.OUTPUTS, [outputs for outputs, _ in calls] + [warm_outputs])
        return {
            "status": "ran",
            "precision": task.precision,
            "first_call_ms": self.first_call_ms or calls[0][1],
            "times_ms": times,
            "eager_times_ms": eager_times,
        }

    def _save(self, name: str, samples: list[Arrays]) -> None:
        arrays: dict[str, Any] = {
            protocol.array_key(sample, index): array
            for sample, outputs in enumerate(samples)
            for index, array in enumerate(outputs)
        }
        np.savez(self.folder / name, counts=[len(outputs) for outputs in samples], **arrays)
