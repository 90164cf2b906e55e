"""Reads known_failures.toml. It adds advice, and never a verdict."""

import re
import tomllib
from functools import cache
from pathlib import Path
from typing import Any

from torchmatrix.records.cell import CellResult


@cache
def known_failures() -> list[dict[str, Any]]:
    return list(tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))["failure"])


def advice_for(cell: CellResult) -> list[str]:
    return [
        f"{entry['remedy']} See {entry['link']}" if "link" in entry else entry["remedy"]
        for entry in known_failures()
        if cell.failed
        and cell.backend in entry.get("backends", [cell.backend])
        and re.search(entry["message"], cell.message or "")
    ]
