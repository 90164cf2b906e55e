"""Runs the real command."""

import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
MODEL_FILES = ROOT / "tests" / "model_files"
COMMAND = [sys.executable, "-m", "torchmatrix"]
OLD_TORCH, NEW_TORCH = "1.12", "2.16"


@dataclass
class Run:
    exit_code: int
    printed: str
    out: Path

    @property
    def results(self):
        return json.loads((self.out / "results.json").read_text(encoding="utf-8"))

    def cell(self, model=None, backend=None, **packages):
        (found,) = [
            cell
            for cell in self.results["cells"]
            if model in (None, cell["model"])
            and backend in (None, cell["backend"])
            and packages.items() <= cell["packages"].items()
        ]
        return found

    def log(self, cell):
        return (self.out / cell["log"]).read_text(encoding="utf-8")


def torchmatrix(folder, *words, config=None, env=None):
    """Runs in `folder`, where `config` becomes the matrix.yaml."""
    if config is not None:
        (folder / "matrix.yaml").write_text(config, encoding="utf-8")
    done = subprocess.run([*COMMAND, *map(str, words)], cwd=folder, env=env, capture_output=True, encoding="utf-8")
    assert "Traceback" not in done.stderr, done.stderr
    print(done.stdout, done.stderr)
    return Run(done.returncode, done.stdout + done.stderr, folder / "reports")


def model_flags(*names):
    return [word for name in names for word in ("--model", MODEL_FILES / f"{name}.py")]
