"""A unit test starts no process, and so needs neither torch nor a network."""

import platform
import subprocess

import pytest

from support.fakes import World
from support.runs import torchmatrix, write_files

MODEL = "def build(): ...\ndef inputs(): ...\n"
MATRIX = "{torch: 2.1, backends: onnxruntime, models: [net.py, other.py]}"

platform.platform()  # its first call starts `uname`


@pytest.fixture(autouse=True)
def no_processes(monkeypatch):
    def refuse(_, command, *__, **___):
        pytest.fail(f"A unit test must not start a process: {command}")

    monkeypatch.setattr(subprocess.Popen, "__init__", refuse)


@pytest.fixture
def world(no_settings, monkeypatch, tmp_path):
    """A project with two models in the current folder, a made-up index and a fake executor."""
    write_files(tmp_path / "project", {"net.py": MODEL, "other.py": MODEL, "matrix.yaml": MATRIX})
    monkeypatch.chdir(tmp_path / "project")
    world = World()
    world.install(monkeypatch)
    return world


@pytest.fixture
def command(world, tmp_path):
    def run(*words, config=None):
        world.ran.clear()
        return torchmatrix(tmp_path / "project", *words, config=config)

    return run


@pytest.fixture
def without_pages(monkeypatch):
    """For tests that make many runs and read no page or summary. Those keep only what marks them as ours."""
    monkeypatch.setattr("torchmatrix.report.writing.render_page", lambda *_: "<!doctype html><title>torchmatrix: ")
    monkeypatch.setattr("torchmatrix.report.writing.render_markdown", lambda *_: "## ✅ Does it work?")
