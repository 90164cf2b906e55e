"""Reads the manual's pages."""

import re


def fenced_blocks(page):
    """Each block's language and text."""
    return re.findall(r"```(\w*)\n(.*?)```", page.read_text(encoding="utf-8"), re.S)
