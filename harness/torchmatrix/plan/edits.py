"""Whether a model may be another on the two sides of an upgrade. In doubt, it may."""

from fnmatch import fnmatchcase
from pathlib import Path

from torchmatrix.config.git_ref import changed_files
from torchmatrix.config.matrix import Matrix
from torchmatrix.config.models import Model
from torchmatrix.modelfiles.lock_formats import LOCK_NAMES
from torchmatrix.plan.upgrade_sides import Sides

_UNREAD_NAMES = (
    *("*.md", "*.rst", "*.ipynb", "LICENSE*", ".git*", ".pre-commit-*", "test_*.py", "conftest.py"),
    *(*LOCK_NAMES, "pyproject.toml", "requirements*.txt", "environment.y*ml"),  # compared by resolving them
)
_UNREAD_FOLDERS = {".github", "docs"}


def edited_models(sides: Sides, matrix: Matrix) -> set[str]:
    checkouts = [side.checkout for side in (sides.start, sides.goal) if side.checkout]
    if not checkouts:
        return set()
    changed = changed_files(checkouts[0], checkouts[1] if checkouts[1:] else None)
    if matrix.file and matrix.file.resolve() in changed:
        return {model.name for model in matrix.models}
    root = checkouts[0].repository
    return {model.name for model in matrix.models if any(_may_read(model, path, root) for path in changed)}


def _may_read(model: Model, path: Path, root: Path) -> bool:
    """Any file of the repository, since a relative path can lead anywhere in it."""
    named = [Path(name).parent.resolve() / Path(name).name for name in model.files]
    if path in named or any(fnmatchcase(str(path), f"{pattern}*") for pattern in model.depends_on):
        return True
    if model.built_in or model.is_artifact:
        return False
    beside_the_model = path.is_relative_to(Path(model.source.file).parent) and Path(model.source.file).parent != root
    in_an_unread_folder = path.relative_to(root).parts[0] in _UNREAD_FOLDERS and not beside_the_model
    return not in_an_unread_folder and not any(fnmatchcase(path.name, pattern) for pattern in _UNREAD_NAMES)
