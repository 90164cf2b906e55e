import threading
import time
from concurrent.futures import ThreadPoolExecutor

from torchmatrix.execution.quiet import Relay, working
from torchmatrix.files import try_lock


def test_nothing_else_works_while_one_is_alone(tmp_path):
    active, company = set(), []
    together = threading.Barrier(3, timeout=30)

    def work(name):
        active.add(name)
        time.sleep(0.01)
        others = active - {name}
        active.remove(name)
        return others

    def lane(name):
        with working(tmp_path) as take_turn:
            together.wait()  # passes only if ordinary work is shared
            for _ in range(3):
                work(name)
                take_turn(True)
                company.append(work(name))
                take_turn(False)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lane, "abc"))
    assert company == [set()] * 9


def test_a_relay_alternates_until_one_side_ends(tmp_path):
    relay, order = Relay(tmp_path), []

    def side(name, turns):
        for _ in range(turns):
            relay.wait()
            order.append(name)
        relay.leave()

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(side, "ab", (3, 5)))
    assert "".join(order) in ("abababbb", "babababb")


def test_partners_let_no_other_run_in_between(tmp_path):
    relay, room, turns = Relay(tmp_path), tmp_path / "locks" / "machine", []

    def run(name):
        for _ in range(3):
            relay.wait()
            turns.append((name, try_lock(room)))
        relay.leave()

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(run, "ab"))
    assert "".join(name for name, _ in turns) in ("ababab", "bababa")
    assert not any(intruder for _, intruder in turns)
    with try_lock(room) as free:
        assert free


def test_a_partner_can_ask_for_the_machine_that_its_relay_keeps(tmp_path):
    relay, order = Relay(tmp_path), []

    def side(name):
        with relay.working() as take_turn:
            for alone in (True, False):
                take_turn(None)
                relay.wait()
                take_turn(alone)
                order.append(name)
        relay.leave()

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(side, "ab"))
    assert "".join(order) in ("abab", "baba")
