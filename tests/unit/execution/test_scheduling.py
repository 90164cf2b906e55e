import threading

import pytest

from support.fakes import fails, passes
from support.runs import write_files
from torchmatrix.core.files import GB
from torchmatrix.execution.schedule.costs import Costs
from torchmatrix.execution.schedule.queue import CellQueue
from torchmatrix.execution.supervise.slot_workers import worker_key

SECONDS = {"net": 1, "other": 40, "third": 5}
THREE_MODELS = "{torch: 2.1, backends: [%s], models: [net.py, other.py, third.py], %s}"


@pytest.fixture
def cells(command, world, tmp_path):
    """By model and back end."""
    write_files(tmp_path / "project", {"third.py": "def build(): ...\ndef inputs(): ...\n"})
    command("run", config=THREE_MODELS % ("eager, onnxruntime", ""))
    return {(cell.model.name, cell.backend.name): cell for cell in world.ran}


def queue_of(cells, costs, slots=2, memory=100 * GB):
    queue = CellQueue(costs, slots, memory, {})
    queue.add(cells)
    return queue


@pytest.mark.usefixtures("cells")
def test_the_longest_cell_of_the_last_run_starts_first(command, world):
    world.outcome_of = lambda cell: passes(seconds=SECONDS[cell.model.name])
    orders = []
    for _ in range(2):
        command("run", "--no-cache", config=THREE_MODELS % ("eager", "jobs: 1"))
        orders.append([cell.model.name for cell in world.ran])
    assert orders == [["net", "other", "third"], ["other", "third", "net"]]


def test_an_older_version_starts_while_other_cells_still_run(command, world):
    older_started = threading.Event()

    def outcome_of(cell):
        if cell.context:
            older_started.set()
        if cell.model.name == "other":
            return passes() if older_started.wait(30) else fails("ValueError: it came too late")
        return passes() if cell.context else fails("ValueError: no gate")

    world.outcome_of = outcome_of
    config = "{torch: [2.0, 2.1], backends: onnxruntime, models: [net.py, other.py], jobs: 2}"
    assert command("run", "--torch", "2.1", config=config).cell("other")["status"] == "pass"


def test_cells_start_only_while_their_measured_memory_fits(cells, tmp_path):
    costs, eager = Costs(tmp_path), [cell for cell in cells.values() if cell.backend.name == "eager"]
    for cell in eager:
        costs.record(cell, 10, GB if cell.model.name == "third" else 6 * GB, failed=False)
    queue = queue_of(sorted(eager, key=lambda cell: cell.model.name), costs, slots=3, memory=12 * GB)
    first, second, third = (queue.take(None) for _ in range(3))
    assert (first.model.name, second.model.name, third, queue.is_short_of_memory) == ("net", "third", None, True)
    queue.done(first)
    assert queue.take(None).model.name == "other"


def test_a_cell_that_is_larger_than_the_memory_still_runs_alone(cells, tmp_path):
    queue = queue_of(cells.values(), Costs(tmp_path), memory=GB)
    assert (bool(queue.take(None)), queue.take(None)) == (True, None)


def test_a_model_is_expected_to_need_as_much_on_another_back_end(cells, tmp_path):
    costs = Costs(tmp_path)
    costs.record(cells["net", "eager"], 10, 20 * GB, failed=False)
    costs.save()
    assert Costs(tmp_path).bytes_needed(cells["net", "onnxruntime"]) > 20 * GB


def test_two_back_ends_start_on_different_models_so_that_they_can_share(cells, tmp_path):
    queue = queue_of(sorted(cells.values(), key=lambda cell: cell.model.name), Costs(tmp_path))
    one, other = queue.take(None), queue.take(None)
    assert (one.backend != other.backend, one.model.name != other.model.name) == (True, True)


@pytest.mark.parametrize(("seconds", "backend"), [(1, "eager"), (600, "onnxruntime")])
def test_a_slot_keeps_its_warm_worker_unless_a_long_cell_would_end_last(cells, tmp_path, seconds, backend):
    costs = Costs(tmp_path)
    for cell in cells.values():
        costs.record(cell, seconds if cell is cells["net", "onnxruntime"] else 1, GB, failed=False)
    assert queue_of(cells.values(), costs).take(worker_key(cells["net", "eager"])).backend.name == backend
