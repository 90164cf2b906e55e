"""The files in a run's folder."""

import contextlib
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from pydantic import BaseModel

from torchmatrix.core.errors import UsageError
from torchmatrix.core.files import remove_torn_writes
from torchmatrix.core.own_files import REPORT_FILES, check_replaceable, is_own_file
from torchmatrix.history.folder_lock import hold_folder
from torchmatrix.records.results import Results
from torchmatrix.records.stored import read_run

RESULTS = "results.json"


def check_out(out: Path) -> None:
    """Refuses a folder in which a report would replace someone else's file."""
    with contextlib.suppress(PermissionError):  # writing will say so
        for name, kind in REPORT_FILES.items():
            check_replaceable(out / name, kind, "Name another --out, or move that file.")


def hold_out(out: Path) -> None:
    """Takes the folder for this command's report, before anything in it is read or written."""
    check_out(out)
    hold_folder(out, "Name another --out")


def clear_report(out: Path) -> None:
    """So that a run which dies early cannot leave an earlier report to be taken for its own."""
    check_out(out)
    try:
        out.mkdir(parents=True, exist_ok=True)
        remove_torn_writes(out)
        with contextlib.suppress(OSError, UsageError):
            for name in files_of(read_results(out)):
                (out / name).unlink(missing_ok=True)
        for name in REPORT_FILES:
            (out / name).write_bytes(b"")  # learn now, not in an hour, that it cannot be written
            (out / name).unlink()
    except OSError as error:
        raise UsageError(f"Cannot write the report to {out}: {error.strerror}. Name another --out.") from None


def folder_of(named: Path) -> Path:
    return named.parent if named.name in (RESULTS, "index.html") else named


def read_results(named: Path) -> Results:
    """From a run's folder, or from a copy of its results.json under any name."""
    path = named if named.is_file() and named.suffix == ".json" else folder_of(named) / RESULTS
    return read_run(path, "Name the --out folder of a run.")


def files_of(results: Results) -> set[str]:
    """Its logs and scripts, within its folder."""
    return {name for record, key in _links(results) if is_own_file(name := getattr(record, key))}


def renamed_files(results: Results, names: Mapping[str, str]) -> None:
    for record, key in _links(results):
        setattr(record, key, names.get(getattr(record, key), getattr(record, key)))


def copy_files(files: Mapping[str, Path], out: Path) -> None:
    """Into a report that is about to be written, in place of the one that is there."""
    moving = {name: source for name, source in files.items() if source.resolve() != (out / name).resolve()}
    if moving:
        clear_report(out)
    for name, source in moving.items():
        if source.is_file() and not source.is_symlink():
            (out / name).parent.mkdir(exist_ok=True)
            (out / name).unlink(missing_ok=True)  # or a link there would be written through
            shutil.copyfile(source, out / name)


def _links(results: Results) -> Iterator[tuple[BaseModel, str]]:
    yield from ((run, "log") for run in (*results.cells, *results.trials))
    yield from ((diagnosis, key) for diagnosis in results.diagnoses for key in ("repro", "bug_report", "repro_data"))
