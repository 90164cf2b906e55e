"""Keeps apart the matrices that share a history folder. The first one has its top level, and each other a subfolder."""

import contextlib
import os
import re
import uuid
from pathlib import Path

from torchmatrix.core.errors import UsageError
from torchmatrix.core.files import digest, write_atomically
from torchmatrix.records.results import MatrixName
from torchmatrix.records.stored import Owner, owner_as_json, read_record

OWNER, OTHERS = "owner.json", "matrices"


def own_folder(history: Path, name: MatrixName, project_root: Path | None, *, claim: bool = True) -> Path:
    """Where this matrix has its baseline and its runs. A history without an owner goes to the first that claims it."""
    inside = project_root and history.resolve().is_relative_to(project_root)
    place = history.resolve().relative_to(project_root).as_posix() if project_root and inside else None
    ours = Owner(matrix=name, place=place)
    taken = owners(history)
    same = [folder for folder, owner in taken.items() if owner.matrix == name]
    renamed = [f for f, owner in taken.items() if place and (owner.place, owner.matrix.path) == (place, name.path)]
    if found := same or renamed:
        return found[0]
    label = re.sub(r"[^\w.-]+", "-", f"{name.project}-{name.path}")[:60]
    folder = history / OTHERS / f"{label}-{digest(name)[:8]}" if history in taken else history
    if claim and not _claim(folder, ours):
        return own_folder(history, name, project_root)
    return folder


def owners(history: Path) -> dict[Path, Owner]:
    paths = [*history.glob(OWNER), *sorted(history.glob(f"{OTHERS}/*/{OWNER}"))]
    remedy = "Restore it, or remove it to give that folder to the next matrix that uses it."
    return {path.parent: read_record(Owner, path, remedy) for path in paths}


def _claim(folder: Path, owner: Owner) -> bool:
    """Writes the owner's file, and returns False if another run was first."""
    draft = folder / f".{OWNER}.{uuid.uuid4().hex}.partial"
    try:
        write_atomically(draft, owner_as_json(owner), durable=True)
        try:
            os.link(draft, folder / OWNER)  # made whole or not at all, and never over another file
        except FileExistsError:
            if not (folder / OWNER).is_file():
                raise
            return False
        except OSError:  # a file system without links
            draft.replace(folder / OWNER)
    except OSError as error:
        raise unwritable(folder, error) from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
    return True


def unwritable(history: Path, error: OSError) -> UsageError:
    remedy = "Name another folder with --history, or use --no-history."
    return UsageError(f"Cannot keep the history in {history}: {error.strerror}. {remedy}")
