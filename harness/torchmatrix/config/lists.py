"""Commas and dashes, where they belong to a value and where they do not."""

import re


def split_commas(text: str) -> list[str]:
    """Splits a list of values: `1.11,1.12` is two, and `>=2.5,<2.8` is one."""
    values: list[str] = []
    for part in filter(None, map(str.strip, text.split(","))):
        if values and re.match(r"[<>!~]", part) and re.search(r"[<>!~]", values[-1]):
            values[-1] += f",{part}"
        else:
            values.append(part)
    return values


def flag_words(flag: str, value: str) -> list[str]:
    """A flag and its value as words of a command line, on which a leading dash would start another flag."""
    return [f"{flag}={value}"] if value.startswith("-") else [flag, value]
