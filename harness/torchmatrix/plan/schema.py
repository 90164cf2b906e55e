"""A JSON Schema of matrix.yaml, for editors. They read 1.12 as a number, where we read all values as text."""

from typing import Any, get_args

from torchmatrix.plan.backends import built_in
from torchmatrix.plan.options import OptionKind
from torchmatrix.plan.references import zoo
from torchmatrix.records import FAILURES, Stage

Schema = dict[str, Any]
_TEXT: Schema = {"type": "string"}
_SCALAR: Schema = {"type": ["string", "number", "boolean"]}
_VERSION: Schema = {"type": ["string", "number"], "examples": ["latest", "1.12", ">=2.5"]}
_BOOLEAN: Schema = {"type": ["boolean", "string"]}
# YAML 1.1 readers take 1e-3 for text.
_POSITIVE: Schema = {"type": ["number", "string"], "exclusiveMinimum": 0, "pattern": r"^[\d.]"}
_NOT_NEGATIVE: Schema = {"type": ["number", "string"], "minimum": 0, "pattern": r"^[\d.]"}


def matrix_schema() -> Schema:
    settings = _settings()
    profile = _keys({name: {"$ref": f"#/properties/{name}"} for name in settings})
    return {"title": "matrix.yaml"} | _keys(settings | {"profiles": _by_name(profile)}) | {"type": ["object", "null"]}


def _keys(properties: dict[str, Schema], *required: str) -> Schema:
    needed = {"required": list(required)} if required else {}
    return {"type": "object", "properties": properties, "additionalProperties": False, **needed}


def _by_name(value: Schema) -> Schema:
    return {"type": ["object", "null"], "additionalProperties": value}


def _many(*kinds: Schema) -> Schema:
    """One value needs no list around it."""
    return {"anyOf": [*kinds, {"type": ["array", "null"], "items": {"anyOf": list(kinds)}}]}


def _option(kind: OptionKind) -> Schema:
    if isinstance(kind, list):
        return _SCALAR | {"examples": kind}  # other spellings, such as fp16, are taken too
    return _many(_SCALAR) if kind == "dimensions" else _SCALAR


def _backends() -> Schema:
    name = _TEXT | {"examples": list(built_in())}
    known = [
        {
            "if": {"properties": {"name": {"const": backend.name}}},
            "then": _keys({"name": _TEXT} | {option: _option(kind) for option, kind in backend.options.items()}),
        }
        for backend in built_in().values()
    ]
    return _many(name, {"type": "object", "properties": {"name": name}, "required": ["name"], "allOf": known})


def _models() -> Schema:
    file = _TEXT | {"examples": sorted(zoo())}
    entry: dict[str, Schema] = {"file": file, "input_shapes": {}, "trust_pickle": _BOOLEAN}
    entry |= dict.fromkeys(("name", "weights", "weights_key"), _SCALAR)
    entry |= dict.fromkeys(("samples", "requirements", "depends_on"), _many(_TEXT))
    normalize = {"anyOf": [_TEXT, _keys({"mean": _many(_SCALAR), "std": _many(_SCALAR)}, "mean", "std")]}
    return _many(file, _keys(entry | {"normalize": normalize}, "file"))


def _targets() -> Schema:
    texts = ("name", "ssh", "ssh_config", "python", "folder", "cpu", "mcpu", "triple", "sysroot", "compiler")
    entry = dict.fromkeys(texts, _SCALAR) | {"features": _many(_TEXT), "variables": _by_name(_SCALAR)}
    entry |= {"qemu": {"enum": ["aarch64", "x86_64"]}, "device": {"enum": ["cpu", "cuda"]}}
    return _many(_TEXT | {"examples": ["cpu", "cuda", "qemu-aarch64"]}, _keys(entry, "name"))


def _settings() -> dict[str, Schema]:
    versions = _many(_VERSION)
    pins = _by_name(versions)
    selector = dict.fromkeys(("model", "backend", "target"), _many(_SCALAR)) | {"options": _by_name({}), "pins": pins}
    selector |= dict.fromkeys(("torch", "torchvision", "python"), versions)
    failure = {"message": _SCALAR, "reason": _SCALAR, "status": {"enum": FAILURES}, "stage": {"enum": get_args(Stage)}}
    tolerance = {"output": _many(_SCALAR), "atol": _NOT_NEGATIVE, "rtol": _NOT_NEGATIVE}
    slowdowns = dict.fromkeys(("percent", "first_call_percent"), _POSITIVE)
    return {
        "torch": _many(_VERSION, _keys({"version": _VERSION, "pins": pins}, "version")),
        "torchvision": versions,
        "python": _many(_VERSION, _keys({"path": _TEXT, "name": _SCALAR, "variables": _by_name(_SCALAR)}, "path")),
        "backends": _backends(),
        "pins": pins,
        "models": _models(),
        "requirements": _many(_TEXT),
        "indexes": _many(_TEXT),
        "targets": _targets(),
        "exclude": _many(_keys(selector)),
        "expected": _many(_keys(selector | failure)),
        "require": _many(_keys(selector)),
        "tolerances": _many(_keys(selector | tolerance)),
        "edge_inputs": {"enum": ["report", "mismatch", "off", False]},  # YAML 1.1 readers take off for false
        "as_of": _TEXT | {"examples": ["era", "today", "2024-06-30"]},
        **dict.fromkeys(("timeout", "memory_gb", "threads", "latency_seconds", "jobs", "history_days"), _POSITIVE),
        "slowdowns": _keys(slowdowns | dict.fromkeys(("ms", "first_call_ms", "budget"), _NOT_NEGATIVE)),
        "history": _TEXT,
    }
