import dataclasses
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from torchmatrix.core.errors import HarnessError
from torchmatrix.environments.stack import BorrowedSource, Stack
from torchmatrix.environments.toolbox import Toolbox
from torchmatrix.execution.schedule.dispatcher import building_ahead

MB = 10**6


class Shop:
    def __init__(self):
        self.said = []
        self.tools = Toolbox(self.said.append)
        self.store = self.tools.store
        self.interpreter = self.tools.interpreters.obtain("{}.{}".format(*sys.version_info))

    def lock(self, version):
        return self.tools.locker.lock(Stack((("torch", version),), ("torch",), None, "today"), self.interpreter.version)

    def use(self, version):
        return self.store.use(self.lock(version), self.interpreter)

    def build(self, version):
        with self.use(version) as python:
            return subprocess.check_output([python, "-Bc", "import torch; print(torch.__version__)"], text=True).strip()

    def held(self):
        return sorted(environment.packages["torch"] for environment in self.store.environments())


@pytest.fixture
def shop(empty_index):
    for version in ("5.0", "6.0", "7.0"):
        empty_index.publish("torch", version, "2020-01-01", padding=4 * MB)
    return Shop()


def test_two_runs_build_an_environment_once(shop):
    other = Shop()
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(lambda run: run.build("5.0"), [shop, other])) == ["5.0", "5.0"]
    assert shop.build("5.0") == "5.0"
    assert len(shop.said + other.said) == 1


def test_environments_share_their_files(shop, empty_index):
    empty_index.publish("extra", "5.0", "2020-01-01")
    stack = Stack((("torch", "5.0"),), ("torch", "extra"), None, "today")
    shop.build("5.0")
    with shop.store.use(shop.tools.locker.lock(stack, shop.interpreter.version), shop.interpreter):
        assert shop.held() == ["5.0", "5.0"]
    assert 4 * MB < shop.store.size() < 5 * MB
    shop.store.prune(0)
    assert shop.store.size() < MB / 10


def test_a_failed_build_leaves_nothing_and_the_next_one_recovers(shop, empty_index):
    lock = shop.lock("5.0")
    shutil.rmtree(shop.store.root / "downloads")
    empty_index.broken_paths = "/files"
    with pytest.raises(HarnessError, match="could not build"):
        shop.build("5.0")
    folder = shop.store.root / "environments"
    assert list(folder.iterdir()) == []
    (folder / ".left-by-a-killed-run").mkdir()
    empty_index.broken_paths = None
    assert shop.build("5.0") == "5.0"
    assert [path.name for path in folder.iterdir()] == [lock.key]


def test_an_environment_whose_interpreter_is_gone_is_built_again(shop):
    with shop.use("5.0") as python:
        python.unlink()
        python.symlink_to("/uninstalled/python")
    assert shop.build("5.0") == "5.0"


@pytest.mark.parametrize("damage", [lambda path: path.unlink(), lambda path: path.write_text("raise SystemExit(1)")])
def test_a_damaged_environment_is_built_again(shop, damage):
    with shop.use("5.0") as python:
        damage(next(python.parents[1].glob("lib/*/*/torch/__init__.py")))
    assert Shop().build("5.0") == "5.0"


def test_a_damaged_file_does_not_come_back_from_another_environment(shop, empty_index):
    empty_index.publish("extra", "5.0", "2020-01-01")
    wider = shop.tools.locker.lock(
        Stack((("torch", "5.0"),), ("torch", "extra"), None, "today"), shop.interpreter.version
    )
    shop.build("5.0")
    with shop.store.use(wider, shop.interpreter) as python:
        next(python.parents[1].glob("lib/*/*/torch/__init__.py")).write_text("raise SystemExit(1)")
    assert Shop().build("5.0") == "5.0"


def test_the_least_recently_used_makes_way_under_the_cap(shop):
    for version in ("5.0", "6.0", "5.0"):
        shop.build(version)
    shop.store.cap = 17 * MB
    shop.build("7.0")
    assert shop.held() == ["5.0", "7.0"]
    assert shop.store.size() < 10 * MB


def test_an_environment_in_use_is_never_dropped(shop):
    shop.build("6.0")
    with shop.use("5.0"):
        Shop().store.prune(0)
        assert shop.held() == ["5.0"]


def test_too_little_disk_is_found_before_the_build_and_costs_no_environment(shop):
    shop.build("5.0")
    lock = shop.lock("6.0")
    lock.download_bytes["torch"] = 10**18
    with pytest.raises(HarnessError, match=r"needs about .* GB free"):
        shop.build("6.0")
    assert shop.held() == ["5.0"]


def test_a_trials_environment_goes_first_and_leaves_only_its_downloads(shop):
    shop.build("5.0")
    with shop.store.use(shop.lock("6.0"), shop.interpreter, trial=True) as python:
        shop.store.retire_trials()
        assert python.exists()
    shop.store.retire_trials()
    assert (shop.store.has(shop.lock("5.0")), shop.store.has(shop.lock("6.0"))) == (True, False)
    shop.store.prune(6 * MB)
    assert (shop.held(), shop.store.size() < 6 * MB) == (["5.0"], True)


def test_borrowed_source_and_shared_bytecode_stay_in_their_own_environments(shop):
    with shop.use("5.0") as python:
        subprocess.run([python, "-Ic", "import torch"], check=True)
    borrowed = BorrowedSource("torch", "6.0", shop.lock("6.0"))
    for source, version in ((borrowed, b"6.0\n"), (dataclasses.replace(borrowed, only="other.py"), b"5.0\n")):
        with shop.store.use(dataclasses.replace(shop.lock("5.0"), borrowed=source), shop.interpreter) as python:
            assert any(python.parents[1].glob("lib/*/*/torch/__pycache__/*.pyc")) == bool(source.only)
            assert subprocess.check_output([python, "-Bc", "import torch; print(torch.__version__)"]) == version
    assert shop.build("5.0") == "5.0"


def test_several_environments_are_dropped_for_one_measuring(shop, monkeypatch):
    for version in ("5.0", "6.0", "7.0"):
        shop.build(version)
    measured, size = [], shop.store.size
    monkeypatch.setattr(shop.store, "size", lambda: measured.append(size()) or measured[-1])
    shop.store.prune(6 * MB)
    assert (shop.held(), len(measured)) == (["7.0"], 2)


def test_environments_are_built_ahead_only_while_there_is_room(shop):
    shop.store.cap = 17 * MB
    cells = [SimpleNamespace(lock=shop.lock(v), existing=None, is_trial=False) for v in ("5.0", "6.0", "7.0")]
    with building_ahead(cells, shop.tools) as building:
        building.result()
    assert shop.held() == ["5.0"]
