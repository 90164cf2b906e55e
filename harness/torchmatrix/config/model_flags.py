"""Selects the models, and applies the flags that describe them."""

import contextlib
import os
from collections import Counter
from pathlib import Path
from typing import Any

from torchmatrix.config.lists import split_commas
from torchmatrix.config.models import Model, has_own_inputs, read_model
from torchmatrix.config.references import Reference, find_model, zoo
from torchmatrix.config.selection import Selection
from torchmatrix.config.settings import ModelEntry, Settings, find_weights
from torchmatrix.core.errors import UsageError, for_flag
from torchmatrix.core.files import shown
from torchmatrix.modelfiles.input_shapes import parse_shapes, spell
from torchmatrix.modelfiles.projects import Needs
from torchmatrix.modelfiles.sample_files import find_samples


def flagged_names(flags: Selection) -> list[str]:
    names = []
    for text in _texts(flags):
        with contextlib.suppress(ValueError):  # it may be a name from the matrix file
            names.append(find_model(text, Path.cwd()).name)
    return names


def listed_names(settings: Settings) -> list[str]:
    return _names(settings.models) or list(zoo())


def select_models(settings: Settings, flags: Selection) -> list[Model]:
    entries = [entry for text in _texts(flags) for entry in _entries_for(text, settings.models)]
    entries = entries or settings.models or [ModelEntry.model_validate(name) for name in zoo()]
    entries = [entry for index, entry in enumerate(entries) if entry not in entries[:index]]
    names = _names(entries)
    if flags.weights and len(entries) > 1:
        raise UsageError("--weights is for one model. Select one with --model, or list them in matrix.yaml.")
    lacking = [
        entry for entry in entries if flags.input_shapes and not entry.input_shapes and not has_own_inputs(entry)
    ]
    models = []
    for entry, name in zip(entries, names, strict=True):
        changes, words = _from_flags(flags, takes_shapes=not lacking or entry in lacking)
        selector = entry.called if entry in settings.models else _spelled(entry.file)
        described = entry.model_copy(update=changes | {"name": name})
        models.append(read_model(described, sum(settings.requirements, Needs()), ("--model", selector, *words)))
    return models


def _texts(flags: Selection) -> list[str]:
    return [part for text in flags.model for part in ([text] if _is_file(text) else split_commas(text) or [""])]


def _is_file(text: str) -> bool:
    return os.path.isfile(text)  # noqa: PTH113  # pathlib raises on a long list of names


def _entries_for(text: str, listed: list[ModelEntry]) -> list[ModelEntry]:
    """A model that the matrix file lists keeps what is said of it there."""
    if named := [entry for entry in listed if entry.called == text]:
        return named
    with for_flag("--model"):
        reference = find_model(text, Path.cwd())
    return [entry for entry in listed if entry.file == reference] or [ModelEntry.model_construct(file=reference)]


def _names(entries: list[ModelEntry]) -> list[str]:
    uses = Counter(entry.called for entry in entries)
    names = [
        f"{entry.called}:{entry.file.factory}" if uses[entry.called] > 1 and entry.file.factory else entry.called
        for entry in entries
    ]
    for index, name in enumerate(names):
        if name in names[:index]:
            one, other = (shown(entries[at].file.path) for at in (names.index(name), index))
            raise UsageError(
                f"{one} and {other} would both be called {name}. Rename one, or give it a `name:` in matrix.yaml."
            )
    return names


def _from_flags(flags: Selection, takes_shapes: bool) -> tuple[dict[str, Any], list[str]]:
    """The changes to a model's entry, and the words that make them again."""
    changes: dict[str, Any] = {}
    words: list[str] = []
    if flags.input_shapes and takes_shapes:
        with for_flag("--input-shapes"):
            changes["input_shapes"] = parse_shapes(" ".join(flags.input_shapes))
        words += ["--input-shapes", spell(changes["input_shapes"])]
    if flags.samples:
        with for_flag("--samples"):
            changes["samples"] = [find_samples(text, Path.cwd()) for text in flags.samples]
        words += ["--samples", *flags.samples]
    if flags.weights is not None:
        with for_flag("--weights"):
            changes["weights"] = find_weights(flags.weights, Path.cwd())
        words += ["--weights", flags.weights]
    if flags.weights_key:
        changes["weights_key"] = flags.weights_key
        words += ["--weights-key", flags.weights_key]
    if flags.trust_pickle:
        changes["trust_pickle"] = True
        words.append("--trust-pickle")
    return changes, words


def _spelled(reference: Reference) -> str:
    if reference.built_in:
        return reference.name
    path = shown(reference.path)
    return (path if path.startswith("/") else f"./{path}") + (f":{reference.factory}" if reference.factory else "")
