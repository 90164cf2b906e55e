"""The address that `init --github` puts in the workflows."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from torchmatrix.config.init.github import PLACE, PULL_REQUEST_PLACE

VARIABLE = "${{ vars.TORCHMATRIX_SOURCE }}"
GIT = {"vcs_info": {"vcs": "git", "commit_id": "abc123", "requested_revision": "main"}}
WHEEL = "https://github.com/team/torchmatrix/releases/download/v1/torchmatrix-1-py3-none-any.whl"


def written():
    (source,) = {yaml.safe_load(place.read_text())["env"]["SOURCE"] for place in (PLACE, PULL_REQUEST_PLACE)}
    return source


@pytest.mark.parametrize(
    ("origin", "source"),
    [
        ({"url": "https://git.example.org/tm.git", **GIT}, "git+https://git.example.org/tm.git@abc123"),
        ({"url": "https://a.org/all", "subdirectory": "tm", **GIT}, "git+https://a.org/all@abc123#subdirectory=tm"),
        ({"url": WHEEL, "archive_info": {"hashes": {"sha256": "f00"}}}, f"{WHEEL}#sha256=f00"),
        ({"url": "https://me:hunter2@a.org/tm", **GIT}, VARIABLE),
        ({"url": "https://files.example.org/hunter2/tm.whl", "archive_info": {}}, VARIABLE),
        ({"url": "ssh://git@a.org/tm", **GIT}, VARIABLE),
        ({"url": "https://localhost:8443/tm", **GIT}, VARIABLE),
        ({"url": "file:///opt/torchmatrix", "dir_info": {"editable": True}}, VARIABLE),
        (None, VARIABLE),
    ],
)
def test_by_default_it_is_where_this_one_came_from(command, monkeypatch, origin, source):
    installed = SimpleNamespace(read_text=lambda _: origin and json.dumps(origin))
    monkeypatch.setattr("torchmatrix.config.init.github.distribution", lambda _: installed)
    run = command("init", "--github")
    assert (run.exit_code, written(), "from forks" in run.printed) == (0, source, source == VARIABLE)
    assert ("TORCHMATRIX_SOURCE" in PULL_REQUEST_PLACE.read_text()) == (source == VARIABLE)


@pytest.mark.parametrize(
    ("given", "source"),
    [
        ("git+ssh://git@a.org/tm@v1", "git+ssh://git@a.org/tm@v1"),
        (
            "torchmatrix[dask] @ git+https://a.org/tm#subdirectory=x",
            "torchmatrix[dask] @ git+https://a.org/tm#subdirectory=x",
        ),
        ("vendored", "./vendored"),
    ],
)
def test_a_flag_names_it(command, given, source):
    Path("vendored").mkdir()
    assert (command("init", "--github", "--source", given).exit_code, written()) == (0, source)


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ("git+https://me:hunter2@a.org/tm", "holds a password"),
        ("https://a.org/tm.whl?token=hunter2", "holds a password"),
        ("torchmatrix", "not on PyPI"),
        ("..", "within this repository"),
        ("", "could not install"),
        ("https://a.org/${{secrets.X}}", "as an expression"),
    ],
)
def test_one_that_is_secret_or_that_a_runner_lacks_is_refused(command, given, said):
    run = command("init", "--github", "--source", given)
    assert (run.exit_code, said in run.printed, "hunter2" in run.printed, PLACE.exists()) == (2, True, False, False)
