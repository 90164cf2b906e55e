"""Makes an `error` of a cell that missed something which we left out: a package that did not build, or a large file."""

import os
import re
from pathlib import Path

from torchmatrix.core.files import shown
from torchmatrix.environments.store.store import Store, unbuilt_in
from torchmatrix.plan.cells import Cell
from torchmatrix.records.outcome import Outcome
from torchmatrix.targets.observation import Observation
from torchmatrix.worker.protocol.messages import Stop


def unless_a_package_was_left_out(outcome: Outcome, seen: Observation, cell: Cell, store: Store) -> Outcome:
    """Only a build tells which modules a package has. So any missing module may be its own, and is no model's fault."""
    if not cell.lock or not (unbuilt := unbuilt_in(store.root, cell.lock)):
        return outcome
    module = seen.ending.missing_module if isinstance(seen.ending, Stop) else None
    words = set(re.findall(r"[a-z\d-]+", (outcome.message or "").lower().replace("_", "-")))
    named = [name for name in unbuilt if name in words] if isinstance(seen.ending, Stop) else []
    if not module and not named:
        return outcome.model_copy(update={"unbuilt": unbuilt})
    store.build_again_next_time(cell.lock)
    need = f"It imports {module}" if module else (outcome.message or "").partition("\n")[0]
    reasons = " ".join(f"{name} {cell.versions[name]} did not build: {unbuilt[name]}" for name in named or unbuilt)
    message = f"{need.rstrip('.')}, and {reasons}\nInstall what that build needs on this machine, and run again."
    return Outcome(status="error", stage="install", message=message, unbuilt=unbuilt, seconds=outcome.seconds)


def unless_a_file_was_left_out(outcome: Outcome, seen: Observation, cell: Cell) -> Outcome:
    """Even a pass, since a model may go on without its weights."""
    if not (checkout := cell.model.checkout):
        return outcome
    here = cell.model.source.working_folder or checkout.folder
    wanted = [name for kind, name in seen.reads if kind in ("file", "folder")]
    if isinstance(seen.ending, Stop):  # native code opens files unseen, and may name them when it fails
        wanted += re.findall(r"[^\s'\"]+/[^\s'\":,]+", seen.ending.message)
    paths = [Path(os.path.normpath(Path(here, name))) for name in wanted]
    removed = list(map(os.path.normpath, seen.removed_export))
    paths = [path for path in paths if not any(map(path.is_relative_to, removed))]
    # A file that could not be written for want of its folder counts too.
    for path in (*paths, *(path.parent for path in paths if outcome.failed and path.suffix != ".py")):
        original = checkout.original(path)
        is_missing = path.is_relative_to(checkout.folder.parent) and not os.access(path, os.F_OK)
        if is_missing and checkout.is_shared(original) and os.access(original, os.F_OK):
            message = (
                f"It looked for {shown(original)}, which is not in its copy of the project. "
                "List that under the model's `depends_on:`. If it is over 20 GB, open it by its absolute path."
            )
            return Outcome(status="error", stage=outcome.stage or "load", message=message, seconds=outcome.seconds)
    return outcome
