"""Makes a back end's calls, and times them. The host turns the samples into statistics."""

from __future__ import annotations

import gc
import os
import time
from pathlib import Path
from typing import Callable

from . import protocol
from .arrays import save_samples
from .backends.interface import Arrays, Runner
from .events import Events
from .messages import EdgeAnswers, EdgeCallBegan
from .stages import Stopped, stage

FEWEST_CALLS = 3
MOST_CALLS = 1000
WARM_UP_SHARE = 0.2
SLICES = 12


def timed_call(run: Runner, inputs: Arrays, clock: Callable[[], float] = time.perf_counter) -> tuple[Arrays, float]:
    """Copies go in and come out, since runtimes write to their inputs and reuse their outputs."""
    inputs = [array.copy() for array in inputs]
    start = clock()
    outputs = run(inputs)
    elapsed = max(clock() - start, 1e-9)
    return [array.copy() for array in outputs], elapsed * 1000


def checked_calls(run: Runner, samples: list[Arrays], sizes: list[str], events: Events) -> list[tuple[Arrays, float]]:
    """`sizes` are the shapes of the last samples."""
    usual = len(samples) - len(sizes)
    with stage("run", events):
        calls = [timed_call(run, sample) for sample in samples[:usual]]
    for sample, size in zip(samples[usual:], sizes):
        with stage("run", events, f"It ran at the example's size, but not at {size}."):
            calls.append(timed_call(run, sample))
    return calls


def edge_calls(run: Runner, edge_inputs: dict[str, Arrays], folder: Path, events: Events) -> None:
    """Last of all, since a runtime may be left in a bad state. An exception is an answer like any other."""
    outputs, errors = {}, {}
    with events.extra_step(protocol.EDGE_CALLS):
        for name, sample in edge_inputs.items():
            events.send(EdgeCallBegan(name))
            try:
                with stage("run"):
                    outputs[name], _ = timed_call(run, sample)
            except Stopped as stopped:
                if stopped.stop.status == "fail":
                    errors[name] = str(stopped)
        save_samples(folder / protocol.OUTPUTS_ON_EDGES, list(outputs.values()))
        events.send(EdgeAnswers(list(outputs), errors))


def steady_calls(run: Runner, inputs: Arrays, seconds: float, last_ms: float) -> tuple[Arrays, list[float]]:
    """The last call's outputs and each call's milliseconds, after a warm-up.

    The calls that were checked came before, so a slow model needs no more warming.
    """
    for _ in range(min(int(WARM_UP_SHARE * seconds * 1000 / max(last_ms, 1e-3)), MOST_CALLS // 10)):
        timed_call(run, inputs)
    samples: list[float] = []
    deadline = time.perf_counter() + (1 - WARM_UP_SHARE) * seconds
    gc.freeze()  # a full collection over everything torch imported would land in one sample
    while len(samples) < FEWEST_CALLS or (len(samples) < MOST_CALLS and time.perf_counter() < deadline):
        outputs, elapsed = timed_call(run, inputs)
        samples.append(elapsed)
    return outputs, samples


def calls_in_turns(
    run: Runner, inputs: Arrays, seconds: float, threads: int, events: Events
) -> tuple[Arrays, list[float]]:
    """As `steady_calls`, in slices between a partner's. A shared machine changes its speed within a second."""
    samples: list[float] = []
    clock = _keep_to_one_core() if threads == 1 else time.perf_counter
    gc.freeze()
    for _ in range(SLICES):
        events.await_partner()
        calls, deadline = 0, time.perf_counter() + seconds / SLICES
        while not calls or (calls < MOST_CALLS // SLICES and time.perf_counter() < deadline):
            outputs, elapsed = timed_call(run, inputs, clock)
            samples.append(elapsed)
            calls += 1
        if len(samples) >= FEWEST_CALLS and min(samples) > 1000 * seconds:
            break
    return outputs, samples


def _keep_to_one_core() -> Callable[[], float]:
    """Virtual cores differ in speed, so both partners take the same. The clock stops while another program has it."""
    try:
        statistics = os.open("/proc/thread-self/schedstat", os.O_RDONLY)
    except OSError:  # not Linux, or a kernel without them
        return time.perf_counter
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

    def clock() -> float:
        while True:
            before, now, after = os.pread(statistics, 64, 0), time.perf_counter(), os.pread(statistics, 64, 0)
            if before.split()[1] == after.split()[1]:
                return now - int(after.split()[1]) / 1e9

    return clock
