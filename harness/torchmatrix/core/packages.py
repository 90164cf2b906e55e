"""Package names, and which packages come with torch."""

import re
from functools import cache

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

RELEASED_WITH_TORCH = ("torch", "torchvision", "torchaudio")
_BROUGHT_BY_TORCH = re.compile(
    r"nvidia-(cu(blas|da-|dnn|fft|file|rand|solver|sparse)|nccl|nvjitlink|nvshmem|nvtx).*"
    r"|(pytorch-)?triton|cuda-(bindings|toolkit|pathfinder)"
)


def comes_with_torch(package: str) -> bool:
    """torch pins these itself, on the platforms that need them."""
    return bool(_BROUGHT_BY_TORCH.fullmatch(package))


@cache
def package_name(requirement: str) -> str:
    return canonicalize_name(Requirement(requirement).name)
