import threading
import time
from concurrent.futures import ThreadPoolExecutor

from torchmatrix.core.files import try_lock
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
