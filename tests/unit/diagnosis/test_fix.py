"""The search for a fix, against a made-up back end. tests/diagnosis/test_fixes.py has real ones."""

from dataclasses import dataclass, field
from pathlib import Path

import pytest

from support.fakes import fails, passes
from torchmatrix.judge.status import edge_finding
from torchmatrix.records.outcome import Outcome
from torchmatrix.worker.protocol import tap_name
from torchmatrix.worker.protocol.messages import Call, Clues
from torchmatrix.worker.protocol.requests import Probe

MATRIX = "# mine\ntorch: [2.1]\nbackends: [{name: onnxruntime, opset: 12}]\nmodels: [net.py]\n"


@dataclass
class Converter:
    """It stops at the first op that it lacks, and gets others wrong. The model has one call of each op, a line each."""

    ops: list[str]
    lacks: set[str] = field(default_factory=set)
    gets_wrong: set[str] = field(default_factory=set)
    rewrites: dict[str, list[str]] = field(default_factory=dict)  # only those named `good…` help
    from_opset: dict[str, int] = field(default_factory=dict)
    says_where: bool = True
    harmless: set[str] = field(default_factory=set)  # their results are wrong, and do not reach the outputs

    def __call__(self, cell):
        probe, in_effect = cell.probe or Probe(), cell.options.get("rewrites", [])
        calls = [
            Call(f"torch.{op}", f"layer{line}", f"net.py:{line}", "", rewrites=self.rewrites.get(op, []))
            for line, op in enumerate(self.ops, 1)
        ]
        clues, wrong = Clues(calls=calls if probe.lists_calls else []), []
        for op, call in zip(self.ops, calls, strict=True):
            used = [name for name in call.rewrites if name in in_effect]
            is_replaced = call.key in probe.stand_ins or any(name.startswith("good") for name in used)
            is_lacking = op in self.lacks or cell.options.get("opset", 0) < self.from_opset.get(op, 0)
            if not is_replaced and (is_lacking or used):
                clues.source = call.source if self.says_where else None
                said = f"{used[0]} is no better" if used else f"No {op}" if self.says_where else f"Code {op[::-1]}x"
                return fails(said, stage="export", clues=clues, route="onnx")
            if not is_replaced and (op in self.gets_wrong or (op in self.harmless and probe.watched)):
                wrong.append(tap_name(call.key))
            if probe.watched[-1:] == [call.key]:
                break
        if wrong:
            return fails("wrong", "mismatch", "compare", wrong_outputs=wrong, clues=clues, route="onnx")
        return passes(clues=clues, route="onnx", artifact_bytes=2000)


def blockers(run):
    return [(one["op"], one["module"], one["source"]) for one in run.results["diagnoses"][0]["blockers"]]


def steps(run):
    return [step["options"] for step in run.results["fixes"][0]["steps"]]


@pytest.mark.parametrize("says_where", [True, False])
def test_every_blocker_is_listed_and_rewritten(world, command, without_pages, says_where):
    rewrites = {"hypot": ["aten.bad", "good_hypot"], "roll": ["good_roll"], "pool": ["good_pool"], "relu": ["idle"]}
    ops = ["conv", "hypot", "relu", "pool", "mul", "roll", "linear"]
    world.outcome_of = Converter(ops, {"hypot", "roll"}, {"pool"}, rewrites, says_where=says_where)
    run = command("fix", "--apply", config=MATRIX)
    assert run.exit_code == 0
    assert sorted(blockers(run)) == [
        ("torch.hypot", "layer2", "net.py:2"),
        ("torch.pool", "layer4", "net.py:4"),
        ("torch.roll", "layer6", "net.py:6"),
    ]
    (fix,) = run.results["fixes"]
    assert (fix["kind"], fix["status"], fix["partial"], fix["applied"]) == ("rewrite", "pass", False, True)
    assert steps(run) == [{"rewrites": [name]} for name in ("good_hypot", "good_roll", "good_pool")]
    assert Path("matrix.yaml").read_text().startswith(MATRIX)
    assert command("run").cell()["status"] == "pass"


def test_an_option_comes_before_a_rewrite_and_its_blocker_is_still_named(world, command, without_pages):
    world.outcome_of = Converter(["conv", "warp"], from_opset={"warp": 16}, rewrites={"warp": ["good_warp"]})
    run = command("fix", config=MATRIX)
    assert (run.exit_code, steps(run), blockers(run)) == (0, [{"opset": 16}], [("torch.warp", "layer2", "net.py:2")])
    assert "Cured by opset 16." in run.printed
    assert Path("matrix.yaml").read_text() == MATRIX


def test_a_proved_fix_whose_script_was_cut_off_is_not_called_undone(world, command, without_pages, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("torchmatrix.diagnosis.fixes.find.write_export_script", interrupt)
    world.outcome_of = Converter(["warp"], from_opset={"warp": 16})
    run = command("fix", config=MATRIX)
    assert steps(run) == [{"opset": 16}]
    assert "Not done: fix: it is proved, but its script" in run.printed


def test_an_option_and_a_rewrite_are_combined(world, command, without_pages):
    world.outcome_of = Converter(["warp", "hypot"], {"hypot"}, set(), {"hypot": ["good_hypot"]}, {"warp": 16})
    run = command("fix", config=MATRIX)
    assert run.exit_code == 0
    assert run.results["fixes"][0]["options"] == {"opset": 16, "rewrites": ["good_hypot"]}


def test_an_option_with_which_the_model_fails_sooner_is_combined_too(world, command, without_pages):
    converter = Converter(["conv", "hypot"], {"hypot"}, rewrites={"hypot": ["good_hypot"]})

    def outcome_of(cell):
        outcome = converter(cell)
        if cell.options["opset"] > 12:
            return outcome
        return fails("No kernel", stage="run", clues=Clues(calls=outcome.clues.calls), route="onnx")

    world.outcome_of = outcome_of
    assert [list(step) for step in steps(command("fix", config=MATRIX))] == [["opset"], ["rewrites"]]


def test_no_call_is_blamed_for_too_little_precision(world, command, without_pages):
    converter = Converter(["conv", "pow"], gets_wrong={"pow"})
    world.outcome_of = lambda cell: converter(cell) if cell.options["precision"] == "float16" else passes()
    run = command("fix", config=MATRIX.replace("opset: 12", "precision: float16"))
    assert (blockers(run), steps(run)) == ([], [{"precision": "float32"}])
    assert {cell.torch for cell in world.ran} == {run.cell()["packages"]["torch"]}


def test_a_cure_that_leaves_a_blocker_is_partial_and_is_not_applied(world, command, without_pages):
    world.outcome_of = Converter(["hypot", "eig", "fft"], {"hypot", "eig", "fft"}, rewrites={"hypot": ["good_hypot"]})
    run = command("fix", "--apply", "--more-torches", "0", config=MATRIX)
    (fix,) = run.results["fixes"]
    assert (run.exit_code, fix["partial"], fix["status"], fix["applied"], fix["entry"]) == (
        1,
        True,
        "fail",
        False,
        None,
    )
    assert [op for op, *_ in blockers(run)] == ["torch.hypot", "torch.eig", "torch.fft"]
    assert "No rewrite was seen to get past `torch.eig`, `torch.fft`. Nothing else blocks the model." in run.printed
    assert Path("matrix.yaml").read_text() == MATRIX


def test_a_wrong_result_that_reaches_no_output_is_no_blocker(world, command, without_pages):
    rewrites = {"topk": ["good_topk"], "pool": ["good_pool"]}
    world.outcome_of = Converter(["topk", "pool"], set(), {"pool"}, rewrites, harmless={"topk"})
    run = command("fix", config=MATRIX)
    assert (steps(run), blockers(run)) == ([{"rewrites": ["good_pool"]}], [("torch.pool", "layer2", "net.py:2")])


def test_no_call_is_blamed_for_what_any_model_meets(world, command, without_pages):
    calls = Converter(["conv", "relu"])
    world.outcome_of = lambda cell: fails("Unsupported IR version", stage="run", clues=calls(cell).clues)
    run = command("fix", "--more-torches", "0", config=MATRIX)
    assert (run.exit_code, blockers(run), run.results["fixes"]) == (1, [(None, None, None)], [])


def only_converts(cell, outcome):
    return Outcome(status="converted", message="Not evaluated.")


def fails_on_fresh_inputs(cell, outcome):
    return fails("wrong", "mismatch", "compare") if cell.probe and cell.probe.fresh_inputs else outcome


def is_too_large(cell, outcome):
    return outcome.model_copy(update={"artifact_bytes": 9_000_000})


def is_wrong_on_zeros(cell, outcome):
    return outcome.model_copy(update={"findings": [edge_finding("zeros", "It gives NaN.")]})


def narrows_a_size(cell, outcome):
    return outcome.model_copy(update={"route": "onnx-dynamo", "clues": Clues(size_ranges=[[[3, 8]]])})


@pytest.mark.parametrize(
    "spoil", [only_converts, fails_on_fresh_inputs, is_too_large, is_wrong_on_zeros, narrows_a_size]
)
def test_a_cure_must_pass_every_check_that_the_cell_had(world, command, without_pages, spoil):
    def outcome_of(cell):
        if cell.options.get("opset", 0) > 12:
            return spoil(cell, passes(route="onnx"))
        clues = Clues(size_ranges=[[[1, 8]]])
        return fails("wrong", "mismatch", "compare", route="onnx", edge_inputs=["zeros"], clues=clues)

    world.outcome_of = outcome_of
    config = MATRIX + "budgets: [{model: net, options: {opset: 12}, size_mb: 1}]\n"
    run = command("fix", "--apply", "--more-torches", "0", config=config)
    assert any(cell.options.get("opset", 0) > 12 for cell in world.ran)
    assert (run.exit_code, run.results["fixes"], Path("matrix.yaml").read_text()) == (1, [], config)


def test_cells_under_expected_are_searched_and_each_has_its_own_answer(world, command, without_pages):
    curable, hopeless = Converter(["warp"], from_opset={"warp": 16}), Converter(["eig"], {"eig"})
    world.outcome_of = lambda cell: (curable if cell.model.name == "net" else hopeless)(cell)
    config = MATRIX.replace("net.py", "net.py, other.py") + "expected: [{backend: onnxruntime}]\n"
    run = command("fix", "--more-torches", "0", config=config)
    assert (run.exit_code, [fix["cell"] for fix in run.results["fixes"]]) == (1, [run.cell("net")["id"]])
    assert "Is there a fix? Only for 1 of 2 failing cells." in run.printed


def test_a_stored_run_gets_its_fixes_and_stays_red(world, command):
    world.outcome_of = Converter(["warp"], from_opset={"warp": 16})
    assert command("run", config=MATRIX).exit_code == 1
    assert command("fix", "reports", "--out", "copy").exit_code == 0
    assert "opset 16" in Path("copy/index.html").read_text()
    assert "opset 16" not in Path("reports/index.html").read_text()
    run = command("fix", "reports", "--apply")
    assert (run.exit_code, run.results["decision"]["colour"], run.results["fixes"][0]["applied"]) == (0, "red", True)
    assert "has a fix: with opset 16, it passes" in Path("reports/summary.md").read_text()
    assert command("run").exit_code == 0


def test_a_fix_of_a_model_that_was_edited_since_is_not_applied(world, command, without_pages):
    world.outcome_of = Converter(["warp"], from_opset={"warp": 16})
    assert command("fix", config=MATRIX).exit_code == 0
    world.outcome_of = Converter(["eig"], {"eig"})
    run = command("fix", "reports", "--apply")
    assert (run.exit_code, run.results["fixes"], Path("matrix.yaml").read_text()) == (1, [], MATRIX)
    assert "passes every check" not in run.printed


@pytest.mark.parametrize(
    ("route", "is_wrong_on_an_edge", "code"), [("onnx-dynamo", False, 1), ("onnx", True, 1), ("onnx", False, 0)]
)
def test_a_cure_hides_no_branch(world, command, without_pages, route, is_wrong_on_an_edge, code):
    def outcome_of(cell):
        if cell.options.get("opset", 0) > 12:
            return passes(route="onnx", findings=[edge_finding("zeros", "It differs.")] * is_wrong_on_an_edge)
        read = Call("torch.Tensor.__bool__", "", "net.py:7", "", frozen_by_tracing=True)
        return fails("No opset", stage="export", route=route, clues=Clues(calls=[read]))

    world.outcome_of = outcome_of
    run = command("fix", "--more-torches", "0", config=MATRIX)
    assert (run.exit_code, "example got at net.py:7" in run.printed) == (code, bool(code))
    assert code or "Check net.py:7" in run.printed


def test_a_rewrite_that_is_wrong_on_an_edge_input_is_refused(world, command, without_pages):
    converter = Converter(["bessel"], {"bessel"}, rewrites={"bessel": ["good_near_zero"]})
    world.outcome_of = lambda cell: is_wrong_on_zeros(cell, one) if (one := converter(cell)).works else one
    run = command("fix", "--more-torches", "0", config=MATRIX)
    assert (run.exit_code, "even in eager torch" in run.printed) == (1, True)


def test_a_new_name_in_the_same_error_is_no_progress(world, command, without_pages):
    converter = Converter(["mul"], rewrites={"mul": ["idle"]})

    def outcome_of(cell):
        name = "tensor.2" if "rewrites" in cell.options or (cell.probe and cell.probe.stand_ins) else "tensor0.2"
        calls = converter(cell).clues.calls
        return fails(f'Layer "{name}", with type "mul", has rank 6', stage="convert", clues=Clues(calls=calls))

    world.outcome_of = outcome_of
    assert blockers(command("fix", "--more-torches", "0", config=MATRIX)) == [(None, None, None)]


def test_explain_offers_the_same_fix(world, command, without_pages):
    world.outcome_of = Converter(["warp"], from_opset={"warp": 16})
    run = command("run", "--explain", "--skip", "repro", "--more-torches", "0", config=MATRIX)
    assert (run.exit_code, steps(run)) == (1, [{"opset": 16}])
    assert "torchmatrix fix reports --apply" in run.printed


@pytest.mark.parametrize(
    ("outcome", "code", "answer"),
    [(passes(), 0, "None is needed"), (Outcome(status="error", message="No disk."), 3, "Unknown")],
)
def test_without_a_failure_there_is_nothing_to_fix(world, command, without_pages, outcome, code, answer):
    world.outcome_of = lambda cell: outcome
    run = command("fix", "--apply", config=MATRIX)
    assert (run.exit_code, f"Is there a fix? {answer}" in run.printed) == (code, True)


def test_a_folder_takes_no_flags_that_select(command):
    run = command("fix", "reports", "--torch", "2.1")
    assert (run.exit_code, "--torch has no effect" in run.printed) == (2, True)
