"""What another platform needs to run an artifact: a Python, and the runtime at the version that exported it."""

import dataclasses
import functools
import shutil
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from packaging.version import Version

from torchmatrix.environments.interpreters import create_with_micromamba
from torchmatrix.environments.locking import refusal_of
from torchmatrix.environments.platforms import Platform
from torchmatrix.environments.pylock import read_pylock, spell_pylock
from torchmatrix.environments.stack import Lock, comes_with_torch
from torchmatrix.environments.uv import Uv, complaint
from torchmatrix.errors import HarnessError, Unavailable
from torchmatrix.processes import wait_for_lock


class Runtimes:
    def __init__(self, pythons: Path, uv: Uv, announce: Callable[[str], None]) -> None:
        self._pythons = pythons
        self._uv = uv
        self._announce = announce
        self._resolve = functools.cache(self._compile)

    def lock(self, exporter: Lock, names: Sequence[str], platform: Platform, pythons: Sequence[str]) -> Lock:
        """On the first of these Pythons that has wheels. What the runtime needs moves only if it must."""
        versions = {name: Version(version).public for name, version in exporter.packages.items()}
        wanted = tuple(f"{name}=={versions[name]}" if name in versions else name for name in names)
        held = tuple((name, version) for name, version in versions.items() if not comes_with_torch(name))
        options = (
            *("--python-platform", platform.for_wheels, "--only-binary", ":all:"),
            *(f"--no-binary={name}" for name in exporter.from_source),
            *("--exclude-newer", f"{exporter.day}T23:59:59.999Z" if exporter.day else "false"),
            *(f"--exclude-newer-package={name}=false" for name in names if exporter.day),
        )
        refusals = []
        for python in dict.fromkeys(pythons):
            for firmly in (True, False):
                try:
                    return self._resolve(wanted, held, firmly, options, platform, python)
                except Unavailable as problem:
                    refusals.append(problem)
        raise Unavailable(f"{', '.join(wanted)} cannot be installed for {platform}. {refusals[1]}")

    def _compile(
        self,
        wanted: tuple[str, ...],
        held: tuple[tuple[str, str], ...],
        firmly: bool,
        options: tuple[str, ...],
        platform: Platform,
        python: str,
    ) -> Lock:
        # A runtime that was built for NumPy 1 does not say so.
        limits = [f"{n}=={v}" if firmly else f"{n}=={Version(v).major}.*" for n, v in held if firmly or n == "numpy"]
        arguments = [*options, "--python", sys.executable, "--python-version", python]
        with tempfile.TemporaryDirectory() as folder:
            for flag, name, text in (
                ("--constraints", "constraints.txt", "\n".join(limits)),
                ("--output-file", "pylock.toml", spell_pylock(held)),
                ("--", "requirements.in", "\n".join([*wanted, "numpy"])),
            ):
                Path(folder, name).write_text(text, encoding="utf-8")
                arguments += [flag, str(Path(folder, name))]
            done = self._uv.run("pip", "compile", "--no-header", *arguments, **platform.uv_variables)
        if done.returncode:
            raise refusal_of(complaint(done), done.stderr, python, None, [])
        return dataclasses.replace(read_pylock(done.stdout, python, list(options), None, []), platform=platform)

    def python(self, platform: Platform, minor: str) -> Path:
        """The prefix of a Python for that platform, which runs from any folder."""
        home = self._pythons / f"{platform.system}-{platform.machine}-{minor}".lower()
        ready = home / "ready"  # a link to the prefix, made last
        with wait_for_lock(self._pythons / "install.lock"):
            if not (ready / "bin" / "python3").exists():
                self._announce(f"Obtaining Python {minor} for {platform.system} {platform.machine}")
                reasons = []
                for source in (self._from_micromamba, self._from_uv):
                    shutil.rmtree(home, ignore_errors=True)
                    if not (reason := source(platform, minor, home)):
                        break
                    reasons.append(reason)
                else:
                    raise HarnessError(
                        f"Python {minor} for {platform} could not be obtained. {' '.join(reasons)} "
                        "Name an interpreter that has the runtime in the target's `python:`."
                    )
                ready.symlink_to(max(home.glob("[!.]*/bin/python3")).parents[1].name)
        return ready.resolve()

    def _from_micromamba(self, platform: Platform, minor: str, home: Path) -> str | None:
        if platform.system != "Linux":
            return "micromamba cannot sign a Mac's programs from here."
        subdirectory = f"linux-{platform.machine}".replace("x86_64", "64")
        return create_with_micromamba(
            home / "conda",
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
