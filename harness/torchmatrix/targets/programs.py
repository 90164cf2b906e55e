"""The system's own programs that targets and back ends need, and the commands that install them."""

import shutil
import sys

from torchmatrix.core.errors import Unavailable


def install_command(*debian_packages: str) -> str:
    if sys.platform == "darwin" and debian_packages == ("g++",):
        return "xcode-select --install"
    return f"sudo apt-get install {' '.join(debian_packages)}"


def cross_compiler_package(machine: str) -> str:
    return f"g++-{machine.replace('_', '-')}-linux-gnu"


def missing(what: str, *debian_packages: str) -> Unavailable:
    system = "" if sys.platform == "darwin" else " on Debian or Ubuntu"
    return Unavailable(f"{what}. To install it{system}: {install_command(*debian_packages)}")


def find_program(name: str, *debian_packages: str) -> str:
    if found := shutil.which(name):
        return found
    raise missing(f"{name} is not on PATH", *debian_packages)
