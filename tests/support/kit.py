"""A model on real torch that depends on a made-up package, whose releases a test publishes."""

from support.runs import OLD, torchmatrix, write_files

KIT = "torchmatrix-test-kit"
_MODEL = """# /// script
# dependencies = ["torchmatrix-test-kit"]
# ///
import os, pathlib, time
import torch
from torchmatrix_test_kit import __version__ as kit


class Net(torch.nn.Linear):
    def forward(self, x):
        BODY
        return super().forward(x)


def build():
    return Net(4, 4)


def inputs():
    return (torch.randn(2, 4),)
"""


class Project:
    def __init__(self, folder, index):
        self.folder, self.index = folder, index

    def release(self, *versions, **facts):
        for version in versions:
            self.index.publish(KIT, version, "2022-01-01", **facts)

    def model(self, name, body="pass"):
        write_files(self.folder, {f"{name}.py": _MODEL.replace("BODY", body.replace("\n", "\n        "))})

    def configure(self, kit, more="", slowdowns="{budget: 0}", models=None):
        models = models or sorted(path.name for path in self.folder.glob("*.py"))
        lines = [f"torch: {OLD[1]}", f"python: {OLD[3]}", "backends: eager", f"models: {models}"]
        lines += [f"indexes: [{self.index.url}]", f"pins: {{{KIT}: {kit}}}", f"slowdowns: {slowdowns}"]
        write_files(self.folder, {"matrix.yaml": "\n".join([*lines, "latency_seconds: 0.1", "jobs: 1", more])})

    def __call__(self, *words):
        return torchmatrix(self.folder, *words)
