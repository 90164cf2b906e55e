"""Reads the pylock.toml that uv resolves to, and writes the one that it starts from."""

import tomllib
from collections.abc import Iterable
from datetime import date
from typing import Any

from torchmatrix.environments.stack import Lock


def read_pylock(text: str, python: str, uv_options: list[str], day: date | None, notes: list[str]) -> Lock:
    entries = {entry["name"]: entry for entry in tomllib.loads(text)["packages"]}
    return Lock(
        python=python,
        packages={name: entry.get("version", "0") for name, entry in entries.items()},
        files={name: sorted(_hash(f) or str(f) for f in _files(entry)) for name, entry in entries.items()},
        download_bytes={name: max(f.get("size", 0) for f in _files(entry)) for name, entry in entries.items()},
        requirements=list(map(_requirement, entries.values())),
        uv_options=uv_options,
        day=day,
        notes=notes,
        from_source=tuple(name for name, entry in entries.items() if "sdist" in entry and "wheels" not in entry),
    )


def spell_pylock(packages: Iterable[tuple[str, str]]) -> str:
    entries = "".join(f'[[packages]]\nname = "{name}"\nversion = "{version}"\n' for name, version in packages)
    return f'lock-version = "1.0"\ncreated-by = "torchmatrix"\n{entries or "packages = []"}'


def _files(entry: dict[str, Any]) -> list[dict[str, Any]]:
    return entry.get("wheels") or [entry.get("sdist") or entry.get("archive") or entry.get("vcs") or {}]


def _hash(file: dict[str, Any]) -> str | None:
    found: str | None = file.get("hashes", {}).get("sha256")
    return found


def _requirement(entry: dict[str, Any]) -> str:
    """By name, not from the pylock's URLs: uv downloads those afresh from a mirror without cache headers."""
    name = entry["name"]
    if origin := entry.get("vcs") or entry.get("archive"):
        url = f"git+{origin['url']}@{origin['commit-id']}" if "vcs" in entry else origin["url"]
        return f"{name} @ {url}" + (f"#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else "")
    hashes = list(map(_hash, _files(entry)))
    return " ".join([f"{name}==={entry['version']}", *(f"--hash=sha256:{h}" for h in hashes if all(hashes))])
