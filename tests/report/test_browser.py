"""The page in real Chromium, on results that are made to hit its corners. test_real_runs.py has the usual ones."""

import itertools
import re

import pytest
from playwright.sync_api import expect

from support.fakes import World, fails, passes, version_of
from support.pages import PHONE, compare, copied, found, shown, unfold
from support.records import cell, results, timed
from support.runs import torchmatrix, write_files
from torchmatrix.compare.changes import changes_between
from torchmatrix.compare.slowdowns import Suspect, speed_changes
from torchmatrix.records.changes import SpeedCheck
from torchmatrix.records.results import Upgrade
from torchmatrix.report.pairs import OUTCOMES
from torchmatrix.report.writing import write_report

PACKAGES = {"torch": "2.0", "numpy": "1.26", "nvidia-cublas-cu12": "12"}
RUN = results(
    timed("1.0", 10),
    timed("2.0", 12, packages=PACKAGES),
    cell("3.0", "fail", "ValueError: the gate is shut"),
    *(cell(torch, "converted", model="other") for torch in ("1.0", "2.0")),
    cell("3.0", "fail", "ValueError: the gate is shut", model="other"),
)


@pytest.fixture
def show(open_page, tmp_path):
    def write_and_open(run=RUN, suffix="", **settings):
        write_report(run, tmp_path)
        return open_page(tmp_path, suffix, **settings)

    return write_and_open


@pytest.fixture
def page_of(no_settings, open_page, monkeypatch, tmp_path):
    """Runs a command on made-up releases, in which the model fails from ONNX Runtime 1.19, and opens its page."""
    world = World()
    world.install(monkeypatch)
    world.outcome_of = lambda cell: (
        fails("no") if version_of(cell, "onnxruntime").minor >= 19 else passes(artifact_bytes=2000)
    )
    write_files(tmp_path, {"net.py": "def build(): ...\ndef inputs(): ..."})
    config = "{torch: 2.1, backends: onnxruntime, models: net.py}"
    return lambda *words: open_page(torchmatrix(tmp_path, *words, config=config).out)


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
    expect(page.locator("#matching")).to_have_text("2 of 3 cells with one cause of failure: b, c.")
    assert shown(page) == ["b-1.0", "c-1.0"]
    expect(page.locator("#cells")).to_be_focused()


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


@pytest.mark.parametrize("has_clipboard_api", [True, False])
def test_the_newest_stack_that_works_can_be_copied(show, has_clipboard_api):
    page = show()
    if not has_clipboard_api:
        page.evaluate("navigator.clipboard.writeText = undefined")
    row = page.locator("#working-stacks tr", has_text="net on")
    expect(row).to_contain_text("torch 2.0")
    assert copied(row.get_by_role("button")) == "# Python 3.10.1\ntorch==2.0\nnumpy==1.26\n"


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
    outcomes = compare(page, "torch 1.0", "torch 2.0")
    changes = {name: words for name, words in outcomes.items() if words not in ("the same", "cannot be compared")}
    found_by_a_run = {old.model: changes_between([(old, new, "torch")]) for old, new in pairs}
    assert changes == {
        f"{model} on Core ML (precision float32)": OUTCOMES[some[0].kind]
        for model, some in found_by_a_run.items()
        if some
    }


def test_rows_that_differ_in_torch_and_python_can_be_compared(show):
    page = show(results(cell("1.0", pins={"python": "3.9"}), cell("2.0", "fail", "no", pins={"python": "3.12"})))
    assert compare(page, "torch 1.0, python 3.9", "torch 2.0, python 3.12") == {
        "net on Core ML (precision float32)": "broke"
    }


def test_two_versions_of_a_pin_are_compared_on_each_torch(show):
    ends = {("1.0", "6.2"): "pass", ("1.0", "7.0"): "pass", ("2.0", "6.2"): "fail", ("2.0", "7.0"): "pass"}
    page = show(results(*(cell(torch, end, pins={"coremltools": pin}) for (torch, pin), end in ends.items())))
    compare(page, "coremltools 6.2", "coremltools 7.0")
    expect(page.locator("#comparison [role=status]")).to_have_text("1 fixed, 1 the same.")


def test_a_comparison_shows_what_else_moved(show):
    page = show(
        results(cell("1.0", pins={"coremltools": "6.2"}), cell("2.0", "fail", "no", pins={"coremltools": "7.0"}))
    )
    compare(page, "coremltools 6.2", "coremltools 7.0")
    expect(page.locator("#comparison tbody th > .detail")).to_have_text("torch 1.0 → torch 2.0")


def test_an_upgrade_that_stopped_early_hides_no_cell(show):
    run = results(cell("1.0"), cell("2.0"), cell("2.0", "fail", "no", model="alone"), not_run=["alone-1.0"])
    run.upgrade = Upgrade(title="torch", pairs=[("net-1.0", "net-2.0")])
    assert shown(show(run, "?show=fail")) == ["alone-2.0"]


def test_what_was_run_on_one_side_only_is_folded(show):
    page = show(results(cell("1.0"), cell("2.0", "fail", "no"), *(cell("2.0", model=f"m{n}") for n in range(40))))
    expect(page.locator("#comparison .pairs > tbody > tr")).to_have_count(1)
    page.get_by_text("40 cells not run on the other side").click()
    expect(page.locator("#comparison .pairs > tbody > tr")).to_have_count(41)


def test_timings_from_different_hardware_are_neither_compared_nor_ranked_together(show):
    page = show(results(timed("1.0", 10), timed("2.0", 30, hardware="another CPU")))
    assert compare(page, "torch 1.0", "torch 2.0") == {"net on Core ML (precision float32)": "speed not compared"}
    expect(page.locator("#comparison .notice")).to_contain_text("different hardware")
    expect(page.locator("#comparison .measure").last).to_contain_text("timed on different hardware")
    expect(page.locator("#charts .notice")).to_contain_text("different hardware")
    assert (page.locator(".chart").count(), page.locator(".bar.fastest").count()) == (2, 0)


def test_a_median_reads_the_same_everywhere(show):
    page = show(results(timed("1.0", 18.3499), timed("2.0", 18.3499)))
    compare(page, "torch 1.0", "torch 2.0")
    for part in ("#grid", "#charts", "#comparison"):
        expect(page.locator(part)).to_contain_text("18.3 ms")
    expect(page.locator("main")).not_to_contain_text("18.4")


@pytest.mark.parametrize(
    ("query", "torches"),
    [
        ("2.1", ["2.1.0"]),
        ("torch 2.1", ["2.1.0"]),
        ("2.10", ["2.10.0"]),
        ("coremltools 6.2", ["1.12.1"]),
        ("CoreMLTools == 6.2", ["1.12.1"]),
        ("coremltools 6", ["1.12.1", "2.1.0"]),
        ("typing_extensions", ["2.1.0"]),
        ("coremltools 1.12", []),
        ("needs torch 1.", ["2.10.0"]),
        ("torch 1.9 or later 6.2", []),
        ("later 6.2", []),
        ("needs   torch 1.9 or", ["2.10.0"]),
        ("second line (x)*", ["2.10.0"]),
    ],
)
def test_search_knows_packages_versions_and_every_line_of_an_error(show, query, torches):
    run = results(
        cell("1.12.1", packages={"torch": "1.12.1", "coremltools": "6.2", "markupsafe": "2.1.1"}),
        cell("2.1.0", packages={"torch": "2.1.0", "coremltools": "6.20", "typing-extensions": "4.0"}),
        cell("2.10.0", "fail", "ValueError: no\nThe second line (x)* needs torch 1.9 or later 6.20"),
    )
    assert found(show(run), query) == [f"net-{torch}" for torch in torches]


def test_latency_is_drawn_with_its_spread(show):
    spread = timed("1.0", 10)
    spread.latency_ms.p10, spread.latency_ms.p95 = 6, 12
    track = show(results(spread)).locator(".track").first
    whole, whisker, bar = (part.bounding_box()["width"] for part in (track, track.locator("i"), track.locator("b")))
    assert (whisker, bar) == pytest.approx((whole / 2, whole * 10 / 12), abs=1)


def test_a_cell_that_is_confirmed_to_be_slower_is_never_marked_fastest(show):
    run = results(timed("1.0", 10), timed("2.0", 9))
    rounds = {"before_ms": [10], "after_ms": [12], "ratio": 1.2, "p": 0.001}
    check = SpeedCheck(before="net-1.0", after="net-2.0", measure="steady", outcome="slower", stored_ratio=1, **rounds)
    run.speed_checks, run.changes = [check], speed_changes([Suspect(*run.cells, "torch", check)])
    page = show(run)
    expect(page.locator(".bar.fastest")).to_contain_text("torch 1.0")
    expect(page.locator("#comparison .measure").last).to_contain_text("timed again in turns, a call takes 1.20")


def test_rows_past_the_first_are_found_and_can_be_shown(show):
    page = show(results(*(cell("1.0", model=f"m{n}") for n in range(320))))
    last = page.locator("[data-cell='m319-1.0']")
    expect(last).to_be_hidden()
    page.get_by_label("Search").fill("m319")
    expect(last).to_be_visible()
    page.get_by_label("Search").fill("")
    page.get_by_role("button", name="Show all 320 rows").click()
    expect(last).to_be_visible()


def test_on_a_phone_the_model_and_the_header_row_stay_in_view(show):
    places = [{"model": f"m{n}", "backend": name, "backend_title": name} for n in range(30) for name in "abcdef"]
    page = show(results(*(cell("1.0", id=f"c{n}", **at) for n, at in enumerate(places))), **PHONE)
    page.locator(".frame").evaluate("frame => { frame.scrollIntoView(false); frame.scrollTo(9999, 0) }")
    for heading in (
        page.get_by_role("rowheader", name="m29 torch"),
        page.get_by_role("columnheader", name="f (precision float32)", exact=True),
    ):
        expect(heading).to_be_in_viewport(ratio=0.95)


def test_it_follows_the_dark(show):
    expect(show(color_scheme="dark").locator("body")).to_have_css("background-color", "rgb(14, 17, 22)")


def test_users_text_stays_text(show, tmp_path):
    hostile = "</pre></script><!--<script>\"'><img src=x onerror=console.log(1)>"
    write_files(tmp_path, {"logs/a.log": hostile})
    texts = dict.fromkeys(("model", "backend_title", "rerun", "environment"), hostile)
    broken = cell("2.0", "fail", hostile, id="a", log="logs/a.log", expected=hostile, **texts)
    page = show(results(timed("1.0", 1, id="b", **texts), broken), "#a")
    unfold(page)
    texts = [hostile, f"torchmatrix explain {tmp_path} a", hostile, "# Python 3.10.1\ntorch==2.0\n", hostile]
    expect(page.locator("dialog pre")).to_have_text(texts)
    assert page.locator("img").count() == 0
    for part in ("#grid", "#comparison", "#charts", "#working-stacks", ".news >> nth=0"):
        expect(page.locator(part)).to_contain_text(hostile)


def test_without_scripts_the_answer_and_the_grid_remain(show):
    page = show(java_script_enabled=False)
    assert (len(shown(page)), "net and other on Core ML broke" in page.locator("h1").inner_text()) == (6, True)
    assert page.get_by_role("button").count() == 0


def test_a_report_without_cells_works(show):
    expect(show(results(), "#gone").get_by_role("dialog")).to_contain_text("no such cell")


def test_an_upgrade_has_before_and_after_in_one_row(page_of):
    sides = ("--from", "onnxruntime==1.16", "--from", "torch==2.1", "--to", "onnxruntime==1.17", "--to", "torch==2.2")
    page = page_of("upgrade", *sides)
    expect(page.locator("#grid thead th")).to_contain_text(["Before", "After", "Accuracy", "Size", "Memory", "Latency"])
    row = page.locator("#grid tbody tr")
    expect(row).to_have_text(re.compile("onnxruntime 1.16.0 → 1.17.0.*pass.*pass.*KB.*ms", re.S))
    row.locator("[data-label=After] a").click()
    expect(page.get_by_role("dialog").get_by_role("link", name="onnxruntime 1.16.0")).to_be_visible()


def test_the_supported_range_is_a_strip_of_versions(page_of):
    page = page_of("support", "onnxruntime", "--from", "1.17", "--to", "1.20")
    expect(page.locator(".releases b")).to_have_text(["1.17.0", "1.18.0", "1.19.0", "1.20.0"])
    expect(page.locator(".releases .status")).to_have_text(["✓ works", "✓ works", "✗ fails", "✗ fails"])
    assert copied(page.get_by_role("button", name="Copy the specifier")).startswith("onnxruntime>=1.17")


def test_which_to_ship_fits_a_phone_and_opens_a_cell(show):
    choices = (
        timed("2.0", ms, id=f"net-{name}", backend=name, backend_title=name) for name, ms in [("a", 9), ("b", 1)]
    )
    page = show(results(*choices), **PHONE)
    expect(page.locator(".shipping h3")).to_have_text("b (precision float32) is the best.")
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["viewport"]["width"]
    page.locator(".choices .is-best a").click()
    expect(page.locator("#cell")).to_contain_text("net on b")


def test_a_dialog_names_the_version_that_broke_and_keeps_the_focus_on_the_other_side(show):
    page = show(suffix="#net-3.0")
    expect(page.locator(".change")).to_contain_text(re.compile(r"Broke\s+with torch 3.0, compared with torch 2.0"))
    page.locator(".change a").press("Enter")
    expect(page.locator(".badge")).to_contain_text("pass")
    expect(page.locator("#cell-title")).to_be_focused()


@pytest.mark.parametrize("suffix", ["", "#net-3.0"])
def test_closing_a_cell_leaves_no_step_in_the_history(show, suffix):
    page = show(suffix=suffix)
    if not suffix:
        page.locator("[data-cell='net-3.0'] a").click()
        page.locator(".change a").click()
        expect(page.locator(".badge")).to_contain_text("pass")
    page.get_by_role("button", name="Close").click()
    expect(page).to_have_url(re.compile(r"index.html$"))
    page.go_back()
    assert page.url == "about:blank"


def test_a_log_can_be_copied_and_an_address_is_a_link(show, tmp_path):
    write_files(tmp_path, {"logs/one.log": "the whole log\n"})
    message = 'See https://example.com/a?b=1&c=2. Not javascript:alert(1) or https://x.org/"onclick="y'
    page = show(results(cell("1.0", "fail", message, log="logs/one.log")), "#net-1.0")
    links = page.locator("dialog pre a").evaluate_all("links => links.map(link => link.href)")
    assert links == ["https://example.com/a?b=1&c=2", "https://x.org/"]
    expect(page.locator("dialog pre").first).to_have_text(message)
    page.locator("dialog summary", has_text="Log").click()
    assert copied(page.get_by_role("button", name="Copy the log")) == "the whole log\n"


@pytest.mark.parametrize(
    ("query", "torch"),
    [("the kernel is missing", "3.0"), ("median 12 ms", "2.0"), ("went from passing", "3.0"), ("fastest", "1.0")],
)
def test_search_finds_whatever_the_page_shows_of_a_cell(show, query, torch):
    run = results(timed("1.0", 10), timed("2.0", 12), cell("3.0", "fail", "no", expected="The kernel is missing."))
    assert found(show(run), query) == [f"net-{torch}"]


def test_each_link_of_the_masthead_leads_to_a_section_in_the_pages_order(show):
    page = show()
    sections = [page.locator(link.get_attribute("href")) for link in page.locator("nav a").all()]
    tops = [section.bounding_box()["y"] for section in sections]
    assert len(tops) > 3 and tops == sorted(tops)


def test_the_dialog_of_a_cell_over_budget_opens_with_the_amount(show):
    page = show(results(timed("1.0", 9, budget={"latency_ms": 5})), "#net-1.0")
    expect(page.locator("#cell-body > :nth-child(3)")).to_have_text(re.compile("Over budget .*9 ms.*5 ms"))


def test_on_a_phone_a_long_side_takes_more_lines(show):
    pins = {"torchvision": "0.31.0.dev20261230", "python": "3.13"}
    nightly = cell("2.16.0.dev20261230", pins=pins)
    page = show(results(cell("1.0", pins={"torchvision": "0.2", "python": "3.9"}), nightly), **PHONE)
    short, long = (select.bounding_box() for select in page.locator("#versions select").all())
    assert long["height"] > short["height"] and long["x"] + long["width"] <= PHONE["viewport"]["width"]


def test_a_compared_row_has_the_version_of_each_side(show):
    run = results(cell("1.0", packages={"torch": "1.0", "onnx": "3"}), cell("2.0", "fail", "no", pins={"onnx": "4"}))
    expect(show(run).locator("#comparison tbody th")).to_contain_text("onnx 3 → onnx 4")


def test_on_a_phone_from_and_to_are_whole_and_close_covers_nothing(show):
    axes = {"python": "3.10"}
    page = show(results(*(cell(torch, "fail", "no\n" * 80, pins=axes) for torch in ("1.11.0", "1.12.1"))), **PHONE)
    text_fits = """select => {
        const pen = document.createElement("canvas").getContext("2d");
        pen.font = getComputedStyle(select).font;
        return pen.measureText(select.value).width + 30 < select.clientWidth;
    }"""
    assert [select.evaluate(text_fits) for select in page.locator("#versions select").all()] == [True, True]
    page.locator("#grid a").first.click()
    page.locator("dialog [data-copy]").first.scroll_into_view_if_needed()
    close, body = (page.locator(part).bounding_box() for part in ("dialog form button", "#cell-body"))
    assert close["y"] + close["height"] <= body["y"]


@pytest.mark.parametrize("width", [360, 830, 1010])
def test_a_models_name_breaks_only_between_its_words(show, width):
    name = {"model": "fasterrcnn_mobilenet_backbone"}
    run = results(timed("1.0", 10, **name), cell("2.0", "fail", "no", **name))
    page = show(run, viewport={"width": width, "height": 800})
    lines_of_each_word = """heading => [...heading.childNodes].filter(node => node.data).flatMap(node =>
        [...node.data.matchAll(/[a-z]+/g)].map(word => {
            const range = new Range();
            range.setStart(node, word.index);
            range.setEnd(node, word.index + word[0].length);
            return range.getClientRects().length;
        }))"""
    for heading in page.locator("#grid tbody th, #comparison tbody th").all():
        assert set(heading.evaluate(lines_of_each_word)) == {1}
