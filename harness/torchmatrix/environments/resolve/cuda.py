"""Makes a GPU runtime loadable beside torch: takes a release for torch's CUDA, or adds the libraries of its own."""

import contextlib
import dataclasses
import re
from collections.abc import Mapping
from dataclasses import dataclass

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from torchmatrix.core.errors import Unavailable
from torchmatrix.core.packages import package_name
from torchmatrix.environments.index.releases import Index
from torchmatrix.environments.stack import Lock, Resolve, Stack
from torchmatrix.modelfiles.locks.project_lock import ONNXRUNTIME_GPU

_NEEDED_BY_LIBRARIES = ("nvidia-cuda-nvrtc-cu11", "nvidia-nvjitlink-cu12", "nvidia-nvjitlink")


@dataclass(frozen=True)
class Cuda:
    major: int
    cudnn: int  # its major version


@dataclass(frozen=True)
class Build:
    """Some releases of a package, and the CUDA libraries that they link to. Their metadata does not say."""

    package: str
    releases: str
    cuda: Cuda
    libraries: tuple[str, ...]  # as requirements
    cudnn_library: str | None = None


_BUILDS = (
    Build(
        ONNXRUNTIME_GPU,
        ">=1.7,<1.19",
        Cuda(11, 8),
        ("nvidia-cuda-runtime-cu11", "nvidia-cublas-cu11", "nvidia-cufft-cu11", "nvidia-curand-cu11"),
        "nvidia-cudnn-cu11==8.*",
    ),
    Build(
        ONNXRUNTIME_GPU,
        ">=1.19,<1.27",
        Cuda(12, 9),
        (
            *("nvidia-cuda-runtime-cu12", "nvidia-cublas-cu12", "nvidia-cufft-cu12", "nvidia-curand-cu12"),
            "nvidia-cuda-nvrtc-cu12",
        ),
        "nvidia-cudnn-cu12==9.*",
    ),
    Build(
        ONNXRUNTIME_GPU,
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
    """The CUDA that this torch was built for, if any."""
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
    """The known build among the packages. One with a local version such as +cu126 is not in the table."""
    for build in _BUILDS:
        version = packages.get(build.package)
        if version and not Version(version).local and Version(version).base_version in SpecifierSet(build.releases):
            return build
    return None


def onnxruntime_for(torch: Cuda) -> Build | None:
    """The build for that CUDA and cuDNN. Failing that, cuDNN decides, since only one can be installed."""
    same_cudnn = [build for build in _BUILDS if build.package == ONNXRUNTIME_GPU and build.cuda.cudnn == torch.cudnn]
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


def with_matching_cuda(stack: Stack, decided: set[str], index: Index, resolve: Resolve) -> Lock:
    """Resolves so that the GPU runtime loads beside torch. The `decided` packages keep their versions."""
    lock = resolve(stack)
    torch, build = cuda_of_torch(lock.packages), build_among(lock.packages)
    if not torch or not build:
        return lock
    notes = []
    suiting = onnxruntime_for(torch) if build.package == ONNXRUNTIME_GPU and ONNXRUNTIME_GPU not in decided else None
    if suiting and suiting != build:
        with contextlib.suppress(Unavailable):
            nearest = _with_nearest(suiting, stack, lock, index)
            lock, stack, build = resolve(nearest), nearest, suiting
            reason = f"torch is built for CUDA {torch.major} and cuDNN {torch.cudnn}"
            notes.append(f"Held to {build.package}{build.releases}: {reason}.")
    if missing := missing_libraries(build, torch, lock.packages):
        names = tuple(map(package_name, missing))
        reason = f"{build.package} {lock.packages[build.package]} links to these parts of CUDA {build.cuda.major}"
        try:
            lock = _with_libraries(missing, stack, lock, resolve)
            notes.append(f"Added {', '.join(names)}: {reason}.")
        except Unavailable:
            notes.append(f"Could not add {', '.join(names)}: {reason}, so the system must have them.")
    return dataclasses.replace(lock, notes=[*lock.notes, *notes])


def _with_nearest(build: Build, stack: Stack, lock: Lock, index: Index) -> Stack:
    """Limits the stack to the newest of these releases if they are older than the lock's, or else the oldest."""
    releases = index.project(build.package).releases
    usable = [r.version for r in releases if r.version in SpecifierSet(build.releases) and r.supports(lock.python)]
    if not usable:
        raise Unavailable(f"There is no {build.package}{build.releases} for Python {lock.python}.")
    nearest = usable[-1] if usable[-1] < Version(lock.packages[build.package]) else usable[0]
    limits = (*stack.limits, f"{build.package}=={nearest}")
    return dataclasses.replace(stack, limits=limits, undated=(*stack.undated, build.package))


def _with_libraries(libraries: list[str], stack: Stack, lock: Lock, resolve: Resolve) -> Lock:
    """Adds the libraries, of the lock's day if there were any. Those for CUDA 11 came out much later."""
    stack = dataclasses.replace(stack, requirements=(*stack.requirements, *libraries))
    try:
        return resolve(stack)
    except Unavailable:
        if not lock.day:
            raise
    undated = (*stack.undated, *map(package_name, libraries), *_NEEDED_BY_LIBRARIES)
    return resolve(dataclasses.replace(stack, undated=undated))
