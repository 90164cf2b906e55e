"""Plain torch. There is nothing to export, so the cell runs the model as it stands."""

from __future__ import annotations

from typing import Any

BACKEND = {"title": "eager torch", "runs_on_torch": True}


def route(options: dict[str, Any]) -> str:
    return "eager"
