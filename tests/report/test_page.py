from html.parser import HTMLParser

import pytest

from support.records import cell, results
from support.runs import write_files
from torchmatrix.report.answers import answer
from torchmatrix.report.files import write_report
from torchmatrix.report.grid import lay_out
from torchmatrix.report.news import sentences


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_sentences_come_worst_first():
    found = sentences(
        results(
            cell("1.0", "fail", "old fault", model="mended"),
            cell("2.0", model="mended"),
            cell("1.0", "fail", "one way", model="shifted"),
            cell("2.0", "fail", "another way", model="shifted"),
            cell("1.0", model="broken"),
            cell("2.0", "fail", "ValueError: no\nand much more", model="broken"),
        )
    )
    assert [sentence.label for sentence in found if sentence.change] == ["Broke", "Fails differently", "Fixed"]
    assert str(found[0]) == "broken on Core ML went from passing (torch 1.0) to “ValueError: no” (torch 2.0)."


def test_one_cause_is_one_sentence():
    cells = [c for m in "abc" for c in (cell("1.0", model=m), cell("2.0", "fail", "gone", model=m))]
    (sentence,) = sentences(results(*cells))
    assert str(sentence).startswith("a, b and c on Core ML went from passing")


@pytest.mark.parametrize(
    ("run", "opening"),
    [
        (results(cell("1.0"), cell("2.0")), "Yes"),
        (results(cell("1.0"), cell("2.0", "converted")), "Nothing new broke, but 1 cell only converted"),
        (results(cell("1.0"), cell("2.0", "fail", "x", expected="known")), "Not without a look"),
        (results(cell("2.0", "fail", "x")), "Not yet"),
        (results(cell("1.0"), cell("2.0", "error", "x")), "Unknown"),
        (results(cell("1.0"), cell("2.0", "unverified", "x")), "Unknown"),
        (results(cell("1.0"), cell("2.0", "unavailable", "x")), "Unknown"),
        (results(cell("1.0"), not_run=["x"]), "Unknown"),
        (results(cell("1.0", "error", "x", context=True), cell("2.0", "fail", "x", expected="known")), "Unknown"),
        (results(cell("2.0", "fail", "x", expected="known")), "Unknown"),
        (results(*(cell(torch, "fail", "x", expected="known") for torch in ("1.0", "2.0"))), "Nothing new broke"),
        (results(), "Unknown"),
    ],
)
def test_the_answer_claims_no_more_than_was_run(run, opening):
    assert answer(run)[0].startswith(opening)


def test_the_grid_sorts_versions_and_loses_no_cell():
    cells = [cell("1.10.0"), cell("1.9.0"), cell("1.9.0", id="twin"), cell("latest", "error", model="other")]
    grid = lay_out(cells, across="stack")
    assert grid.columns == ["torch 1.9.0", "torch 1.10.0", "torch latest"]
    assert sorted(c.id for row in grid.rows for c in row.cells if c) == sorted(c.id for c in cells)


def test_the_page_is_self_contained_and_users_text_stays_text(tmp_path):
    hostile = "</pre><img src=x onerror=alert(1)>"
    write_files(tmp_path, {"logs/a.log": hostile})
    broken = cell("2.0", "fail", hostile, model=hostile, id="a", log="logs/a.log", rerun=hostile, expected=hostile)
    write_report(results(cell("1.0", model=hostile, id="b"), broken), tmp_path)
    page = Page((tmp_path / "index.html").read_text(encoding="utf-8"))
    assert "img" not in {tag for tag, _ in page.tags}
    assert hostile in page.text
    links = {attributes.get("href") or attributes.get("src") for _, attributes in page.tags} - {None}
    assert links == {"data:,", "#a", "#b", "./logs/a.log"}
    assert {attributes["id"] for tag, attributes in page.tags if tag == "dialog"} == {"a", "b"}
