"""Turns what a worker left behind into an outcome."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from torchmatrix.analysis.latency import summarise
from torchmatrix.analysis.signatures import clean_message, signature
from torchmatrix.analysis.tolerance import Array
from torchmatrix.analysis.verdict import Evidence, judge
from torchmatrix.execution.supervisor import Observation
from torchmatrix.records import Outcome
from torchmatrix.worker import protocol


def outcome_of(seen: Observation, folder: Path, override: Mapping[str, float], existing: str | None) -> Outcome:
    common: dict[str, Any] = {
        "route": seen.facts.get("route"),
        "execution": seen.facts.get("execution"),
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
        times = (seen.outcome[key] for key in ("first_call_ms", "times_ms", "eager_times_ms"))
        outcome = Outcome(
            status=verdict.status,
            stage="compare" if verdict.status == "mismatch" else None,
            message=verdict.message,
            max_abs_error=verdict.max_abs_error,
            wrong_outputs=list(verdict.wrong_outputs),
            tolerances={name: {"atol": t.atol, "rtol": t.rtol} for name, t in verdict.tolerances.items()},
            # How fast a wrong answer came is not worth showing.
            latency_ms=None if verdict.status == "mismatch" else summarise(*times),
            **common,
        )
        fault = verdict.fault
    if outcome.failed:
        outcome.signature = signature(outcome.status, outcome.stage, fault)
    return outcome


def _evidence(reference: Mapping[str, Any], folder: Path, precision: str) -> Evidence:
    eager = zip(reference["names"], _samples(folder / protocol.EAGER), strict=True)
    return Evidence(
        eager=[dict(zip(names, arrays, strict=True)) for names, arrays in eager],
        eager_again=_samples(folder / protocol.EAGER_AGAIN)[0],
        eager_float64=_samples(folder / protocol.EAGER_FLOAT64),
        outputs=_samples(folder / protocol.OUTPUTS),
        dtypes=reference["dtypes"],
        precision=precision,
        second_size=reference["second_size"],
        inputs_vary=reference["inputs_vary"],
        score_thresholds=reference["score_thresholds"],
        detection_caps=reference["detection_caps"],
    )


def _samples(path: Path) -> list[list[Array]]:
    with np.load(path, allow_pickle=False) as arrays:
        return [
            [arrays[protocol.array_key(sample, index)] for index in range(count)]
            for sample, count in enumerate(arrays["counts"])
        ]
