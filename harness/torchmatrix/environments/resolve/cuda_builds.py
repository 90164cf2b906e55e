"""Which CUDA a wheel was built for. Package metadata does not say; these are the libraries that the wheels link to."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from torchmatrix.core.packages import package_name

ONNXRUNTIME = "onnxruntime-gpu"


@dataclass(frozen=True)
class Cuda:
    major: int
    cudnn: int  # its major version


@dataclass(frozen=True)
class Build:
    package: str
    releases: str
    cuda: Cuda
    libraries: tuple[str, ...]  # as requirements
    cudnn_library: str | None = None


_BUILDS = (
    Build(
        ONNXRUNTIME,
        ">=1.7,<1.19",
        Cuda(11, 8),
        ("nvidia-cuda-runtime-cu11", "nvidia-cublas-cu11", "nvidia-cufft-cu11", "nvidia-curand-cu11"),
        "nvidia-cudnn-cu11==8.*",
    ),
    Build(
        ONNXRUNTIME,
        ">=1.19,<1.27",
        Cuda(12, 9),
        (
            *("nvidia-cuda-runtime-cu12", "nvidia-cublas-cu12", "nvidia-cufft-cu12", "nvidia-curand-cu12"),
            "nvidia-cuda-nvrtc-cu12",
        ),
        "nvidia-cudnn-cu12==9.*",
    ),
    Build(
        ONNXRUNTIME,
        ">=1.27",
        Cuda(13, 9),
        (
            *("nvidia-cuda-runtime==13.*", "nvidia-cublas==13.*", "nvidia-cufft==12.*", "nvidia-curand==10.*"),
            "nvidia-cuda-nvrtc==13.*",
        ),
        "nvidia-cudnn-cu13==9.*",
    ),
    Build("torch-tensorrt", ">=2.3,<2.9", Cuda(12, 9), ("nvidia-cuda-runtime-cu12",)),
    Build("torch-tensorrt", ">=2.9", Cuda(13, 9), ("nvidia-cuda-runtime==13.*",)),
)


def cuda_of_torch(packages: Mapping[str, str]) -> Cuda | None:
    """None for a build without CUDA."""
    if "torch" not in packages:
        return None
    torch = Version(packages["torch"])
    found = [
        Cuda(int(cudnn[1]), Version(version).major)
        for name, version in packages.items()
        if (cudnn := re.fullmatch(r"nvidia-cudnn-cu(\d+)", name))
    ]
    if len(found) == 1:
        return found[0]
    # These carry their libraries inside.
    if build := re.match(r"cu(\d\d)\d", torch.local or ""):
        return Cuda(int(build[1]), 8 if torch.release < (2, 4) else 9)
    return Cuda(10, 7) if torch.release < (1, 13) and not torch.local else None


def build_among(packages: Mapping[str, str]) -> Build | None:
    """A local version such as +cu126 is not the build that the table describes."""
    for build in _BUILDS:
        version = packages.get(build.package)
        if version and not Version(version).local and Version(version).base_version in SpecifierSet(build.releases):
            return build
    return None


def onnxruntime_for(torch: Cuda) -> Build | None:
    """The one for that CUDA and cuDNN. Failing that, cuDNN decides, since two of its versions are one package."""
    same_cudnn = [build for build in _BUILDS if build.package == ONNXRUNTIME and build.cuda.cudnn == torch.cudnn]
    return min(same_cudnn, key=lambda build: abs(build.cuda.major - torch.major), default=None)


def missing_libraries(build: Build, torch: Cuda, packages: Mapping[str, str]) -> list[str]:
    if build.cuda.major == torch.major and not any(name.startswith("nvidia-cudnn") for name in packages):
        return []  # torch has them inside
    # cuRAND's file has one name in every CUDA, so a second package would overwrite the first.
    has_curand = any(name.startswith("nvidia-curand") for name in packages)
    needed = [text for text in build.libraries if not (has_curand and text.startswith("nvidia-curand"))]
    if build.cudnn_library and build.cuda.cudnn != torch.cudnn:
        needed.append(build.cudnn_library)
    return [text for text in needed if package_name(text) not in packages]
