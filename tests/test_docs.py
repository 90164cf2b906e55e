"""The manual's commands and links."""

import re
import shlex

import pytest

from support.docs import fenced_blocks
from support.runs import ROOT
from torchmatrix.cli.commands import app
from torchmatrix.config.settings import Config

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]


def blocks(page, language):
    return [text for own, text in fenced_blocks(page) if own == language]


def commands(page):
    text = "".join(blocks(page, "sh")).replace("\\\n", "").replace("nox -s matrix --", "\ntorchmatrix run")
    return [shlex.split(line, comments=True)[1:] for line in text.splitlines() if line.startswith("torchmatrix ")]


@pytest.mark.parametrize("words", [words for page in PAGES for words in commands(page)], ids=" ".join)
def test_each_command_is_understood(words):
    command, *_ = app.parse_args(words, exit_on_error=False)
    assert command.__name__ == words[0]


def test_ci_runs_the_readmes_test_command():
    (command,) = [block for block in blocks(PAGES[0], "sh") if "nox -s tests" in block]
    assert "\n".join(command.strip().split(" && ")) in (ROOT / ".ci" / "run").read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_link_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings], (file, anchor)


def test_the_reference_names_each_key_of_the_matrix_file():
    text = (ROOT / "docs" / "configuration.md").read_text(encoding="utf-8")
    assert [key for key in Config.model_fields if f"`{key}`" not in text] == []


def test_each_file_that_the_architecture_names_is_there():
    named = re.findall(r"`(\w+/[\w/.-]*)`", (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8"))
    roots = ROOT, ROOT / "harness" / "torchmatrix"
    assert named and [name for name in named if not any((root / name).exists() for root in roots)] == []
