"""Finds the torch for a torchvision wheel on Arm. Some accept any torch, though their ops load only beside one."""

from collections.abc import Sequence

from packaging.version import Version

from torchmatrix.core.errors import HarnessError
from torchmatrix.environments.platforms import Platform
from torchmatrix.environments.resolve.resolutions import Resolutions, lock_from
from torchmatrix.environments.stack import Lock
from torchmatrix.environments.uv import Request, complaint, found_no_solution

_X86_64 = Platform("Linux", "x86_64", "2.28")


class TorchvisionPins:
    def __init__(self, resolutions: Resolutions, platform: Platform | None) -> None:
        self._resolutions = resolutions
        self._platform = platform

    def torch_wanted(self, lock: Lock, pythons: Sequence[str]) -> str | None:
        """The torch that its torchvision was built for. None if no x86-64 wheel for these Pythons tells."""
        torch, torchvision = Version(lock.packages["torch"]).public, lock.packages["torchvision"]
        if not self._torch_among([f"torchvision==={torchvision}", f"torch!={torch}"], lock.python, self._platform):
            return torch  # this wheel takes no other
        same_release = f"torchvision=={Version(torchvision).public}"
        for python in pythons:
            if found := self._torch_among([same_release], python, _X86_64, preferred=torch):
                # A range is no pin. It may well hold a torch that has no x86-64 wheel to prefer.
                suits = found == torch or self._torch_among([same_release, f"torch!={found}"], python, _X86_64)
                return torch if suits else found
        return None

    def _torch_among(
        self, requirements: list[str], python: str, platform: Platform | None, preferred: str | None = None
    ) -> str | None:
        arguments = ["--only-binary", "torch,torchvision,numpy,pillow", "--exclude-newer", "false"]
        request = Request((*requirements, "torch"), preferred={"torch": preferred} if preferred else {})
        resolved = self._resolutions.compile(
            [*arguments, "--python-version", python], request, platform, ("torch", "torchvision")
        )
        done = resolved.done
        if found_no_solution(done):
            return None
        if done.returncode:
            raise HarnessError(f"uv could not learn which torch goes with {requirements[0]}: {complaint(done)}")
        return Version(lock_from(resolved, python, [], None, []).packages["torch"]).public
