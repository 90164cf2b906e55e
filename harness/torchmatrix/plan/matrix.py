"""Applies flags to matrix.yaml."""

import contextlib
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from torchmatrix.environments.versions import VersionSpec
from torchmatrix.errors import UsageError
from torchmatrix.plan.backends import backend_named, backends
from torchmatrix.plan.config import BackendEntry, ModelEntry, Settings, TorchEntry
from torchmatrix.plan.config_file import find_config, load_settings
from torchmatrix.plan.lists import split_commas
from torchmatrix.plan.models import Model, find_model, read_model, zoo
from torchmatrix.plan.selection import Selection
from torchmatrix.plan.values import parse_as_of, parse_package, parse_python, parse_target, parse_version

Value = TypeVar("Value")


@dataclass(frozen=True)
class Matrix:
    settings: Settings  # as in the file, but for the flags that are not versions
    models: list[Model]
    # Versions from flags, by package. They replace the file's, which remain as context.
    flagged: dict[str, list[VersionSpec]] = field(default_factory=dict)
    context: bool = True
    rerun_flags: tuple[str, ...] = ()  # what a rerun needs to find the same settings


def select_matrix(flags: Selection) -> Matrix:
    path = find_config(flags.config)
    model_flags = [part for text in flags.model for part in _split_models(text)]
    settings = load_settings(path, flags.profile, [Path(text).stem for text in model_flags])
    flagged = _flagged_versions(flags)
    with _blaming("--as-of"):
        as_of = parse_as_of(flags.as_of) if flags.as_of is not None else settings.as_of
    settings = settings.model_copy(
        update={
            "torch": settings.torch or [TorchEntry.model_validate("latest")],
            "backends": _backends(settings.backends, flags.backend),
            "targets": _parsed("--target", flags.target, parse_target) or settings.targets,
            "as_of": as_of,
            "timeout": flags.timeout or settings.timeout,
            "jobs": flags.jobs or settings.jobs,
        }
    )
    repeated = {"--config": flags.config, "--profile": flags.profile, "--timeout": flags.timeout}
    return Matrix(
        settings=settings,
        models=_models(settings.models, model_flags),
        flagged=flagged,
        context=not flags.no_context,
        rerun_flags=tuple(str(word) for pair in repeated.items() if pair[1] for word in pair),
    )


@contextlib.contextmanager
def _blaming(flag: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise UsageError(f"{flag}: {error}") from None


def _parsed(flag: str, texts: Sequence[str], parse: Callable[[str], Value]) -> list[Value]:
    with _blaming(flag):
        # An empty value, as from an unset shell variable, must not select everything.
        return [parse(part) for text in texts for part in split_commas(text) or [""]]


def _flagged_versions(flags: Selection) -> dict[str, list[VersionSpec]]:
    flagged = {
        "torch": _parsed("--torch", flags.torch, parse_version),
        "torchvision": _parsed("--torchvision", flags.torchvision, parse_version),
        "python": _parsed("--python", flags.python, parse_python),
    }
    for text in flags.pin:
        package = None
        with _blaming("--pin"):
            for part in split_commas(text) or [""]:
                if named := re.fullmatch(r"([\w.-]+)\s*((?:==|[<>]|[!~]=).*)", part):
                    package, part = parse_package(named[1]), named[2]
                elif package is None:
                    raise ValueError(f"{text!r} is not a pin. Write NAME==VERSION, like onnxruntime==1.16.")
                flagged.setdefault(package, []).append((parse_python if package == "python" else parse_version)(part))
    return {package: specs for package, specs in flagged.items() if specs}


def _backends(listed: list[BackendEntry], flagged: Sequence[str]) -> list[BackendEntry]:
    names = [backend.name for backend in _parsed("--backend", flagged, backend_named)]
    if listed and not names:
        return listed
    return [
        entry
        for name in names or backends()
        for entry in [entry for entry in listed if entry.name == name] or [BackendEntry(name=name)]
    ]


def _split_models(text: str) -> list[str]:
    return [text] if Path(text).is_file() else split_commas(text) or [""]


def _models(listed: list[ModelEntry], flagged: list[str]) -> list[Model]:
    by_name = {entry.file.stem: entry.file for entry in listed}
    with _blaming("--model"):
        paths = [by_name.get(text) or find_model(text, Path.cwd()) for text in flagged]
    paths = list(dict.fromkeys(paths or [entry.file for entry in listed] or zoo().values()))
    seen: dict[str, Path] = {}
    for path in paths:
        if (other := seen.setdefault(path.stem, path)) != path:
            raise UsageError(f"{other} and {path} would both be called {path.stem}. Rename one.")
    depends_on = {entry.file: tuple(entry.depends_on) for entry in listed}
    return [read_model(path, depends_on.get(path, ())) for path in paths]
