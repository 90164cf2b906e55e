"""A script that shows a failure with nothing of ours, and a bug report to file with it."""

import jinja2

TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("torchmatrix.diagnosis.repro"),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
