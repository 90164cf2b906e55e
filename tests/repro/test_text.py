import subprocess
import sys

import pytest

from support.runs import write_files
from torchmatrix.core.escaping import as_block
from torchmatrix.diagnosis.repro.model_sources import Sources
from torchmatrix.diagnosis.repro.script import as_text

GUARD = "\nif __name__ == '__main__':\n    raise SystemExit('trained')\n"
HEADER = '# /// script\n# dependencies = ["timm"]\n# ///\n'


@pytest.mark.parametrize(
    ("helper", "model", "flat"),
    [
        ('"""Doc."""\nimport os\ndef size(): return 3', "import os\nfrom helper import size\nbuild = size", True),
        ("def size(): return 3", "import helper\nbuild = helper.size", False),
        ("def size(): return 3", "def build():\n    from helper import size\n    return size()", False),
        ("N = 3\ndef size(): return N", "from helper import size\nN = 4\nbuild = size", False),
        ("def size(): return len('''a\\\\b''')", "from helper import size as build", False),
        ('def size():\n    return len("""\n\n\n""")', "from helper import size\nbuild = size", True),
        (
            "from torchmatrix_worker.plugin import UnknownName\nsize = lambda: 3",
            "from helper import *\nbuild = size",
            True,
        ),
    ],
)
def test_a_models_files_work_as_one_script_in_an_empty_folder(tmp_path, helper, model, flat):
    write_files(tmp_path, {"mine/helper.py": helper, "mine/net.py": HEADER + model + GUARD})
    sources = Sources({"helper": str(tmp_path / "mine/helper.py"), "torchmatrix_model": str(tmp_path / "mine/net.py")})
    text = sources.as_text(["build"], [])
    assert ("SOURCES" not in text, "/// script" in text, "torchmatrix" in text) == (flat, False, False)
    assert subprocess.check_output([sys.executable, "-Ic", f"{text}\nprint(build())"], cwd=tmp_path) == b"3\n"


def test_a_message_stays_text_in_markdown():
    assert (
        as_text("<img src=x> | [a](b)\n# @me `rpn.head`")
        == r"\<img src=x\> \| \[a\](b) \# " + "@\N{WORD JOINER}me `rpn.head`"
    )
    assert as_block("a\n```\n<b>") == "````text\na\n```\n<b>\n````"
