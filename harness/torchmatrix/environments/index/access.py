"""Reaches a private index as uv does: with the same logins, and trusting the same certificates."""

import base64
import contextlib
import functools
import json
import os
import re
import ssl
import subprocess
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

import certifi
import truststore
import uv
from requests.utils import get_netrc_auth

from torchmatrix.core.credentials import remember_secrets_in, without_credentials
from torchmatrix.core.processes import run_tool
from torchmatrix.environments.index.settings import IndexSettings, IndexUrl

Login = tuple[str, str]


class Logins:
    """Finds the user name and password for an index, in the places and the order in which uv does."""

    def __init__(self, *, uses_keyring: bool) -> None:
        self._uses_keyring = uses_keyring
        self._looked_up: dict[IndexUrl, Login | None] = {}

    def known(self, index: IndexUrl) -> Login | None:
        """The login to send at once. A user name alone may be a token."""
        user, password = given_login(index)
        if user or index.option("authenticate") == "always":
            self.look_up(index)
        return self._looked_up.get(index) or ((user, password) if user or password else None)

    def look_up(self, index: IndexUrl) -> bool:
        """Looks for a stored login, and says whether it found a new one. A keyring is slow, so it is asked once."""
        user, password = given_login(index)
        if password or index in self._looked_up or index.option("authenticate") == "never":
            return False
        url = without_credentials(index.url)
        login = _from_netrc(url, user) or _from_uv(url, user)
        if not login and self._uses_keyring and (user or index.option("authenticate") == "always"):
            login = _from_keyring(url, user)
        self._looked_up[index] = login
        remember_secrets_in(with_login(url, login))
        return bool(login)


def with_login(url: str, login: Login | None) -> str:
    user_info = ":".join(quote(part, safe="") for part in login).removesuffix(":") + "@" if login and any(login) else ""
    return without_credentials(url).replace("://", f"://{user_info}", 1)


def given_login(index: IndexUrl) -> Login:
    name = re.sub(r"\W", "_", index.name or "").upper()
    for prefix in ("UV_INDEX", "POETRY_HTTP_BASIC") if name else ():
        user, password = (os.environ.get(f"{prefix}_{name}_{part}", "") for part in ("USERNAME", "PASSWORD"))
        if user or password:
            return user, password
    address = urlsplit(index.url)
    return unquote(address.username or ""), unquote(address.password or "")


def _from_netrc(url: str, user: str) -> Login | None:
    login = get_netrc_auth(url)
    return login if login and user in ("", login[0]) else None


def _from_uv(url: str, user: str) -> Login | None:
    """What `uv auth login` has stored."""
    request = json.dumps({"uri": with_login(url, (user, ""))})
    command = [uv.find_uv_bin(), "auth", "helper", "--protocol", "bazel", "get"]
    answer = subprocess.run(command, input=request, capture_output=True, text=True, check=False).stdout
    with contextlib.suppress(LookupError, ValueError):
        encoded = json.loads(answer)["headers"]["Authorization"][0].removeprefix("Basic ")
        name, password = base64.b64decode(encoded, validate=True).decode().split(":", 1)
        return name, password
    return None


def _from_keyring(url: str, user: str) -> Login | None:
    """A login from the `keyring` command, which has the user's plugins. Our own Python would not."""
    address = urlsplit(url)
    with_scheme = [] if address.scheme == "https" else [f"{address.scheme}://{address.netloc}"]
    for service in (url, address.netloc, *with_scheme):
        try:
            done = run_tool(["keyring", "get", service, *([user] if user else ["--mode", "creds"])], os.environ)
        except OSError:
            return None
        lines = [user, done.stdout.rstrip()] if user else done.stdout.splitlines()
        if not done.returncode and len(lines) > 1:
            return lines[0], lines[1]
    return None


class Certificates:
    """Trusts the same servers as uv does."""

    def __init__(self, settings: IndexSettings) -> None:
        self._settings = settings
        self._context = functools.cache(self._new_context)

    def context_for(self, url: str) -> ssl.SSLContext:
        return self._context(verifies=not any(_is_on(url, host) for host in self._settings.insecure_hosts))

    def _new_context(self, *, verifies: bool) -> ssl.SSLContext:
        """A TLS context, in which named certificates replace the system's, and those replace the bundled ones."""
        settings, context = self._settings, ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if not verifies:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        elif settings.certificate_file or settings.certificate_folders:
            # File by file: OpenSSL would find only those in a folder that are named by their hash.
            folders = filter(None, (settings.certificate_folders or "").split(os.pathsep))
            files = {file.resolve() for folder in folders for file in Path(folder).glob("*")}
            for file in filter(None, [settings.certificate_file, *files]):
                with contextlib.suppress(OSError):  # uv too passes over what holds no certificate
                    context.load_verify_locations(file)
        elif settings.system_certificates:
            context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        else:
            context.load_verify_locations(certifi.where())
        if settings.client_certificate:
            try:
                context.load_cert_chain(settings.client_certificate)
            except OSError as error:
                raise OSError(f"the client certificate {settings.client_certificate} cannot be used: {error}") from None
        return context


def _is_on(url: str, host: str) -> bool:
    """Whether the address is on that host, which may be written with a scheme and a port."""
    address, named = urlsplit(url), urlsplit(host if "://" in host else f"https://{host}")
    same_port = named.port in (None, address.port or 443)
    return host == "*" or ((named.scheme, named.hostname) == (address.scheme, address.hostname) and same_port)
