"""A stack as a requirements file."""

from collections.abc import Mapping

from torchmatrix.core.packages import comes_with_torch

NOT_ON_PYPI = "# PyPI has no version with a + in it. Add the index that it came from, with --extra-index-url."
FORCED = "# A trial held these versions whatever their metadata asks. If they conflict, use uv's --overrides."


def requirements(packages: Mapping[str, str], python: str | None, *, forced: bool = False) -> str:
    """Without torch's CUDA libraries, which it names itself where it needs them."""
    comments = [f"# Python {python}"] if python else []
    comments += [FORCED] if forced else []
    comments += [NOT_ON_PYPI] if any("+" in version for version in packages.values()) else []
    lines = (f"{name}=={version}" for name, version in packages.items() if not comes_with_torch(name))
    return "\n".join([*comments, *lines])


def requirement_files(
    python: str | None, packages: Mapping[str, str], runtime_packages: Mapping[str, str], *, forced: bool = False
) -> dict[str, str]:
    """By what each is called. An artifact that ran apart from its export has two."""
    files = {"requirements": requirements(packages, python, forced=forced)} if packages else {}
    if runtime_packages and runtime_packages != packages:
        files["runtime requirements"] = requirements(runtime_packages, None)
    return files
