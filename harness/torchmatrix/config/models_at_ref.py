"""Reads a model from a git ref, in place of the work tree."""

import dataclasses
import glob
from collections.abc import Sequence
from pathlib import Path

from torchmatrix.config.git_ref import Checkout
from torchmatrix.config.models import Model, read_model
from torchmatrix.config.references import Reference
from torchmatrix.config.settings import ModelEntry
from torchmatrix.core.errors import UsageError, for_flag
from torchmatrix.modelfiles.projects import Needs, parse_needs, search_paths


def read_model_at(checkout: Checkout, entry: ModelEntry, shared: Sequence[Needs], flags: tuple[str, ...]) -> Model:
    """A file that the ref does not have is taken from the work tree. So is a model file that is of no use there."""
    try:
        return _read(checkout, entry, _moved(entry.file, checkout), shared, flags)
    except UsageError:
        return _read(checkout, entry, entry.file, shared, flags)


def _read(
    checkout: Checkout, entry: ModelEntry, own: Reference, shared: Sequence[Needs], flags: tuple[str, ...]
) -> Model:
    work_tree, at_ref = (glob.escape(str(root)) for root in (checkout.repository, checkout.folder))
    changes = {
        "file": own,
        "reference": entry.reference and _moved(entry.reference, checkout),
        "weights": checkout.nearest(entry.weights) if isinstance(entry.weights, Path) else entry.weights,
        "samples": [list(map(checkout.nearest, found)) for found in entry.samples],
        "dataset": entry.dataset and checkout.nearest(entry.dataset),
        "requirements": [needs_at(checkout, needs) for needs in entry.requirements],
        "depends_on": [pattern.replace(work_tree, at_ref, 1) for pattern in entry.depends_on],
    }
    here = checkout.counterpart(Path.cwd())
    here.mkdir(parents=True, exist_ok=True)
    needs = sum((needs_at(checkout, needs) for needs in shared), Needs())
    model = read_model(entry.model_copy(update=changes), needs, (*flags, "--ref", checkout.commit), here)
    file = Path(model.source.file)
    if model.built_in or not file.is_relative_to(checkout.repository) or file.is_relative_to(checkout.folder):
        return model
    # It must import the project as the ref has it. Only its new neighbours come from the work tree too.
    first, last = search_paths(checkout.counterpart(file), here)
    model.source.first_paths = list(dict.fromkeys([*first, *needs.folders]))
    model.source.last_paths = [*last, str(file.parent)]
    return dataclasses.replace(model, is_new=True)


def needs_at(checkout: Checkout, needs: Needs) -> Needs:
    path = needs.origin and checkout.nearest(needs.origin)
    if not path or path == needs.origin:
        folders = (str(checkout.nearest(Path(folder))) for folder in needs.folders)
        return dataclasses.replace(needs, folders=tuple(folders))
    with for_flag(f"git:{checkout.ref}"):
        found = parse_needs(str(path), checkout.folder)
    return dataclasses.replace(found, lock=found.lock and dataclasses.replace(found.lock, label=checkout.label(path)))


def _moved(reference: Reference, checkout: Checkout) -> Reference:
    return reference if reference.built_in else dataclasses.replace(reference, path=checkout.nearest(reference.path))
