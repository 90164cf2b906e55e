"""Whether a cell on a worker wanted a file that we have and did not send. Then the fault is ours."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from torchmatrix.core.files import shown
from torchmatrix.execution.cache.dependencies import Read
from torchmatrix.execution.dask.project_archive import is_weights_or_data
from torchmatrix.judge import status
from torchmatrix.records.cell import CellResult
from torchmatrix.worker.protocol.messages import Reason, Stop

_MISSING = re.compile(
    r"(?i)FileNotFound|No ?such ?file|not found|(does not|doesn't) exist|(cannot|can't|could not|failed to|unable to) "
    r"(open|find|load|read)"
)
_NOT_IMPORTED = re.compile(r"No module named '([\w.]+)'|cannot import name '(\w+)' from[^']*'([\w.]+)'")


class LeftBehind:
    def __init__(self, sent: Collection[Path], kept: Collection[Path]) -> None:
        """Takes the files that were sent, and the project's others but for hidden ones."""
        self._sent = {*sent, *(folder for path in sent for folder in path.parents)}
        self._kept = sorted(kept)

    def held_against_us(self, result: CellResult, reads: Sequence[Read]) -> CellResult:
        """The result, or an error if the cell missed such a file. `reads` are what it listed or did not find there."""
        paths = [(kind, Path(os.path.normpath(name))) for kind, name in reads]
        missed = [path for _, path in paths if self._stayed(path) and not {".git", "__pycache__"} & set(path.parts)]
        if result.failed or result.status == "error":
            listed = {path for kind, path in paths if kind == "folder"}
            missed = [*self._named_by(result.message or "", is_ours=result.status == "error"), *missed]
            missed += (path for path in self._kept if path.parent in listed)
        else:  # a model that does without its weights is another model
            missed += [path for folder in missed for path in self._kept if path.parent == folder]
            missed = [path for path in missed if path.is_file() and is_weights_or_data(path)]
        if not missed:
            return result
        said = f"{shown(missed[0])} was not sent to the worker. To send it, name it under the model's `depends_on:`."
        ours = status.stopped(Stop(Reason.OWN_TROUBLE, result.stage, "\n".join(filter(None, [said, result.message]))))
        return result.model_copy(update={**dict(ours), "expected": None})

    def _stayed(self, path: Path) -> bool:
        return Path(os.path.normpath(path)) not in self._sent and os.access(path, os.F_OK)

    def _named_by(self, message: str, *, is_ours: bool) -> Iterator[Path]:
        """The unsent files that a message names. Native code looks for files unseen, and imports list folders."""
        for module, name, package in _NOT_IMPORTED.findall(message):
            place = re.compile(rf"/{(module or f'{package}.{name}').replace('.', '/')}(/__init__)?\.(py|[^/]*so)$")
            yield from (path for path in self._kept if place.search(str(path)))
        if is_ours or _MISSING.search(message):
            quoted, words = re.findall(r"['\"`]([^'\"`\n]+)['\"`]", message), message.split()
            for word in (*quoted, *(word.rstrip(".,:)").removeprefix("file://") for word in words)):
                if os.path.isfile(word) and self._stayed(path := Path(word).absolute()):  # noqa: PTH113  # never raises
                    yield path
