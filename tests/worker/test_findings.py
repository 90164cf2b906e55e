import re

import pytest

from support.runs import OLD, QUICK, model_flags, torchmatrix

pytestmark = pytest.mark.installs

TRAPS = [("float64-constant", 10), ("frozen-value", 11), ("int64-input", 7)]
UNSUPPORTED = [("unsupported-op", 8), ("unsupported-op", 9)]


def places(cell):
    return sorted((found["kind"], int(found["source"].rpartition("gamma.py:")[2])) for found in cell["findings"])


def test_traps_have_their_lines_in_cells_that_pass_and_all_missing_ops_in_those_that_fail(tmp_path):
    flags = ("--backend", "torchscript,onnxruntime,coreml", *model_flags("gamma"))
    run = torchmatrix(tmp_path, "run", *OLD, *flags, config=QUICK)
    assert [cell["status"] for cell in run.results["cells"]] == ["pass", "fail", "fail"]
    assert list(map(places, run.results["cells"])) == [TRAPS, TRAPS + UNSUPPORTED, TRAPS + UNSUPPORTED]
    assert all(found["remedy"] for cell in run.results["cells"] for found in cell["findings"])
    for cell in run.results["cells"][1:]:
        first = next(found for found in cell["findings"] if found["kind"] == "unsupported-op")
        assert re.search(r"(\w+) has no", first["message"])[1] in cell["message"]
    assert "gamma.py:10" in (run.out / "index.html").read_text(encoding="utf-8")


@pytest.mark.acceptance
def test_tensorrt_does_all_that_it_can_without_a_gpu(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    flags = ("--torch", "1.13", "--backend", "tensorrt", "--model", "inception_v3", *model_flags("gamma"))
    run = torchmatrix(tmp_path, "run", *flags)
    for cell in run.results["cells"]:
        assert (cell["status"], cell["stage"], cell["packages"]["torch-tensorrt"]) == (
            "unavailable",
            "convert",
            "1.3.0",
        )
    assert places(run.cell("gamma")) == TRAPS + UNSUPPORTED
    sources = [found["source"] for found in run.cell("inception_v3")["findings"] if found["kind"] == "float64-constant"]
    assert sources == [f"torchvision/models/inception.py:{line}" for line in (97, 98, 99)]
