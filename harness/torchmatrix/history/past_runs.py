"""Past runs: one small file each, written once, so that folders of them merge without conflict."""

import contextlib
from datetime import datetime, timedelta
from pathlib import Path

from torchmatrix.core.errors import UsageError
from torchmatrix.core.files import digest, remove_torn_writes, write_atomically
from torchmatrix.records.results import Results
from torchmatrix.records.stored import PastRun, past_run_as_json, read_record

MOST_FILES = 5000
_STAMP = "%Y%m%dT%H%M%SZ"


class History:
    def __init__(self, folder: Path, days: int) -> None:
        self._folder = folder / "runs"
        self._days = days

    def check_writable(self) -> None:
        try:
            write_atomically(self._folder / ".probe", "")
            (self._folder / ".probe").unlink(missing_ok=True)
        except OSError as error:
            raise UsageError(
                f"Cannot keep the history in {self._folder.parent}: {error.strerror}. "
                "Name another folder with --history, or use --no-history."
            ) from None

    def keep(self, results: Results) -> None:
        """Keeping a run twice changes nothing."""
        if results.cells:
            name = f"{results.started.strftime(_STAMP)}-{digest(results.id)[:12]}.json"
            write_atomically(self._folder / name, past_run_as_json(results), durable=True)

    def read(self) -> tuple[list[PastRun], list[str]]:
        """Oldest first; and why some files were left out."""
        runs, problems = [], []
        for _, path in self._files():
            try:
                runs.append(read_record(PastRun, path, "It was left out; you can remove it."))
            except UsageError as problem:
                if path.exists():  # or else another run has just pruned it
                    problems.append(str(problem))
        return sorted(runs, key=lambda run: run.started), problems

    def prune(self, now: datetime) -> None:
        """The baseline is never dropped."""
        remove_torn_writes(self._folder)
        files, oldest = self._files(), now.replace(tzinfo=None) - timedelta(days=self._days)
        for place, (started, path) in enumerate(files):
            if started < oldest or place < len(files) - MOST_FILES:
                path.unlink(missing_ok=True)

    def _files(self) -> list[tuple[datetime, Path]]:
        """Only those that we named."""
        files = []
        for path in self._folder.glob(f"[0-9]*-{'[0-9a-f]' * 12}.json"):
            with contextlib.suppress(ValueError):
                files.append((datetime.strptime(path.name.partition("-")[0], _STAMP), path))
        return sorted(files)
