"""The page in real Chromium."""

import itertools
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from support.records import cell, results, timed
from support.runs import write_files
from torchmatrix.analysis.changes import kind_of
from torchmatrix.report.writing import write_report

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on PATH: apt-get install chromium")
PACKAGES = {"torch": "2.0", "numpy": "1.26", "nvidia-cublas-cu12": "12"}
RUN = results(
    timed("1.0", 10),
    timed("2.0", 12, packages=PACKAGES),
    cell("3.0", "fail", "ValueError: the gate is shut"),
    *(cell(torch, "converted", model="other") for torch in ("1.0", "2.0")),
    cell("3.0", "fail", "ValueError: the gate is shut", model="other"),
)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def show(browser, tmp_path):
    trouble, pages = [], []

    def open_page(run=RUN, suffix="", **settings):
        write_report(run, tmp_path)
        pages.append(page := browser.new_page(offline=True, **settings))
        page.on("pageerror", trouble.append)
        page.on("console", lambda said: trouble.append(said.text))
        page.on("request", lambda request: "index.html" in request.url or trouble.append(request.url))
        page.goto((tmp_path / "index.html").as_uri() + suffix)
        return page

    yield open_page
    for page in pages:
        page.close()
    assert not trouble


def shown(page):
    return [box.get_attribute("data-cell") for box in page.locator("#grid [data-cell]:visible:not(.other)").all()]


def test_filters_and_search_are_kept_in_the_address(show):
    page = show()
    page.get_by_label("Search").fill("GATE shut")
    assert shown(page) == ["net-3.0", "other-3.0"]
    page.locator("[name=model]").select_option("other")
    page.reload()
    assert (shown(page), page.get_by_label("Search").input_value()) == (["other-3.0"], "GATE shut")
    page.get_by_role("button", name="Clear").click()
    assert (len(shown(page)), "?" in page.url) == (6, False)


def test_a_cause_leads_to_its_cells(show):
    run = results(cell("1.0", model="a"), *(cell("1.0", "fail", "no", model=name) for name in "bc"))
    page = show(run)
    page.get_by_role("link", name="All cells with this failure").click()
    expect(page.locator("#matching")).to_contain_text("2 of 3 cells")
    assert shown(page) == ["b-1.0", "c-1.0"]


def test_a_cell_has_an_address_and_works_by_keyboard(show):
    expect(show(suffix="?show=failed#net-3.0").get_by_role("dialog")).to_contain_text("the gate is shut")
    page = show()
    for _ in range(40):
        page.keyboard.press("Tab")
        if page.locator("#grid :focus").count():
            break
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text("median 10 ms")
    page.keyboard.press("Escape")
    page.wait_for_url("**/index.html")
    expect(page.locator("[data-cell='net-1.0'] a")).to_be_focused()


def test_the_newest_stack_that_works_can_be_copied(show):
    page = show(permissions=["clipboard-read", "clipboard-write"])
    row = page.locator("#working-stacks tr", has_text="net on")
    expect(row).to_contain_text("torch 2.0")
    row.get_by_role("button").click()
    expect(row).to_contain_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == "# Python 3.10.1\ntorch==2.0\nnumpy==1.26\n"


def test_any_two_versions_can_be_compared(show):
    page = show()
    expect(page.locator("#comparison [role=status]")).to_have_text("2 broke.")
    page.locator("[name=from]").select_option("torch 3.0")
    page.locator("[name=to]").select_option("torch 1.0")
    page.reload()
    expect(page.locator("#comparison [role=status]")).to_have_text("2 fixed.")


def test_the_comparison_judges_as_a_run_does(show):
    ends = [{"status": status} for status in ("pass", "converted", "unverified", "unavailable", "error")]
    ends += [{"status": "fail", "message": "one"}, {"status": "fail", "message": "another"}]
    ends += [{"status": "mismatch", "stage": "compare"}, {"status": "converted", "execution": "evaluated"}]
    pairs = [
        (cell("1.0", model=f"m{n}", **before), cell("2.0", model=f"m{n}", **after))
        for n, (before, after) in enumerate(itertools.product(ends, repeat=2))
    ]
    page = show(results(*itertools.chain(*pairs)))
    listed = "rows => rows.map(row => [row.cells[0].textContent.split(' ')[0], row.cells[1].className])"
    found = {
        model: kind for model, kind in page.locator("#comparison tbody tr").evaluate_all(listed) if kind != "unknown"
    }
    assert found == {old.model: kind_of(old, new) for old, new in pairs if kind_of(old, new)}


def test_latency_is_drawn_with_its_spread(show):
    spread = timed("1.0", 10)
    spread.latency_ms.p10, spread.latency_ms.p95 = 1, 99.9
    track = show(results(spread)).locator(".track").first
    whole, bar, median = (part.bounding_box() for part in (track, track.locator("i"), track.locator("b")))
    assert (bar["width"], median["x"] - whole["x"]) == pytest.approx((whole["width"], whole["width"] / 2), abs=3)


def test_rows_past_the_first_are_found_and_can_be_shown(show):
    page = show(results(*(cell("1.0", model=f"m{n}") for n in range(320))))
    last = page.locator("[data-cell='m319-1.0']")
    expect(last).to_be_hidden()
    page.get_by_label("Search").fill("m319")
    expect(last).to_be_visible()
    page.get_by_label("Search").fill("")
    page.get_by_role("button", name="Show all 320 rows").click()
    expect(last).to_be_visible()


def test_it_fits_a_phone_and_follows_the_dark(show):
    page = show(viewport={"width": 360, "height": 740}, color_scheme="dark")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    expect(page.locator("body")).to_have_css("background-color", "rgb(20, 23, 28)")


def test_users_text_stays_text(show, tmp_path):
    hostile = "</pre></script><!--<script>\"'><img src=x onerror=console.log(1)>"
    write_files(tmp_path, {"logs/a.log": hostile})
    texts = dict.fromkeys(("model", "backend_title", "rerun", "environment"), hostile)
    broken = cell("2.0", "fail", hostile, id="a", log="logs/a.log", expected=hostile, **texts)
    page = show(results(timed("1.0", 1, id="b", **texts), broken), "#a")
    assert page.locator("img").count() == 0
    assert page.locator("dialog pre").all_text_contents() == [hostile, hostile, "# Python 3.10.1\ntorch==2.0", hostile]
    for part in ("#grid", "#comparison", "#charts", "#working-stacks", ".news >> nth=0"):
        expect(page.locator(part)).to_contain_text(hostile)


def test_without_scripts_the_answer_and_the_grid_remain(show):
    page = show(java_script_enabled=False)
    assert (len(shown(page)), "2 cells broke" in page.locator("h1").inner_text()) == (6, True)
