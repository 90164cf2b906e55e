"""Finds the user name and password for an index, in the places and the order in which uv does."""

import base64
import contextlib
import json
import os
import re
import subprocess
from collections.abc import Iterator
from urllib.parse import quote, unquote, urlsplit

import uv
from requests.utils import get_netrc_auth

from torchmatrix.core.credentials import remember_secrets_in, without_credentials
from torchmatrix.core.processes import run_tool
from torchmatrix.environments.index.settings import IndexUrl

Login = tuple[str, str]


class Logins:
    def __init__(self, *, uses_keyring: bool) -> None:
        self._uses_keyring = uses_keyring
        self._looked_up: dict[IndexUrl, Login | None] = {}

    def known(self, index: IndexUrl) -> Login | None:
        """What to send at once. A user name alone may be a token."""
        user, password = given_login(index)
        if user or index.option("authenticate") == "always":
            self.look_up(index)
        return self._looked_up.get(index) or ((user, password) if user or password else None)

    def look_up(self, index: IndexUrl) -> bool:
        """Whether that brought a login which has not been tried. A keyring is slow, so it is asked once."""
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
    """Through the `keyring` command, which has the user's plugins. Our own Python would not."""
    for service in _service_names(url):
        try:
            done = run_tool(["keyring", "get", service, *([user] if user else ["--mode", "creds"])], os.environ)
        except OSError:
            return None
        lines = [user, done.stdout.rstrip()] if user else done.stdout.splitlines()
        if not done.returncode and len(lines) > 1:
            return lines[0], lines[1]
    return None


def _service_names(url: str) -> Iterator[str]:
    address = urlsplit(url)
    yield from (url, address.netloc)
    if address.scheme != "https":
        yield f"{address.scheme}://{address.netloc}"
