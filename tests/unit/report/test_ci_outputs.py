import csv
import io
import itertools
from typing import get_args
from xml.etree import ElementTree

from markdown_it import MarkdownIt

from support.records import cell, results
from torchmatrix.compare.gate import decide
from torchmatrix.records.diagnoses import Bisection
from torchmatrix.records.outcome import Status
from torchmatrix.report.cells_frame import render_csv
from torchmatrix.report.junit import render_junit
from torchmatrix.report.markdown import MOST_CHARACTERS, render_markdown
from torchmatrix.report.next_steps import Commands

AWKWARD = '=1+1 | <img src=x> ]]> `` *b* [a](http://x) @someone #12 "q",\x00\x1b[31m\n# next'


def awkward_run():
    return results(cell("1.0", model=AWKWARD, id="a"), cell("2.0", "fail", AWKWARD, model=AWKWARD, id="b"))


def test_junit_is_red_exactly_when_the_run_is():
    for statuses in itertools.product(get_args(Status), repeat=2):
        run = results(*(cell(torch, status, status) for torch, status in zip("12", statuses, strict=True)))
        tags = {element.tag for element in ElementTree.fromstring(render_junit(run)).iter()}
        assert bool(tags & {"failure", "error"}) == bool(decide(run).exit_code)


def test_only_a_pass_is_a_passing_test():
    for status in get_args(Status):
        case = ElementTree.fromstring(render_junit(results(cell("1", status, status)))).find(".//testcase")
        assert ([child.tag for child in case] == ["system-out"]) == (status == "pass")


def test_text_stays_text_in_xml():
    assert "<img src=x> ]]>" in ElementTree.fromstring(render_junit(awkward_run())).find(".//failure").text


def test_text_stays_text_in_a_spreadsheet():
    rows = list(csv.DictReader(io.StringIO(render_csv(awkward_run()))))
    assert [row["status"] for row in rows] == ["pass", "fail"]
    assert rows[1]["message"].startswith("'=1+1") and rows[1]["model"].startswith("'=1+1")


def test_text_stays_text_in_markdown():
    html = MarkdownIt().enable("table").render(render_markdown(awkward_run(), Commands()))
    assert not [tag for tag in ("<img", "<a ", "<em>", "<h1>") if tag in html]
    assert html.count("<td>") == 2 * 3


def test_a_large_summary_fits_a_comment():
    cells = (cell("1.0", "fail", f"fault {'x' * (n % 200)}", model=f"model_{n}") for n in range(2000))
    assert len(render_markdown(results(*cells), Commands())) < MOST_CHARACTERS + 100


def test_a_release_that_a_bisection_stepped_over_is_no_error():
    run = results(cell("1"), cell("2", "error", "network"), cell("3", "fail", "no"))
    run.bisections = [Bisection(package="torch", subject="net", before="1", after="3", confirmed=True)]
    assert (decide(run).exit_code, "<error" in render_junit(run)) == (0, False)


def test_an_expected_failure_that_only_converted_may_not_be_gone():
    for status, doubted in (("pass", False), ("converted", True)):
        run = results(cell("1", status, listed_under=["1 (why)"]))
        run.no_longer_failing = ["1 (why)"]
        assert ("may still fail where they run" in render_markdown(run, Commands())) == doubted
