"""Turns what a worker left behind into an outcome."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torchmatrix.core.errors import HarnessError
from torchmatrix.core.machine import describe_machine
from torchmatrix.execution.pipeline.evidence_files import read_data, read_evidence
from torchmatrix.judge.accuracy.metrics import UnfitData
from torchmatrix.judge.accuracy.scoring import score_data
from torchmatrix.judge.accuracy.signal_to_noise import Allowed
from torchmatrix.judge.evidence import Evidence, OtherAnswers
from torchmatrix.judge.floats.verdict import Verdict
from torchmatrix.judge.latency import summarise
from torchmatrix.judge.quantized import accuracy_of
from torchmatrix.judge.signatures import clean_message, signature
from torchmatrix.judge.tolerance import NoSuchOutput, Override, Tolerance, by_output
from torchmatrix.judge.verdict import judge_calls, with_score
from torchmatrix.judge.wording import listed
from torchmatrix.records.outcome import EDGE_INPUT, Finding, MetricName, Outcome
from torchmatrix.targets.observation import Observation
from torchmatrix.worker.protocol import LOSSY, MOST_DATA_BYTES, OUTPUTS
from torchmatrix.worker.protocol.arrays import load_samples
from torchmatrix.worker.protocol.messages import Ran, Stop, TieSearch

EDGE_REMEDY = (
    "If the model can meet such inputs, keep them away from it or try another release of the back end. "
    "`edge_inputs: mismatch` in matrix.yaml makes this a failure, and `edge_inputs: off` skips these inputs."
)
_WITHOUT_REFERENCE = Verdict(
    "unverified",
    "It ran, but nothing shows that its outputs are right. Give --reference. "
    "Without one, only newer runtimes are checked, against the oldest that runs it.",
)

SearchTies = Callable[[TieSearch], Mapping[str, OtherAnswers] | None]  # None if the search did not finish


@dataclass(frozen=True)
class Judging:
    """What a verdict needs beyond the files that a cell left."""

    overrides: Sequence[Override]
    allowed: Allowed
    metric: MetricName | None
    is_only_timed: bool
    search_ties: SearchTies
    score_outputs: Callable[[], None]


def outcome_of(seen: Observation, folder: Path, existing: str | None, judging: Judging) -> Outcome:
    ending = seen.ending
    common = _whatever_the_ending(seen)
    if isinstance(ending, Stop):
        if existing and ending.missing_module:
            said = f"The environment {existing} has no module `{ending.missing_module}`, and it is used as it is."
            ending = Stop("unavailable", ending.stage, said)
        outcome = Outcome.model_validate(vars(ending) | common | {"message": clean_message(ending.message)})
        return _signed(outcome, outcome.message or "")
    assert isinstance(ending, Ran)
    try:
        verdict = (
            _verdict(seen, ending, folder, judging) if seen.reference else _without_reference(seen, folder, judging)
        )
    except UnfitData as mistake:
        return Outcome(status="error", stage="compare", message=str(mistake), bad_model_file=True, **common)
    except NoSuchOutput as mistake:
        return Outcome(status="unavailable", stage="compare", message=str(mistake), unknown_name=True, **common)
    parts = {name: part for output, whole in verdict.tolerances.items() for name, part in whole.by_part(output).items()}
    first, times, eager = ending.first_call_ms, ending.times_ms, ending.eager_times_ms
    outcome = Outcome(
        status=verdict.status,
        stage="compare" if verdict.status == "mismatch" else None,
        message=verdict.message,
        max_abs_error=verdict.max_abs_error,
        wrong_outputs=list(verdict.wrong_outputs),
        tolerances=_limits(verdict.tolerances),
        part_tolerances=_limits(parts),
        edge_inputs=verdict.edges.compared,
        outputs_left_out=_left_out(seen),
        # How fast a wrong answer came is not worth showing.
        latency_ms=summarise(first, times, eager) if first and times and verdict.status != "mismatch" else None,
        accuracy=verdict.accuracy,
        generation=verdict.generation,
        lossy=ending.precision in LOSSY,
        transient=bool(verdict.edges.suspects),
        **common,
    )
    outcome.findings += [edge_finding(name, message) for name, message in verdict.edges.differences.items()]
    outcome.message = "\n".join(filter(None, [outcome.message, *_on_uncompared_outputs(seen), *_on_data(seen)])) or None
    if ending.not_run:
        outcome = _only_evaluated(outcome, ending.not_run)
    return _signed(outcome, verdict.fault)


def outcome_of_round(seen: Observation, ran: Ran) -> Outcome:
    """A round only loads and times. Its outputs were checked before the first."""
    latency = summarise(ran.first_call_ms, ran.times_ms, None) if ran.first_call_ms and ran.times_ms else None
    return Outcome(status="pass", latency_ms=latency, **_whatever_the_ending(seen))


def _whatever_the_ending(seen: Observation) -> dict[str, Any]:
    return {
        **seen.facts,
        "ran_on": _ran_on(seen),
        "runtime_packages": seen.remote.packages if seen.remote else {},
        "findings": [Finding(**vars(finding)) for finding in seen.findings],
        "seconds": seen.seconds,
        "clues": seen.clues,
    }


def edge_finding(name: str, message: str) -> Finding:
    return Finding(kind=EDGE_INPUT, source=None, message=message, remedy=EDGE_REMEDY, input=name)


def with_edge_inputs_as_mismatches(outcome: Outcome) -> Outcome:
    found = [finding for finding in outcome.findings if finding.kind == EDGE_INPUT]
    if not found or outcome.failed:
        return outcome
    message = "\n".join(finding.message for finding in found)
    changes = {"status": "mismatch", "stage": "compare", "message": message, "latency_ms": None}
    return _signed(outcome.model_copy(update=changes), " and ".join(str(finding.input) for finding in found))


def _without_reference(seen: Observation, folder: Path, judging: Judging) -> Verdict:
    """Labels can still score it, so that a fall between runtimes shows."""
    if not seen.matched or not (data := read_data(seen, folder, judging.score_outputs)):
        return _WITHOUT_REFERENCE
    own = [dict(zip(seen.matched.outputs, arrays, strict=True)) for arrays in load_samples(folder / OUTPUTS)]
    accuracy = accuracy_of(score_data(data, judging.metric, own, [], []), [], 0)
    return dataclasses.replace(_WITHOUT_REFERENCE, accuracy=accuracy)


def _verdict(seen: Observation, ran: Ran, folder: Path, judging: Judging) -> Verdict:
    """Ties are searched for only where outputs differ."""
    assert seen.reference
    evidence = read_evidence(seen, ran.precision, folder)
    limits = by_output(judging.overrides, list(evidence.eager[0]))

    def with_data(evidence: Evidence) -> Evidence:
        data = read_data(seen, folder, judging.score_outputs)
        return dataclasses.replace(evidence, data=data, is_only_timed=judging.is_only_timed)

    verdict = judge_calls(with_data(evidence), limits, judging.allowed, judging.metric)
    asked: set[str] = set()
    # Edge inputs are compared once the usual ones agree, so they may need a second search.
    while inputs := [name for name in (*verdict.wrong_inputs, *verdict.edges.suspects) if name not in asked]:
        asked.update(inputs)
        found = judging.search_ties(
            TieSearch(
                inputs, verdict.edges.suspects, evidence.precision, evidence.stateful, seen.reference.first_answer
            )
        )
        if found is None and verdict.wrong_inputs:
            raise HarnessError(
                "The outputs differ, and the search for ties that might explain it did not finish. The log says why; "
                f"a larger `timeout` or `memory_gb` may help. {verdict.message}"
            )
        evidence = dataclasses.replace(evidence, other_answers={**evidence.other_answers, **(found or {})})
        verdict = judge_calls(with_data(evidence), limits, judging.allowed, judging.metric)
    return with_score(verdict, with_data(evidence), judging.allowed, judging.metric)


def _on_data(seen: Observation) -> Iterator[str]:
    if calibration := seen.facts.get("calibration"):
        yield f"Calibrated on {calibration}."
    if seen.data and seen.data.limit == "samples":
        yield "Only the start of the data set was scored. `dataset_samples` in matrix.yaml sets how much."
    elif seen.data and seen.data.limit:
        yield f"Only the first {MOST_DATA_BYTES / 1e9:g} GB of the data set were scored, which is the limit."


def _left_out(seen: Observation) -> list[str]:
    places = seen.compared_outputs
    if places is None or not seen.reference:
        return []
    return [name for place, name in enumerate(seen.reference.names[0]) if place not in places]


def _on_uncompared_outputs(seen: Observation) -> Iterator[str]:
    if left_out := _left_out(seen):
        yield f"The artifact does not return {listed(left_out, 'output')} of its reference."
    if seen.compared_outputs is not None and seen.matched and seen.matched.extra_outputs:
        yield f"Not compared, since the reference has none: {', '.join(seen.matched.extra_outputs)}."


def _limits(tolerances: Mapping[str, Tolerance]) -> dict[str, dict[str, float]]:
    return {name: {"atol": tolerance.atol, "rtol": tolerance.rtol} for name, tolerance in tolerances.items()}


def _signed(outcome: Outcome, fault: str) -> Outcome:
    if outcome.failed:
        outcome.signature = signature(outcome.status, outcome.stage, fault)
    return outcome


def _ran_on(seen: Observation) -> dict[str, str]:
    if seen.remote:
        return seen.remote.ran_on | seen.gpu
    here = {name: describe_machine()[name] for name in ("cpu", "os")} if "execution" in seen.facts else {}
    return here | seen.gpu


def _only_evaluated(outcome: Outcome, reason: str) -> Outcome:
    """The runtime has not run, so agreeing is no pass."""
    if outcome.status == "mismatch":
        said = f"{outcome.message}\nThis is torchmatrix's evaluation of the saved program, not the runtime's."
        return outcome.model_copy(update={"message": said})
    if outcome.status == "unverified":
        unproven: dict[str, Any] = {"execution": None, "ran_on": {}, "max_abs_error": None}
        unproven |= {"accuracy": None, "generation": None, "tolerances": {}, "part_tolerances": {}}
        said = f"{reason} Evaluating it proves nothing: {outcome.message}"
        return outcome.model_copy(update={"status": "converted", "message": said, **unproven})
    said = f"{reason} Evaluated by torchmatrix, the saved program agrees with eager torch.\n{outcome.message or ''}"
    return outcome.model_copy(update={"status": "converted", "message": said.strip()})
