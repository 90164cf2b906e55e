"""Another machine's operating system and processor, as uv, conda and LLVM each name them."""

import platform
from dataclasses import dataclass

from torchmatrix.core.errors import Unavailable

_MANYLINUX = (17, 28, *range(31, 41))  # the glibc 2.x for which uv has a name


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
    def uv_variables(self) -> dict[str, str]:
        return {"MACOSX_DEPLOYMENT_TARGET": self.release} if self.system == "Darwin" else {}

    def __str__(self) -> str:
        detail = f"macOS {self.release}" if self.system == "Darwin" else self.system
        glibc = f", glibc {self.release}" if self.system == "Linux" and self.release else ""
        return f"{detail} {self.machine}{glibc}"
