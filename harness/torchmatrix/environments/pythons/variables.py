"""The environment variables under which an environment's Python runs."""

import os

from torchmatrix.environments.pythons.existing import Existing

# From glibc 2.41, torch 1.12 and older do not load without this. Older glibc ignores it.
EXECUTABLE_STACK = "glibc.rtld.execstack=2"
FIXED_VARIABLES = {
    "PYTHONHASHSEED": "0",
    "PYTHONUNBUFFERED": "1",
    "PYTHONUTF8": "1",
    "GLIBC_TUNABLES": EXECUTABLE_STACK,
}
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


def python_variables(existing: Existing | None) -> dict[str, str]:
    if existing:
        # PYTHONPATH and the user's site-packages stay, since that is how SDKs are often installed.
        own = {name: os.path.expandvars(value) for name, value in existing.variables.items()}
        kept = os.environ | own | {"PYTHONDONTWRITEBYTECODE": "1"}
    else:
        kept = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
        kept["PYTHONNOUSERSITE"] = "1"
        kept["YOLO_AUTOINSTALL"] = "false"  # or ultralytics would install into the environment what it misses
    if kept.get("MPLBACKEND", "").startswith("module://"):  # a notebook's, without which matplotlib does not import
        kept["MPLBACKEND"] = "Agg"
    tunables = ":".join(filter(None, [EXECUTABLE_STACK, kept.get("GLIBC_TUNABLES")]))
    return kept | FIXED_VARIABLES | {"GLIBC_TUNABLES": tunables}


def compute_variables(threads: int, device: str) -> dict[str, str]:
    """They set the threads and, on a GPU, keep NVIDIA's libraries from TF32, whatever a runtime asks of them."""
    return dict.fromkeys(_THREAD_VARIABLES, str(threads)) | ({"NVIDIA_TF32_OVERRIDE": "0"} if device == "cuda" else {})
