import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.version import Version

from torchmatrix.core.versions import VersionSpec

VERSIONS = [Version(text) for text in ["1.1.0", "1.10.2", "1.12.0", "1.12.1", "2.0", "2.5.0", "2.5.0+cpu"]]


@pytest.mark.parametrize(
    ("text", "chosen"),
    [
        ("1.1", ["1.1.0"]),
        ("1.10", ["1.10.2"]),
        ("1", ["1.12.1"]),
        ("2.0.0", ["2.0"]),
        ("Latest", ["2.5.0"]),
        ("2.5.0+cpu", ["2.5.0+cpu"]),
        ("<2", ["1.12.1"]),
        (">= 1.12", ["1.12.1", "2.0", "2.5.0"]),
        ("3", []),
    ],
)
def test_choosing(text, chosen):
    assert list(map(str, VersionSpec.parse(text).choose(VERSIONS))) == chosen


@given(st.text("0123456789.<>=!~*,+vx latest", max_size=8))
def test_any_text_is_a_usable_version_or_a_plain_refusal(text):
    spec = None
    with contextlib.suppress(ValueError):
        spec = VersionSpec.parse(text)
    assert spec is None or set(spec.choose(VERSIONS)) <= set(VERSIONS)
