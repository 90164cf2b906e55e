"""The kinds of value that a back end's option can have."""

import contextlib
import re
from typing import Any, Literal

from torchmatrix.config.lists import split_commas
from torchmatrix.core.errors import suggest

OptionKind = Literal["integer", "boolean", "text", "dimensions"] | list[str]
DIMENSIONS = ("batch", "sequence", "height", "width")
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def parse_option(name: str, kind: OptionKind, value: Any) -> Any:
    if kind == "dimensions":
        return _dimensions(name, value)
    if not isinstance(value, str) or not value:
        raise ValueError(f"`{name}` takes one value, not {value!r}. List the back end once for each.")
    if kind == "integer":
        with contextlib.suppress(ValueError):
            return int(value)
        raise ValueError(f"`{name}` must be a whole number, not {value!r}.")
    if kind == "boolean":
        if value.lower() not in _BOOLEANS:
            raise ValueError(f"`{name}` must be true or false, not {value!r}.")
        return _BOOLEANS[value.lower()]
    if kind == "text":
        return value
    written = re.sub(r"^(?:fp?|(b)f)(\d\d)$", r"\1float\2", value.lower())
    for choice in kind:
        if choice.lower() in (value.lower(), written):
            return choice
    raise ValueError(f"`{name}` cannot be {value!r}. {suggest(value, kind)}")


def _dimensions(name: str, value: Any) -> list[str]:
    words = [str(word).lower() for word in (value if isinstance(value, list) else split_commas(str(value)))]
    for word in words or [""]:
        if word not in DIMENSIONS and not re.fullmatch(r"[0-7]", word):
            raise ValueError(f"`{name}` takes {', '.join(DIMENSIONS)} or the numbers of axes, not {word!r}.")
    return list(dict.fromkeys(words))
