import errno
import os
import subprocess
from urllib.error import URLError

import pytest

from torchmatrix.judge.status import STATUS_FOR
from torchmatrix.worker.protocol.stages import Stopped, stage


def outcome(name, error, cause=None):
    with pytest.raises(Stopped) as raised, stage(name):
        raise error from cause
    return vars(raised.value.stop) | {"status": STATUS_FOR[raised.value.stop.reason]}


@pytest.mark.parametrize(
    ("name", "error", "status"),
    [
        ("convert", KeyError(4), "fail"),
        ("load", SystemExit(0), "fail"),
        ("run", MemoryError(), "crash"),
        ("export", RuntimeError(f"write failed: {os.strerror(errno.ENOSPC)}"), "error"),
        ("export", RuntimeError("DefaultCPUAllocator: can't allocate memory"), "crash"),
        ("convert", RuntimeError("can't start new thread"), "error"),
        ("convert", RuntimeError("g++: fatal error: Killed signal terminated program cc1plus"), "error"),
        ("load", URLError("no route"), "error"),
        ("import", ImportError("libtorch_cpu.so: cannot enable executable stack"), "unavailable"),
        ("import", ImportError("libm.so.6: version `GLIBC_2.38' not found"), "unavailable"),
        ("import", ImportError("undefined symbol: nms"), "fail"),
        ("import", OSError("libcudart.so.13: cannot open shared object file: No such file"), "unavailable"),
        ("convert", ImportError("libnvinfer_plugin.so.10: cannot open shared object file"), "unavailable"),
        ("import", ValueError("libcublas.so.*[0-9] not found in the system path ['/env']"), "unavailable"),
        ("import", ImportError("libcusparse.so.12: undefined symbol: __nvJitLinkAddData_12_1"), "unavailable"),
        ("import", ImportError("libc10_cuda.so: undefined symbol: cudaGet, version libcudart.so.12"), "unavailable"),
        ("run", RuntimeError("Failed to load library /env/libonnxruntime_providers_cuda.so with error"), "unavailable"),
        ("run", RuntimeError("cuDNN error: CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED"), "unavailable"),
        ("convert", RuntimeError("CUDA driver version is insufficient for CUDA runtime version"), "unavailable"),
        ("run", RuntimeError("cuDNN error: CUDNN_STATUS_NOT_SUPPORTED"), "fail"),
        ("load", OSError("libcustom_ops.so: cannot open shared object file"), "fail"),
    ],
)
def test_whose_fault_it_is(name, error, status):
    assert outcome(name, error)["status"] == status


def test_the_message_is_the_root_cause():
    found = outcome("export", RuntimeError("Export failed. Next steps: ..."), cause=ValueError("no such op"))
    assert found["message"] == "ValueError: no such op"


def test_an_exception_without_words_is_told_apart_by_its_place():
    assert outcome("convert", KeyError(4))["message"] == "KeyError: 4 (in outcome)"


def test_a_failure_in_a_fallback_is_not_a_missing_package():
    error = ValueError("wrong shape")
    error.__context__ = ModuleNotFoundError(name="fast_ops")
    assert outcome("export", error)["missing_module"] is None
    assert outcome("export", error.__context__)["missing_module"] == "fast_ops"


def test_a_failure_in_a_fallback_is_not_a_missing_cuda_library():
    error = ValueError("wrong shape")
    error.__context__ = OSError("libcudart.so.12: cannot open shared object file")
    assert outcome("export", error)["status"] == "fail"
    assert outcome("export", RuntimeError("Could not load"), cause=error.__context__)["status"] == "unavailable"


def test_a_failed_command_is_told_by_what_wraps_it():
    cause = subprocess.CalledProcessError(1, "g++")
    assert outcome("convert", RuntimeError("no operator+"), cause)["message"] == "RuntimeError: no operator+"
    assert "non-zero exit status" in outcome("convert", cause)["message"]
