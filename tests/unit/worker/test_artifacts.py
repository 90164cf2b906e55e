"""Matching an artifact with its reference, and the files that go with it."""

from pathlib import Path

import numpy as np
import pytest

from support.runs import write_files
from torchmatrix.core.errors import UsageError
from torchmatrix.worker.artifacts import Notes, read_recording, write_recording
from torchmatrix.worker.backends.interface import Opened, Port, Task
from torchmatrix.worker.backends.matching import matched_runner
from torchmatrix.worker.protocol.stages import BadModelFile

ONNX = b"\x08\x07\x12\x07pytorch\x1a\x061.12.1:\x00"
EXTERNAL = ONNX + b"\x6a\x17\x0a\x08location\x12\x0bweights.bin"


def runner(ports, run, outputs, dtype=np.float32, **traits):
    task = Task(Path(), {}, 1, None, "module", input_aliases=[["ids"]], output_aliases=[[name] for name in outputs])
    task.outputs = [np.zeros(2, dtype) for _ in outputs]
    sent = []
    return matched_runner(Opened(ports, run, **traits), task, sent.append), sent


def test_outputs_come_in_the_references_order_and_dtype():
    run, sent = runner([Port("x", dtype="int32")], lambda fed: {"b": fed[0], "c": fed[0], "a": -fed[0]}, "ab", int)
    first, second = run([np.array([1, 2])])
    assert (first.tolist(), second.dtype) == ([-1, -2], np.int64)
    assert (sent[-1].outputs, sent[-1].extra_outputs) == ({"a": 0, "b": 1}, ["c"])


@pytest.mark.parametrize(
    ("reference", "given", "has_integer_outputs", "seen"),
    [
        ("int64", "float32", True, "float32"),
        ("bool", "float32", True, "float32"),
        ("float32", "int64", True, "int64"),
        ("int64", "float32", False, "int64"),
        ("bool", "uint8", True, "bool"),
        ("float32", "float16", True, "float32"),
    ],
)
def test_floats_stand_for_integers_only_on_a_runtime_that_has_none(reference, given, has_integer_outputs, seen):
    run, _ = runner([Port("x")], lambda fed: {"a": fed[0]}, "a", reference, has_integer_outputs=has_integer_outputs)
    assert run([np.array([0, 1], given)])[0].dtype == seen


@pytest.mark.parametrize(
    ("ports", "returned", "words"),
    [
        ([Port("x"), Port("y")], "ab", "map_inputs"),
        ([Port("x", dtype="uint8")], "ab", "cannot hold its values"),
        ([Port("x")], "z", "map_outputs"),
    ],
)
def test_what_cannot_be_matched_is_not_guessed(ports, returned, words):
    with pytest.raises(BadModelFile, match=words):
        runner(ports, lambda fed: dict.fromkeys(returned, fed[0]), "ab")[0]([np.array([-1, 2])])


def test_a_recording_keeps_shapes_that_vary_and_any_name(tmp_path):
    columns = {"file": [np.ones(3), np.zeros(3)], "a/boxes:0": [np.ones((0, 4)), np.ones((2, 4))]}
    write_recording(tmp_path / "r.npz", columns, Notes("float16"))
    read, notes = read_recording(tmp_path / "r.npz")
    assert notes.precision == "float16"
    np.testing.assert_equal(read, columns)


def test_external_data_counts_as_the_models_own(select, tmp_path):
    write_files(tmp_path, {"net.onnx": EXTERNAL})
    with pytest.raises(UsageError, match=r"keeps its weights in weights\.bin, which is missing"):
        select(model=["net.onnx"])
    write_files(tmp_path, {"weights.bin": "0"})
    assert [Path(name).name for name in select(model=["net.onnx"]).models[0].files] == ["net.onnx", "weights.bin"]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"reference": "uneven.npz"}, "x has 4, y has 1"),
        ({"reference": "broken.npz"}, "not a recording"),
        ({"reference": "other.onnx"}, "--keep-artifacts"),
        ({"reference": "absent.npz"}, "There is no model file"),
        ({"reference": "fine.npz", "input_shapes": ["1,3"]}, "holds the inputs"),
        ({"reference": "fine.npz", "model": ["resnet18"]}, "A reference is for an artifact"),
    ],
)
def test_a_wrong_reference_is_refused_before_anything_is_resolved(select, tmp_path, flags, words):
    write_files(tmp_path, {"net.onnx": ONNX, "other.onnx": ONNX, "broken.npz": "PK"})
    np.savez(tmp_path / "uneven.npz", x=np.ones((4, 3)), y=np.ones((1, 3)))
    np.savez(tmp_path / "fine.npz", x=np.ones((4, 3)), y=np.ones((4, 3)))
    with pytest.raises(UsageError, match=words):
        select(**{"model": ["net.onnx"]} | flags)
