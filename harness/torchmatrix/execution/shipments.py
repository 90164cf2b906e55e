"""An artifact that is kept for the rounds of a speed check, with all that a runtime needs to load it."""

import os
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torchmatrix.targets.observation import Observation
from torchmatrix.worker.protocol.messages import Shipped


@dataclass(frozen=True)
class KeptShipment:
    folder: Path
    files: list[str]
    facts: dict[str, Any]  # what its export reported, such as the route

    @staticmethod
    def of(seen: Observation, cell_folder: Path, within: Path) -> "KeptShipment | None":
        if not seen.packed:
            return None
        kept = KeptShipment(Path(tempfile.mkdtemp(dir=within)), seen.packed, seen.facts)
        link_files(kept.files, cell_folder, kept.folder)
        return kept

    def unpack(self, cell_folder: Path) -> Observation:
        """As if the export had just ended there."""
        link_files(self.files, self.folder, cell_folder)
        return Observation(ending=Shipped(self.files), facts=dict(self.facts))


def link_files(names: Iterable[str], source: Path, destination: Path) -> None:
    for name in names:
        (destination / name).parent.mkdir(parents=True, exist_ok=True)
        os.link(source / name, destination / name)
