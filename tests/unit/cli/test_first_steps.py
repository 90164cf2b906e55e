"""What `init` finds in a project, and the commands that torchmatrix prints."""

import shlex

import numpy as np
import pytest

from support.runs import torchmatrix, write_files

MODEL = "def build(): ...\ndef inputs(): ...\n"
NETS = """
import timm, torch.nn as nn
from torchvision import models
from .blocks import Block

class Segmenter(nn.Module):
    def __init__(self, classes=2):
        self.stem = Block(3)

def small_segmenter():
    return Segmenter(classes=1).eval()

def classifier():
    net = models.resnet18()
    net.fc = nn.Linear(512, 2)
    return net

def backbone(name, pretrained=False):
    return timm.create_model(name)

def criterion():
    return nn.CrossEntropyLoss()
"""
BLOCKS = "from torch.nn import Module\nclass Block(Module): ...\ndef annotated() -> Module: ...\ndef size(): return 3"


def test_init_finds_classes_and_factories_and_says_what_they_need(no_settings, tmp_path, select):
    files = {
        "src/app/nets.py": NETS,
        "src/app/blocks.py": BLOCKS,
        "src/app/__init__.py": "",
        "src/app/old.py": "print 1",
    }
    write_files(tmp_path, files | {"tests/test_nets.py": "import torch\nclass Dummy(torch.nn.Module): ..."})
    assert torchmatrix(tmp_path, "init").exit_code == 0
    text = (tmp_path / "matrix.yaml").read_text()
    assert "# add a function that calls backbone(name), and name it" in text
    lines = [line for line in text.splitlines() if "FACTORY" not in line and "resnet18" not in line]
    filled = "\n".join(lines).replace("# - {", "- {").replace("SHAPES}", "'1,3,8,8'}")
    names = [model.source.factory for model in select(filled).models]
    assert names == ["annotated", "Segmenter", "small_segmenter", "classifier"]


@pytest.mark.parametrize("name", ["-net", "a, b", "it's $HOME", "~net", "[1]", "a:b", "résumé *", "--out=x"])
def test_a_rerun_command_works_for_any_file_name(command, world, without_pages, tmp_path, name):
    project = tmp_path / "project"
    plugin = "BACKEND = {}\ndef export(): ...\ndef load(): ...\n"
    write_files(project, {f"{name}.py": f"{MODEL}def other(): ...", f"{name}_backend.py": plugin})
    np.save(project / f"{name}.npy", np.ones(3))
    (project / f"{name}.yaml").write_text("torch: 2.1")
    for flags in (
        [
            f"--model=./{name}.py",
            f"--samples=./{name}.npy",
            f"--config=./{name}.yaml",
            f"--backend=./{name}_backend.py",
        ],
        [f"--model=./{name}.py:other", "--backend=eager"],
    ):
        (first,) = command("run", *flags).results["cells"]
        (ran,) = world.ran
        assert command(*shlex.split(first["rerun"])[1:]).exit_code == 0
        assert [(cell.model.source, cell.backend.file) for cell in world.ran] == [(ran.model.source, ran.backend.file)]
    (listed,) = command("run", config=f'{{torch: 2.1, backends: eager, models: ["./{name}.py"]}}').results["cells"]
    assert command(*shlex.split(listed["rerun"])[1:]).exit_code == 0
    advised = command("inspect", f"./{name}.py").printed.partition("Run it:")[2]
    assert command(*shlex.split(advised)[1:]).exit_code == 0


def test_init_checks_core_ml_in_the_precision_that_coremltools_ships(select, tmp_path):
    assert torchmatrix(tmp_path, "init").exit_code == 0
    entries = select((tmp_path / "matrix.yaml").read_text()).backends
    assert [entry.options.get("precision") for entry in entries if entry.backend.name == "coreml"] == [None, "float16"]
