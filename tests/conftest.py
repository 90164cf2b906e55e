import gc
import os
import uuid

import pytest
from hypothesis import settings

from support.index_server import IndexServer, publish_history
from support.kit import Project
from support.locks import Shop
from support.memos import remember_slow_answers
from support.runs import ROOT
from torchmatrix.cli.app import COLLECT_AFTER_OBJECTS
from torchmatrix.config.selection import Selection
from torchmatrix.core.run_scope import run_scope
from torchmatrix.environments.toolbox import Toolbox
from torchmatrix.plan.planner import make_plan
from torchmatrix.targets.transports import read_matrix

settings.register_profile("seeded", derandomize=True, max_examples=100, deadline=None, database=None)
settings.load_profile("seeded")
gc.set_threshold(COLLECT_AFTER_OBJECTS)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Puts the slow files first and the unit tests last, so that no core is idle at the end."""
    installing = {item.path for item in items if item.get_closest_marker("installs")}
    items.sort(key=lambda item: (item.path not in installing, item.path.is_relative_to(ROOT / "tests" / "unit")))


@pytest.fixture(scope="session", autouse=True)
def once_for_all_tests():
    with pytest.MonkeyPatch.context() as patch:
        remember_slow_answers(patch)
        gc.freeze()  # all that collecting the tests has imported
        yield


@pytest.fixture(autouse=True)
def scope():
    with run_scope() as scope:
        yield scope


@pytest.fixture(autouse=True)
def not_on_github(monkeypatch):
    """Reports word their commands differently there."""
    monkeypatch.delenv("GITHUB_RUN_ID", raising=False)


@pytest.fixture(autouse=True)
def own_timing_lock(request, monkeypatch, worker_id):
    """No test needs a quiet machine, so pytest's workers need not wait for each other."""
    if request.node.get_closest_marker("installs"):
        monkeypatch.setattr("torchmatrix.core.timing_lock.LOCK_NAME", f"tests-{worker_id}")


@pytest.fixture
def no_settings(monkeypatch, tmp_path, tmp_path_factory):
    """An empty folder, an empty store, and none of this machine's index settings."""
    for name in list(os.environ):
        if name.startswith(("PIP_", "UV_", "TORCHMATRIX_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("UV_NO_CONFIG", "1")
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    monkeypatch.setenv("TORCHMATRIX_CACHE", str(tmp_path / "store"))
    monkeypatch.setattr("torchmatrix.report.page.store_root", tmp_path_factory.getbasetemp)  # compile templates once
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def empty_index(no_settings, monkeypatch):
    server = IndexServer()
    monkeypatch.setenv("UV_DEFAULT_INDEX", server.url)
    yield server
    server.close()


@pytest.fixture
def index(empty_index):
    publish_history(empty_index)
    return empty_index


@pytest.fixture
def plan(index, tmp_path):
    def make(config=None, **flags):
        if config is not None:
            (tmp_path / "matrix.yaml").write_text(config)
        flags = {"model": ["digits_cnn"], "backend": ["eager"], **flags}
        matrix = read_matrix(Selection(**flags))
        return make_plan(matrix, Toolbox(print, matrix.settings.indexes), obtain_pythons=False)

    return make


@pytest.fixture
def shop(empty_index, monkeypatch, tmp_path):
    company = IndexServer()
    (tmp_path / "shop").mkdir()
    monkeypatch.chdir(tmp_path / "shop")
    yield Shop(tmp_path / "shop", empty_index, company)
    company.close()


@pytest.fixture
def select(no_settings, tmp_path):
    def make(config=None, **flags):
        if config is not None:
            (tmp_path / "matrix.yaml").write_bytes(config.encode() if isinstance(config, str) else config)
        return read_matrix(Selection(**flags))

    return make


@pytest.fixture
def project(tmp_path):
    server = IndexServer()
    (tmp_path / "project").mkdir()
    yield Project(tmp_path / "project", server)
    server.close()


@pytest.fixture(autouse=True)
def own_costs(monkeypatch, tmp_path_factory):
    """Keeps the order of a test's cells independent of what the store has seen before."""
    file = tmp_path_factory.getbasetemp() / "costs" / f"{uuid.uuid4()}.json"
    monkeypatch.setattr("torchmatrix.execution.schedule.costs.FILE", file)
