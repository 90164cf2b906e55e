"""No part of a report contradicts another."""

import html
import re
import shlex

import pytest

from support.fakes import fails, passes
from support.records import cell, results, timed
from torchmatrix.compare.baseline import comparison_of
from torchmatrix.compare.changes import changes_between
from torchmatrix.compare.gate import decide
from torchmatrix.diagnosis.diagnose import question_on, questions_about
from torchmatrix.judge.wording import detail, diagnosis_title, in_order, interval_label, speed_label
from torchmatrix.records.changes import SpeedCheck
from torchmatrix.records.diagnoses import Statement, Support, SupportRow
from torchmatrix.records.fixes import Fix, FixStep
from torchmatrix.records.results import Scope, Upgrade
from torchmatrix.report import news
from torchmatrix.report.next_steps import Commands, next_steps
from torchmatrix.report.page_data import release_strip
from torchmatrix.report.pairs import upgrade_rows
from torchmatrix.report.timings import with_best_timings
from torchmatrix.report.working import newest_working
from torchmatrix.report.writing import write_report

AS_IT_WAS, EDITED = {"model_files": {"net.py": "a"}}, {"model_files": {"net.py": "b"}}


def against(baseline, *cells):
    run = results(*cells, night=1)
    comparison_of(run, results(*baseline)).apply(run)
    return run


def told(run):
    return [f"{one.label}: {one}" for one in news.sentences(run, decide(run))]


@pytest.mark.parametrize("older", [cell("1.0"), cell("1.0", "fail", "KeyError: old")], ids=["passes", "known"])
def test_an_edit_that_breaks_the_newer_torch_is_not_laid_at_torchs_door(older):
    run = against([older.model_copy(), cell("2.0", **AS_IT_WAS)], older, cell("2.0", "fail", "OSError: new", **EDITED))
    (question,) = questions_about(run)
    assert (question.failing.id, question.other, question.diagnosis.message) == ("net-2.0", None, "OSError: new")
    assert question.diagnosis.statements[0].text.startswith("An edit to net.py.")
    (sentence,) = told(run)
    assert "net.py changed" in sentence and "KeyError" not in sentence


def test_a_break_on_the_older_torch_fixes_nothing_on_the_newer(tmp_path):
    run = against([cell("1.0"), cell("2.0")], cell("1.0", "fail", "OSError: new"), cell("2.0"))
    assert [sentence.partition(":")[0] for sentence in told(run)] == ["Broke"]
    assert [question.diagnosis.kind for question in questions_about(run)] == ["fails"]
    write_report(run, tmp_path)
    assert "fixed" not in (tmp_path / "summary.md").read_text().lower()
    assert "tag strong fixed" not in (tmp_path / "index.html").read_text()


def upgrade_of(before, after):
    run = results(before.model_copy(update={"context": True}), after)
    run.changes = changes_between([(before, after, "torch")])
    run.upgrade = Upgrade(title="torch 1 → 2", pairs=[(before.id, after.id)])
    return run


def test_an_upgrade_says_that_an_old_failure_is_old():
    run = upgrade_of(cell("1.0", "fail", "KeyError: old"), cell("2.0", "fail", "KeyError: old"))
    assert told(run)[0].startswith("Failed before too: net on")
    assert upgrade_rows(run)[0].outcome_label == "failed before too"


def test_a_row_has_both_sides_version_of_a_package_that_only_one_pins():
    run = upgrade_of(cell("1.0", packages={"torch": "1.0", "onnx": "3"}), cell("2.0", pins={"onnx": "4"}))
    assert upgrade_rows(run)[0].versions == "torch 1.0 → 2.0, onnx 3 → 4"


@pytest.mark.parametrize(
    ("fields", "answer"),
    [
        ({}, "No: net on Core ML broke with torch 2.0."),
        (
            {"expected": "a bug"},
            "Check first: net on Core ML broke with torch 2.0, which the matrix file lists as expected.",
        ),
    ],
)
def test_the_answer_names_the_model_the_back_end_and_the_versions(fields, answer):
    decision = decide(results(cell("1.0"), cell("2.0", "fail", "no", **fields), cell("10.0", model="other")))
    assert (decision.question, decision.answer) == ("Can I upgrade torch from 1.0 to 2.0?", answer)


def test_neighbours_of_which_one_names_no_torchvision_get_an_answer():
    decision = decide(results(cell("1.0"), cell("1.0", "fail", "no", pins={"torchvision": "0.2"})))
    assert (decision.question, decision.answer) == ("Can I upgrade?", "No: net on Core ML broke with torchvision 0.2.")


def test_the_answer_accuses_no_model_on_a_back_end_where_it_works():
    tvm = {"model": "other", "backend": "tvm", "backend_title": "TVM"}
    run = results(cell("1.0", "fail", "no"), cell("1.0", "fail", "no", **tvm))
    assert decide(run).answer == "No: net on Core ML and other on TVM did not pass."


def test_a_cell_past_two_budgets_counts_once():
    budget = {"size_mb": 15, "latency_ms": 5}
    old, new = timed("1.0", 1, artifact_bytes=10**7), timed("1.0", 9, artifact_bytes=2 * 10**7, budget=budget)
    assert decide(against([old], new)).answer == "Yes: 1 cell got larger and went over budget."


def test_no_longer_checked_names_only_cells_that_are_gone():
    every = [cell(torch, model=model) for model in "ab" for torch in ("1.0", "2.0")]
    run = results(every[1], every[2], night=1)
    none = {"exclude": [], "flags": [], "profile": None, "profile_keys": {}, "backends_in_file": ["coreml"]}
    selected = {"models": ["a", "b"], "backends": [("coreml", {})], "targets": ["cpu"], "environments": [None]}
    run.scopes = [Scope(machine="linux-x86_64", models_in_file=["a", "b"], **selected, **none)]
    comparison_of(run, results(*every)).apply(run)
    assert [re.findall(r": (\w) on .*torch ([\d.]+)", reason) for reason in decide(run).reasons] == [
        [("a", "1.0")],
        [("b", "2.0")],
    ]


def checked(before, after, ratio, before_ms, after_ms):
    rounds = {"ratio": ratio, "p": 1, "before_ms": before_ms, "after_ms": after_ms}
    return SpeedCheck(before=before, after=after, measure="steady", outcome="same", stored_ratio=2.4, **rounds)


def test_a_slowdown_that_the_run_disproved_is_shown_nowhere(tmp_path):
    run = results(timed("1.0", 80), timed("2.0", 192), timed("3.0", 70))
    run.speed_checks = [
        checked("net-2.0", "net-3.0", 0.5, [100, 100, 100], [50, 50, 50]),
        checked("net-1.0", "net-2.0", 1.02, [70, 77.1, 95], [71, 94.9, 97]),
    ]
    shown = with_best_timings(run)
    assert [detail(one).partition(",")[0] for one in shown.cells] == ["77.1 ms", "78.6 ms", "39.3 ms"]
    assert [re.search(r"\((.*),", speed_label(check))[1] for check in shown.speed_checks] == [
        "78.6 ms → 39.3 ms",
        "77.1 ms → 78.6 ms",
    ]
    write_report(run, tmp_path)
    assert not any("192 ms" in (tmp_path / name).read_text() for name in ("index.html", "summary.md"))
    assert [one.latency_ms.median for one in run.cells] == [80, 192, 70]


def test_a_timing_that_a_budget_judged_stays():
    run = results(timed("1.0", 80), timed("2.0", 192, budget={"latency_ms": 100}))
    run.speed_checks = [checked("net-1.0", "net-2.0", 1.02, [77], [79])]
    assert [one.latency_ms.median for one in with_best_timings(run).cells] == [80, 192]


def test_a_progress_line_has_no_ratio_that_a_later_cell_could_change(command):
    lines = [line for line in command("run").printed.splitlines() if line.startswith("[")]
    assert lines and all(line.endswith(": 1 ms") for line in lines)


def test_an_interval_reads_the_same_before_and_after_it_is_stored():
    assert interval_label(-0.049, 1.3499) == interval_label(-0.05, 1.35)


def test_releases_that_only_converted_are_not_green():
    row = SupportRow(model="a", backend="b", specifier=None, statuses={"1": "pass", "3": "pass", "5": "converted"})
    ends = {"specifier": None, "oldest": "1", "newest": "5"}
    support = Support(package="x", works=["1", "3", "5"], fails=[], inferred_to_work=["2", "4"], rows=[row], **ends)
    assert [one.verdict for one in release_strip(support)] == [*["works"] * 3, *["only converts"] * 2]


def diagnosed(*statements):
    run = results(cell("1.0", "fail", "ValueError: see https://example.com/issues/1."))
    run.diagnoses = [question_on(run.cells[0]).diagnosis]
    run.diagnoses[0].statements = list(statements)
    return run


def test_a_diagnosis_leads_with_its_fix_and_blockers():
    run = diagnosed(*(Statement(topic=topic, text="") for topic in ("Cause", "Where", "Blocker", "Fix")))
    assert [one.topic for one in in_order(run.diagnoses[0])] == ["Fix", "Blocker", "Cause", "Where"]


@pytest.mark.parametrize(("left", "is_offered"), [([], False), (["rerun"], False), (["fix", "repro"], True)])
def test_a_diagnosis_that_ran_out_of_time_still_offers_the_command(left, is_offered, tmp_path):
    run = diagnosed(*([Statement.not_done(left, "the budget ran out.")] if left else []))
    assert ("Find out why" in [step.title for step in next_steps(run, decide(run), Commands())]) == is_offered
    write_report(run, tmp_path)
    assert bool(re.search(r"explain \S+ net-1.0", html.unescape((tmp_path / "index.html").read_text()))) == is_offered


def test_a_fix_is_to_be_accepted_so_that_its_return_is_red(command, world):
    def night(outcome):
        world.outcome_of = lambda _: outcome
        return command("run", "--no-cache")

    night(fails("ValueError: no"))
    command("accept", "reports")
    (accept,) = re.findall(r"Protect the fix\..*\n +torchmatrix (.*)", night(passes()).printed)
    assert command(*shlex.split(accept)).exit_code == 0
    assert "Protect" not in night(passes()).printed
    assert night(fails("ValueError: no")).exit_code == 1


ENTRIES = "[onnxruntime, {name: onnxruntime, opset: 11}, {name: onnxruntime, opset: 11, disabled_passes: [A, B]}]"


@pytest.mark.parametrize("flags", [(), ("--precision", "float32,float16")])
def test_each_rerun_command_runs_exactly_its_cell(command, flags):
    config = f"{{torch: [2.0, 2.1], backends: {ENTRIES}, models: [net.py]}}"
    for one in command("run", *flags, config=config).results["cells"]:
        words = shlex.split(one["rerun"])[1:]
        (again,) = command(*words[: words.index("--out")], config=config).results["cells"]
        assert all(again[key] == one[key] for key in ("model", "backend", "options", "packages"))


def test_options_narrow_a_run_without_dropping_cells_from_the_baseline(command):
    config = f"{{torch: 2.1, backends: {ENTRIES}, models: [net.py]}}"
    command("run", config=config)
    command("accept", "reports")
    run = command("run", "--options", "opset = 11", config=config)
    assert (run.exit_code, run.cell()["options"]) == (0, {"opset": 11})
    mistyped = command("run", "--options", "opset=12", config=config)
    assert mistyped.exit_code == 2
    assert "Name none or opset=11 or disabled_passes=A+B,opset=11." in mistyped.printed


def test_an_overrun_that_the_baseline_has_is_red_but_not_new():
    def large():
        return cell("1", artifact_bytes=12 * 10**6, budget={"size_mb": 10})

    decision = decide(against([large()], large()))
    assert decision.answer == "Nothing new, but still red: 1 cell stayed over budget."
    assert decision.exit_code == 1
    run = against([large(), cell("1", model="b")], large(), cell("1", "fail", "OSError: new", model="b"))
    assert decide(run).answer == "Yes: 1 cell newly failed; 1 cell stayed over budget."


@pytest.mark.parametrize(
    ("status", "answer"),
    [
        ("converted", "Nothing new, but still red: 1 cell under `require:` still did not pass."),
        ("unavailable", "Yes: 1 cell under `require:` did not pass."),
    ],
)
def test_a_required_cell_is_old_news_only_if_it_falls_short_as_it_did(status, answer):
    decision = decide(against([cell("1", status, required=True)], cell("1", "converted", required=True)))
    assert (decision.answer, decision.exit_code) == (answer, 1)


def test_one_error_is_not_quoted_for_a_cell_whose_error_has_other_numbers():
    old = [cell("1", model=name) for name in "ab"]
    new = [cell("1", "fail", f"OSError: not in opset {opset}", model=name) for name, opset in (("a", 11), ("b", 13))]
    (sentence,) = told(against(old, *new))
    assert "opset 11” or the like" in sentence


def test_no_working_stack_does_not_deny_the_baseline_or_a_proved_fix():
    run = against([cell("1", **AS_IT_WAS)], cell("1", "fail", "OSError: new", **EDITED))
    assert newest_working(run)[0].none_found == "None was seen to work since the model was edited."
    steps = [FixStep(kind="option", options={"opset": 16})]
    run.fixes = [Fix(cell="net-1", kind="option", steps=steps, options={}, status="pass")]
    assert newest_working(run)[0].none_found == "It was seen to work only with a fix: opset 16."


def test_two_diagnoses_of_one_model_and_back_end_name_their_versions():
    run = results(cell("1.0", "fail", "KeyError: a"), cell("2.0", "fail", "OSError: b"))
    run.diagnoses = [question.diagnosis for question in questions_about(run)]
    titles = [diagnosis_title(diagnosis, run) for diagnosis in run.diagnoses]
    assert sorted(re.findall(r"torch [\d.]+", " ".join(titles))) == ["torch 1.0", "torch 2.0"]
