"""What uv is asked to resolve, and the files that say so."""

import dataclasses
import zipfile
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import tomli_w
from packaging.requirements import Requirement

from torchmatrix.core.packages import package_name
from torchmatrix.environments.index.logins import given_login, with_login
from torchmatrix.environments.index.settings import IndexUrl
from torchmatrix.environments.index.uv_config import Table

PROJECT = "torchmatrix-cell"  # in uv's messages, what requires the packages that have a home
OVERRIDES, EXCLUSIONS = "override-dependencies", "exclude-dependencies"


@dataclass(frozen=True)
class Request:
    requirements: tuple[str, ...]
    constraints: tuple[str, ...] = ()
    overrides: tuple[str, ...] = ()
    preferred: Mapping[str, str] = field(default_factory=dict)  # uv keeps what it can of these
    pins: Mapping[str, str] = field(default_factory=dict)  # they are among the constraints, and say whose builds
    # uv takes these versions as they are, and asks no index about them. It knows none of their dependencies.
    placeholders: Mapping[str, str] = field(default_factory=dict)
    homes: Mapping[str, IndexUrl] = field(default_factory=dict)  # it is required, and from that index alone
    settings: Table = field(default_factory=dict)  # a project's overrides and exclusions

    @property
    def from_urls(self) -> set[str]:
        return {package_name(text) for text in (*self.requirements, *self.overrides) if Requirement(text).url}

    def without_overrides_at_homes(self) -> "Request":
        """An override would send a package to the usual indexes. Excluding it from its dependents does the same job."""
        listed = [*self.overrides, *self.settings.get(OVERRIDES, [])]
        homed = [text for text in listed if isinstance(text, str) and package_name(text) in self.homes]
        if not homed:
            return self
        names = sorted(set(map(package_name, homed)))
        exclusions = excluded(names, {*self.preferred, *self.pins, *map(package_name, self.requirements)})
        settings = self.settings | {
            OVERRIDES: [one for one in self.settings.get(OVERRIDES, []) if one not in homed],
            EXCLUSIONS: [*self.settings.get(EXCLUSIONS, []), *exclusions],
        }
        overrides = tuple(text for text in self.overrides if text not in homed)
        return dataclasses.replace(
            self, requirements=(*self.requirements, *homed), overrides=overrides, settings=settings
        )

    def write(self, folder: Path) -> list[str | Path]:
        """Returns the arguments that name the files."""
        placeholders = [f"{n} @ {_write_placeholder(folder, n, v).as_uri()}" for n, v in self.placeholders.items()]
        packages = [{"name": name, "version": version} for name, version in self.preferred.items()]
        texts = {
            "constraints.txt": "\n".join([*self.constraints, *placeholders]),
            "overrides.txt": "\n".join(self.overrides),
            "pylock.toml": tomli_w.dumps({"lock-version": "1.0", "created-by": "torchmatrix", "packages": packages}),
            "requirements.in": "\n".join(self.requirements),
        }
        for name, text in texts.items():
            (folder / name).write_text(text, encoding="utf-8")
        flags = ("--constraints", "--overrides", "--output-file", "--")
        arguments: list[str | Path] = [
            word for flag, name in zip(flags, texts, strict=True) for word in (flag, folder / name)
        ]
        return [*arguments, write_homes(folder, self.homes)] if self.homes else arguments


def excluded(names: list[str], dependents: Collection[str]) -> list[Table]:
    """For uv's `exclude-dependencies`: it ignores what those dependents ask of these packages."""
    return [{"package": {"name": dependent}, "dependencies": names} for dependent in sorted(dependents) if names]


def sources_table(homes: Mapping[str, IndexUrl]) -> Table:
    """For `tool.uv`, which is the only place where uv can be told one package's index."""
    labels = {index: index.name or f"source-{number}" for number, index in enumerate(dict.fromkeys(homes.values()), 1)}
    entries = [
        {**(index.options or {}), "name": label, "url": index.url, "explicit": True} for index, label in labels.items()
    ]
    return {"sources": {name: {"index": labels[index]} for name, index in homes.items()}, "index": entries}


def without_dates(homes: Mapping[str, IndexUrl]) -> list[str]:
    """A mirror of PyTorch's index gives no upload times, though other indexes date its packages."""
    return [f"--exclude-newer-package={name}=false" for name, index in homes.items() if index.for_builds]


def write_homes(folder: Path, homes: Mapping[str, IndexUrl]) -> Path:
    """A project that requires each package from its index. It may hold passwords, so the folder must be private."""
    signed = {
        n: dataclasses.replace(one, url=with_login(one.url, given_login(one)), name=None) for n, one in homes.items()
    }
    table = sources_table(signed)
    project = {
        "project": {"name": PROJECT, "version": "0", "dependencies": list(homes)},
        "tool": {"uv": table},
    }
    path = folder / "pyproject.toml"
    path.write_text(tomli_w.dumps(project), encoding="utf-8")
    return path


def _write_placeholder(folder: Path, name: str, version: str) -> Path:
    """A wheel with nothing in it."""
    stem = f"{name.replace('-', '_')}-{version}"
    path = folder / f"{stem}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr(f"{stem}.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        wheel.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{stem}.dist-info/RECORD", "")
    return path
