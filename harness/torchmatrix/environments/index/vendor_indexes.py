"""What PyTorch's and NVIDIA's indexes are there for. Both also carry old copies of common packages."""

import re
from collections.abc import Callable, Collection, Mapping

from packaging.version import Version

from torchmatrix.core.packages import RELEASED_WITH_TORCH, is_cpu_or_cuda_build, is_pytorchs_own
from torchmatrix.environments.incompatibilities import wheels_from_elsewhere
from torchmatrix.environments.index.pages import Pages
from torchmatrix.environments.index.settings import IndexUrl

_NVIDIAS_OWN = re.compile(
    r"(nvidia|cuda)-.*|(torch-)?tensorrt.*|.*-cu1\d.*|polygraphy|onnx-graphsurgeon|pytorch-quantization"
)
_TRITONS = tuple(f"{old}triton{device}" for old in ("", "pytorch-") for device in ("", "-rocm", "-xpu"))
COPIED_BY_PYTORCH = frozenset(
    """certifi charset-normalizer cmake colorama filelock fsspec idna importlib-metadata jinja2 lightning-utilities lit
    markupsafe mpmath mypy-extensions networkx numpy packaging pillow portalocker requests setuptools sympy
    torchmetrics tqdm typing-extensions typing-inspect urllib3""".split()  # noqa: SIM905
)


def is_there_for(vendor: IndexUrl, name: str) -> bool:
    return bool(_NVIDIAS_OWN.fullmatch(name)) if vendor.is_nvidias else is_pytorchs_own(name)


def mirrors_pytorch(index: IndexUrl, pages: Pages) -> bool:
    versions = pages.page(index, "torch").offers
    return any(Version(version).is_devrelease or is_cpu_or_cuda_build(version) for version in versions)


def taken_from(
    vendor: IndexUrl, pins: Mapping[str, str], required: Collection[str], pages: Pages, is_usual: Callable[[str], bool]
) -> list[str]:
    """What is pinned to a release there, what that needs, and what the usual indexes have no wheel of."""
    own_pins = (name for name in pins if is_there_for(vendor, name))
    pinned = [name for name in own_pins if pages.page(vendor, name).has_wheel(pins[name])]
    unpinned = {*required, *(RELEASED_WITH_TORCH if pinned else ())} - pins.keys()
    # Any other is chosen by date, which only the usual indexes give.
    only_there = [name for name in sorted(unpinned) if is_there_for(vendor, name) and not is_usual(name)]
    names = dict.fromkeys([*pinned, *_needed_with(pinned, pins, required), *only_there])
    return [name for name in names if is_there_for(vendor, name) and pages.page(vendor, name).has_wheel()]


def _needed_with(pinned: Collection[str], pins: Mapping[str, str], required: Collection[str]) -> list[str]:
    names = ["torch"] if set(pinned) & set(RELEASED_WITH_TORCH) and "torch" not in pins else []
    if "torch" in pinned:
        torch = Version(pins["torch"])
        names += RELEASED_WITH_TORCH if torch.is_prerelease else ()
        names += _TRITONS if torch.local != "cpu" else ()
    if any("tensorrt" in name for name in required):
        names += [one for libs in wheels_from_elsewhere() for one in (libs, libs.replace("-libs", "-bindings"))]
    return names
