"""Keeps the page's templates compiled, which is a fifth of an unchanged rerun."""

import contextlib
from importlib.metadata import version
from pathlib import Path

import jinja2
from jinja2.bccache import Bucket


class CompiledTemplates(jinja2.FileSystemBytecodeCache):
    """A store that is damaged, full or read-only costs no report."""

    def __init__(self, folder: Path) -> None:
        super().__init__(str(folder), f"jinja-{version('jinja2')}-%s")

    def load_bytecode(self, bucket: Bucket) -> None:
        try:
            super().load_bytecode(bucket)
        except Exception:  # unpickling can raise anything
            bucket.reset()

    def dump_bytecode(self, bucket: Bucket) -> None:
        with contextlib.suppress(OSError):
            Path(self.directory).mkdir(parents=True, exist_ok=True)
            super().dump_bytecode(bucket)
