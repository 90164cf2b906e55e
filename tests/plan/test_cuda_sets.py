"""A GPU runtime and torch get CUDA libraries that they can both load."""

import pytest

from torchmatrix.config.selection import Selection
from torchmatrix.workflows.preview import preview_plan

CUDA_11 = [f"nvidia-{name}-cu11" for name in ("cuda-runtime", "cublas", "cufft", "curand")]
CUDA_12 = [f"nvidia-{name}-cu12" for name in ("cuda-runtime", "cublas", "cufft", "curand", "cuda-nvrtc")]
CUDA_13 = {"nvidia-cuda-runtime": "13.0", "nvidia-cublas": "13.0", "nvidia-cufft": "12.0", "nvidia-curand": "10.4"}
CUDA_13 |= {"nvidia-cuda-nvrtc": "13.0"}
ON_GPU = {"model": ["digits_cnn"], "backend": ["onnxruntime"], "target": ["cuda"]}


@pytest.fixture
def cuda_index(empty_index):
    publish = empty_index.publish
    for torch, day, needs in [
        ("2.2.0", "2024-01-30", [*CUDA_12, "nvidia-cudnn-cu12==8.9"]),
        ("2.4.0", "2024-07-24", [*CUDA_12, "nvidia-cudnn-cu12==9.1"]),
        ("2.9.0", "2025-10-15", [*CUDA_12, "nvidia-cudnn-cu12==9.1"]),
        ("2.11.0", "2026-03-23", [*CUDA_13, "nvidia-cudnn-cu13==9.1"]),
        ("2.12.0", "2026-05-13", [*CUDA_13, "nvidia-cudnn-cu13==9.1"]),
    ]:
        publish("torch", torch, day, (11,), needs)
        publish("torchvision", torch, day, (11,), [f"torch=={torch}"])
    for version, day in [("1.17.0", "2024-02-01"), ("1.19.0", "2024-08-17"), ("1.26.0", "2026-05-08")]:
        publish("onnxruntime-gpu", version, day, (11,))
    publish("onnxruntime-gpu", "1.27.0", "2026-05-20", (11,))
    publish("onnxruntime-gpu", "1.28.0", "2026-05-21", (11,))
    old = dict.fromkeys([*CUDA_12, "onnx", "onnxscript", "nvidia-cudnn-cu13"], "9.1") | CUDA_13
    for name, version in [*old.items(), ("nvidia-cudnn-cu12", "8.9"), ("nvidia-cudnn-cu12", "9.1")]:
        publish(name, version, "2023-01-01")
    return empty_index


def locked(**flags):
    (cell,) = preview_plan(Selection(**{**ON_GPU, **flags}), None, print).plan.cells
    assert cell.lock, cell.problem
    return cell.lock


@pytest.mark.parametrize(
    ("torch", "as_of", "expected"),
    [("2.11", "era", "1.27.0"), ("2.9", "today", "1.26.0"), ("2.2", "today", "1.17.0"), ("2.4", "era", "1.19.0")],
)
def test_onnxruntime_is_the_nearest_for_torchs_cuda(cuda_index, torch, as_of, expected):
    assert locked(torch=[torch], as_of=as_of).packages["onnxruntime-gpu"] == expected


def test_where_none_agrees_its_libraries_are_added_even_if_they_are_younger(cuda_index):
    assert "the system must have them" in locked(torch=["2.2"]).notes[-1]
    for name in CUDA_11:
        cuda_index.publish(name, "11.8", "2024-08-16")
    lock = locked(torch=["2.2"], python=["3.11.0"])
    assert [name for name in CUDA_11 if name in lock.packages] == CUDA_11[:3]  # torch's cuRAND serves both
    assert (lock.packages["onnxruntime-gpu"], lock.packages["nvidia-cudnn-cu12"]) == ("1.17.0", "8.9")


def test_a_pin_stays_and_gets_its_libraries(cuda_index):
    packages = locked(torch=["2.11"], pin=["onnxruntime==1.26.0"]).packages
    assert packages["onnxruntime-gpu"] == "1.26.0"
    assert "nvidia-cublas-cu12" in packages
    assert "nvidia-cudnn-cu12" not in packages  # it would overwrite torch's


def test_torch_tensorrt_gets_cuda_13_and_plain_tensorrt_takes_torchs(cuda_index, tmp_path):
    cuda_index.publish("torch-tensorrt", "2.9.0", "2025-10-17", (11,), ["tensorrt-cu13-libs"])
    for name in ("tensorrt-cu12", "tensorrt-cu12-libs", "tensorrt-cu13", "tensorrt-cu13-libs"):
        cuda_index.publish(name, "10.13.0", "2025-09-01", (11,))
    assert locked(torch=["2.9"], backend=["tensorrt"]).packages["nvidia-cuda-runtime"] == "13.0"
    (tmp_path / "matrix.yaml").write_text("backends: [{name: tensorrt, route: onnx}]")
    packages = locked(torch=["2.9"], backend=["tensorrt"]).packages
    assert [name for name in packages if "tensorrt" in name] == ["tensorrt-cu12", "tensorrt-cu12-libs"]
