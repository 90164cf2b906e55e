"""Times a runner's calls. The host turns the samples into statistics."""

from __future__ import annotations

import bisect
import gc
import math
import os
import time
from typing import Callable

from .. import protocol
from ..backends.interface import Arrays, Runner, Task
from ..protocol.events import Events
from ..protocol.stages import stage

FEWEST_CALLS = 3
MOST_CALLS = 1000
WARM_UP_SHARE = 1 / 30  # of the time allowed
LEAST_SHARE = 1 / 10  # of the time allowed; calls in a shorter burst all meet the same disturbance
CALLS_TO_STOP_EARLY = 5
TIGHT_ENOUGH = 0.05  # the width of the median's 95% interval, relative to the median
WARM_UP_CALLS = 2  # in a round; a JIT profiles its first call and optimises in the second
SLICES = 12


class TimedRunner:
    """A runner whose calls return their milliseconds too: those that it reports, or else the clock's."""

    def __init__(self, run: Runner, task: Task, before_each_call: Callable[[], object] = tuple) -> None:
        self._run = run
        self._reports = task.reports
        self._before_each_call = before_each_call
        self.tells_time = True  # false for a process that reports none: the clock would time its files

    def __call__(self, inputs: Arrays, clock: Callable[[], float] = time.perf_counter) -> tuple[Arrays, float]:
        self._before_each_call()
        self._reports.clear()
        # Copies go in and come out, since runtimes write to their inputs and reuse their outputs.
        inputs = [array.copy() for array in inputs]
        start = clock()
        outputs = self._run(inputs)
        elapsed_ms = (clock() - start) * 1000
        reported = [report.ms for report in self._reports if report.ms]
        self.tells_time = self.tells_time and len(reported) == len(self._reports)
        return [array.copy() for array in outputs], max(sum(reported) or elapsed_ms, 1e-6)


def steady_calls(run: TimedRunner, inputs: Arrays, seconds: float, last_ms: float) -> tuple[Arrays, list[float]]:
    """The last call's outputs and each call's milliseconds: until the median is known, or the seconds are over.

    The calls that were checked came before, so a slow model needs no more warming.
    """
    for _ in range(min(int(WARM_UP_SHARE * seconds * 1000 / max(last_ms, 1e-3)), MOST_CALLS // 10)):
        run(inputs)
    samples: list[float] = []
    gc.freeze()  # a full collection over everything torch imported would land in one sample
    began = time.perf_counter()
    while True:
        outputs, elapsed = run(inputs)
        bisect.insort(samples, elapsed)
        if is_enough(samples, time.perf_counter() - began, seconds):
            return outputs, samples


def is_enough(sorted_ms: list[float], spent_seconds: float, allowed_seconds: float) -> bool:
    calls = len(sorted_ms)
    if calls >= MOST_CALLS or (calls >= FEWEST_CALLS and spent_seconds >= allowed_seconds):
        return True
    if calls < CALLS_TO_STOP_EARLY or spent_seconds < LEAST_SHARE * allowed_seconds:
        return False
    outside = max(int(calls / 2 - 0.98 * math.sqrt(calls)), 0)  # calls on each side of the interval, by rank
    return sorted_ms[-1 - outside] - sorted_ms[outside] <= TIGHT_ENOUGH * sorted_ms[calls // 2]


def calls_in_turns(
    run: TimedRunner, inputs: Arrays, seconds: float, threads: int, events: Events
) -> tuple[float, list[float]]:
    """The milliseconds of the first call, and of later ones in slices between a partner's.

    A shared machine changes its speed within a second. Without `seconds`, the first call stands for all.
    """
    clock = _clock_without_waiting() if threads == 1 else time.perf_counter
    gc.freeze()
    events.take_turn(protocol.TO_TIME_AFTER_PARTNER)
    with stage("run", events):
        _, first_ms = run(inputs, clock)
        if not seconds:
            return first_ms, [first_ms]
        for _ in range(WARM_UP_CALLS):
            run(inputs)
    with stage("run", events), events.extra_step("timing"):
        return first_ms, _slices(run, inputs, seconds, clock, events)


def _slices(
    run: TimedRunner, inputs: Arrays, seconds: float, clock: Callable[[], float], events: Events
) -> list[float]:
    samples: list[float] = []
    for _ in range(SLICES):
        events.take_turn(protocol.TO_TIME_AFTER_PARTNER)
        calls, deadline = 0, time.perf_counter() + seconds / SLICES
        while not calls or (calls < MOST_CALLS // SLICES and time.perf_counter() < deadline):
            samples.append(run(inputs, clock)[1])
            calls += 1
        if len(samples) >= FEWEST_CALLS and min(samples) > 1000 * seconds:
            break
    return samples


def _clock_without_waiting() -> Callable[[], float]:
    """A clock that stops while another program has the core, but not while a runtime's own thread has it."""
    try:
        statistics = os.open("/proc/thread-self/schedstat", os.O_RDONLY)
    except OSError:  # not Linux, or a kernel without them
        return time.perf_counter

    def read() -> tuple[float, float, float]:
        while True:
            before, now, after = os.pread(statistics, 64, 0), time.perf_counter(), os.pread(statistics, 64, 0)
            if before.split()[1] == after.split()[1]:
                return now, int(after.split()[1]) / 1e9, time.process_time()

    last, total = read(), 0.0

    def clock() -> float:
        nonlocal last, total
        earlier, last = last, read()
        wall, waited, computed = (now - then for then, now in zip(earlier, last))
        total += min(wall, max(wall - waited, computed))
        return total

    return clock
