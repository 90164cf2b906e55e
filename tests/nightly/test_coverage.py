"""Which of a baseline's cells count as lost, on plans that real uv resolves."""

from types import SimpleNamespace

import pytest

from support.records import results
from torchmatrix.compare.baseline import comparison_of
from torchmatrix.compare.gate import decide
from torchmatrix.config.selection import Selection
from torchmatrix.environments.toolbox import Toolbox
from torchmatrix.execution.cell_results import result_of
from torchmatrix.history.merge import merge
from torchmatrix.plan.selected_plan import plan_part
from torchmatrix.records.outcome import Outcome
from torchmatrix.report.next_steps import Commands, next_steps
from torchmatrix.workflows.regressions import Regressions

KEYS = {"torch": "[1.12, 2.6]", "backends": "[eager, torchscript]", "models": "[digits_cnn, unet_small]"}
PROFILES = (
    "{quick: {models: digits_cnn}, old: {torch: 1.12}, few: {exclude: [{torch: 2.6}]}, wide: {torch: [1.12, 2.5, 2.6]}}"
)


@pytest.fixture
def passing(index, select):
    """A run in which every cell passed, compared with the baseline if there is one."""

    def make(baseline=None, edits=None, **flags):
        keys = KEYS | {"profiles": PROFILES} | (edits or {})
        matrix, tools = select("\n".join(f"{key}: {value}" for key, value in keys.items()), **flags), Toolbox(print)
        plan = plan_part(matrix, Selection(**flags), tools, obtain_pythons=False)
        run = results(*(result_of(cell, Outcome(status="pass"), matrix) for cell in plan.cells if not cell.context))
        run.scopes, run.shards = [plan.scope], [plan.shard] if plan.shard else []
        context = SimpleNamespace(interrupted=False, executor=SimpleNamespace(machine_for=lambda _: plan.machine))
        Regressions(context, plan, baseline).conclude(run)
        return run

    return make


@pytest.mark.parametrize(
    ("edits", "flags", "lost"),
    [
        ({}, {}, 0),
        ({"models": "digits_cnn"}, {}, 4),
        ({"backends": "eager"}, {}, 4),
        ({"torch": "2.6"}, {}, 4),
        ({"exclude": "[{model: unet_small, torch: 2.6}]"}, {}, 2),
        ({"torch": "[1.13, 2.6]"}, {}, 0),
        ({}, {"model": ["digits_cnn"]}, 0),
        ({}, {"backend": ["eager"]}, 0),
        ({}, {"torch": ["2.6"]}, 0),
        ({}, {"profile": "quick"}, 0),
        ({}, {"profile": "old"}, 0),
        ({}, {"profile": "few"}, 0),
        ({}, {"shard": "1/2"}, 0),
        ({"models": "digits_cnn"}, {"backend": ["eager"]}, 2),
        ({"models": "digits_cnn"}, {"torch": ["2.6.0"]}, 2),
        ({"models": "digits_cnn"}, {"profile": "old"}, 2),
        ({"models": "digits_cnn"}, {"shard": "1/2"}, 4),
        ({"models": "resnet18"}, {}, 8),
        ({}, {"machine": "other"}, 8),
    ],
)
def test_only_what_a_flag_profile_or_shard_left_out_is_exempt(passing, edits, flags, lost):
    run = passing(passing(), edits, **flags)
    assert (len(run.dropped), decide(run).exit_code) == (lost, 1 if lost else 0)


def test_what_only_another_profile_has_is_not_lost(passing):
    baseline = passing(profile="wide")
    assert passing(baseline).dropped == []
    assert len(passing(baseline, {"profiles": "{wide: {torch: [1.12, 2.6]}}"}, profile="wide").dropped) == 4


def test_unless_it_has_left_the_whole_file(passing):
    edits = {"models": "unet_small", "profiles": "{quick: {models: unet_small}}"}
    assert len(passing(passing(profile="quick"), edits).dropped) == 4


def test_an_earlier_date_leaves_out_the_later_releases(passing):
    edits = {"torch": "'>=2.5'"}
    assert passing(passing(None, edits), edits, as_of="2024-12-01").dropped == []


def test_a_run_that_selects_none_of_the_baseline_is_unknown(passing):
    assert decide(passing(passing(), model=["resnet18"])).exit_code == 3


def test_the_answer_names_what_is_lost_and_how_to_accept_it(passing):
    run = passing(passing(), {"models": "digits_cnn"})
    decision = decide(run)
    assert decision.answer == "Yes: 4 cells of the baseline left the matrix."
    assert decision.reasons[0].startswith(
        "No longer checked: unet_small on eager torch (precision float32) and TorchScript (precision float32)"
    )
    assert [step.command for step in next_steps(run, decision, Commands())] == [
        f"torchmatrix accept reports --run {run.id}"
    ]


def test_merged_shards_have_lost_what_one_run_would_have(passing, tmp_path):
    baseline = passing()
    for edits, lost in (({}, 0), ({"models": "digits_cnn"}, 4)):
        whole, _ = merge({tmp_path / number: passing(None, edits, shard=f"{number}/2") for number in "12"})
        comparison_of(whole, baseline).apply(whole)
        assert len(whole.dropped) == lost
