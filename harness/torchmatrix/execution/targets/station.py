"""One runtime on one target, started once and given cell after cell."""

import contextlib
import re
import tempfile
import time
from pathlib import Path
from typing import Any

from packaging.version import InvalidVersion, Version

from torchmatrix.errors import Dropped, HarnessError, Unavailable
from torchmatrix.execution.observation import Observation, ending_of
from torchmatrix.execution.supervisor import IMPORT_SECONDS, NEARLY_FULL_BYTES
from torchmatrix.execution.targets.link import Link
from torchmatrix.execution.targets.site import Site
from torchmatrix.execution.targets.ssh import SLOWEST_BYTES_PER_SECOND
from torchmatrix.plan.cells import RELEASED_WITH_TORCH, Cell
from torchmatrix.worker import protocol

_EMULATOR_TROUBLE = re.compile(r"^(qemu[\w-]*: (unhandled|fatal|Unsupported|.*internal).*|Bail out!.*)$", re.M | re.I)


class Station:
    def __init__(self, site: Site, cell: Cell, threads: int, scratch: Path) -> None:
        self._site = site
        self._cell = cell
        self._threads = threads
        self._scratch = scratch
        self._held = contextlib.ExitStack()
        self._link: Link | None = None
        self._greeting: dict[str, Any] = {}
        self._starts = 0

    def close(self) -> None:
        self._link = None
        self._held.close()

    def start(self) -> None:
        self._site.persistently(self._started)

    def run(self, cell: Cell, folder: Path, seen: Observation, seconds: float, timing_seconds: float) -> None:
        """Carries the shipment over, and adds what happened there to what was seen here."""
        self._check_pins(cell)
        files = seen.facts.pop("outcome")["files"]
        size = sum((folder / name).stat().st_size for name in files)
        turns = 2 + len(seen.facts.get("edge_inputs", ()))  # for which it has those seconds each
        if cell.target.qemu:
            turns += len(seen.facts["reference"]["names"])
        patience = IMPORT_SECONDS + turns * (seconds + timing_seconds) + size / SLOWEST_BYTES_PER_SECOND

        def visit() -> dict[str, Any]:
            link = self._started()
            try:
                return link.talk(lambda: link.request(folder, files), patience)
            except BaseException:
                self.close()
                raise

        began, starts = time.monotonic(), self._starts
        ending = self._site.persistently(visit)
        seen.seconds += time.monotonic() - began
        log = self._take_files(folder, seen, restarts=self._starts - starts)
        gpu = seen.facts.get("ran_on", {})
        seen.facts["ran_on"] = self._site.describe() | {"python": self._greeting["python"]} | gpu
        seen.facts["runtime_packages"] = self._runtime_packages()
        self._read_ending(ending, seen, log, seconds)

    def _started(self) -> Link:
        if self._link:
            return self._link
        self._starts += 1
        try:
            folder = Path(self._held.enter_context(tempfile.TemporaryDirectory(dir=self._scratch)))
            link = self._site.start(self._cell, self._threads, folder, self._held)
            self._held.callback(link.close)
            try:
                self._greeting = link.talk(lambda: link.reply(folder), IMPORT_SECONDS)
            except Dropped as dropped:
                if link.lost_connection:
                    raise
                raise HarnessError(f"The runtime did not start on {self._site.target.name}: {dropped}") from None
            self._check_import()
        except BaseException:
            self.close()
            raise
        link.keep_alive()
        self._link = link
        return link

    def _check_import(self) -> None:
        target, outcome = self._site.target, self._greeting.get("outcome")
        if outcome and target.python and outcome.get("missing_module"):
            raise Unavailable(f"{target.python} on {target.name} has no module `{outcome['missing_module']}`.")
        if outcome:
            raise HarnessError(f"The runtime does not import on {target.name}: {outcome['message']}")

    def _runtime_packages(self) -> dict[str, str]:
        """By prefix, since onnxruntime-gpu and tensorrt-cu12 are the runtime too."""
        names = (*self._cell.backend.runtime, "numpy")
        found, all_ours = sorted(self._greeting["packages"].items()), not self._site.target.python
        return {name: version for name, version in found if all_ours or name.startswith(names)}

    def _check_pins(self, cell: Cell) -> None:
        """Or a column would bear a version that did not run."""
        target, there = self._site.target, self._runtime_packages()
        for name in set(cell.choices).intersection(cell.backend.runtime).difference(RELEASED_WITH_TORCH):
            version = there.get(name) or there.get(f"{name}-gpu")
            with contextlib.suppress(InvalidVersion):
                if Version(Version(version or "").public) == Version(Version(cell.versions[name]).public):
                    continue
            raise Unavailable(
                f"{name} is pinned to {cell.versions[name]}, and {target.python} on {target.name} is used as it is, "
                f"with {version or 'a version that it does not list'}."
            )

    def _take_files(self, folder: Path, seen: Observation, restarts: int) -> str:
        there = folder / protocol.FROM_TARGET
        there.mkdir(exist_ok=True)
        for name in (protocol.LOG, protocol.EVENTS):
            (there / name).touch()
        log = (there / protocol.LOG).read_text(encoding="utf-8", errors="replace")
        again = f", after {restarts} more connection(s)" * bool(restarts)
        with (folder / protocol.LOG).open("a", encoding="utf-8") as file:
            file.write(f"[torchmatrix] on {self._site.target.name}{again}, in runtime {self._greeting['pid']}\n{log}")
        seen.facts["stage"] = "import"
        with (there / protocol.EVENTS).open("rb") as events:
            seen.read(events)
        for name in (protocol.OUTPUTS, protocol.OUTPUTS_ON_EDGES):
            if (there / name).exists():
                (there / name).replace(folder / name)
        return log

    def _read_ending(self, ending: dict[str, Any], seen: Observation, log: str, seconds: float) -> None:
        target, late = self._site.target, ending.get("signal") == "SIGALRM"
        if "outcome" in seen.facts:
            pass
        elif ending.get("flooded"):
            seen.end("crash", f"Printed more than the limit of {protocol.MAX_LOG_BYTES // 10**6} MB.")
        elif late and target.qemu:  # which says nothing of the time that real hardware would take
            seen.end("error", f"A call in the emulator did not finish within {seconds:g} s. Raise --timeout.")
        elif late:
            seen.end("timeout", f"No result within {seconds:g} s. The log shows where it was.")
        elif trouble := target.qemu and _EMULATOR_TROUBLE.search(log):
            seen.end("error", f"The emulator failed: {trouble[0]}")
        else:
            reached_the_model = seen.facts["stage"] != "import"
            seen.end("crash" if reached_the_model else "error", ending_of(ending["returncode"], ending["signal"]))
        if seen.outcome["status"] != "ran" and ending["free_bytes"] < NEARLY_FULL_BYTES:
            seen.end("error", f"The disk of {target.name} is full. Free some space, or name another `folder`.")
