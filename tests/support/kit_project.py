"""A project with real torch, and a small package whose releases break, slow and spoil its models."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from support.index_server import IndexServer
from support.runs import OLD, torchmatrix, write_files

KIT, CORE, CERTS = "torchmatrix-test-kit", "torchmatrix-test-core", "a-test-bystander"
MODEL = f"""# /// script
# dependencies = ["{KIT}"]
# ///
import time
import torch
import torchmatrix_test_kit as kit

IS_BAD = kit.__version__ in ("1.2", "1.3")


class Net(torch.nn.Linear):
    def forward(self, x):
        y = super().forward(x)
        BODY


def build():
    return Net(4, 4)


def inputs():
    return (torch.randn(2, 4),)
"""
GATE = "assert not IS_BAD, 'the gate is shut\\nand the key is lost'\nreturn y"
GATES = [f"gate_{letter}" for letter in "abcd"]
BODIES = {
    **dict.fromkeys(GATES, GATE),
    "slow": "time.sleep(0.012 if IS_BAD else 0.002)\nreturn y",
    "wrong": "return y + (0.5 if IS_BAD else 0.01) * torch.jit.is_tracing()",
}
MATRIX = """
models: [{models}]
backends: [eager, torchscript]
exclude: [{{model: [{gates}], backend: torchscript}}]
indexes: [{index}]
latency_seconds: 0.1
slowdowns: {{percent: 100, ms: 1, first_call_ms: 5000, budget: 0}}
measure_memory: false
jobs: 1
"""


def serve_releases():
    server = IndexServer()
    for minor in range(6):
        needs = [f"{name}{'>=2' if minor >= 2 else '<2'}" for name in (CORE, CERTS)]
        server.publish(KIT, f"1.{minor}", f"2022-01-0{minor + 1}", requires=needs)
    for name in (CORE, CERTS):
        for version in ("1.0", "2.0"):
            server.publish(name, version, "2022-01-01")
    return server


@dataclass
class Project:
    folder: Path

    @staticmethod
    def create(folder, index):
        models = {
            f"{name}.py": MODEL.replace("BODY", body.replace("\n", "\n        ")) for name, body in BODIES.items()
        }
        matrix = MATRIX.format(models=", ".join(models), gates=", ".join(GATES), index=index.url)
        write_files(folder, {**models, "matrix.yaml": matrix})
        return Project(folder)

    def night(self, kit, *flags):
        return torchmatrix(self.folder, "run", *OLD, "--pin", f"{KIT}=={kit}", *flags)

    def confirm_slowdowns(self):
        """From now on. Each round of timing imports torch twice, so a test asks for them only where it needs them."""
        matrix = self.folder / "matrix.yaml"
        matrix.write_text(matrix.read_text().replace(", budget: 0", ""))

    def page_alone(self, name):
        """As when it is sent to a colleague."""
        alone = self.folder.with_name(f"{self.folder.name}-{name}")
        alone.mkdir()
        shutil.copy(self.folder / "reports" / "index.html", alone)
        return alone
