"""Runs a cell again where its failure may be our doing: a step of our own, a lack of memory, or an optimization."""

import dataclasses
from typing import Protocol

from torchmatrix.execution.pipeline.cell_run import Finished
from torchmatrix.execution.pipeline.outcomes import edge_finding, with_edge_inputs_as_mismatches
from torchmatrix.judge.fault import met_a_limit
from torchmatrix.judge.signatures import headline
from torchmatrix.records.outcome import Outcome
from torchmatrix.targets.observation import Observation
from torchmatrix.worker import protocol
from torchmatrix.worker.protocol.messages import Job


class MakeAttempt(Protocol):
    def __call__(self, *, alone: bool) -> tuple[Finished, Observation]: ...


def run_with_retries(attempt: MakeAttempt, job: Job, edge_inputs_decide: bool) -> Finished:
    """Between attempts, it changes the job that they run."""
    skipped_at_first = list(job.skipped_steps)
    finished, seen = attempt(alone=False)
    edge_crashes, dropped_edge_calls = [], False
    while finished.outcome.failed and (step := seen.extra_step) in protocol.OPTIONAL_STEPS:
        if step in job.skipped_steps:
            break
        if step == protocol.EDGE_CALLS:
            dropped_edge_calls = True
            if _died_of_the_input(finished.outcome):
                said = f"With {seen.last_edge_call}, the back end crashes. {finished.outcome.message}"
                edge_crashes.append(edge_finding(seen.last_edge_call, said))
        job.skipped_steps.append(step)
        finished, seen = attempt(alone=False)
    if finished.outcome.status == "crash" and "SIGKILL" in (finished.outcome.message or ""):
        # The system may have run out of memory because of the cells beside it.
        job.has_partner, job.shared = False, None  # it could wait for ever on a cell that is paused
        finished, _ = attempt(alone=True)
    finished.outcome.findings += edge_crashes
    if dropped_edge_calls:
        finished.outcome.transient = True
    if edge_inputs_decide:
        finished = dataclasses.replace(finished, outcome=with_edge_inputs_as_mismatches(finished.outcome))
    if finished.outcome.failed and seen.optimized:
        job.skipped_steps = [*skipped_at_first, protocol.OPTIMIZING]
        return _after_failed_optimizing(finished, run_with_retries(attempt, job, edge_inputs_decide))
    return finished


def _after_failed_optimizing(optimized: Finished, plain: Finished) -> Finished:
    """The plain build decides, since the optimizations were our choice."""
    if plain.outcome.status == "pass":
        said = f"This is the plain build. The optimized one failed: {headline(optimized.outcome.message or '')}"
        plain.outcome.message = "\n".join(filter(None, [plain.outcome.message, said]))
    return dataclasses.replace(plain, log=f"{optimized.log}[torchmatrix] again, as a plain build\n{plain.log}")


def _died_of_the_input(outcome: Outcome) -> bool:
    """And not of a limit, or in our own evaluator, which reports how it ran only at its end."""
    return outcome.status == "crash" and outcome.execution is not None and not met_a_limit(outcome)
