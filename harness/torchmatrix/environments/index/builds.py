"""Which build of a release to take, where an index has several, such as 2.6.0 and 2.6.0+cpu."""

from collections.abc import Mapping

from packaging.version import Version

from torchmatrix.core.errors import Unavailable
from torchmatrix.core.packages import RELEASED_WITH_TORCH
from torchmatrix.environments.index.releases import Index, Release


def same_builds(packages: Mapping[str, str], pins: Mapping[str, str], index: Index) -> dict[str, str]:
    """The pins that are still needed. torchvision accepts any build of its torch, but loads only beside its own."""
    if "torch" not in packages or Version(packages["torch"]).is_devrelease:  # a nightly pins its torch in full
        return {}
    free = [name for name in RELEASED_WITH_TORCH[1:] if name in packages and name not in pins]
    wanted = {name: _same_build(name, Version(packages[name]), Version(packages["torch"]), index) for name in free}
    return {name: version for name, version in wanted.items() if version}


def _same_build(name: str, chosen: Version, torch: Version, index: Index) -> str | None:
    wanted = f"{chosen.public}+{torch.local}" if torch.local else chosen.public
    if Version(wanted) == chosen:
        return None
    release = _release(name, wanted, index)
    if release and release.wheels:
        return wanted
    plain, of_torch = _release(name, chosen.public, index), _release("torch", str(torch), index)
    if not torch.local or not of_torch:  # nothing better is known, as for a torch from a folder of wheels
        return None
    if release and plain and plain.indexes & of_torch.indexes:  # on Arm, PyTorch marks only torch as +cpu
        return chosen.public
    fix = "--torchvision" if name == "torchvision" else "--pin"
    raise Unavailable(
        f"No index has {name} {wanted}, to go with that build of torch. "
        f"If another build suits it, name that with {fix}."
    )


def build_for_this_platform(name: str, version: str, index: Index) -> str:
    """For a version that was chosen on another. CPU builds are +cpu on Linux, and plain on macOS."""
    chosen = Version(version)
    if name not in RELEASED_WITH_TORCH or chosen.local not in (None, "cpu"):
        return version
    builds = (_release(name, text, index) for text in (version, chosen.public, f"{chosen.public}+cpu"))
    usable = [release for release in builds if release and release.wheels]
    return str(max(usable, key=lambda release: release.preferred).version) if usable else version


def _release(name: str, version: str, index: Index) -> Release | None:
    return index.project(name).versions.get(Version(version))
