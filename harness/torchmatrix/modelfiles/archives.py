"""Reads the zip archives of torch.jit.save, torch.export.save and torch.save, and the example inputs in them."""

import contextlib
import dataclasses
import io
import json
import re
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from torchmatrix.modelfiles.input_shapes import INTEGER_RANGES, InputShape, parse_shapes
from torchmatrix.modelfiles.pickled import Reader, Tensor, named_tensors, read_member
from torchmatrix.modelfiles.saved_file import SavedFile
from torchmatrix.worker.pickles import Inert, children, is_module

_GRAPH = re.compile(r"(?:[^/]*/)?(?:serialized_exported_program|models/model)\.json")
_EXAMPLE = re.compile(r".*(?:serialized_example_inputs\.(?:pt|json)|/sample_inputs/model\.pt)")


def identify_archive(path: Path, archive: zipfile.ZipFile) -> SavedFile:
    names = archive.namelist()
    root = names[0].partition("/")[0] + "/"
    if graph := next(filter(_GRAPH.fullmatch, names), None):
        return _exported(path, archive, graph)
    if f"{root}constants.pkl" in names:
        return _torchscript(path, archive, root)
    if f"{root}data.pkl" in names:
        reader = Reader.of_member(archive, f"{root}data.pkl")
        return describe_pickle(path, reader.load(), reader, "torch.save")
    if f"{root}archive_format" in names:
        remedy = "Give the program that torch.export.save wrote."
        return SavedFile(path, "other", "a compiled package, with no single torch.export program in it", remedy)
    if f"{root}.data/extern_modules" in names:
        return SavedFile(path, "other", "a torch.package archive", "Load it in the build() of a Python file.")
    if all(name.endswith(".npy") for name in names):
        return SavedFile(path, "other", "an archive of NumPy arrays", "If it is an input, name it with --samples.")
    return SavedFile(
        path, "other", "a zip archive that torch did not write", "Unpack it, and name the model file in it."
    )


def describe_pickle(path: Path, value: Any, reader: Reader, origin: str) -> SavedFile:
    weights = _weights(value)
    common: dict[str, Any] = {
        "origin": (origin,),
        "devices": _devices(reader),
        "weights": weights,
        "code": tuple(name for name in reader.code if name != "__builtin__.set"),
    }
    if is_module(value):
        return SavedFile(path, "module", f"a whole module ({value.origin}) pickled by torch.save", **common)
    if keys := tuple(key for key, item in children(value) if is_module(item)):
        description = f"a checkpoint from torch.save, with a whole pickled module under {' and '.join(keys)}"
        return SavedFile(path, "module", description, module_keys=keys, **common)
    if not weights:
        held = "one tensor" if isinstance(value, Tensor) else "neither a module nor named weights"
        return SavedFile(path, "other", f"a file from torch.save with {held} in it", "Name the model's own file.")
    keys = tuple(key for key, item in children(value) if next(named_tensors(item), None))
    held = f"a checkpoint from torch.save, with a state_dict under {', '.join(keys[:5])}"
    return SavedFile(path, "weights", held if keys else "a state_dict from torch.save", **common)


def _torchscript(path: Path, archive: zipfile.ZipFile, root: str) -> SavedFile:
    reader = Reader.of_member(archive, f"{root}data.pkl")
    module = reader.load()
    constants = Reader.of_member(archive, f"{root}constants.pkl")
    constants.load()
    sources = {
        name: read_member(archive, name).decode(errors="replace") for name in archive.namelist() if name.endswith(".py")
    }
    written = {kind for source in sources.values() for kind in re.findall(r'torch\.device\("(\w+)', source)}
    package, _, name = module.origin.rpartition(".") if isinstance(module, Inert) else ("", "", "")
    source = sources.get(f"{root}code/{package.replace('.', '/')}.py", "")
    body = re.search(rf"^class {re.escape(name)}\(Module\):\n((?:[ \t].*\n?)*)", source, re.MULTILINE)
    forward = re.search(r"def forward\(self: [\w.]+,?(.*?)\) ->", body[1], re.DOTALL) if body else None
    if body and not forward:
        remedy = "Wrap the method to be tested in the build() of a Python file."
        return SavedFile(path, "other", "a TorchScript archive without a forward()", remedy)
    shapes: tuple[InputShape, ...] = ()
    layout = None
    with contextlib.suppress(LookupError, ValueError, TypeError):  # absent, too large, or of a dtype that NumPy lacks
        shapes, layout = _traced_example(archive, root)
    return SavedFile(
        path,
        "torchscript",
        "a TorchScript archive",
        origin=("torch.jit.save", "class " + re.sub(r"__torch__\.|___torch_mangle_\d+\.", "", f"{package}.{name}")),
        devices=_devices(reader) | _devices(constants) | written,
        weights=_weights(module),
        arguments=" ".join(forward[1].split()) if forward else "",
        shapes=shapes,
        layout=layout,
    )


def _exported(path: Path, archive: zipfile.ZipFile, graph: str) -> SavedFile:
    text = read_member(archive, graph)
    program = json.loads(text)
    call: dict[str, Any] = next(
        (entry["signature"] for entry in program["graph_module"]["module_call_graph"] if not entry["fqn"]), {}
    )
    shapes: tuple[InputShape, ...] = ()
    with contextlib.suppress(StopIteration, LookupError, ValueError, TypeError, zipfile.BadZipFile):
        shapes = _exported_example(archive, next(filter(_EXAMPLE.fullmatch, archive.namelist())))
    return SavedFile(
        path,
        "exported",
        "a torch.export program",
        origin=("torch.export.save", *([f"torch {program['torch_version']}"] if program.get("torch_version") else [])),
        devices=frozenset(kind.decode() for kind in re.findall(rb'\{"type": "(\w+)", "index"', text)),
        arguments=", ".join(call.get("forward_arg_names") or ()),
        shapes=shapes,
        code=tuple(sorted(_code_within(archive))),
    )


def _code_within(archive: zipfile.ZipFile) -> set[str]:
    """What loading the program would import and call. torch.export.load unpickles some members freely."""
    unpickled = {
        name for name in archive.namelist() if re.search(r"serialized_(?!exported)|sample_inputs/|\.pt$", name)
    }
    for name in archive.namelist():
        if name.endswith("_config.json"):
            entries = json.loads(read_member(archive, name))["config"].values()
            unpickled |= {f"{name.rpartition('/')[0]}/{entry['path_name']}" for entry in entries if entry["use_pickle"]}
    code: set[str] = set()
    for name in (name for name in unpickled if archive.getinfo(name).file_size):
        with archive.open(name) as member:
            if member.read(4) != b"PK\x03\x04":
                code.add(f"the pickle in {name}")
                continue
            with zipfile.ZipFile(member) as saved:
                for inner in (inner for inner in saved.namelist() if inner.endswith(".pkl")):
                    reader = Reader.of_member(saved, inner)
                    reader.load()
                    code.update(reader.code)
    return code


def _weights(value: Any) -> tuple[tuple[str, tuple[int, ...]], ...]:
    return tuple((name, tuple(tensor.shape)) for name, tensor in named_tensors(value))


def _devices(reader: Reader) -> frozenset[str]:
    return frozenset(storage.device.partition(":")[0] for storage in reader.storages.values())


def _traced_example(archive: zipfile.ZipFile, root: str) -> tuple[tuple[InputShape, ...], Any]:
    """The example's shapes and how they nest. Its values are of no use: torch 2 stores leftover memory."""
    found: list[Tensor] = []
    layout = _layout(Reader.of_member(archive, f"{root}traced_inputs.pkl").load()["forward"], found)
    return tuple(map(_shaped_like, found)), layout


def _exported_example(archive: zipfile.ZipFile, member: str) -> tuple[InputShape, ...]:
    """The shapes and ranges of an exported program's example, to draw more inputs from."""
    found: list[Tensor] = []
    with zipfile.ZipFile(io.BytesIO(read_member(archive, member))) as saved:
        root = saved.namelist()[0].partition("/")[0]
        _layout(Reader.of_member(saved, f"{root}/data.pkl").load(), found)
        return tuple(_ranged_like(tensor, read_member(saved, f"{root}/data/{tensor.storage.key}")) for tensor in found)


def _layout(value: Any, found: list[Tensor]) -> Any:
    if isinstance(value, dict):
        return {key: _layout(item, found) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_layout(item, found) for item in value]
    if isinstance(value, Tensor):
        found.append(value)
    return None


def _shaped_like(tensor: Tensor) -> InputShape:
    (shape,) = parse_shapes(f"{list(tensor.shape)}:{tensor.storage.dtype}")
    return shape


def _ranged_like(tensor: Tensor, stored: bytes) -> InputShape:
    """The tensor's shape, with its range if it holds integers, or floats that look like pixels."""
    shape = _shaped_like(tensor)
    if shape.dtype in INTEGER_RANGES:
        values = tensor.values(stored)
        low, high = int(values.min()), int(values.max())
        # Ids of all zeros or all ones are a dummy. Kept so, they would never vary.
        low, high = (0, 1) if 0 <= low <= high <= 1 else (low, high)
        return dataclasses.replace(shape, low=low, high=high)
    if shape.dtype.startswith("float") and 0 <= (values := tensor.values(stored)).min() < values.max() < np.inf:
        return dataclasses.replace(shape, low=0, high=int(np.ceil(values.max())))
    return shape
