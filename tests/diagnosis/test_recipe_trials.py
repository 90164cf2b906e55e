"""A trial with another export option, on a real stack."""

import pytest

from support.runs import OLD, QUICK, model_flags, torchmatrix
from torchmatrix.diagnosis.diagnose import run_again

pytestmark = pytest.mark.installs


def test_a_model_that_fails_at_one_opset_passes_as_a_trial_at_another(tmp_path, monkeypatch):
    steps = [("rerun", run_again), ("way-out", lambda case: case.attempt_with_options(opset=16))]
    monkeypatch.setattr("torchmatrix.diagnosis.diagnose.STEPS", steps)
    config = QUICK + "backends: [{name: onnxruntime, opset: 12}]"
    run = torchmatrix(tmp_path, "run", *OLD, *model_flags("grid_sample"), "--explain", config=config)
    cell, (again, trial) = run.cell(), run.results["diagnoses"][0]["evidence"]
    assert (cell["status"], cell["stage"], "grid_sampler" in cell["message"]) == ("fail", "export", True)
    assert (again["shows"], again["options"]) == (True, None)
    assert (trial["status"], trial["shows"], trial["options"]) == ("pass", False, {"opset": 16})
    assert trial["packages"] == cell["packages"]
    assert "with ONNX Runtime (opset 16, precision float32)" in (run.out / "index.html").read_text(encoding="utf-8")
