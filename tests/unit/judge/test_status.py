import ast

from support.runs import ROOT
from torchmatrix.judge.status import STATUS_FOR
from torchmatrix.worker.protocol.messages import Reason

PACKAGE = ROOT / "harness" / "torchmatrix"


def test_every_reason_has_a_status_and_none_is_a_pass():
    assert set(STATUS_FOR) == set(Reason) and "pass" not in STATUS_FOR.values()


def sets_a_status(node):
    match node:
        case ast.Call(func=ast.Name(id="Outcome")) | ast.Attribute(attr="status", ctx=ast.Store()):
            return True
        case ast.keyword(arg="update", value=ast.Dict(keys=keys)):
            return "status" in [getattr(key, "value", None) for key in keys]
    return False


def test_one_module_sets_a_status():
    sources = {path: text for path in PACKAGE.rglob("*.py") if "status" in (text := path.read_text(encoding="utf-8"))}
    setting = [path for path, text in sources.items() if any(map(sets_a_status, ast.walk(ast.parse(text))))]
    assert setting == [PACKAGE / "judge" / "status.py"]
