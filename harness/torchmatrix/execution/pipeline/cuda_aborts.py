"""cuDNN aborts the process when one of its libraries is missing. That is no crash of the model's."""

from torchmatrix.worker.protocol.messages import Stop
from torchmatrix.worker.protocol.stages import CUDA_CANNOT_LOAD

LAST_LINES = 3
_STACK_DUMP = "Fatal Python error"


def unless_a_library_is_missing(crash: Stop, log: str) -> Stop:
    last_words = (log.rpartition(_STACK_DUMP)[0] or log).strip().splitlines()[-LAST_LINES:]
    said = next((line for line in last_words if CUDA_CANNOT_LOAD.search(line)), None)
    return Stop("unavailable", crash.stage, said) if said else crash
