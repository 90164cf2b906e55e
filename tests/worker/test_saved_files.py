"""Files written by real torch releases, read back by others."""

import re
import shlex
import zipfile

import pytest

from support.runs import MIDDLE, NEW, OLD, QUICK, run_python, torchmatrix
from torchmatrix.core.errors import UsageError
from torchmatrix.modelfiles.identify import identify
from torchmatrix.modelfiles.input_shapes import spell

pytestmark = pytest.mark.installs

# It runs only with the saved weights, so a pass shows that they were loaded.
NET = """
import torch
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first = torch.nn.Linear(4, 4)
        self.tied = torch.nn.Linear(4, 4)
        self.tied.weight = self.first.weight
    def forward(self, signal):
        if not torch.jit.is_tracing():
            assert self.first.bias.eq(0.25).all()
        return self.tied(self.first(signal)) + torch.ones(4, device=signal.device)
class Unusual(torch.nn.Sequential):
    def __init__(self, level=0):
        quantised = torch.quantization.quantize_dynamic(torch.nn.Sequential(torch.nn.Linear(4, 4)))
        super().__init__(quantised, torch.nn.Linear(4, 4) if level else torch.nn.LazyLinear(4))
        self.level = level
    def get_extra_state(self): return {"level": self.level, "more": torch.ones(1)}
    def set_extra_state(self, state): self.level = state["level"]
    def forward(self, signal):
        assert self.level == 7
        return super().forward(signal)
inputs = torch.randn(2, 4)
def setup(rank, world_size): raise SystemExit
"""
SAVE_OLD = """
import argparse, json, os, torch
from net import Net, Unusual
net = Net().eval()
net.first.bias.data.fill_(0.25)
state = net.state_dict()
class Trap:
    def __reduce__(self): return os.mkdir, ("sprung",)
class Local(torch.nn.ReLU): pass
torch.save(state, "state.bin")
torch.save(state, "legacy.pth", _use_new_zipfile_serialization=False)
parallel = {"module." + name: tensor for name, tensor in state.items()}
torch.save({"epoch": 3, "args": argparse.Namespace(), "hook": Trap(), "model": parallel}, "checkpoint.ckpt")
torch.save({"model": state, "ema": state}, "twice.pt")
torch.save(torch.nn.Conv1d(1, 1, 1).state_dict(), "other.pt")
torch.save(net, "module.pt")
torch.save({"model": net, "ema": state}, "mixed.pt")
torch.save(Unusual(7).state_dict(), "unusual.pt")
torch.save({"epoch": 3, "model": net}, "yolo_style.pt")
torch.save(Local(), "from_script.pt")
torch.jit.trace(net, torch.randn(2, 4)).save("traced.pth")
header, data = {}, b""
for name in ("first.weight", "first.bias", "tied.bias"):
    kind, dtype = ("BF16", torch.bfloat16) if name == "first.bias" else ("F16", torch.float16)
    stored = state[name].to(dtype).view(torch.int16).numpy().tobytes()
    header[name] = {"dtype": kind, "shape": list(state[name].shape), "data_offsets": [len(data), len(data + stored)]}
    data += stored
header = json.dumps(header).encode()
open("half.safetensors", "wb").write(len(header).to_bytes(8, "little") + header + data)
torch.serialization.register_package(1, lambda storage: "cuda:0", lambda *_: None)
torch.save(state, "gpu_state.pt")
torch.save(torch.nn.DataParallel(net), "gpu_module.pt")
"""
SAVE_NEW = """
import torch
class Mixed(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = torch.nn.Embedding(50, 4)
    def forward(self, signals, scale=2, *, ids=None):
        found = signals[0] * scale + signals[1] + torch.ones(4, device=signals[0].device)
        return found if ids is None else {"sum": found + self.embedding(ids)}
signals, ids = [torch.randn(3, 4), torch.rand(3, 4)], torch.tensor([5, 7, 49])
torch.jit.trace(Mixed(), (signals,)).save("with_example.pt")
program = torch.export.export(Mixed(), (signals, 3), {"ids": ids})
torch.export.save(program, "program.pt2")
torch.serialization.register_package(1, lambda storage: "cuda:0", lambda *_: None)
torch.export.save(program, "gpu_program.pt2")
"""


def as_if_from_a_gpu(original, copy):
    """No GPU is needed to write what one would have left in the file."""
    changes = {
        b'torch.device("cpu")': b'torch.device("cuda:0")',
        b"X\x03\x00\x00\x00cpu": b"X\x06\x00\x00\x00cuda:0",
        b'{"type": "cpu", "index": null}': b'{"type": "cuda", "index": 0}',
    }
    with zipfile.ZipFile(original) as source:
        members = {name: source.read(name) for name in source.namelist()}
    with zipfile.ZipFile(copy, "w") as target:
        for name, content in members.items():
            if name.endswith((".py", ".pkl", ".json")):
                content = re.sub(b"|".join(map(re.escape, changes)), lambda match: changes[match[0]], content)
            target.writestr(name, content)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    (folder / "net.py").write_text(NET)
    run_python(OLD, folder, SAVE_OLD)
    as_if_from_a_gpu(folder / "traced.pth", folder / "gpu_traced.pt")
    for name in ("legacy.pth", "traced.pth"):
        cut_short(folder / name)
    return folder


@pytest.fixture(scope="module")
def newer_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    run_python(MIDDLE, folder, SAVE_NEW)
    as_if_from_a_gpu(folder / "gpu_program.pt2", folder / "gpu_program.pt2")
    cut_short(folder / "program.pt2")
    return folder


def cut_short(path):
    path.with_name(f"cut_{path.name}").write_bytes(path.read_bytes()[:-30])


def test_the_kind_comes_from_the_content(files):
    kinds = {
        "weights": ["state.bin", "legacy.pth", "checkpoint.ckpt", "twice.pt", "gpu_state.pt"],
        "safetensors": ["half.safetensors"],
        "module": ["module.pt", "yolo_style.pt", "from_script.pt", "gpu_module.pt"],
        "torchscript": ["traced.pth", "gpu_traced.pt"],
        "other": ["cut_legacy.pth", "cut_traced.pth"],
    }
    assert_kinds(files, kinds)


@pytest.mark.acceptance
def test_so_does_that_of_a_newer_torchs_files(newer_files):
    exported = ["program.pt2", "gpu_program.pt2"]
    assert_kinds(newer_files, {"torchscript": ["with_example.pt"], "exported": exported, "other": ["cut_program.pt2"]})


def assert_kinds(files, kinds):
    for kind, names in kinds.items():
        for name in names:
            found = identify(files / name)
            assert (name, found.kind, found.from_gpu) == (name, kind, name.startswith("gpu_"))
            assert ("truncated" in found.description) == name.startswith("cut_")


@pytest.mark.acceptance
def test_stored_examples_give_the_shapes(newer_files):
    assert spell(identify(newer_files / "program.pt2").shapes) == "[3,4] [3,4]:0..1 [3]:int64:5..49"
    assert spell(identify(newer_files / "with_example.pt").shapes) == "[3,4] [3,4]"


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"model": ["state.bin"]}, "state_dict.*--model FILE.py:FACTORY --weights"),
        ({"model": ["module.pt"]}, r"torch\.save.*net\.Net.*--trust-pickle"),
        ({"model": ["from_script.pt"], "trust_pickle": True}, "__main__.Local from the script that saved it"),
        ({"model": ["traced.pth"], "input_shapes": []}, "TorchScript.*--input-shapes"),
        ({"model": ["mixed.pt"], "trust_pickle": True, "weights_key": "ema"}, "no whole module under `ema`"),
        ({"model": ["net.py:Net"], "weights_key": "ema"}, "but no weights"),
        ({"model": ["net.py:Nett"]}, "no `Nett`.*Net"),
        ({"model": ["net.py:Net"], "weights": "traced.pth"}, "Name it as the model"),
    ],
)
def test_what_a_file_lacks_is_said_before_anything_is_built(files, select, monkeypatch, flags, words):
    monkeypatch.chdir(files)
    with pytest.raises(UsageError, match=f"(?s){words}"):
        select(**{"input_shapes": ["2,4"], **flags})


def test_weights_in_every_form_reach_the_factorys_model_and_run_no_code(files):
    fitting = ["state.bin", "legacy.pth", "checkpoint.ckpt", "half.safetensors", "module.pt", "gpu_state.pt"]
    entries = [f"{{file: 'net.py:Net', name: {name}, weights: {name}}}" for name in [*fitting, "twice.pt", "other.pt"]]
    entries += ["{file: 'net.py:Net', name: ema, weights: twice.pt, weights_key: ema}", "'net.py:Net'"]
    entries.append("{file: 'net.py:Unusual', name: unusual, weights: unusual.pt}")
    (files / "weights.yaml").write_text(f"{QUICK}backends: eager\nmodels: [{', '.join(entries)}]")
    for stack in (OLD, NEW):
        run = torchmatrix(files, "run", *stack, "--config", "weights.yaml", "--input-shapes", "signal:2x4")
        statuses = {cell["model"]: cell["status"] for cell in run.results["cells"]}
        assert statuses.pop("unusual") == "pass" or stack == NEW  # which has no such quantisation
        assert statuses == dict.fromkeys([*fitting, "ema"], "pass") | {
            "twice.pt": "error",
            "other.pt": "error",
            "net": "fail",
        }
        assert "`model` and `ema`. Choose with --weights-key" in run.cell("twice.pt")["message"]
        assert "none of this model's weights" in run.cell("other.pt")["message"]
    assert not (files / "sprung").exists()


def test_whole_files_run_on_a_cpu_and_their_rerun_command_works(files):
    names = "traced.pth,gpu_traced.pt,module.pt,gpu_module.pt,yolo_style.pt"
    flags = ("--backend", "onnxruntime", "--model", names, "--input-shapes", "(2, 4)", "--trust-pickle")
    run = torchmatrix(files, "run", *OLD, *flags, "--jobs", "1")
    assert [cell["status"] for cell in run.results["cells"]] == ["pass"] * 5
    assert torchmatrix(files, *shlex.split(run.cell("module")["rerun"])[1:]).exit_code == 0


@pytest.mark.acceptance
def test_a_file_that_one_torch_cannot_load_is_a_result(newer_files):
    only = "exclude: [{torch: 1.12, python: 3.13}, {torch: '>=2', python: 3.10}]"
    (newer_files / "load.yaml").write_text(
        f"{QUICK}torch: [1.12, 2.9.1, 2.16]\npython: [3.10, 3.13]\nbackends: eager\n{only}"
    )
    run = torchmatrix(
        newer_files, "run", "--config", "load.yaml", "--model", "with_example.pt,program.pt2,gpu_program.pt2"
    )
    found = {(cell["model"], cell["axes"]["torch"]): cell["stage"] or cell["status"] for cell in run.results["cells"]}
    assert [found["program", torch] for torch in ("1.12.1", "2.9.1")] == ["load", "pass"]
    assert [found["with_example", torch] for torch in ("2.9.1", "2.16.0")] == ["pass", "load"]
    assert found["gpu_program", "2.9.1"] == "pass"
    assert run.exit_code == 1


@pytest.mark.acceptance
def test_each_form_takes_a_route_that_accepts_it(newer_files):
    flags = ("--backend", "onnxruntime,inductor", "--model", "with_example.pt,program.pt2")
    (newer_files / "routes.yaml").write_text(QUICK + "exclude: [{model: program, backend: inductor}]")
    run = torchmatrix(newer_files, "run", *MIDDLE, *flags, "--config", "routes.yaml")
    assert [(cell["route"], cell["status"]) for cell in run.results["cells"]] == [
        ("onnx", "pass"),
        ("inductor", "unavailable"),  # torch.compile would run it uncompiled, and pass
        ("onnx-dynamo", "pass"),
    ]
