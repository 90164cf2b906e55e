"""Whether a change comes from the model's own files, by swapping those between its two sides."""

import dataclasses

from torchmatrix.compare.changes import edited_files
from torchmatrix.diagnosis.trials import Case, experiment_on
from torchmatrix.plan.cells import Cell


def blame_an_edit(case: Case, other: Cell) -> bool:
    """False if the files are the same, or if the failure stays with the packages."""
    failing = case.cell
    if failing.model.source == other.model.source:
        return False
    edited_other = dataclasses.replace(with_files_of(failing, other), references=failing.references)
    taken_out, put_in = case.attempt_all(
        [
            experiment_on(with_files_of(other, failing), "with the other side's files"),
            experiment_on(edited_other, "the other side, with these files"),
        ]
    )
    if taken_out.shows:
        return False
    edited = edited_files(taken_out.result, case.whole.result) or ["the project's files"]
    if put_in.shows:
        case.diagnosis.edited, case.diagnosis.confirmed = edited, True
        said = f"Confirmed. Those files bring the {case.trouble} to the other side's packages too."
        case.say("Cause", f"An edit to {', '.join(edited)}. {said}")
        return True
    if taken_out.shows is False:
        case.say(
            "Cause", f"It also takes an edit to {', '.join(edited)}: without that, these packages do not bring it."
        )
    # From here on only packages differ, so that each swap tries them on the files that can show the failure.
    case.other = edited_other
    return False


def with_files_of(giver: Cell, cell: Cell) -> Cell:
    files = {
        name: getattr(giver.model, name)
        for name in ("source", "samples", "spare_samples", "dataset", "depends_on", "artifact_files")
    }
    return cell.with_spec(model=dataclasses.replace(cell.model, **files))
