import contextlib
import json
import os
import sys
from collections import Counter

import pytest

from support.runs import IN_PARALLEL, OLD, QUICK, model_flags, torchmatrix
from torchmatrix.core.files import allow_open_files
from torchmatrix.core.machine import cores_for_timing

pytestmark = pytest.mark.installs
WATCHED = """
import json, os, torch
def note(what):
    with open(%r, "a") as file:
        print(json.dumps(what), file=file)
class Net(torch.nn.Linear):
    def forward(self, x):
        note(sorted(os.sched_getaffinity(0)))
        return super().forward(x)
def build():
    note("build")
    return Net(4, 4)
def inputs(): return (torch.randn(2, 4),)
"""
OVERREACHING = """
from torchmatrix_worker.plugin import torch_runner
BACKEND = {}
def export(model, example, task): return model
def load(model, task):
    run = torch_runner(model, task)
    return (lambda inputs: [output + 1 for output in run(inputs)]) if task.try_optimizing() else run
"""


@pytest.fixture
def watched(tmp_path, tmp_path_factory):
    """Returns what the model has noted: each build, and the CPUs of each call."""
    notes = tmp_path_factory.mktemp("notes") / "notes"
    (tmp_path / "watched.py").write_text(WATCHED % str(notes))
    return lambda: [json.loads(line) for line in notes.read_text().splitlines()]


@pytest.mark.skipif(sys.platform != "linux" or len(cores_for_timing()) < 2, reason="needs two Linux cores")
def test_eager_torch_is_timed_once_for_a_row_and_on_one_core(tmp_path, watched):
    flags = (*OLD, "--model", "watched.py", "--backend", "eager,torchscript,onnxruntime", "--no-cache")
    run = torchmatrix(tmp_path, "run", *flags, *IN_PARALLEL, config=QUICK)
    cells, eager = run.results["cells"], run.cell(backend="eager")["latency_ms"]
    assert [cell["latency_ms"]["eager_median"] for cell in cells] == [eager["median"]] * 3
    assert sum("eager-times" in run.log(cell) for cell in cells) == 2
    cpus = Counter(frozenset(note) for note in watched() if note != "build")
    assert max(cpus[core] for core in cores_for_timing()) >= eager["calls"]


def test_exclusive_timing_does_not_wait_for_a_cell_that_waits_for_it(tmp_path):
    flags = (*OLD, *model_flags("healthy", "scored"), "--backend", "eager,torchscript", "--jobs", "4", "--no-cache")
    run = torchmatrix(tmp_path, "run", *flags, config=QUICK + "timing: exclusive")
    assert [bool(cell["latency_ms"]) for cell in run.results["cells"]] == [True] * 4


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="the model notes its CPUs")
def test_a_round_exports_nothing(tmp_path, watched, monkeypatch):
    monkeypatch.setattr("torchmatrix.compare.slowdowns.Effect.between", lambda *_, part=1: part < 1)  # a suspect
    config = "{latency_seconds: 0.05, measure_memory: false, slowdowns: {budget: 600}}"
    monkeypatch.setattr("torchmatrix.compare.slowdowns.CLEARED_CLOSE_AT", 0.07)
    sides = ("--from", "onnxruntime==1.12.0", "--to", "onnxruntime==1.13.1")
    run = torchmatrix(
        tmp_path, "upgrade", *sides, *OLD, "--model", "watched.py", "--backend", "onnxruntime", config=config
    )
    assert {len(check["after_ms"]) >= 4 for check in run.results["speed_checks"]} == {True}
    assert watched().count("build") == 6  # for each side: its cell, its eager outputs, and one check before the rounds


def test_an_optimization_of_ours_cannot_fail_a_model(tmp_path):
    (tmp_path / "overreaching.py").write_text(OVERREACHING)
    run = torchmatrix(tmp_path, "run", *OLD, *model_flags("healthy"), "--backend", "overreaching.py", config=QUICK)
    assert run.cell()["status"] == "pass"
    assert run.cell()["message"].startswith("This is the plain build. The optimized one failed: ")


@pytest.mark.parametrize("model", ["digits_cnn", "unet_small"])
@pytest.mark.acceptance
def test_tvm_compiles_for_this_cpu_unless_it_is_told_not_to(tmp_path, model):
    config = QUICK + "backends: [tvm, {name: tvm, build: plain}]"
    run = torchmatrix(tmp_path, "run", *OLD, "--model", model, "--no-cache", config=config)
    seen = [(cell["status"], cell["message"], "'mcpu'" in run.log(cell)) for cell in run.results["cells"]]
    assert seen == [("pass", None, True), ("pass", None, False)]
    assert "Failed to JIT" not in run.log(run.results["cells"][0])


def test_a_host_with_as_many_open_files_as_a_hundred_workers_need_runs_a_cell(tmp_path):
    allow_open_files(2000)
    with contextlib.ExitStack() as files:
        for _ in range(1100):
            files.enter_context((tmp_path / "open").open("w"))
        run = torchmatrix(
            tmp_path, "run", *OLD, *model_flags("healthy"), "--backend", "eager", "--no-cache", config=QUICK
        )
    assert run.cell()["status"] == "pass"
