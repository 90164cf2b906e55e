"""Commas, where they separate values and where they belong to one."""

import re


def split_commas(text: str) -> list[str]:
    """`1.11,1.12` is two values; `>=2.5,<2.8` is one."""
    values: list[str] = []
    for part in filter(None, map(str.strip, text.split(","))):
        if values and re.match(r"[<>!~]", part) and re.search(r"[<>!~]", values[-1]):
            values[-1] += f",{part}"
        else:
            values.append(part)
    return values
