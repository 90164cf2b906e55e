"""What to add to the outcome of an artifact that the back end did not export."""

from pathlib import Path

from torchmatrix.judge.signatures import signature
from torchmatrix.plan.cells import Cell
from torchmatrix.records.outcome import Outcome
from torchmatrix.worker.protocol import FOREIGN_ROUTES

_OPTIONS_THAT_APPLY = ("precision", "dynamic", "optimization", "api")


def with_remarks(outcome: Outcome, cell: Cell, compared_with: Cell | None) -> Outcome:
    """`compared_with` is the older runtime that served as the reference, if one did."""
    if outcome.route not in FOREIGN_ROUTES:
        return outcome
    if (
        cell.model.is_artifact
        and cell.target.elsewhere
        and outcome.status == "crash"
        and outcome.execution == "emulated"
    ):
        said = f"{outcome.message}\nWithout torch there is no known-good model to show that the emulator is sound."
        return outcome.model_copy(update={"status": "error", "message": said, "signature": None})
    if outcome.failed and outcome.status != "mismatch":
        return outcome
    if cell.model.is_artifact and outcome.outputs_left_out and not outcome.failed:  # they were recorded from it
        fault = f"The artifact does not return {', '.join(outcome.outputs_left_out)}, which its reference has."
        changes = {"status": "mismatch", "stage": "compare", "message": fault, "latency_ms": None}
        outcome = outcome.model_copy(update={**changes, "signature": signature("mismatch", "compare", fault)})
    remarks = [_in_terms_of_a_recording(outcome.message or "") if cell.model.is_artifact else outcome.message]
    if compared_with:
        main = compared_with.main_package
        remarks.append(f"The reference is its own outputs on {main} {compared_with.versions[main]}.")
    elif cell.model.source.recording and outcome.status == "mismatch":
        remarks.append(f"The reference is {Path(cell.model.source.recording).name}.")
    if idle := [f"`{name}`" for name in cell.options if name not in _OPTIONS_THAT_APPLY]:
        remarks.append(f"torchmatrix did not export this artifact, so {' and '.join(idle)} had no effect.")
    return outcome.model_copy(update={"message": "\n".join(filter(None, remarks)) or None})


def _in_terms_of_a_recording(message: str) -> str:
    for ours, theirs in (
        (" The export example matches, so export may have frozen a value or a branch.", ""),
        ("Draw them at random in inputs(), or give several samples.", "Record or give several samples that differ."),
        ("the export example", "input 1"),
        ("eager torch", "the reference"),
        ("Eager torch", "The reference"),
    ):
        message = message.replace(ours, theirs)
    return message
