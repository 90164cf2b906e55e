"""Diagnoses each failure of each model, for as long as the budget lasts."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

from torchmatrix.compare.changes import news_among, without_echoes
from torchmatrix.compare.measures import MeasureFault
from torchmatrix.core.processes import OutOfTime
from torchmatrix.diagnosis.blame.swaps import blame
from torchmatrix.diagnosis.budget import FIX, Turn, take_turns
from torchmatrix.diagnosis.fixes.borrowed import is_a_method_of
from torchmatrix.diagnosis.fixes.find import find_fix
from torchmatrix.diagnosis.joining import RERUN
from torchmatrix.diagnosis.known_failures import advice_for
from torchmatrix.diagnosis.locate import add_blockers_line, locate
from torchmatrix.diagnosis.releases.way_out import (
    way_out_by_back_end,
    way_out_by_blamed_package,
    way_out_by_models_packages,
)
from torchmatrix.diagnosis.repro.reproduce import reproduce, write_report_for_upstream
from torchmatrix.diagnosis.suites import cut_down, faults_of, where_statement
from torchmatrix.diagnosis.trials import Case, TrialRunner, experiment_on
from torchmatrix.judge.fault import Fault
from torchmatrix.judge.suites import described
from torchmatrix.judge.wording import figures_label, noun_of, outcome_label, subject, versions_of
from torchmatrix.plan.cells import Cell
from torchmatrix.records.cell import CellResult, line_of
from torchmatrix.records.changes import BASELINE, REGRESSIONS, Change
from torchmatrix.records.diagnoses import Diagnosis, Statement
from torchmatrix.records.results import Results
from torchmatrix.records.suites import TestResult
from torchmatrix.worker.protocol.requests import Probe


@dataclass(frozen=True, eq=False)
class Question:
    """A failure to explain."""

    failing: CellResult
    other: CellResult | None
    diagnosis: Diagnosis
    measure: MeasureFault | None = None  # for a regression in accuracy, size or memory
    tests: Sequence[TestResult] = ()  # those to follow, if the cell has tests


def questions_about(results: Results, only: str | None = None) -> list[Question]:
    """One question for each failure of a model: changes for the worse, then other unexpected failures, then fixes."""
    by_id = results.by_id
    told = without_echoes(results.changes) if only else news_among(results.changes)
    # Where the baseline had the same packages, it is the model that changed, and no swap can show that.
    changes = [change for change in told if change.packages or change.axis != BASELINE]
    worse = [(c.kind, by_id[c.after], by_id[c.before]) for c in changes if (c.fact or c.kind) in ("broke", "changed")]
    fixed = [(c.kind, by_id[c.before], by_id[c.after]) for c in changes if c.kind == "fixed" and c.axis != BASELINE]
    red = (cell for cell in results.cells if not cell.context and (cell.fails_newly or cell.misses_requirement))
    alone = [cell for cell in (results.cells if only else () if results.upgrade else red) if cell.failed]
    groups: dict[object, list[tuple[str, CellResult, CellResult | None, list[TestResult]]]] = {}
    for kind, cell, other in (*worse, *(("fails", cell, None) for cell in alone), *fixed):
        if only in (None, cell.id):
            for tests in faults_of(cell, other, excused_too=bool(only or other)) if cell.tests else [[]]:
                # Another model or recipe has its own line and its own fix, whatever its error says.
                signature = tests[0].signature if tests else cell.signature
                cause = (signature, line_of(cell.model, cell.backend, cell.options, cell.target))
                groups.setdefault(cause, []).append((kind, cell, other, tests))
    only_edited = {c.after: c.edited for c in results.changes if c.axis == BASELINE and c.edited and not c.packages}
    questions = []
    for group in groups.values():
        # Where the fault is also seen to end, that side serves for comparison. Then the quickest.
        kind, cell, other, tests = min(
            group, key=lambda e: (not e[2], e[0] == "fixed", bool(e[1].environment), e[1].seconds)
        )
        members = [member for _, member, _, _ in group]
        diagnosis = _new_diagnosis(kind, cell, other, cell.message or cell.status, members, tests)
        if not other and (files := only_edited.get(cell.id)):
            said = (
                f"An edit to {', '.join(files)}. The baseline ran on the same packages and did not have this failure."
            )
            diagnosis.statements.append(Statement(topic="Cause", text=said))
        questions.append(Question(cell, other, diagnosis, tests=tests))
    return questions + _questions_on_measures([c for c in changes if only in (None, c.after)], by_id)


def question_on(cell: CellResult) -> Question:
    """The question about one failing cell, whatever its neighbours do."""
    tests = [test for test in cell.tests if test.failed]
    diagnosis = _new_diagnosis("fails", cell, None, cell.message or cell.status, [cell], tests)
    return Question(cell, None, diagnosis, tests=tests)


def _questions_on_measures(changes: Sequence[Change], by_id: Mapping[str, CellResult]) -> list[Question]:
    questions: dict[object, Question] = {}
    for change in changes:
        before, after = by_id[change.before], by_id[change.after]
        if change.figures and change.kind in REGRESSIONS:
            diagnosis = _new_diagnosis(change.kind, after, before, figures_label(change.figures), [after])
            measure = MeasureFault(after, before, kind=change.kind, figures=change.figures)
            questions.setdefault((after.id, change.kind), Question(after, before, diagnosis, measure))
    return list(questions.values())


def _new_diagnosis(
    kind: str,
    cell: CellResult,
    other: CellResult | None,
    message: str,
    members: Sequence[CellResult],
    tests: Sequence[TestResult] = (),
) -> Diagnosis:
    ids = list(dict.fromkeys(one.id for one in members))
    named = f"{subject(cell)} with {versions_of(cell)}" if ids[1:] else subject(cell)  # only that one is run
    cells = {"cell": cell.id, "cells": ids, "other_side": other and other.id}
    diagnosis = Diagnosis.model_validate({**cells, "kind": kind, "subject": named, "message": message})
    if tests:
        diagnosis.tests, diagnosis.source = [test.id for test in tests], tests[0].source
        diagnosis.message = described(tests[0])
    return diagnosis


def open_case(runner: TrialRunner, question: Question, cells: Mapping[str, Cell]) -> Case:
    failing, other = question.failing, question.other
    fault = question.measure or Fault(failing, other, tests=question.tests)
    cell, other_cell = (cut_down(cells[side.id], question.tests) if side else None for side in (failing, other))
    assert cell
    case = Case(runner, cell, other_cell, fault, question.diagnosis)
    if question.tests:
        case.say("Where", where_statement(question.tests))
    for advice in advice_for(failing):
        case.say("Advice", advice)
    return case


def run_again(case: Case) -> None:
    probe = Probe(lists_calls=True) if _suits(FIX, case) and not case.cell.model.is_suite else None
    (again,) = case.attempt_all([experiment_on(case.cell, "the same cell again", probe)], fresh=True)
    case.whole = case.smallest = again
    if again.shows:
        return
    case.closed = True
    case.diagnosis.flaky = again.result.status not in ("error", "unavailable")
    case.diagnosis.statements = [said for said in case.diagnosis.statements if said.topic != "Cause"]
    noun = noun_of(case.diagnosis)
    why = f" Either the {case.trouble} comes and goes, or {noun} has been edited." if case.diagnosis.flaky else ""
    said = f"when run again, {noun} {outcome_label(again.result)}.{why}"
    if case.earlier and any(trial.shows for trial in case.earlier.evidence):  # what was found then still stands
        case.leave_undone([RERUN], said)
    else:
        case.say("Cause", f"Not confirmed: {said}")


def search_a_fix(case: Case) -> None:
    finished = False
    try:
        find_fix(case)
        finished = True
    finally:
        is_sound = finished and all(trial.status != "error" for trial in case.diagnosis.evidence)
        _defer_to_earlier_attempts(case, is_sound)


def _defer_to_earlier_attempts(case: Case, is_sound: bool) -> None:
    """Takes back what a poorer search for a fix has said, so that an earlier `explain` keeps its findings."""
    old, new, results = case.earlier, case.diagnosis, case.runner.results
    if not old:
        return
    was_proved = results and any(fix.cell == new.cell and not fix.partial for fix in results.fixes)
    is_poorer = not (case.fix and not case.fix.partial) and (was_proved or not is_sound)
    dropped = {"Fix"} if is_poorer and any(said.topic == "Fix" for said in old.statements) else set()
    if old.blockers and (dropped or not is_sound) and len(new.blockers) <= len(old.blockers):
        dropped.add("Blocker")
        new.blockers = []
    new.statements = [said for said in new.statements if said.topic not in dropped]


# In the order of their first turns. A step that is cut off is called again, so it must allow that.
STEPS: list[tuple[str, Callable[[Case], None]]] = [
    (RERUN, run_again),
    (FIX, search_a_fix),
    ("locate", locate),
    ("blame", blame),
    ("repro", reproduce),
    ("way-out", way_out_by_back_end),
    ("way-out", way_out_by_models_packages),
    ("way-out", way_out_by_blamed_package),
]
# They build on the other steps, and may install many releases.
_FURTHER_SEARCHES = (way_out_by_models_packages, way_out_by_blamed_package)


def diagnose(cases: Sequence[Case], seconds: float, skipped: Collection[str], save: Callable[[], None]) -> None:
    """Fills in each case's diagnosis. Ctrl-C passes through, once what was found is kept."""
    turns: list[Turn] = []
    for name, step in STEPS:
        for case in (case for case in cases if name not in skipped and _suits(name, case)):
            rerun = [turn for turn in turns if turn.case is case and turn.name == RERUN]
            methods = [turn for turn in turns if turn.name == name == FIX and is_a_method_of(case.cell, turn.case.cell)]
            turns.append(Turn(name, step, case, [*rerun, *methods], can_wait=step in _FURTHER_SEARCHES))
    reason = "it was interrupted"
    try:
        take_turns(turns, seconds, save)
    except OutOfTime:
        reason = f"the budget of {seconds:g} s ran out. Run it again with a larger --budget; finished trials are cached"
    finally:
        for case in cases:
            _say_what_is_left(case, [turn.name for turn in turns if turn.case is case and turn.is_open], reason)
            add_blockers_line(case)
            write_report_for_upstream(case)


def _say_what_is_left(case: Case, steps: Sequence[str], reason: str) -> None:
    left = list(dict.fromkeys(steps))
    if FIX in left and case.fix and not case.fix.partial:
        left.remove(FIX)
        case.leave_undone([FIX], f"it is proved, but its script or its list of blockers is unfinished, since {reason}.")
    if left:
        case.leave_undone(left, f"{reason}.")


def _suits(step: str, case: Case) -> bool:
    """Whether the step applies. A fix needs no way out, and a script has no second environment to show a shift."""
    if case.diagnosis.kind == "shifted":
        return step in ("rerun", "blame")
    if case.diagnosis.kind in REGRESSIONS:
        return step in ("rerun", "blame", "way-out")
    if case.diagnosis.kind == "fixed":
        return step in ("rerun", "blame") or (step == "locate" and not case.cell.model.is_suite)
    if case.cell.model.is_suite:
        # Only another release can fix a test, and a fix is for the whole cell. Otherwise a way out finds that release.
        is_whole = sum(test.failed for test in case.fault.example.tests) == len(case.diagnosis.tests)
        return step in ("rerun", "blame", "way-out") or (step == FIX and is_whole and not case.other)
    return True
