"""What a file still needs before it can run, and the flags that supply it."""

import shlex

from torchmatrix.core.files import as_argument, shown
from torchmatrix.modelfiles.saved_file import SavedFile

FACTORY = "FILE.py:FACTORY"


def needs_trust(file: SavedFile) -> bool:
    return file.kind == "module" or (file.kind == "exported" and bool(file.code))


def script_classes(file: SavedFile) -> list[str]:
    """Those that were defined in the script which saved the module, and so cannot be imported."""
    return [name for name in file.code if name.startswith("__main__.")] if file.kind == "module" else []


def why_not_alone(file: SavedFile) -> str | None:
    """Why it cannot be the model, whatever the flags."""
    if file.kind == "other":
        return file.remedy
    if file.kind in ("weights", "safetensors"):
        return "It holds weights but no network. Name the function or class that builds the network too."
    if classes := script_classes(file):
        return f"It needs {classes[0]} from the script that saved it. Name that class, and use this file as weights."
    return None


def command_for(file: SavedFile) -> str | None:
    if file.kind == "other":
        return None
    words = ["--model", FACTORY, "--weights"] if why_not_alone(file) else ["--model"]
    words.append(as_argument(file.path))
    if file.kind == "artifact":
        return run_command([*words, "--reference", "MODEL.py"])
    if len(file.module_keys) > 1:
        words += ["--weights-key", file.module_keys[0]]
    if not file.shapes:
        words += ["--input-shapes", likely_shape(file)]
    if needs_trust(file) and not why_not_alone(file):
        words.append("--trust-pickle")
    return run_command(words)


def run_command(words: list[str]) -> str:
    return shlex.join(["torchmatrix", "run", *words])


def likely_shape(file: SavedFile) -> str:
    """With letters for what the first weight does not tell."""
    first = next((shape for _, shape in file.weights if len(shape) > 1), ())
    return f"1,{first[1]},H,W" if len(first) == 4 and first[1] <= 4 else "SHAPES"


def refusal(file: SavedFile, reason: str) -> str:
    command = command_for(file)
    return f"{shown(file.path)} is {file.description}. {reason}" + (f"\n  {command}" if command else "")
