"""Makes a GPU runtime loadable beside torch: takes a release for torch's CUDA, or adds the libraries of its own."""

import contextlib
import dataclasses
from collections.abc import Callable

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from torchmatrix.core.errors import Unavailable
from torchmatrix.core.packages import package_name
from torchmatrix.environments.index.releases import Index
from torchmatrix.environments.resolve.cuda_builds import (
    ONNXRUNTIME,
    Build,
    build_among,
    cuda_of_torch,
    missing_libraries,
    onnxruntime_for,
)
from torchmatrix.environments.stack import Lock, Stack

Resolve = Callable[[Stack], Lock]
_NEEDED_BY_LIBRARIES = ("nvidia-cuda-nvrtc-cu11", "nvidia-nvjitlink-cu12", "nvidia-nvjitlink")


def with_matching_cuda(stack: Stack, decided: set[str], index: Index, resolve: Resolve) -> Lock:
    """`decided` are the packages whose versions are not ours to choose."""
    lock = resolve(stack)
    torch, build = cuda_of_torch(lock.packages), build_among(lock.packages)
    if not torch or not build:
        return lock
    notes = []
    suiting = onnxruntime_for(torch) if build.package == ONNXRUNTIME and ONNXRUNTIME not in decided else None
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
    """The newest of these releases if they are older than the lock's, and otherwise the oldest."""
    releases = index.project(build.package).releases
    usable = [r.version for r in releases if r.version in SpecifierSet(build.releases) and r.supports(lock.python)]
    if not usable:
        raise Unavailable(f"There is no {build.package}{build.releases} for Python {lock.python}.")
    nearest = usable[-1] if usable[-1] < Version(lock.packages[build.package]) else usable[0]
    limits = (*stack.limits, f"{build.package}=={nearest}")
    return dataclasses.replace(stack, limits=limits, undated=(*stack.undated, build.package))


def _with_libraries(libraries: list[str], stack: Stack, lock: Lock, resolve: Resolve) -> Lock:
    """Of the lock's own day if there were any. Those for CUDA 11 came out long after ONNX Runtime's wheels."""
    stack = dataclasses.replace(stack, requirements=(*stack.requirements, *libraries))
    try:
        return resolve(stack)
    except Unavailable:
        if not lock.day:
            raise
    undated = (*stack.undated, *map(package_name, libraries), *_NEEDED_BY_LIBRARIES)
    return resolve(dataclasses.replace(stack, undated=undated))
