"""Interpreters that are used as they are, and plugins."""

import os
import re
import shutil
import sys

import pytest

from support.runs import NEW, OLD, QUICK, ROOT, model_flags, python_of, torchmatrix, write_files
from torchmatrix.core.errors import UsageError


def listing(folder):
    return {path: path.lstat().st_mtime_ns for path in folder.rglob("*")}


def test_what_cannot_be_used_as_it_is(select, no_settings, tmp_path):
    with pytest.raises(UsageError, match="no Python interpreter at"):
        select(python=["./nowhere/bin/python"])
    with pytest.raises(UsageError, match="its torch cannot be chosen"):
        select(python=[sys.executable], torch=["1.12"])
    with pytest.raises(UsageError, match=r"line 2: .*Did you mean variables"):
        select(f"python:\n - {{path: {sys.executable}, variable: {{A: b}}}}")
    run = torchmatrix(tmp_path, "plan", "--python", sys.executable, config="")
    assert (run.exit_code, "cannot import torch" in run.printed) == (2, True)


@pytest.mark.installs
def test_an_sdk_on_pythonpath_runs_unchanged_and_uncached(tmp_path):
    built = python_of(OLD)
    (packages := tmp_path / "packages").mkdir()
    for stored in built.parents[1].glob("lib/*/site-packages/*"):
        # A system Python behind a proxy may add to certifi's bundle as it starts, which would damage the store.
        (shutil.copytree if stored.name == "certifi" else os.symlink)(stored, packages / stored.name)
    # No metadata and no bytecode, as in a source tree.
    write_files(tmp_path, {"sdk/vendor_ops.py": "from torch.nn import Tanh"})
    (tmp_path / "mine.py").write_text("from vendor_ops import Tanh as build")
    entry = f"{{path: {built.resolve()}, name: board, variables: {{PYTHONPATH: '{packages}:{tmp_path}/sdk'}}}}"
    config = f"{QUICK}python: [{entry}]\nbackends: [torchscript, coreml]\nmodels: {{file: mine.py, input_shapes: 4}}"
    before = listing(tmp_path / "sdk")
    run = torchmatrix(tmp_path, "run", config=config)
    ran, lacking = run.results["cells"]
    assert (ran["status"], ran["environment"], ran["packages"]["torchvision"][:6]) == ("pass", "board", "0.13.1")
    assert (lacking["status"], "no module `coremltools`" in lacking["message"]) == ("unavailable", True)
    assert listing(tmp_path / "sdk") == before
    assert "2 cells: 0 cached" in torchmatrix(tmp_path, "plan").printed


@pytest.mark.installs
@pytest.mark.acceptance
def test_two_interpreters_are_neighbours(tmp_path):
    flags = ("--python", python_of(OLD), "--python", python_of(NEW), "--backend", "torchscript")
    run = torchmatrix(tmp_path, "run", *flags, *model_flags("healthy"), config=QUICK)
    assert [(change["kind"], change["axis"]) for change in run.results["changes"]] == [("broke", "torch")]


@pytest.mark.installs
def test_the_manuals_plugin(tmp_path):
    manual = (ROOT / "docs" / "plugins.md").read_text(encoding="utf-8")
    source, config = (re.search(f"```{language}\n(.*?)```", manual, re.DOTALL)[1] for language in ("python", "yaml"))
    (tmp_path / "frozen.py").write_text(source)
    flags = (*OLD, "--model", "digits_cnn", *model_flags("frozen_scale"))
    run = torchmatrix(tmp_path, "run", *flags, config=QUICK + config)
    assert [cell["status"] for cell in run.results["cells"]] == ["pass", "pass", "mismatch", "mismatch"]
    assert "4 cached" in torchmatrix(tmp_path, "plan", *flags).printed
    (tmp_path / "frozen.py").write_text(source + "# edited\n")
    assert "0 cached" in torchmatrix(tmp_path, "plan", *flags).printed
    (tmp_path / "frozen.py").write_text(source.replace('{"title"', '{"cache": False, "title"'))
    assert torchmatrix(tmp_path, "run", *flags).exit_code == 1
    assert "0 cached" in torchmatrix(tmp_path, "plan", *flags).printed
