"""Finished cells, kept for as long as nothing that could change them has changed."""

import contextlib
import functools
import hashlib
import itertools
import os
import re
from collections.abc import Collection
from pathlib import Path

from pydantic import BaseModel

from torchmatrix.config.matrix import Matrix
from torchmatrix.core.disk_cache import DiskCache
from torchmatrix.core.files import digest
from torchmatrix.core.machine import describe_machine
from torchmatrix.core.run_scope import cached_for_run
from torchmatrix.environments.store.store import unbuilt_in
from torchmatrix.execution.cache import toolchain
from torchmatrix.execution.cache.dependencies import (
    Read,
    TooManyFiles,
    changed_since,
    fingerprint,
    project_files,
    project_fingerprint,
    project_folders,
    with_named_files,
)
from torchmatrix.execution.conditions import conditions_for
from torchmatrix.plan.cells import Cell
from torchmatrix.records.outcome import Outcome

# A crash or a timeout may be the machine's doing, so it is tried again.
_CACHED_STATUSES = ("pass", "converted", "unverified", "mismatch", "fail")
# These steer kernels, libraries, compilers and hubs' clients from outside.
_INFLUENTIAL_VARIABLES = re.compile(
    r"(ATEN|C10|DNNL|ONEDNN|MKL|MKLDNN|OMP|GOMP|KMP|OPENBLAS|NPY|ORT|OV|TVM|PYTORCH|TORCH|PROTOCOL_BUFFERS|LD|DYLD|GLIBC|MALLOC)_"
    r"|TORCH(?!MATRIX)|(CC|CXX|CUDA_VISIBLE_DEVICES|\w+_OFFLINE)$"
)
_SOURCES = (".py", ".toml", ".sh", ".js", ".cjs")
_NOT_FILES = ("project", "unseen", "network", "connection", "telemetry", *toolchain.KINDS)


class Entry(BaseModel):
    outcome: Outcome
    log: str
    reads: list[tuple[str, str, str]]
    projects: dict[str, str] = {}  # a fingerprint of each folder
    ignored: str = ""  # the digest of the list of files in those that count only if they are read
    programs: list[Read] = []  # those that it started
    programs_mark: str = ""


class _Ignored(BaseModel):
    files: list[str]


class _Sealed(BaseModel):
    entry: Entry
    checksum: str


def stored_results(store_root: Path) -> DiskCache:
    return DiskCache(store_root / "results")


class ResultCache:
    def __init__(self, store_root: Path, matrix: Matrix) -> None:
        self._settings = matrix.settings
        self._root = store_root
        self._disk = stored_results(store_root)
        self.notes: dict[str, None] = {}  # why results were not kept
        # So that editing the matrix file, or one model's file, does not rerun the other models.
        ignored = [matrix.file, *(model.source.file for model in matrix.models if not model.built_in)]
        self._ignored = _Ignored(files=sorted({os.path.realpath(name) for name in ignored if name}))
        self.look_again()

    def look_again(self) -> None:
        """Forgets what it saw of the machine. That is looked at once for all the cells that are looked up together."""
        self._project_mark = functools.cache(self._mark_of)
        self._fingerprint = functools.cache(fingerprint)
        self._surroundings = functools.cache(_surroundings)

    def key(self, cell: Cell) -> str:
        return self._key(cell, _surroundings())

    def _key(self, cell: Cell, surroundings: str) -> str:
        assert cell.lock
        model = cell.model
        return digest(
            [one.lock_keys for one in (cell, *cell.references)],
            [fingerprint(("file", name)) for older in cell.references for name in older.model.files],
            # A relative path in a model means another file in another folder.
            [
                model.source,
                model.artifact_files,
                model.samples,
                model.spare_samples,
                model.dataset and [model.dataset.path, model.dataset.stamp],
                model.metric,
                model.depends_on,
                None if model.built_in else Path.cwd(),
            ],
            [cell.backend.file, cell.options, cell.target, conditions_for(cell, self._settings), cell.probe],
            [fingerprint(("file", str(path))) for path in cell.target.cache_inputs() or ()],
            [os.path.expandvars(value) for value in cell.target.variables.values()],
            surroundings,
        )

    def get(self, cell: Cell) -> Entry | None:
        sealed = self._disk.get(_Sealed, f"{self._key(cell, self._surroundings())}.json") if cell.lock else None
        if not sealed or sealed.checksum != digest(sealed.entry.model_dump_json()):
            return None
        entry, unbuilt = sealed.entry, sealed.entry.outcome.unbuilt
        if unbuilt and cell.lock and unbuilt_in(self._root, cell.lock).keys() != unbuilt.keys():
            return None  # the next build may succeed, or one has
        with contextlib.suppress(OSError):
            if (
                all(self._fingerprint((kind, name)) == mark for kind, name, mark in entry.reads)
                and all(self._project_mark(name, entry.ignored) == mark for name, mark in entry.projects.items())
                and toolchain.programs_of(cell, entry.programs).mark == entry.programs_mark
            ):
                return entry
        return None

    def put(self, key: str, cell: Cell, outcome: Outcome, log: str, reads: Collection[Read], began_ns: int) -> None:
        """Keeps an outcome, if it may be kept. `key` is from before the cell ran, and so is `began_ns`."""
        self._disk.drop(f"{key}.json")  # what is there is older than this outcome, kept or not
        if not _may_keep(cell, outcome):
            return
        if hosts := _hosts_used(cell, reads):
            note = (
                f"{cell.model.name} is not cached: it used the network ({hosts[0]}), whose answers may change. "
                "To have it cached, load from disk, as with HF_HUB_OFFLINE=1."
            )
            self.notes[note] = None
            return
        if runners := [name for kind, name in reads if kind == "runner"]:
            note = f"{cell.backend.title} is not cached: torchmatrix cannot see what its runner, {runners[0]}, loads."
            self.notes[note] = None
            return
        unseen = [name for kind, name in reads if kind == "unseen"]
        if unseen and not cell.model.depends_on and not _is_all_ours(cell):
            self.notes[
                f"{cell.model.name} is not cached: {unseen[0]}, so torchmatrix cannot see all that it reads. "
                "To cache it, list its files under `depends_on:`."
            ] = None
            return
        try:
            self._keep(key, cell, Entry(outcome=outcome, log=log, reads=[]), reads, began_ns)
        except TooManyFiles as problem:
            note = f"Results are not cached: {problem}, and a model may read any. Run from a smaller folder."
            self.notes[note] = None
        except (OSError, ValueError):
            pass  # a result that cannot be kept is still a result

    def _keep(self, key: str, cell: Cell, entry: Entry, reads: Collection[Read], began_ns: int) -> None:
        used = with_named_files([*(("file", name) for name in cell.model.files), *reads])
        projects = {
            str(folder): project_files(folder, set(self._ignored.files)) for folder in project_folders(cell, used)
        }
        used = {read for read in used if read[0] not in _NOT_FILES}
        used |= {("pattern", p) for given in cell.model.depends_on for p in (given, f"{given}/**")}
        entry.reads = [(*read, fingerprint(read)) for read in sorted(used)]
        entry.projects = {name: project_fingerprint(files) for name, files in projects.items()}
        entry.ignored = self._kept_ignored if projects else ""
        entry.programs = sorted({read for read in reads if read[0] in toolchain.KINDS})
        started = toolchain.programs_of(cell, entry.programs)
        entry.programs_mark = started.mark
        if not changed_since(used, itertools.chain(started.files, *projects.values()), began_ns):
            self._disk.put(f"{key}.json", _Sealed(entry=entry, checksum=digest(entry.model_dump_json())))

    def forget(self, cell: Cell) -> None:
        self._disk.drop(f"{self.key(cell)}.json")

    @functools.cached_property
    def _kept_ignored(self) -> str:
        """The list has every model, so it is kept once and not in each entry."""
        key = digest(self._ignored.files)
        self._disk.put(f"ignored-{key}", self._ignored)
        return key

    def _mark_of(self, folder: str, ignored_key: str) -> str | None:
        ignored = self._disk.get(_Ignored, f"ignored-{ignored_key}")
        if not ignored or digest(ignored.files) != ignored_key:
            return None
        return project_fingerprint(project_files(Path(folder), set(ignored.files)))


def _surroundings() -> str:
    variables = {name: value for name, value in os.environ.items() if _INFLUENTIAL_VARIABLES.match(name)}
    return digest(own_code(), describe_machine(), variables)


def _is_all_ours(cell: Cell) -> bool:
    has_own_rewrites = cell.model.source.rewrite_files and cell.options.get("rewrites")
    return cell.model.built_in and cell.backend.is_built_in and not has_own_rewrites


def _hosts_used(cell: Cell, reads: Collection[Read]) -> list[str]:
    """The hosts that a cell contacted.

    Nothing shows that a server would answer the same again, so `depends_on` is no excuse. The zoo and our back ends
    download only through Python, and share no connection with a telemetry thread.
    """
    if cell.model.source.hub_commit and _is_all_ours(cell):  # it asks only for the files of that commit
        return []
    kinds = ("network",) if _is_all_ours(cell) else ("network", "connection", "telemetry")
    return [name for kind, name in reads if kind in kinds]


def _may_keep(cell: Cell, outcome: Outcome) -> bool:
    # Loading stops short of what it would have read, and may have failed on any of that.
    if outcome.status not in _CACHED_STATUSES or outcome.stage in ("import", "load") or outcome.transient:
        return False
    # An existing environment can be rebuilt or patched under the same versions.
    if any(one.existing for one in (cell, *cell.references)) or not cell.backend.cache:
        return False
    if cell.target.cache_inputs() is None:
        return False
    probe = cell.probe
    return not (probe and (probe.record or probe.replay or probe.script_data))  # their files last for one command


def _digest_of_sources() -> str:
    """A digest of all our sources, since almost any can change a cell. The zoo's files count as any model's do."""
    content = hashlib.sha256()
    for folder, folders, names in os.walk(Path(__file__).parents[2]):
        folders[:] = sorted(set(folders) - {"zoo", "__pycache__"})
        for name in sorted(name for name in names if name.endswith(_SOURCES)):
            content.update(hashlib.sha256(Path(folder, name).read_bytes()).digest())
    return content.hexdigest()


_SOURCES_WHEN_IMPORTED = _digest_of_sources()


@cached_for_run
def own_code() -> str:
    """A digest of the code in use. A notebook can outlive an upgrade: then its host is old, and its workers new."""
    on_disk = _digest_of_sources()
    return on_disk if on_disk == _SOURCES_WHEN_IMPORTED else digest(_SOURCES_WHEN_IMPORTED, on_disk)
