"""The terminal."""

import io
import sys

from rich import box
from rich.console import Console
from rich.table import Table

from torchmatrix.records import Status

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


def make_console() -> Console:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    # No markup: names and messages are the user's text.
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = UNWRAPPED_WIDTH
    return console


def make_table(console: Console, *headings: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD if console.is_terminal else None, pad_edge=False, show_edge=False)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    return table
