"""Finds model files and checks what can be checked without running them."""

import ast
import os
import re
import symtable
import tomllib
import warnings
from dataclasses import dataclass
from functools import cache
from importlib.util import decode_source
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from torchmatrix.errors import UsageError, suggest

_PEP_723_BLOCK = re.compile(r"^# /// script\s*$\n((?:^#.*$\n)*?)^# ///\s*$", re.MULTILINE)
_INTERFACE = {
    "build": "returns the torch.nn.Module",
    "inputs": "returns a tuple of arguments, such as (torch.randn(1, 8),)",
}


@dataclass(frozen=True)
class Model:
    path: Path
    requirements: tuple[str, ...]
    depends_on: tuple[str, ...]  # absolute glob patterns

    @property
    def name(self) -> str:
        return self.path.stem

    @property
    def in_zoo(self) -> bool:
        return zoo().get(self.name) == self.path


@cache
def zoo() -> dict[str, Path]:
    package = Path(__file__).resolve().parents[1]
    # A wheel carries the zoo inside the package; a checkout has it at the top.
    folder = package / "zoo" if (package / "zoo").is_dir() else package.parents[1] / "models"
    return {path.stem: path for path in sorted(folder.glob("[!_]*.py"))}


def find_model(text: str, folder: Path) -> Path:
    if text in zoo():
        return zoo()[text]
    path = (folder / os.path.expanduser(text)).resolve()  # noqa: PTH111  # pathlib raises on an unknown user
    if path.is_file():
        if path.suffix != ".py":
            raise ValueError(f"{text} is not a Python file. Write one whose build() loads it, and name that.")
        return path
    if path.is_dir():
        raise ValueError(f"{text} is a folder. Name the model files in it.")
    nearby = [str(Path(text).with_name(file.name)) for file in path.parent.glob("*.py")]
    if path.suffix or "/" in text:
        hint = f" {suggest(text, nearby)}" if nearby else ""
        raise ValueError(f"There is no model file {text} (looked for {path}).{hint}")
    raise ValueError(f"There is no model `{text}` in the zoo. {suggest(text, [*zoo(), *nearby])}")


def read_model(path: Path, depends_on: tuple[str, ...] = ()) -> Model:
    try:
        source = decode_source(path.read_bytes())
        with warnings.catch_warnings(action="ignore"):
            table = symtable.symtable(source, str(path), "exec")
            tree = ast.parse(source)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except SyntaxError as error:
        raise UsageError(f"{path}, line {error.lineno or 1}: not valid Python ({error.msg}).") from None
    except ValueError:
        raise UsageError(f"{path} is not Python source in UTF-8. Save it as UTF-8.") from None
    defined = {symbol.get_name() for symbol in table.get_symbols() if symbol.is_local()}
    imports_all = any(isinstance(node, ast.alias) and node.name == "*" for node in ast.walk(tree))
    for name, purpose in _INTERFACE.items():
        if name not in defined and not imports_all:
            raise UsageError(f"{path} has no {name}(). Add one that {purpose}.")
    return Model(path, _requirements(source, path), depends_on)


def _requirements(source: str, path: Path) -> tuple[str, ...]:
    block = _PEP_723_BLOCK.search(source)
    if not block:
        return ()
    try:
        listed = tomllib.loads(re.sub(r"(?m)^# ?", "", block[1])).get("dependencies", [])
        if not isinstance(listed, list):
            raise TypeError("dependencies is not a list")
        requirements = list(map(Requirement, listed))
    except (tomllib.TOMLDecodeError, InvalidRequirement, TypeError) as error:
        line = source.count("\n", 0, block.start()) + 1
        raise UsageError(
            f"{path}, line {line}: the `# /// script` header is not valid ({error}). "
            'Write it like `# dependencies = ["timm"]`.'
        ) from None
    for requirement in requirements:
        if requirement.url and not requirement.url.startswith(("http", "git+")):
            raise UsageError(
                f"{path}: {requirement.name} is a local path, whose edits an environment would miss. "
                "Add its folder to sys.path in the model file instead."
            )
    return tuple(map(str, requirements))
