"""Upgrades, bisections and diagnoses of made-up faults, whose true cause the test knows."""

import itertools
import json

import pytest

from support.fakes import fails, passes, version_of
from torchmatrix.diagnosis.cures import Cure, Search
from torchmatrix.diagnosis.diagnose import run_again
from torchmatrix.records.fixes import FixStep
from torchmatrix.worker.protocol.messages import Clues, Layer

NET = ("--model", "net.py")
UPGRADE = ("upgrade", "--from", "onnxruntime==1.16", "--to", "onnxruntime==1.19", *NET)
LAYERS = [Layer(name, "Gate", f"net.py:{line}", name, ["net.py"]) for line, name in enumerate(("stem", "head"), 1)]


def fault_in_the_head(has_it, otherwise=lambda cell: passes()):
    """The model has two layers, and runs no code of torchvision."""

    def outcome_of(cell):
        part = cell.probe.part if cell.probe else ""
        if part == "stem" or (cell.probe and cell.probe.control):
            return passes()
        clues = Clues(layers=[] if part else LAYERS, files=["net.py"], op_packages=[])
        outcome = fails("ValueError: no gate") if has_it(cell) else otherwise(cell)
        return outcome.model_copy(update={"clues": clues})

    return outcome_of


def runtime_between(first, last):
    return lambda cell: first <= version_of(cell, "onnxruntime").minor <= last


def said(run, topic):
    (diagnosis,) = run.results["diagnoses"]
    return [statement["text"] for statement in diagnosis["statements"] if statement["topic"] == topic]


def test_a_safe_upgrade_compares_eager_outputs_too(command):
    run = command(*UPGRADE)
    assert (run.exit_code, run.results["verdict"]) == (0, "safe")
    assert [one["outcome"] for one in run.results["upgrade"]["eager_outputs"]] == ["same"]


def test_an_unsafe_upgrade_names_the_package_the_layer_and_both_ways_out(command, world):
    world.outcome_of = fault_in_the_head(lambda cell: cell.backend.name != "eager" and runtime_between(18, 20)(cell))
    run = command(*UPGRADE)
    assert (run.exit_code, run.results["verdict"]) == (1, "unsafe")
    assert said(run, "Cause") == [
        "onnxruntime 1.16.0 → 1.19.0. Confirmed. "
        "Upgrading only onnxruntime brings the failure. Downgrading only onnxruntime removes it."
    ]
    assert said(run, "Where")[0].startswith("Submodule `head` (Gate) fails the same way when it runs alone")
    assert said(run, "Way out") == [
        "Going back to onnxruntime 1.17.0 avoids this failure, while you stay there. There the model passes. "
        "The failure came with 1.18.0.",
        "onnxruntime 1.21.0 fixes this failure, and the model passes.",
    ]


def test_a_way_out_that_leads_to_another_failure_says_so(command, world):
    later = fails("NotImplementedError: roi_align", stage="run")
    world.outcome_of = fault_in_the_head(runtime_between(0, 19), otherwise=lambda _: later)
    run = command("run", *NET, "--pin", "onnxruntime==1.19", "--explain")
    expected = "onnxruntime 1.20.0 fixes this failure, but the model then stops at “NotImplementedError: roi_align”."
    assert said(run, "Way out") == [expected]
    assert said(run, "Cause")[0].startswith("Not confirmed")


def test_torch_is_told_apart_from_the_torchvision_that_comes_with_it(command, world):
    world.outcome_of = fault_in_the_head(lambda cell: cell.torch >= "2.1")
    run = command("run", *NET, "--torch", "2.0,2.1", "--explain", "--skip", "way-out")
    assert said(run, "Cause") == [
        "torch 2.0.0 → 2.1.0. Confirmed. Upgrading torch brings the failure. Downgrading torch removes it. "
        "torchvision had to change with it, but the model runs no code of torchvision."
    ]


def test_the_blame_goes_to_a_dependency_that_the_upgrade_pulled_along(command, world):
    world.publish("numpy", "1.26.0")
    world.publish("onnxruntime", "1.16.0", requires=["numpy<1.26"])
    world.publish("onnxruntime", "1.19.0", requires=["numpy>=1.26"])
    world.outcome_of = fault_in_the_head(lambda c: c.backend.name != "eager" and c.versions["numpy"] == "1.26.0")
    run = command(*UPGRADE)
    assert [(one["blame"], one["confirmed"]) for one in run.results["diagnoses"]] == [("numpy", True)]
    assert "This upgrade also changes numpy to 1.26.0." in run.printed


def test_a_failure_that_does_not_come_again_blames_nothing(command, world):
    world.outcome_of = fault_in_the_head(lambda cell: cell.torch == "2.1.0" and not cell.is_trial)
    (diagnosis,) = command("run", *NET, "--torch", "2.0,2.1", "--explain").results["diagnoses"]
    assert (diagnosis["flaky"], diagnosis["blame"], diagnosis["confirmed"]) == (True, None, False)


def test_explain_adds_the_same_diagnosis_to_a_finished_run(command, world):
    world.outcome_of = fault_in_the_head(runtime_between(18, 20))
    flags = (*NET, "--pin", "onnxruntime==1.16,1.19", "--no-history")
    at_once = command("run", *flags, "--explain").results["diagnoses"]
    command("run", *flags)
    later = command("explain", "reports")
    assert (later.exit_code, [one["statements"] for one in later.results["diagnoses"]]) == (
        1,
        [at_once[0]["statements"]],
    )


def test_a_green_run_has_nothing_to_explain(command):
    command("run")
    run = command("explain", "reports")
    assert (run.exit_code, run.printed.startswith("Nothing to explain")) == (0, True)


@pytest.mark.parametrize(("first", "broke"), list(itertools.product((16, 19, 22), (True, False))))
def test_a_bisection_finds_the_release_in_few_runs(command, world, first, broke):
    world.outcome_of = fault_in_the_head(lambda cell: runtime_between(first, 99)(cell) == broke)
    run = command("bisect", "onnxruntime", "--from", "1.15", "--to", "1.22", *NET)
    (found,) = run.results["bisections"]
    assert (found["after"], found["kind"], found["confirmed"]) == (f"1.{first}.0", "broke" if broke else "fixed", True)
    assert len(world.ran) <= 7  # two ends, three halvings, and both sides again


def test_a_bisection_follows_a_slowdown(command, world):
    world.outcome_of = lambda cell: passes(2 if runtime_between(20, 99)(cell) else 1)
    (found,) = command("bisect", "onnxruntime", "--from", "1.15", "--to", "1.22", *NET).results["bisections"]
    assert (found["after"], found["kind"], found["confirmed"]) == ("1.20.0", "slower", True)


def test_going_back_says_what_goes_back_with_it_and_comes_last(command, world):
    world.outcome_of = fault_in_the_head(lambda cell: cell.torch == "2.1.0")
    run = command("upgrade", "--from", "torch==2.0", "--to", "torch==2.1", *NET)
    back = (
        "Going back to torch 2.0.0 avoids this failure, while you stay there. It also takes torchvision back to 0.15.0."
    )
    header = run.printed.partition("the cause is torch")[2]
    assert header.index("torch 2.2.0 (with torchvision 0.17.0) fixes this failure") < header.index(back)
    assert run.printed.index("Way out: torch 2.2.0") < run.printed.index("Way out: Going back")


def test_only_trials_of_the_whole_model_count_as_working(command, world):
    world.outcome_of = fault_in_the_head(lambda _: True)
    run = command("run", *NET, "--explain")
    assert "pass" in [trial["status"] for trial in run.results["diagnoses"][0]["evidence"]]
    assert "None was seen to work" in (run.out / "index.html").read_text(encoding="utf-8")


def test_a_way_out_from_the_first_release_gets_its_requirements_and_its_place(command, world):
    world.outcome_of = fault_in_the_head(lambda cell: cell.backend.name != "eager" and runtime_between(18, 20)(cell))
    run = command(*UPGRADE)
    stored, ways = run.results, run.results["diagnoses"][0]["ways_out"]
    old_keys = ("package", "version", "moved", "status", "message")
    stored["diagnoses"][0]["ways_out"] = [{key: way[key] for key in old_keys} for way in ways]
    (run.out / "results.json").write_text(json.dumps(stored), encoding="utf-8")
    assert command("report", "reports").results["diagnoses"][0]["ways_out"] == ways


def test_the_baseline_is_no_working_stack_once_a_trial_has_failed_on_it(command, world):
    command("run", *NET, "--pin", "onnxruntime==1.16")
    command("accept", "reports")
    world.outcome_of = fault_in_the_head(lambda _: True)
    page = command("run", *NET, "--pin", "onnxruntime==1.19").out / "index.html"
    assert "None was seen to work" not in page.read_text(encoding="utf-8")
    command("explain", "reports")
    assert "None was seen to work" in page.read_text(encoding="utf-8")


def test_a_trial_with_other_options_moves_only_what_they_need_and_is_cached_apart(command, world, monkeypatch):
    def try_options(case):
        world.publish("numpy", "1.25.0")
        for options in ({"opset": 16}, {"exporter": "dynamo"}):
            Search(case).attempt([Cure((FixStep(kind="option", options=options),))])

    monkeypatch.setattr("torchmatrix.diagnosis.diagnose.STEPS", [("rerun", run_again), ("way-out", try_options)])
    world.publish("onnxscript", "0.1.0", requires=["numpy"])
    world.outcome_of = lambda cell: passes() if cell.options else fails("ValueError: no gate")
    run = command("run", *NET, "--explain")
    packages, (_, opset, dynamo) = run.cell()["packages"], run.results["diagnoses"][0]["evidence"]
    assert (opset["packages"], dynamo["packages"]) == (packages, packages | {"onnxscript": "0.1.0"})
    assert [(one["what"], one["options"], one["shows"], one["cached"]) for one in (opset, dynamo)] == [
        ("with opset 16", {"opset": 16}, False, False),
        ("with exporter dynamo", {"exporter": "dynamo"}, False, False),
    ]
    assert not opset["whole_model"]  # its packages must not be offered as a stack on which the cell works
    command("explain", "reports")
    assert [cell.options for cell in world.ran] == [{}]
