"""The user's index settings, followed all the way to an install."""

import subprocess
import sys

import pytest

from support.index_server import IndexServer, wheel_bytes
from torchmatrix.core.errors import HarnessError
from torchmatrix.environments.index.settings import read_index_settings
from torchmatrix.environments.stack import Stack
from torchmatrix.environments.toolbox import Toolbox

PYTHON = "{}.{}".format(*sys.version_info)


def installed_torch(version="5.0"):
    tools = Toolbox(print)
    interpreter = tools.interpreters.obtain(PYTHON)
    lock = tools.locker.lock(Stack((("torch", version),), ("torch",), None, "today"), interpreter.version)
    with tools.store.use(lock, interpreter) as python:
        return subprocess.check_output([python, "-c", "import torch; print(torch.__version__)"], text=True).strip()


@pytest.fixture
def private(no_settings):
    server = IndexServer()
    server.publish("torch", "5.0", "2020-01-01")
    yield server
    server.close()


def pip_conf(monkeypatch, tmp_path, text):
    (tmp_path / "pip.conf").write_text(f"[global]\n{text}")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))


def test_pips_index_with_a_password(private, monkeypatch, tmp_path):
    private.password = "s3cret"
    pip_conf(monkeypatch, tmp_path, f"index-url = http://me:s3cret@{private.host}/simple")
    assert installed_torch() == "5.0"


def test_a_named_index_in_pyproject(private, monkeypatch, tmp_path):
    private.password = "s3cret"
    monkeypatch.delenv("UV_NO_CONFIG")
    monkeypatch.setenv("UV_INDEX_MY_TEAM_USERNAME", "me")
    monkeypatch.setenv("UV_INDEX_MY_TEAM_PASSWORD", "s3cret")
    (tmp_path / "pyproject.toml").write_text(
        f'[tool.uv]\noverride-dependencies = ["torch==9"]\n'
        f'[[tool.uv.index]]\nname = "my-team"\nurl = "{private.url}"\ndefault = true'
    )
    assert installed_torch() == "5.0"


def test_pips_proxy(private, monkeypatch, tmp_path):
    pip_conf(monkeypatch, tmp_path, f"index-url = http://index.invalid/simple\nproxy = http://{private.host}")
    assert installed_torch() == "5.0"


def test_pips_extra_index_on_disk_is_merged(private, monkeypatch, tmp_path):
    folder = tmp_path / "simple" / "torch"
    folder.mkdir(parents=True)
    for version in ("5.0+cpu", "6.0"):
        (folder / f"torch-{version}-py3-none-any.whl").write_bytes(wheel_bytes("torch", version, "py3-none-any", [], 0))
    (folder / "index.html").write_text("".join(f'<a href="{w.name}">{w.name}</a>' for w in folder.iterdir()))
    pip_conf(monkeypatch, tmp_path, f"index-url = {private.url}\nextra-index-url = {folder.parent.as_uri()}")
    assert [installed_torch(version) for version in ("5.0", "5.0+cpu", "6.0")] == ["5.0", "5.0+cpu", "6.0"]


def test_pips_certificates_reach_uv(no_settings, monkeypatch, tmp_path):
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    pip_conf(monkeypatch, tmp_path, "cert = /certs/ca.pem\nclient-cert = /certs/me.pem\ntrusted-host = mirror")
    variables = read_index_settings().uv_variables()
    assert [variables[name] for name in ("SSL_CERT_FILE", "SSL_CLIENT_CERT", "UV_INSECURE_HOST")] == [
        "/certs/ca.pem",
        "/certs/me.pem",
        "mirror",
    ]


def test_a_refused_password_is_an_error_that_does_not_show_it(private, monkeypatch):
    private.password = "s3cret"
    monkeypatch.setenv("UV_DEFAULT_INDEX", f"http://me:hunter2@{private.host}/simple")
    with pytest.raises(HarnessError, match=r"401.*\nGive the index a login") as raised:
        installed_torch()
    assert "hunter2" not in str(raised.value)
