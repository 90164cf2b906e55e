"""The published schemas, and files of format 1, which every later version must open. Never regenerate those."""

import json
import shutil

import jsonschema
import pytest
import yaml

from support.docs import fenced_blocks
from support.runs import ROOT, torchmatrix
from torchmatrix.cli.listings import schema_text
from torchmatrix.config import selectors, settings
from torchmatrix.history.baseline_file import find_baseline
from torchmatrix.history.past_runs import History
from torchmatrix.judge.signatures import signature
from torchmatrix.targets.transports import target_types

FORMAT_1 = ROOT / "tests" / "format-1"
MATRIX, RESULTS = (json.loads(schema_text(of)) for of in ("matrix", "results"))
EXAMPLES = [
    text for page in sorted(ROOT.glob("docs/**/*.md")) for language, text in fenced_blocks(page) if language == "yaml"
]


@pytest.mark.parametrize("of", ["matrix", "results"])
def test_the_published_schema_is_current(of):
    published = json.loads((ROOT / "schemas" / f"{of}.schema.json").read_bytes())
    jsonschema.Draft202012Validator.check_schema(published)
    assert published == json.loads(schema_text(of)), f"run: torchmatrix schema {of} > schemas/{of}.schema.json"


def test_the_schema_of_results_says_what_a_key_holds():
    assert RESULTS["properties"]["verdict"]["description"] == "null except after `upgrade`"
    inherited = RESULTS["$defs"]["CellResult"]["properties"]["as_of"]
    assert inherited["description"] == "the date of the packages; null for today"


@pytest.mark.parametrize(
    "entry",
    [
        *(settings.Config, settings.Slowdowns, settings.TorchEntry, settings.ExistingEntry, settings.ModelEntry),
        *(selectors.Selector, selectors.Expected, selectors.ToleranceOverride, *target_types()),
    ],
)
def test_the_schema_has_every_key_that_is_read(entry):
    part = MATRIX["$defs"].get(entry.__name__, MATRIX)
    (keys,) = [kind["properties"] for kind in part.get("anyOf", [part]) if "properties" in kind]
    assert keys.keys() == entry.model_fields.keys()


@pytest.mark.parametrize("text", [(ROOT / "matrix.yaml").read_text(), *EXAMPLES])
def test_every_example_meets_the_schema(text):
    assert not list(jsonschema.Draft202012Validator(MATRIX).iter_errors(yaml.safe_load(text)))


@pytest.mark.parametrize(
    "text", ["torchs: 1", "backends: [{name: onnxruntime, opsett: 1}]", "profiles: {a: {jobs: 0}}"]
)
def test_a_mistake_does_not(text):
    assert not jsonschema.Draft202012Validator(MATRIX).is_valid(yaml.safe_load(text))


def holds(new, old):
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


def test_a_run_of_format_1_opens_whole(tmp_path):
    shutil.copytree(FORMAT_1 / "run", tmp_path / "reports")
    stored = json.loads((FORMAT_1 / "run" / "results.json").read_bytes())
    jsonschema.validate(stored, RESULTS)
    run = torchmatrix(tmp_path, "report", "reports")
    assert run.exit_code == 1 and holds(run.results, stored)
    assert "gelu" in (run.out / "index.html").read_text(encoding="utf-8")


def test_a_failure_that_was_accepted_in_format_1_keeps_its_signature():
    (failed,) = [c for c in json.loads((FORMAT_1 / "run" / "results.json").read_bytes())["cells"] if c["signature"]]
    assert signature(failed["status"], failed["stage"], failed["message"]) == failed["signature"]


def test_a_history_and_a_baseline_of_format_1_open_whole():
    runs, problems = History(FORMAT_1 / "history", 400).read()
    stored = [json.loads(path.read_bytes()) for path in sorted(FORMAT_1.glob("history/runs/*.json"))]
    opened = [run.model_dump(mode="json") for run in runs]
    for run, file in zip(opened, stored, strict=True):  # a cell's list may gain entries at its end
        run["cells"] = [row[: len(file["cells"][0])] for row in run["cells"]]
    assert (len(runs), problems) == (2, []) and holds(opened, stored)
    baseline = find_baseline(None, FORMAT_1 / "history").model_dump(mode="json")
    assert holds(baseline, json.loads((FORMAT_1 / "history" / "baseline.json").read_bytes()))


def test_a_matrix_file_of_format_1_opens(select):
    matrix = select(config=(FORMAT_1 / "matrix.yaml").read_text().replace("gelu.py", "digits_cnn"))
    assert [entry.backend.name for entry in matrix.settings.backends] == ["onnxruntime", "coreml"]
