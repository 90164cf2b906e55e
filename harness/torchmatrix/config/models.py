"""Checks all that can be checked of a model without running it, before any environment is built."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path

from torchmatrix.config.artifacts import (
    artifact_files,
    artifact_format,
    check_artifact_entry,
    is_recording,
    reference_model,
)
from torchmatrix.config.git_ref import Checkout
from torchmatrix.config.settings import ModelEntry
from torchmatrix.core.errors import UsageError, suggest
from torchmatrix.core.files import shown
from torchmatrix.modelfiles.data_sets import DataFiles, read_data_set
from torchmatrix.modelfiles.identify import identify
from torchmatrix.modelfiles.local_projects import import_folders
from torchmatrix.modelfiles.locks.formats import for_model
from torchmatrix.modelfiles.locks.project_lock import LocalPackage, ProjectLock
from torchmatrix.modelfiles.projects import Needs, search_paths
from torchmatrix.modelfiles.python_files import PythonFile, read_python
from torchmatrix.modelfiles.sample_files import check_samples, decode
from torchmatrix.modelfiles.saved_file import SavedFile
from torchmatrix.records.outcome import MetricName
from torchmatrix.worker.protocol import CALIBRATION_SAMPLES, MOST_SAMPLES
from torchmatrix.worker.protocol.requests import ModelSource


@dataclass(frozen=True)
class Model:
    name: str
    source: ModelSource
    requirements: tuple[str, ...]
    project_packages: tuple[str, ...]  # of a project or a list; these give way to the matrix's versions
    samples: tuple[Path, ...]
    depends_on: tuple[str, ...]  # absolute glob patterns
    built_in: bool
    flags: tuple[str, ...]  # that select it again
    lock: ProjectLock | None = None
    pythons: tuple[str, ...] | None = None  # those that its project allows
    artifact_files: tuple[str, ...] = ()
    own_lock_file: Path | None = None  # one that its entry names, as opposed to the whole matrix
    is_new: bool = False  # its git ref has no usable file of it, so the work tree's stands in
    spare_samples: tuple[Path, ...] = ()  # beyond those that are checked; a quantizer calibrates on them
    dataset: DataFiles | None = None
    metric: MetricName | None = None
    extras: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    checkout: Checkout | None = None  # the copy of its project that it runs in
    local_packages: tuple[tuple[LocalPackage, Path], ...] = ()  # those of its lock that it gets, and where each is

    @property
    def project_requirements(self) -> tuple[str, ...]:
        return *self.project_packages, *(self.lock.direct if self.lock else ())

    @property
    def installs_a_lock(self) -> bool:
        return bool(self.lock and self.lock.file and self.lock.installs)

    def with_lock(self, lock: ProjectLock | None, root: Path | None = None, *, installs: bool = True) -> "Model":
        """With the part of that lock which is for it. `root` is the project's folder, if the lock is elsewhere."""
        if not lock or not lock.file:
            return dataclasses.replace(self, lock=lock if installs or not lock else lock.without_its_project())
        root, file = root or lock.file.parent, Path(self.source.file)
        if self.checkout:  # either may be the work tree's
            root, file = self.checkout.counterpart(root), self.checkout.counterpart(file)
        try:
            lock = for_model(lock, root, file, self.extras, self.groups)
        except ValueError as error:
            raise UsageError(f"{self.name}: {error}") from None
        if not installs:
            return dataclasses.replace(self, lock=lock.without_its_project())
        local = tuple((package, self._place_of((root / package.folder).resolve())) for package in lock.selected_local)
        folders = dict.fromkeys(name for _, place in local for name in import_folders(place))
        source = dataclasses.replace(self.source, locked_paths=list(folders))
        return dataclasses.replace(self, lock=lock, local_packages=local, source=source)

    def _place_of(self, folder: Path) -> Path:
        """One that lies outside the repository, or that git does not track, is the same for every ref."""
        if not self.checkout:
            return folder
        original, is_in_the_copy = self.checkout.original(folder), folder.is_relative_to(self.checkout.folder.parent)
        return folder if (self.checkout.has(original) if is_in_the_copy else folder.exists()) else original

    @property
    def files(self) -> list[str]:
        source = self.source
        own = [] if self.is_artifact else [source.file]
        given = [*filter(None, [source.weights, source.recording]), *map(str, self.samples + self.spare_samples)]
        return [*own, *self.artifact_files, *given]

    @property
    def is_artifact(self) -> bool:
        """One that runs without a model beside it, and so needs only its runtime."""
        return self.source.kind == "artifact"

    @property
    def lacks_reference(self) -> bool:
        return self.is_artifact and not self.source.recording


def has_own_inputs(entry: ModelEntry) -> bool:
    if entry.reference and is_recording(entry.reference.path):
        return True
    file = identify((entry.reference or entry.file).path)
    return bool(file.shapes) or (file.kind == "python" and read_python(file.path).may_define("inputs"))


def read_model(entry: ModelEntry, shared: Needs, flags: tuple[str, ...], here: Path | None = None) -> Model:
    """`here` is the current folder as a git ref has it."""
    if problem := entry.contradiction():
        raise UsageError(f"{entry.called}: {problem}")
    model = _read_any_model(entry, shared, flags, here)
    dataset = read_data_set(entry.dataset) if entry.dataset else None
    _check_data(model, dataset, entry)
    samples = [path for found in entry.samples for path in found]
    spare = tuple(samples[MOST_SAMPLES:][:CALIBRATION_SAMPLES])
    model = dataclasses.replace(model, spare_samples=spare, dataset=dataset, metric=entry.metric)
    model = dataclasses.replace(model, extras=tuple(entry.extras), groups=tuple(entry.groups))
    # A built-in model needs nothing of the project, unless its own entry says so.
    is_outside = model.is_artifact or (model.built_in and not any(needs.lock for needs in entry.requirements))
    return model.with_lock(model.lock, installs=not is_outside)


def _check_data(model: Model, dataset: DataFiles | None, entry: ModelEntry) -> None:
    source = model.source
    code = read_python(Path(source.file)) if source.kind == "python" else None
    if entry.metric and not dataset and not (code and code.may_define("dataset")):
        raise UsageError(f"{model.name}: `metric` needs data. Add `dataset:`, or dataset() in the model file.")
    if not dataset:
        return
    if not dataset.labelled and (model.is_artifact or entry.metric in ("top1", "top5")):
        needs = "An artifact without a model" if model.is_artifact else f"`metric: {entry.metric}`"
        raise UsageError(
            f"{needs} needs labels, and {shown(dataset.path)} has none. Give a subfolder for each class, "
            "or an array called `labels`."
        )
    next(dataset.rows())  # so that a file which cannot be read costs no environment


def _read_any_model(entry: ModelEntry, shared: Needs, flags: tuple[str, ...], here: Path | None) -> Model:
    file = identify(entry.file.path)
    if file.kind != "artifact" and not entry.reference:
        return _read_torch_model(entry, file, shared, flags, here)
    suffix = artifact_format(file)
    files = tuple(map(str, artifact_files(file.path, suffix)))
    if entry.reference and not is_recording(entry.reference.path):
        as_model = entry.model_copy(update={"file": entry.reference, "name": entry.called})
        model = _read_torch_model(as_model, reference_model(entry.reference.path), shared, flags, here)
        model.source.artifact, model.source.artifact_format = str(file.path), suffix
        return dataclasses.replace(model, artifact_files=files, built_in=False)
    check_artifact_entry(entry)
    source = ModelSource(str(file.path), "artifact", artifact_format=suffix, normalize=entry.normalize)
    source.recording = str(entry.reference.path) if entry.reference else None
    source.shapes = list(map(dataclasses.asdict, entry.input_shapes))
    samples = _checked_samples(entry, source, None)
    own = sum(entry.requirements, Needs())
    return Model(entry.called, source, own.named, (), samples, (), False, flags, (shared + own).lock, None, files)


def _read_torch_model(
    entry: ModelEntry, file: SavedFile, shared: Needs, flags: tuple[str, ...], here: Path | None
) -> Model:
    reference = entry.file
    needs = sum(entry.requirements, Needs(lock=shared.lock) if reference.built_in else shared)
    first, last = ([str(file.path.parent)], []) if reference.built_in else search_paths(file.path, here or Path.cwd())
    source = ModelSource(
        file=str(file.path),
        kind=file.kind,
        factory=reference.factory or "build",
        from_gpu=file.from_gpu,
        weights_key=entry.weights_key,
        shapes=list(map(dataclasses.asdict, entry.input_shapes or file.shapes)),
        layout=None if entry.input_shapes else file.layout,
        normalize=entry.normalize,
        first_paths=list(dict.fromkeys([*first, *needs.folders])),
        last_paths=last,
        working_folder=str(here) if here and not reference.built_in else None,
    )
    code = read_python(file.path) if file.kind == "python" else None
    samples = _checked_samples(entry, source, code)
    if code:
        _check_python(code, entry, source)
    else:
        _check_saved(file, entry, source)
    if reference.torchvision:
        source.arguments = [reference.torchvision, "file" if isinstance(entry.weights, Path) else entry.weights or ""]
    if isinstance(entry.weights, Path):
        source.weights, source.weights_format = str(entry.weights), _weights_format(identify(entry.weights))
    named, patterns = needs.named + (code.requirements if code else ()), tuple(entry.depends_on)
    return Model(entry.called, source, named, needs.packages, samples, patterns, reference.built_in, flags, needs.lock)


def _checked_samples(entry: ModelEntry, source: ModelSource, code: PythonFile | None) -> tuple[Path, ...]:
    samples = tuple(path for found in entry.samples for path in found)[:MOST_SAMPLES]
    source.samples = list(map(shown, samples))
    check_samples(list(zip(source.samples, map(decode, samples), strict=True)), source, code)
    return samples


def _check_python(code: PythonFile, entry: ModelEntry, source: ModelSource) -> None:
    name, takes_shapes = shown(code.path), bool(source.shapes or source.samples)
    if not code.may_define(source.factory):
        if source.factory != "build":
            hint = suggest(source.factory, code.factories) if code.factories else "It defines no function or class."
            raise UsageError(f"{name} has no `{source.factory}`. {hint}")
        instead = f", or name another, like {name}:{code.factories[-1]}" if code.factories else ""
        raise UsageError(f"{name} has no build(). Add one that returns the torch.nn.Module{instead}.")
    if source.weights_key and not entry.weights:
        raise UsageError(f"{name} is given a weights key, but no weights. Name them with --weights.")
    if not takes_shapes and not code.may_define("inputs"):
        raise UsageError(
            f"{name} has no inputs(). Add one that returns a tuple of arguments, such as (torch.randn(1, 8),), "
            "or give --input-shapes (input_shapes in matrix.yaml)."
        )


def _check_saved(file: SavedFile, entry: ModelEntry, source: ModelSource) -> None:
    keys = file.module_keys
    if reason := file.why_not_alone:
        raise UsageError(file.refusal(reason))
    if file.needs_trust and not entry.trust_pickle:
        names = ", ".join([name for name in file.code if not name.startswith("torch.")][:3])
        reason = f"Loading it runs the code that it names{f' ({names})' if names else ''}. If you trust it, add "
        raise UsageError(file.refusal(f"{reason}--trust-pickle (trust_pickle: true in matrix.yaml)."))
    if not source.shapes and not source.samples:
        reason = "It does not say what its inputs are. Give --input-shapes (input_shapes in matrix.yaml)."
        raise UsageError(file.refusal(reason))
    if entry.weights_key and entry.weights_key not in keys:
        raise UsageError(file.refusal(f"It has no whole module under `{entry.weights_key}`."))
    if len(keys) > 1 and not entry.weights_key:
        raise UsageError(file.refusal("Choose one with --weights-key (weights_key in matrix.yaml)."))
    source.weights_key = entry.weights_key or next(iter(keys), None)
    if entry.weights:
        raise UsageError(
            f"{shown(file.path)} has weights of its own. Weights go with a Python file that builds a model."
        )


def _weights_format(file: SavedFile) -> str:
    if file.kind not in ("weights", "module", "safetensors"):
        remedy = file.remedy or "Name it as the model, not as weights."
        raise UsageError(f"{shown(file.path)} is {file.description}. {remedy}")
    return "safetensors" if file.kind == "safetensors" else "torch"
