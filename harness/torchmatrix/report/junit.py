"""JUnit XML: a test for each cell. It has a failure or an error exactly when the run is not green."""

import io
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from junitparser import Error, Failure, JUnitXml, Skipped, TestCase, TestSuite

from torchmatrix.analysis.signatures import headline
from torchmatrix.errors import printable
from torchmatrix.records import CellResult, Change, Results
from torchmatrix.report import answers
from torchmatrix.report.wording import backend_label, speed_label, stack_label

Result = Error | Failure | Skipped


def render_junit(results: Results) -> str:
    alarms: defaultdict[str, list[Change]] = defaultdict(list)
    for change in results.changes:
        if change.alarming or (results.upgrade and change.kind in ("broke", "changed")):
            alarms[change.after].append(change)
    suites: dict[str, list[TestCase]] = defaultdict(list)
    for cell in results.cells:
        if not cell.context:
            suites[cell.model].append(_case(cell, _result(cell, alarms[cell.id], results)))
    suites["torchmatrix"].append(_whole_run(results))
    report = JUnitXml("torchmatrix")
    for name, cases in suites.items():
        suite = TestSuite(_legal(name))
        suite.add_testcases(cases)
        report.add_testsuite(suite)
    report.update_statistics()
    report.write(written := io.BytesIO())
    return written.getvalue().decode()


def _case(cell: CellResult, result: Result | None) -> TestCase:
    """Named by what was asked for, so that a CI server follows `latest` from release to release."""
    backend = backend_label(cell.backend_title, cell.options, cell.place)
    name = f"{backend}, {stack_label(cell.requested, cell.environment)}"
    case = TestCase(_legal(name), _legal(cell.model), round(cell.seconds, 3))
    case.system_out = _legal("\n".join(_details(cell)))
    if result is not None:
        result.text = _legal(cell.message or "")
        case.result = [result]
    return case


def _result(cell: CellResult, alarms: Sequence[Change], results: Results) -> Result | None:
    said = _legal(headline(cell.message or cell.status))
    if alarms:
        speed = alarms[0].speed
        return Failure(f"{alarms[0].kind}: {speed_label(speed) if speed else said}", alarms[0].kind)
    if cell.unexpected and not (results.upgrade or results.bisections):
        return Failure(said, cell.status)
    if cell.status == "error" and results.exit_code:
        return Error(said, cell.status)
    why = "as in the baseline" if cell.known else "as expected" if cell.expected else ""
    return None if cell.status == "pass" else Skipped(f"{cell.status} {why}".strip() + f": {said}", cell.status)


def _details(cell: CellResult) -> Iterator[str]:
    yield stack_label(cell.axes, cell.environment)
    if cell.flaky:
        yield "Flaky: it comes and goes."
    yield cell.rerun


def _whole_run(results: Results) -> TestCase:
    """For what no cell shows, such as a shard that never arrived."""
    case = TestCase("the run as a whole", "torchmatrix", 0)
    said = _legal(f"{answers.question(results)} {answers.answer(results)[0]}")
    if results.exit_code:
        case.result = [Failure(said) if results.exit_code == 1 else Error(said)]
    return case


def _legal(text: str) -> str:
    """XML cannot hold these even as references."""
    return re.sub("[\ud800-\udfff\ufffe\uffff]", "\N{REPLACEMENT CHARACTER}", printable(text))
