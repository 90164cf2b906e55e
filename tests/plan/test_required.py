import pytest

from torchmatrix.config.selection import Selection
from torchmatrix.core.errors import UsageError
from torchmatrix.environments.toolbox import Toolbox
from torchmatrix.plan.selected_plan import plan_part

MATRIX = """
torch: [1.12]
backends: [eager, torchscript]
models: [digits_cnn, unet_small]
exclude: [{model: unet_small, backend: torchscript}]
profiles: {nightly: {torch: [2.6], backends: [onnxruntime]}}
"""


@pytest.fixture
def notes(index, select):
    def make(entry, **flags):
        matrix = select(f"{MATRIX}require: [{entry}]", **flags)
        return plan_part(matrix, Selection(**flags), Toolbox(print), obtain_pythons=False).notes

    return make


@pytest.mark.parametrize("flags", [{}, {"model": ["digits_cnn"]}, {"profile": "nightly"}])
@pytest.mark.parametrize(
    "entry",
    [
        "{backend: coreml}",
        "{model: resnet18}",
        "{torch: 2.5}",
        "{torch: 1.12, backend: onnxruntime}",
        "{model: unet_small, backend: torchscript}",
        "{target: cuda}",
    ],
)
def test_an_entry_that_no_run_could_check_is_refused(notes, entry, flags):
    with pytest.raises(UsageError, match="Entry 1 under `require:` matches no cell"):
        notes(entry, **flags)


@pytest.mark.parametrize(
    ("entry", "flags"),
    [
        ("{backend: onnxruntime, torch: 2.6}", {}),
        ("{backend: eager}", {"profile": "nightly"}),
        ("{model: unet_small}", {"model": ["digits_cnn"]}),
    ],
)
def test_one_that_another_selection_checks_is_noted(notes, entry, flags):
    assert notes(entry, **flags) == ["Entry 1 under `require:` matches no selected cell, so it was not checked."]


def test_one_that_only_this_runs_flags_select_is_checked(notes):
    assert notes("{torch: 2.5}", torch=["2.5"]) == []


@pytest.mark.parametrize("entry", ["{reason: meant for the line above}", "{}", "{message: ' ', reason: why}"])
def test_an_expected_entry_must_name_something(select, entry):
    with pytest.raises(UsageError, match="line 3: This entry would excuse every failure"):
        select(f"expected:\n  - model: digits_cnn\n  - {entry}")
