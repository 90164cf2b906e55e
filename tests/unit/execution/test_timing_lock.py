import contextlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from torchmatrix.core.files import try_lock
from torchmatrix.core.processes import wait_for_lock
from torchmatrix.core.timing_lock import Alternation, Hold, timing_lock


def test_nothing_else_works_while_one_is_alone(tmp_path):
    active, company = set(), []
    together = threading.Barrier(3, timeout=30)

    def work(name):
        active.add(name)
        time.sleep(0.01)
        others = active - {name}
        active.remove(name)
        return others

    def slot(name):
        with timing_lock(tmp_path) as set_hold:
            together.wait()  # passes only if ordinary work is shared
            for _ in range(3):
                work(name)
                set_hold(Hold.EXCLUSIVE)
                company.append(work(name))
                set_hold(Hold.SHARED)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(slot, "abc"))
    assert company == [set()] * 9


def test_two_cells_alternate_until_one_side_ends(tmp_path):
    alternation, order = Alternation(tmp_path), []

    def side(name, turns):
        for _ in range(turns):
            alternation.wait_for_turn()
            order.append(name)
        alternation.leave()

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(side, "ab", (3, 5)))
    assert "".join(order) in ("abababbb", "babababb")


def test_partners_let_no_other_run_in_between(tmp_path):
    alternation, room, turns = Alternation(tmp_path), tmp_path / "locks" / "machine", []

    def run(name):
        for _ in range(3):
            alternation.wait_for_turn()
            turns.append((name, try_lock(room)))
        alternation.leave()

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(run, "ab"))
    assert "".join(name for name, _ in turns) in ("ababab", "bababa")
    assert not any(intruder for _, intruder in turns)
    with try_lock(room) as free:
        assert free


@pytest.mark.parametrize("exclusive", [False, True])
def test_partners_get_the_same_cores_whether_or_not_the_machine_pauses(tmp_path, exclusive):
    reserved = []

    def reserve_cores():
        reserved.append(True)
        return contextlib.nullcontext()

    alternation = Alternation(tmp_path, reserve_cores, exclusive=exclusive)
    alternation.leave()
    alternation.wait_for_turn()
    other_work = try_lock(tmp_path / "locks" / "machine", shared=True)
    assert reserved == [True]
    assert (other_work is None) == exclusive
    alternation.leave()
    if other_work:
        other_work.close()


def test_a_partner_can_ask_for_the_machine_that_its_alternation_keeps(tmp_path):
    alternation, order = Alternation(tmp_path), []

    def side(name):
        with alternation.timing_lock() as set_hold:
            for hold in (Hold.EXCLUSIVE, Hold.SHARED):
                set_hold(Hold.RELEASED)
                alternation.wait_for_turn()
                set_hold(hold)
                order.append(name)
        alternation.leave()

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(side, "ab"))
    assert "".join(order) in ("abab", "baba")


def test_a_timing_on_reserved_cores_does_not_wait_for_other_work(tmp_path):
    steps = []

    @contextlib.contextmanager
    def reserve_cores():
        steps.append("reserved")
        yield
        steps.append("given back")

    with timing_lock(tmp_path), timing_lock(tmp_path, reserve_cores=reserve_cores) as set_hold:
        set_hold(Hold.TIMING)
        steps.append("timed")
        set_hold(Hold.SHARED)
        assert steps == ["reserved", "timed", "given back"]


def test_a_long_wait_is_announced_and_leaves_no_lock_behind_if_it_is_interrupted(tmp_path, scope, monkeypatch):
    monkeypatch.setattr("torchmatrix.core.processes.LONG_WAIT_SECONDS", 0)
    said = []
    scope.announce = lambda text: (said.append(text), scope.cancelled.set())
    with try_lock(tmp_path / "lock"), pytest.raises(KeyboardInterrupt):
        wait_for_lock(tmp_path / "lock", "the other run")
    scope.cancelled.clear()
    with wait_for_lock(tmp_path / "lock", "the other run"):
        assert said == ["Waiting for the other run"]
