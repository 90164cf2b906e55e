import platform

import pytest

from torchmatrix.core.errors import HarnessError
from torchmatrix.environments.toolbox import Toolbox


def install(path, answer):
    path.parent.mkdir(parents=True)
    path.write_text(f"#!/bin/sh\n{answer}\n")
    path.chmod(0o755)


@pytest.fixture
def home(no_settings, monkeypatch, tmp_path):
    for name in ("PYENV_ROOT", "CONDA_PREFIX", "MAMBA_ROOT_PREFIX", "MAMBA_EXE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    return tmp_path


@pytest.mark.parametrize(
    "place",
    ["bin/python3.8", ".pyenv/versions/3.8.99/bin/python3", "miniforge3/envs/old/bin/python3", "anaconda3/bin/python3"],
)
def test_interpreters_are_found_where_people_keep_them(home, place):
    install(home / place, f"echo CPython {platform.machine()} 3.8.99")
    assert Toolbox(print).interpreters.obtain("3.8").path == home / place


@pytest.mark.parametrize("answer", ["exit 127", f"echo PyPy {platform.machine()} 3.8.99", "echo CPython vax 3.8.99"])
def test_those_that_cannot_run_torch_are_passed_over(home, answer):
    install(home / "bin/python3.8", answer)
    assert Toolbox(print).interpreters.find("3.8.99") is None


def test_one_that_cannot_be_obtained_is_an_error_that_names_the_fix(home, monkeypatch):
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")
    with pytest.raises(HarnessError, match=r"micromamba is not installed\. Install it with pyenv or conda"):
        Toolbox(print).interpreters.obtain("3.8.1")
