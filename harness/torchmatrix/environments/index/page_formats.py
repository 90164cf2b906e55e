"""Reads the files that an index's page lists, in JSON or HTML."""

import contextlib
import json
from datetime import datetime
from typing import TYPE_CHECKING

from packaging.utils import canonicalize_name

if TYPE_CHECKING:
    from pypi_simple import DistributionPackage, Link


def listed_files(name: str, content: bytes, content_type: str) -> list["DistributionPackage"]:
    """Only those of that project, since a flat index lists all on one page."""
    from pypi_simple import ProjectPage, RepositoryPage  # slow to import, and a rerun reads no new page

    kind = content_type.partition(";")[0].strip().lower()
    if kind.endswith("json"):
        return ProjectPage.from_json_data(json.loads(content)).packages
    if kind and not kind.endswith("html"):
        raise ValueError(f"it answered with {kind}, which is no page of an index.")
    files = (_file_of(link, name) for link in RepositoryPage.from_html(content).links)
    return [file for file in files if canonicalize_name(file.project or "") == canonicalize_name(name)]


def _file_of(link: "Link", name: str) -> "DistributionPackage":
    from pypi_simple import DistributionPackage

    file = DistributionPackage.from_link(link, name)
    with contextlib.suppress(ValueError):  # no standard has this attribute, but uv reads it, if it has a time zone
        uploaded = datetime.fromisoformat(link.get_str_attrib("data-upload-time") or "")
        file.upload_time = uploaded if uploaded.tzinfo else None
    return file
