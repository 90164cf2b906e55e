"""What Inductor and AOTInductor need of this machine."""

from __future__ import annotations

import os
import shutil
import sys
import sysconfig
from pathlib import Path

import torch

from ..protocol.stages import Unavailable
from .interface import Task


def require_toolchain(task: Task) -> None:
    if not shutil.which(os.environ.get("CXX", "clang++" if sys.platform == "darwin" else "g++")):
        raise Unavailable("Inductor needs a C++ compiler. Install g++, or name another in CXX.")
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        raise Unavailable("Inductor needs this Python's headers. Install its development package.")
    if task.device == "cuda" and torch.cuda.get_device_capability() < (7, 0):
        raise Unavailable("Inductor compiles with Triton, which needs compute capability 7.0 or later.")
