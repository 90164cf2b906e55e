"""An index that is down, slow or wrong, and what is remembered of it."""

import pytest

from torchmatrix.core.errors import HarnessError
from torchmatrix.environments.toolbox import Toolbox

TROUBLES = {
    "down": lambda index: index.close(),
    "errors": lambda index: setattr(index, "broken_paths", "/"),
    "slow": lambda index: setattr(index, "stalled_paths", "/"),
}


@pytest.fixture(params=TROUBLES)
def trouble(request, monkeypatch):
    def start(index):
        monkeypatch.setenv("UV_HTTP_TIMEOUT", "1")
        TROUBLES[request.param](index)

    return start


def locks(plan):
    return [cell.lock and cell.lock.key for cell in plan.cells]


def test_with_nothing_remembered_it_is_our_error(plan, index, trouble):
    trouble(index)
    (cell,) = plan(torch=["1.12"]).cells
    assert isinstance(cell.problem, HarnessError) and "did not list torch" in str(cell.problem)


def test_what_it_said_before_is_used_and_that_is_told(plan, index, trouble):
    before = locks(plan(torch=["1.12,latest"]))
    trouble(index)
    assert locks(plan(torch=["1.12,latest"])) == before and all(before)
    tools = Toolbox(print)
    tools.index.project("torch")
    assert "could not be reached" in tools.index_cache.notes[0]


def test_a_refused_password_is_not_passed_over(plan, index):
    plan(torch=["1.12"])
    index.password = "a new one"
    assert "401" in str(plan(torch=["1.12"]).cells[0].problem)


def test_a_new_release_is_seen_at_once(plan, index):
    assert plan(torch=["latest"]).cells[0].lock.packages["numpy"] == "2.0.0"
    index.publish("numpy", "2.1.0", "2025-06-01", range(9, 13))
    assert plan(torch=["latest"]).cells[0].lock.packages["numpy"] == "2.1.0"


def test_a_dated_lock_is_kept_until_a_page_that_it_names_changes(plan, index):
    before = locks(plan(torch=["1.12"]))
    index.broken_paths = "/simple/numpy"  # which only uv asks for
    assert locks(plan(torch=["1.12"])) == before
    index.broken_paths = None
    index.publish("torchvision", "0.13.2", "2022-08-06", (8, 9, 10), ["torch==1.12.1", "numpy"])
    assert plan(torch=["1.12"]).cells[0].lock.packages["torchvision"] == "0.13.2"


def test_damaged_answers_are_asked_for_again(plan, tmp_path):
    before = locks(plan(torch=["1.12"]))
    kept = list((tmp_path / "store" / "answers").iterdir())
    for path in kept:
        path.write_bytes(path.read_bytes()[:20])
    assert kept and locks(plan(torch=["1.12"])) == before


def test_an_index_that_fails_only_uv_is_passed_over_too(plan, index):
    before = locks(plan(torch=["latest"]))
    index.broken_paths = "/simple/numpy"
    assert locks(plan(torch=["latest"])) == before and all(before)
