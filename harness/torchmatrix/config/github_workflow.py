"""The GitHub Actions workflow, fitted to a repository."""

import json
import re
from pathlib import Path

from torchmatrix.core.errors import UsageError

PLACE = Path(".github", "workflows", "torchmatrix.yml")


def repository_of(config: Path) -> Path:
    folders = config.resolve().parents
    return next((folder for folder in folders if (folder / ".git").exists()), folders[0])


def workflow_for(config: str, *, core_ml: bool) -> str:
    """`config` is the matrix file's path within the repository."""
    if "${{" in config:
        raise UsageError(f"GitHub would read {config} as an expression. Rename it.")
    text = Path(__file__).with_suffix(".yml").read_text(encoding="utf-8")
    text = text.replace("CONFIG: matrix.yaml", f"CONFIG: {json.dumps(config)}")
    return text if core_ml else re.sub(r".*name: macos.*\n|,macos(?=})", "", text)
