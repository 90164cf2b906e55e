"""Built environments: atomic, safe against a second run, reused, and kept under a cap."""

import contextlib
import dataclasses
import functools
import json
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from torchmatrix.core.errors import HarnessError, UsageError
from torchmatrix.core.files import GB, try_lock, write_atomically
from torchmatrix.core.heartbeats import with_heartbeat
from torchmatrix.core.processes import wait_for_lock
from torchmatrix.core.run_scope import OncePerKey
from torchmatrix.environments.index.releases import Index
from torchmatrix.environments.pythons.interpreters import Interpreter
from torchmatrix.environments.stack import Lock
from torchmatrix.environments.store.installing import Installer
from torchmatrix.environments.uv import Uv, complaint

DEFAULT_CAP_GB = 40
UNPACKED_PER_DOWNLOADED = 2.5  # torch 1.12 and 2.x with their CUDA libraries unpack to 2.0 to 2.4 times
UNKNOWN_TORCH_BYTES = 3 * GB  # for an index that does not state sizes
SPARE_BYTES = GB // 2
BYTECODE_BYTES = GB // 5  # what running in an environment adds to it, at most
DROP_TO_SHARE = 0.9  # of the cap, so that the next few builds need not measure the store again
ENVIRONMENTS = "environments"
MANIFEST = "torchmatrix.json"
SIZE_AT_MOST = "size-at-most"
RUNTIME = "runtime"
HUB = "hub"  # a folder beside the environments, for the files that stand for models of the hub
CHECKOUTS = "checkouts"  # a folder beside the environments, for projects at git refs
FOR_A_TRIAL = "for-a-trial"  # a file, in an environment that only a diagnosis has used
UNBUILT = "unbuilt.json"  # in an environment from which packages were left out
BUILD_AGAIN = "build-again"  # a file, in one of which a cell has missed such a package
CONTENTS = "contents.json"  # in each environment, the size of each of its files


def store_root() -> Path:
    named = os.environ.get("TORCHMATRIX_CACHE")
    return (Path(named).expanduser() if named else platformdirs.user_cache_path("torchmatrix")).resolve()


def store_cap() -> int:
    text = os.environ.get("TORCHMATRIX_CACHE_GB") or str(DEFAULT_CAP_GB)
    with contextlib.suppress(ValueError, OverflowError):
        if float(text) >= 0:
            return int(float(text) * GB)
    raise UsageError(f"TORCHMATRIX_CACHE_GB is {text!r}. Set it to a number of gigabytes, such as 20.")


def unbuilt_in(root: Path, lock: Lock) -> dict[str, str]:
    """The packages that its environment lacks, each with the reason why it did not build."""
    file = root / ENVIRONMENTS / lock.key / UNBUILT
    return dict(json.loads(file.read_bytes())) if file.exists() else {}


@dataclass(frozen=True)
class Environment:
    folder: Path
    python: str
    packages: dict[str, str]
    files: dict[str, list[str]]
    last_used: float

    @property
    def is_a_runtime(self) -> bool:
        return (self.folder / RUNTIME).exists()

    @property
    def for_a_trial(self) -> bool:
        return (self.folder / FOR_A_TRIAL).exists()


class Store:
    def __init__(self, root: Path, cap: int, uv: Uv, index: Index, announce: Callable[[str], None]) -> None:
        self.root = root
        self.cap = cap
        self._folder = root / ENVIRONMENTS
        self._uv = uv
        self._installer = Installer(uv, index)
        self._announce = announce
        self._sound: set[Path] = set()
        self._size_before_any_build = OncePerKey[int]()

    def has(self, lock: Lock) -> bool:
        return _is_whole(self._folder / lock.key)

    def environments(self) -> list[Environment]:
        """The stored environments in the order of dropping: those of trials, then the least recently used."""
        found = []
        for manifest in self._folder.glob(f"[!.]*/{MANIFEST}"):
            with contextlib.suppress(OSError, ValueError, TypeError):
                facts = json.loads(manifest.read_bytes())
                found.append(Environment(manifest.parent, **facts, last_used=manifest.stat().st_mtime))
        return sorted(found, key=lambda environment: (not environment.for_a_trial, environment.last_used))

    def size(self) -> int:
        """The bytes of environments and downloads, counting each hard-linked file once."""
        blocks: dict[int, int] = {}
        for entry in _files_in(self._folder, self.root / "downloads"):
            if entry.inode() not in blocks:
                with contextlib.suppress(OSError):
                    blocks[entry.inode()] = entry.stat(follow_symlinks=False).st_blocks
        return 512 * sum(blocks.values())

    @contextlib.contextmanager
    def use(self, lock: Lock, interpreter: Interpreter, *, trial: bool = False) -> Iterator[Path]:
        """The environment's Python. No run drops the environment until this ends."""
        with self._leased(lock, functools.partial(self._fill, interpreter), trial) as folder:
            yield folder / "bin" / "python"

    @contextlib.contextmanager
    def use_runtime(self, lock: Lock) -> Iterator[Path]:
        """A folder of packages for another platform."""
        with self._leased(lock, self._fill_runtime, trial=False) as folder:
            yield folder / RUNTIME

    @contextlib.contextmanager
    def _leased(self, lock: Lock, fill: Callable[[Lock, Path], None], trial: bool) -> Iterator[Path]:
        folder = self._folder / lock.key
        with wait_for_lock(self._lease(folder), "an environment that is being removed", shared=True):
            if not self._is_sound(folder):
                with wait_for_lock(self.root / "locks" / "build", "another install into the store"):
                    if not self._is_sound(folder):
                        self._build(self._with_sound_downloads(lock, folder), fill, folder)
                        self._sound.add(folder)
                        if trial:
                            (folder / FOR_A_TRIAL).touch()
            if not trial:
                (folder / FOR_A_TRIAL).unlink(missing_ok=True)
            (folder / MANIFEST).touch()
            yield folder

    def _is_sound(self, folder: Path) -> bool:
        """Whether it is whole and undamaged, as checked once a command. A missing file would fail a correct model."""
        if _is_whole(folder) and (
            folder in self._sound or not ((folder / BUILD_AGAIN).exists() or damaged_file(folder))
        ):
            self._sound.add(folder)
            return True
        return False

    def build_again_next_time(self, lock: Lock) -> None:
        """Has its next use build it again. By then, the user may have installed what the build lacked."""
        (self._folder / lock.key / BUILD_AGAIN).touch()

    def built_at(self, lock: Lock) -> int | None:
        with contextlib.suppress(OSError):
            return (self._folder / lock.key / CONTENTS).stat().st_mtime_ns
        return None

    def was_disturbed(self, lock: Lock, built_at: int | None) -> bool:
        """Whether it was damaged in use, lost its Python, or was built again. If so, its next use checks it."""
        folder = self._folder / lock.key
        if disturbed := not _is_whole(folder) or bool(damaged_file(folder)) or self.built_at(lock) != built_at:
            self._sound.discard(folder)
        return disturbed

    def _with_sound_downloads(self, lock: Lock, folder: Path) -> Lock:
        """Sets a damaged environment's downloads aside, since its files are links to them."""
        if _is_whole(folder) and (name := damaged_file(folder)) and name != CONTENTS:
            self._announce(f"A stored environment is damaged ({name}), and is built again")
            if not self._uv.owns_cache:
                return dataclasses.replace(lock, has_damaged_downloads=True)
            # From 0.14, uv also keeps each file by its hash, for as long as any environment links to it.
            damaged = {(folder / one).stat().st_ino for one in damaged_files(folder) if (folder / one).exists()}
            for entry in _files_in(self.root / "downloads"):
                if entry.inode() in damaged:
                    Path(entry).unlink()
            self._uv.run("cache", "clean", *lock.packages)
        return lock

    def retire_trials(self) -> None:
        """Empties the environments of trials, but for the manifests by which their downloads are found later."""
        for environment in self.environments():
            if environment.for_a_trial and (unused := try_lock(self._lease(environment.folder))):
                with with_heartbeat(unused):
                    for name in ("bin", "lib"):  # without the first, it no longer counts as whole
                        shutil.rmtree(environment.folder / name, ignore_errors=True)

    def prune(self, keep_bytes: int) -> None:
        with wait_for_lock(self.root / "locks" / "build", "another install into the store"):
            size = self._drop_while(lambda size: size - keep_bytes, self.size())
            if self._uv.owns_cache and size > keep_bytes:
                self._uv.run("cache", "clean")

    def _lease(self, folder: Path) -> Path:
        return self.root / "locks" / folder.name

    def _build(self, lock: Lock, fill: Callable[[Lock, Path], None], folder: Path) -> None:
        # One build at a time, so whatever is here was left by a run that was killed.
        for leftover in (*self._folder.glob(".*"), folder):
            shutil.rmtree(leftover, ignore_errors=True)
        self._make_room(lock)
        partial = self._folder / f".{os.getpid()}-{lock.key}"
        try:
            fill(lock, partial)
            list_contents(partial)
            facts = {"python": lock.python, "packages": lock.packages, "files": lock.files}
            (partial / MANIFEST).write_text(json.dumps(facts), encoding="utf-8")
            partial.rename(folder)
        finally:
            shutil.rmtree(partial, ignore_errors=True)

    def _fill(self, interpreter: Interpreter, lock: Lock, partial: Path) -> None:
        holding = f"torch {lock.packages['torch']}" if "torch" in lock.packages else "a runtime without torch"
        self._announce(f"Building an environment: {holding}, Python {lock.python}")
        if (done := self._uv.run("venv", "--relocatable", "--python", interpreter.path, partial)).returncode:
            raise HarnessError(f"uv could not build the environment: {complaint(done)}")
        where = ("--python", str(partial / "bin" / "python"))
        if unbuilt := self._installer.install(lock, where):
            (partial / UNBUILT).write_text(json.dumps(unbuilt), encoding="utf-8")
        self._installer.install_from_npm(lock, partial)
        if borrowed := lock.borrowed:
            self._installer.install(borrowed.giver, (*where, "--target", partial / "borrowed"), [borrowed.package])
            lay_over(partial / "borrowed", site_packages(partial), borrowed.only)
        alike = [e for e in self.environments() if e.python == lock.python and _is_whole(e.folder)]
        if donors := [e for e in alike if e.files.get("torch") == lock.files.get("torch")]:
            donor = max(donors, key=lambda e: sum(lock.files.get(name) == f for name, f in e.files.items()))
            share_bytecode(donor.folder, partial)

    def _fill_runtime(self, lock: Lock, partial: Path) -> None:
        assert lock.platform
        self._announce(f"Building a runtime: {lock.platform}, Python {lock.python}")
        partial.mkdir(parents=True)
        where = ("--target", str(partial / RUNTIME), "--python", sys.executable, "--python-version", lock.python)
        self._installer.install(lock, where)

    def has_room_for(self, lock: Lock) -> bool:
        """Whether it fits without dropping anything. Measuring takes seconds, so an upper bound serves."""
        return self._disk_shortfall(lock) <= 0 and self._size_at_most() + self._bytes_needed(lock) < self.cap

    def _size_at_most(self) -> int:
        with contextlib.suppress(OSError, ValueError):
            return int((self.root / SIZE_AT_MOST).read_text(encoding="utf-8"))
        return self.cap if any(self._folder.glob("[!.]*")) else self._size_before_any_build.get(None, self.size)

    def _disk_shortfall(self, lock: Lock) -> int:
        return self._bytes_needed(lock) + SPARE_BYTES - shutil.disk_usage(self.root).free

    def _make_room(self, lock: Lock) -> None:
        def excess(size: int, cap: float) -> float:
            return max(self._disk_shortfall(lock), size + self._bytes_needed(lock) - cap)

        size = self._size_at_most() if self.has_room_for(lock) else self.size()
        if excess(size, self.cap) > 0 and self._disk_shortfall(lock) <= size:  # or dropping all would be in vain
            size = self._drop_while(lambda size: excess(size, DROP_TO_SHARE * self.cap), size)
        with contextlib.suppress(OSError):
            write_atomically(self.root / SIZE_AT_MOST, str(size + self._bytes_needed(lock) + BYTECODE_BYTES))
        if self._disk_shortfall(lock) > 0:
            raise HarnessError(
                f"This environment needs about {(self._bytes_needed(lock) + SPARE_BYTES) / GB:.1f} GB, and "
                f"{self.root} has {shutil.disk_usage(self.root).free / GB:.1f} GB free. "
                "Free some space, as with `torchmatrix cache --prune 10`, or point TORCHMATRIX_CACHE at a larger disk."
            )

    def _bytes_needed(self, lock: Lock) -> int:
        """The space that it adds. Files that another environment holds are linked, not copied."""
        others = self.environments()
        sizes = lock.download_bytes | {"torch": lock.download_bytes.get("torch") or UNKNOWN_TORCH_BYTES}
        new = [name for name, files in lock.files.items() if all(e.files.get(name) != files for e in others)]
        return int(UNPACKED_PER_DOWNLOADED * sum(sizes[name] for name in new))

    def _drop_while(self, excess: Callable[[int], float], size: int) -> int:
        """Drops environments while `excess` of the store's size is above zero. Returns the size that is left."""
        while (wanted := excess(size)) > 0 and self._drop_about(wanted):
            size = self.size()
        return size

    def _drop_about(self, wanted_bytes: float) -> bool:
        """Drops several at once, since measuring the store and cleaning uv's cache take longer than dropping does."""
        kept, unshared, dropped = self.environments(), set[str](), 0
        for environment in list(kept):
            if not (unused := try_lock(self._lease(environment.folder))):
                continue
            kept.remove(environment)
            own = {n for n, files in environment.files.items() if all(e.files.get(n) != files for e in kept)}
            is_retired = not _is_whole(environment.folder)
            with with_heartbeat(unused):
                folder = environment.folder.rename(self._folder / f".dropped-{environment.folder.name}")
                wanted_bytes -= unshared_bytes(folder)
                shutil.rmtree(folder)
            unshared |= own
            dropped += 1
            if wanted_bytes <= 0 or (is_retired and "torch" in own):  # only measuring tells what its downloads took
                break
        if dropped:
            self._announce(f"Dropped {dropped} of the least recently used environments")
        # Their files take up space until uv's links to them are gone too.
        if unshared and self._uv.owns_cache:
            self._uv.run("cache", "clean", *sorted(unshared))
            self._uv.run("cache", "prune")
        return bool(dropped)


def _is_whole(folder: Path) -> bool:
    # bin/python is a link, which dangles once its interpreter is uninstalled.
    return (folder / MANIFEST).exists() and ((folder / "bin" / "python").exists() or (folder / RUNTIME).exists())


def _files_in(*roots: Path) -> Iterator[os.DirEntry[str]]:
    folders = list(map(str, roots))
    while folders:
        with contextlib.suppress(OSError), os.scandir(folders.pop()) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
                else:
                    yield entry


def site_packages(environment: Path) -> Path:
    return next(environment.glob("lib/*/site-packages"))


def lay_over(borrowed: Path, installed: Path, only: str | None) -> None:
    """Moves the borrowed sources in. Writing them would change the hard links that other environments share."""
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
    """Links the donor's bytecode for the sources that both share. Compiling torch takes longer than importing."""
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
    return next(damaged_files(environment), None)


def damaged_files(environment: Path) -> Iterator[str]:
    """The files that are gone or have another size, as after a cleaner, a power cut or a cache restored in part."""
    try:
        sizes = json.loads((environment / CONTENTS).read_bytes())
    except (OSError, ValueError):
        yield CONTENTS
        return
    for name, size in sizes.items():
        with contextlib.suppress(OSError):
            if os.lstat(f"{environment}/{name}").st_size == size:
                continue
        yield name


def unshared_bytes(environment: Path) -> int:
    """About the size of the files that only this environment and uv's cache link to. The cache has up to two links."""
    files = (os.lstat(f"{folder}/{name}") for folder, _, names in os.walk(environment) for name in names)
    return 512 * sum(file.st_blocks for file in files if file.st_nlink <= 3)
