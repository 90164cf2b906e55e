import json

import numpy as np
import pytest

from torchmatrix.worker import protocol
from torchmatrix.worker.backends.interface import Task
from torchmatrix.worker.findings.collecting import Findings
from torchmatrix.worker.protocol.events import Events
from torchmatrix.worker.protocol.stages import Stopped
from torchmatrix.worker.protocol.store import transfer_files
from torchmatrix.worker.run.calls import Calls
from torchmatrix.worker.run.generation import Steps
from torchmatrix.worker.run.packing import pack, unpack

KEPT = {
    "levels": {0: (-1.5, float("inf"))},
    "names": [{"a"}, frozenset([1]), b"\x00\xff", None, True, {"dict": 1}],
    "arrays": (np.float32(0.1), np.arange(4, dtype=np.uint8).reshape(2, 2), np.zeros((0, 3))),
}


def packed(folder, calls, **known):
    (folder / "model.bin").write_text("weights")
    task = Task(folder, {"opset": 11}, 1, Findings(Events(folder), False), "module", dynamic=[{0: "batch"}], **known)
    return pack(folder / "model.bin", {folder / "model.bin"}, task, calls)


def test_what_a_back_end_keeps_arrives_unchanged_and_nothing_is_pickled(tmp_path):
    one, two, three, four = ([np.full(2, number)] for number in range(4))
    files = packed(tmp_path, Calls([one, two], ["2"], {"all zeros": three}, Steps([four], {0: 1}, True)), kept=KEPT)
    transfer_files(files, tmp_path, tmp_path / "there")
    manifest, calls, task = unpack(tmp_path / "there", Events(tmp_path))
    assert files == [protocol.MANIFEST, protocol.CALLS, "model.bin"]
    assert json.loads((tmp_path / protocol.MANIFEST).read_text())["path"] == manifest.path == "model.bin"
    assert repr((task.kept, task.dynamic, calls.steps.carried)) == repr((KEPT, [{0: "batch"}], {0: 1}))
    arrived = [*calls.samples, calls.edge_inputs["all zeros"], *calls.steps.inputs]
    assert [sample[0][0] for sample in arrived] == [0, 1, 2, 3]


def test_an_object_is_refused_by_name(tmp_path):
    with pytest.raises(Stopped, match="`kept` holds a range, which cannot be carried"):
        packed(tmp_path, Calls([[np.zeros(1)]]), kept={"sizes": range(3)})


def test_the_sizes_of_a_growing_cache_are_known_on_the_target(tmp_path):
    steps = [[np.zeros(length)] for length in (1, 2, 3)]
    packed(tmp_path, Calls(steps[:1], steps=Steps(steps, {}, False)), step_sizes=[{0: (1, 3)}])
    _, _, task = unpack(tmp_path, Events(tmp_path))
    assert task.size_range(0, 0) == (1, 3)
    assert task.larger_inputs[0].shape == (3,)
