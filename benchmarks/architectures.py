"""Runs well-known models through ONNX Runtime and OpenVINO, in float32 and float16, and lists all that do not pass."""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from measuring import TORCHMATRIX
from torchmatrix.core.grouping import grouped
from torchmatrix.history.run_folder import read_results
from torchmatrix.judge.signatures import headline
from torchmatrix.judge.wording import subject, tally
from torchmatrix.records.outcome import EDGE_INPUT

OUT = Path("reports", "architectures").absolute()
TORCH, PYTHON = "2.14", "3.11"
TORCHVISION = (
    *("alexnet", "squeezenet1_1", "googlenet", "resnet50", "densenet121", "shufflenet_v2_x1_0", "mnasnet0_5"),
    *("mobilenet_v3_small", "efficientnet_b0", "regnet_y_400mf", "convnext_tiny", "swin_t", "vit_b_32"),
    *("lraspp_mobilenet_v3_large", "deeplabv3_mobilenet_v3_large", "resnext50_32x4d"),
)
TIMM = (
    *("deit_tiny_patch16_224", "pit_ti_224", "xcit_nano_12_p16_224", "poolformer_s12", "convnextv2_atto"),
    *("mixer_s32_224", "resmlp_12_224", "gmlp_ti16_224", "pvt_v2_b0", "edgenext_xx_small", "coat_lite_tiny"),
    *("mobilevit_xxs", "ghostnet_050", "lcnet_050", "resnet10t", "repvgg_a0", "dla46_c", "nf_regnet_b0"),
)
# Batch norms are fitted as the zoo's are. With their first statistics, the output hardly follows the input.
TIMM_FILE = """# /// script
# dependencies = ["timm"]
# ///
import runpy
import timm

zoo = runpy.run_path({helpers!r})


def build():
    return zoo["calibrated"](timm.create_model({name!r}), zoo["images"](4, 3, 224))


def inputs():
    return (zoo["images"](1, 3, 224),)
"""
# By name: its place on the hub, what loads it, and what it takes.
HUB = {
    "all-MiniLM-L6-v2": ("sentence-transformers", "AutoModel", "text"),
    "e5-small-v2": ("intfloat", "AutoModel", "text"),
    "ms-marco-MiniLM-L6-v2": ("cross-encoder", "AutoModelForSequenceClassification", "text"),
    "distilbert-base-uncased-finetuned-sst-2-english": ("distilbert", "AutoModelForSequenceClassification", "text"),
    "distilgpt2": ("distilbert", "AutoModelForCausalLM", "text"),
    "flan-t5-small": ("google", "T5EncoderModel", "text"),
    "resnet18.a1_in1k": ("timm", "timm", "vision"),
    "resnet-50": ("microsoft", "AutoModelForImageClassification", "vision"),
    "dinov2-small": ("facebook", "AutoModel", "vision"),
    "whisper-tiny": ("openai", "WhisperModel", "audio"),
    "wav2vec2-base-960h": ("facebook", "AutoModelForCTC", "audio"),
}
HUB_FILE = """# /// script
# dependencies = ["timm", "transformers", "scikit-image"]
# ///
import runpy

hub = runpy.run_path({helpers!r}, run_name="hub_models")  # a trace saves the name of each class's module


def build():
    return hub["build"]({name!r}, {loader!r})


def inputs():
    return hub[{takes!r}]({name!r})
"""
PARTS = {"torchvision": TORCHVISION, "timm": TIMM, "hub": tuple(HUB)}
BACKENDS, PRECISIONS = ("onnxruntime", "openvino"), ("float32", "float16")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(PARTS), help=f"{', '.join(PARTS)}, or a model of one of them")
    parser.add_argument("--backend", choices=BACKENDS, action="append")
    parser.add_argument("--precision", choices=PRECISIONS, action="append")
    parser.add_argument("--jobs", type=int)
    arguments = parser.parse_args()
    known = [name for names in PARTS.values() for name in names]
    arguments.models = list(dict.fromkeys(name for word in arguments.models for name in PARTS.get(word, [word])))
    if unknown := [name for name in arguments.models if name not in known]:
        parser.error(f"There is no model {unknown[0]}. Choose from {', '.join([*PARTS, *known])}.")
    return arguments


def model_entry(name: str) -> str:
    """Its entry under `models:`. The file that this names is written."""
    if name in TORCHVISION:
        return f"torchvision:{name}"
    here = Path(__file__).absolute().parent
    if name in TIMM:
        source = TIMM_FILE.format(name=name, helpers=str(here.parent / "models" / "_calibration.py"))
    else:
        owner, loader, takes = HUB[name]
        source = HUB_FILE.format(
            name=f"{owner}/{name}", loader=loader, takes=takes, helpers=str(here / "hub_models.py")
        )
    (OUT / f"{name}.py").write_text(source, encoding="utf-8")
    return f"{name}.py"


def main() -> int:
    arguments = parse_arguments()
    OUT.mkdir(parents=True, exist_ok=True)
    backends, precisions = arguments.backend or BACKENDS, arguments.precision or PRECISIONS
    matrix = {
        "torch": TORCH,
        "python": PYTHON,
        "backends": [{"name": name, "precision": precision} for name in backends for precision in precisions],
        "models": list(map(model_entry, arguments.models)),
        "latency_seconds": 0.001,
        "measure_memory": False,
    }
    (OUT / "matrix.yaml").write_text(json.dumps(matrix), encoding="utf-8")
    jobs = ["--jobs", str(arguments.jobs)] if arguments.jobs else []
    subprocess.run([*TORCHMATRIX, "run", "--no-history", "--out", "run", *jobs], cwd=OUT)
    cells = read_results(OUT / "run").cells
    groups = grouped(
        (("trained" if cell.model in HUB else "seeded", cell.options["precision"]), cell) for cell in cells
    )
    print()
    for (weights, precision), group in groups.items():
        print(f"{len({cell.model for cell in group})} models with {weights} weights, in {precision}: {tally(group)}")
    for cell in cells:
        said = [f"{cell.status}: {headline(cell.message or '')}"] if cell.status != "pass" else []
        said += [finding.message for finding in cell.findings if finding.kind == EDGE_INPUT]
        for text in said:
            print(f"{subject(cell)}: {text}")
    return 1 if any(cell.status in ("mismatch", "error") for cell in cells) else 0


if __name__ == "__main__":
    sys.exit(main())
