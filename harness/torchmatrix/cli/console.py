"""The terminal."""

import io
import os
import sys

from rich import box
from rich.console import Console
from rich.table import Table

from torchmatrix.records.outcome import Status

STYLES: dict[Status, str] = {
    "pass": "green",
    "converted": "blue",
    "unverified": "yellow",
    "mismatch": "red",
    "fail": "red",
    "crash": "red",
    "timeout": "red",
    "unavailable": "dim",
    "error": "yellow",
}
UNWRAPPED_WIDTH = 400


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Lets the run go on unheard, as in `| head`. Rich would exit with 1, which means that a model failed."""
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def make_console() -> Console:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    # No markup: names and messages are the user's text.
    console = _Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = UNWRAPPED_WIDTH
    return console


def make_table(console: Console, *headings: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD if console.is_terminal else None, pad_edge=False, show_edge=False)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    return table
