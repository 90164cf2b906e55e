"""What readers come to the page for, in Chromium, on real runs. Each page is opened without its folder."""

import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from support.kit_project import CERTS, CORE, GATES, KIT, Project, serve_releases
from support.pages import PHONE, colour, compare, copied, found, shown, unfold
from support.runs import OLD, torchmatrix
from torchmatrix.workflows.context import Context

pytestmark = [pytest.mark.installs, pytest.mark.acceptance]


@pytest.fixture(scope="module")
def index_server():
    server = serve_releases()
    yield server
    server.close()


@pytest.fixture(scope="module")
def nights(browser, index_server, tmp_path_factory):
    """Two good nights with a known mismatch, two bad ones, and the last one's diagnosis."""
    project = Project.create(tmp_path_factory.mktemp("nights"), index_server)
    project.night("1.0")
    torchmatrix(project.folder, "accept", "reports")
    runs = [project.night(kit).results for kit in ("1.0", "1.3")]
    project.confirm_slowdowns()
    runs.append(project.night("1.3").results)
    pages, save = (
        SimpleNamespace(project=project, runs=runs, red=project.page_alone("red"), unfinished=None),
        Context.save,
    )

    def save_and_keep_the_first(context, results, **how):
        save(context, results, **how)
        pages.unfinished = pages.unfinished or project.page_alone("unfinished")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Context, "save", save_and_keep_the_first)
        torchmatrix(project.folder, "explain", "reports", id_of(pages, "gate_a"), "--skip", "fix")
    pages.explained = project.page_alone("explained")
    return pages


def id_of(nights, model, backend="eager"):
    return next(cell["id"] for cell in nights.runs[-1]["cells"] if (cell["model"], cell["backend"]) == (model, backend))


def in_a_shell(command, folder):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return subprocess.run(
        command, shell=True, cwd=folder, env=os.environ | {"PATH": path}, text=True, capture_output=True
    )


# Act on it


def test_commands_copied_from_a_red_page_explain_it_and_accept_it(open_page, index_server, tmp_path):
    project = Project.create(tmp_path / "project", index_server)
    flags = ("--model", "gate_a.py", "--backend", "eager", "--history", "my history", "--out", "the night's report")
    assert project.night("1.3", *flags).exit_code == 1
    page = open_page(project.folder / flags[-1])
    explain, accept = map(copied, page.locator("#next").get_by_role("button").all())
    page.locator("#grid a").click()
    again = copied(page.get_by_role("button", name="Copy the command that runs it again"))

    assert "the gate is shut" in in_a_shell(again, project.folder).stdout
    assert "gate_a.py:" in in_a_shell(f"{explain} --skip way-out --skip repro", project.folder).stdout
    page.reload()
    expect(page.locator("#next h3")).to_have_text(["Accept it"])
    assert in_a_shell(accept, project.folder).returncode == 0
    assert project.night("1.3", *flags).exit_code == 0


def test_each_way_out_has_requirements_and_going_back_is_last(open_page, nights):
    page = open_page(nights.explained)
    fix, back = page.locator(".way").all()
    expect(fix).to_contain_text(f"{KIT} 1.4 fixes this failure")
    expect(back).to_contain_text(f"Going back to {KIT} 1.1 avoids this failure")
    expect(back).to_contain_text(f"{CORE} back to 1.0")
    assert {f"{KIT}==1.4", f"{CORE}==2.0", "torch==1.12.1"} <= set(copied(fix.get_by_role("button")).splitlines())
    assert {f"{KIT}==1.1", f"{CORE}==1.0"} <= set(copied(back.get_by_role("button")).splitlines())


def test_the_baseline_and_whole_model_trials_count_as_stacks_that_work(open_page, nights):
    for folder, source, kit in ((nights.red, "in the baseline", "1.0"), (nights.explained, "in a trial", "1.[45]")):
        row = open_page(folder).locator("#working-stacks tr", has_text="gate_a on")
        expect(row).to_contain_text(re.compile(f"{KIT} {kit}.*{source}.*", re.S))
        assert re.search(f"^{KIT}=={kit}$", copied(row.get_by_role("button")), re.MULTILINE)


def test_the_page_alone_has_the_bug_report_the_script_and_the_logs_of_the_evidence(open_page, nights):
    page = open_page(nights.explained)
    unfold(page)
    for name, pattern in (("the bug report", "*.md"), ("the script", "*.py")):
        (file,) = (nights.project.folder / "reports" / "repro").glob(pattern)
        assert copied(page.get_by_role("button", name=f"Copy {name}")) == file.read_text(encoding="utf-8")
    expect(page.locator(".evidence [data-log]").first).to_contain_text("Traceback")
    links = page.locator("a[href^='./']").all()
    assert links and all("needs the report's folder" in link.locator("..").inner_text() for link in links)


def test_tab_reaches_a_copy_button_for_every_command_and_script(open_page, nights):
    page = open_page(nights.explained)
    page.evaluate("for (const one of document.querySelectorAll('.diagnosis > details')) one.open = true")
    page.evaluate("window.reached = new Set(); addEventListener('focusin', (event) => reached.add(event.target))")
    while not page.locator("#filters :focus").count():
        page.keyboard.press("Tab")
    buttons = page.locator("#next .snippet > button, .diagnosis > details > .snippet > button, .way > button")
    assert buttons.evaluate_all("buttons => buttons.map(button => reached.has(button))") == [True] * 6


# Believe it


def test_ratios_and_charts_agree_with_the_times_in_the_grid(open_page, nights):
    page = open_page(nights.red, "?model=slow")
    eager, traced = (page.locator(f"[data-cell='{id_of(nights, 'slow', name)}']") for name in ("eager", "torchscript"))
    times = [re.search(r"([\d.]+) ms", box.inner_text())[1] for box in (traced, eager)]
    ratio = float(re.search(r"([\d.]+). eager", traced.inner_text())[1])
    assert ratio == pytest.approx(float(times[0]) / float(times[1]), rel=0.06)
    expect(page.locator(".bar .time b")).to_have_text([f"{time} ms" for time in times])
    expect(page.locator(".bar.fastest a")).to_have_text(["TorchScript (precision float32)"])


def test_a_confirmed_slowdown_is_slower_in_compare_and_red_in_the_grid(open_page, nights):
    page = open_page(nights.red)
    assert compare(page, "the baseline", "this run")["slow on eager torch (precision float32)"] == "slower"
    assert compare(page, "this run", "the baseline")["slow on eager torch (precision float32)"] == "faster"
    slower, broke = (page.locator(f"#grid .tag.{kind}").first for kind in ("slower", "broke"))
    assert colour(slower, "backgroundColor") == colour(broke, "backgroundColor") == colour(page.locator("h1 strong"))


def test_a_known_mismatch_that_got_far_worse_is_dated_to_that_night(open_page, nights):
    name = id_of(nights, "wrong", "torchscript")
    trend = nights.runs[-1]["history"][name]
    worse = trend["got_worse"]
    assert (worse["run_before"], worse["started"]) == (nights.runs[0]["started"], nights.runs[1]["started"])
    assert trend["first_bad"] <= nights.runs[0]["started"]
    expect(open_page(nights.red, f"#{name}").get_by_role("dialog")).to_contain_text("Far worse since")


def test_what_changed_leads_with_the_packages_that_the_cell_uses(open_page, nights):
    page = open_page(nights.red)
    sentence = page.locator(".news > li").first
    expect(sentence).to_contain_text(f"Since the baseline, {KIT} 1.0 → 1.3")
    sentence.get_by_text("Package differences").click()
    expect(sentence.locator(".moves th:visible")).to_have_text([KIT])
    page.locator("#comparison").get_by_text("packages changed").first.click()
    expect(page.locator("#comparison details[open] .detail")).to_contain_text([KIT, CERTS, CORE])


# Read it


def test_the_baseline_can_be_compared_with_every_cell_changed_or_not(open_page, nights):
    outcomes = compare(open_page(nights.red), "the baseline", "this run")
    assert len(outcomes) == len(nights.runs[-1]["cells"])
    assert outcomes["wrong on TorchScript (precision float32)"] == "fails differently"
    assert outcomes["wrong on eager torch (precision float32)"] in (
        "the same",
        "may be slower",
        "may be faster",
    )  # its timing is luck


def test_a_dialog_says_what_changed_and_links_to_the_other_side(open_page, nights):
    dialog = open_page(nights.red, f"#{id_of(nights, 'gate_b')}").get_by_role("dialog")
    expect(dialog.locator(".change")).to_contain_text(
        re.compile(f"Broke.*There the model passes.*{KIT}1.0 → 1.3", re.S)
    )
    expect(dialog).to_contain_text(f"torchmatrix explain reports {id_of(nights, 'gate_b')}")
    dialog.get_by_role("link", name="the baseline").click()
    expect(dialog.locator(".badge")).to_contain_text("pass")
    dialog.locator(".change a").click()
    expect(dialog.locator(".badge")).to_contain_text("fail")


def test_a_cause_names_its_models(open_page, nights):
    expect(open_page(nights.red).locator(".news > li", has_text="4 models").locator(".models a")).to_have_text(GATES)


def test_search_finds_packages_and_lines_of_errors(open_page, nights):
    page, gates = open_page(nights.red), [id_of(nights, name) for name in GATES]
    assert found(page, "the key is lost") == found(page, "assert not IS_BAD, 'the gate") == gates
    assert len(found(page, f"{CORE} 2.0")) == len(nights.runs[-1]["cells"])
    assert found(page, "2.1") == found(page, f"{CORE} 1.0") == []
    expect(page.locator("#matching")).to_contain_text("8 in the baseline")


def test_after_back_the_page_follows_the_address(open_page, nights):
    page = open_page(nights.red)
    everything = shown(page)
    page.get_by_label("Search").press_sequentially("slow")
    page.locator("[name=backend]").select_option("TorchScript (precision float32)")
    page.locator("#grid a:visible").click()
    page.go_back()
    expect(page.get_by_role("dialog")).to_be_hidden()
    page.go_back()
    expect(page.locator("#matching")).to_have_text("2 of 8 cells.")
    page.go_back()
    assert (shown(page), page.get_by_label("Search").input_value()) == (everything, "")
    page.get_by_role("link", name="All cells with this failure").click()
    expect(page.locator("#matching")).to_contain_text("4 of 8 cells")
    page.go_back()
    expect(page.locator("#grid [data-cell]:visible:not(.other)")).to_have_count(len(everything))


def test_a_link_to_what_is_gone_says_so(open_page, nights):
    page = open_page(nights.red, "?model=removed#removed-eager-torch-1.12-0a1b2c")
    expect(page.get_by_role("dialog")).to_contain_text("This report has no such cell")
    expect(page.locator("#matching")).to_contain_text("This report has no removed.")
    expect(open_page(nights.red, "#compare").get_by_role("dialog")).to_be_hidden()


def test_the_dialog_survives_a_double_click_and_a_drag(open_page, nights):
    page = open_page(nights.red, viewport={"width": 1900, "height": 900})
    page.locator("#grid a").first.dblclick(position={"x": 5, "y": 5}, delay=50)
    dialog, beside = page.get_by_role("dialog"), (5, 5)
    title = page.locator("#cell-title").bounding_box()
    for start, end in (((title["x"] + 9, title["y"] + 9), beside), (beside, (title["x"] + 9, title["y"] + 9))):
        expect(dialog).to_be_visible()
        page.mouse.move(*start)
        page.mouse.down()
        page.mouse.move(*end, steps=3)
        page.mouse.up()
    expect(dialog).to_be_visible()
    page.mouse.click(*beside)
    expect(dialog).to_be_hidden()
    page.locator("#grid [data-cell] a").last.dblclick(position={"x": 400, "y": 5}, delay=50)
    expect(dialog).to_be_visible()


def test_on_a_phone_nothing_sticks_out_and_the_to_column_is_on_the_screen(open_page, nights):
    page = open_page(nights.explained, **PHONE)
    unfold(page)
    page.locator("#comparison [data-label=To]").first.scroll_into_view_if_needed()
    expect(page.locator("#comparison [data-label=To]").first).to_be_in_viewport(ratio=1)
    assert page.evaluate("[document.documentElement.scrollWidth, scrollX]") == [360, 0]


def test_a_report_that_is_still_being_written_says_so(open_page, nights):
    expect(open_page(nights.unfinished).locator("#in-progress")).to_contain_text("still being written")
    expect(open_page(nights.explained).locator("#in-progress")).to_have_count(0)


def test_an_upgrade_of_several_pins_has_before_and_after_in_one_row(open_page, index_server, tmp_path):
    project = Project.create(tmp_path, index_server)
    sides = ("--from", f"{KIT}==1.1", "--from", f"{CORE}==1.0", "--to", f"{KIT}==1.4", "--to", f"{CORE}==2.0")
    page = open_page(torchmatrix(project.folder, "upgrade", *sides, *OLD, "--model", "slow.py").out)
    expect(page.locator("#grid thead th")).to_contain_text(["Before", "After", "Accuracy", "Size", "Memory", "Latency"])
    expect(page.locator("#grid tbody tr")).to_have_count(2)
    row = page.locator("#grid tr", has_text="TorchScript")
    expect(row).to_contain_text(re.compile(f"{KIT} 1.1 → 1.4.*pass.*pass.*KB.*ms", re.S))
    row.locator("[data-label=After] a").click()
    expect(page.get_by_role("dialog").get_by_role("link", name=f"{KIT} 1.1")).to_be_visible()


def test_the_supported_range_is_a_strip_of_versions(open_page, index_server, tmp_path):
    project = Project.create(tmp_path, index_server)
    flags = ("--from", "1.0", "--to", "1.3", "--model", "gate_a.py", "--backend", "eager")
    page = open_page(torchmatrix(project.folder, "support", KIT, *OLD, *flags).out)
    expect(page.locator(".releases b")).to_have_text(["1.0", "1.1", "1.2", "1.3"])
    expect(page.locator(".releases .status")).to_have_text(["✓ works", "✓ works", "✗ fails", "✗ fails"])
    assert copied(page.get_by_role("button", name="Copy the specifier")).startswith(f"{KIT}>=1.0")
