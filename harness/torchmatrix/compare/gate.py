"""The one rule for green, red and unknown. Every exit code, headline, JUnit file and summary comes from `decide`."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from packaging.version import Version

from torchmatrix.compare.changes import judged_neighbours
from torchmatrix.compare.delta import delta_of
from torchmatrix.compare.measures import unmeasured_budgets
from torchmatrix.compare.policy import Weight, weight_of
from torchmatrix.compare.slowdowns import is_worrying
from torchmatrix.compare.supported_range import describe_support
from torchmatrix.compare.upgrade import cut_short, facts_that_weigh, judge_upgrade
from torchmatrix.core.grouping import grouped
from torchmatrix.judge.fault import stops_short
from torchmatrix.judge.wording import (
    MOST_NAMED,
    WORSE,
    backend_of,
    counted,
    day,
    deeds_label,
    listed,
    stack_label,
    versions_label,
)
from torchmatrix.records.cell import CellResult
from torchmatrix.records.changes import BASELINE, Change
from torchmatrix.records.diagnoses import Bisection
from torchmatrix.records.outcome import NO_VERDICT, Status
from torchmatrix.records.results import Colour, Decision, Results, UpgradeVerdict

OK, FAILED, MISUSED, NO_ANSWER, INTERRUPTED = 0, 1, 2, 3, 130
VERDICTS: dict[Colour, UpgradeVerdict] = {"green": "safe", "red": "unsafe", "unknown": "unknown"}
NOT_CHECKED: tuple[Status, ...] = ("converted", "unverified", "unavailable")
_EXIT_CODES: dict[Colour, int] = {"green": OK, "red": FAILED, "unknown": NO_ANSWER}


class _Deed(NamedTuple):
    text: str
    is_new: bool


def decide(results: Results) -> Decision:
    if results.upgrade:
        decision = _of_upgrade(results)
    elif results.bisections:
        decision = _of_bisections(results.bisections)
    elif results.support:
        decision = _of_support(results)
    else:
        decision = _of_run(results)
    if misused := results.misused:
        said = f"Unknown: a mistake in a model file or an option stopped {counted(len(misused), 'cell')}."
        decision = decision.model_copy(update={"colour": "unknown", "exit_code": MISUSED, "answer": said})
    if results.interrupted:
        decision = _stopped_early(decision, len(results.not_run))
    return decision


def decide_on_fixes(results: Results) -> Decision:
    """The answer of `fix`. The run's own stays as it is, since its cells have not changed."""
    question, of_run, failing = "Is there a fix?", decide(results), results.to_fix
    if of_run.exit_code in (MISUSED, INTERRUPTED):
        return of_run.model_copy(update={"question": question, "colour": "unknown"})
    cured = {fix.cell for fix in results.fixes if not fix.partial}
    if left := [cell.id for cell in failing if cell.id not in cured]:
        answer = (
            f"Only for {len(failing) - len(left)} of {len(failing)} failing cells."
            if left != [cell.id for cell in failing]
            else "None was found."
        )
        return _decision(question, "red", answer, red_cells=left)
    if gap := _why_no_answer(results, [cell for cell in results.cells if not cell.context]):
        return _decision(question, "unknown", f"Unknown: {gap}.")
    if not failing:
        return _decision(question, "green", "None is needed: no cell fails.")
    return _decision(
        question, "green", "Yes." if len(failing) == 1 else f"Yes, for each of the {len(failing)} failing cells."
    )


def _stopped_early(decision: Decision, not_run: int) -> Decision:
    """The decision after an interruption. What was found to be wrong stays red, and nothing else is claimed."""
    stopped = f"stopped early, with {counted(not_run, 'cell')} to go." if not_run else "stopped early."
    if decision.colour == "red":
        changes = {"answer": f"{decision.answer} The run {stopped}"}
    else:
        changes = {"answer": f"Unknown: the run {stopped}", "colour": "unknown"}
    return decision.model_copy(update={**changes, "exit_code": INTERRUPTED})


def _decision(
    question: str, colour: Colour, answer: str, reasons: Sequence[str] = (), red_cells: Sequence[str] = ()
) -> Decision:
    decision = Decision(question=question, colour=colour, answer=answer, exit_code=_EXIT_CODES[colour])
    decision.reasons, decision.red_cells = list(reasons), list(dict.fromkeys(red_cells))
    return decision


def _of_upgrade(results: Results) -> Decision:
    assert results.upgrade
    upgrade, by_id = results.upgrade, results.by_id
    pairs = [(by_id[before], by_id[after]) for before, after in upgrade.pairs]
    question = f"Can I upgrade {upgrade.title}?"
    if upgrade.unchanged and not results.cells and not results.interrupted:
        said = "No selected cell gets another package or file, so none was run."
        return _decision(question, "green", "Safe: nothing that the models use changes.", [said])
    colour, reasons = judge_upgrade(pairs, results)
    answer = f"{VERDICTS[colour].title()}."
    if colour == "green" and (unchecked := _not_checked([after for _, after in pairs])):
        answer = f"Safe, but {unchecked}."
    worse = [after.id for before, after in pairs if facts_that_weigh(delta_of(before, after), "red")]
    return _decision(question, colour, answer, reasons, [*_made_red(results), *worse])


def _of_bisections(bisections: Sequence[Bisection]) -> Decision:
    found = [bisection for bisection in bisections if bisection.after]
    spans = dict.fromkeys(
        " or ".join([*one.hidden, str(one.after)]) + ("" if one.confirmed else " (not confirmed)") for one in found
    )
    certain = found and all(one.confirmed for one in bisections if one.after or one.flaky)
    return _decision(
        f"Which release of {bisections[0].package}?",
        "green" if certain else "unknown",
        f"{'; '.join(spans) or 'None was found'}.",
        [bisection.summary for bisection in sorted(bisections, key=lambda one: not one.after)],
    )


def _of_support(results: Results) -> Decision:
    reasons = [sentence for one in results.support for sentence in describe_support(one)]
    reasons += [
        f"Only the runtime's {one.package} was varied, not the export's." for one in results.support if one.as_runtime
    ]
    if converted := sum(cell.status == "converted" for cell in results.cells):
        reasons.append(f"{counted(converted, 'cell')} only converted, since the runtime cannot run on this machine.")
    first = results.support[0]
    question = "Are the declared bounds true?" if first.declared else f"Which releases of {first.package} work?"
    colour, answer = _answer_on_support(results)
    red = [cell.id for cell in results.cells if cell.unexpected] if colour == "red" else []
    return _decision(question, colour, answer, reasons, red)


def _answer_on_support(results: Results) -> tuple[Colour, str]:
    found = results.support[0]
    bounds = results.support if found.declared else []
    if untrue := [f"{one.package}{one.declared}" for one in bounds if one.fails]:
        return "red", f"No: {' and '.join(untrue)} allows a release that fails."
    if errors := sum(cell.status == "error" for cell in results.cells):
        return "unknown", f"Unknown: {counted(errors, 'cell')} ended in an error of torchmatrix or this machine."
    if unproven := [f"{one.package}{one.declared}" for one in bounds if one.no_answer]:
        return "unknown", f"Unknown: a bound of {' and '.join(unproven)} did not run."
    if bounds:
        return "green", "Yes."
    if found.specifier:
        return "green", f"{found.package}{found.specifier}"
    return ("red", "None of those tried.") if found.fails else ("unknown", "Unknown: none gave an answer.")


def _of_run(results: Results) -> Decision:
    cells = [cell for cell in results.cells if not cell.context]
    pairs = [(older, newer) for older, newer, _ in judged_neighbours(results.cells)]
    question = _question(results, cells, pairs)
    red = [cell.id for cell in cells if cell.unexpected] + _made_red(results)
    lacking = f"{', '.join(results.missing)} did not arrive"
    if red or results.dropped:
        answer = _new_since_baseline(results) if results.baseline else _what_is_wrong(results, pairs)
        also = f" Also, {lacking}." if results.missing else ""
        return _decision(question, "red", f"{answer}.{also}", _dropped(results.dropped), red)
    if gap := lacking if results.missing else _why_no_answer(results, cells):
        return _decision(question, "unknown", f"Unknown: {gap}.")
    colour, answer = _nothing_new(results, cells) if results.baseline else _nothing_wrong(results, cells, pairs)
    # Cells that cannot be checked here, and failures under `expected:`, fail no run. `require:` is for that.
    return _decision(question, colour, f"{answer}.").model_copy(update={"exit_code": OK})


def _made_red(results: Results) -> list[str]:
    return [change.after for change in results.changes if weight_of(change, results) == "red"]


def _question(results: Results, cells: Sequence[CellResult], pairs: Sequence[tuple[CellResult, CellResult]]) -> str:
    if results.baseline:
        return f"Anything new since the baseline of {day(results.baseline.started)}?"
    if pairs:
        return f"Can I upgrade{_span_of(pairs)}?"
    stacks = {stack_label(cell.axes, cell.environment) for cell in cells}
    return f"Does it work on {stacks.pop()}?" if len(stacks) == 1 else "Does it work?"


def _span_of(pairs: Sequence[tuple[CellResult, CellResult]]) -> str:
    """As in ` torch from 1.11.0 to 1.12.1`. Empty if they differ only in a package that one side does not name."""
    versions = grouped((name, cell.axes[name]) for pair in pairs for name in _axes_between(*pair) for cell in pair)
    ends = {name: sorted(set(own), key=Version) for name, own in versions.items()}
    spans = [f"{name} from {own[0]} to {own[-1]}" for name, own in ends.items()]
    return f" {listed(spans, 'package')}" if spans else ""


def _axes_between(older: CellResult, newer: CellResult) -> list[str]:
    moved = [name for name, version in newer.axes.items() if older.axes.get(name, version) != version]
    return ["torch"] if "torch" in moved else moved  # torchvision goes with it


def _why_no_answer(results: Results, cells: Sequence[CellResult]) -> str | None:
    if all(cell.status in NO_VERDICT for cell in cells):
        return "no cell could be run"
    if errors := sum(cell.status == "error" for cell in cells):
        return f"{counted(errors, 'cell')} ended in an error of torchmatrix or this machine. Nothing else newly failed"
    if errors := sum(test.status == "error" for cell in cells for test in cell.tests):
        return f"{counted(errors, 'test')} got no verdict. Nothing else newly failed"
    if results.baseline and not results.baseline.overlaps:
        return "the baseline has none of the selected cells. To run them without it, add --no-history"
    return None


def _what_is_wrong(results: Results, pairs: Sequence[tuple[CellResult, CellResult]]) -> str:
    if worse := _what_got_worse(results, "red", "cell"):
        return f"No: {worse}"
    unexpected = [cell for cell in results.cells if cell.unexpected]
    if all(cell.over_budget and not cell.fails_newly and not cell.misses_requirement for cell in unexpected):
        return f"No: {_named(unexpected)} went over budget"
    where = listed((versions_label(cell.axes) for cell in unexpected), "version", "; ")
    if pairs and all(cell.failed and _works_later(cell, pairs) for cell in unexpected):
        return f"Upgrading helps: {_named(unexpected)} failed, but only with {where}"
    said = f"{_named(unexpected)} did not pass"
    return f"Not yet: {said} with {where}" if pairs else f"No: {said}"


def _named(cells: Sequence[CellResult]) -> str:
    models, backends = [cell.model for cell in cells], [cell.backend_title for cell in cells]
    is_each_on_each = len(set(zip(models, backends, strict=True))) == len(set(models)) * len(set(backends))
    if is_each_on_each:
        return f"{listed(models, 'model')} on {listed(backends, 'back end')}"
    names = dict.fromkeys(f"{cell.model} on {cell.backend_title}" for cell in cells)
    return listed(names, "cell") if len(names) <= MOST_NAMED else counted(len(cells), "cell")


def _works_later(cell: CellResult, pairs: Sequence[tuple[CellResult, CellResult]]) -> bool:
    later = [newer for older, newer in pairs if older is cell]
    working = [one for one in later if one.works and not stops_short(one, cell)]
    return bool(working) or any(_works_later(one, pairs) for one in later if one.failed)


def _worse_by_cell(results: Results, *weights: Weight) -> dict[str, list[Change]]:
    weighty = (one for one in results.changes if one.kind in WORSE and weight_of(one, results) in weights)
    return grouped((change.after, change) for change in weighty)


def _what_got_worse(results: Results, *weights: Weight) -> str:
    """Which models, on which back ends, did what with which versions."""
    by_id, worse = results.by_id, _worse_by_cell(results, *weights)
    said = []
    for deeds, names in grouped((deeds_label(c.kind for c in own), name) for name, own in worse.items()).items():
        changes = [change for name in names for change in worse[name] if change.axis != BASELINE]
        versions = (_version_label(by_id[change.after], change.axis) for change in changes)
        where = f" with {listed(versions, 'newer version')}" if changes else ""
        said.append(f"{_named([by_id[name] for name in names])} {deeds}{where}")
    return "; ".join(said)


def _version_label(cell: CellResult, axis: str) -> str:
    return versions_label({axis: cell.axes[axis]} if axis in cell.axes else cell.axes)


def _new_since_baseline(results: Results) -> str:
    """Each cell is counted once, with all that it did."""
    assert results.baseline
    if results.dropped and not results.baseline.overlaps:
        return "Yes: this run has none of the baseline's cells"
    worse, counterparts = _worse_by_cell(results, "red"), results.counterparts
    counts = Counter(_deeds(cell, worse.get(cell.id, []), counterparts.get(cell.id)) for cell in results.cells)
    counts[_Deed("of the baseline left the matrix", True)] = len(results.dropped)
    deeds = [deed for deed, count in counts.items() if deed.text and count]
    deeds.sort(key=lambda deed: (not deed.text.startswith("newly"), not deed.is_new))
    lead = "Yes" if any(deed.is_new for deed in deeds) else "Nothing new, but still red"
    return f"{lead}: {'; '.join(_some((counts[deed], deed.text)) for deed in deeds)}"


def _deeds(cell: CellResult, worse: Sequence[Change], old: CellResult | None) -> _Deed:
    deeds = [_Deed("newly failed", True)] if cell.unexpected and cell.fails_newly else []
    deeds += [_Deed(deeds_label(change.kind for change in worse), True)] if worse else []
    if cell.unexpected and cell.misses_requirement and not deeds:
        if old and old.misses_requirement and (old.status, old.signature) == (cell.status, cell.signature):
            deeds.append(_Deed("under `require:` still did not pass", False))
        else:
            deeds.append(_Deed("under `require:` did not pass", True))
    if cell.unexpected and cell.over_budget:
        if old and set(cell.over_budget) <= set(old.over_budget):
            deeds.append(_Deed("stayed over budget", False))
        else:
            deeds.append(_Deed("went over budget", True))
    return _Deed(" and ".join(deed.text for deed in deeds), any(deed.is_new for deed in deeds))


def _dropped(cells: Sequence[CellResult]) -> list[str]:
    """One sentence if its lists take in no cell that still runs, and otherwise one for each place."""
    places = grouped((_place_of(cell), cell) for cell in cells)
    combinations = len({cell.model for cell in cells}) * math.prod(len(set(part)) for part in zip(*places, strict=True))
    said = []
    for group in [cells] if cells and len(cells) == combinations else places.values():
        backends, stacks, machines = zip(*map(_place_of, group), strict=True)
        said.append(
            f"No longer checked: {listed((cell.model for cell in group), 'model')} on {listed(backends, 'back end')} "
            f"({listed(stacks, 'version', '; ')}), from {listed(machines, 'machine')}."
        )
    return cut_short(said)


def _place_of(cell: CellResult) -> tuple[str, str, str]:
    return backend_of(cell, cell.target), stack_label(cell.axes, cell.environment), cell.machine


def _nothing_wrong(
    results: Results, cells: Sequence[CellResult], pairs: Sequence[tuple[CellResult, CellResult]]
) -> tuple[Colour, str]:
    unchecked, doubts = _not_checked(cells) or _budgets_not_checked(cells), _doubts(results)
    if worse := _what_got_worse(results, "doubt", "cell"):
        by_id = results.by_id
        is_expected = any(by_id[change.after].expected for change in results.changes)
        why = ", which the matrix file lists as expected" if is_expected else ""
        also = f". Also, {unchecked}" if unchecked else ""
        return "unknown", f"Check first: {worse}{why}{also}"
    passed, failed = sum(cell.status == "pass" for cell in cells), sum(cell.failed for cell in cells)
    facts = " and ".join(filter(None, [_some((passed, "passed"), (failed, "failed as expected"), *doubts), unchecked]))
    if unchecked or not passed:
        return "unknown", f"{'In part' if passed else 'Unknown'}: {facts}"
    if failed or _some(*doubts):
        return "green", f"Nothing unexpected: {facts}"
    return "green", "Yes: every cell passed on every version" if pairs else "Yes: every cell passed"


def _nothing_new(results: Results, cells: Sequence[CellResult]) -> tuple[Colour, str]:
    failing = (sum(cell.failed for cell in cells), "failed as accepted or expected")
    if regressed := _what_got_worse(results, "doubt"):
        return "unknown", f"Check first: {regressed}"
    unchecked = _not_checked(cells) or _budgets_not_checked(cells)
    caveats = " and ".join(filter(None, [_some(failing, *_doubts(results)), unchecked]))
    checked = any(cell.status not in NOT_CHECKED for cell in cells)
    return "green" if checked else "unknown", f"No, but {caveats}" if caveats else "No"


def _not_checked(cells: Sequence[CellResult]) -> str:
    unchecked = [cell for cell in cells if cell.status in NOT_CHECKED]
    if not unchecked:
        return ""
    counts = Counter(cell.status for cell in unchecked)
    if list(counts) == ["converted"]:
        why = f"{listed((cell.backend_title for cell in unchecked), 'back end')} can convert here, but not run"
    else:
        why = ", ".join(f"{counts[status]} {status}" for status in NOT_CHECKED if status in counts)
    return f"{counted(len(unchecked), 'cell')} {'was' if len(unchecked) == 1 else 'were'} not checked ({why})"


def _budgets_not_checked(cells: Sequence[CellResult]) -> str:
    return _some((sum(bool(unmeasured_budgets(cell)) for cell in cells), "had a budget that could not be checked"))


def _doubts(results: Results) -> list[tuple[int, str]]:
    slow = {check.after for check in results.speed_checks if is_worrying(check)}
    return [(sum(cell.flaky for cell in results.cells), "proved flaky"), (len(slow), "may be slower")]


def _some(*facts: tuple[int, str]) -> str:
    return " and ".join(f"{counted(count, 'cell')} {words}" for count, words in facts if count)
