"""What another platform needs to run an artifact: a Python, and the runtime at the version that exported it."""

import dataclasses
import functools
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from packaging.version import Version

from torchmatrix.core.errors import HarnessError, Unavailable
from torchmatrix.core.packages import comes_with_torch
from torchmatrix.core.processes import wait_for_lock
from torchmatrix.core.run_scope import OncePerKey
from torchmatrix.environments.platforms import Platform
from torchmatrix.environments.pythons.interpreters import create_with_micromamba
from torchmatrix.environments.resolve.locking import refusal_of
from torchmatrix.environments.resolve.resolutions import Resolutions, lock_from
from torchmatrix.environments.stack import Lock
from torchmatrix.environments.uv import Request, Uv, complaint
from torchmatrix.modelfiles.locks.project_lock import ProjectLock


class Runtimes:
    def __init__(self, pythons: Path, uv: Uv, resolutions: Resolutions, announce: Callable[[str], None]) -> None:
        self._pythons = pythons
        self._uv = uv
        self._resolutions = resolutions
        self._announce = announce
        self._installs = OncePerKey[None](HarnessError)  # so that one which failed is not tried again
        self._resolve = functools.cache(self._compile)

    def locks(self, exporter: Lock, names: Sequence[str], platform: Platform, pythons: Sequence[str]) -> Iterator[Lock]:
        """A lock for each of these Pythons that has wheels. What the runtime needs moves only if it must."""
        project = exporter.project_lock
        versions = {n: v if n in exporter.private else Version(v).public for n, v in exporter.packages.items()}
        wanted = tuple(f"{name}=={versions[name]}" if name in versions else name for name in names)
        held = tuple((name, version) for name, version in versions.items() if not comes_with_torch(name))
        options = ("--only-binary", ":all:", *(f"--no-binary={name}" for name in exporter.from_source))
        undated = (*options, "--exclude-newer", "false")
        exempt = (f"--exclude-newer-package={name}=false" for name in names)
        dated = (*options, "--exclude-newer", f"{exporter.day}T23:59:59.999Z", *exempt) if exporter.day else undated
        refusals = []
        for python in (candidates := dict.fromkeys(pythons)):
            try:
                try:
                    lock = self._resolve(wanted, held, True, undated, platform, python, project)
                except Unavailable:
                    lock = self._resolve(wanted, held, False, dated, platform, python, project)
            except Unavailable as problem:
                refusals.append(problem)
            else:
                yield lock
        if len(refusals) == len(candidates):
            raise Unavailable(f"{', '.join(wanted)} cannot be installed for {platform}. {refusals[0]}")

    def _compile(
        self,
        wanted: tuple[str, ...],
        held: tuple[tuple[str, str], ...],
        firmly: bool,
        options: tuple[str, ...],
        platform: Platform,
        python: str,
        project: ProjectLock | None,
    ) -> Lock:
        # A runtime that was built for NumPy 1 does not say so.
        limits = [f"{n}=={v}" if firmly else f"{n}=={Version(v).major}.*" for n, v in held if firmly or n == "numpy"]
        request = Request((*wanted, "numpy"), tuple(limits), preferred={} if firmly else dict(held))
        resolved = self._resolutions.for_project(project).compile(
            [*options, "--python-version", python], request, platform
        )
        if resolved.done.returncode:
            raise refusal_of(resolved.done, python, None, [])
        lock = lock_from(resolved, python, [*options, "--python-platform", platform.for_wheels], None, [])
        return dataclasses.replace(lock, platform=platform, project_lock=project)

    def python(self, platform: Platform, minor: str) -> Path:
        """The prefix of a Python for that platform, which runs from any folder."""
        home = self._pythons / f"{platform.system}-{platform.machine}-{minor}".lower()
        ready = home / ".ready"  # a link to the prefix, made last
        with wait_for_lock(self._pythons / "install.lock", "another install of Python"):
            if not (ready / "bin" / "python3").exists():
                self._installs.get(home, lambda: self._install(platform, minor, home))
                ready.symlink_to(max(home.glob("*/bin/python3")).parents[1].name)
        return ready.resolve()

    def _install(self, platform: Platform, minor: str, home: Path) -> None:
        self._announce(f"Obtaining Python {minor} for {platform.system} {platform.machine}")
        reasons = []
        for source in (self._from_micromamba, self._from_uv):
            shutil.rmtree(home, ignore_errors=True)
            if not (reason := source(platform, minor, home)):
                return
            reasons.append(reason)
        raise HarnessError(
            f"Python {minor} for {platform} could not be obtained. Install micromamba, or name an interpreter "
            f"that has the runtime in the target's `python:`.\n{' '.join(reasons)}"
        )

    def _from_micromamba(self, platform: Platform, minor: str, home: Path) -> str | None:
        if platform.system != "Linux":
            return "micromamba cannot sign a Mac's programs from here."
        subdirectory = f"linux-{platform.machine}".replace("x86_64", "64")
        return create_with_micromamba(
            home / ".conda-prefix",  # by which name no environment is built on it
            self._pythons.parent,
            minor,
            "--platform",
            subdirectory,
            CONDA_OVERRIDE_GLIBC=platform.release,
        )

    def _from_uv(self, platform: Platform, minor: str, home: Path) -> str | None:
        build = f"macos-{platform.machine}-none" if platform.system == "Darwin" else f"linux-{platform.machine}-gnu"
        arguments = ("python", "install", "--no-bin", "--install-dir", home, f"cpython-{minor}-{build}")
        done = self._uv.run(*arguments, UV_HTTP_RETRIES="1")
        return f"uv: {complaint(done)[:300]}." if done.returncode else None
