"""Finds the matrix that a stored run was made from, and that matrix's history."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from torchmatrix.config.config_file import (
    DEFAULT_NAMES,
    find_config,
    history_folder,
    load_config,
    name_of,
    project_root,
    with_profile,
)
from torchmatrix.config.selection import Archive, parse_flags
from torchmatrix.config.settings import Settings
from torchmatrix.history.ownership import own_folder, owners
from torchmatrix.records.results import MatrixName, Results
from torchmatrix.targets.transports import target_types


@dataclass(frozen=True)
class Home:
    settings: Settings
    shared: Path  # the history, which other matrices may use too
    matrix: MatrixName
    root: Path | None  # of the project; None if the matrix is not known to be here

    @property
    def has_history(self) -> bool:
        return any(owner.matrix == self.matrix for owner in owners(self.shared).values())

    def own_folder(self) -> Path:
        return own_folder(self.shared, self.matrix, self.root)


def home_of(run: Results, archive: Archive, near: Sequence[Path] = ()) -> Home:
    """Without --config, its matrix is looked for from the current folder upwards, and then from those `near`."""
    if archive.config or not run.matrix:
        return _home_at(find_config(archive.config), run, archive)
    starts = [Path.cwd(), *(folder.resolve() for folder in near)]
    roots = dict.fromkeys(root for start in starts for root in (start, *start.parents))
    places = [root / run.matrix.path for root in roots]
    files = [one for place in places for one in (place, place.with_suffix(".yml"))]
    if typed := parse_flags(run.accept_flags or [])[0].config:  # which may lie outside any project
        files += [root / typed for root in roots]
    for file in files:
        if file.is_file() and name_of(file) == run.matrix:
            return _home_at(file, run, archive)
    for place in places:  # a run of flags alone has its history where `init` would write the file
        if place.name in DEFAULT_NAMES and place.parent.is_dir() and name_of(place) == run.matrix:
            home = Home(Settings(), history_folder(archive.history, Settings(), place), run.matrix, project_root(place))
            if home.has_history:
                return home
    return _home_at(find_config(None), run, archive)


def _home_at(file: Path | None, run: Results, archive: Archive) -> Home:
    """A run of format 1 names no matrix, so it is taken to be this one's."""
    config, here = load_config(file, target_types()), name_of(file)
    own_profile = next((scope.profile for scope in run.scopes if scope.profile in config.profiles), None)
    settings = with_profile(config, archive.profile or own_profile, file)
    root = project_root(file) if run.matrix in (None, here) else None
    return Home(settings, history_folder(archive.history, settings, file), run.matrix or here, root)
