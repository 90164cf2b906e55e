"""Input shapes, in the spellings of trtexec, tvmc, Polygraphy, pnnx and Python."""

import math
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass

from torchmatrix.core.errors import suggest

MOST_VALUES = 500_000_000
MOST_AXES = 8
LONGEST_TEXT = 10_000
EXAMPLES = "1,3,224,224 or 'ids:[1,128]:int64:0..999 mask:[1,128]:int64:1..1'"
INTEGER_RANGES = {
    "bool": (0, 1),
    "uint8": (0, 255),
    **{f"int{bits}": (-(2 ** (bits - 1)), min(2 ** (bits - 1) - 1, 2**62)) for bits in (8, 16, 32, 64)},
}
_FLOATS = ("float16", "bfloat16", "float32", "float64", "complex64", "complex128")
_DTYPES = {
    **{name: name for name in (*INTEGER_RANGES, *_FLOATS)},
    **{f"{short}{bits}": f"float{bits}" for short in ("f", "fp") for bits in (16, 32, 64)},
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    "half": "float16",
    "float": "float32",
    "double": "float64",
    "bf16": "bfloat16",
    "int": "int32",
    "long": "int64",
    "u8": "uint8",
}
_NUMBER = r"-?\d+(?:\.\d+)?(?:e[-+]?\d+)?"
_INPUT = re.compile(
    r"(?:(?P<name>[A-Za-z_][\w./]*)(?:[:=]|(?=[\[(])))?"
    r"(?:\[(?P<square>[^][()]*)\]|\((?P<round>[^][()]*)\)"
    r"|(?P<bare>-?\d+(?:x-?\d+)+|-?\d+(?:,-?\d+)*,?(?=$|[ ;:@])|\d+(?:,\d+)*))"
    r"(?:[:@]?(?P<dtype>[A-Za-z][A-Za-z\d]*))?"
    rf"(?::(?P<low>{_NUMBER})\.\.(?P<high>{_NUMBER}))?"
    r"(?:[ ,;]+|$)",
    re.ASCII,
)


@dataclass(frozen=True)
class InputShape:
    shape: tuple[int, ...]
    dtype: str = "float32"
    name: str | None = None
    low: float | None = None  # both ends are included; floats without a range are standard normal
    high: float | None = None

    def __str__(self) -> str:
        parts = [self.name, f"[{','.join(map(str, self.shape))}]", self.dtype if self.dtype != "float32" else None]
        return ":".join(filter(None, [*parts, None if self.low is None else f"{self.low}..{self.high}"]))


def spell(shapes: Iterable[InputShape]) -> str:
    return " ".join(map(str, shapes))


def parse_shapes(value: object) -> tuple[InputShape, ...]:
    """Reads shapes from text, or from the lists and keys that YAML makes of it."""
    typed = _as_text(value)
    if len(typed) > LONGEST_TEXT:
        raise ValueError(f"The shapes are longer than {LONGEST_TEXT:,} characters.")
    text, matches, position = _normalised(typed), [], 0
    while match := _INPUT.match(text, position):
        matches.append(match)
        position = match.end()
    if position < len(text) or not matches:
        raise ValueError(f"Cannot read the shapes {typed!r}. Write them like {EXAMPLES}.")
    if sum((match["bare"] or "").isdigit() and not match["name"] for match in matches) > 1:
        raise ValueError(f"{typed!r} may be one shape or several. Join sizes with commas, and bracket each shape.")
    shapes = tuple(map(_input, matches))
    names = [shape.name for shape in shapes if shape.name]
    if len(set(names)) < len(names):
        raise ValueError(f"{typed!r} names one input twice.")
    if sum(math.prod(shape.shape) for shape in shapes) > MOST_VALUES:
        raise ValueError(f"These shapes hold more than {MOST_VALUES:,} values, which is the limit.")
    return shapes


def _as_text(value: object) -> str:
    if isinstance(value, dict):
        return " ".join(f"{name}:{_as_text(item)}" for name, item in value.items())
    if isinstance(value, list):
        sizes = all(isinstance(item, str) and re.fullmatch(r"-?\d+|\?|None|[A-Za-z_]+", item) for item in value)
        return f"[{','.join(value)}]" if sizes and value else " ".join(map(_as_text, value))
    return str(value or "")


def _normalised(typed: str) -> str:
    text = " ".join(unicodedata.normalize("NFKC", typed).split())
    text = re.sub(r"torch\.Size\((\[[^]]*\])\)", r"\1", text)
    text = re.sub(r"torch\.|[{}'\"\u2018\u2019\u201c\u201d]", "", text)
    unbracketed = re.sub(r"\[[^]]*\]|\([^)]*\)", "", text)
    if re.search(r"(?<![x\d])\d+,\d+, \d|\d, \d+,\d", unbracketed):
        raise ValueError(f"{typed!r} may be one shape or several. Put each shape in brackets.")
    text = re.sub(r"(?<=\d) ?[X\u00d7*] ?(?=\d)|(?<=\d) x (?=\d)", "x", text)
    text = re.sub(r" ?([,:=@;]) ?", r"\1", text).strip()
    return re.sub(r"^[\[(] ?([\[(].*[\])]),? ?[\])]$", r"\1", text)  # a list of shapes


def _input(match: re.Match[str]) -> InputShape:
    sizes = [size for size in re.split(r"[,x ]", match["square"] or match["round"] or match["bare"] or "") if size]
    if not all(re.fullmatch(r"0*[1-9]\d{0,11}", size, re.ASCII) for size in sizes):
        raise ValueError(
            f"Each size in {match[0].strip(' ,;')} must be a whole number from 1. For a size that varies, "
            "give one example of it, and set `dynamic` on the back end."
        )
    if len(sizes) > MOST_AXES:
        raise ValueError(f"{match[0].strip(' ,;')} has more than {MOST_AXES} axes. Put each shape in brackets.")
    written = (match["dtype"] or "float32").lower()
    if written not in _DTYPES:
        raise ValueError(f"There is no dtype `{written}`. {suggest(written, set(_DTYPES.values()))}")
    dtype = _DTYPES[written]
    return InputShape(tuple(map(int, sizes)), dtype, match["name"], *_range(match["low"], match["high"], dtype))


def _range(low: str | None, high: str | None, dtype: str) -> tuple[float | None, float | None]:
    if low is None or high is None:
        # 0 and 1 are valid as token ids, class labels and masks alike.
        return (0, 255 if dtype == "uint8" else 1) if dtype in INTEGER_RANGES else (None, None)
    first, last = (int(end) if re.fullmatch(r"-?\d{1,19}", end) else float(end) for end in (low, high))
    least, most = INTEGER_RANGES.get(dtype, (-1e30, 1e30))
    if not least <= first <= last <= most or (dtype in INTEGER_RANGES and float in (type(first), type(last))):
        raise ValueError(f"{low}..{high} is not a range of {dtype}. Write the lowest value, then the highest.")
    return first, last
