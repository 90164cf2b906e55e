"""Keeps passwords and tokens out of all that is shown or stored."""

import os
import re
from urllib.parse import unquote

from torchmatrix.core.run_scope import cached_for_run, current_scope

HIDDEN = "[hidden]"
SHORTEST = 8  # a shorter value would be found in ordinary words and numbers
_SECRET_NAME = re.compile(
    r"TOKEN(?!IZER)|SECRET|PASSW|PASSPHRASE|CREDENTIAL|(^|_)(API_?)?KEY($|_)|_(PAT|PASS|AUTH)$", re.I
)
_USER_INFO = re.compile(r"(?<=://)((?<!ssh://)[^/\s]+|[^/\s:]*:[^/\s]*)@")
_SIGNED_QUERY = re.compile(r"(?<=[?&])([\w-]*(?:token|signature|credential|key|sig)=)[^&\s'\"]+", re.I)


def remember_secrets_in(url: str) -> None:
    """For an address from a file or a flag, whose password a model might print on its own."""
    current_scope().secrets.update(_passwords_in(url))


def without_credentials(text: str) -> str:
    """Addresses stay usable. An SSH user name is no secret."""
    return _USER_INFO.sub("", text)


def without_secrets(text: str) -> str:
    for secret in _secrets(frozenset(current_scope().secrets), tuple(os.environ.items())):
        text = text.replace(secret, HIDDEN)
    return _SIGNED_QUERY.sub(rf"\1{HIDDEN}", without_credentials(text))


@cached_for_run
def _secrets(known: frozenset[str], variables: tuple[tuple[str, str], ...]) -> list[str]:
    """Longest first, since one may hold another."""
    found = set(known)
    for name, value in variables:
        found |= _passwords_in(value)
        # A variable such as SSH_KEY_FILE only says where the secret is.
        if _SECRET_NAME.search(name) and not (value.startswith("/") and os.access(value, os.F_OK)):
            found |= {value, *value.splitlines()}
    return sorted((secret for secret in found if len(secret.strip()) >= SHORTEST), key=len, reverse=True)


def _passwords_in(text: str) -> set[str]:
    """A token may stand alone, in the place of the user's name."""
    passwords = {info.partition(":")[2] or info.removesuffix(":") for info in _USER_INFO.findall(text)}
    return passwords | set(map(unquote, passwords))
