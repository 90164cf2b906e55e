"""One cell from model file to outputs. It judges nothing: the host compares."""

from __future__ import annotations

import contextlib
import functools
import itertools
import json
import os
import sys
import tempfile
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any, Callable, Iterator

import torch

from . import cuda, findings, protocol, shipping
from .arrays import save_samples
from .backends.interface import Arrays, Runner, Task
from .backends.torch_runtime import to_array, torch_runner
from .graphs import read_model
from .models.edge_inputs import edge_inputs
from .models.layouts import axis_order, laid_out_like
from .models.loading import LoadedModel, load_model
from .models.resizing import odd_samples
from .models.saved import jit
from .models.state import Snapshot, state_kept
from .probing.probe import Probing
from .protocol import Events, Hardware, Job, ModelSource, Probe, TieSearch
from .reads import watching
from .reference import answer_if_any, compute_reference, has_a_still_output, in_float64, on_nan
from .stages import Stopped, Unavailable, describe, stage
from .ties.search import search_ties
from .timing import calls_in_turns, checked_calls, edge_calls, steady_calls, timed_call

EVALUATION = "evaluation"


class CellRun:
    def __init__(self, backend: ModuleType, folder: Path, events: Events) -> None:
        self.backend = backend
        self.folder = folder
        self.events = events
        self.job = Job(**json.loads((folder / protocol.JOB).read_text(encoding="utf-8")))
        self.source = ModelSource(**self.job.model)
        self.name = self.job.backend
        self._looks_for_traps = findings.ERRAND not in self.job.skipped_errands
        self.first_call_ms: float | None = None
        self._edge_inputs: dict[str, Arrays] = {}
        self._adapted_inputs: list[int] = []
        self._stateful = False
        self.probing = Probing(Probe(**self.job.probe), self.job, events, folder) if self.job.probe else None

    def run(self) -> dict[str, Any]:
        with self.probing.reading_the_failure() if self.probing else contextlib.nullcontext():
            return self._run()

    def _run(self) -> dict[str, Any]:
        os.environ["TMPDIR"] = tempfile.tempdir = tempfile.mkdtemp(dir=self.folder)
        torch.set_num_threads(self.job.threads)
        found = findings.Findings(self.events, self._looks_for_traps)
        form = self.source.kind if self.source.kind in ("torchscript", "exported") else "module"
        task = Task(self.folder, self.job.options, self.job.threads, found, form, target=Hardware(**self.job.target))
        if self.probing:
            task.note = self.probing.note
        self._choose_route(task)
        scratch = [self.folder, *([Path(self.job.shared).parent] if self.job.shared else [])]
        with watching(self.events, scratch, [*self.source.first_paths, *self.source.last_paths]) as watcher:
            model = self._load(task)
            if self.job.tie_search:
                return self._search_ties(model, TieSearch(**self.job.tie_search))
            self._reference(model, task)
            watcher.libraries_too = False  # the model's hooks still run, among converters with caches of their own
            obstacle = self.job.obstacle or self._take_gpu(model, task)
            if obstacle and self.name == "eager":
                raise Stopped(obstacle["status"], "run", obstacle["message"])
            if self._stateful:
                task.reset_state = Snapshot(model.module).restore
            if task.device == "cpu":
                task.shared.allow_exports(model.module, self.job.exporter_packages, self.events, watcher.modules)
            ready = torch_runner(model.module, task) if self.name == "eager" else self._prepare(model, task, obstacle)
        return ready if isinstance(ready, dict) else self._measure(ready, model, task)

    def _choose_route(self, task: Task) -> None:
        task.route = self.backend.route(task) if hasattr(self.backend, "route") else self.name
        self.events.send(route=task.route)

    def _take_gpu(self, model: LoadedModel, task: Task) -> dict[str, str] | None:
        """Why there is none, if one is wanted. The reference stays the CPU's."""
        if task.target.elsewhere or not (task.target.device == "cuda" or self._is("needs_gpu")):
            return None
        try:
            cuda.start(self.events)
        except Unavailable as missing:
            return {"status": "unavailable", "message": str(missing)}
        task.device = "cuda"
        if self._is("runs_on_torch"):  # before export, since a trace keeps the device that it saw
            if model.form == "exported":
                raise Unavailable("An exported program is tied to the device that made it. Give the model's source.")
            with stage("run" if self.name == "eager" else "export", self.events):
                if self.source.kind == "torchscript":  # to() would leave its constants, and our copy's devices
                    model.module.model = jit(task.options, "load")(self.source.file, map_location="cuda").eval()
                model.module.to(task.device)
        return None

    def _is(self, flag: str) -> bool:
        return bool(self.backend.BACKEND.get(flag))

    def _prepare(self, model: LoadedModel, task: Task, obstacle: dict[str, str] | None) -> Runner | dict[str, Any]:
        """Something to time here, or else the cell's outcome."""
        if "bfloat16" in task.boundary_dtypes and not self._is("runs_on_torch"):
            message = "The model takes or returns bfloat16, which NumPy arrays cannot carry to this back end."
            raise Stopped("unavailable", "export", message)
        task.findings.look(lambda: read_model(model, task.findings))
        ours = set(self.folder.iterdir())
        with stage("export", self.events):
            device = task.device if self._is("runs_on_torch") else "cpu"
            artifact = self.backend.export(model.module, tuple(t.clone().to(device) for t in model.samples[0]), task)
        if obstacle:
            if hasattr(self.backend, "check_ops"):
                task.findings.look(lambda: self.backend.check_ops(artifact, task))
            checked = " and its ops were checked" if task.kept.get("ops_checked") else ""
            raise Stopped(obstacle["status"], "convert", f"{obstacle['message']}\nThe model was exported{checked}.")
        converts_there = task.target.elsewhere and self._is("needs_gpu")
        if hasattr(self.backend, "convert") and not converts_there:
            exported = artifact
            with stage("convert", self.events):
                artifact = self.backend.convert(exported, task)
            if isinstance(exported, Path) and exported != artifact:
                ours.add(exported)
        if task.target.elsewhere:
            made = {path for path in self.folder.iterdir() if not path.name.startswith("turn-")} - ours
            return self._ship(artifact, made, model, task, converts_there and hasattr(self.backend, "convert"))
        reason = self.backend.cannot_run() if hasattr(self.backend, "cannot_run") else None
        if reason:
            return self._evaluate(artifact, model, task, reason)
        with stage("run", self.events):
            runner: Runner = self.backend.load(artifact, task)
        task.reset_state()  # for a back end that runs the model's own objects
        return runner

    def _ship(self, artifact: Path, made: set[Path], model: LoadedModel, task: Task, convert: bool) -> dict[str, Any]:
        facts = {"sizes": model.sizes, "findings": self._looks_for_traps, "convert": convert}
        limits = {"seconds": self.job.timeout, "latency_seconds": self.job.latency_seconds}
        return shipping.pack(artifact, made, task, _arrays_of(model), self._edge_inputs, **facts, **limits)

    def _evaluate(self, artifact: Any, model: LoadedModel, task: Task, reason: str) -> dict[str, Any]:
        """Outside any stage: what goes wrong here is ours, and leaves the cell converted."""
        if not hasattr(self.backend, "evaluate"):
            raise Stopped("converted", None, reason)
        if EVALUATION in self.job.skipped_errands:
            why = "that ran out of time or memory, or crashed."
            raise Stopped("converted", None, f"{reason} Not evaluated: {why}", transient=True)
        with self.events.off_the_clock(EVALUATION):
            try:
                evaluator = self.backend.evaluate(artifact, task)
                outputs = list(map(evaluator, _arrays_of(model)))
            except Exception as error:
                traceback.print_exc()
                why = str(error) if isinstance(error, Unavailable) else describe(error)
                transient = not isinstance(error, Unavailable) or error.__cause__ is not None  # maybe a lack of memory
                raise Stopped("converted", None, f"{reason} Not evaluated: {why}", transient=transient) from None
        save_samples(self.folder / protocol.OUTPUTS, [*outputs, outputs[0]])
        if self._edge_inputs:
            edge_calls(evaluator, self._edge_inputs, self.folder, self.events)
        self.events.send(execution="evaluated")
        return {"status": "ran", "precision": task.precision, "not_run": reason}

    def _load(self, task: Task) -> LoadedModel:
        with stage("load", self.events), _no_bytecode():
            load = functools.partial(load_model, self.source, self.job, self.folder)
            model = self.probing.load(load) if self.probing else load()
            if hasattr(self.backend, "adapt_inputs"):
                drawn = list(model.samples[0])
                self.backend.adapt_inputs(model.samples, task)
                self._adapted_inputs = [at for at, tensor in enumerate(model.samples[0]) if tensor is not drawn[at]]
        self._describe(model, task)
        if model.sizes:
            self._errand(protocol.ODD_SIZES, lambda: self._add_odd_sizes(model, task))
        if self.probing:
            with _no_bytecode():
                model = self.probing.prepare(model)
            self._describe(model, task)
        return model

    def _describe(self, model: LoadedModel, task: Task) -> None:
        example = model.samples[0]
        task.form, task.convert_options, task.dynamic = model.form, model.convert_options, model.dynamic
        task.inputs = [to_array(tensor) for tensor in example]
        task.larger_inputs = [to_array(tensor) for tensor in (model.resized_samples or model.samples)[0]]
        task.input_dtypes = [tensor.dtype for tensor in example]
        task.input_orders = [axis_order(tensor) for tensor in example]
        task.input_names = [f"input_{index}" for index in range(len(task.inputs))]
        self._choose_route(task)

    def _errand(self, name: str, work: Callable[[], object]) -> None:
        """Left out if an earlier attempt died there."""
        if name not in self.job.skipped_errands:
            with self.events.off_the_clock(name), _no_bytecode():
                work()

    def _add_odd_sizes(self, model: LoadedModel, task: Task) -> None:
        def takes(sample: list[torch.Tensor]) -> bool:
            with state_kept(model.module):
                return bool(answer_if_any(model.module, laid_out_like(sample, model.samples[0])))

        smaller_too = hasattr(self.backend, "takes_smaller_sizes") and self.backend.takes_smaller_sizes(task)
        for sample in odd_samples(model.samples[0], model.resized_samples[0], model.dynamic, smaller_too, takes):
            model.add_size(sample)

    def _reference(self, model: LoadedModel, task: Task) -> None:
        if self.name == "eager" and task.target.device == "cpu":
            self._time_first_eager_call(model, task)
        with stage("reference", self.events, self._doubt_about(task)), _no_bytecode():
            reference = compute_reference(model)
        self._stateful = reference.facts["stateful"]
        save_samples(self.folder / protocol.EAGER, reference.outputs)
        save_samples(self.folder / protocol.EAGER_AGAIN, [reference.again])
        if self.job.shared and not model.has_hooks:
            task.shared.open(Path(self.job.shared), itertools.chain(*_arrays_of(model), *reference.outputs))
        precise, poisoned = self.folder / protocol.EAGER_FLOAT64, self.folder / protocol.EAGER_ON_NAN
        for path in (precise, poisoned):
            save_samples(path, [])
        self._errand(
            protocol.FLOAT64,
            lambda: task.shared.file(precise, lambda: save_samples(precise, in_float64(model.module, model.samples))),
        )
        if has_a_still_output(reference.outputs[: len(model.usual_samples)]):
            self._errand(protocol.NAN_INPUT, lambda: save_samples(poisoned, on_nan(model)))
        # A stateful artifact cannot be started afresh for each of them.
        if self.name != "eager" and not self._stateful and protocol.EDGE_CALLS not in self.job.skipped_errands:
            self._errand(protocol.EDGE_REFERENCE, lambda: self._answer_edge_inputs(model))
        facts = self.probing.reference(reference.facts) if self.probing else reference.facts
        self.events.send(reference=facts)
        task.outputs = reference.outputs[0]
        task.boundary_dtypes = reference.facts["boundary_dtypes"]

    def _edge_samples(self, model: LoadedModel) -> dict[str, list[torch.Tensor]]:
        return edge_inputs(model.usual_samples, self.job.options, self._adapted_inputs)

    def _answer_edge_inputs(self, model: LoadedModel) -> None:
        answers = []
        for name, sample in self._edge_samples(model).items():
            with state_kept(model.module):  # or an observer would take up the extreme values
                outputs = answer_if_any(model.module, sample)
            if outputs:
                answers.append(outputs)
                self._edge_inputs[name] = [to_array(tensor) for tensor in sample]
        save_samples(self.folder / protocol.EAGER_ON_EDGES, answers)
        self.events.send(edge_inputs=list(self._edge_inputs))

    def _search_ties(self, model: LoadedModel, wanted: TieSearch) -> dict[str, Any]:
        samples = {str(number): sample for number, sample in enumerate(model.samples)}
        with self.events.off_the_clock("ties"), _no_bytecode():
            return search_ties(model.module, {**samples, **self._edge_samples(model)}, wanted, self.folder)

    def _doubt_about(self, task: Task) -> str:
        """Eager torch's complaint does not say that the shapes were typed by hand."""
        if not self.source.shapes and not self.source.samples:
            return ""
        given = ", ".join(f"{array.dtype} {array.shape}" for array in task.inputs)
        return f"The inputs were {given}. If no version takes them, check the input shapes."

    def _time_first_eager_call(self, model: LoadedModel, task: Task) -> None:
        """After the reference, no call of the eager model would be a first one."""
        self.events.take_turn(alone=True)
        with stage("reference", self.events, self._doubt_about(task)), _no_bytecode(), state_kept(model.module):
            _, self.first_call_ms = timed_call(torch_runner(model.module, task), task.inputs)
        self.events.take_turn(alone=False)

    def _measure(self, runner: Runner, model: LoadedModel, task: Task) -> dict[str, Any]:
        samples = _arrays_of(model)
        self.events.take_turn(alone=True)
        self.events.send(execution="native")
        calls = checked_calls(runner, samples, model.sizes, self.events)
        last_ms = calls[len(model.usual_samples) - 1][1]
        with stage("run", self.events), self.events.off_the_clock("timing"):
            # Checked too: a JIT swaps in optimised code after its first calls.
            if self.job.has_partner:
                warm_outputs, times = calls_in_turns(
                    runner, samples[0], self.job.latency_seconds, self.job.threads, self.events
                )
            else:
                warm_outputs, times = steady_calls(runner, samples[0], self.job.latency_seconds, last_ms)
        save_samples(self.folder / protocol.OUTPUTS, [outputs for outputs, _ in calls] + [warm_outputs])
        eager_times = times if self.name == "eager" else self._eager_times(model, task)
        if self._edge_inputs:
            self.events.take_turn(alone=False)
            edge_calls(runner, self._edge_inputs, self.folder, self.events)
        return {
            "status": "ran",
            "precision": task.precision,
            "first_call_ms": self.first_call_ms or calls[0][1],
            "times_ms": times,
            "eager_times_ms": eager_times,
        }

    def _eager_times(self, model: LoadedModel, task: Task) -> list[float]:
        """On the same device. Only the CPU has been shown to run the eager model."""
        if "eager" in self.job.skipped_errands:
            return []
        path = self.folder / f"eager-times-{task.device}-{sys.implementation.cache_tag}.json"

        def measure() -> None:
            eager = torch_runner(model.module.to(task.device) if task.device != "cpu" else model.module, task)
            times = steady_calls(eager, task.inputs, self.job.latency_seconds / 2, timed_call(eager, task.inputs)[1])[1]
            path.write_text(json.dumps(times))

        optional = contextlib.suppress(Stopped) if task.device != "cpu" else contextlib.nullcontext()
        with optional, stage("reference", self.events), self.events.off_the_clock("timing"):
            task.shared.file(path, measure)
            return list(json.loads(path.read_text()))
        return []


def _arrays_of(model: LoadedModel) -> list[Arrays]:
    return [[to_array(tensor) for tensor in sample] for sample in model.samples]


@contextlib.contextmanager
def _no_bytecode() -> Iterator[None]:
    """None must be left in the user's folders."""
    before, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        yield
    finally:
        sys.dont_write_bytecode = before
