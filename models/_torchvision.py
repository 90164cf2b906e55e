"""`torchvision:NAME`: any classification, detection or segmentation model of the installed torchvision."""

from __future__ import annotations

import difflib
import inspect
from typing import Any

import torch
import torchvision
from _calibration import calibrated, images
from torchmatrix_worker.plugin import UnknownName

SIZE = 224
_OTHER_SIZES = {"inception_v3": 299, "ssd300_vgg16": 300, "ssdlite320_mobilenet_v3_large": 320}
_FAMILIES = (torchvision.models, torchvision.models.detection, torchvision.models.segmentation)


def build(name: str, weights: str) -> torch.nn.Module:
    """Builds a model. `weights` is a name of torchvision's, `file` if loaded afterwards, or empty for seeded ones."""
    builder = _builder(name)
    parameters = inspect.signature(builder).parameters
    if weights not in ("", "file"):
        return _trained(builder, weights)
    # The backbone's weights are downloaded unless refused, and torchvision 0.13 renamed the way to refuse.
    arguments: dict[str, Any] = {"weights_backbone": None} if "weights_backbone" in parameters else {}
    if not arguments and "pretrained_backbone" in parameters:
        arguments["pretrained_backbone"] = False
    if name in ("inception_v3", "googlenet"):
        arguments.update(init_weights=False)
    if weights:
        return builder(**arguments)
    if ".detection." in builder.__module__:
        arguments.update(_small_detector(name))
    return _made_sensitive(builder(**arguments), name)


def inputs(name: str, weights: str) -> tuple[torch.Tensor]:
    return (images(1, 3, _OTHER_SIZES.get(name, SIZE)),)


def _builder(name: str) -> Any:
    builders = {
        key: value
        for family in _FAMILIES
        for key, value in vars(family).items()
        if inspect.isfunction(value) and not key.startswith(("_", "get_", "list_"))
    }
    if name not in builders:
        close = difflib.get_close_matches(name, builders, n=1)
        hint = f" Did you mean {close[0]}?" if close else ""
        raise UnknownName(f"torchvision {torchvision.__version__} has no model `{name}`.{hint}")
    return builders[name]


def _trained(builder: Any, weights: str) -> torch.nn.Module:
    parameter = inspect.signature(builder).parameters.get("weights")  # from torchvision 0.13
    known = list(parameter.annotation.__args__[0].__members__) if parameter else ["DEFAULT"]
    if weights not in known:
        raise UnknownName(f"torchvision {torchvision.__version__} has no weights {weights}. It has {', '.join(known)}.")
    return builder(weights=weights) if parameter else builder(pretrained=True)


def _small_detector(name: str) -> dict[str, Any]:
    """A detector's arguments, with few classes so that untrained scores clear its threshold."""
    arguments: dict[str, Any] = {"num_classes": 2 if "keypoint" in name else 5}
    if not name.startswith("ssd"):
        arguments.update(min_size=SIZE, max_size=SIZE)
    if "rcnn" in name:
        return {**arguments, "rpn_post_nms_top_n_test": 50, "box_detections_per_img": 10}
    return {**arguments, "score_thresh": 0.0, "detections_per_img": 20}


def _made_sensitive(model: torch.nn.Module, name: str) -> torch.nn.Module:
    """The model with new weights in layers that start at or near zero, which would hide all before them."""
    has_norms = any(hasattr(module, "running_var") for module in model.modules())
    with torch.no_grad():
        for layer in model.modules():
            if isinstance(layer, (torch.nn.Conv2d, torch.nn.Linear)):
                untrained_cnn = not has_norms and not name.startswith(("vit", "swin", "convnext"))
                if untrained_cnn or not layer.weight.any():
                    torch.nn.init.kaiming_normal_(layer.weight)
            if hasattr(layer, "layer_scale"):
                layer.layer_scale.fill_(0.1)
    return calibrated(model, images(2, 3, _OTHER_SIZES.get(name, SIZE)))
