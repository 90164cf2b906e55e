"""Another machine's operating system and processor, as uv, conda and LLVM each name them."""

import os
import platform
import re
from dataclasses import dataclass

from packaging.tags import mac_platforms

from torchmatrix.core.errors import Unavailable

_MANYLINUX = (17, 28, *range(31, 41))  # the glibc 2.x for which uv has a name
_USUAL_GLIBC = "2.28"  # what uv takes a name without one to mean
_USUAL_MACOS = "15.0"
_SHORT_NAMES = {"macos": "aarch64-apple-darwin", "linux": "x86_64-unknown-linux-gnu"}
_OLDER_TAGS = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}


def machine_name(text: str) -> str:
    return {"arm64": "aarch64", "amd64": "x86_64"}.get(text.lower(), text.lower())


def this_platform() -> str:
    return f"{platform.system().lower().replace('darwin', 'macos')}-{machine_name(platform.machine())}"


@dataclass(frozen=True)
class Platform:
    system: str  # Linux or Darwin
    machine: str
    release: str  # of glibc or macOS; empty for any other C library

    @property
    def is_like_this_machine(self) -> bool:
        return (self.system, self.machine) == (platform.system(), machine_name(platform.machine()))

    @property
    def triple(self) -> str:
        if self.system == "Darwin":
            return f"{self.machine.replace('aarch64', 'arm64')}-apple-darwin"
        library = "gnu" if self.release else "musl"
        abi = "eabihf" if self.machine.startswith("arm") else ""
        return f"{self.machine}-linux-{library}{abi}"

    @property
    def for_wheels(self) -> str:
        if self.machine in ("aarch64", "x86_64") and self.release:
            if self.system == "Darwin":
                return f"{self.machine}-apple-darwin"
            if suiting := [minor for minor in _MANYLINUX if minor <= int(self.release.split(".")[1])]:
                return f"{self.machine}-manylinux_2_{suiting[-1]}"
        raise Unavailable(
            f"Runtimes have no wheels for {self.triple}. Install one there, and name its interpreter in `python:`."
        )

    @property
    def wheel_tags(self) -> list[str]:
        """The platform tags of the wheels that install there."""
        major, minor, *_ = map(int, f"{self.release}.0".split("."))
        if self.system == "Darwin":
            return list(mac_platforms((major, minor), self.machine.replace("aarch64", "arm64")))
        names = [f"manylinux_2_{older}" for older in range(5, minor + 1)]
        names += [name for older, name in _OLDER_TAGS.items() if older <= minor]
        return [f"{name}_{self.machine}" for name in (*names, "linux")]

    @property
    def markers(self) -> dict[str, str]:
        machine = self.machine.replace("aarch64", "arm64") if self.system == "Darwin" else self.machine
        return {"sys_platform": self.system.lower(), "platform_system": self.system, "platform_machine": machine}

    @property
    def uv_variables(self) -> dict[str, str]:
        return {"MACOSX_DEPLOYMENT_TARGET": self.release} if self.system == "Darwin" else {}

    def __str__(self) -> str:
        detail = f"macOS {self.release}" if self.system == "Darwin" else self.system
        glibc = f", glibc {self.release}" if self.system == "Linux" and self.release else ""
        return f"{detail} {self.machine}{glibc}"


def parse_platform(name: str) -> Platform:
    """Reads one of uv's names for the platforms that torchmatrix runs on."""
    machine, _, system = _SHORT_NAMES.get(name, name).partition("-")
    glibc = {f"manylinux_2_{minor}": f"2.{minor}" for minor in _MANYLINUX}
    glibc |= {"manylinux2014": "2.17", "unknown-linux-gnu": _USUAL_GLIBC}
    if machine in ("aarch64", "x86_64"):
        if system in glibc:
            return Platform("Linux", machine, glibc[system])
        if system == "apple-darwin":
            release = os.environ.get("MACOSX_DEPLOYMENT_TARGET") or _USUAL_MACOS
            if not re.fullmatch(r"\d+(\.\d+){0,2}", release):
                raise ValueError(f"MACOSX_DEPLOYMENT_TARGET is {release!r}. Set it to a macOS version, such as 14.0.")
            return Platform("Darwin", machine, release if "." in release else f"{release}.0")
    raise ValueError(
        f"{name!r} is not uv's name of a platform that torchmatrix runs on. Write aarch64-apple-darwin, "
        "aarch64-unknown-linux-gnu or, for another glibc, aarch64-manylinux_2_35. Each also exists for x86_64."
    )
