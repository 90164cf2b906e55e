import numpy as np
import pytest

from torchmatrix.judge.accuracy.signal_to_noise import Allowed
from torchmatrix.judge.evidence import Evidence
from torchmatrix.judge.verdict import judge_calls


def verdict(batches, in_eager, in_artifact):
    """Four calls at the example's batch, and one at each other. The functions make each side's output for one row."""
    random = np.random.default_rng(0)
    arrays = [random.normal(size=(batch, 4)).astype(np.float32) for batch in [batches[0]] * 3 + batches]
    eager, outputs = ([[side(a) if len(a) == 1 else a] for a in arrays] for side in (in_eager, in_artifact))
    evidence = Evidence(
        eager=[{"output": array} for (array,) in eager],
        eager_again=eager[0],
        eager_float64=[[array.astype(np.float64)] for (array,) in eager],
        outputs=[*outputs, outputs[0]],
        dtypes=["float32"],
        sizes=list(map(str, batches[1:])),
    )
    return judge_calls(evidence, {}, Allowed(), None).status


@pytest.mark.parametrize("batches", [[4, 8, 1], [1, 3, 2]])
@pytest.mark.parametrize(
    ("in_eager", "in_artifact", "status"),
    [
        (np.squeeze, np.squeeze, "pass"),
        (np.squeeze, np.copy, "pass"),
        (np.copy, np.squeeze, "mismatch"),
        (np.squeeze, np.transpose, "mismatch"),
        (np.squeeze, np.negative, "mismatch"),
    ],
)
def test_only_an_axis_that_eager_torch_itself_loses_may_be_kept(batches, in_eager, in_artifact, status):
    assert verdict(batches, in_eager, in_artifact) == status
