"""What people write today: a nox session for each environment, pip, and one process a cell.

It is spared what it can be: its versions come resolved, and its wheels from a local folder.
"""

import json
import os
import sys
from pathlib import Path

import nox

FOLDER = Path(os.environ["BENCHMARK_FOLDER"])
ENVIRONMENTS = json.loads((FOLDER / "environments.json").read_bytes())


@nox.session(venv_backend="venv", venv_params=["--without-pip"])  # virtualenv no longer takes older Pythons
@nox.parametrize("python,name", [(environment["python"], name) for name, environment in ENVIRONMENTS.items()])
def cells(session: nox.Session, name: str) -> None:
    environment = ENVIRONMENTS[name]
    pip = (sys.executable, "-m", "pip", "--python", f"{session.bin}/python", "install", "--no-index", "--no-deps")
    session.run(*pip, "--find-links", str(FOLDER / "wheels"), *environment["pins"], external=True)
    for model in environment["models"]:
        session.run("python", "cell.py", environment["backend"], model, env=environment["variables"])
