"""What a run selects, and which of that flags and its profile chose."""

from torchmatrix.config.selection import Selection
from torchmatrix.config.selectors import Selector
from torchmatrix.config.settings import Config, Settings
from torchmatrix.core.packages import is_runtime_axis, package_of


def flagged_keys(flags: Selection, versions: list[str]) -> list[str]:
    """As matrix.yaml calls them. Choosing any version leaves out the existing environments too."""
    given = {"models": flags.model, "backends": flags.backend, "targets": flags.target, "as_of": flags.as_of}
    keys = [key for key, values in given.items() if values]
    keys += dict.fromkeys([*versions, *map(package_of, versions)])  # an artifact's runtime is its own environment
    return [*keys, "environments"] if not all(map(is_runtime_axis, versions)) or flags.python else keys


def profile_keys(config: Config) -> dict[str, list[str]]:
    return {name: sorted(profile.model_fields_set) for name, profile in config.profiles.items()}


def plain_exclusions(settings: Settings) -> list[dict[str, list[str]]]:
    return list(map(_plain, settings.exclude))


def _plain(selector: Selector) -> dict[str, list[str]]:
    keys = {"model": selector.model, "backend": selector.backend, "target": selector.target}
    keys |= {"options": list(selector.options)}
    keys |= {name: [spec.text for spec in specs] for name, specs in selector.versions.items()}
    return {key: values for key, values in keys.items() if values}
