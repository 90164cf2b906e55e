"""The GitHub Actions workflows, fitted to a repository, and the address from which they install torchmatrix."""

import contextlib
import ipaddress
import json
import os
import re
from importlib.metadata import distribution
from pathlib import Path
from urllib.parse import unquote, urlsplit

from torchmatrix.core.credentials import without_secrets
from torchmatrix.core.errors import UsageError
from torchmatrix.core.processes import run_tool

PLACE = Path(".github", "workflows", "torchmatrix.yml")
PULL_REQUEST_PLACE = PLACE.with_name("torchmatrix-pull-request.yml")
_EXAMPLE = "git+https://HOST/OWNER/torchmatrix@COMMIT"
_ADDRESS = re.compile(r"(torchmatrix(\[[\w, -]+\])? *@ *)?((git|hg|svn|bzr)\+(https?|ssh)|https?)://\S+")


def repository_of(config: Path) -> Path:
    folders = config.resolve().parents
    return next((folder for folder in folders if (folder / ".git").exists()), folders[0])


def workflow_for(config: str, *, core_ml: bool, nightly_profile: bool, source: str | None = None) -> str:
    """The nightly workflow. `config` is the matrix file's path within the repository."""
    text = _filled("github_workflow.yml", config, source)
    if nightly_profile:
        text = text.replace('--config "$CONFIG"', '--config "$CONFIG" --profile nightly')
    return text if core_ml else re.sub(r".*name: macos.*\n|,macos(?=})", "", text)


def pull_request_check_for(config: str, source: str | None = None) -> str:
    return _filled("github_pull_request.yml", config, source)


def _filled(template: str, config: str, source: str | None) -> str:
    """Fills in a template. Without a `source`, the workflow reads it from a repository variable."""
    for value in (config, source or ""):
        if "${{" in value:
            raise UsageError(f"GitHub would read {value} as an expression. Rename it.")
    text = Path(__file__).with_name(template).read_text(encoding="utf-8")
    if source:
        text = text.replace("SOURCE: ${{ vars.TORCHMATRIX_SOURCE }}", f"SOURCE: {json.dumps(source)}")
        text = re.sub(r"\$\{SOURCE:\?.*?\}", "$SOURCE", text)
    return text.replace("CONFIG: matrix.yaml", f"CONFIG: {json.dumps(config)}")


def checked_source(text: str, repository: Path) -> str:
    """The value of --source, as a runner must be given it."""
    if "://" in text and without_secrets(text) != text:
        raise UsageError(
            "--source holds a password or a token, which everyone who reads the workflow would see. "
            "Give an address that needs none, or commit a wheel to the repository and give its path."
        )
    if _ADDRESS.fullmatch(text):
        return text
    if text.strip() and os.path.exists(text) and (path := _from_root(Path(text), repository)):  # noqa: PTH110  # any text
        return path
    raise UsageError(
        f"A runner could not install torchmatrix from `{text}`. It is not on PyPI, so give --source an address "
        f"like {_EXAMPLE}, or the path of its folder or wheel within this repository."
    )


def installed_source(repository: Path) -> str | None:
    """Where this torchmatrix came from (PEP 610), if a runner can install from there with no credentials."""
    try:
        origin = json.loads(distribution("torchmatrix").read_text("direct_url.json") or "")
        url, parts = origin["url"], urlsplit(origin["url"])
    except (ValueError, KeyError):
        return None
    within = origin.get("subdirectory")
    if parts.scheme == "file":
        path = _from_root(Path(unquote(parts.path), within or ""), repository)
        return path if path and "vcs_info" not in origin and _is_tracked(path, repository) else None
    if parts.scheme != "https" or "@" in parts.netloc or parts.query or not _is_public(parts.hostname or ""):
        return None
    fragment = [f"subdirectory={within}"] if within else []
    if vcs := origin.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    elif parts.hostname != "github.com":  # other hosts put tokens in the paths of files
        return None
    elif digest := origin.get("archive_info", {}).get("hashes", {}).get("sha256"):
        fragment.insert(0, f"sha256={digest}")
    address = f"{url}#{'&'.join(fragment)}" if fragment else url
    return address if without_secrets(address) == address else None


def _from_root(path: Path, repository: Path) -> str | None:
    """The path from the repository's root, with `./` so that pip does not take it for a package on PyPI."""
    if not path.resolve().is_relative_to(repository):
        return None
    return f"./{path.resolve().relative_to(repository).as_posix()}".removesuffix("/.")


def _is_tracked(path: str, repository: Path) -> bool:
    command = ["git", "--literal-pathspecs", "ls-files", "--recurse-submodules", "--", path]
    with contextlib.suppress(OSError):
        return bool(run_tool(command, dict(os.environ), cwd=repository).stdout)
    return False


def _is_public(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_global
    except ValueError:
        return "." in host and not host.endswith((".localhost", ".local", ".internal", ".lan", ".corp", ".home.arpa"))
