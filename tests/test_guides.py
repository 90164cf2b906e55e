"""Each guide, followed as it is written."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support.docs import fenced_blocks
from support.runs import ROOT

GUIDES = sorted(ROOT.glob("docs/guides/*.md"))
# What differs from one machine or day to the next.
VARYING = re.compile(r"…|\d{4}-\d\d-\d\d|(?<![\w.])[\d.]+ ?(?:(?:ms|s|KB|MB)\b|[\u00d7%])|\d(?:\.\d)?e-\d+")
IDENTITY = {f"GIT_{role}_{key}": "test" for role in ("AUTHOR", "COMMITTER") for key in ("NAME", "EMAIL")}


def follow(command, folder):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    variables = os.environ | IDENTITY | {"PATH": path}
    done = subprocess.run(["sh", "-c", command], cwd=folder, env=variables, capture_output=True, text=True)
    print(f"$ {command}\n{done.stderr}{done.stdout}")
    assert done.returncode == int(command.partition("# exits with ")[2] or 0)
    return done.stdout


def lines_not_printed(shown, printed):
    printed = "\n".join(" ".join(line.split()) for line in printed.splitlines())
    parts = {line: VARYING.split(" ".join(line.split())) for line in shown.splitlines()}
    return [line for line, fixed in parts.items() if not re.search(".*".join(map(re.escape, fixed)), printed)]


def test_only_figures_may_differ_from_what_a_guide_shows():
    shown = "Broke with torch 1.12.1 in 12 s.\n  Cost: size 3.4 KB, …error 6e-08.\nSafe.\nBroke with … Unsafe."
    printed = "Broke with torch 1.12.2 in 9 s.\nCost:  size 3.5 KB, largest error 1.2e-07. Unsafe."
    assert lines_not_printed(shown, printed) == ["Broke with torch 1.12.1 in 12 s.", "Safe.", "Broke with … Unsafe."]


@pytest.mark.installs
@pytest.mark.acceptance
@pytest.mark.parametrize("guide", GUIDES, ids=lambda guide: guide.stem)
def test_a_guide_does_what_it_says(guide, tmp_path):
    printed, missing = "", []
    for language, text in fenced_blocks(guide):
        if language == "sh":
            printed = "".join(follow(command, tmp_path) for command in text.splitlines())
        elif language == "text":
            missing += lines_not_printed(text, printed)
        else:
            file = tmp_path / text.splitlines()[0].removeprefix("# ")
            file.parent.mkdir(exist_ok=True)
            file.write_text(text, encoding="utf-8")
    assert printed and missing == []
