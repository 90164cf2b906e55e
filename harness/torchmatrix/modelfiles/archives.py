"""The zip archives of torch.jit.save, torch.export.save and torch.save."""

import contextlib
import json
import re
import zipfile
from pathlib import Path
from typing import Any

from torchmatrix.modelfiles.examples import exported_example, traced_example
from torchmatrix.modelfiles.input_shapes import InputShape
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
        shapes, layout = traced_example(archive, root)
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
        shapes = exported_example(archive, next(filter(_EXAMPLE.fullmatch, archive.namelist())))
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
    """torch.export.load unpickles some members without restriction."""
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
