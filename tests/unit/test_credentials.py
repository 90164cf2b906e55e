import pytest

from torchmatrix.core.credentials import without_secrets


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("GET https://me:pw@host/x failed", "GET https://host/x failed"),
        ("https://host/x?a=1&X-Amz-Signature=abc&b=2", "https://host/x?a=1&X-Amz-Signature=[hidden]&b=2"),
        ("ssh://pi@lab and git+ssh://me:pw@host/x", "ssh://pi@lab and git+ssh://host/x"),
        ("bearer s3cr3t-token", "bearer [hidden]"),
        ("in/the/url or in%2Fthe%2Furl", "[hidden] or [hidden]"),
        ("true parallel, /dev/null", "true parallel, /dev/null"),
    ],
)
def test_what_is_hidden(monkeypatch, text, shown):
    variables = {"HF_TOKEN": "s3cr3t-token", "PIP_INDEX_URL": "https://me:in%2Fthe%2Furl@host"}
    variables |= {"USE_TOKEN": "true", "TOKENIZERS_MODE": "parallel", "SSH_KEY_FILE": "/dev/null"}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert without_secrets(text) == shown
