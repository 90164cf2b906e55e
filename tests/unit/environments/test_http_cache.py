import base64

import pytest

from torchmatrix.environments.toolbox import Toolbox

AS_PYPI_SENDS = {"ETag": "{etag}", "Cache-Control": "max-age=600, public", "Date": "Fri, 01 Jan 2100 00:00:00 GMT"}


def releases():
    return [str(release.version) for release in Toolbox(print).index.project("kit").releases]


@pytest.fixture
def index(empty_index):
    empty_index.cache_headers = dict(AS_PYPI_SENDS)
    empty_index.publish("kit", "1.0", "2024-01-01")
    return empty_index


def test_an_unchanged_page_is_not_fetched_again_and_a_new_release_is_seen_at_once(index):
    assert releases() == releases() == ["1.0"]
    index.publish("kit", "1.1", "2024-02-01")
    assert releases() == ["1.0", "1.1"]
    assert [status for _, status in index.answered] == [200, 304, 200]


@pytest.mark.parametrize(
    "damage", [lambda content: b"", lambda content: content[: len(content) // 2], lambda content: b"cc=4,\x80"]
)
def test_a_damaged_page_is_fetched_whole(index, tmp_path, damage):
    releases()
    for path in (tmp_path / "store" / "answers" / "http").rglob("*"):
        if path.is_file():
            path.write_bytes(damage(path.read_bytes()))
    assert (releases(), index.answered[-1][1]) == (["1.0"], 200)


def test_a_cache_that_cannot_be_written_costs_nothing(index, tmp_path):
    (tmp_path / "store" / "answers").mkdir(parents=True)
    (tmp_path / "store" / "answers" / "http").write_text("in the way")
    assert releases() == ["1.0"]


def test_no_password_is_stored(index, tmp_path, monkeypatch):
    index.password, index.cache_headers["Vary"] = "hunter2", "Authorization"
    index.cache_headers["Set-Cookie"] = "session=hunter2"
    monkeypatch.setenv("UV_DEFAULT_INDEX", f"http://me:hunter2@{index.host}/simple")
    assert releases() == releases() == ["1.0"]
    stored = b"".join(path.read_bytes() for path in (tmp_path / "store").rglob("*") if path.is_file())
    assert b"kit-1.0" in stored and b"hunter2" not in stored and base64.b64encode(b"me:hunter2") not in stored
