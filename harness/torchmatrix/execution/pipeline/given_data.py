"""Decodes each data set of matrix.yaml once for all the cells of a run."""

import tempfile
import threading
from pathlib import Path

from torchmatrix.core.files import shown
from torchmatrix.core.processes import check_interrupted
from torchmatrix.modelfiles.data_sets import DataFiles
from torchmatrix.worker import protocol
from torchmatrix.worker.protocol.messages import GivenData
from torchmatrix.worker.protocol.streams import write_record


class DecodedData:
    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._decoded: dict[tuple[str, int], GivenData] = {}
        self._lock = threading.Lock()

    def of(self, data: DataFiles, most: int) -> GivenData:
        with self._lock:
            if (data.stamp, most) not in self._decoded:
                self._decoded[data.stamp, most] = self._decode(data, most)
            return self._decoded[data.stamp, most]

    def _decode(self, data: DataFiles, most: int) -> GivenData:
        path, limit = Path(tempfile.mkdtemp(dir=self._scratch), protocol.DATA_INPUTS), None
        with path.open("wb") as file:
            for count, row in enumerate(data.rows()):
                check_interrupted()
                if count == most or file.tell() > protocol.MOST_DATA_BYTES:
                    limit = "samples" if count == most else "bytes"
                    break
                write_record(file, row)
        return GivenData(shown(data.path), str(path), list(data.keys), data.labelled, limit, data.label_key)
