"""Trusts the same servers as uv does."""

import contextlib
import functools
import os
import ssl
from pathlib import Path
from urllib.parse import urlsplit

import certifi
import truststore

from torchmatrix.environments.index.settings import IndexSettings


class Certificates:
    def __init__(self, settings: IndexSettings) -> None:
        self._settings = settings
        self._context = functools.cache(self._new_context)

    def context_for(self, url: str) -> ssl.SSLContext:
        return self._context(verifies=not any(_is_on(url, host) for host in self._settings.insecure_hosts))

    def _new_context(self, *, verifies: bool) -> ssl.SSLContext:
        """Named certificates replace the system's, and those replace the bundled ones."""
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
    """`host` may have a scheme and a port."""
    address, named = urlsplit(url), urlsplit(host if "://" in host else f"https://{host}")
    same_port = named.port in (None, address.port or 443)
    return host == "*" or ((named.scheme, named.hostname) == (address.scheme, address.hostname) and same_port)
