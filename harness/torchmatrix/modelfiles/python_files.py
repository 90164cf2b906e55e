"""What a Python file defines and requires, read without running it."""

import ast
import re
import symtable
import tomllib
from dataclasses import dataclass
from importlib.util import decode_source
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from torchmatrix.core.errors import UsageError
from torchmatrix.core.muted_warnings import muted_warnings

PEP_723_BLOCK = re.compile(r"^# /// script\s*$\n((?:^#.*$\n)*?)^# ///\s*$", re.MULTILINE)


@dataclass(frozen=True)
class PythonFile:
    path: Path
    source: str
    tree: ast.Module
    names: frozenset[str]

    def may_define(self, name: str) -> bool:
        return name in self.names or any(isinstance(n, ast.alias) and n.name == "*" for n in ast.walk(self.tree))

    @property
    def factories(self) -> list[str]:
        return [node.name for node in self.tree.body if isinstance(node, ast.ClassDef | ast.FunctionDef)]

    @property
    def requirements(self) -> tuple[str, ...]:
        block = PEP_723_BLOCK.search(self.source)
        if not block:
            return ()
        try:
            listed = tomllib.loads(re.sub(r"(?m)^# ?", "", block[1])).get("dependencies", [])
            if not isinstance(listed, list):
                raise TypeError("dependencies is not a list")
            requirements = list(map(Requirement, listed))
        except (tomllib.TOMLDecodeError, InvalidRequirement, TypeError) as error:
            line = self.source.count("\n", 0, block.start()) + 1
            raise UsageError(
                f"{self.path}, line {line}: the `# /// script` header is not valid ({error}). "
                'Write it like `# dependencies = ["timm"]`.'
            ) from None
        for requirement in filter(is_local, requirements):
            raise UsageError(
                f"{self.path}: {requirement.name} is a local path, whose edits an environment would miss. "
                "Name its folder with --with, or under `requirements:` in matrix.yaml."
            )
        return tuple(map(str, requirements))


def is_local(requirement: Requirement) -> bool:
    return bool(requirement.url and not requirement.url.startswith(("http", "git+")))


def read_python(path: Path) -> PythonFile:
    try:
        source = decode_source(path.read_bytes())
        with muted_warnings():
            table = symtable.symtable(source, str(path), "exec")
            tree = ast.parse(source)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except SyntaxError as error:
        raise UsageError(f"{path}, line {error.lineno or 1}: not valid Python ({error.msg}).") from None
    except ValueError:
        raise UsageError(f"{path} is not Python source in UTF-8. Save it as UTF-8.") from None
    return PythonFile(path, source, tree, frozenset(s.get_name() for s in table.get_symbols() if s.is_local()))
