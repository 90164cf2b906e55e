"""Checks all that can be checked of a model without running it, before any environment is built."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path

from torchmatrix.config.settings import ModelEntry
from torchmatrix.core.errors import UsageError, suggest
from torchmatrix.core.files import shown
from torchmatrix.modelfiles import advice
from torchmatrix.modelfiles.identify import identify
from torchmatrix.modelfiles.projects import Needs, search_paths
from torchmatrix.modelfiles.python_files import PythonFile, read_python
from torchmatrix.modelfiles.sample_files import decode
from torchmatrix.modelfiles.saved_file import SavedFile
from torchmatrix.worker.messages import ModelSource
from torchmatrix.worker.protocol import MOST_SAMPLES


@dataclass(frozen=True)
class Model:
    name: str
    source: ModelSource
    requirements: tuple[str, ...]
    project_requirements: tuple[str, ...]  # these give way to the matrix's versions
    samples: tuple[Path, ...]
    depends_on: tuple[str, ...]  # absolute glob patterns
    built_in: bool
    flags: tuple[str, ...]  # that select it again

    @property
    def files(self) -> list[str]:
        return [self.source.file, *filter(None, [self.source.weights]), *map(str, self.samples)]


def has_own_inputs(entry: ModelEntry) -> bool:
    file = identify(entry.file.path)
    return bool(file.shapes) or (file.kind == "python" and read_python(file.path).may_define("inputs"))


def read_model(entry: ModelEntry, shared: Needs, flags: tuple[str, ...]) -> Model:
    if problem := entry.contradiction():
        raise UsageError(f"{entry.called}: {problem}")
    reference, file = entry.file, identify(entry.file.path)
    needs = sum(entry.requirements, Needs() if reference.built_in else shared)
    first, last = ([str(file.path.parent)], []) if reference.built_in else search_paths(file.path)
    samples = tuple(path for found in entry.samples for path in found)[:MOST_SAMPLES]
    for sample in samples:
        decode(sample)
    source = ModelSource(
        file=str(file.path),
        kind=file.kind,
        factory=reference.factory or "build",
        from_gpu=file.from_gpu,
        weights_key=entry.weights_key,
        shapes=list(map(dataclasses.asdict, entry.input_shapes or file.shapes)),
        layout=None if entry.input_shapes else file.layout,
        samples=list(map(shown, samples)),
        normalize=entry.normalize,
        first_paths=list(dict.fromkeys([*first, *needs.folders])),
        last_paths=last,
    )
    requirements = needs.named
    if file.kind == "python":
        code = read_python(file.path)
        _check_python(code, entry, source)
        requirements += code.requirements
    else:
        _check_saved(file, entry, source)
    if reference.torchvision:
        source.arguments = [reference.torchvision, "file" if isinstance(entry.weights, Path) else entry.weights or ""]
    if isinstance(entry.weights, Path):
        source.weights, source.weights_format = str(entry.weights), _weights_format(identify(entry.weights))
    return Model(
        entry.called, source, requirements, needs.packages, samples, tuple(entry.depends_on), reference.built_in, flags
    )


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
    if reason := advice.why_not_alone(file):
        raise UsageError(advice.refusal(file, reason))
    if advice.needs_trust(file) and not entry.trust_pickle:
        names = ", ".join([name for name in file.code if not name.startswith("torch.")][:3])
        reason = f"Loading it runs the code that it names{f' ({names})' if names else ''}. If you trust it, add "
        raise UsageError(advice.refusal(file, f"{reason}--trust-pickle (trust_pickle: true in matrix.yaml)."))
    if not source.shapes and not source.samples:
        reason = "It does not say what its inputs are. Give --input-shapes (input_shapes in matrix.yaml)."
        raise UsageError(advice.refusal(file, reason))
    if entry.weights_key and entry.weights_key not in keys:
        raise UsageError(advice.refusal(file, f"It has no whole module under `{entry.weights_key}`."))
    if len(keys) > 1 and not entry.weights_key:
        raise UsageError(advice.refusal(file, "Choose one with --weights-key (weights_key in matrix.yaml)."))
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
