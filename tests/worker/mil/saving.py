"""Builds and saves programs. It runs in an environment that has coremltools."""

import tempfile
from pathlib import Path

import coremltools
import numpy as np
from coremltools.converters.mil import Builder
from coremltools.converters.mil.mil import Function, Program, types


def has_opset(ios):
    return hasattr(coremltools.target, f"iOS{ios}")


def function(placeholders, ios):
    return Function(placeholders, **({} if ios == 15 else {"opset_version": coremltools.target[f"iOS{ios}"]}))


def placeholder(array):
    return Builder.placeholder(array.shape, types.int32 if array.dtype == np.int32 else types.fp32)


def built(build, placeholders, ios=15):
    with function(placeholders, ios) as main:
        main.set_outputs(list(build(**main.inputs)))
    program = Program()
    program.add_function("main", main)
    return program


def saved(source, ios=15, **options):
    defaults = {"convert_to": "mlprogram", "compute_precision": coremltools.precision.FLOAT32, "skip_model_load": True}
    target = coremltools.target[f"iOS{ios}"]
    path = Path(tempfile.mkdtemp(dir=".")) / "model.mlpackage"
    coremltools.convert(source, minimum_deployment_target=target, **{**defaults, **options}).save(str(path))
    return path


def saved_as_built(build, placeholders, ios=15, **options):
    if hasattr(coremltools, "PassPipeline"):  # older releases always optimise
        options["pass_pipeline"] = coremltools.PassPipeline.EMPTY
    return saved(built(build, placeholders, ios), ios, **options)


def model_file(path):
    return str(next(path.rglob("*.mlmodel")))


def operations(spec):
    main = spec.mlProgram.functions["main"]
    return main.block_specializations[main.opset].operations


def edited(path, edit):
    """For programs that the converter would refuse to write. `edit` gets the spec and its last operation."""
    spec = coremltools.utils.load_spec(model_file(path))
    edit(spec, operations(spec)[-1])
    Path(model_file(path)).write_bytes(spec.SerializeToString())
    return path
