"""The files within an environment."""

import contextlib
import json
import os
import shutil
from pathlib import Path

CONTENTS = "contents.json"


def site_packages(environment: Path) -> Path:
    return next(environment.glob("lib/*/site-packages"))


def lay_over(borrowed: Path, installed: Path, only: str | None) -> None:
    """By renaming, since each file is a hard link that other environments share."""
    for package in () if only else borrowed.glob("*/__init__.py"):
        for own in list((installed / package.parent.name).rglob("*.py")):
            own.unlink()
    for source in list(borrowed.rglob("*.py")):
        name = source.relative_to(borrowed)
        if only in (None, str(name)):
            (installed / name).parent.mkdir(parents=True, exist_ok=True)
            source.replace(installed / name)
    shutil.rmtree(borrowed)


def share_bytecode(donor: Path, environment: Path) -> None:
    """For the source files that both link to. Compiling torch takes longer than importing it."""
    with contextlib.suppress(OSError, StopIteration):  # the donor may be dropped meanwhile
        theirs, ours = site_packages(donor), site_packages(environment)
        for compiled in theirs.rglob("__pycache__/*.pyc"):
            name = compiled.relative_to(theirs)
            source = name.parent.with_name(f"{name.name.partition('.')[0]}.py")
            with contextlib.suppress(OSError):
                if (theirs / source).samefile(ours / source):
                    (ours / name.parent).mkdir(exist_ok=True)
                    os.link(compiled, ours / name)


def list_contents(environment: Path) -> None:
    sizes = {
        f"{folder}/{name}".removeprefix(f"{environment}/"): os.lstat(f"{folder}/{name}").st_size
        for folder, _, names in os.walk(environment)
        if not folder.endswith("__pycache__")
        for name in names
        if not os.path.islink(f"{folder}/{name}")  # noqa: PTH114  # pathlib is slow over 20,000 files
    }
    (environment / CONTENTS).write_text(json.dumps(sizes), encoding="utf-8")


def damaged_file(environment: Path) -> str | None:
    """One that is gone or has another size, as after a cleaner, a power cut or a cache restored in part."""
    try:
        sizes = json.loads((environment / CONTENTS).read_bytes())
    except (OSError, ValueError):
        return CONTENTS
    for name, size in sizes.items():
        with contextlib.suppress(OSError):
            if os.lstat(f"{environment}/{name}").st_size == size:
                continue
        return str(name)
    return None


def unshared_bytes(environment: Path) -> int:
    """Of the files that only it links to, beside uv's cache."""
    files = (os.lstat(f"{folder}/{name}") for folder, _, names in os.walk(environment) for name in names)
    return 512 * sum(file.st_blocks for file in files if file.st_nlink <= 2)
