"""`torchmatrix init`."""

from pathlib import Path

from torchmatrix.cli.console import make_console
from torchmatrix.errors import UsageError
from torchmatrix.files import write_atomically
from torchmatrix.plan.config_file import DEFAULT_NAMES, find_config
from torchmatrix.plan.starter import starter_matrix


def write_starter(config: Path | None) -> int:
    path = find_config(config) or Path(DEFAULT_NAMES[0])
    if path.exists():
        raise UsageError(f"{path} already exists, and is left as it is. Name another file with --config.")
    text = starter_matrix(path.absolute().parent)
    write_atomically(path, text)
    command = "torchmatrix run" + (f" --config {path}" if config else "")
    make_console().print(f"{text}\nWrote {path}. Look it over, then: {command}", soft_wrap=True)
    return 0
