"""Runs well-known architectures unmodified through ONNX Runtime and OpenVINO, and lists all that do not pass."""

import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

from measuring import TORCHMATRIX
from torchmatrix.history.run_folder import read_results
from torchmatrix.judge.signatures import headline
from torchmatrix.records.outcome import EDGE_INPUT

OUT = Path("reports", "architectures").absolute()
TORCH = "2.14"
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


def main() -> int:
    OUT.mkdir(parents=True, exist_ok=True)
    helpers = str(Path(__file__).parents[1] / "models" / "_calibration.py")
    for name in TIMM:
        (OUT / f"{name}.py").write_text(TIMM_FILE.format(name=name, helpers=helpers), encoding="utf-8")
    matrix = {
        "torch": TORCH,
        "backends": ["onnxruntime", "openvino"],
        "models": [*(f"torchvision:{name}" for name in TORCHVISION), *(f"{name}.py" for name in TIMM)],
        "latency_seconds": 0.001,
    }
    (OUT / "matrix.yaml").write_text(json.dumps(matrix), encoding="utf-8")
    subprocess.run([*TORCHMATRIX, "run", "--no-history", "--out", "run"], cwd=OUT)
    cells = read_results(OUT / "run").cells
    print(f"\n{len(TORCHVISION) + len(TIMM)} architectures:", dict(Counter(cell.status for cell in cells)))
    for cell in cells:
        said = [f"{cell.status}: {headline(cell.message or '')}"] if cell.status != "pass" else []
        said += [finding.message for finding in cell.findings if finding.kind == EDGE_INPUT]
        for text in said:
            print(f"{cell.model} on {cell.backend_title}: {text}")
    return 1 if any(cell.status in ("mismatch", "error") for cell in cells) else 0


if __name__ == "__main__":
    sys.exit(main())
