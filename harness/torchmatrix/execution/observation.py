"""All that a cell's process reported, and how it ended."""

import json
import os
import signal
from dataclasses import dataclass, field
from typing import IO, Any


@dataclass
class Observation:
    facts: dict[str, Any] = field(default_factory=dict)
    reads: list[tuple[str, str]] = field(default_factory=list)
    findings: list[dict[str, Any]] = field(default_factory=list)
    seconds: float = 0

    @property
    def outcome(self) -> dict[str, Any]:
        outcome: dict[str, Any] = self.facts["outcome"]
        return outcome

    def end(self, status: str, message: str) -> None:
        self.facts["outcome"] = {"status": status, "stage": self.facts.get("stage"), "message": message}

    def read(self, events: IO[bytes]) -> None:
        while (line := events.readline()).endswith(b"\n"):
            facts = json.loads(line)
            if "reads" in facts:
                self.reads.append(tuple(facts["reads"]))
            elif "finding" in facts:
                self.findings.append(facts["finding"])
            else:
                self.facts |= facts
        events.seek(-len(line), os.SEEK_CUR)  # half a line: the rest is on its way


def ending_of(returncode: int, name: str | None = None) -> str:
    """Another system gives the signal's `name` itself, since it may number them otherwise."""
    if returncode >= 0:
        return f"The process exited with code {returncode} before it finished."
    name = name or {number.value: number.name for number in signal.Signals}.get(-returncode, f"signal {-returncode}")
    hint = "\nThe system may have run out of memory." if name == "SIGKILL" else ""
    return f"Killed by {name}.{hint}"
