"""The user's own index, proxy and certificate settings, from uv's configuration or else pip's."""

import configparser
import dataclasses
import os
import re
import sys
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import platformdirs

from torchmatrix.core.credentials import remember_secrets_in, without_credentials
from torchmatrix.core.errors import UsageError

_TRUE = ("1", "true", "yes", "on")


@dataclass(frozen=True)
class IndexUrl:
    url: str
    name: str | None = None

    @classmethod
    def parse(cls, text: str) -> "IndexUrl":
        name, url = re.fullmatch(r"(?:([\w.-]+)=)?(.*)", text, re.DOTALL).groups()  # type: ignore[union-attr]
        remember_secrets_in(url)
        return cls(url if "://" in url else Path(url).expanduser().resolve().as_uri(), name)

    def __str__(self) -> str:
        return f"{self.name}={self.url}" if self.name else self.url

    @property
    def credentials(self) -> tuple[str, str] | None:
        prefix = "UV_INDEX_" + re.sub(r"\W", "_", self.name or "").upper()
        password = os.environ.get(f"{prefix}_PASSWORD")
        return (os.environ.get(f"{prefix}_USERNAME", ""), password) if password else None


@dataclass(frozen=True)
class IndexSettings:
    default: IndexUrl = field(default_factory=lambda: IndexUrl(public_index()))
    extra: tuple[IndexUrl, ...] = ()
    preferred: tuple[IndexUrl, ...] = ()  # those among the extra ones that the matrix names
    merged: bool = False  # pip takes the best release of any index; uv stops at the first that has one
    find_links: tuple[str, ...] = ()
    insecure_hosts: tuple[str, ...] = ()
    certificate: str | None = None
    client_certificate: str | None = None
    proxy: str | None = None
    read_seconds: float = 30  # uv's own default

    def with_indexes(self, named: Sequence[IndexUrl]) -> "IndexSettings":
        """Merged, since such an index also holds a few old copies of torch's dependencies."""
        if not named:
            return self
        return dataclasses.replace(self, extra=(*named, *self.extra), preferred=tuple(named), merged=True)

    def uv_variables(self) -> dict[str, str]:
        """As variables, not flags, to keep credentials out of the process list."""
        variables = {
            "UV_DEFAULT_INDEX": str(self.default),
            "UV_INDEX": " ".join(map(str, self.extra)),
            "UV_INDEX_STRATEGY": "unsafe-best-match" if self.merged else "first-index",
            "UV_FIND_LINKS": ",".join(self.find_links),
            "UV_INSECURE_HOST": " ".join(self.insecure_hosts),
            "SSL_CERT_FILE": self.certificate,
            "SSL_CLIENT_CERT": self.client_certificate,
            "HTTP_PROXY": self.proxy,
            "HTTPS_PROXY": self.proxy,
        }
        return {name: value for name, value in variables.items() if value}


def public_index() -> str:
    from pypi_simple import PYPI_SIMPLE_ENDPOINT  # slow to import

    return PYPI_SIMPLE_ENDPOINT.rstrip("/")


def read_index_settings() -> IndexSettings:
    pip, uv = _pip_settings(), _uv_settings()
    default, extra = _uv_indexes(uv)
    strategy = os.environ.get("UV_INDEX_STRATEGY", uv.get("index-strategy"))
    find_links = _words(os.environ.get("UV_FIND_LINKS", "").replace(",", " ")) or uv.get("find-links", [])
    if not default and not extra:
        default, extra = pip.get("index-url"), _words(pip.get("extra-index-url"))
        find_links = find_links or _words(pip.get("find-links"))
        strategy = strategy or "unsafe-best-match"
        if pip.get("no-index", "").lower() in _TRUE:
            raise UsageError(
                "pip is set to `no-index`, but torchmatrix needs an index to list releases. "
                "Name one in UV_DEFAULT_INDEX; a folder in the simple-index layout will do."
            )
    insecure = _words(os.environ.get("UV_INSECURE_HOST")) or uv.get("allow-insecure-host", [])
    timeout = os.environ.get("UV_HTTP_TIMEOUT", "")
    has_proxy = any(name.lower() in ("https_proxy", "all_proxy") for name in os.environ)
    return IndexSettings(
        default=IndexUrl.parse(default or public_index()),
        extra=tuple(map(IndexUrl.parse, extra)),
        merged=strategy == "unsafe-best-match",
        # pip shrugs at a folder that is missing; uv stops.
        find_links=tuple(
            link if "://" in link else str(Path(link).resolve())
            for link in find_links
            if "://" in link or Path(link).exists()
        ),
        insecure_hosts=(*insecure, *_words(pip.get("trusted-host"))),
        certificate=os.environ.get("SSL_CERT_FILE") or pip.get("cert") or os.environ.get("REQUESTS_CA_BUNDLE"),
        client_certificate=os.environ.get("SSL_CLIENT_CERT") or pip.get("client-cert"),
        proxy=None if has_proxy else pip.get("proxy"),
        read_seconds=int(timeout) if timeout.isdecimal() and int(timeout) else IndexSettings.read_seconds,
    )


def _words(text: str | None) -> list[str]:
    return (text or "").split()


def _config_home() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")


def _pip_settings() -> dict[str, str]:
    """Later sources win, in pip's own order. pip itself may not be installed to ask."""
    named = os.environ.get("PIP_CONFIG_FILE")
    site = platformdirs.site_config_dir("pip", multipath=True).split(os.pathsep)
    user = [Path.home() / ".pip", platformdirs.user_config_path("pip"), _config_home() / "pip"]
    folders: list[str | Path] = [*site, "/etc", *([] if named and Path(named).exists() else user), sys.prefix]
    files = [Path(folder, "pip.conf") for folder in folders] + ([Path(named)] if named else [])
    parser = configparser.RawConfigParser()
    try:
        parser.read([] if named == os.devnull else files, encoding="utf-8")
    except (configparser.Error, UnicodeError) as error:
        raise UsageError(f"pip's configuration cannot be read: {without_credentials(str(error))}") from None
    pairs = [pair for name in ("global", "install") if name in parser for pair in parser.items(name)]
    pairs += [(name[4:], value) for name, value in os.environ.items() if name.startswith("PIP_")]
    return {name.lower().replace("_", "-"): value.strip() for name, value in pairs if value.strip()}


def _uv_settings() -> dict[str, Any]:
    if os.environ.get("UV_NO_CONFIG", "").lower() in _TRUE:
        return {}
    if named := os.environ.get("UV_CONFIG_FILE"):
        return _uv_file(Path(named))
    folders = (Path.cwd(), *Path.cwd().parents)
    nearby = (_uv_file(folder / name) for folder in folders for name in ("uv.toml", "pyproject.toml"))
    project = next(filter(None, nearby), {})
    return _uv_file(Path("/etc/uv/uv.toml")) | _uv_file(_config_home() / "uv" / "uv.toml") | project


def _uv_file(path: Path) -> dict[str, Any]:
    if not path.is_file():
        return {}
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeError) as error:
        raise UsageError(f"{path} may name a package index, but it is not valid TOML: {error}") from None
    if path.name == "pyproject.toml":
        table = table.get("tool", {}).get("uv", {})
    return {**table, **table.get("pip", {})}


def _uv_indexes(uv: dict[str, Any]) -> tuple[str | None, list[str]]:
    defaults = [os.environ.get("UV_DEFAULT_INDEX"), os.environ.get("UV_INDEX_URL")]
    extra = _words(os.environ.get("UV_INDEX")) + _words(os.environ.get("UV_EXTRA_INDEX_URL"))
    for entry in uv.get("index", []):
        if not entry.get("explicit"):
            url = str(IndexUrl(entry["url"], entry.get("name")))
            (defaults if entry.get("default") else extra).append(url)
    return next(filter(None, [*defaults, uv.get("index-url")]), None), extra + uv.get("extra-index-url", [])
