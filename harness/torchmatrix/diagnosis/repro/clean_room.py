"""Runs a script as a stranger would: in a new environment, made from its header alone."""

import os
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from torchmatrix.config.backends import WORKER
from torchmatrix.core.credentials import with_known_addresses
from torchmatrix.core.errors import HarnessError
from torchmatrix.core.processes import OutOfTime, check_interrupted, run_tool, time_limit
from torchmatrix.core.timing_lock import timing_lock
from torchmatrix.diagnosis.repro.script import WRONG, variables_for
from torchmatrix.environments.toolbox import Toolbox
from torchmatrix.environments.uv import complaint, link_options
from torchmatrix.judge.signatures import clean_message, is_same_exception
from torchmatrix.plan.cells import Cell
from torchmatrix.records.cell import Trial
from torchmatrix.records.outcome import Outcome
from torchmatrix.worker.protocol.stages import stop_for_exit


class CleanRoom:
    def __init__(self, tools: Toolbox, folder: Path, cell: Cell, seconds: float) -> None:
        self._tools = tools
        self._folder = folder
        self._cell = cell
        self._seconds = seconds
        self._python = folder / "environment" / "bin" / "python"

    def run(self, what: str, script: str, data: Sequence[Path], like: Outcome, instead: Cell | None = None) -> Trial:
        """Runs the script, to see if it fails like that outcome. `instead` has an environment to use for it."""
        place = Path(tempfile.mkdtemp(dir=self._folder))
        (place / "repro.py").write_text(with_known_addresses(script), encoding="utf-8")
        for file in data:
            shutil.copyfile(file, place / file.name)
        with timing_lock(self._tools.store.root):
            if instead and instead.lock:
                interpreter = self._tools.interpreters.obtain(instead.lock.python)
                with self._tools.store.use(instead.lock, interpreter, trial=True) as python:
                    return self._judge(what, python, place, like)
            if not self._python.exists():
                self._install(place / "repro.py")
            return self._judge(what, self._python, place, like)

    def _install(self, script: Path) -> None:
        interpreter = self._tools.interpreters.obtain(self._cell.versions["python"])
        options = ["--exclude-newer", "false", *link_options(self._cell.lock.uv_options if self._cell.lock else [])]
        # As `uv run` does it. `uv pip` would not read which index a package is from.
        arguments: tuple[str | Path, ...] = (
            "sync",
            "--script",
            script,
            "--active",
            "--python",
            interpreter.path,
            *options,
        )
        if (done := self._tools.uv.run(*arguments, VIRTUAL_ENV=str(self._python.parents[1]))).returncode:
            raise HarnessError(f"Its pins do not install: {complaint(done)}")

    def _judge(self, what: str, python: Path, place: Path, like: Outcome) -> Trial:
        # Of our usual variables, it gets only those that its own command names.
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
        own = {"TMPDIR": str(place), "PATH": os.pathsep.join([str(python.parent), *os.get_exec_path()])}
        command: list[str | Path] = [python, WORKER / "__main__.py", "script_runner", "repro.py", place / "exception"]
        try:
            with time_limit(self._seconds):
                done = run_tool(command, inherited | own | variables_for(self._cell), cwd=place)
        except OutOfTime:
            check_interrupted()  # it may have been the budget that ran out
            return Trial(what=what, shows=None, status="timeout")
        if not done.returncode:
            return Trial(what=what, shows=False, status="pass")
        if not (place / "exception").exists():
            ending = stop_for_exit(done.returncode, None).message
            return Trial(what=what, shows=ending == like.message or None, status="crash", message=ending)
        message = clean_message((place / "exception").read_text(encoding="utf-8"))
        if message.startswith("AssertionError") and WRONG in message:
            return Trial(what=what, shows=like.status == "mismatch" or None, status="mismatch", message=message)
        shows = like.status == "fail" and is_same_exception(like.message or "", message)
        return Trial(what=what, shows=shows or None, status="fail", message=message)
