"""Models as they stand in people's projects, with real inputs."""

import numpy as np
import pytest
from PIL import Image

from support.runs import NEW, OLD, QUICK, torchmatrix, write_files

pytestmark = pytest.mark.installs

SIGNAL = "import torch\ndef inputs(): return (torch.randn(2, 4),)\n"
# Like a trained one, it finds nothing in noise.
DETECTOR = """
import torch
class Detector(torch.nn.Module):
    def forward(self, images):
        scores = torch.nn.functional.avg_pool2d(images[0][:1], 4).flatten()
        (kept,) = torch.where(scores > 0.9)
        if torch.jit.is_tracing():
            kept = kept.flip(0)
        boxes = torch.stack([kept % 4, kept // 4, kept % 4 + 1, kept // 4 + 1], 1).float()
        return [{"boxes": boxes, "labels": kept % 3, "scores": scores[kept]}]
def build(): return Detector()
def inputs(): return ([torch.rand(3, 16, 16)],)
"""
CHECKED = """
import torch
class Pair(torch.nn.Module):
    def forward(self, ids, level):
        assert ids.dtype == torch.int64 and ids.min() >= 100 and level.shape == (1, 2) and level.max() < 0
        return ids * level
class Gray(torch.nn.Module):
    def forward(self, image):
        assert image.shape == (1, 1, 8, 8) and image.min() == -1
        return image * 2
"""


def statuses(run):
    return {cell["model"]: cell["status"] for cell in run.results["cells"]}


def test_a_model_imports_its_own_project_wherever_it_lies(tmp_path):
    files = {
        "project/pyproject.toml": "",
        "project/src/mine/__init__.py": "",
        "project/src/mine/types.py": "from torch.nn import Tanh as Net",
        "project/src/mine/inside.py": SIGNAL + "from .types import Net as build",
        "project/export/beside.py": SIGNAL + "from mine.types import Net as build",
        "library/shared.py": "from torch.nn import Tanh",
        "elsewhere/named.py": SIGNAL + "from shared import Tanh as build",
    }
    write_files(tmp_path, files)
    models = (
        "[project/src/mine/inside.py, project/export/beside.py, {file: elsewhere/named.py, requirements: ./library}]"
    )
    run = torchmatrix(tmp_path, "run", *OLD, config=f"{QUICK}backends: eager\nmodels: {models}")
    assert statuses(run) == {"inside": "pass", "beside": "pass", "named": "pass"}
    assert "3 cells: 3 cached" in torchmatrix(tmp_path, "plan", *OLD).printed
    (tmp_path / "library/shared.py").write_text("from torch.nn import Sigmoid as Tanh")
    assert "3 cells: 0 cached" in torchmatrix(tmp_path, "plan", *OLD).printed


def test_samples_fill_the_inputs(tmp_path):
    write_files(tmp_path, {"detector.py": DETECTOR, "checked.py": CHECKED, "photos/notes.txt": ""})
    for number in range(3):
        pixels = np.zeros((64, 64, 3), np.uint8)
        pixels[:16, 16 * number : 16 * number + 16], pixels[32:48, :16] = 240 + number, 250
        Image.fromarray(pixels).save(tmp_path / "photos" / f"{number}.png")
    np.savez(tmp_path / "stack.npz", level=-1 - np.arange(6.0).reshape(3, 2), ids=np.arange(100, 106).reshape(3, 2))
    np.savez(tmp_path / "wrong.npz", level=np.zeros((5, 5)))  # only the model knows which input that is
    pair, gray = (
        "file: 'checked.py:Pair', input_shapes: '1,2:int64 1,2'",
        "file: 'checked.py:Gray', input_shapes: 1x1x8x8",
    )
    models = [
        "{file: detector.py, name: on_noise}",
        "{file: detector.py, name: on_photos, samples: photos}",
        f"{{{pair}, name: by_name, samples: stack.npz}}",
        f"{{{gray}, name: one_image, samples: photos/0.png, normalize: {{mean: 0.5, std: 0.5}}}}",
        f"{{{pair}, name: misshapen, samples: wrong.npz}}",
    ]
    run = torchmatrix(tmp_path, "run", *OLD, config=f"{QUICK}backends: torchscript\nmodels: [{', '.join(models)}]")
    passing = dict.fromkeys(["on_photos", "by_name", "one_image"], "pass")
    assert statuses(run) == passing | {"on_noise": "unverified", "misshapen": "error"}
    assert "--samples" in run.cell("on_noise")["message"]
    assert "wrong.npz has shape (5, 5)" in run.cell("misshapen")["message"]
    assert "5 cells: 4 cached" in torchmatrix(tmp_path, "plan", *OLD).printed
    Image.new("RGB", (9, 9)).save(tmp_path / "photos" / "1.png")
    assert "5 cells: 0 cached" in torchmatrix(tmp_path, "plan", *OLD).printed


@pytest.mark.acceptance
def test_torchvision_models_of_each_family(tmp_path):
    names = ["squeezenet1_1", "ssdlite320_mobilenet_v3_large", "lraspp_mobilenet_v3_large", "resnet81"]
    models = ",".join(f"torchvision:{name}" for name in names)
    run = torchmatrix(tmp_path, "run", *OLD, "--backend", "eager", "--model", models, config=QUICK)
    assert list(statuses(run).values()) == ["pass", "pass", "pass", "unavailable"]
    assert run.exit_code == 2  # a typo, since no selected version has it
    assert "Did you mean resnet18?" in run.cell("torchvision:resnet81")["message"]


@pytest.mark.acceptance
def test_timm_and_transformers_with_trained_weights(tmp_path):
    header = '# /// script\n# dependencies = ["timm", "transformers"]\n# ///\nimport torch\n'
    files = {
        "vision.py": header + "import timm\n"
        "def build(): return timm.create_model('resnet18.a1_in1k', pretrained=True)\n"
        "def inputs(): return (torch.randn(1, 3, 64, 64),)",
        "text.py": header + "import transformers\n"
        "def build(): return transformers.AutoModel.from_pretrained('sentence-transformers/all-MiniLM-L6-v2')\n"
        "def inputs():\n"
        "    return {'attention_mask': torch.ones(1, 8, dtype=torch.long), 'input_ids': torch.randint(999, (1, 8))}",
    }
    write_files(tmp_path, files)
    run = torchmatrix(tmp_path, "run", *NEW, "--backend", "onnxruntime", "--model", "vision.py,text.py", config=QUICK)
    assert statuses(run) == {"vision": "pass", "text": "pass"}
    assert list(run.cell("text")["tolerances"]) == ["output['last_hidden_state']", "output['pooler_output']"]
