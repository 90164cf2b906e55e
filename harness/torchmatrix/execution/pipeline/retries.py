"""Runs a cell again where its failure may be our doing: a step of our own, a lack of memory, or an optimization."""

import dataclasses
from typing import Protocol

from torchmatrix.execution.pipeline.attempt import CellRun
from torchmatrix.execution.pipeline.requests import CheckRequest, without_other_cells, without_steps
from torchmatrix.judge.signatures import headline
from torchmatrix.judge.status import edge_finding, with_edge_inputs_as_mismatches
from torchmatrix.records.outcome import Outcome
from torchmatrix.worker import protocol
from torchmatrix.worker.protocol.messages import Reason


class MakeAttempt(Protocol):
    def __call__(self, request: CheckRequest, *, alone: bool) -> CellRun: ...


def run_with_retries(attempt: MakeAttempt, request: CheckRequest, edge_inputs_decide: bool) -> CellRun:
    run = attempt(request, alone=False)
    dropped: list[str] = []
    edge_crashes = []
    while run.outcome.failed and (step := run.seen.extra_step) in protocol.OPTIONAL_STEPS and step not in dropped:
        if step == protocol.EDGE_CALLS and _died_of_the_input(run.outcome):
            said = f"With {run.seen.last_edge_call}, the back end crashes. {run.outcome.message}"
            edge_crashes.append(edge_finding(run.seen.last_edge_call, said))
        dropped.append(step)
        run = attempt(without_steps(request, dropped), alone=False)
    if run.outcome.reason == Reason.KILLED:  # the system may have run out of memory because of the cells beside it
        request = without_other_cells(request)
        run = attempt(without_steps(request, dropped), alone=True)
    run.outcome.findings += edge_crashes
    if protocol.EDGE_CALLS in dropped:
        run.outcome.transient = True
    if edge_inputs_decide:
        run = dataclasses.replace(run, outcome=with_edge_inputs_as_mismatches(run.outcome))
    if run.outcome.failed and run.seen.optimized:
        plain = run_with_retries(attempt, without_steps(request, [protocol.OPTIMIZING]), edge_inputs_decide)
        return _after_failed_optimizing(run, plain)
    return run


def _after_failed_optimizing(optimized: CellRun, plain: CellRun) -> CellRun:
    """The plain build's run, which decides, since the optimizations were our choice."""
    if plain.outcome.status == "pass":
        said = f"This is the plain build. The optimized one failed: {headline(optimized.outcome.message or '')}"
        plain.outcome.message = "\n".join(filter(None, [plain.outcome.message, said]))
    return dataclasses.replace(plain, log=f"{optimized.log}[torchmatrix] again, as a plain build\n{plain.log}")


def _died_of_the_input(outcome: Outcome) -> bool:
    """Whether the runtime itself died, and not of a limit."""
    return outcome.reason == Reason.DIED and outcome.execution in ("native", "emulated")
