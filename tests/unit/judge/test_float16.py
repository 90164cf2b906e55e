"""How the verdicts on a float16 artifact and on its rounded copy are joined."""

import numpy as np
import pytest

from torchmatrix.judge.float16 import in_float16
from torchmatrix.judge.floats.verdict import Verdict
from torchmatrix.worker.protocol.messages import RoundedRun, RoundingLayer
from torchmatrix.worker.run.float16 import distance

PASS, WRONG = Verdict("pass", max_abs_error=1e-4), Verdict("mismatch", "output is off.", "values of output")
RUN = RoundedRun(layer=RoundingLayer("`down` (Gemm)", 2e5), edge_layers={"zeros": RoundingLayer("`norm` (Pow)", 1e-9)})


def joined(own, run=RUN, **verdicts):
    return in_float16(own, run, lambda answers: verdicts.get(answers.replace("-", "_"), PASS))


def test_a_pass_needs_both_and_has_the_larger_error():
    verdict = joined(PASS, rounded=Verdict("pass", max_abs_error=3e-3))
    assert (verdict.status, verdict.max_abs_error) == ("pass", 3e-3)
    assert joined(PASS, rounded=Verdict("unverified", "Ties.")).status == "unverified"
    assert joined(WRONG) == WRONG


def test_the_layer_is_that_of_the_calls_which_are_wrong():
    usual = joined(PASS, rounded=WRONG, rounded_but_edges=WRONG).message.splitlines()[0]
    assert usual == "float16 overflows first in `down` (Gemm), whose largest value is 2e+05, above 65,504."
    assert joined(PASS, rounded=WRONG).message.startswith("With zeros, float16 underflows first in `norm` (Pow)")


@pytest.mark.parametrize(
    ("run", "verdicts"), [(RoundedRun("no onnx."), {}), (RUN, {"rounded": WRONG, "unrounded": WRONG})]
)
def test_trouble_with_the_copy_neither_passes_nor_accuses(run, verdicts):
    assert joined(PASS, run, **verdicts).status == "unverified"
    assert joined(WRONG, run, **verdicts) == WRONG


def test_lost_scores_are_further_off_than_rounded_boxes_beside_them():
    exact = np.random.default_rng(0).uniform(0.5, 1, (40, 5)) * [500, 500, 500, 500, 0.1]
    assert distance([exact.astype(np.float16)], [exact]) < 1e-3
    assert distance([exact * [1, 1, 1, 1, 0]], [exact]) > 0.4
