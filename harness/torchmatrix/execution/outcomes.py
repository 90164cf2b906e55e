"""Turns what a worker left behind into an outcome."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torchmatrix.analysis.latency import summarise
from torchmatrix.analysis.signatures import clean_message, signature
from torchmatrix.analysis.verdict import Evidence, judge
from torchmatrix.execution.machine import describe_machine
from torchmatrix.execution.observation import Observation
from torchmatrix.records import Outcome
from torchmatrix.worker import protocol
from torchmatrix.worker.arrays import load_samples


def outcome_of(seen: Observation, folder: Path, override: Mapping[str, float], existing: str | None) -> Outcome:
    common: dict[str, Any] = {
        "route": seen.facts.get("route"),
        "execution": seen.facts.get("execution"),
        "ran_on": _ran_on(seen.facts),
        "runtime_packages": seen.facts.get("runtime_packages", {}),
        "findings": seen.findings,
        "seconds": seen.seconds,
        "clues": seen.facts.get("clues", {}),
    }
    if existing and (module := seen.outcome.get("missing_module")):
        message = f"The environment {existing} has no module `{module}`, and it is used as it is."
        return Outcome(status="unavailable", stage=seen.outcome["stage"], message=message, **common)
    if seen.outcome["status"] != "ran":
        outcome = Outcome.model_validate(seen.outcome | common | {"message": clean_message(seen.outcome["message"])})
        fault = outcome.message or ""
    else:
        verdict = judge(_evidence(seen.facts["reference"], folder, seen.outcome["precision"]), override)
        first, times, eager = (seen.outcome.get(key) for key in ("first_call_ms", "times_ms", "eager_times_ms"))
        outcome = Outcome(
            status=verdict.status,
            stage="compare" if verdict.status == "mismatch" else None,
            message=verdict.message,
            max_abs_error=verdict.max_abs_error,
            wrong_outputs=list(verdict.wrong_outputs),
            tolerances={name: {"atol": t.atol, "rtol": t.rtol} for name, t in verdict.tolerances.items()},
            # How fast a wrong answer came is not worth showing.
            latency_ms=summarise(first, times, eager) if first and times and verdict.status != "mismatch" else None,
            **common,
        )
        fault = verdict.fault
        if reason := seen.outcome.get("not_run"):
            outcome = _only_evaluated(outcome, reason)
    if outcome.failed:
        outcome.signature = signature(outcome.status, outcome.stage, fault)
    return outcome


def _ran_on(facts: Mapping[str, Any]) -> dict[str, str]:
    if "runtime_packages" in facts:
        return dict(facts["ran_on"])
    here = {name: describe_machine()[name] for name in ("cpu", "os") if facts.get("execution")}
    return here | dict(facts.get("ran_on", {}))


def _only_evaluated(outcome: Outcome, reason: str) -> Outcome:
    """The runtime has not run, so agreeing is no pass."""
    if outcome.status == "mismatch":
        said = f"{outcome.message}\nThis is torchmatrix's evaluation of the saved program, not the runtime's."
        return outcome.model_copy(update={"message": said})
    if outcome.status == "unverified":
        unproven: dict[str, Any] = {"execution": None, "ran_on": {}, "max_abs_error": None, "tolerances": {}}
        said = f"{reason} Evaluating it proves nothing: {outcome.message}"
        return outcome.model_copy(update={"status": "converted", "message": said, **unproven})
    said = f"{reason} Evaluated by torchmatrix, the saved program agrees with eager torch.\n{outcome.message or ''}"
    return outcome.model_copy(update={"status": "converted", "message": said.strip()})


def _evidence(reference: Mapping[str, Any], folder: Path, precision: str) -> Evidence:
    eager = zip(reference["names"], load_samples(folder / protocol.EAGER), strict=True)
    return Evidence(
        eager=[dict(zip(names, arrays, strict=True)) for names, arrays in eager],
        eager_again=load_samples(folder / protocol.EAGER_AGAIN)[0],
        eager_float64=load_samples(folder / protocol.EAGER_FLOAT64),
        outputs=load_samples(folder / protocol.OUTPUTS),
        dtypes=reference["dtypes"],
        precision=precision,
        second_size=reference["second_size"],
        inputs_vary=reference["inputs_vary"],
        score_thresholds=reference["score_thresholds"],
        detection_caps=reference["detection_caps"],
    )
