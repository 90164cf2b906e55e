"""Runs a script as a stranger would: in a new environment, made from its header alone."""

import re
import shutil
import signal
import tempfile
from collections.abc import Sequence
from pathlib import Path

from torchmatrix.analysis.signatures import clean_message, is_in_traceback
from torchmatrix.environments.toolbox import Toolbox
from torchmatrix.environments.uv import complaint
from torchmatrix.environments.variables import python_variables
from torchmatrix.errors import HarnessError
from torchmatrix.execution.quiet import working
from torchmatrix.plan.cells import Cell
from torchmatrix.processes import OutOfTime, check_interrupted, run_tool, time_limit
from torchmatrix.records import Outcome, Trial
from torchmatrix.repro.script import WRONG

LAST_WORDS = 1500  # characters


class CleanRoom:
    def __init__(self, tools: Toolbox, folder: Path, cell: Cell, seconds: float) -> None:
        self._tools = tools
        self._folder = folder
        self._cell = cell
        self._seconds = seconds
        self._python = folder / "environment" / "bin" / "python"

    def run(self, what: str, script: str, data: Sequence[Path], like: Outcome, instead: Cell | None = None) -> Trial:
        """Whether it fails like that outcome. `instead` has the environment to use in place of the header's."""
        place = Path(tempfile.mkdtemp(dir=self._folder))
        (place / "repro.py").write_text(script, encoding="utf-8")
        for file in data:
            shutil.copyfile(file, place / file.name)
        with working(self._tools.store.root):
            if instead and instead.lock:
                interpreter = self._tools.interpreters.obtain(instead.lock.python)
                with self._tools.store.use(instead.lock, interpreter, trial=True) as python:
                    return self._judge(what, python, place, like)
            if not self._python.exists():
                self._install(place / "repro.py")
            return self._judge(what, self._python, place, like)

    def _install(self, script: Path) -> None:
        interpreter = self._tools.interpreters.obtain(self._cell.versions["python"])
        for arguments in (
            ("venv", "--python", interpreter.path, self._python.parents[1]),
            ("pip", "install", "--python", self._python, "--exclude-newer", "false", "--requirements", script),
        ):
            if (done := self._tools.uv.run(*arguments)).returncode:
                raise HarnessError(f"Its pins do not install: {complaint(done)}")

    def _judge(self, what: str, python: Path, place: Path, like: Outcome) -> Trial:
        variables = python_variables(None) | self._cell.backend.environment
        variables |= {"TMPDIR": str(place), "PATH": f"{python.parent}:{variables.get('PATH', '')}"}
        try:
            with time_limit(self._seconds):
                done = run_tool([python, "repro.py"], variables, cwd=place)
        except OutOfTime:
            check_interrupted()  # it may have been the budget that ran out
            return Trial(what=what, shows=like.status == "timeout" or None, status="timeout")
        if not done.returncode:
            return Trial(what=what, shows=False, status="pass")
        if done.returncode < 0:
            killed = f"Killed by {signal.Signals(-done.returncode).name}."
            return Trial(what=what, shows=killed in (like.message or "") or None, status="crash", message=killed)
        message = clean_message(done.stderr[done.stderr.rfind("Traceback (most") :] or done.stderr)[:LAST_WORDS]
        if re.search(rf"^AssertionError:[^\0]*{WRONG}", done.stderr, re.MULTILINE):
            return Trial(what=what, shows=like.status == "mismatch" or None, status="mismatch", message=message)
        shows = like.status == "fail" and is_in_traceback(like.message or "", done.stderr)
        return Trial(what=what, shows=shows or None, status="fail", message=message)
