import pytest

from torchmatrix.execution.pipeline.own_trouble import missing_cuda_library
from torchmatrix.judge.status import stopped
from torchmatrix.worker.protocol.messages import Reason, Stop

MISSING = "Could not load library libcudnn_cnn_infer.so.8. Error: libnvrtc.so: cannot open shared object file\n"
DUMP = "Fatal Python error: Aborted\n\nCurrent thread 0x01 (most recent call first):\n" + "  File x.py\n" * 9


@pytest.mark.parametrize(
    ("log", "status"),
    [
        (MISSING + DUMP, "unavailable"),
        (MISSING, "unavailable"),
        (MISSING + "went on\n" * 5 + DUMP, "crash"),
        (DUMP, "crash"),
    ],
)
def test_only_the_last_words_before_an_abort_excuse_it(log, status):
    crash = Stop(Reason.DIED, "run", "Killed by SIGABRT.")
    assert stopped(missing_cuda_library(crash, log) or crash).status == status
