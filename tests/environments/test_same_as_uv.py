"""Whatever we read of uv's settings, we must end up where plain uv does with the same ones."""

import os
import ssl
import subprocess
import sys
from pathlib import Path

import pytest
import trustme
import uv

from support.index_server import IndexServer, wheel_bytes
from support.runs import write_files
from torchmatrix.core.credentials import without_secrets
from torchmatrix.core.errors import HarnessError, UsageError
from torchmatrix.environments.stack import Stack
from torchmatrix.environments.toolbox import Toolbox

PYTHON = "{}.{}".format(*sys.version_info)
PASSWORD = "s3cret/of, mine"
USER, SYSTEM, PROJECT = "home/uv/uv.toml", "etc/uv/uv.toml", "project/pyproject.toml"
A_PROJECT = '[project]\nname = "mine"\nversion = "1"\n'


@pytest.fixture
def serve(no_settings, monkeypatch, tmp_path):
    """Makes an index that has one version of `kit`."""
    for name in ("UV_NO_CONFIG", "SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE"):
        monkeypatch.delenv(name, raising=False)
    places = {"XDG_CONFIG_HOME": "home", "XDG_CONFIG_DIRS": "etc", "XDG_DATA_HOME": "data", "NETRC": "netrc"}
    for name, place in places.items():
        monkeypatch.setenv(name, str(tmp_path / place))
    write_files(tmp_path, {PROJECT: A_PROJECT, SYSTEM: ""})
    monkeypatch.chdir(tmp_path / "project")
    servers = []

    def make(version, tls=None):
        servers.append(IndexServer(tls))
        servers[-1].publish("kit", version, "2020-01-01")
        return servers[-1]

    yield make
    for server in servers:
        server.close()


def plain_uv(*options):
    command = [uv.find_uv_bin(), "pip", "compile", "-", "--no-cache", "--no-header", "--no-annotate", *options]
    done = subprocess.run([*command, "--python", sys.executable], input="kit", capture_output=True, text=True)
    return done.stdout.strip().removeprefix("kit==") or None


def agreed_version():
    """The `kit` that our own client lists, that we lock, and that plain uv takes. None if all are refused."""
    tools, listed, locked = Toolbox(print), None, None
    try:
        listed = str(tools.index.project("kit").releases[-1].version)
        locked = tools.locker.lock(Stack((), ("kit",), None, "today"), PYTHON).packages["kit"]
    except HarnessError as error:
        print(error)
    assert listed == locked == plain_uv()
    return locked


def entry(url, table="index", **keys):
    return f'[[{table}]]\nurl = "{url}"\n' + "".join(f"{k.replace('_', '-')} = {v}\n" for k, v in keys.items())


def in_project(url, **keys):
    return A_PROJECT + entry(url, "tool.uv.index", **keys)


def test_a_projects_index_comes_before_the_companys_and_hides_nothing(serve, tmp_path):
    public, company, team = serve("9.0"), serve("2.0"), serve("3.0")
    files = {SYSTEM: entry(public.url, default="true"), USER: entry(company.url), PROJECT: in_project(team.url)}
    write_files(tmp_path, files)
    assert agreed_version() == "3.0"
    team.projects.clear()
    assert agreed_version() == "2.0"
    assert not public.answered


@pytest.mark.parametrize(
    ("files", "version"),
    [
        ({USER: 'extra-index-url = ["ONE"]', PROJECT: '[tool.uv]\nextra-index-url = ["EMPTY"]'}, "1.0"),
        ({USER: entry("ONE"), PROJECT: '[tool.uv.pip]\nextra-index-url = ["TWO"]'}, "1.0"),
        ({USER: '[pip]\nindex-url = "ONE"', PROJECT: '[tool.uv]\nindex-url = "TWO"', SYSTEM: ""}, "1.0"),
        ({USER: entry("ONE", name='"x"'), PROJECT: in_project("EMPTY", name='"x"')}, "9.0"),
        ({USER: entry("ONE", name='"x"'), PROJECT: in_project("TWO", name='"x"', explicit="true")}, "9.0"),
        ({USER: entry("ONE", default="true"), PROJECT: in_project("TWO", default="true")}, "2.0"),
        ({USER: entry("ONE"), PROJECT: in_project("TWO", name='"x"', default="true", explicit="true")}, "1.0"),
        ({USER: entry("ONE"), PROJECT: '[tool.uv]\nindex-strategy = "unsafe-best-match"'}, "9.0"),
        ({"project/uv.toml": entry("ONE"), PROJECT: in_project("TWO")}, "1.0"),
        ({"uv.toml": entry("ONE")}, "1.0"),
        ({"uv.toml": entry("ONE"), PROJECT: "[tool.uv]"}, "9.0"),
        (
            {
                "pyproject.toml": '[tool.uv.workspace]\nmembers = ["pro*"]\n' + entry("ONE", "tool.uv.index"),
                PROJECT: in_project("TWO"),
            },
            "1.0",
        ),
    ],
)
def test_the_files_are_found_and_merged(serve, tmp_path, files, version):
    servers = {"ONE": serve("1.0"), "TWO": serve("2.0"), "EMPTY": serve("0"), "PUBLIC": serve("9.0")}
    servers["EMPTY"].projects.clear()
    for name, text in ({SYSTEM: 'index-url = "PUBLIC"'} | files).items():
        for word, server in servers.items():
            text = text.replace(word, server.url)
        write_files(tmp_path, {name: text})
    assert agreed_version() == version


def test_variables_come_before_files_and_a_named_file_replaces_the_others(serve, tmp_path, monkeypatch):
    one, two, three = serve("1.0"), serve("2.0"), serve("3.0")
    write_files(tmp_path, {USER: entry(one.url, default="true"), "project/ci.toml": entry(two.url, default="true")})
    monkeypatch.setenv("UV_CONFIG_FILE", "ci.toml")
    assert agreed_version() == "2.0"
    monkeypatch.setenv("UV_INDEX_URL", three.url)
    assert agreed_version() == "3.0"


def test_a_flat_index_lies_beside_the_file_that_names_it(serve, tmp_path):
    public = serve("9.0")
    write_files(tmp_path, {USER: entry("wheels", format='"flat"') + entry(public.url, default="true")})
    (folder := tmp_path / "home" / "uv" / "wheels").mkdir()
    for name, version in [("kit", "1.0"), ("other", "5.0")]:
        (folder / f"{name}-{version}-py3-none-any.whl").write_bytes(wheel_bytes(name, version, "py3-none-any", [], 0))
    assert agreed_version() == "1.0"


def test_a_refusal_ends_the_search_unless_its_entry_says_otherwise(serve, tmp_path):
    public, company = serve("9.0"), serve("2.0")
    company.password, company.refusal_status = PASSWORD, 403
    write_files(tmp_path, {USER: entry(public.url, default="true"), PROJECT: in_project(company.url)})
    assert (agreed_version(), public.answered) == (None, [])
    write_files(tmp_path, {PROJECT: in_project(company.url, ignore_error_codes=[403])})
    assert agreed_version() == "9.0"


def test_a_proxy_in_a_file_is_used_but_for_the_hosts_that_need_none(serve, tmp_path):
    proxy, direct = serve("1.0"), serve("2.0")
    settings = f'[tool.uv]\nhttp-proxy = "http://{proxy.host}"\nno-proxy = ["127.0.0.1"]\n'
    write_files(tmp_path, {PROJECT: f'{settings}index-url = "http://index.invalid/simple"'})
    assert agreed_version() == "1.0"
    write_files(tmp_path, {PROJECT: f'{settings}index-url = "{direct.url}"'})
    assert agreed_version() == "2.0"


@pytest.mark.parametrize("text", ["[[index]]\nname = 'x'", "extra-index-url = 'wheels'", "index = 3"])
def test_an_unreadable_index_setting_names_its_file(serve, tmp_path, text):
    write_files(tmp_path, {USER: text})
    with pytest.raises(UsageError, match=r"uv\.toml has an index setting"):
        Toolbox(print)


@pytest.fixture
def locked_index(serve):
    server = serve("1.0")
    server.password = PASSWORD
    return server


@pytest.fixture
def keyring(locked_index, tmp_path, monkeypatch):
    """A `keyring` command that knows the index's host."""
    script = f"""#!/bin/sh
[ "$2" = {locked_index.host} ] || exit 1
case "$3" in me) ;; --mode) echo me ;; *) exit 1 ;; esac
echo '{PASSWORD}'
"""
    write_files(tmp_path, {"bin/keyring": script})
    (tmp_path / "bin" / "keyring").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)


@pytest.mark.parametrize(
    ("provider", "user", "keys", "version"),
    [
        ("subprocess", "me@", {}, "1.0"),
        ("subprocess", "", {"authenticate": '"always"'}, "1.0"),
        ("subprocess", "", {}, None),
        ("subprocess", "you@", {}, None),
        ("disabled", "me@", {}, None),
    ],
)
def test_a_keyring(locked_index, keyring, tmp_path, provider, user, keys, version):
    index = entry(f"http://{user}{locked_index.host}/simple", "tool.uv.index", default="true", **keys)
    write_files(tmp_path, {PROJECT: f'[tool.uv]\nkeyring-provider = "{provider}"\n{index}'})
    assert agreed_version() == version


def test_a_keyrings_password_is_neither_stored_nor_shown(locked_index, keyring, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("UV_KEYRING_PROVIDER", "subprocess")
    monkeypatch.setenv("UV_DEFAULT_INDEX", f"company={locked_index.url}")
    monkeypatch.setenv("UV_INDEX_COMPANY_USERNAME", "me")
    with caplog.at_level("DEBUG"):
        assert agreed_version() == "1.0"
    stored = b"".join(path.read_bytes() for path in (tmp_path / "store").rglob("*") if path.is_file())
    assert b"kit-1.0" in stored and b"s3cret" not in stored
    assert "keyring get" in caplog.text and "s3cret" not in caplog.text + without_secrets(PASSWORD)


@pytest.mark.parametrize("status", [401, 404])
def test_a_login_that_uv_has_stored(serve, locked_index, tmp_path, status):
    locked_index.refusal_status = status
    write_files(tmp_path, {USER: entry(locked_index.url) + entry(serve("9.0").url, default="true")})
    login = ["auth", "login", locked_index.url, "--username", "me", "--password", PASSWORD]
    subprocess.run([uv.find_uv_bin(), *login], check=True)
    assert agreed_version() == "1.0"


def test_netrc_serves_unless_the_address_has_a_password(locked_index, tmp_path, monkeypatch):
    locked_index.password = "s3cret"
    write_files(tmp_path, {"netrc": "machine 127.0.0.1 login me password s3cret"})
    monkeypatch.setenv("UV_DEFAULT_INDEX", locked_index.url)
    assert agreed_version() == "1.0"
    locked_index.password = "rotated"
    monkeypatch.setenv("UV_DEFAULT_INDEX", f"http://me:rotated@{locked_index.host}/simple")
    assert agreed_version() == "1.0"


@pytest.fixture
def tls(serve, tmp_path, monkeypatch):
    """The context of the default index, whose authority is in certs/company.crt."""
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.configure_trust(context)
    write_files(tmp_path, {"certs/company.crt": authority.cert_pem.bytes().decode(), "certs/README": "none here"})
    trustme.CA().cert_pem.write_to_path(tmp_path / "other.pem")
    authority.issue_cert("me").private_key_and_cert_chain_pem.write_to_path(tmp_path / "me.pem")
    monkeypatch.setenv("UV_DEFAULT_INDEX", serve("1.0", context).url)
    return context


@pytest.mark.parametrize(
    ("variables", "version"),
    [
        ({}, None),
        ({"UV_SYSTEM_CERTS": "1"}, None),
        ({"UV_SYSTEM_CERTS": "1", "SSL_CERT_DIR": "{}/certs"}, "1.0"),
        ({"SSL_CERT_DIR": "{0}/missing:{0}/certs"}, "1.0"),
        ({"SSL_CERT_FILE": "{}/certs/company.crt"}, "1.0"),
        ({"SSL_CERT_FILE": "{}/other.pem", "SSL_CERT_DIR": "{}/certs"}, "1.0"),
        ({"SSL_CERT_FILE": "{}/other.pem", "REQUESTS_CA_BUNDLE": "{}/certs/company.crt"}, None),
        ({"UV_INSECURE_HOST": "https://127.0.0.1"}, "1.0"),
        ({"UV_INSECURE_HOST": "127.0.0.1:1"}, None),
    ],
)
def test_certificates(tls, tmp_path, monkeypatch, variables, version):
    for name, value in variables.items():
        monkeypatch.setenv(name, value.format(tmp_path))
    assert agreed_version() == version


def test_a_client_certificate(tls, tmp_path, monkeypatch):
    tls.verify_mode = ssl.CERT_REQUIRED
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path / "certs"))
    assert agreed_version() is None
    monkeypatch.setenv("SSL_CLIENT_CERT", str(tmp_path / "me.pem"))
    assert agreed_version() == "1.0"


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the system's store is not OpenSSL's")
def test_the_systems_store_is_trusted_only_when_uv_is_told_to(tls, tmp_path, monkeypatch):
    """A test cannot add to the real store, so uv has no part in this one."""
    company = str(tmp_path / "certs" / "company.crt")
    monkeypatch.setattr(ssl.SSLContext, "set_default_verify_paths", lambda self: self.load_verify_locations(company))
    with pytest.raises(HarnessError, match=r"CERTIFICATE_VERIFY_FAILED.*\nSet UV_SYSTEM_CERTS=1"):
        Toolbox(print).index.project("kit")
    Path("uv.toml").write_text("system-certs = true")
    tools = Toolbox(print)
    assert tools.index.project("kit").releases and tools.index.configured.uv_variables()["UV_SYSTEM_CERTS"] == "1"


@pytest.mark.parametrize("time", ["2021-03-01T23:30:00-02:00", "2021-03-02T00:00:00.123456Z", "2021-03-02", "soon"])
def test_upload_times_in_html(serve, monkeypatch, time):
    server = serve("1.0")
    server.html = True
    server.publish("kit", "2.0", "")
    server.projects["kit"][-1]["upload-time"] = time
    monkeypatch.setenv("UV_DEFAULT_INDEX", server.url)
    releases = Toolbox(print).index.project("kit").releases
    for day in ("2021-03-01", "2021-03-02"):
        ours = [str(release.version) for release in releases if release.day and str(release.day) <= day]
        assert ours[-1] == plain_uv("--exclude-newer", f"{day}T23:59:59.999Z")
