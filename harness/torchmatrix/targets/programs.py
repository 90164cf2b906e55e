"""The system's own programs that targets and back ends need, and the commands that install them."""

import shutil
import sys

from torchmatrix.core.errors import Unavailable


def cross_compiler_package(machine: str) -> str:
    return f"g++-{machine.replace('_', '-')}-linux-gnu"


def missing(what: str, *debian_packages: str) -> Unavailable:
    system = "" if sys.platform == "darwin" else " on Debian or Ubuntu"
    is_in_xcode = sys.platform == "darwin" and debian_packages == ("g++",)
    command = "xcode-select --install" if is_in_xcode else f"sudo apt-get install {' '.join(debian_packages)}"
    return Unavailable(f"{what}. To install it{system}: {command}")


def find_program(name: str, *debian_packages: str) -> str:
    if found := shutil.which(name):
        return found
    raise missing(f"{name} is not on PATH", *debian_packages)
