"""Runs a runtime's own Python under QEMU's user-mode emulation."""

import contextlib
import os
import re
import shutil
import sys
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

from pydantic import ValidationInfo, model_validator

from torchmatrix.config.backends import WORKER
from torchmatrix.config.targets import Kind, Target
from torchmatrix.core.errors import HarnessError, Unavailable
from torchmatrix.core.files import typed_path
from torchmatrix.core.processes import run_tool
from torchmatrix.environments.platforms import Platform
from torchmatrix.plan.cells import Cell
from torchmatrix.targets.connection import Connection
from torchmatrix.targets.local import cross_compiler_package, find_program, missing
from torchmatrix.targets.remote import RemoteTransport
from torchmatrix.targets.remote_target import RemoteTarget, matrix_folder

# Cores that are widely shipped and long emulated. QEMU's own default has every extension.
DEFAULT_CPUS = {"aarch64": "cortex-a72", "x86_64": "Haswell"}
# Anything else may describe this machine's CPU, as OPENBLAS_CORETYPE does.
_INHERITED = ("PATH", "LANG", "LC_ALL", "TZ")
# ONNX Runtime dies on an x86 /proc/cpuinfo. The plainest core claims nothing; extensions come from QEMU's hwcaps.
_ARM_CORE = (
    "processor\t: {}\nBogoMIPS\t: 100.00\nFeatures\t: fp asimd cpuid\nCPU implementer\t: 0x41\n"
    "CPU architecture: 8\nCPU variant\t: 0x0\nCPU part\t: 0xd03\nCPU revision\t: 4\n\n"
)
_OWN_FAILURE = re.compile(r"^(qemu[\w-]*: (unhandled|fatal|Unsupported|.*internal).*|Bail out!.*)$", re.M | re.I)


class QemuTarget(RemoteTarget):
    KEY = "qemu"

    qemu: Literal["aarch64", "x86_64"]

    @model_validator(mode="after")
    def _locates_python(self, info: ValidationInfo) -> Self:
        if self.python:
            self.python = str(typed_path(self.python, matrix_folder(info)))
        return self

    @classmethod
    def built_in(cls) -> Sequence[Target]:
        return [cls(name="qemu-aarch64", qemu="aarch64")]

    @property
    def kind(self) -> Kind:
        return "qemu"

    @property
    def emulated(self) -> bool:
        return True

    @property
    def unused_keys(self) -> set[str]:
        return {"device"}

    def cache_inputs(self) -> list[Path] | None:
        if self.python or self.sysroot:  # an SDK can change without our seeing it
            return None
        names = (f"qemu-{self.qemu}", f"qemu-{self.qemu}-static", self.compiler or f"{self.qemu}-linux-gnu-g++")
        programs = [Path(found) for found in map(shutil.which, names) if found]
        return [*programs, *_libraries(_sysroot(self), self.qemu)]


def _sysroot(target: QemuTarget) -> Path:
    native = Platform("Linux", target.qemu, "").is_like_this_machine
    return target.sysroot or Path("/" if native else f"/usr/{target.qemu}-linux-gnu")


def _libraries(sysroot: Path, machine: str) -> list[Path]:
    folders = [f"{usr}{lib}" for lib in (f"lib/{machine}-linux-gnu", "lib64", "lib") for usr in ("", "usr/")]
    return [path for folder in folders if (path := sysroot / folder / "libc.so.6").is_file()]


class QemuTransport(RemoteTransport[QemuTarget]):
    TARGET = QemuTarget

    def platform(self) -> Platform:
        return self._platform

    def describe(self) -> dict[str, str]:
        system = str(self._platform)
        return {"emulator": f"qemu-{self.target.qemu} {self._version}", "cpu": self._cpu, "os": system}

    def own_failure(self, log: str) -> str | None:
        found = _OWN_FAILURE.search(log)
        return f"The emulator failed: {found[0]}" if found else None

    def start(self, cell: Cell, threads: int, folder: Path, held: contextlib.ExitStack) -> Connection:
        variables = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        variables |= self.runtime_variables(cell, threads) | {"HOME": str(folder), "TMPDIR": str(folder)}
        if self.target.python:
            python = [self.target.python, "-B"]
        else:
            runtime, interpreter = self.provide_runtime(cell, held, self._python)
            python, variables["PYTHONPATH"] = [str(interpreter), "-S"], str(runtime)
        variables |= {name: os.path.expandvars(value) for name, value in self.target.variables.items()}
        # These are for the guest's loader, and would break the emulator's own.
        guest = [word for n in list(variables) if n.startswith("LD_") for word in ("-E", f"{n}={variables.pop(n)}")]
        emulator = [self._program, "-cpu", self._cpu, "-L", str(self._root(folder / "root")), *guest]
        server = [WORKER / "__main__.py", "remote_server", cell.backend.file, "fork", folder / "cell"]
        return Connection([*emulator, *python, *map(str, server)], variables, folder / "server.log")

    @cached_property
    def _program(self) -> str:
        if sys.platform != "linux":
            raise Unavailable("QEMU emulates a Linux process only on Linux. Use a Linux machine as an SSH target.")
        name = f"qemu-{self.target.qemu}"
        return shutil.which(f"{name}-static") or find_program(name, "qemu-user", *self._library_packages())

    @cached_property
    def _version(self) -> str:
        found = re.search(r"version (\S+)", run_tool([self._program, "--version"], os.environ).stdout)
        if not found:
            raise HarnessError(f"{self._program} does not start. Install it again.")
        return found[1]

    @property
    def _cpu(self) -> str:
        return self.target.cpu or DEFAULT_CPUS[self.target.qemu]

    @cached_property
    def _platform(self) -> Platform:
        target, sysroot = self.target, _sysroot(self.target)
        listed = run_tool([self._program, "-cpu", "help"], os.environ).stdout.split()
        if self._version and self._cpu.partition(",")[0] not in listed:
            raise HarnessError(f"QEMU has no CPU `{self._cpu}`. `qemu-{target.qemu} -cpu help` lists those it has.")
        if target.python and not Path(target.python).is_file():
            raise Unavailable(f"There is no interpreter at {target.python}. Correct the `python` of {target.name}.")
        libraries = _libraries(sysroot, target.qemu)
        if not libraries and target.sysroot:
            raise Unavailable(f"{sysroot} holds no libc.so.6. Correct the `sysroot` of {target.name}.")
        if not libraries:
            raise missing(f"There is no C library for {target.qemu} in {sysroot}", *self._library_packages())
        minor = max(map(int, re.findall(rb"GLIBC_2\.(\d+)", libraries[0].read_bytes())), default=0)
        return Platform("Linux", target.qemu, f"2.{minor}")

    def _library_packages(self) -> list[str]:
        """The Debian packages for the C and C++ libraries, which the cross compiler brings."""
        needed = not self.target.sysroot and _sysroot(self.target) != Path("/")
        return [cross_compiler_package(self.target.qemu)] if needed else []

    def _python(self, minor: str) -> Path:
        if _sysroot(self.target) == Path("/"):
            return self._tools.interpreters.obtain(minor).path
        return self._tools.runtimes.python(self._platform, minor) / "bin" / "python3"

    def _root(self, folder: Path) -> Path:
        """Makes the folder in which QEMU looks first for each absolute path."""
        sysroot = _sysroot(self.target)
        if sysroot == Path("/"):
            return sysroot
        (folder / "proc").mkdir(parents=True)
        for name in ("etc", "lib", "lib64", "opt", "usr"):  # not tmp or home, where our own files are
            if (sysroot / name).exists():
                (folder / name).symlink_to(sysroot / name)
        if not (folder / "lib64").exists():  # where an x86-64 program looks for its loader
            (folder / "lib64").symlink_to(sysroot / "lib")
        if self.target.qemu == "aarch64":
            cores = "".join(map(_ARM_CORE.format, range(os.cpu_count() or 1)))
            (folder / "proc" / "cpuinfo").write_text(cores, encoding="utf-8")
        return folder
