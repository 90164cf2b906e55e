"""`torchmatrix init`."""

import shlex
from pathlib import Path

from torchmatrix.cli.console import make_console
from torchmatrix.config.config_file import DEFAULT_NAMES, find_config, load_config, with_profile
from torchmatrix.config.init.github import (
    PLACE,
    PULL_REQUEST_PLACE,
    checked_source,
    installed_source,
    pull_request_check_for,
    repository_of,
    workflow_for,
)
from torchmatrix.config.init.starter import starter_matrix
from torchmatrix.config.lists import flag_words
from torchmatrix.core.errors import UsageError
from torchmatrix.core.files import shown, write_atomically
from torchmatrix.targets.transports import target_types


def write_starter(config: Path | None, github: bool = False, source: str | None = None) -> int:
    if source is not None and not github:
        raise UsageError("--source is for the workflows. Add --github.")
    path = find_config(config) or Path(DEFAULT_NAMES[0])
    workflow, check = (repository_of(path) / place for place in (PLACE, PULL_REQUEST_PLACE))
    if github and workflow.exists() and check.exists():
        raise UsageError(f"{shown(workflow)} already exists, and is left as it is. Remove it to write a new one.")
    if path.exists() and not github:
        raise UsageError(f"{path} already exists, and is left as it is. Name another file with --config.")
    if github:
        source = (
            installed_source(repository_of(path)) if source is None else checked_source(source, repository_of(path))
        )
    console = make_console()
    if not path.exists():
        text = starter_matrix(path.absolute().parent)
        write_atomically(path, text)
        command = shlex.join(["torchmatrix", "run", *(flag_words("--config", str(path)) if config else ())])
        console.print(f"{text}\nWrote {path}. Look it over, then: {command}", soft_wrap=True)
    if github:
        settings = load_config(path, target_types())
        profile = "nightly" if "nightly" in settings.profiles else None
        backends = [entry.backend.name for entry in with_profile(settings, profile, path).backends]
        within = path.resolve().relative_to(repository_of(path)).as_posix()
        nightly = workflow_for(
            within, core_ml=not backends or "coreml" in backends, nightly_profile=bool(profile), source=source
        )
        texts = {workflow: nightly, check: pull_request_check_for(within, source)}
        missing = [place for place in texts if not place.exists()]
        for place in missing:
            write_atomically(place, texts[place])
        console.print(
            f"Wrote {' and '.join(map(shown, missing))}.\n{_on_the_source(source)}\n"
            "To publish the nightly report on GitHub Pages, set the repository variable TORCHMATRIX_PAGES to true.",
            soft_wrap=True,
        )
    return 0


def _on_the_source(source: str | None) -> str:
    if source:
        return f"GitHub will install torchmatrix from {source}. To change that, edit SOURCE there."
    return (
        "This torchmatrix was not installed from an address that GitHub can reach. Set the repository variable "
        "TORCHMATRIX_SOURCE to what pip should install it from.\n"
        "Pull requests from forks get no variables, so their check will fail. If you take those, remove what was "
        "written and run `torchmatrix init --github --source ADDRESS`, which puts the address in the workflows."
    )
