"""A first matrix.yaml, from what a project pins and the model files that it holds."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from torchmatrix.config.backends import backend_packages, built_in
from torchmatrix.core.errors import UsageError
from torchmatrix.modelfiles import advice
from torchmatrix.modelfiles.identify import identify
from torchmatrix.modelfiles.pinned import pinned_versions
from torchmatrix.modelfiles.python_files import read_python
from torchmatrix.modelfiles.saved_file import SavedFile

MOST_FILES = 20_000
MOST_MODELS = 20
USUAL_BACKENDS = ("onnxruntime", "coreml")
_MODEL_SUFFIXES = (".py", ".pt", ".pth", ".pt2", ".ptl", ".ts", ".jit", ".torchscript", ".ckpt", ".bin", ".safetensors")
_SKIPPED_FOLDERS = ("node_modules", "site-packages", "__pycache__", "build", "reports")
_OTHER_NAMES = {"onnxruntime-gpu": "onnxruntime", "onnx": "onnxruntime"}


def starter_matrix(root: Path) -> str:
    try:
        pinned = pinned_versions(root)
    except (ValueError, LookupError, TypeError) as error:
        raise UsageError(f"Cannot read this project's pinned versions: {error}") from None
    owners = {name: backend.name for backend in built_in().values() for name in backend_packages([backend])}
    backends = [owner for name, owner in (owners | _OTHER_NAMES).items() if name in pinned]
    lines = ["# Each model runs through each back end on each torch. `torchmatrix plan` lists the cells.", ""]
    lines += _torch_lines(pinned, [name for name in (*owners, "numpy") if name in pinned])
    lines += ["", f"# Any of: {', '.join(built_in())}."]
    lines += [f"backends: {_flow(['eager', *dict.fromkeys(backends or USUAL_BACKENDS)])}", ""]
    lines += _model_lines(root)
    needed = next((name for name in ("pyproject.toml", "requirements.txt") if (root / name).is_file()), None)
    if needed:
        lines += ["", "# What the models import. The versions above override what it pins."]
        lines += [f"requirements: {_flow(['.' if needed == 'pyproject.toml' else needed])}"]
    return "\n".join(lines) + "\n"


def _torch_lines(pinned: dict[str, tuple[str | None, str]], others: list[str]) -> list[str]:
    version, file = pinned.get("torch", (None, ""))
    if not version:
        return [
            "# No pinned torch was found. Add the version that you use, to compare the two.",
            "torch:",
            "  - latest",
        ]
    pins = {name: pinned[name][0] for name in others if pinned[name][0]}
    entry = {"version": version, "pins": pins} if pins else version
    return ["torch:", f"  - {_flow(entry)}  # from {_flow(file)}", "  - latest"]


def _model_lines(root: Path) -> list[str]:
    ready: list[str] = []
    unfinished: list[str] = []
    names: set[str] = set()
    for file in _model_files(root):
        path = file.path.relative_to(root)
        entry: dict[str, Any] = {"file": str(path)}
        if advice.why_not_alone(file):
            entry = {"file": advice.FACTORY, "weights": str(path)}
        if path.stem in names:
            entry["name"] = str(path)
        names.add(path.stem)
        if not file.shapes and file.kind != "python":
            entry["input_shapes"] = advice.likely_shape(file)
        if advice.needs_trust(file) and "weights" not in entry:
            entry["trust_pickle"] = True
        if entry.keys() <= {"file", "name"}:
            ready.append(f"  - {_flow(entry if len(entry) > 1 else entry['file'])}")
        else:
            unfinished.append(f"  # - {_flow(entry)}")
    lines = ["models:", *(ready[:MOST_MODELS] or ["  - resnet18  # from the zoo, until one of yours is listed"])]
    if unfinished:
        lines += ["  # Fill in the capitals. trust_pickle lets a file run code.", *unfinished[:MOST_MODELS]]
    return lines


def _model_files(root: Path) -> Iterator[SavedFile]:
    count = 0
    for folder, subfolders, names in os.walk(root):
        if "pyvenv.cfg" in names or "conda-meta" in subfolders:
            subfolders[:] = names[:] = []
        subfolders[:] = sorted(name for name in subfolders if name[0] != "." and name not in _SKIPPED_FOLDERS)
        for path in (Path(folder, name) for name in sorted(names) if name.endswith(_MODEL_SUFFIXES)):
            if (count := count + 1) > MOST_FILES:
                return
            with contextlib.suppress(UsageError):
                if path.is_file() and _is_model(file := identify(path)):
                    yield file


def _is_model(file: SavedFile) -> bool:
    if file.kind == "python":
        return b"inputs" in file.path.read_bytes() and {"build", "inputs"} <= set(read_python(file.path).factories)
    return file.kind != "other"


class _Dumper(yaml.SafeDumper):
    """Versions need no quotes, since every value is read as text."""

    yaml_implicit_resolvers = {
        first: [(tag, pattern) for tag, pattern in resolvers if not tag.endswith(("float", "int"))]
        for first, resolvers in yaml.SafeDumper.yaml_implicit_resolvers.items()
    }


def _flow(value: Any) -> str:
    """On one line, so that it can be commented out."""
    quoted = '"' if "\\" in repr(value) else None
    dumped = yaml.dump(
        [value],
        Dumper=_Dumper,
        default_flow_style=True,
        default_style=quoted,
        sort_keys=False,
        allow_unicode=True,
        width=10**9,
    )
    return dumped.strip()[1:-1]
